"""Plait's NumPy implementations of the operators on text.

ONNX specifies them loosely, and converters are tested against ONNX Runtime, so these follow it
wherever the specification is silent. `onnx.reference` does not.
"""

from plait.frontends.onnx.host_operators import text

HOST_OPERATORS = text.operators
