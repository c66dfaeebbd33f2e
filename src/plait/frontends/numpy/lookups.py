"""Searching for and counting many values at once.

A search tests its table as the program runs. If that is evenly spaced, or covers a narrow range,
arithmetic takes the place of the binary search.
"""

import math
from typing import cast

from plait.frontends.numpy.reals import anywhere
from plait.frontends.traced.trace import Trace
from plait.ir.sizes import Size, at_most, maximum, minimum, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, shaping, tracer
from plait.ops.composites.branches import branch
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import reduce
from plait.ops.composites.scattering import scatter_rows
from plait.ops.composites.tracer import Tracer, where
from plait.ops.ordering import BinCount

_FEW = 4096
"""For no more values than this, a second way to search is not worth its compile time."""
_MAX_FLAGS = 1 << 22
_MAX_BINS, _PARTS = 1 << 12, 16


def places_in(ordered: Tracer, values: Tracer, right: bool) -> Tracer:
    """As `np.searchsorted`."""
    (count,) = ordered.shape
    if not (ordered.dtype.is_float and _pays(values, count)):
        return ordering.search_sorted(ordered, values, right)
    trace, knots = ordered.composer, ordered.cast(DType.FLOAT64)
    first, last = (shaping.pick(knots, 0, n) for n in (0, count - 1))
    scale = trace.sizes([count - 1], ()).cast(DType.FLOAT64) / (last - first)

    def steps(x: Tracer) -> Tracer:
        return (x - first) * scale

    def by_arithmetic() -> list[Tracer]:
        # `steps` never falls, so every knot but the nearest is known to be on one side of a value.
        x = values.cast(DType.FLOAT64)
        nearest = tracer.clip(where(x.is_nan(), math.inf, steps(x)), 0, count - 1)
        place = nearest.apply(ew.ROUND).cast(DType.INT64)
        knot = take(knots, place, 0)
        return [place + (~(x < knot if right else x <= knot)).cast(DType.INT64)]

    is_near = abs(steps(knots) - trace.iota(count).cast(DType.FLOAT64)) < 0.5
    is_even = ~anywhere(~is_near) & (scale > 0)
    return branch(
        is_even, (lambda: [ordering.search_sorted(ordered, values, right)], by_arithmetic)
    )[0]


def is_among(values: Tracer, members: Tracer) -> Tracer:
    """As `np.isin`, for a vector of members."""
    (count,) = members.shape

    def by_search() -> list[Tracer]:
        ordered = ordering.sort(members, 0)
        if not values.assumptions.is_known(count - 1):
            first, last = (ordering.search_sorted(ordered, values, x) for x in (False, True))
            return [(first < last) & ~values.is_nan()]
        place = tracer.minimum(ordering.search_sorted(ordered, values), count - 1)
        return [take(ordered, place, 0).equals(values)]

    if values.dtype.is_float or values.dtype is DType.BOOL or not _pays(values, count):
        return by_search()[0]
    room = minimum(maximum(4 * product(values.shape), 1), _MAX_FLAGS)
    least = reduce(ew.MINIMUM, members, [0]).reshape(()).cast(DType.UINT64)

    def offsets(x: Tracer) -> Tracer:
        """From the least member. All that are out of reach get a spare place."""
        return tracer.minimum(x.cast(DType.UINT64) - least, room).cast(DType.INT64)

    def by_flags() -> list[Tracer]:
        none = values.composer.constant(False).broadcast([room + 1])
        return [take(scatter_rows(none, offsets(members), none.like(True)), offsets(values), 0)]

    return branch(~anywhere(offsets(members).equals(room)), (by_search, by_flags))[0]


def counted(places: Tracer, bins: Size) -> Tracer | None:
    """How many of some int32 fall in each bin, if they are so many that threads should count."""
    size = product(places.shape)
    if not (isinstance(bins, int) and bins <= _MAX_BINS and _pays(places, 2)):
        return None
    parts = places.reshape([size]).apply(BinCount(bins, _PARTS))
    return reduce(ew.ADD, parts, [0]).reshape([bins])


def _pays(values: Tracer, count: Size) -> bool:
    """Whether the values are many, in a table that has two entries or more."""
    size, assumptions = product(values.shape), values.assumptions
    is_exact = cast(Trace, values.composer).budget  # an eager op is compiled for all sizes
    if not is_exact or values.composer.open_gradients or assumptions.is_run_time(size, count):
        return False
    return not at_most(size, _FEW) and assumptions.decide(count - 2)
