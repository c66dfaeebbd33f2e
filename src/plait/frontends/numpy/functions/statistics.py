"""Means, spreads, norms and order statistics."""

import math
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import tensors
from plait.frontends.numpy.conversion import axes_of, dtype_of, fixed, promoted, tensor
from plait.frontends.numpy.functions.reducing import (
    as_last_axis,
    largest,
    nansum,
    reduced_shape,
    smallest,
    total,
)
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Size, maximum, product
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, tracer
from plait.runtime.plan import FailureKind

family = Family("Statistics and norms", folds=True)


def _inexact(x: TracedTensor) -> TracedTensor:
    return x if x.dtype.kind in "fc" else x.astype(float)


def _count(trace: Trace, x: TracedTensor, axis: Abstract) -> Size:
    return product(x.shape[n] for n in axes_of(trace, axis, x.ndim))


def _squared_magnitude(x: TracedTensor) -> TracedTensor:
    squares = [part * part for part in x.planes]
    return TracedTensor(sum(squares[1:], squares[0]))


@family("mean .mean")
def mean(
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    dtype: Any = None,
    *,
    keepdims: Abstract = False,
) -> TracedTensor:
    x = tensor(trace, a)
    result = dtype_of(dtype, _inexact(x).dtype)
    wide = np.float32 if dtype is None and result == np.float16 else result
    sums: TracedTensor = _inexact(total(trace, x, axis, wide, keepdims=keepdims))
    return sums.map(lambda part: part.widened() / _count(trace, x, axis)).astype(result)


@family("nanmean")
def nanmean(
    trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> TracedTensor:
    x = _inexact(tensor(trace, a))
    count = total(trace, TracedTensor(~apply(trace, np.isnan, x).real), axis, keepdims=keepdims)
    return apply(trace, np.divide, nansum(trace, x, axis, keepdims=keepdims), count).astype(x.dtype)


@family("var .var")
def var(
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    dtype: Any = None,
    *,
    ddof: Abstract = 0,
    keepdims: Abstract = False,
) -> TracedTensor:
    x = tensor(trace, a)
    if (dtype is not None and dtype_of(dtype).kind != "f") or (dtype is not None and x.imaginary):
        raise Untranslated("this `dtype`")
    deviations = apply(trace, np.subtract, x, mean(trace, x, axis, dtype, keepdims=True))
    sums: TracedTensor = total(
        trace, _squared_magnitude(deviations), axis, dtype, keepdims=keepdims
    )
    freedom = apply(trace, np.maximum, apply(trace, np.subtract, _count(trace, x, axis), ddof), 0)
    wide = sums.real.widened()
    return TracedTensor(wide / freedom.real.cast(wide.dtype)).astype(sums.dtype)


@family("std .std")
def std(
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    dtype: Any = None,
    *,
    ddof: Abstract = 0,
    keepdims: Abstract = False,
) -> TracedTensor:
    return apply(trace, np.sqrt, var(trace, a, axis, dtype, ddof=ddof, keepdims=keepdims))


@family("average")
def average(
    trace: Trace,
    a: Abstract,
    axis: Abstract = None,
    weights: Abstract = None,
    *,
    keepdims: Abstract = False,
) -> TracedTensor:
    if weights is None:
        return mean(trace, a, axis, keepdims=keepdims)
    x, w = promoted(trace, [_inexact(tensor(trace, a)), tensor(trace, weights)])
    if w.ndim != x.ndim:
        axes = axes_of(trace, axis, x.ndim)
        if w.ndim != 1 or len(axes) != 1:
            raise Untranslated("weights of this shape")
        w = w.map(lambda part: part.conform([x.shape[axes[0]]]).along(axes[0], x.ndim))
    scale = total(trace, w.broadcast(x.shape), axis, keepdims=keepdims)
    is_valid = smallest(trace, scale.astype(bool), initial=True).real
    trace.require(is_valid, FailureKind.ZERO_DIVISION, "Weights sum to zero, can't be normalized")
    sums = total(trace, apply(trace, np.multiply, x, w), axis, keepdims=keepdims)
    return apply(trace, np.divide, sums, scale)


@family("median")
def median(
    trace: Trace, a: Abstract, axis: Abstract = None, *, keepdims: Abstract = False
) -> TracedTensor:
    x = tensor(trace, a)
    axes = axes_of(trace, axis, x.ndim)
    rows = as_last_axis(x, axes)
    last, count = rows.ndim - 1, rows.shape[-1]
    ordered = _inexact(TracedTensor(ordering.sort(rows.term, last)))
    if not holds(trace, count - 1):  # the median of no elements is NaN
        nothing = tensor(trace, math.nan, ordered.dtype).broadcast((*rows.shape[:-1], 1))
        ordered = tensors.concatenate([ordered, nothing], last)
    places = ((count - 1) // 2, count // 2, count - 1)
    low, high, end = (ordered.narrow(last, maximum(n, 0), 1).real.widened() for n in places)
    middle = tracer.where(end.is_nan(), end, tracer.where(low.equals(high), low, (low + high) / 2))
    return (
        TracedTensor(middle)
        .astype(ordered.dtype)
        .reshape(reduced_shape(trace, x.shape, axes, keepdims))
    )


@family("linalg.norm")
def norm(
    trace: Trace,
    x: Abstract,
    ord: Abstract = None,
    axis: Abstract = None,
    keepdims: Abstract = False,
) -> TracedTensor:
    y, ord = _inexact(tensor(trace, x)), fixed(trace, ord)
    axes = axes_of(trace, axis, y.ndim)
    add, magnitudes = partial(total, trace, keepdims=True), apply(trace, np.absolute, y)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError("Improper number of dimensions to norm.")
    if ord is None or ord in ((2,) if len(axes) == 1 else ("fro", "f")):
        found = add(_squared_magnitude(y), axes).map(lambda part: part.apply(ew.SQRT))
    elif len(axes) == 2 and ord in (2, -2, "nuc"):
        from plait.frontends.numpy.routines.linalg import spectral_norm

        found = spectral_norm(y, ord, axes)
    elif isinstance(ord, str) or (len(axes) == 2 and abs(ord) not in (1, math.inf)):
        raise Untranslated(f"the norm {ord!r}")
    elif len(axes) == 2 or abs(ord) == math.inf:
        if len(axes) == 2:
            inner, outer = axes if abs(ord) == 1 else axes[::-1]
            magnitudes, axis = add(magnitudes, inner), outer
        end = partial(largest, initial=0) if ord > 0 else smallest
        found = end(trace, magnitudes, axis, keepdims=True)
    elif ord in (0, 1):
        found = add(magnitudes if ord else y.astype(bool).astype(magnitudes.dtype), axes)
    else:
        found = add(magnitudes.map(lambda part: part**ord), axes).map(
            lambda part: part ** (1 / ord)
        )
    return found.reshape(reduced_shape(trace, y.shape, axes, keepdims))  # type: ignore[no-any-return]
