"""The logarithm, and the functions made from it.

An argument is split as `2**e (1 + f)`, with `1 + f` between sqrt(1/2) and sqrt(2). Then log(1 + f)
is 2 atanh(s) for `s = f / (2 + f)`, whose series is odd and short.
"""

import math

from plait.kernels.maths import polynomials
from plait.kernels.maths.floats import (
    BIAS,
    FRACTION_BITS,
    LN2_PARTS,
    ROUNDER,
    Wide,
    bits_of,
    exact_product,
    exact_sum,
)
from plait.kernels.maths.vec import Vec


def log(x: Vec) -> Vec:
    return _with_special_values(x, _log_of_positive(x))


def log1p(x: Vec) -> Vec:
    rounded = 1 + x
    result = _log_of_positive(rounded) + (x - (rounded - 1)) / rounded
    return x.equals(0).select(x, _with_special_values(rounded, result))


def wide_log(x: Vec) -> Wide:
    """With ten more bits than a float holds, which a power needs. Only `high` is ever special."""
    e, f = _split(x)
    divisor = exact_sum(f.like(2), f)
    s = f / divisor.high
    back = exact_product(s, divisor.high)
    s_error = (f - back.high - back.low - s * divisor.low) / divisor.high

    square = exact_product(s, s)
    cube = exact_product(square.high, s)
    two_thirds = float(x.dtype.numpy.type(2 / 3))
    cubic = exact_product(cube.high, two_thirds)
    z = square.high
    top, bottom = two_thirds.as_integer_ratio()
    series = z.polynomial(((2 * bottom - 3 * top) / (3 * bottom), *polynomials.WIDE_LOG[x.dtype]))
    tail = square.low.multiply_add(s, cube.low).multiply_add(two_thirds, cubic.low)
    tail = s_error.multiply_add(z.polynomial((2, 2, 2)), tail)  # the slope of 2 atanh(s)
    tail = cube.high.multiply_add(series, tail)

    ln2_high, ln2_low = LN2_PARTS[x.dtype]
    fraction = exact_sum(s + s, cubic.high)
    whole = exact_sum(e * ln2_high, fraction.high)
    total = exact_sum(whole.high, e.multiply_add(ln2_low, whole.low + fraction.low + tail))
    return Wide(_with_special_values(x, total.high), total.low)


def asinh(x: Vec) -> Vec:
    a = abs(x)
    return _log_of_x_plus_root(a, a + a * a / (1 + a.multiply_add(a, 1).sqrt())).times_sign_of(x)


def acosh(x: Vec) -> Vec:
    t = x - 1
    return (x < 1).select(math.nan, _log_of_x_plus_root(x, t + t.multiply_add(t, t + t).sqrt()))


def atanh(x: Vec) -> Vec:
    a = abs(x)
    twice = a + a
    near_zero = twice + twice * a / (1 - a)  # the same ratio, with its errors in the smaller term
    return (0.5 * log1p((a < 0.5).select(near_zero, twice / (1 - a)))).times_sign_of(x)


def _log_of_x_plus_root(x: Vec, excess: Vec) -> Vec:
    """log(x + sqrt(x² ± 1)), given that argument's excess over 1, which may have overflowed."""
    is_huge = x > 2.0 ** FRACTION_BITS[x.dtype]
    return log1p(is_huge.select(x, excess)) + is_huge.select(x.like(math.log(2)), 0)


def _split(x: Vec) -> tuple[Vec, Vec]:
    """`e` and `f`, for a positive finite `x`."""
    dtype, shift, bias = x.dtype, FRACTION_BITS[x.dtype], BIAS[x.dtype]
    is_denormal = x < 2.0 ** (1 - bias)
    bits = is_denormal.select(x * 2.0**shift, x).view("u")
    # Measured from sqrt(1/2) rather than from 1, the exponent field steps where it should.
    lowest = bits_of(math.sqrt(0.5), dtype)
    moved = bits + (bits_of(1, dtype) - lowest)
    mantissa = ((moved & (1 << shift) - 1) + lowest).view("f")
    field = (moved >> shift | bits_of(ROUNDER[dtype], dtype)).view("f")
    zero = is_denormal.select(x.like(ROUNDER[dtype] + bias + shift), ROUNDER[dtype] + bias)
    return field - zero, mantissa - 1


def _log_of_positive(x: Vec) -> Vec:
    e, f = _split(x)
    s = f / (2 + f)
    z = s * s
    # Since 2 s is f - s f, the exact f leads, and the error of s is scaled down.
    correction = s * z.multiply_add(z.polynomial(polynomials.LOG[x.dtype]), -f)
    ln2_high, ln2_low = LN2_PARTS[x.dtype]
    return e.multiply_add(ln2_high, f + e.multiply_add(ln2_low, correction))


def _with_special_values(x: Vec, logarithm: Vec) -> Vec:
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(logarithm, special)
