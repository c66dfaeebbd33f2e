"""Translates PyTorch's ATen graphs.

Only `capture`, `decompositions`, `exporting`, `fidelity`, `partitioning`, `pt2` and `splitting`
import PyTorch.
The translator works on plain data, so a saved model compiles where PyTorch is not installed.
"""
