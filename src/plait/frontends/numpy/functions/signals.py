"""Differences, convolution, interpolation and polynomials."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import complexes, tensors
from plait.frontends.numpy.conversion import array, axis_of, fixed, promoted, tensor
from plait.frontends.numpy.functions.products import bilinear, matmul
from plait.frontends.numpy.functions.reducing import require_elements, total
from plait.frontends.numpy.functions.viewing import sliding_window_view
from plait.frontends.numpy.lookups import places_in
from plait.frontends.numpy.positions import at_least_zero
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.types import DType
from plait.ops.composites import shaping, tracer
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import reduce_sum

family = Family("Signals and polynomials")


def _neighbours(x: TracedTensor, axis: int) -> tuple[TracedTensor, TracedTensor]:
    """Without the first element, and without the last."""
    count = at_least_zero(x.trace, x.shape[axis] - 1)
    return x.narrow(axis, x.shape[axis] - count, count), x.narrow(axis, 0, count)


@family("diff")
def diff(trace: Trace, a: Abstract, n: Abstract = 1, axis: Abstract = -1) -> Abstract:
    x, order = tensor(trace, a), fixed(trace, n)
    if order < 0:
        raise ValueError(f"order must be non-negative but got {order}")
    ufunc = np.not_equal if x.dtype == bool else np.subtract
    for _ in range(order):
        x = apply(trace, ufunc, *_neighbours(x, axis_of(trace, axis, x.ndim)))
    return x if order else a


@family("trapezoid")
def trapezoid(
    trace: Trace, y: Abstract, x: Abstract = None, dx: Abstract = 1.0, axis: Abstract = -1
) -> Any:
    heights, f = tensor(trace, y), partial(apply, trace)
    along = axis_of(trace, axis, heights.ndim)
    if x is not None and (places := tensor(trace, x)).ndim == 1:
        dx = diff(trace, places).map(lambda part: part.along(along, heights.ndim))
    elif x is not None:
        dx = diff(trace, places, 1, axis)
    areas = f(np.divide, f(np.multiply, dx, f(np.add, *_neighbours(heights, along))), 2.0)
    return total(trace, areas, axis)


def _slide(trace: Trace, a: Abstract, v: Abstract, mode: str, *, correlates: bool) -> TracedTensor:
    x, kernel = promoted(trace, [tensor(trace, a), tensor(trace, v)])
    if (x.ndim, kernel.ndim) != (1, 1) or mode not in ("full", "same", "valid"):
        raise Untranslated("anything but two vectors and a mode's whole name")
    if trace.assumptions.is_run_time(x.size, kernel.size):
        raise Untranslated("a length that depends on the data")
    flip = partial(shaping.flip, axis=0)
    kernel = complexes.conjugate(kernel).map(flip) if correlates else kernel
    if is_swapped := not trace.assumptions.decide(x.size - kernel.size):
        x, kernel = kernel, x
    require_elements(trace, width := kernel.size, "the arguments cannot be empty")
    margins = {
        "full": (width - 1, width - 1),
        "same": (width // 2, (width - 1) // 2),
        "valid": (0, 0),
    }
    before, after = margins[mode][:: -1 if is_swapped and correlates else 1]
    padded = array(trace, x.map(lambda part: shaping.pad(part, [(before, after)], 0)))
    windows, taps = tensor(trace, sliding_window_view(trace, padded, width)), kernel.map(flip)
    count = x.size - width + 1
    inner: TracedTensor = matmul(trace, windows.narrow(0, before, count), taps)
    if mode == "valid":
        return inner
    head, tail = windows.narrow(0, 0, before), windows.narrow(0, before + count, after)
    head = _overhanging(head, taps, lambda places: places >= before)
    tail = _overhanging(tail, taps, lambda places: places < width - 1)
    planes = zip(head.planes, inner.planes, tail.planes, strict=True)
    return TracedTensor(*(shaping.concatenate(parts, 0) for parts in planes))


def _overhanging(
    windows: TracedTensor, taps: TracedTensor, is_inside: Callable[[tracer.Tracer], tracer.Tracer]
) -> TracedTensor:
    """The sums of windows that reach into the padding, without the taps that lie there.

    Times the padding's 0, an infinite tap would give NaN. `is_inside` gets each element's distance
    from the start of the first window.
    """

    def sums(rows: tracer.Tracer, weights: tracer.Tracer) -> tracer.Tracer:
        count, width = rows.shape
        dtype = DType.INT32 if rows.assumptions.decide(2**30 - width) else DType.INT64
        down, across = (rows.composer.iota(n).cast(dtype) for n in rows.shape)
        products = rows.widened() * weights.conform([width]).widened()
        products = tracer.where(is_inside(down.along(0, 2) + across), products, 0)
        return reduce_sum(products, [1]).reshape((count,)).cast(rows.dtype)

    return bilinear(sums, windows, taps)


@family("convolve")
def convolve(trace: Trace, a: Abstract, v: Abstract, mode: str = "full") -> TracedTensor:
    return _slide(trace, a, v, mode, correlates=False)


@family("correlate")
def correlate(trace: Trace, a: Abstract, v: Abstract, mode: str = "valid") -> TracedTensor:
    return _slide(trace, a, v, mode, correlates=True)


@family("interp")
def interp(
    trace: Trace,
    x: Abstract,
    xp: Abstract,
    fp: Abstract,
    left: Abstract = None,
    right: Abstract = None,
) -> tracer.Tracer:
    at, knots, values = (
        TracedTensor(tensor(trace, z).term).astype(float).real for z in (x, xp, fp)
    )
    values = values.conform(knots.shape)
    require_elements(trace, count := knots.shape[0], "array of sample points is empty")
    passed = places_in(knots, at, right=True)
    low, high = tracer.maximum(passed - 1, 0), tracer.minimum(passed, count - 1)
    x0, x1, y0, y1 = (take(z, place, 0) for z in (knots, values) for place in (low, high))
    found = tracer.where(
        low.equals(high) | at.equals(x0), y0, (y1 - y0) / (x1 - x0) * (at - x0) + y0
    )
    for is_outside, value in ((at < x0, left), (at > x1, right)):
        if value is not None:
            found = tracer.where(is_outside, tensor(trace, value, float).real, found)
    return tracer.where(at.is_nan(), at, found)


@family("polyval")
def polyval(trace: Trace, p: Abstract, x: Abstract) -> TracedTensor:
    coefficients, at = tensor(trace, p), tensor(trace, x)
    if coefficients.ndim != 1 or trace.assumptions.is_run_time(coefficients.size):
        raise Untranslated("these coefficients")
    found = at.map(lambda part: tensors.filled(part, 0))
    for n in range(trace.fixed(coefficients.size)):
        term = coefficients.narrow(0, n, 1).reshape(())
        found = apply(trace, np.add, apply(trace, np.multiply, found, at), term)
    return found
