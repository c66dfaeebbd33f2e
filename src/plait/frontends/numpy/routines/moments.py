"""Statistics that skip NaN, covariances, fits and histograms of pairs."""

from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import complexes, tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import fixed, index, promoted, tensor
from plait.frontends.numpy.functions.products import matmul
from plait.frontends.numpy.functions.reducing import everywhere, total, without_nan
from plait.frontends.numpy.functions.searching import even_edges
from plait.frontends.numpy.functions.statistics import mean, var
from plait.frontends.numpy.functions.viewing import diagonal
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.result_orders import rule_for
from plait.frontends.numpy.routines.calling import require_all
from plait.frontends.numpy.table import ENTRIES, Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, shaping
from plait.ops.composites.reductions import reduce
from plait.ops.composites.scattering import scatter_rows
from plait.ops.composites.tracer import Tracer, clip, maximum, where


def _like(name: str) -> Family:
    return Family("Statistics", is_routine=True, order=rule_for(name, None))


reductions, running, in_c_order = map(_like, ("sum", "cumsum", "outer"))


@reductions("nanvar")
def nanvar(
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    *,
    ddof: Abstract = 0,
    keepdims: Abstract = False,
) -> TracedTensor:
    if (x := tensor(trace, a)).dtype.kind not in "fc":
        return var(trace, x, axis, ddof=ddof, keepdims=keepdims)
    if x.dtype == np.float16:
        raise Untranslated("float16")
    is_nan, add = apply(trace, np.isnan, x).real, partial(total, trace, axis=axis, keepdims=True)
    count = add(TracedTensor((~is_nan).cast(DType.FLOAT64))).real
    centre = apply(trace, np.divide, add(without_nan(trace, x, 0)), TracedTensor(count)).astype(
        x.dtype
    )
    gaps = [where(is_nan, 0, part) for part in apply(trace, np.subtract, x, centre).planes]
    squares = TracedTensor(sum((gap * gap for gap in gaps[1:]), gaps[0] * gaps[0]))
    sums = total(trace, squares, axis, keepdims=keepdims).real
    freedom = count.reshape(sums.shape) - tensor(trace, ddof, float).term
    return TracedTensor(
        where(freedom > 0, sums.cast(DType.FLOAT64) / freedom, np.nan).cast(sums.dtype)
    )


@reductions("nanstd")
def nanstd(
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    *,
    ddof: Abstract = 0,
    keepdims: Abstract = False,
) -> TracedTensor:
    return apply(trace, np.sqrt, nanvar(trace, a, axis, ddof=ddof, keepdims=keepdims))


def _nan_locate(
    name: str, trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> Any:
    x = TracedTensor(tensor(trace, a).term)
    is_void = everywhere(trace, TracedTensor(x.real.is_nan()), axis).real
    require_all(
        trace, ~is_void | trace.integer(x.size).equals(0), ValueError, "All-NaN slice encountered"
    )
    filled = without_nan(trace, x, -np.inf if name == "argmax" else np.inf)
    return ENTRIES[name].translate(trace, filled, axis, keepdims=keepdims)


def _nan_running(
    name: str, trace: Trace, a: Abstract, axis: Abstract = None, dtype: Any = None
) -> Any:
    return ENTRIES[name].translate(trace, without_nan(trace, a, name == "cumprod"), axis, dtype)


for _name in ("argmax", "argmin"):
    in_c_order(f"nan{_name}")(partial(_nan_locate, _name))
for _name in ("cumsum", "cumprod"):
    running(f"nan{_name}")(partial(_nan_running, _name))


def _variables(trace: Trace, given: Abstract, by_rows: bool) -> TracedTensor:
    x = tensor(trace, given)
    if x.ndim not in (1, 2):
        raise Untranslated("anything but a vector or a matrix")
    if x.ndim == 2 and not by_rows and not holds(trace, x.shape[0] - 2):
        raise Untranslated("one observation")  # the releases of NumPy disagree
    return x.reshape((1, x.size)) if x.ndim == 1 else x if by_rows else x.transpose([1, 0])


@in_c_order("cov", "With no weights.")
def cov(
    trace: Trace,
    m: Abstract,
    y: Abstract = None,
    rowvar: Abstract = True,
    bias: Abstract = False,
    ddof: Abstract = None,
) -> Any:
    by_rows = bool(fixed(trace, rowvar))
    parts = [_variables(trace, x, by_rows) for x in ([m] if y is None else [m, y])]
    parts = promoted(trace, [*parts, tensor(trace, 0.0)])[:-1]
    x = tensors.concatenate(parts, 0) if parts[1:] else parts[0]
    if not holds(trace, x.shape[0] - 1) or python_type(ddof) not in (int, type(None)):
        raise Untranslated("these arguments")
    lost = int(not fixed(trace, bias)) if ddof is None else ddof
    freedom = maximum(trace.integer(x.shape[1] - lost), 0).cast(DType.FLOAT64)
    centred = apply(trace, np.subtract, x, mean(trace, x, 1, keepdims=True))
    other = (complexes.conjugate(centred) if centred.imaginary else centred).transpose([1, 0])
    found = apply(trace, np.multiply, matmul(trace, centred, other), TracedTensor(1 / freedom))
    is_alone = trace.assumptions.decide_equal(x.shape[0], 1)
    return Array.holding(found.reshape(()) if is_alone else found)


@in_c_order("corrcoef")
def corrcoef(
    trace: Trace, x: Abstract, y: Abstract = None, rowvar: Abstract = True
) -> TracedTensor:
    if not (covariance := cov(trace, x, y, rowvar)).ndim:
        return apply(trace, np.divide, covariance, covariance)
    spread = tensor(trace, diagonal(trace, covariance)).real.apply(ew.SQRT)
    return tensor(trace, covariance).map(lambda z: clip(z / spread.along(0, 2) / spread, -1, 1))


@in_c_order("vander")
def vander(
    trace: Trace, x: Abstract, N: Abstract = None, increasing: Abstract = False
) -> TracedTensor:
    if (points := tensor(trace, x)).ndim != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    count = points.size if N is None else index(trace, N)
    if not holds(trace, count - 1):
        raise Untranslated("no columns")
    column = points.astype(np.promote_types(points.dtype, int)).reshape((points.size, 1))
    factors = tensors.where(trace.iota(count) > 0, column, tensor(trace, 1, column.dtype))
    powers: TracedTensor = ENTRIES["cumprod"].translate(trace, factors, 1)
    return powers if fixed(trace, increasing) else powers.map(partial(shaping.flip, axis=1))


@in_c_order(
    "polyfit", "For float64 or integers, with no option but `w`. It never warns of the rank."
)
def polyfit(
    trace: Trace, x: Abstract, y: Abstract, deg: Abstract, *, w: Abstract = None
) -> TracedTensor:
    from plait.frontends.numpy.routines.linalg import least_squares

    given = [tensor(trace, z) for z in (x, y, *([] if w is None else [w]))]
    count, terms = given[0].size, index(trace, deg) + 1
    is_usual = all(z.dtype in (np.int64, np.float64) and z.ndim == 1 for z in given)
    is_usual = is_usual and all(trace.assumptions.assume_equal(z.size, count) for z in given)
    if not (is_usual and holds(trace, count - 1) and holds(trace, terms - 1)):
        raise Untranslated("these arguments")
    points, values, *weights = (z.astype(float).real.reshape((count, 1)) for z in given)
    basis = vander(trace, TracedTensor(points.reshape([count])), terms).real
    basis, values = (z * weights[0] if weights else z for z in (basis, values))
    lengths = reduce(ew.ADD, basis * basis, [0]).apply(ew.SQRT)
    share = TracedTensor(trace.integer(count).cast(DType.FLOAT64) * float(np.finfo(float).eps))
    found = least_squares(TracedTensor(basis / lengths), TracedTensor(values), share)[0]
    return TracedTensor(found.real.reshape([terms]) / lengths.reshape([terms]))


def _edges(trace: Trace, axis: int, x: Tracer, bins: Abstract, limits: Abstract) -> Tracer:
    if (given := tensor(trace, bins)).ndim:
        count = given.size - 1
        falls = shaping.narrow(given.real, 0, 0, count) > shaping.narrow(given.real, 0, 1, count)
        message = f"`bins[{axis}]` must be monotonically increasing, when an array"
        require_all(trace, ~falls, ValueError, message)
        return given.real
    count, message = index(trace, bins), f"`bins[{axis}]` must be positive, when an integer"
    require_all(trace, trace.integer(count) > 0, ValueError, message)
    return even_edges(trace, x, count, limits)


@in_c_order("histogram2d", "For float64, and with no `density`.")
def histogram2d(
    trace: Trace,
    x: Abstract,
    y: Abstract,
    bins: Abstract = 10,
    range: Abstract = None,
    *,
    weights: Abstract = None,
) -> tuple[Tracer, ...]:
    given = [tensor(trace, z) for z in (x, y, *([] if weights is None else [weights]))]
    each = bins if isinstance(bins, tuple | list) and len(bins) == 2 else (bins, bins)
    limits = (None, None) if range is None else range
    edged = [z for z in (tensor(trace, n) for n in each) if z.ndim]
    is_usual = all(z.dtype == float and z.ndim == 1 for z in (*given, *edged))
    is_usual = is_usual and all(holds(trace, z.size - 2 - (each is not bins)) for z in edged)
    is_usual = is_usual and isinstance(limits, tuple | list) and len(limits) == 2
    if not (is_usual and all(trace.assumptions.assume_equal(z.size, given[0].size) for z in given)):
        raise Untranslated("these arguments")
    *points, last = (z.real.reshape(given[0].shape) for z in (*given[:2], given[-1]))
    edges = [_edges(trace, n, points[n], each[n], limits[n]) for n in (0, 1)]
    # Each axis has a bin at either end for what lies outside.
    rows, columns = (
        ordering.search_sorted(e, z, True)
        - z.equals(shaping.pick(e, 0, e.shape[0] - 1)).cast(DType.INT64)
        for e, z in zip(edges, points, strict=True)
    )
    height, width = (e.shape[0] + 1 for e in edges)
    amounts = last.like(1) if weights is None else last
    places = clip(rows * width + columns, 0, height * width - 1)
    counts = scatter_rows(last.like(0).broadcast([height * width]), places, amounts, ew.ADD)
    inner = shaping.narrow(counts.reshape((height, width)), 0, 1, height - 2)
    return shaping.narrow(inner, 1, 1, width - 2), *edges
