"""`np.fft` and `scipy.fft`. A transform over several axes is one along each in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait.frontends.numpy import complexes
from plait.frontends.numpy.conversion import axes_of, axis_of, fixed, index, indices, tensor
from plait.frontends.numpy.functions.joining import roll
from plait.frontends.numpy.positions import holds
from plait.frontends.numpy.result_orders import named_order
from plait.frontends.numpy.routines.transforms import transform
from plait.frontends.numpy.table import Family
from plait.frontends.numpy.tensors import TracedTensor, Untranslated, where
from plait.frontends.numpy.ufuncs import apply
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import shaping
from plait.runtime.failures import raising


def _like_operand(ndim: int, *args: Abstract, **named: Abstract) -> tuple[int, ...] | None:
    return named_order("K", args[0], ndim) if args else None


family = Family("Fourier transforms", is_routine=True, order=_like_operand)
in_c_order = replace(family, order=lambda ndim, *args, **named: tuple(range(ndim)))

_NORMS = {None: 0, "backward": 0, "ortho": 1, "forward": 2}
"""Twice the power of 1 / n that scales a forward transform."""


def _along(
    kind: str, x: TracedTensor, n: Size | None, axis: int, norm: Abstract, package: str
) -> TracedTensor:
    trace = x.trace
    is_real = kind == "rfft" and x.imaginary
    if not isinstance(norm, str | None) or norm not in _NORMS or x.dtype == np.float16 or is_real:
        raise Untranslated("these arguments")
    n = n if n is not None else 2 * (x.shape[axis] - 1) if kind == "irfft" else x.shape[axis]
    if not (holds(trace, n - 1) and holds(trace, x.shape[axis] - 1)):
        if package == "scipy" or not trace.assumptions.is_run_time(n, x.shape[axis]):
            raise Untranslated("an axis that may be empty")
        message = raising(ValueError, "Invalid number of FFT data points ({}) specified.")
        trace.require(trace.integer(n) > 0, *message, n)
        n = trace.bounded(trace.integer(n), 1, 2**62)
    x = x if x.dtype.kind in "fc" else x.astype(float)
    power = 2 - _NORMS[norm] if kind[0] == "i" else _NORMS[norm]
    count = trace.integer(n).cast(DType.FLOAT64)
    scale = (1 / (count if power == 2 else count.apply(ew.SQRT))).cast(x.real.dtype)
    rows = x.map(lambda part: shaping.move_axis(part, axis, x.ndim - 1))
    found = transform(kind, rows, n, scale if power else None)
    return found.map(lambda part: shaping.move_axis(part, x.ndim - 1, axis))


def _single(
    package: str,
    kind: str,
    trace: Trace,
    a: Abstract,
    n: Abstract = None,
    axis: Abstract = -1,
    norm: Abstract = None,
) -> TracedTensor:
    x, count = tensor(trace, a), None if n is None else index(trace, n)
    if not -x.ndim <= fixed(trace, axis) < x.ndim:
        raise Untranslated("this axis")
    along = axis_of(trace, axis, x.ndim)
    if kind not in ("hfft", "ihfft"):
        return _along(kind, x, count, along, norm, package)
    opposite = {None: "forward", "backward": "forward", "forward": "backward"}.get(norm, norm)
    if kind == "ihfft":
        return complexes.conjugate(_along("rfft", x, count, along, opposite, package))
    return _along(
        "irfft", complexes.conjugate(x) if x.imaginary else x, count, along, opposite, package
    )


def _multiple(
    package: str,
    kind: str,
    default: tuple[int, int] | None,
    trace: Trace,
    a: Abstract,
    s: Abstract = None,
    axes: Abstract = ...,
    norm: Abstract = None,
) -> TracedTensor:
    x, given = tensor(trace, a), fixed(trace, default if axes is ... else axes)
    places = tuple(range(x.ndim)) if given is None and s is None else given
    is_usual = isinstance(places, tuple) and all(-x.ndim <= n < x.ndim for n in places)
    if not (is_usual and places and len({n % x.ndim for n in places}) == len(places)):
        raise Untranslated("these axes")
    if s is not None and (not isinstance(s, tuple | list) or any(n is None for n in s)):
        raise Untranslated("these lengths")
    counts: Any = [None] * len(places) if s is None else indices(trace, s)
    if len(counts) != len(places) or not all(n is None or holds(trace, n - 1) for n in counts):
        raise Untranslated("these lengths")
    kinds = [kind.replace("r", "")] * (len(places) - 1) + [kind]
    steps = list(zip(kinds, counts, axes_of(trace, places, x.ndim), strict=True))
    for each, count, axis in steps[::-1] if kind == "rfft" else steps:
        x = _along(each, x, count, axis, norm, package)
    return x


def _scipys(translate: Callable[..., TracedTensor]) -> Callable[..., TracedTensor]:
    def call(
        trace: Trace, x: Abstract, *args: Abstract, workers: Abstract = None, **named: Abstract
    ) -> TracedTensor:
        if len(args) > 3 or not named.keys() <= {"n", "s", "axis", "axes", "norm"} or workers == 0:
            raise Untranslated("these arguments")
        return translate(trace, x, *args, **named)

    return call


def frequencies(is_real: bool, trace: Trace, n: Abstract, d: Abstract = 1.0) -> TracedTensor:
    if python_type(n) is not int or not holds(trace, n - 1) or tensor(trace, d).ndim:
        raise Untranslated("these arguments")
    span = apply(trace, np.multiply, n, d)
    if python_type(d) in (int, float):
        trace.require(~span.real.equals(0), *raising(ZeroDivisionError, "float division by zero"))
    steps = TracedTensor(trace.iota(n // 2 + 1 if is_real else n))
    steps = (
        steps if is_real else where(steps.real > (n - 1) // 2, TracedTensor(steps.real - n), steps)
    )
    return apply(trace, np.multiply, steps, apply(trace, np.divide, 1.0, span))


def shift(sign: int, trace: Trace, x: Abstract, axes: Abstract = None) -> Any:
    if not (y := tensor(trace, x)).ndim:
        raise Untranslated("an array with no axes")
    places = axes_of(trace, axes, y.ndim)
    return roll(trace, x, tuple(sign * (y.shape[n] // 2) for n in places), places)


def register(package: str) -> None:
    """The names under `np.fft` or `scipy.fft`."""
    prefix, wrap = ("scipy.fft", _scipys) if package == "scipy" else ("fft", lambda x: x)
    transforms = in_c_order if package == "scipy" else family
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
        transforms(f"{prefix}.{kind}")(wrap(partial(_single, package, kind)))
        for suffix, axes in (("2", (-2, -1)), ("n", None)) if "h" not in kind else ():
            transforms(f"{prefix}.{kind}{suffix}")(wrap(partial(_multiple, package, kind, axes)))
    family(f"{prefix}.fftfreq")(partial(frequencies, False))
    family(f"{prefix}.rfftfreq")(partial(frequencies, True))
    family(f"{prefix}.fftshift")(partial(shift, 1))
    family(f"{prefix}.ifftshift")(partial(shift, -1))


register("numpy")
