"""Batching rules for tensor ops, for `vmap`. An op with no rule runs in a loop over the items.

A rule may give its result in any shape that has the right elements in C order.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch

from plait.ir.graph import Op
from plait.ir.sizes import Size, product
from plait.ops import elementwise as ew
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.shaping import move_axis, pick
from plait.ops.composites.tracer import Tracer
from plait.ops.contractions import Conv, MatMul
from plait.ops.control import For
from plait.ops.externs import ExternCall, FirstRow, within
from plait.ops.ordering import SearchSorted, Sort
from plait.ops.reductions import Reduce, Scan
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter
from plait.ops.views import Broadcast, Reshape, Slice, Transpose, Window
from plait.records import dataclass


@dataclass(frozen=True)
class Operands:
    """The inputs of an op that is being batched, and the size of the batch."""

    size: Size
    terms: Sequence[Tracer]  # with the batch's axis where they are batched
    are_batched: Sequence[bool]

    def stacked(self) -> list[Tracer]:
        """All of them with the batch's axis."""
        pairs = zip(self.terms, self.are_batched, strict=True)
        return [x if is_batched else repeated(x, self.size) for x, is_batched in pairs]

    def in_a_loop(self, op: Op) -> Tracer:
        def step(done: Iteration) -> LoopOutputs:
            pairs = zip(self.terms, self.are_batched, strict=True)
            first, *rest = (pick(x, 0, done.position) if is_own else x for x, is_own in pairs)
            return LoopOutputs([], [first.apply(op, *rest)])

        return loop(self.terms[0].composer, self.size, [], step, kind=For)[1][0]


def repeated(x: Tracer, size: Size) -> Tracer:
    return x.reshape((1, *x.shape)).apply(Broadcast((size, *x.shape)))


def merged(x: Tracer) -> Tracer:
    """With the batch's axis and the next one as one."""
    return x.reshape((x.shape[0] * x.shape[1], *x.shape[2:]))


def scattered_apart(patch: Tracer, offsets: Tracer, elements: Size) -> tuple[Tracer, Tracer]:
    """A batch of scatters as one, into items of so many elements each."""
    starts = patch.composer.iota(patch.shape[0]).along(0, 2) * elements
    return merged(patch), merged(offsets + starts.apply(Broadcast(offsets.shape)))


@singledispatch
def batch(op: Op, operands: Operands) -> Tracer:
    return operands.in_a_loop(op)


@batch.register
def _elementwise(
    op: ew.Elementwise | ew.Select | ew.Cast | ew.Bitcast, operands: Operands
) -> Tracer:
    first, *rest = operands.stacked()
    return first.apply(op, *rest)


@batch.register
def _reshape(op: Reshape | Broadcast, operands: Operands) -> Tracer:
    return operands.terms[0].apply(replace(op, shape=(operands.size, *op.shape)))


@batch.register
def _transpose(op: Transpose, operands: Operands) -> Tracer:
    return operands.terms[0].transpose((0, *(axis + 1 for axis in op.permutation)))


@batch.register
def _slice(op: Slice, operands: Operands) -> Tracer:
    return operands.terms[0].apply(
        Slice((0, *op.starts), (operands.size, *op.shape), (1, *op.steps))
    )


@batch.register
def _along_axes(op: Window | Reduce, operands: Operands) -> Tracer:
    return operands.terms[0].apply(replace(op, axes=tuple(axis + 1 for axis in op.axes)))


@batch.register
def _along_axis(op: Concat | GatherElements, operands: Operands) -> Tracer:
    first, *rest = operands.stacked()
    return first.apply(replace(op, axis=op.axis + 1), *rest)


@batch.register
def _on_rows(op: Scan | Sort | Conv, operands: Operands) -> Tracer:
    x, *rest = operands.terms
    return operands.in_a_loop(op) if any(operands.are_batched[1:]) else merged(x).apply(op, *rest)


@batch.register
def _search(op: SearchSorted, operands: Operands) -> Tracer:
    ordered, values = operands.terms
    return operands.in_a_loop(op) if operands.are_batched[0] else ordered.apply(op, merged(values))


@batch.register
def _extern(op: ExternCall, operands: Operands) -> Tracer:
    """A routine that takes one row at a time just gets more rows."""
    if op.run != 1 or any(isinstance(x, FirstRow) for x in within(op.steps)):
        return operands.in_a_loop(op)
    size, inputs = operands.size, []
    for x, whole in zip(operands.terms, operands.stacked(), strict=True):
        if x.rank > 1:  # or else all rows of all items share it
            rows = whole.reshape((size, product(whole.shape[1:-1]), x.shape[-1]))
            x = merged(rows.apply(Broadcast((size, op.rows, x.shape[-1]))))
        inputs.append(x)
    return inputs[0].apply(replace(op, rows=size * op.rows), *inputs[1:])


@batch.register
def _pad(op: Pad, operands: Operands) -> Tracer:
    x, fill = operands.terms
    if operands.are_batched[1]:
        return operands.in_a_loop(op)
    return x.apply(Pad(((0, 0), *op.amounts)), fill)


@batch.register
def _gather(op: Gather, operands: Operands) -> Tracer:
    (x, indices), size = operands.terms, operands.size
    if not operands.are_batched[1]:
        return x.apply(Gather(op.axis + 1), indices)
    if not operands.are_batched[0]:
        return move_axis(x.apply(op, indices), op.axis, 0)
    outer, inner = product(x.shape[1 : op.axis + 1]), product(x.shape[op.axis + 2 :])
    count = product(indices.shape[1:])
    indices = indices.reshape((size, 1, count, 1)).apply(Broadcast((size, outer, count, inner)))
    return x.reshape((size, outer, x.shape[op.axis + 1], inner)).apply(GatherElements(2), indices)


@batch.register
def _take(op: DynamicSlice, operands: Operands) -> Tracer:
    x, offset = operands.terms
    if operands.are_batched[1]:
        return operands.in_a_loop(op)
    return x.apply(
        DynamicSlice((operands.size, *op.shape), (product(x.shape[1:]), *op.strides)), offset
    )


@batch.register
def _update(op: DynamicUpdateSlice, operands: Operands) -> Tracer:
    if operands.are_batched[2]:
        return operands.in_a_loop(op)
    x, patch, _ = operands.stacked()
    return x.apply(
        DynamicUpdateSlice((product(x.shape[1:]), *op.strides)), patch, operands.terms[2]
    )


@batch.register
def _scatter(op: Scatter, operands: Operands) -> Tracer:
    x, patch, offsets = operands.stacked()
    return x.apply(op, *scattered_apart(patch, offsets, product(x.shape[1:])))


@batch.register
def _matmul(op: MatMul, operands: Operands) -> Tracer:
    """With a matrix that all items share, the batch is one large matmul."""
    (a, b), size = operands.terms, operands.size
    if b.rank - operands.are_batched[1] > 2:
        a, b = operands.stacked()
        return a.apply(op, b)
    depth, columns = b.shape[-2:]
    if all(operands.are_batched):
        return a.reshape((size, product(a.shape[1:-1]), depth)).apply(op, b)
    rows = a.reshape((product(a.shape[:-1]), depth))
    if operands.are_batched[0]:
        return rows.apply(op, b)
    turned = merged(move_axis(b, 2, 1)).apply(op, rows.transpose((1, 0)))
    return move_axis(turned.reshape((size, columns, rows.shape[0])), 2, 1)
