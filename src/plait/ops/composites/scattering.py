"""Scatters. They write in order, so of two writes to one element, the later wins.

With a `combiner`, each update is combined with what is there. Indices are as in `indexing`.
"""

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import product
from plait.ops.composites.indexing import checked, point_offsets
from plait.ops.composites.tracer import Tracer
from plait.ops.elementwise import Elementwise
from plait.ops.updates import Scatter


def scatter_rows(
    x: Tracer, indices: Tracer, updates: Tracer, combiner: Elementwise | None = None
) -> Tracer:
    """`x[indices] = updates`, which are broadcast."""
    return _scatter(x, 1, checked(indices, x.shape[x.axis(0)]), updates, combiner)


def scatter_points(
    x: Tracer, points: Tracer, updates: Tracer, combiner: Elementwise | None = None
) -> Tracer:
    """The last axis of `points` holds an index into the leading axes of `x`."""
    depth, offsets = point_offsets(x, points, 0)
    return _scatter(x, depth, offsets, updates, combiner)


def scatter_along(
    x: Tracer, indices: Tracer, updates: Tracer, axis: int, combiner: Elementwise | None = None
) -> Tracer:
    """NumPy's `put_along_axis`. The other axes of `indices` may be shorter than those of `x`."""
    misfit = ShapeError(f"cannot index axis {axis} of {x} with {indices}")
    if x.rank != indices.rank:
        raise misfit
    offsets = checked(indices, x.shape[axis]) * product(x.shape[axis + 1 :])
    for n, (size, wanted) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if n != axis:
            if not x.assumptions.assume(size - wanted):
                raise misfit
            offsets = offsets + x.composer.iota(wanted).along(n, x.rank) * product(x.shape[n + 1 :])
    return _scatter(x, x.rank, offsets, updates, combiner)


def _scatter(
    x: Tracer, depth: int, rows: Tracer, updates: Tracer, combiner: Elementwise | None
) -> Tracer:
    """`rows` count along the first `depth` axes of `x` together."""
    count, width = product(rows.shape), product(x.shape[depth:])
    patch = updates.broadcast((*rows.shape, *x.shape[depth:])).reshape((count, width))
    return x.apply(Scatter(combiner), patch, (rows * width).reshape((count,)))
