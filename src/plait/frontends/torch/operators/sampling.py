"""Adaptive average pooling. PyTorch itself turns interpolation into indexing."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from plait.frontends.torch.registry import AtenCall, AtenOperators, refuse_unless
from plait.ir.sizes import Size
from plait.ir.types import Array, DType
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import mean, reduce_sum
from plait.ops.composites.shaping import replaced
from plait.ops.composites.tracer import Tracer, where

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


@operators.add("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_pool(call: AtenCall, x: Tracer, sizes: Sequence[Size]) -> Tracer:
    refuse_unless(x.dtype.is_float, "an average of integers")
    x = x.widened()
    for axis, size in enumerate(sizes, x.rank - len(sizes)):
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
