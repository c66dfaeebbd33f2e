"""The ufuncs, and the other functions that work on each element by itself."""

import math
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import indexing, reals, tensors
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.conversion import fixed, operand, promoted, result_type, tensor
from plait.frontends.numpy.functions.searching import nonzero
from plait.frontends.numpy.table import Family, written
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import UFUNCS, apply, apply_all
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir import sizes
from plait.ops import elementwise as ew
from plait.ops.composites import tracer

ufuncs = Family("Ufuncs", folds=True)
methods = Family("Methods of ufuncs")
family = Family("Other elementwise functions", folds=True)


def call_ufunc(
    ufunc: np.ufunc,
    trace: Trace,
    *args: Abstract,
    out: Abstract = None,
    where: Abstract = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Abstract:
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        raise TypeError(f"{ufunc.__name__}() takes {ufunc.nin} operand(s), not {len(args)}")
    targets = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    results: list[Any] = apply_all(trace, ufunc, args[: ufunc.nin], dtype, casting)
    for n, (result, target) in enumerate(zip(results, targets, strict=False)):
        if isinstance(target, Array) and where is not True:
            if not np.can_cast(result.dtype, target.dtype, casting):  # type: ignore[arg-type]
                raise TypeError(f"cannot cast the result from {result.dtype} to {target.dtype}")
            mask = tensor(trace, where, bool).real
            result = tensors.where(mask, result.astype(target.dtype), target.read())
        if target is not None:
            results[n] = written(target, result, casting)
    return tuple(results) if ufunc.nout > 1 else results[0]


for _ufunc in UFUNCS:
    ufuncs(_ufunc.__name__)(partial(call_ufunc, _ufunc))


@methods("ufunc.outer")
def ufunc_outer(trace: Trace, ufunc: np.ufunc, a: Abstract, b: Abstract, dtype: Any = None) -> Any:
    x, y = tensor(trace, a), tensor(trace, b)
    return call_ufunc(ufunc, trace, x.reshape(x.shape + (1,) * y.ndim), y, dtype=dtype)


@methods("ufunc.at", "Compiled for `add`, `subtract`, `multiply`, `maximum` and `minimum`.")
def ufunc_at(trace: Trace, ufunc: np.ufunc, a: Array, indices: Abstract, b: Abstract) -> None:
    _, patch = promoted(trace, [a, b])
    is_additive = ufunc in (np.add, np.subtract)
    is_native = ufunc in (np.multiply, np.maximum, np.minimum) and a.dtype.kind != "c"
    if patch.dtype != a.dtype or a.dtype == bool or not (is_additive or is_native):
        raise Untranslated(f"{ufunc.__name__} of {patch.dtype} into {a.dtype}")
    patch = patch.map(lambda x: -x) if ufunc is np.subtract else patch
    indexing.combine_at(
        trace, a, indices, patch, ew.ADD if is_additive else reals.PRIMITIVES[ufunc]
    )


@family("where")
def where(trace: Trace, condition: Abstract, *choices: Abstract) -> Abstract:
    if not choices:
        return nonzero(trace, condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    mask = tensor(trace, condition, bool).real
    return Array.holding(tensors.where(mask, *promoted(trace, choices)))


@family("select")
def select(trace: Trace, condlist: Abstract, choicelist: Abstract, default: Abstract = 0) -> Array:
    if not isinstance(condlist, list | tuple) or not isinstance(choicelist, list | tuple):
        raise Untranslated("anything but lists")
    *choices, result = promoted(trace, [*choicelist, default])
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = tensors.where(tensor(trace, condition, bool).real, choice, result)
    return Array.holding(result)


@family("clip .clip")
def clip(
    trace: Trace,
    a: Abstract,
    a_min: Abstract = None,
    a_max: Abstract = None,
    out: Abstract = None,
    *,
    min: Abstract = None,
    max: Abstract = None,
) -> Abstract:
    x = tensor(trace, a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    for ufunc, bound in ((np.maximum, low), (np.minimum, high)):
        if limits and python_type(bound) is int:  # it may lie beyond the dtype, on its own side
            bound = _within(bound, limits, is_low=ufunc is np.maximum)
        x = x if bound is None else apply(trace, ufunc, x, bound)
    return x if out is None else written(out, x)


def _within(bound: Any, limits: "np.iinfo[Any]", *, is_low: bool) -> Any:
    if is_low:
        return sizes.maximum(bound, limits.min) if limits.dtype != np.int64 else bound
    return sizes.minimum(bound, limits.max) if limits.bits < 64 else bound


@family("round around .round")
def round_(trace: Trace, a: Abstract, decimals: Abstract = 0) -> TracedTensor:
    x, decimals = tensor(trace, a), fixed(trace, decimals)
    if x.dtype.kind in "iu" and decimals >= 0:
        return x
    if x.dtype == bool and decimals:
        raise TypeError("cannot round bools to decimal places")
    if decimals == 0:
        return apply(trace, np.rint, x)
    scale, wide = 10.0 ** abs(decimals), x.astype(float) if x.dtype.kind in "iu" else x
    if decimals > 0:
        return wide.map(lambda y: (y * scale).apply(ew.ROUND) / scale)
    return wide.map(lambda y: (y / scale).apply(ew.ROUND) * scale).astype(x.dtype)


@family("fix")
def fix(trace: Trace, x: Abstract) -> TracedTensor:
    return apply(trace, np.trunc, x)


@family(".conj .conjugate")
def conjugate(trace: Trace, a: Abstract) -> Abstract:
    return apply(trace, np.conjugate, a) if a.dtype.kind == "c" else a


@family("angle")
def angle(trace: Trace, z: Abstract, deg: bool = False) -> TracedTensor:
    x = tensor(trace, z)
    radians = apply(
        trace,
        np.arctan2,
        0 if x.imaginary is None else TracedTensor(x.imaginary),
        TracedTensor(x.real),
    )
    return apply(trace, np.multiply, radians, 180 / math.pi) if fixed(trace, deg) else radians


@family("sinc")
def sinc(trace: Trace, x: Abstract) -> TracedTensor:
    y = apply(trace, np.multiply, tensor(trace, x), math.pi)
    if trace.open_gradients:
        return _smooth_sinc(trace, y)
    y = tensors.where(y.astype(bool).real, y, tensor(trace, np.finfo(y.dtype).eps, y.dtype))
    return apply(trace, np.divide, apply(trace, np.sin, y), y)


def _smooth_sinc(trace: Trace, y: TracedTensor) -> TracedTensor:
    """`sin(y) / y`, by its series near 0, where the quotient's derivatives are lost to rounding."""
    is_small, series = apply(trace, np.absolute, y).real < 0.5, tensor(trace, 1, y.dtype)
    small, large = tensors.where(is_small, y, series), tensors.where(is_small, series, y)
    for n in range(16, 0, -2):
        term = apply(trace, np.multiply, apply(trace, np.square, small), series)
        series = apply(trace, np.subtract, 1, apply(trace, np.divide, term, n * (n + 1)))
    quotient = apply(trace, np.divide, apply(trace, np.sin, large), large)
    return tensors.where(is_small, series, quotient)


@family("nan_to_num")
def nan_to_num(
    trace: Trace,
    x: Abstract,
    *,
    nan: Abstract = 0.0,
    posinf: Abstract = None,
    neginf: Abstract = None,
) -> TracedTensor:
    def cleaned(part: tracer.Tracer) -> tracer.Tracer:
        limits = np.finfo(part.dtype.numpy)
        given = (
            nan,
            limits.max if posinf is None else posinf,
            limits.min if neginf is None else neginf,
        )
        masks = (part.is_nan(), part.equals(math.inf), part.equals(-math.inf))
        for mask, value in zip(masks, given, strict=True):
            part = tracer.where(mask, tensor(trace, value, limits.dtype).real, part)
        return part

    found = tensor(trace, x)
    return found.map(cleaned) if found.dtype.kind in "fc" else found


@family("isposinf")
def isposinf(trace: Trace, x: Abstract) -> TracedTensor:
    return apply(trace, np.equal, x, math.inf)


@family("isneginf")
def isneginf(trace: Trace, x: Abstract) -> TracedTensor:
    return apply(trace, np.equal, x, -math.inf)


@family("isclose")
def isclose(
    trace: Trace,
    a: Abstract,
    b: Abstract,
    rtol: Abstract = 1e-5,
    atol: Abstract = 1e-8,
    equal_nan: bool = False,
) -> TracedTensor:
    f = partial(apply, trace)
    x, y = operand(trace, a), operand(trace, b)
    y = f(np.multiply, y, 1.0) if result_type([y]).kind in "biu" else y
    margin = f(np.add, atol, f(np.multiply, rtol, f(np.absolute, y)))
    is_near = f(np.less_equal, f(np.absolute, f(np.subtract, x, y)), margin).real
    found = (is_near & f(np.isfinite, y).real) | f(np.equal, x, y).real
    if fixed(trace, equal_nan):
        found = found | (f(np.isnan, x).real & f(np.isnan, y).real)
    return TracedTensor(found)
