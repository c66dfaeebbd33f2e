"""Splits a long reduction with few results into two stages, so that threads can share the first.

    sum(x[1048576])    becomes    sum(sum(x[64, 16384], axis=1))

The split depends on the sizes alone, so the number of threads still changes no result.
"""

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.sizes import Size, at_most, ceil_divide, nominal, product
from plait.ops.contractions import MatMul
from plait.ops.elementwise import ADD
from plait.ops.reductions import Reduce
from plait.ops.sources import Constant
from plait.ops.views import Reshape
from plait.ops.weights import NarrowWeight

_MIN_ELEMENTS = 1 << 17
_MAX_TASKS = 3
_ADJACENT_IN_A_TASK = 512  # results that are next to each other, and so fill vectors
_MAX_PARTS = 64
_MIN_TERMS = 64  # in one part
_SHORT_AXIS = 32


def split_reductions(graph: Graph) -> Graph:
    if not graph.has(Reduce, MatMul):
        return graph
    for rule in (_outer_axes_first, _split, _split_product):
        graph = rewrite(graph, rule)
    return graph


def _split_product(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """Split-K, for one row times a matrix that is no weight: a dot product, or a sum of rows."""
    if not isinstance(node.op, MatMul) or inputs[1].rank > 2:
        return None
    if isinstance(inputs[1].op, Constant | NarrowWeight):
        return None
    (row, matrix), (depth, columns) = inputs, inputs[1].shape
    is_long = row.type.elements == depth and nominal(matrix.type.elements) >= _MIN_ELEMENTS
    parts = _parts(depth, depth)
    if not (is_long and parts and _tasks(1, columns) <= _MAX_TASKS):
        return None
    row = b.emit(Reshape((parts, 1, depth // parts)), row)
    sums = b.emit(node.op, row, b.emit(Reshape((parts, depth // parts, columns)), matrix))
    return b.emit(Reshape(node.output.shape), b.emit(Reduce(ADD, (0,)), sums))


def _tasks(apart: Size, adjacent: Size) -> int:
    return nominal(apart * ceil_divide(adjacent, _ADJACENT_IN_A_TASK))


def _parts(length: Size, terms: Size) -> int | None:
    """Into how many to cut an axis of `length`, of a reduction over `terms` in all."""
    most = min(_MAX_PARTS, nominal(terms) // _MIN_TERMS)
    return next((n for n in range(most, _MAX_TASKS, -1) if length % n == 0), None)


def _outer_axes_first(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
    """A short last axis, such as the channels of a group, would leave most lanes idle."""
    op = node.op
    if not isinstance(op, Reduce) or node.output.dtype.is_half or len(op.axes) < 2:
        return None
    (x,), (*outer, last) = inputs, op.axes
    between = product(x.shape[outer[-1] + 1 : last])
    is_short = last == x.rank - 1 and at_most(x.shape[last], _SHORT_AXIS) and between != 1
    if not is_short or nominal(x.type.elements) < _MIN_ELEMENTS:
        return None
    return b.emit(Reduce(op.combiner, (last,)), b.emit(Reduce(op.combiner, tuple(outer)), x))


def _split(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
    op = node.op
    if not isinstance(op, Reduce) or node.output.dtype.is_half:
        return None
    (x,) = inputs
    axes = [axis for axis in op.axes if x.shape[axis] != 1]
    if not axes or nominal(x.type.elements) < _MIN_ELEMENTS:
        return None
    adjacent = product(x.shape[max(axes) + 1 :])
    apart = product(node.output.shape[: max(axes)])
    if _tasks(apart, adjacent) > _MAX_TASKS:
        return None
    first, length = axes[0], x.shape[axes[0]]
    parts = _parts(length, product(x.shape[axis] for axis in axes))
    if parts:
        x = b.emit(Reshape((*x.shape[:first], parts, length // parts, *x.shape[first + 1 :])), x)
        inner, outer = tuple(axis + 1 for axis in axes), tuple(axes[:1])
    elif len(axes) > 1:
        inner, outer = tuple(axes[-1:]), tuple(axes[:-1])
    else:
        return None
    result = b.emit(Reduce(op.combiner, outer), b.emit(Reduce(op.combiner, inner), x))
    return b.emit(Reshape(node.output.shape), result) if parts else result
