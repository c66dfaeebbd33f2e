"""What takes the place of a schema, since the onnx package has none for these operators."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plait.errors import CompileError
from plait.frontends.onnx.operators import (
    activations,
    elementwise,
    products,
    quantisation,
    shaping,
    windows,
)
from plait.frontends.onnx.registry import OnnxCall, OnnxOperator
from plait.ir.graph import require
from plait.ops.composites.tracer import Tracer

_OPSET = 19  # of the standard operators that these are defined by
_FAMILIES = (activations, elementwise, products, quantisation, shaping, windows)


class CheckedOperator(OnnxOperator):
    """Checks a node against the annotations of its translation."""

    def __call__(self, call: OnnxCall, inputs: Sequence[Tracer | None]) -> Sequence[Tracer]:
        parameters = self.signature.parameters
        names = (name for name in parameters if name != "call")
        for name, x in zip(names, inputs, strict=False):
            is_needed = parameters[name].annotation is Tracer
            require(x is not None or not is_needed, f"it lacks the input {name!r}")
        for name, value in call.node.attributes.items():
            if name in parameters and (kind := parameters[name].annotation) in (int, float, str):
                require(isinstance(value, kind), f"its attribute {name!r} must be {kind.__name__}")
        return super().__call__(call, inputs)


def standard(call: OnnxCall, op_type: str, /, *inputs: Tracer | None, **attributes: Any) -> Tracer:
    """The first output of an operator of the default domain. The attribute `opset` chooses it."""
    opset = attributes.pop("opset", _OPSET)
    node = replace(call.node, domain="", op_type=op_type, opset=opset, attributes=attributes)
    operator = next(f.operators[op_type] for f in _FAMILIES if op_type in f.operators)
    return CheckedOperator(operator.translate, operator.since)(replace(call, node=node), inputs)[0]


def refuse_given(**features: object) -> None:
    """Each is an input or an attribute that has no translation, and is false if it is not used."""
    if given := [name for name, value in features.items() if value]:
        raise CompileError(f"it uses {' and '.join(given)}, which Plait does not support")
