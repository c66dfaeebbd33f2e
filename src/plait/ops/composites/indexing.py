"""Gathers, and other ways to select by position. An index out of range raises IndexError."""

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops.assembling import Gather, GatherElements
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import concatenate, narrow, pick
from plait.ops.composites.tracer import Operand, Tracer, elementwise, where
from plait.ops.elementwise import FLOOR_DIVIDE
from plait.ops.updates import TrueIndices


def take(x: Tracer, indices: Tracer, axis: int) -> Tracer:
    return x.apply(Gather(axis), _as_indices(indices))


def take_along(x: Tracer, indices: Tracer, axis: int) -> Tracer:
    """The other axes of `indices` may be shorter than those of `x`."""
    misfit = ShapeError(f"cannot index axis {axis} of {x} with {indices}")
    if x.rank != indices.rank:
        raise misfit
    for n, (size, wanted) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if n != axis and size != wanted:
            if not x.assumptions.assume(size - wanted):
                raise misfit
            x = narrow(x, n, 0, wanted)
    return x.apply(GatherElements(axis), _as_indices(indices))


def checked(indices: Tracer, size: Size) -> Tracer:
    """Bounds-checks `indices` against `size`, and wraps the negative ones."""
    return take(indices.composer.iota(size), indices, 0)


def take_points(x: Tracer, points: Tracer, batch: int) -> Tracer:
    """The last axis of `points` holds an index into `x`. Both start with `batch` shared axes."""
    depth, offsets = point_offsets(x, points, batch)
    return take(x.reshape((product(x.shape[:depth]), *x.shape[depth:])), offsets, 0)


def point_offsets(x: Tracer, points: Tracer, batch: int) -> tuple[int, Tracer]:
    """How many leading axes of `x` the points decide, and their offsets within those."""
    depth = x.assumptions.fix(points.shape[-1]) if points.rank else 0
    if not 0 <= batch < points.rank or not 0 <= depth <= x.rank - batch:
        raise ShapeError(f"cannot index {x} with the points {points}")
    outer = (*x.shape[:batch], *points.shape[batch:-1])
    points = points.conform((*outer, depth))
    offset = x.composer.iota(product(outer[:batch])).reshape(outer[:batch]).along(0, len(outer))
    for n, size in enumerate(x.shape[batch : batch + depth]):
        offset = offset * size + checked(pick(points, len(outer), n), size)
    return batch + depth, offset.broadcast(outer)


def true_positions(mask: Tracer) -> Tracer:
    """Where a vector of booleans is True. How many there are is a new size."""
    count = reduce_sum(mask.cast(DType.INT64), [0]).reshape(())
    return mask.apply(TrueIndices(mask.composer.size_of(count, 0)))


def nonzero(x: Tracer) -> Tracer:
    """The indices of the elements that are not zero, in C order: a row for each axis."""
    rest = true_positions(x.cast(DType.BOOL).reshape((product(x.shape),))).along(1, 2)
    rows = []
    for size in x.shape[:0:-1]:
        rows.append(rest % size)
        rest = elementwise(FLOOR_DIVIDE, rest, size)
    return concatenate([rest, *reversed(rows)], 0) if x.rank else narrow(rest, 0, 0, 0)


def one_hot(indices: Tracer, axis: int, depth: Size) -> Tracer:
    """Booleans, with a new `axis`. A negative index counts from its end; others match nothing."""
    indices = indices.reshape((*indices.shape[:axis], 1, *indices.shape[axis:]))
    indices = where(indices < 0, indices + depth, indices)
    return indices.equals(indices.composer.iota(depth).along(axis, indices.rank))


def triangle(x: Tracer, diagonal: Operand, *, upper: bool) -> Tracer:
    """Zeros on one side of a diagonal of the last two axes."""
    distance = diagonal_numbers(x)
    return where(distance >= diagonal if upper else distance <= diagonal, x, 0)


def diagonal_numbers(x: Tracer) -> Tracer:
    """For the matrices in `x`: each element's column, less its row."""
    if x.rank < 2:
        raise ShapeError(f"{x} is not a matrix")
    rows, columns = map(x.composer.iota, x.shape[-2:])
    return columns - rows.along(0, 2)


def _as_indices(indices: Tracer) -> Tracer:
    # Any other dtype is left for the primitive's type rule to refuse.
    return indices.cast(DType.INT64) if indices.dtype.is_integer else indices
