"""Adaptive pooling. PyTorch itself turns interpolation into indexing."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plait.frontends.torch.registry import AtenCall, AtenOperators, refuse_unless
from plait.ir import sizes
from plait.ir.sizes import Size, ceil_divide
from plait.ir.types import Array, DType
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import locate, mean, reduce, reduce_sum
from plait.ops.composites.shaping import replaced
from plait.ops.composites.tracer import Tracer, elementwise, minimum, where
from plait.ops.elementwise import FLOOR_DIVIDE, MAXIMUM

operators = AtenOperators()


def _apply_sparse(x: Tracer, axis: int, matrix: Array) -> Tracer:
    """Multiplies an axis by a sparse matrix. An element that has no weight is not read."""
    width = max(int(np.count_nonzero(matrix, axis=1).max(initial=0)), 1)
    taps = np.argsort(matrix == 0, axis=1, kind="stable")[:, :width]
    weights = x.composer.constant(np.take_along_axis(matrix, taps, 1), x.dtype)
    weights = weights.along(axis, x.rank + 1)
    terms = take(x, x.composer.constant(taps, DType.INT64), axis) * weights
    sums = reduce_sum(where(weights.equals(0), 0, terms), [axis + 1])
    return sums.reshape(replaced(x.shape, axis, len(matrix)))


def _bins(old: int, new: int) -> Array:
    """The matrix of adaptive average pooling."""
    bins, places = np.arange(new)[:, None], np.arange(old)
    inside = (places >= bins * old // new) & (places < -(-(bins + 1) * old // new))
    return np.asarray(inside / inside.sum(1, keepdims=True))


def _windows(x: Tracer, axis: int, count: Size) -> tuple[Tracer, Tracer]:
    """The places in each bin, of which a short one repeats its last, and which are not repeats."""
    old, composer = x.shape[axis], x.composer
    is_even = isinstance(old, int) and isinstance(count, int) and count and old % count == 0
    width = ceil_divide(old, sizes.maximum(count, 1)) + (not is_even and count != 1)
    bins, parts = composer.iota(count).along(0, 2), sizes.maximum(count, 1)
    starts = elementwise(FLOOR_DIVIDE, bins * old, parts)
    last = elementwise(FLOOR_DIVIDE, (bins + 1) * old - 1, parts)
    places = starts + composer.iota(width).along(1, 2)
    return minimum(places, last), places <= last


@operators.add("adaptive_max_pool2d adaptive_max_pool3d")
def _adaptive_max_pool(call: AtenCall, x: Tracer, counts: Sequence[Size]) -> list[Tracer]:
    """A position is that of the first maximum, or of the last NaN."""
    first = x.rank - len(counts)
    space = x.shape[first:]
    places = x.composer.iota(sizes.product(space)).reshape(space)
    for n, count in reversed(list(enumerate(counts))):
        taps, _ = _windows(x, first + n, count)
        x, places = take(x, taps, first + n), take(places, taps, n)
    within, shape = range(first + 1, x.rank, 2), (*x.shape[:first], *counts)
    largest = reduce(MAXIMUM, x, within)
    found = locate(x, largest, places, within)
    found = where(largest.is_nan(), locate(x, largest, places, within, last=True), found)
    return [largest.reshape(shape), found.reshape(shape)]


@operators.add("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_pool(call: AtenCall, x: Tracer, counts: Sequence[Size]) -> Tracer:
    refuse_unless(x.dtype.is_float, "an average of integers")
    x = x.widened()
    for axis, size in enumerate(counts, x.rank - len(counts)):
        if x.assumptions.is_run_time(size):
            places, is_inside = _windows(x, axis, size)
            is_inside = is_inside.along(axis, x.rank + 1)
            terms = where(is_inside, take(x, places, axis), 0)
            means = reduce_sum(terms, [axis + 1]) / reduce_sum(is_inside.cast(x.dtype), [axis + 1])
            x = means.reshape(replaced(x.shape, axis, size))
            continue
        old, new = x.shape[axis], x.assumptions.fix(size)
        if new and x.assumptions.assume_equal(old % new, 0):
            split = x.reshape(replaced(x.shape, axis, new, old // new))
            x = mean(split, [axis + 1]).reshape(replaced(x.shape, axis, new))
        else:
            x = _apply_sparse(x, axis, _bins(x.assumptions.fix(old), new))
    return x


def _adaptive_pool_backward(rank: int, call: AtenCall, gradient: Tracer, x: Tracer) -> Tracer:
    gradient = gradient.widened()
    for axis in range(x.rank - rank, x.rank):
        old, new = map(x.assumptions.fix, (x.shape[axis], gradient.shape[axis]))
        gradient = _apply_sparse(gradient, axis, _bins(old, new).T)
    return gradient


for _rank in (2, 3):
    operators[f"_adaptive_avg_pool{_rank}d_backward"] = partial(_adaptive_pool_backward, _rank)
