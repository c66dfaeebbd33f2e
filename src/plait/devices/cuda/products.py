"""Rewrites matmuls as cuBLAS calls, which read strided operands in place and add a bias.

matmul(x, transpose(w)) + b    becomes    LibraryMatMul(x, w, b), with w marked transposed
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from plait.devices.cuda.strides import as_matrices, ways_to_read
from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.sizes import at_most, product
from plait.ir.types import DType
from plait.ops.contractions import MatMul
from plait.ops.elementwise import ADD
from plait.ops.libraries import LibraryMatMul, Matrices
from plait.ops.views import Broadcast, Reshape, Transpose
from plait.transforms.view_rules import source_of


class _Operand(NamedTuple):
    source: Value
    matrices: Matrices
    batch_axes: int


def use_cublas(graph: Graph, takes: Callable[[Node], bool], exact: bool) -> Graph:
    def convert(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        return _product(b, *inputs) if isinstance(node.op, MatMul) and takes(node) else None

    return _add_biases(rewrite(graph, convert), exact)


def _product(b: Builder, left: Value, right: Value) -> Value:
    # With one matrix on the right, all the rows on the left can make one tall matrix.
    batch_axes = left.rank - 2
    first = _operand(b, left, (0, batch_axes) if right.rank == 2 else (batch_axes,))
    second = _operand(b, right, (right.rank - 2,))
    batch, rows = left.shape[: first.batch_axes], left.shape[first.batch_axes : -1]
    depth, columns = right.shape[-2:]
    op = LibraryMatMul(
        product(batch), product(rows), columns, depth, first.matrices, second.matrices
    )
    return b.emit(Reshape((*batch, *rows, columns)), b.emit(op, first.source, second.source))


def _operand(b: Builder, value: Value, choices: tuple[int, ...]) -> _Operand:
    """Reads through as many views as it can, with one of `choices` as the number of batch axes."""
    ways = list(ways_to_read(value))
    source, matrices, batch_axes = next(
        (way.source, matrices, axes)
        for way in ways
        for axes in choices
        if (matrices := as_matrices(way, value.shape, axes))
    )
    is_copied = source is value and isinstance(value.op, Transpose)
    if is_copied and ways[0].strides[-2] == 1 and batch_axes == value.rank - 2:
        # The elements of a column are adjacent where they come from, as in the keys of attention.
        # A copy that keeps them so reads and writes in order.
        rows, columns = value.shape[-2:]
        source = b.emit(Transpose((*range(batch_axes), batch_axes + 1, batch_axes)), value)
        matrices = Matrices(0, rows * columns, rows, is_transposed=True)
    return _Operand(source, matrices, batch_axes)


def _add_biases(graph: Graph, exact: bool) -> Graph:
    uses = Counter((*(value for node in graph.nodes for value in node.inputs), *graph.results))

    def is_used_once(value: Value) -> bool:
        while uses[value] == 1 and value.node and isinstance(value.op, Reshape):
            (value,) = value.node.inputs
        return uses[value] == 1

    def add_bias(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        # In one call, a 16-bit float sum is rounded once rather than twice.
        if node.op != ADD or (exact and node.output.dtype.is_half):
            return None
        for old, value, addend in zip(node.inputs, inputs, reversed(inputs), strict=True):
            if is_used_once(old) and (result := _with_bias(b, value, addend)):
                return result
        return None

    return rewrite(graph, add_bias)


def _with_bias(b: Builder, value: Value, addend: Value) -> Value | None:
    call = _without_reshapes(value).node
    if not (call and isinstance(op := call.op, LibraryMatMul) and len(call.inputs) == 2):
        return None
    # cuBLAS has such kernels for lone matrices that are no vectors.
    is_offered = op.batch == 1 and at_most(2, op.depth) and at_most(2, op.columns)
    if not is_offered or value.dtype is DType.FLOAT64:
        return None
    row = source_of(addend, Broadcast) or addend
    if row.shape != (1,) * (value.rank - 1) + (op.columns,) or row.shape[-1] != value.shape[-1]:
        return None
    b.origin = call.origin
    return b.emit(Reshape(value.shape), b.emit(op, *call.inputs, row))


def _without_reshapes(value: Value) -> Value:
    while value.node and isinstance(value.op, Reshape):
        (value,) = value.node.inputs
    return value
