"""NumPy's ufuncs on complex numbers, over their two parts. The operands have one shape.

Infinities and NaN give what Annex G of the C standard says, since NumPy calls the C library.
"""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from plait.frontends.numpy.reals import copy_sign, is_finite, is_infinite, truth
from plait.frontends.numpy.tensors import TracedTensor, filled, planewise
from plait.frontends.numpy.tensors import where as choose
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, elementwise, minimum, where

_MAX_MULTIPLIED = 100
"""As in NumPy, a power below this that is a whole number is found by multiplying."""


def multiply(z: TracedTensor, w: TracedTensor) -> TracedTensor:
    (a, b), (c, d) = z.planes, w.planes
    return TracedTensor(a * c - b * d, a * d + b * c)


def divide(z: TracedTensor, w: TracedTensor) -> TracedTensor:
    return choose(is_nonzero(w), _quotient(z, w), z.map(lambda x: x / abs(w.real)))


def _quotient(z: TracedTensor, w: TracedTensor) -> TracedTensor:
    """Smith's method, which overflows only if the result does."""
    (a, b), (c, d) = z.planes, w.planes
    is_wide = abs(c) >= abs(d)
    large, small = where(is_wide, c, d), where(is_wide, d, c)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = where(is_wide, a + b * ratio, a * ratio + b) * scale
    return TracedTensor(real, where(is_wide, b - a * ratio, b * ratio - a) * scale)


def _reciprocal(z: TracedTensor) -> TracedTensor:
    """That of 0 depends on NumPy's version: its real part is NaN, or infinite as in a division."""
    with np.errstate(all="ignore"):
        is_division = np.isinf(np.reciprocal(np.complex128(0)).real)
    return (divide if is_division else _quotient)(_one(z), z)


def conjugate(z: TracedTensor) -> TracedTensor:
    return z if z.imaginary is None else TracedTensor(z.real, -z.imaginary)


def magnitude(z: TracedTensor) -> Tracer:
    return elementwise(ew.HYPOT, *z.planes)


def is_nonzero(z: TracedTensor) -> Tracer:
    return z.astype(bool).real


def whole_power(z: TracedTensor, exponent: Any) -> TracedTensor | None:
    """None unless the exponent is a small whole number."""
    if exponent not in range(1 - _MAX_MULTIPLIED, _MAX_MULTIPLIED):
        return None
    if 1 <= (count := int(exponent.real)) <= 3:
        return reduce(lambda product, _: multiply(z, product), range(count - 1), z)
    result = _one(z)
    for bit, square in zip(f"{abs(count):b}"[::-1], _squares(z), strict=False):
        result = multiply(result, square) if bit == "1" else result
    if count >= 0:
        return result
    return choose(is_nonzero(z), divide(_one(z), result), z.map(lambda x: filled(x, math.nan)))


def _squares(z: TracedTensor) -> Iterator[TracedTensor]:
    while True:
        yield z
        z = multiply(z, z)


def _multiplied_power(z: TracedTensor, exponent: Tracer) -> TracedTensor:
    """As `whole_power`, for an exponent that is known only at run time."""
    count, result, square = abs(exponent), _one(z), multiply(z, z)
    for _, factor in zip(range(_MAX_MULTIPLIED.bit_length()), _squares(z), strict=False):
        half = (count / 2).apply(ew.FLOOR)
        result, count = choose(count > 2 * half, multiply(result, factor), result), half
    result = choose(exponent < 0, divide(_one(z), result), result)
    for n, power in enumerate((z, square, multiply(z, square)), 1):
        result = choose(exponent.equals(n), power, result)
    return result


def _one(z: TracedTensor) -> TracedTensor:
    return TracedTensor(filled(z.real, 1), filled(z.real, 0))


def _times_i(z: TracedTensor) -> TracedTensor:
    return TracedTensor(-z.planes[1], z.real)


def _over_i(z: TracedTensor) -> TracedTensor:
    return TracedTensor(z.planes[1], -z.real)


def _polar(first: Tracer, second: Tracer, angle: Tracer) -> TracedTensor:
    """An angle of zero gives a real number, even if that is infinite."""
    imaginary = where(truth(angle), second * angle.apply(ew.SIN), angle * copy_sign(1, second))
    return TracedTensor(first * angle.apply(ew.COS), imaginary)


def _exp(z: TracedTensor) -> TracedTensor:
    (a, b), radius = z.planes, z.real.apply(ew.EXP)
    limit = TracedTensor(radius, where(a < 0, copy_sign(0, b), math.nan))
    return choose(is_infinite(a) & ~is_finite(b), limit, _polar(radius, radius, b))


def _expm1(z: TracedTensor) -> TracedTensor:
    a, b = z.planes
    half = (b / 2).apply(ew.SIN)
    return TracedTensor(
        a.apply(ew.EXPM1) * b.apply(ew.COS) - 2 * half * half, a.apply(ew.EXP) * b.apply(ew.SIN)
    )


def _log(z: TracedTensor) -> TracedTensor:
    a, b = z.planes
    radius = magnitude(z)
    near_one = ((a - 1) * (a + 1) + b * b).apply(ew.LOG1P) / 2
    return TracedTensor(
        where(abs(radius - 1) < 0.25, near_one, radius.apply(ew.LOG)), b.apply(ew.ATAN2, a)
    )


def _sqrt(z: TracedTensor) -> TracedTensor:
    a, b = z.planes
    large = where(is_infinite(b), math.inf, (abs(a) / 2 + magnitude(z) / 2).apply(ew.SQRT))
    small = where(is_infinite(b), math.inf, where(truth(large), abs(b) / (2 * large), 0))
    return TracedTensor(where(a < 0, small, large), copy_sign(where(a < 0, large, small), b))


def _power(z: TracedTensor, w: TracedTensor) -> TracedTensor:
    general, (c, d) = _exp(_product_with_infinities(w, _log(z))), w.planes
    is_whole = ~truth(d) & c.equals(c.apply(ew.FLOOR)) & (abs(c) < _MAX_MULTIPLIED)
    general = choose(is_whole, _multiplied_power(z, c), general)
    at_zero = where(c > 0, 0, filled(z.real, math.nan))
    general = choose(is_nonzero(z), general, TracedTensor(at_zero, at_zero))
    return choose(is_nonzero(w), general, _one(z))


def _product_with_infinities(z: TracedTensor, w: TracedTensor) -> TracedTensor:
    """C's product, which is infinite if a factor is, where the formula gives NaN for both parts."""

    def direction(x: TracedTensor) -> TracedTensor:
        units = x.map(lambda part: copy_sign(is_infinite(part).cast(part.dtype), part))
        zeroed = x.map(lambda part: where(part.is_nan(), copy_sign(0, part), part))
        return choose(_is_infinite(x), units, zeroed)

    plain = multiply(z, w)
    is_lost = plain.real.is_nan() & plain.planes[1].is_nan() & (_is_infinite(z) | _is_infinite(w))
    return choose(is_lost, multiply(direction(z), direction(w)).map(lambda x: x * math.inf), plain)


def _sign(z: TracedTensor) -> TracedTensor:
    (a, b), radius = z.planes, magnitude(z)
    units = z.map(lambda x: where(is_infinite(x), copy_sign(1, x), 0))
    limit = units.map(lambda x: where(is_infinite(a) & is_infinite(b), math.nan, x))
    return choose(_is_infinite(z), limit, z.map(lambda x: where(is_nonzero(z), x / radius, 0)))


def _sinh(z: TracedTensor) -> TracedTensor:
    a, b = z.planes
    real, imaginary = _polar(a.apply(ew.SINH), a.apply(ew.COSH), b).planes
    is_kept = ~is_finite(b) & (is_infinite(a) | ~truth(a))
    return TracedTensor(where(is_kept, where(truth(a), math.inf, a), real), imaginary)


def _sin(z: TracedTensor) -> TracedTensor:
    (a, b), (real, imaginary) = z.planes, _over_i(_sinh(_times_i(z))).planes
    return TracedTensor(real, where(~is_finite(a) & is_infinite(b), math.inf, imaginary))


def _cosh(z: TracedTensor) -> TracedTensor:
    a, b = z.planes
    real, imaginary = _polar(a.apply(ew.COSH), a.apply(ew.SINH), b).planes
    real = where(~is_finite(b) & is_infinite(a), math.inf, real)
    return TracedTensor(real, where(~is_finite(b) & ~truth(a), 0, imaginary))


def _tanh(z: TracedTensor) -> TracedTensor:
    a, b = z.planes
    t, u, c = a.apply(ew.TANH), b.apply(ew.TAN), a.apply(ew.COSH)
    scale = 1 + t * t * u * u
    real = where(is_infinite(a) | ~truth(a), t, t * (1 + u * u) / scale)
    is_zero = ~truth(b) | (is_infinite(a) & ~is_finite(b))
    return TracedTensor(real, where(is_zero, copy_sign(0, b), u / c / c / scale))


def _asinh(z: TracedTensor) -> TracedTensor:
    return _over_i(_asin(_times_i(z)))


def _roots_beside(z: TracedTensor, sign: int) -> tuple[TracedTensor, TracedTensor]:
    """The roots of `sign * (z - 1)` and of `z + 1`, from which inverse functions follow."""
    a, b = z.planes
    return _sqrt(TracedTensor(a - 1, b) if sign > 0 else TracedTensor(1 - a, -b)), _sqrt(
        TracedTensor(a + 1, b)
    )


def _asin(z: TracedTensor) -> TracedTensor:
    (a, b), (c, d) = (root.planes for root in _roots_beside(z, -1))
    x, y = z.planes
    real = where(truth(x), x.apply(ew.ATAN2, a * c - b * d), x)
    limit = TracedTensor(x.apply(ew.ATAN2, abs(y)), copy_sign(math.inf, y))
    return choose(_is_infinite(z), limit, TracedTensor(real, (a * d - b * c).apply(ew.ASINH)))


def _acos(z: TracedTensor) -> TracedTensor:
    (a, b), (c, d) = (root.planes for root in _roots_beside(z, -1))
    x, y = z.planes
    real = where(truth(x), 2 * a.apply(ew.ATAN2, c), math.pi / 2)
    limit = TracedTensor(abs(y).apply(ew.ATAN2, x), -copy_sign(math.inf, y))
    return choose(_is_infinite(z), limit, TracedTensor(real, (c * b - d * a).apply(ew.ASINH)))


def _acosh(z: TracedTensor) -> TracedTensor:
    (a, b), (c, d) = (root.planes for root in _roots_beside(z, 1))
    x, y = z.planes
    imaginary = where(~truth(x) & y.is_nan(), math.pi / 2, 2 * b.apply(ew.ATAN2, c))
    limit = TracedTensor(filled(x, math.inf), y.apply(ew.ATAN2, x))
    return choose(_is_infinite(z), limit, TracedTensor((a * c + b * d).apply(ew.ASINH), imaginary))


def _atanh(z: TracedTensor) -> TracedTensor:
    a, b = z.planes
    gap = 1 - abs(a)
    real = (4 * abs(a) / (gap * gap + b * b)).apply(ew.LOG1P) / 4
    imaginary = (2 * b).apply(ew.ATAN2, (1 - a) * (1 + a) - b * b) / 2
    imaginary = where(_is_infinite(z) & ~b.is_nan(), copy_sign(math.pi / 2, b), imaginary)
    return TracedTensor(copy_sign(where(_is_infinite(z) | ~truth(a), 0, real), a), imaginary)


def _is_infinite(z: TracedTensor) -> Tracer:
    return is_infinite(z.real) | is_infinite(z.planes[1])


def _equal(z: TracedTensor, w: TracedTensor) -> Tracer:
    return minimum(*(x.equals(y) for x, y in zip(z.planes, w.planes, strict=True)))


def _is_nan(z: TracedTensor) -> Tracer:
    return z.real.is_nan() | z.planes[1].is_nan()


def _less(z: TracedTensor, w: TracedTensor) -> Tracer:
    """By the real parts, and then by the imaginary ones."""
    (a, b), (c, d) = z.planes, w.planes
    return where(a.equals(c), b < d, a < c) & ~(_is_nan(z) | _is_nan(w))


def _less_equal(z: TracedTensor, w: TracedTensor) -> Tracer:
    return _less(z, w) | _equal(z, w)


RULES: dict[Any, Callable[..., TracedTensor | Tracer]] = {
    np.add: lambda z, w: planewise(Tracer.__add__, z, w),
    np.subtract: lambda z, w: planewise(Tracer.__sub__, z, w),
    np.multiply: multiply,
    np.divide: divide,
    np.power: _power,
    np.float_power: _power,
    np.negative: lambda z: z.map(Tracer.__neg__),
    np.positive: lambda z: z,
    np.conjugate: conjugate,
    np.absolute: magnitude,
    np.sign: _sign,
    np.square: lambda z: multiply(z, z),
    np.reciprocal: _reciprocal,
    np.rint: lambda z: z.map(lambda x: x.apply(ew.ROUND)),
    np.sqrt: _sqrt,
    np.exp: _exp,
    np.exp2: lambda z: _exp(z.map(lambda x: x * math.log(2))),
    np.expm1: _expm1,
    np.log: _log,
    np.log2: lambda z: _log(z).map(lambda x: x / math.log(2)),
    np.log10: lambda z: _log(z).map(lambda x: x / math.log(10)),
    np.log1p: lambda z: _log(TracedTensor(z.real + 1, z.imaginary)),
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.tanh: _tanh,
    np.sin: _sin,
    np.cos: lambda z: _cosh(_times_i(z)),
    np.tan: lambda z: _over_i(_tanh(_times_i(z))),
    np.arcsin: _asin,
    np.arccos: _acos,
    np.arctan: lambda z: _over_i(_atanh(_times_i(z))),
    np.arcsinh: _asinh,
    np.arccosh: _acosh,
    np.arctanh: _atanh,
    np.equal: _equal,
    np.not_equal: lambda z, w: ~_equal(z, w),
    np.less: _less,
    np.less_equal: _less_equal,
    np.greater: lambda z, w: _less(w, z),
    np.greater_equal: lambda z, w: _less_equal(w, z),
    np.maximum: lambda z, w: choose(_is_nan(z) | _less_equal(w, z), z, w),
    np.minimum: lambda z, w: choose(_is_nan(z) | _less_equal(z, w), z, w),
    np.fmax: lambda z, w: choose(_is_nan(w) | _less_equal(w, z), z, w),
    np.fmin: lambda z, w: choose(_is_nan(w) | _less_equal(z, w), z, w),
    np.isnan: _is_nan,
    np.isinf: _is_infinite,
    np.isfinite: lambda z: is_finite(z.real) & is_finite(z.planes[1]),
}
