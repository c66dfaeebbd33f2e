"""Chooses whether a matmul with an int4 or int8 weight takes float or int8 activations.

int8 is for a left operand that the model has quantised already, or that it allows to be rounded.
"""

from dataclasses import replace

from plait.devices.cpu.integer_matmul import as_signed_bytes
from plait.ir.builder import Builder
from plait.ir.graph import Value
from plait.kernels.machine import Machine
from plait.ops.elementwise import MULTIPLY, Cast
from plait.ops.sources import Constant
from plait.ops.views import Broadcast, Reshape
from plait.ops.weights import SHORTEST_BLOCK, Dequantise, Left, QuantiseRows, QuantizedMatMul


class LeftOperands:
    """Quantises each left operand once, however many weights it is multiplied by."""

    def __init__(self, machine: Machine, exact: bool) -> None:
        self._takes_bytes = not exact and machine.dot_bytes is not None
        self._made: dict[tuple[Value, Dequantise], tuple[Value, Left]] = {}

    def multiply(
        self, b: Builder, op: QuantizedMatMul, x: Value, weight: Dequantise, panels: Value
    ) -> Value:
        if not self._takes_bytes or op.block % SHORTEST_BLOCK:
            return b.emit(op, x, panels)
        if (x, weight) not in self._made:
            self._made[x, weight] = _to_bytes(b, x, weight)
        left, kind = self._made[x, weight]
        return b.emit(replace(op, left=kind), left, panels)


def _to_bytes(b: Builder, x: Value, weight: Dequantise) -> tuple[Value, Left]:
    op = QuantiseRows(weight.block, weight.bits)
    if found := _quantised(b, x):
        codes, zero, scale = found
        is_centred = isinstance(zero.op, Constant) and zero.op.array == 0
        return b.emit(op, codes, zero, scale), Left.BYTES if is_centred else Left.SHIFTED_BYTES
    return (b.emit(op, x), Left.BYTES) if weight.allows_bytes else (x, Left.FLOATS)


def _quantised(b: Builder, x: Value) -> tuple[Value, Value, Value] | None:
    """The operands of a `QuantiseRows`, if `x` is `float32(bytes - zero) * scale`."""
    product = x
    while product.node and isinstance(product.op, Reshape):
        (product,) = product.node.inputs
    if not (product.node and product.op == MULTIPLY):
        return None
    codes, scale = product.node.inputs
    scale = scale.node.inputs[0] if scale.node and isinstance(scale.op, Broadcast) else scale
    if not (codes.node and isinstance(codes.op, Cast) and scale.type.elements == 1):
        return None
    if (found := as_signed_bytes(b, codes.node.inputs[0])) is None:
        return None
    return b.emit(Reshape(x.shape), found[0]), found[1], b.emit(Reshape(()), scale)
