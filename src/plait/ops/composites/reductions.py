"""Composites that reduce. All of them leave the reduced axes with length 1."""

from collections.abc import Iterable

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.shaping import flip, narrow, pad
from plait.ops.composites.tracer import Tracer, where
from plait.ops.reductions import Reduce, Scan, identity


def reduce(combiner: ew.Elementwise, x: Tracer, axes: Iterable[int]) -> Tracer:
    axes = tuple(sorted(set(axes)))
    return x.apply(Reduce(combiner, axes)) if axes else x


def reduce_sum(x: Tracer, axes: Iterable[int]) -> Tracer:
    return reduce(ew.ADD, x, axes)


def mean(x: Tracer, axes: Iterable[int]) -> Tracer:
    axes = set(axes)
    is_narrow = x.dtype.is_integer and x.dtype.bytes < 8  # its sum would wrap around
    wide = x.cast(DType.INT64) if is_narrow else x.widened()
    return (reduce_sum(wide, axes) / product(x.shape[axis] for axis in axes)).cast(x.dtype)


def log_sum_exp(x: Tracer, axes: Iterable[int]) -> Tracer:
    axes, wide = set(axes), x.widened()
    largest = reduce(ew.MAXIMUM, wide, axes)
    shift = where(abs(largest) < float("inf"), largest, 0)
    return (reduce_sum((wide - shift).apply(ew.EXP), axes).apply(ew.LOG) + shift).cast(x.dtype)


def arg_reduce(combiner: ew.Elementwise, x: Tracer, axis: int, *, last: bool = False) -> Tracer:
    """Where the maximum or minimum is, or a NaN if there is one: the first such place, or last."""
    size = x.shape[axis]
    if not x.assumptions.assume(size - 1):
        raise ShapeError(f"axis {axis} of {x} is empty, so it has no {combiner}")
    position = x.composer.iota(size).along(axis, x.rank)
    return locate(x, reduce(combiner, x, [axis]), position, [axis], last=last)


def locate(
    x: Tracer, extreme: Tracer, position: Tracer, axes: Iterable[int], *, last: bool = False
) -> Tracer:
    """The least, or greatest, `position` at which `x` is NaN or has its extreme value."""
    found = x.equals(extreme) | x.is_nan() if x.dtype.is_float else x.equals(extreme)
    combiner = ew.MAXIMUM if last else ew.MINIMUM
    return reduce(combiner, where(found, position, identity(combiner, DType.INT64)), axes)


def scan(
    combiner: ew.Elementwise,
    x: Tracer,
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tracer:
    """Running sums, or the like. If `exclusive`, each leaves out its own element."""
    size = x.shape[axis]
    rows = x.reshape((product(x.shape[:axis]), size, product(x.shape[axis + 1 :])))
    rows = (flip(rows, 1) if reverse else rows).apply(Scan(combiner))
    if exclusive:
        rows = narrow(pad(rows, [(0, 0), (1, 0), (0, 0)], identity(combiner, x.dtype)), 1, 0, size)
    return (flip(rows, 1) if reverse else rows).reshape(x.shape)
