"""Plait's NumPy implementations of the operators for classical machine learning and for text.

ONNX specifies them loosely, and converters are tested against ONNX Runtime, so these follow it
wherever the specification is silent. `onnx.reference` does not.
"""

from plait.frontends.onnx.host_operators import features, linear_models, text, trees

HOST_OPERATORS = {
    **features.operators,
    **linear_models.operators,
    **text.operators,
    **trees.operators,
}
