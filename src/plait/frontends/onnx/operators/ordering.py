"""Operators that rank elements, or choose among them."""

import math

from plait.frontends.onnx.registry import OnnxCall, Operators, scalar
from plait.ir.assumptions import ShapeError
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.boxes import SuppressBoxes
from plait.ops.composites.indexing import take, take_along, true_positions
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.ordering import argsort, leading, top_k
from plait.ops.composites.reductions import reduce, reduce_sum, scan
from plait.ops.composites.scattering import scatter_rows
from plait.ops.composites.shaping import concatenate, move_axis, pick, split
from plait.ops.composites.tracer import Tracer, maximum, minimum, where

operators = Operators()


@operators.add("TopK", 1)
def _top_k(
    call: OnnxCall, x: Tracer, k: Tracer | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tracer, Tracer]:
    return top_k(x, x.axis(axis), call.size(k) if isinstance(k, Tracer) else k, bool(largest))


@operators.add("Unique", 11)
def _unique(x: Tracer, *, axis: int | None = None, sorted: int = 1) -> list[Tracer]:
    """NaN equals NaN here."""
    if axis is None:
        x, axis = x.reshape((product(x.shape),)), 0
    moved = move_axis(x, x.axis(axis), 0)
    count, width = moved.shape[0], product(moved.shape[1:])
    rows, places = moved.reshape((count, width)), x.composer.iota(count)

    def sort_by_column(now: Iteration) -> LoopOutputs:
        (order,) = now.carried
        column = take(pick(rows, 1, width - 1 - now.position), order, 0)
        return LoopOutputs([take(order, argsort(column, 0), 0)])

    (order,), _ = loop(x.composer, width, [places], sort_by_column)
    this, last = (take(rows, take(order, maximum(places - n, 0), 0), 0) for n in (0, 1))
    is_same = this.equals(last) | (this.is_nan() & last.is_nan())
    is_new = ~reduce(ew.MINIMUM, is_same, [1]).reshape((count,)) | places.equals(0)
    starts = true_positions(is_new)
    groups = scan(ew.ADD, is_new.cast(DType.INT64), 0) - 1
    firsts, zeros = take(order, starts, 0), starts.like(0).broadcast(starts.shape)
    if not sorted:
        by_arrival = argsort(firsts, 0)
        ranks = scatter_rows(zeros, by_arrival, x.composer.iota(starts.shape[0]))
        firsts, groups = take(firsts, by_arrival, 0), take(ranks, groups, 0)
    inverse, counts = (
        scatter_rows(places, order, groups),
        scatter_rows(zeros, groups, zeros.like(1), ew.ADD),
    )
    return [take(x, firsts, x.axis(axis)), firsts, inverse, counts]


@operators.add("NonMaxSuppression", 10)
def _non_max_suppression(
    call: OnnxCall,
    boxes: Tracer,
    scores: Tracer,
    most: Tracer | None = None,
    iou_threshold: Tracer | None = None,
    score_threshold: Tracer | None = None,
    *,
    center_point_box: int = 0,
) -> Tracer:
    if scores.rank != 3:
        raise ShapeError(f"{scores} should have an axis each for images, classes and boxes")
    composer, (images, classes, count) = call.composer, scores.shape
    most, overlap, bar = (
        scalar(x) if x and product(x.shape) != 0 else None
        for x in (most, iou_threshold, score_threshold)
    )
    is_candidate = scores > bar if bar else scores.equals(scores)
    tallies = reduce_sum(is_candidate.cast(DType.INT64), [2])
    width = composer.size_of(maximum(reduce(ew.MAXIMUM, tallies, [0, 1]), 0).reshape(()), 0)
    order = leading(where(is_candidate, scores, -math.inf), 2, width)
    boxes = boxes.widened().conform((images, count, 4))
    first, second = split(boxes, 2, [2, 2])
    if center_point_box:
        edges = concatenate([first - second / 2, first + second / 2], 2)
    else:
        edges = concatenate([minimum(first, second), maximum(first, second)], 2)
    overlap = overlap.cast(edges.dtype) if overlap else edges.like(0)
    is_kept = edges.apply(
        SuppressBoxes(), order, take_along(is_candidate, order, 2), overlap, most or order.like(0)
    )
    places = true_positions(is_kept.reshape((product(order.shape),)))
    chosen = take(order.reshape((product(order.shape),)), places, 0)
    columns = [places / width / classes, places / width % classes, chosen]
    return concatenate([column.along(0, 2) for column in columns], 1)
