"""Implements `precision="bfloat16"`: matmuls and convolutions with a weight use bfloat16 dots.

matmul(x, w)    becomes    matmul(bfloat16(x), bfloat16(w)), summed in float32
"""

from dataclasses import replace

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.types import DType
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import Cast
from plait.ops.sources import Constant
from plait.ops.weights import Widen
from plait.transforms.constants import weight_of

_LEAST_DEPTH = 16
"""A shorter sum takes less time than rounding its operand."""


def use_bfloat16(graph: Graph) -> Graph:
    """Convolutions must have their channels last."""
    rounded: dict[Value, Value] = {}

    def narrow(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        op = node.op
        if not isinstance(op, MatMul | Conv) or node.output.dtype is not DType.FLOAT32:
            return None
        x, weight = inputs
        depth = weight.shape[-2]
        if not (isinstance(weight.op, Constant | Widen) and isinstance(depth, int)):
            return None
        if depth % 2 or depth < _LEAST_DEPTH:
            return None
        if weight not in rounded:
            rounded[weight] = b.emit(Constant(weight_of(weight).astype(DType.BFLOAT16.numpy)))
        if x not in rounded:
            rounded[x] = b.emit(Cast(DType.BFLOAT16), x)
        return b.emit(replace(op, widens=True), rounded[x], rounded[weight])

    return rewrite(graph, narrow)
