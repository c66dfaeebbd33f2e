"""Runs matmuls and convolutions in half precision, where their model's dtype allows it.

    matmul(a, float32(w), half=float16)    becomes    float32(matmul(float16(a), w))

It is for a device whose matrix units take 16-bit floats. The work between matmuls stays in float32,
but their operands and results are rounded. The graph must be simplified.
"""

from dataclasses import replace

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.types import DType
from plait.ops.composites.halves import only_moves
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import ADD, Cast
from plait.transforms.constants import stored
from plait.transforms.simplify import simplify


def half_products(graph: Graph) -> Graph:
    if not any(isinstance(node.op, MatMul | Conv) and node.op.half for node in graph.nodes):
        return graph
    products: dict[Value, Value] = {}  # each one in half precision, by its float32 form

    def narrow(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        op = node.op
        if isinstance(op, MatMul | Conv) and op.half:
            if not all(_fits(x, op.half) for x in inputs):
                return b.emit(replace(op, half=None), *inputs)
            result = b.emit(replace(op, half=None), *(_rounded(b, x, op.half) for x in inputs))
        elif op == ADD and (pair := _product_and_bias(products, inputs)):
            result = b.emit(ADD, pair[0], _rounded(b, pair[1], pair[0].dtype))
        else:
            return None
        products[wide := b.emit(Cast(DType.FLOAT32), result)] = result
        return wide

    return simplify(rewrite(graph, narrow))


def _product_and_bias(
    products: dict[Value, Value], addends: tuple[Value, ...]
) -> tuple[Value, Value] | None:
    """A constant that is added to a matmul takes its dtype, so that one call can do both."""
    for x, bias in (addends, addends[::-1]):
        if x in products and stored(bias) is not None and _fits(bias, products[x].dtype):
            return products[x], bias
    return None


def _fits(value: Value, dtype: DType) -> bool:
    """False for a constant that would overflow, as one may after a scale is folded into it."""
    if (array := stored(value)) is None:
        return True
    with np.errstate(over="ignore"):
        return bool((np.isinf(array.astype(dtype.numpy)) == np.isinf(array)).all())


def _rounded(b: Builder, root: Value, dtype: DType) -> Value:
    """Rounds before the ops that only move elements, so that they move half the bytes."""
    rounded: dict[Value, Value] = {}
    pending = [root]
    while pending:
        value = pending[-1]
        node = value.node
        if not (node and node.inputs and only_moves(node.op)):
            rounded[pending.pop()] = b.emit(Cast(dtype), value)
        elif missing := [x for x in node.inputs if x.dtype is root.dtype and x not in rounded]:
            pending += missing
        else:
            rounded[pending.pop()] = b.emit(node.op, *(rounded.get(x, x) for x in node.inputs))
    return rounded[root]
