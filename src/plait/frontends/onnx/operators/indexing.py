"""Operators that pick elements by their positions."""

import math

from plait.frontends.onnx.registry import OnnxCall, Operators, scalar
from plait.ir.assumptions import ShapeError
from plait.ir.types import DType
from plait.ops.composites import indexing
from plait.ops.composites.shaping import split
from plait.ops.composites.tracer import Tracer, where

operators = Operators()


@operators.add("Gather", 1)
def _gather(x: Tracer, indices: Tracer, *, axis: int = 0) -> Tracer:
    return indexing.take(x, indices, x.axis(axis))


@operators.add("GatherElements", 11)
def _gather_elements(x: Tracer, indices: Tracer, *, axis: int = 0) -> Tracer:
    return indexing.take_along(x, indices, x.axis(axis))


@operators.add("GatherND", 11)
def _gather_nd(x: Tracer, indices: Tracer, *, batch_dims: int = 0) -> Tracer:
    return indexing.take_points(x, indices, batch_dims)


operators.add("NonZero", 9)(indexing.nonzero)


@operators.add("Compress", 9)
def _compress(x: Tracer, condition: Tracer, *, axis: int | None = None) -> Tracer:
    if axis is None:
        x, axis = x.reshape((x.value.type.elements,)), 0
    return indexing.take(x, indexing.true_positions(condition), x.axis(axis))


@operators.add("OneHot", 9)
def _one_hot(
    call: OnnxCall, indices: Tracer, depth: Tracer, values: Tracer, *, axis: int = -1
) -> Tracer:
    if depth.dtype.is_float and not math.isfinite(number := call.number(depth)):
        raise ShapeError(f"the depth is {number}")
    length = int(number) if depth.dtype.is_float else call.size(depth)
    if not call.assumptions.assume(length):
        raise ShapeError(f"the depth {call.assumptions.show([length])} is negative")
    off, on = split(values.conform([2]), 0, [1, 1])
    return where(
        indexing.one_hot(indices.cast(DType.INT64), indices.axis(axis, 1), length), on, off
    )


@operators.add("Trilu", 14)
def _trilu(x: Tracer, k: Tracer | None = None, *, upper: int = 1) -> Tracer:
    return indexing.triangle(x, scalar(k) if k else 0, upper=bool(upper))


@operators.add("ReverseSequence", 10)
def _reverse_sequence(
    x: Tracer, lengths: Tracer, *, batch_axis: int = 1, time_axis: int = 0
) -> Tracer:
    batch, time = x.axes([batch_axis, time_axis])
    lengths = lengths.conform([x.shape[batch]]).along(batch, x.rank)
    steps = x.composer.iota(x.shape[time]).along(time, x.rank)
    sources = where(steps < lengths, lengths - 1 - steps, steps)
    return indexing.take_along(x, sources.broadcast(x.shape), time)
