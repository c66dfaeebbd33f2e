"""The methods of `np.random.Generator` and `RandomState`. Each takes a stream first.

They call the C functions that the methods call, after the same checks, so the draws are the same.
None may raise `Untranslated` once it has drawn.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any, TypeAlias, TypeVar

import numpy as np

from plait.frontends.numpy import reals
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import (
    abstract,
    axis_of,
    fixed,
    index,
    is_static,
    lengths,
    scalar,
    tensor,
)
from plait.frontends.numpy.positions import at_least_zero, holds
from plait.frontends.numpy.routines.calling import require_all, require_bound, warn_unless
from plait.frontends.numpy.routines.streams import Stream
from plait.frontends.numpy.storages import alias_info
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.traced.faults import PendingOperation
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import Size, minimum, product
from plait.ir.types import DType, Shape
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, products, reductions, shaping
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.indexing import take
from plait.ops.composites.tracer import Tracer
from plait.ops.externs import BoundAddress, CArgument, Workspace

_F = TypeVar("_F", bound=Callable[..., Abstract])
_Refusal: TypeAlias = tuple[Callable[[Tracer], Tracer], str]
"""What is true of a valid parameter, and NumPy's message for any other."""

NEW, OLD = np.random.Generator, np.random.RandomState
METHODS: dict[type, dict[str, Callable[..., Abstract]]] = {NEW: {}, OLD: {}}

_POISSON = BoundAddress("random:random_poisson")
_MAX_POISSON_MEAN = (2**63 - 1) - math.sqrt(2**63 - 1) * 10


def _method(names: str, *kinds: type) -> Callable[[_F], _F]:
    def register(translate: _F) -> _F:
        for kind in kinds or METHODS:
            METHODS[kind] |= dict.fromkeys(names.split(), translate)
        return translate

    return register


# Parameters


def _has_no_sign(x: Tracer) -> Tracer:
    return x.is_nan() | (x.bitcast(DType.INT64) >= 0)


_NATURAL: _Refusal = _has_no_sign, "{0} < 0"
_POSITIVE: _Refusal = lambda x: ~(x <= 0), "{0} <= 0"
_RULES: dict[str, tuple[_Refusal, ...]] = {
    "any": (),
    "natural": (_NATURAL,),
    "positive": (_POSITIVE,),
    "count": ((lambda x: x >= 0, "{0} < 0"),),
    "[0,1]": ((lambda x: (x >= 0) & (x <= 1), "{0} < 0, {0} > 1 or {0} {1}"),),
    "(0,1]": ((lambda x: (x > 0) & (x <= 1), "{0} <= 0, {0} > 1 or {0} contains NaNs"),),
    "[0,1)": ((lambda x: (x >= 0) & (x < 1), "{0} < 0, {0} >= 1 or {0} {1}"),),
    ">1": ((lambda x: x > 1, "{0} <= 1 or {0} {1}"),),
    "rate": (
        (lambda x: x >= 0, "{0} < 0 or {0} {1}"),
        (lambda x: x <= _MAX_POISSON_MEAN, "{0} value too large"),
    ),
}


def _number(trace: Trace, value: Abstract, kinds: str = "biuf") -> Tracer:
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise Untranslated("an int beyond 64 bits")
    if (x := tensor(trace, value)).dtype.kind not in kinds or x.dtype == np.uint64:
        raise Untranslated(f"a parameter of {x.dtype}")
    return x.real.cast(DType.FLOAT64 if "f" in kinds else DType.INT64)


def _check(trace: Trace, name: str, rule: str, x: Tracer, is_scalar: bool) -> None:
    for is_valid, text in _RULES[rule][:: 1 if is_scalar else -1]:
        message = text.format(name, "is NaN" if is_scalar else "contains NaNs")
        require_all(trace, is_valid(x), ValueError, message)


def _shape(trace: Trace, size: Abstract, parameters: Sequence[Tracer] = ()) -> Shape:
    if size is None:
        return broadcast_shapes(trace.assumptions, (), *(x.shape for x in parameters))
    if python_type(size) is bool:
        raise Untranslated("a bool as the size")
    outer, trace.operation = (
        trace.operation,
        PendingOperation(np.empty, [size], {}),
    )  # for its errors
    shape, trace.operation = lengths(trace, size), outer
    for x in parameters:
        x.broadcast(shape)
    return shape


def _result(x: Tracer, size: Abstract, kind: type | None = None) -> Abstract:
    if size is not None or x.rank:
        return Array.holding(TracedTensor(x))
    kind = kind or (float if x.dtype.is_float else int)
    return scalar(TracedTensor(x).astype(kind), kind)


def _distribution(
    name: str, parameters: str, draw: str | Callable[..., Tracer], legacy: str | None = None
) -> None:
    """`parameters` reads as `name:rule=default`. `legacy` is the routine of a `RandomState`.

    A function draws by itself, for both kinds. An empty `legacy` stands for the same routine.
    """
    fields = [x.replace("=", ":").split(":") for x in parameters.split()]
    named = [("stream", Parameter.empty)]
    named += [(x[0], float(x[2]) if x[2:] else Parameter.empty) for x in fields]  # type: ignore[misc]
    each = (Parameter(x, Parameter.POSITIONAL_OR_KEYWORD, default=y) for x, y in named)
    signature = Signature([*each, Parameter("size", Parameter.POSITIONAL_OR_KEYWORD, default=None)])

    def translate(*args: Abstract, **kwargs: Abstract) -> Abstract:
        (bound := signature.bind(*args, **kwargs)).apply_defaults()
        stream, *values, size = bound.args
        trace, pairs = stream.trace, zip(values, fields, strict=True)
        given = [_number(trace, x, "biu" if y[1] == "count" else "biuf") for x, y in pairs]
        checks = list(zip(fields, given, strict=True))
        for field, x in checks[:: -1 if name == "binomial" else 1]:
            _check(trace, field[0], field[1], x, not any(x.rank for x in given))
        shape = _shape(trace, size, given)
        if not isinstance(draw, str):
            return _result(draw(stream, shape, *given), size)
        symbol, _, dtype = draw.partition(" ")
        symbol = (
            f"plait:legacy_{legacy}" if stream.is_legacy and legacy else f"random:random_{symbol}"
        )
        return _result(stream.each(symbol, shape, DType[dtype or "FLOAT64"], *given), size)

    translate.__signature__ = signature  # type: ignore[attr-defined]
    _method(name, *([NEW] if legacy is None else [NEW, OLD]))(translate)


# Continuous distributions. Shifts and scales are ops, so that they fuse and have gradients.


def _standard(stream: Stream, name: str, shape: Shape, dtype: DType = DType.FLOAT64) -> Tracer:
    if stream.is_legacy and name != "uniform":
        return stream.each(f"plait:legacy_{name}", shape, dtype)
    if name == "normal" and dtype is DType.FLOAT64:
        routine = BoundAddress("random:random_standard_normal")
        if product(shape) == 1:
            return stream.each("plait:normal", shape, dtype, routine)
        return stream.fill("plait:normals", shape, dtype, routine, product(shape))
    suffix = "_f" * (dtype is DType.FLOAT32)
    if product(shape) == 1 and name != "exponential_inv":
        return stream.each(f"random:random_standard_{name}{suffix}", shape, dtype)
    return stream.fill(f"random:random_standard_{name}_fill{suffix}", shape, dtype, product(shape))


def _float_type(dtype: Any) -> DType:
    if not is_static(dtype) or dtype is None or np.dtype(dtype) not in (np.float32, np.float64):
        raise Untranslated("this dtype")
    return DType.of(np.dtype(dtype))


def _filled(
    name: str, stream: Stream, size: Abstract = None, dtype: Any = np.float64, out: Abstract = None
) -> Abstract:
    kind = _float_type(dtype)
    if out is None:
        return _result(_standard(stream, name, _shape(stream.trace, size), kind), size)
    fits = isinstance(out, Array) and out.dtype == kind.numpy and out.is_writeable and out.is_packed
    if size is not None or not fits:
        raise Untranslated("this `out`")
    alias_info(stream.trace).orders.require_contiguous(out)
    out.write(TracedTensor(_standard(stream, name, out.shape, kind)))
    return out


def _legacy_filled(name: str, stream: Stream, size: Abstract = None) -> Abstract:
    return _filled(name, stream, size)


def _with_lengths(name: str, stream: Stream, *shape: Abstract) -> Abstract:
    return _filled(name, stream, shape or None)


_method("random", NEW)(partial(_filled, "uniform"))
_method("standard_normal", NEW)(partial(_filled, "normal"))
_method("random random_sample", OLD)(partial(_legacy_filled, "uniform"))
_method("standard_normal", OLD)(partial(_legacy_filled, "normal"))
_method("standard_exponential", OLD)(partial(_legacy_filled, "exponential"))
_method("rand", OLD)(partial(_with_lengths, "uniform"))
_method("randn", OLD)(partial(_with_lengths, "normal"))


@_method("standard_exponential", NEW)
def _standard_exponential(
    stream: Stream,
    size: Abstract = None,
    dtype: Any = np.float64,
    method: str = "zig",
    out: Abstract = None,
) -> Abstract:
    name = "exponential" if method == "zig" else "exponential_inv"
    return _filled(name, stream, size, dtype, out)


def _normal(stream: Stream, shape: Shape, loc: Tracer, scale: Tracer) -> Tracer:
    return loc + scale * _standard(stream, "normal", shape)


def _exponential(stream: Stream, shape: Shape, scale: Tracer) -> Tracer:
    return scale * _standard(stream, "exponential", shape)


def _uniform(stream: Stream, shape: Shape, low: Tracer, high: Tracer) -> Tracer:
    trace, span = stream.trace, high - low
    subject = "Range" if stream.is_legacy or span.rank else "high - low range"
    require_all(trace, reals.is_finite(span), OverflowError, f"{subject} exceeds valid bounds")
    _check(trace, "high - low", "any" if stream.is_legacy else "natural", span, True)
    return low + span * _standard(stream, "uniform", shape)


def _gamma(stream: Stream, shape: Shape, order: Tracer, scale: Tracer) -> Tracer:
    symbol = "plait:legacy_gamma" if stream.is_legacy else "random:random_standard_gamma"
    return scale * stream.each(symbol, shape, DType.FLOAT64, order)


def _triangular(stream: Stream, shape: Shape, left: Tracer, mode: Tracer, right: Tracer) -> Tracer:
    refusals = {"left > mode": left > mode, "mode > right": mode > right}
    for message, is_wrong in (refusals | {"left == right": left.equals(right)}).items():
        require_all(stream.trace, ~is_wrong, ValueError, message)
    return stream.each("random:random_triangular", shape, DType.FLOAT64, left, mode, right)


def _negative_binomial(stream: Stream, shape: Shape, n: Tracer, p: Tracer) -> Tracer:
    trace = stream.trace
    if stream.is_legacy:
        _check(trace, "n", "positive", n, not (n.rank or p.rank))
        _check(trace, "p", "[0,1]", p, not (n.rank or p.rank))
        return stream.each("plait:legacy_negative_binomial", shape, DType.INT64, _POISSON, n, p)
    require_all(trace, ~n.is_nan(), ValueError, "n must not be NaN")
    _check(trace, "n", "positive", n, False)
    _check(trace, "p", "(0,1]", p, False)
    is_huge = (1 - p) / p * (n + 10 * n.apply(ew.SQRT)) > _MAX_POISSON_MEAN
    message = "n too large or p too small, see Generator.negative_binomial Notes"
    require_all(trace, ~is_huge, ValueError, message)
    return stream.each("random:random_negative_binomial", shape, DType.INT64, n, p)


def _noncentral(name: str, stream: Stream, shape: Shape, *parameters: Tracer) -> Tracer:
    if stream.is_legacy:
        symbol = f"plait:legacy_noncentral_{name}"
        return stream.each(symbol, shape, DType.FLOAT64, _POISSON, *parameters)
    return stream.each(f"random:random_noncentral_{name}", shape, DType.FLOAT64, *parameters)


def _require_binomial(stream: Stream) -> None:
    if stream.is_legacy and np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0":
        raise Untranslated("this NumPy, whose exported method need not be the legacy one")


def _binomial(stream: Stream, shape: Shape, n: Tracer, p: Tracer) -> Tracer:
    _require_binomial(stream)
    own, theirs = ("legacy_", "_btpe") if stream.is_legacy else ("", "")
    routine = BoundAddress(f"random:random_binomial{theirs}")
    return stream.each(f"plait:{own}binomial", shape, DType.INT64, routine, n, p)


_distribution("normal", "loc:any=0 scale:natural=1", _normal, "")
_distribution("exponential", "scale:natural=1", _exponential, "")
_distribution("uniform", "low:any=0 high:any=1", _uniform, "")
_distribution("gamma", "shape:natural scale:natural=1", _gamma, "")
_distribution("triangular", "left:any mode:any right:any", _triangular, "")
_distribution("standard_gamma", "shape:natural", "standard_gamma", "gamma")
_distribution("beta", "a:positive b:positive", "beta", "beta")
_distribution("chisquare", "df:positive", "chisquare", "chisquare")
_distribution("f", "dfnum:positive dfden:positive", "f", "f")
_distribution("standard_t", "df:positive", "standard_t", "t")
_distribution("standard_cauchy", "", "standard_cauchy", "cauchy")
_distribution("lognormal", "mean:any=0 sigma:natural=1", "lognormal", "lognormal")
_distribution("pareto", "a:positive", "pareto", "pareto")
_distribution("weibull", "a:natural", "weibull", "weibull")
_distribution("power", "a:positive", "power", "power")
_distribution("rayleigh", "scale:natural=1", "rayleigh", "rayleigh")
_distribution("laplace", "loc:any=0 scale:natural=1", "laplace", "")
_distribution("gumbel", "loc:any=0 scale:natural=1", "gumbel", "")
_distribution("logistic", "loc:any=0 scale:natural=1", "logistic", "")
_distribution("wald", "mean:positive scale:positive", "wald", "wald")
_distribution("vonmises", "mu:any kappa:natural", "vonmises", "vonmises")
_distribution(
    "noncentral_chisquare", "df:positive nonc:natural", partial(_noncentral, "chisquare"), ""
)
_distribution(
    "noncentral_f", "dfnum:positive dfden:positive nonc:natural", partial(_noncentral, "f"), ""
)
_distribution("poisson", "lam:rate=1", "poisson INT64", "")
_distribution("geometric", "p:(0,1]", "geometric INT64", "geometric")
_distribution("logseries", "p:[0,1)", "logseries INT64", "logseries")
_distribution("zipf", "a:>1", "zipf INT64", "zipf")
_distribution("negative_binomial", "n:any p:any", _negative_binomial, "")
_distribution("binomial", "n:count p:[0,1]", _binomial, "")


# Vectors


def _vector(trace: Trace, value: Abstract) -> Tracer:
    if (x := _number(trace, value)).rank != 1 or not holds(trace, x.shape[0] - 1):
        raise Untranslated("anything but a vector that has elements")
    return x


@_method("multinomial")
def _multinomial(stream: Stream, n: Abstract, pvals: Abstract, size: Abstract = None) -> Abstract:
    _require_binomial(stream)
    trace = stream.trace
    trials, p = _number(trace, n, "iu"), _vector(trace, pvals)
    if trials.rank or tensor(trace, pvals).dtype == np.float32:  # whose error is worded otherwise
        raise Untranslated("these arguments")
    (count,), routine = p.shape, BoundAddress("random:random_multinomial")
    _check(trace, "pvals", "[0,1]", p, False)
    others = reductions.reduce_sum(shaping.narrow(p, 0, 0, count - 1), [0])
    require_all(trace, others <= 1 + 1e-12, ValueError, "sum(pvals[:-1]) > 1.0")
    _check(trace, "n", "count", trials, True)
    shape = (*_shape(trace, size), count)
    return abstract(
        stream.vectors("plait:multinomial", shape, DType.INT64, routine, trials, p, count)
    )


@_method("dirichlet")
def _dirichlet(stream: Stream, alpha: Abstract, size: Abstract = None) -> Abstract:
    trace, shapes = stream.trace, _vector(stream.trace, alpha)
    routines: tuple[CArgument, ...] = BoundAddress("plait:legacy_gamma"), 0
    if stream.is_legacy:
        require_all(trace, ~(shapes <= 0), ValueError, "alpha <= 0")
    else:
        require_all(trace, ~(shapes < 0), ValueError, "alpha < 0")
        routines = tuple(BoundAddress(f"random:random_{x}") for x in ("standard_gamma", "beta"))
    shape, arguments = (*_shape(trace, size), *shapes.shape), (*routines, shapes, *shapes.shape)
    return abstract(stream.vectors("plait:dirichlet", shape, DType.FLOAT64, *arguments))


@_method("multivariate_normal", NEW)
def _multivariate_normal(
    stream: Stream, mean: Abstract, cov: Abstract, size: Abstract = None, *, method: str = "svd"
) -> Abstract:
    from plait.frontends.numpy.routines import linalg

    trace = stream.trace
    centre, spread = _vector(trace, mean), _number(trace, cov)
    (count,), is_known = centre.shape, method in ("svd", "cholesky")
    is_square = spread.rank == 2 and all(
        trace.assumptions.assume_equal(n, count) for n in spread.shape
    )
    if not (is_known and is_square and linalg.is_bound()):
        raise Untranslated("these arguments")
    shape, spread = _shape(trace, size), spread.reshape((count, count))
    noise = _standard(stream, "normal", (product(shape), count))
    if method == "cholesky":
        root = linalg.cholesky(trace, TracedTensor(spread)).real.transpose([1, 0])
    else:
        u, s, vh = (x.real for x in linalg.decomposed(TracedTensor(spread), "svd_s"))
        error = abs(products.matmul(vh.transpose([1, 0]) * s, vh) - spread)
        is_close = error <= 1e-8 + 1e-8 * abs(spread)
        warn_unless(trace, is_close, "covariance is not symmetric positive-semidefinite.")
        root = s.apply(ew.SQRT).along(0, 2) * (vh if stream.is_legacy else u.transpose([1, 0]))
    return abstract((centre + products.matmul(noise, root)).reshape((*shape, count)))


_method("multivariate_normal", OLD)(
    lambda stream, mean, cov, size=None: _multivariate_normal(stream, mean, cov, size)
)


# Integers


def _bounded(stream: Stream, shape: Shape, low: Tracer, span: Tracer, dtype: DType) -> Tracer:
    """From `low` to `low + span`, which wrap around in int64."""
    name = "bool" if dtype is DType.BOOL else f"uint{8 * dtype.bytes}"
    symbol, is_masked = f"random:random_bounded_{name}_fill", int(stream.is_legacy)
    if span.rank:
        return stream.fill(symbol, shape, dtype, low, span, 1, is_masked, width=1)
    return stream.fill(symbol, shape, dtype, low, span, product(shape), is_masked)


@_method("integers", NEW)
def _integers(
    stream: Stream,
    low: Abstract,
    high: Abstract = None,
    size: Abstract = None,
    dtype: Any = np.int64,
    endpoint: Abstract = False,
) -> Abstract:
    trace, is_closed = stream.trace, bool(fixed(stream.trace, endpoint))
    low, high = (0, low) if high is None else (low, high)
    if type(high) is type(low) is int and low < high == 2**63 and not is_closed:  # as for a seed
        high, is_closed = high - 1, True
    least, limit = (_number(trace, x, "iu") for x in (low, high))
    wanted = np.dtype(dtype)
    is_narrow = wanted.itemsize < 4 and (least.rank or limit.rank)  # NumPy then shares its bits
    if wanted.kind not in "biu" or not wanted.isnative or is_narrow:
        raise Untranslated("this dtype")
    shape = _shape(trace, size, (least, limit))
    is_empty = trace.integer(product(shape)).equals(0)
    first, last = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)

    def require(is_valid: Tracer, message: str) -> None:
        require_all(trace, is_valid | is_empty, ValueError, message)

    if wanted != np.int64:
        require(least >= first, f"low is out of bounds for {wanted}")
    if last < 2**63 - 1:
        require(limit <= last + (not is_closed), f"high is out of bounds for {wanted}")
    rises = least <= limit if is_closed else least < limit
    is_from_zero = ~reals.anywhere(~least.equals(0)) if least.rank else least.equals(0)
    require(rises | ~is_from_zero, "high < 0" if is_closed else "high <= 0")
    require(rises, "low > high" if is_closed else "low >= high")
    drawn = _bounded(stream, shape, least, limit - least - int(not is_closed), DType.of(wanted))
    return _result(drawn, size, dtype if dtype in (bool, int) else wanted.type)


@_method("randint", OLD)
def _randint(
    stream: Stream, low: Abstract, high: Abstract = None, size: Abstract = None, dtype: Any = int
) -> Abstract:
    return _integers(stream, low, high, size, dtype)


# Orders and choices


def _order(stream: Stream, count: Size) -> Tracer:
    routine = BoundAddress("random:random_interval")
    return stream.fill("plait:permutation", (count,), DType.INT64, routine, count)


def _permuted(stream: Stream, x: TracedTensor, axis: int) -> TracedTensor:
    """NumPy draws nothing for an empty array, in some of its ways and not in others."""
    if x.ndim > 1 and not holds(stream.trace, x.size - 1):
        raise Untranslated("an array that may be empty")
    order = _order(stream, x.shape[axis])
    return x.map(lambda part: take(part, order, axis))


@_method("permutation", NEW)
def _permutation(stream: Stream, x: Abstract, axis: Abstract = 0) -> Abstract:
    trace = stream.trace
    if python_type(x) in (int, np.int64):
        return abstract(_order(stream, at_least_zero(trace, index(trace, x))))
    if (items := tensor(trace, x)).ndim == 0:
        raise Untranslated("this number")
    return abstract(_permuted(stream, items, axis_of(trace, axis, items.ndim)))


@_method("shuffle", NEW)
def _shuffle(stream: Stream, x: Abstract, axis: Abstract = 0) -> None:
    if not (isinstance(x, Array) and x.kind is np.ndarray and x.ndim and x.is_writeable):
        raise Untranslated("anything but an array")
    x.write(_permuted(stream, x.read(), axis_of(stream.trace, axis, x.ndim)))


_method("permutation", OLD)(lambda stream, x: _permutation(stream, x))
_method("shuffle", OLD)(lambda stream, x: _shuffle(stream, x))
_method("seed", OLD)(lambda stream, seed: stream.seed(seed))


@_method("choice", NEW)
def _choice(
    stream: Stream,
    a: Abstract,
    size: Abstract = None,
    replace: Abstract = True,
    p: Abstract = None,
    axis: Abstract = 0,
    shuffle: Abstract = True,
) -> Abstract:
    trace, items, is_old = stream.trace, tensor(stream.trace, a), stream.is_legacy
    replace, shuffle = fixed(trace, replace), fixed(trace, shuffle)
    weights = None if p is None else tensor(trace, p)
    is_usual = weights is None or (replace and weights.ndim == 1 and weights.dtype.kind == "f")
    if not is_usual or (is_old and items.ndim > 1) or (not items.ndim and items.dtype.kind != "i"):
        raise Untranslated("these arguments")
    require_bound("random:random_bounded_uint64_fill", "plait:choose")
    along = axis_of(trace, axis, items.ndim) if items.ndim else 0
    total = items.shape[along] if items.ndim else index(trace, a)
    count = product(shape := _shape(trace, size))

    def require(is_valid: Tracer, old: str, new: str) -> None:
        require_all(trace, is_valid, ValueError, old if is_old else new)

    if items.ndim:
        texts = "'a' cannot be empty", "a cannot be empty"
    else:
        texts = "a must be greater than 0", "a must be a positive integer"
    is_possible = (trace.integer(total) > 0) | trace.integer(count).equals(0)
    require(is_possible, *(f"{text} unless no samples are taken" for text in texts))
    total = at_least_zero(trace, total)
    if weights is not None:
        places = _weighted(stream, weights, total, shape)
    elif replace:
        places = _bounded(stream, shape, trace.integer(0), trace.integer(total) - 1, DType.INT64)
    else:
        text = "Cannot take a larger sample than population when "
        fits = trace.integer(count) <= trace.integer(total)
        require(fits, f"{text}'replace=False'", f"{text}replace is False")
        places = _distinct(stream, total, count, int(bool(shuffle))).reshape(shape)
    if not items.ndim:
        return _result(places, size)
    chosen = items.map(lambda part: take(part, places, along))
    return abstract(chosen) if size is None else Array.holding(chosen)


_method("choice", OLD)(
    lambda stream, a, size=None, replace=True, p=None: _choice(stream, a, size, replace, p)
)


def _distinct(stream: Stream, total: Size, count: Size, is_shuffled: int) -> Tracer:
    if stream.is_legacy:
        return shaping.narrow(_order(stream, total), 0, 0, count)
    room, routine = 8 * minimum(total, 51 * count + 10_000), "random:random_bounded_uint64"
    arguments = BoundAddress(routine), total, count, is_shuffled, Workspace()
    return stream.fill("plait:choose", (count,), DType.INT64, *arguments, workspace=room)


def _weighted(stream: Stream, weights: TracedTensor, total: Size, shape: Shape) -> Tracer:
    trace, is_old = stream.trace, stream.is_legacy
    if not trace.assumptions.assume_equal(weights.size, total):
        raise ValueError(("'a' and 'p'" if is_old else "a and p") + " must have same size")
    p = weights.astype(float).real
    whole, margin = (
        reductions.reduce_sum(p, [0]).reshape(()),
        math.sqrt(np.finfo(weights.dtype).eps),
    )
    hint = "" if is_old else ". See Notes section of docstring for more information."
    for is_wrong, text in (
        (whole.is_nan(), "contain NaN"),
        (p < 0, "are not non-negative"),
        (abs(whole - 1) > margin, f"do not sum to 1{hint}"),
    ):
        subject = "probabilities" if is_old else "Probabilities"
        require_all(trace, ~is_wrong, ValueError, f"{subject} {text}")
    running = reductions.scan(ew.ADD, p, 0)
    limits = running / take(running, trace.integer(-1), 0)
    return ordering.search_sorted(limits, _standard(stream, "uniform", shape), right=True)
