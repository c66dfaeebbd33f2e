"""Functions that sort, search and count."""

from plait.frontends.numpy import reals, tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import (
    array,
    axis_of,
    check,
    fixed,
    index,
    length,
    operand,
    promoted,
    result_type,
    tensor,
)
from plait.frontends.numpy.functions.creating import linspace
from plait.frontends.numpy.indexing import unravel, where_true
from plait.frontends.numpy.lookups import counted, is_among, places_in
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Size, maximum, minimum, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, shaping, tracer
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import reduce
from plait.ops.composites.scattering import scatter_rows
from plait.ops.composites.tracer import Tracer
from plait.runtime.plan import FailureKind

family = Family("Sorting, searching and counting")


def _along(trace: Trace, a: Abstract, axis: Abstract) -> tuple[Tracer, int]:
    x = tensor(trace, a)
    return (x.ravel().term, 0) if axis is None else (x.term, axis_of(trace, axis, x.ndim))


@family("sort")
def sort(
    trace: Trace,
    a: Abstract,
    axis: Abstract = -1,
    kind: Abstract = None,
    *,
    stable: Abstract = None,
) -> Tracer:
    return ordering.sort(*_along(trace, a, axis))


@family(".sort")
def sort_in_place(trace: Trace, a: Array, axis: Abstract = -1, kind: Abstract = None) -> None:
    a.write(TracedTensor(sort(trace, a, axis)))


@family("argsort .argsort")
def argsort(
    trace: Trace,
    a: Abstract,
    axis: Abstract = -1,
    kind: Abstract = None,
    *,
    stable: Abstract = None,
) -> Tracer:
    return ordering.argsort(*_along(trace, a, axis))


@family("searchsorted .searchsorted")
def searchsorted(trace: Trace, a: Abstract, v: Abstract, side: str = "left") -> Tracer:
    ordered, values = promoted(trace, [tensor(trace, a), tensor(trace, v)])
    if side not in ("left", "right") or ordered.ndim != 1:
        raise ValueError("searchsorted takes a vector, and a side of 'left' or 'right'")
    return places_in(ordered.term, values.term, side == "right")


@family("digitize")
def digitize(trace: Trace, x: Abstract, bins: Abstract, right: Abstract = False) -> Tracer:
    edges, side = tensor(trace, bins).term, "left" if fixed(trace, right) else "right"
    flipped = shaping.flip(edges, 0)
    falls = reals.anywhere(shaping.narrow(edges > flipped, 0, 0, minimum(edges.shape[0], 1)))
    rising = tracer.where(falls, flipped, edges)
    count = maximum(edges.shape[0] - 1, 0)
    earlier, later = (shaping.narrow(rising, 0, n, count) for n in (0, edges.shape[0] - count))
    is_monotonic = ~reals.anywhere(earlier > later)
    trace.require(
        is_monotonic, FailureKind.VALUE, "bins must be monotonically increasing or decreasing"
    )
    places = searchsorted(trace, TracedTensor(rising), x, side)
    return tracer.where(falls, -places + edges.shape[0], places)


@family("nonzero .nonzero")
def nonzero(trace: Trace, a: Abstract) -> tuple[Tracer, ...]:
    x = array(trace, a)
    if x.ndim == 0:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(unravel(where_true(x), x.shape))


@family("flatnonzero")
def flatnonzero(trace: Trace, a: Abstract) -> Tracer:
    return where_true(array(trace, a))


@family("argwhere")
def argwhere(trace: Trace, a: Abstract) -> TracedTensor:
    return tensors.stack(list(map(TracedTensor, nonzero(trace, a))), 1)


@family("isin")
def isin(
    trace: Trace, element: Abstract, test_elements: Abstract, *, invert: Abstract = False
) -> Array:
    x, tests = promoted(trace, [tensor(trace, element), tensor(trace, test_elements)])
    found = is_among(x.term, tests.ravel().term)
    return Array.holding(TracedTensor(~found if fixed(trace, invert) else found))


def _counted(trace: Trace, places: Tracer, weights: Tracer, size: Size) -> Tracer:
    return scatter_rows(weights.like(0).broadcast([size]), places, weights, ew.ADD)


@family("bincount")
def bincount(
    trace: Trace, x: Abstract, weights: Abstract = None, minlength: Abstract = 0
) -> Tracer:
    given = tensor(trace, x)
    if given.dtype.kind not in "biu":
        raise TypeError(f"cannot count an array of {given.dtype}")
    if given.ndim != 1:
        raise ValueError("bincount takes a vector")
    places = given.real.cast(DType.INT64)
    trace.require(
        ~reals.anywhere(places < 0), FailureKind.VALUE, "bincount takes no negative numbers"
    )
    highest = tracer.clip(reduce(ew.MAXIMUM, places, [0]).reshape(()), -1, 2**62)
    least = trace.integer(length(trace, index(trace, minlength)))
    size = trace.size(tracer.maximum(highest + 1, least), 0)
    each = (
        places.like(1)
        if weights is None
        else tensor(trace, weights, float).real.conform(places.shape)
    )
    return _counted(trace, places, each, size)


@family("histogram", "`bins` must be a number or the edges.")
def histogram(
    trace: Trace,
    a: Abstract,
    bins: Abstract = 10,
    range: Abstract = None,
    density: Abstract = None,
    weights: Abstract = None,
) -> tuple[Tracer, Tracer]:
    if isinstance(bins, str):
        raise Untranslated("a rule for the bins")
    x, given = tensor(trace, a).term, tensor(trace, bins).term
    each = trace.integer(1) if weights is None else tensor(trace, weights).term.conform(x.shape)
    if each.dtype is DType.BOOL or x.dtype is DType.BOOL:
        raise Untranslated("bools")
    if given.rank:
        edges, count = given, maximum(given.shape[0] - 1, 0)
        widths = (
            shaping.narrow(edges, 0, edges.shape[0] - count, count),
            shaping.narrow(edges, 0, 0, count),
        )
        rises = ~reals.anywhere(widths[0] < widths[1])
        trace.require(rises, FailureKind.VALUE, "`bins` must increase monotonically, when an array")
        ordered, values = (z.real for z in promoted(trace, [TracedTensor(edges), TracedTensor(x)]))
        places = places_in(ordered, values, right=True) - 1
    else:
        count = index(trace, bins)
        check(trace, count - 1, FailureKind.VALUE, "`bins` must be positive, not {}", count)
        edges = ordered = even_edges(trace, x, count, range)
        values = x.cast(edges.dtype)
        places = _even_places(values, edges, count)
    last = take(ordered, trace.integer(-1), 0)
    is_inside = (values >= take(ordered, trace.integer(0), 0)) & (values <= last)
    places = tracer.where(is_inside, tracer.minimum(places, count - 1), count)  # a spare bin
    wide = each.cast(DType.FLOAT64) if each.dtype.is_float else each
    counts = counted(places.cast(DType.INT32), count) if weights is None else None
    counts = counts or shaping.narrow(_counted(trace, places, wide, count + 1), 0, 0, count)
    counts = counts.cast(each.dtype)
    if fixed(trace, density):
        gaps = shaping.narrow(edges, 0, 1, count) - shaping.narrow(edges, 0, 0, count)
        counts = counts.cast(DType.FLOAT64)
        counts = counts / gaps.cast(DType.FLOAT64) / reduce(ew.ADD, counts, [0])
    return counts, edges


def even_edges(trace: Trace, x: Tracer, count: Size, limits: Abstract) -> Tracer:
    if limits is None:
        is_empty = trace.integer(product(x.shape)).equals(0)
        ends = (reduce(op, x, range(x.rank)).reshape(()) for op in (ew.MINIMUM, ew.MAXIMUM))
        limits = [TracedTensor(tracer.where(is_empty, n, end)) for n, end in enumerate(ends)]
    operands = [operand(trace, limit) for limit in limits]
    exact = result_type([*operands, 1.0])
    low, high = (tensor(trace, limit, exact).term for limit in operands)
    is_valid = reals.is_finite(low) & reals.is_finite(high) & (low <= high)
    trace.require(is_valid, FailureKind.VALUE, "the range of a histogram must be finite, and rise")
    margin = tracer.where(low.equals(high), 0.5, low.like(0))
    dtype = result_type([*operands, TracedTensor(x), 1.0])
    edges: TracedTensor = linspace(
        trace, TracedTensor(low - margin), TracedTensor(high + margin), count + 1, dtype=dtype
    )
    return edges.real


def _even_places(values: Tracer, edges: Tracer, count: Size) -> Tracer:
    """Arithmetic finds the nearest edge, and a value is in the bin on one side of that."""
    is_precise = edges.dtype is DType.FLOAT32 and isinstance(count, int) and count <= 1 << 16
    dtype = edges.dtype if is_precise else DType.FLOAT64
    low, high = (shaping.pick(edges, 0, n).cast(dtype) for n in (0, count))
    nearest = ((values.cast(dtype) - low) / (high - low) * count).apply(ew.ROUND).cast(DType.INT64)
    nearest = tracer.clip(nearest, 0, count)
    return nearest - (values < take(edges, nearest, 0)).cast(DType.INT64)
