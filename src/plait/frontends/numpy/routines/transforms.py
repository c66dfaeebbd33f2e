"""One Fourier transform along the last axis.

Common lengths use native/routines/fourier.cpp, whose plan is a tensor of roots of unity. That is
folded into a constant, or hoisted out of loops, like any other. NumPy's pocketfft does the rest.
"""

import math

import numpy as np

from plait.frontends.numpy.derivatives import differentiable
from plait.frontends.numpy.routines.calling import Core, InnerLoop, extern
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.trace import Trace
from plait.ir.sizes import Size, ceil_divide, maximum, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import shaping
from plait.ops.composites.tracer import Tracer, where
from plait.ops.externs import CArgument, CCall, ExternCall, InputRows, OutputRows, Workspace

_MIN_RUN, _MAX_RUNS = 8, 16
"""Each call of pocketfft makes a plan, and takes several rows along its lanes."""
_SMOOTH = 2**24 * 3**6 * 5**5 * 7**3
"""A length that divides this has only the prime factors that the native routine has passes for."""
_KINDS = {"fft": 0, "ifft": 0, "rfft": 1, "irfft": 2}


@differentiable
def transform(kind: str, x: TracedTensor, n: Size, scale: Tracer | None) -> TracedTensor:
    """`kind` is fft, ifft, rfft or irfft. Rows are cut or padded to the length that `n` needs."""
    assumptions, unit = x.trace.assumptions, 32 if "r" in kind else 16
    is_common = not assumptions.is_run_time(n, x.shape[-1]) and all(
        assumptions.decide_equal(rest, 0) for rest in (n % unit, _SMOOTH % maximum(n, 1))
    )
    if not is_common:
        return _with_pocketfft(kind, x, n, scale or x.real.like(1))
    found = _natively(kind, _fitted(x, n // 2 + 1 if kind == "irfft" else n), n)
    return found.map(lambda part: part * scale) if scale else found


def _fitted(x: TracedTensor, length: Size) -> TracedTensor:
    assumptions, axis = x.trace.assumptions, x.ndim - 1
    if assumptions.decide(x.shape[-1] - length):
        return x.narrow(axis, 0, length)
    amounts = [*[(0, 0)] * axis, (0, length - x.shape[-1])]
    return x.map(lambda part: shaping.pad(part, amounts, 0).reshape((*x.shape[:-1], length)))


def _roots(steps: Tracer, order: Size) -> TracedTensor:
    """exp(-2πi * steps / order). Each angle is first cut to an eighth of a turn, exactly."""
    quarters = (steps * 4 / order).apply(ew.ROUND)
    angle = (steps * 4 - quarters * order) / order * (math.pi / 2)
    cosine, sine = angle.apply(ew.COS), angle.apply(ew.SIN)
    is_odd, is_opposite = abs(quarters - 2).equals(1), abs(quarters - 2.5) < 1
    turned = TracedTensor(where(is_odd, -sine, cosine), -where(is_odd, cosine, sine))
    return turned.map(lambda part: where(is_opposite, -part, part))


def _table(trace: Trace, n: Size, is_real: bool, dtype: DType) -> TracedTensor:
    """For a transform of `n` complex numbers. Real ones have `n` more roots, of order `2 * n`."""
    count = n // 4
    factors, places = (
        trace.iota(length).cast(DType.FLOAT64) for length in (8 if is_real else 4, count)
    )
    factors = factors.reshape((*factors.shape, 1))
    steps = where(factors < 4, 2 * (factors + 1) * places, (factors - 4) * count + places)
    return _roots(steps, 2 * n).ravel().map(lambda part: part.cast(dtype))


def _natively(kind: str, x: TracedTensor, n: Size) -> TracedTensor:
    trace, dtype, stack = x.trace, x.real.dtype, x.shape[:-1]
    points = n // 2 if "r" in kind else n
    x = x if kind == "rfft" else x.astype(np.result_type(x.dtype, np.complex64))
    order = -1 if kind == "ifft" else 1  # to swap the parts, before and after, inverts a transform
    planes = [part.reshape((product(stack), x.shape[-1])) for part in x.planes[::order]]
    length = points + 1 if kind == "rfft" else n
    width = n if kind == "irfft" else 2 * length
    pointers: tuple[CArgument, ...] = (
        *map(InputRows, (0, 1, 2, 1 + len(planes))),
        OutputRows(),
        Workspace(),
    )
    call = CCall(f"plait:fourier_{dtype.numpy.char}", (_KINDS[kind], points, *pointers))
    room = (6 * points + 16) * dtype.bytes
    op = ExternCall((call,), dtype, product(stack), width, 10 * points + 50, 1, room)
    rows = extern(trace, op, *_table(trace, points, "r" in kind, dtype).planes, *planes)
    starts = (0,) if kind == "irfft" else (0, length)[::order]
    return TracedTensor(
        *(shaping.narrow(rows, 1, at, length).reshape((*stack, length)) for at in starts)
    )


def _with_pocketfft(kind: str, x: TracedTensor, n: Size, scale: Tracer) -> TracedTensor:
    assumptions, real = x.trace.assumptions, x.real.dtype.numpy
    whole = np.result_type(real, np.complex64)
    given, made = Core(whole, x.shape[-1:]), Core(whole, (n,))
    if kind == "rfft":
        if assumptions.is_run_time(n):  # its parity picks the loop
            return _with_pocketfft("fft", x, n, scale).narrow(x.ndim - 1, 0, n // 2 + 1)
        kind = "rfft_n_even" if assumptions.decide_equal(n % 2, 0) else "rfft_n_odd"
        given, made = Core(real, given.shape), Core(whole, (n // 2 + 1,))
    elif kind == "irfft":
        made = Core(real, (n,))
    sizes, stack = (*given.shape, *made.shape), x.shape[:-1]
    loop = InnerLoop("numpy.fft._pocketfft_umath", kind, [given, Core(real)], [made], sizes)
    run = _MIN_RUN * maximum(ceil_divide(product(stack), _MIN_RUN * _MAX_RUNS), 1)
    return loop.over([x, TracedTensor(scale)], stack, 20 * n + 500, run)[0]
