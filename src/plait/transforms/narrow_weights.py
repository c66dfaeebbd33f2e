"""Keeps 16-bit and quantised weights narrow, before constant folding would expand them to float32.

    x @ float32(w16)                    becomes    x @ widen(w16)
    x @ ((float32(q) - zero) * scale)   becomes    x @ dequantise(q, zero, scale)
    (float32(q) * scale)[rows]          becomes    float32(q[rows]) * scale[rows]

It looks at primitives, so it serves every front end. No bit of a weight changes.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Op, Pattern, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ir.types import Array, DType
from plait.ops import elementwise as ew
from plait.ops.assembling import Gather
from plait.ops.contractions import MatMul
from plait.ops.interpreter import apply
from plait.ops.sources import Constant
from plait.ops.views import Broadcast, Reshape, Slice, Transpose, View
from plait.ops.weights import Dequantise, Widen
from plait.records import dataclass
from plait.transforms.constants import MAX_ELEMENTS, weight_of

_MAX_OPS = 48
"""The most ops that are evaluated to find a weight."""

_BLOCKS = (128, 64, 32, 16, 8)


class Affine(NamedTuple):
    """A float32 weight as `(float32(integers) - zero) * scale`. All three have its shape."""

    integers: Array
    zero: Array
    scale: Array


@dataclass(frozen=True)
class QuantisedRows:
    """A matrix whose rows are quantised in blocks: the operands of a `Dequantise`."""

    op: Dequantise
    codes: Array
    zeros: Array
    scales: Array

    @staticmethod
    def of(op: Dequantise, codes: Array, zeros: Array, scales: Array) -> "QuantisedRows":
        """From a code for each element."""
        codes = codes.astype(np.uint8, order="C").reshape(len(codes), -1)
        codes = codes[:, ::2] | codes[:, 1::2] << 4 if op.bits == 4 else codes
        return QuantisedRows(
            op, codes, *(np.array(x, np.float32, order="C") for x in (zeros, scales))
        )

    def transposed(self, b: Builder) -> Value:
        return b.emit(
            self.op, *(b.emit(Constant(x)) for x in (self.codes, self.zeros, self.scales))
        )

    def gathered(self, b: Builder, indices: Value) -> Value:
        codes, zeros, scales = (
            b.emit(Gather(0), b.emit(Constant(x)), indices)
            for x in (self.codes, self.zeros, self.scales)
        )

        def each(x: Value, count: int) -> Value:
            return b.emit(Broadcast((*x.shape, count)), b.emit(Reshape((*x.shape, 1)), x))

        if self.op.bits == 4:
            codes = each(codes, 2)
            for op, numbers in ((ew.SHIFT_RIGHT, [0, 4]), (ew.AND, [15])):
                operand = b.emit(Constant(np.array(numbers, np.uint8, ndmin=codes.rank)))
                codes = b.emit(op, codes, b.emit(Broadcast(codes.shape), operand))
        block = self.op.block
        codes = b.emit(ew.Cast(DType.FLOAT32), b.emit(Reshape((*scales.shape, block)), codes))
        centred = b.emit(ew.SUBTRACT, codes, each(zeros, block))
        rows = b.emit(ew.MULTIPLY, centred, each(scales, block))
        return b.emit(Reshape((*indices.shape, scales.shape[-1] * block)), rows)


def keep_weights_narrow(graph: Graph) -> Graph:
    graph = map_regions(graph, keep_weights_narrow)
    derived = derived_weights(graph)
    matrices: dict[Value, Value | None] = {}
    tables: dict[Value, Array | QuantisedRows | None] = {}

    def is_large(value: Value) -> bool:
        is_matrix = value in derived and value.rank == 2 and value.dtype is DType.FLOAT32
        return is_matrix and cast(int, value.type.elements) > MAX_ELEMENTS

    def keep(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if isinstance(node.op, MatMul) and is_large(weight := node.inputs[1]):
            if weight not in matrices:
                matrices[weight] = emit_matrix(b, _narrow_form(weight, transposed=True))
            return (narrow := matrices[weight]) and b.emit(node.op, inputs[0], narrow)
        if node.op == Gather(0) and is_large(table := node.inputs[0]):
            if table not in tables:
                tables[table] = _narrow_form(table, transposed=False)
            return emit_rows(b, tables[table], inputs[1])
        return None

    return rewrite(graph, keep) if any(map(is_large, derived)) else graph


def emit_matrix(b: Builder, columns: Array | QuantisedRows | None) -> Value | None:
    """The right operand of a matmul, from its transpose in 16-bit floats or quantised blocks."""
    if isinstance(columns, np.ndarray):
        return b.emit(Widen(), b.emit(Constant(columns.T)))
    return columns.transposed(b) if columns else None


def emit_rows(b: Builder, table: Array | QuantisedRows | None, indices: Value) -> Value | None:
    """An embedding lookup in a table of 16-bit floats or quantised blocks, as float32."""
    if isinstance(table, np.ndarray):
        return b.emit(ew.Cast(DType.FLOAT32), b.emit(Gather(0), b.emit(Constant(table)), indices))
    return table.gathered(b, indices) if table else None


def derived_weights(graph: Graph) -> set[Value]:
    """The constants, and what short chains of views and elementwise ops make of them."""
    costs: dict[Value, int] = {}
    for node in graph.nodes:
        op = node.op
        is_plain = isinstance(op, Constant | View) or op.pattern is Pattern.ELEMENTWISE
        if is_plain and all(x in costs for x in node.inputs):
            is_static = all(isinstance(size, int) for size in _sizes(node))
            cost = 1 + sum(costs[x] for x in node.inputs)
            if is_static and not op.can_fail and cost <= _MAX_OPS:
                costs[node.output] = cost
    return set(costs)


def _sizes(node: Node) -> Sequence[object]:
    return (*node.output.shape, *(node.op.starts if isinstance(node.op, Slice) else ()))


def under_views(value: Value) -> tuple[Value, list[Op]]:
    """What `value` is a view of, and the views in the order in which they apply."""
    views: list[Op] = []
    while value.node and isinstance(value.op, Reshape | Transpose | Slice):
        views.insert(0, value.op)
        (value,) = value.node.inputs
    return value, views


def _viewed(array: Array, views: Sequence[Op]) -> Array:
    return reduce(lambda x, view: apply(view, [x], {}), views, array)


def _narrow_form(weight: Value, transposed: bool) -> Array | QuantisedRows | None:
    source, views = under_views(weight)
    if source.node and isinstance(source.op, ew.Cast) and source.node.inputs[0].dtype.is_half:
        halves = _viewed(weight_of(source.node.inputs[0]), views)
        return halves.T if transposed else halves
    if (parts := as_affine(weight)) is None:
        return None
    return _in_blocks(Affine(*(x.T for x in parts)) if transposed else parts)


def as_affine(weight: Value) -> Affine | None:
    """`weight` is one of the `derived_weights`."""
    source, views = under_views(weight)
    assert source.node
    operands = source.node.inputs
    orders = (operands, operands[::-1]) if source.op == ew.MULTIPLY else ((source, None),)
    for centred, scale in orders:
        centred, inner = under_views(centred)
        assert centred.node
        codes, zero = centred.node.inputs if centred.op == ew.SUBTRACT else (centred, None)
        codes, innermost = under_views(codes)
        if codes.node and isinstance(codes.op, ew.Cast) and codes.node.inputs[0].dtype.is_integer:
            integers = _viewed(weight_of(codes.node.inputs[0]), [*innermost, *inner, *views])
            zeros = _viewed(weight_of(zero), [*inner, *views]) if zero else np.float32(0)
            scales = _viewed(weight_of(scale), views) if scale else np.float32(1)
            return Affine(integers, *(np.broadcast_to(x, integers.shape) for x in (zeros, scales)))
    return None


def _in_blocks(rows: Affine) -> QuantisedRows | None:
    """The longest blocks of one zero point and one scale, and the fewest bits that hold them."""
    count, length = rows.integers.shape
    for block in (n for n in _BLOCKS if length % n == 0):
        integers, zero, scale = (x.reshape(count, -1, block) for x in rows)
        if _is_level(zero) and _is_level(scale):
            break
    else:
        return None
    least, most = int(integers.min()), int(integers.max())
    if max(-least, most) > 1 << 24:  # float32 would round it
        return None
    lowest = integers.min(2, keepdims=True).astype(np.int64)
    spread = int((integers.max(2, keepdims=True) - lowest).max())
    op = Dequantise(block, bits=4 if spread < 16 else 8)
    # One zero point for all blocks need not be stored.
    for base in (0, least, lowest):
        zeros = zero[..., :1].astype(np.float64) - base
        codes = np.subtract(integers, base, dtype=np.int32, casting="unsafe")
        fits = codes.min() >= 0 and codes.max() >> op.bits == 0
        if fits and (zeros == zeros.astype(np.float32)).all():
            return QuantisedRows.of(op, codes, zeros[..., 0], scale[..., 0])
    return None


def _is_level(blocks: Array) -> bool:
    """Whether each block repeats one number."""
    bits = blocks.view(np.uint32)
    return blocks.strides[2] == 0 or bool((bits == bits[..., :1]).all())
