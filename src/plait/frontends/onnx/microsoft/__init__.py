"""The operators of the domain com.microsoft, which ONNX Runtime's optimisers write.

They have no specification but ONNX Runtime's CPU kernels, so the translations follow those.
"""

from plait.frontends.onnx.microsoft import (
    attention,
    causal_conv,
    fused,
    grouped_attention,
    low_bits,
    quantised,
    rotary,
)
from plait.frontends.onnx.microsoft.definitions import CheckedOperator
from plait.frontends.onnx.registry import Operators

operators = Operators(
    (name, CheckedOperator(operator.translate, operator.since))
    for family in (attention, causal_conv, fused, grouped_attention, low_bits, quantised, rotary)
    for name, operator in family.operators.items()
)
