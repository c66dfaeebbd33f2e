"""Automatic differentiation, in reverse and forward mode, and `vmap`.

`expand.py` is the pass. `sweep.py` explains the VJP rules, `forward.py` the JVP rules, and
`batching.py` the batching rules.
"""
