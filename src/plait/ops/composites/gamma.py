"""The derivatives of `log(gamma(x))`, as smooth formulas that can be differentiated again.

Low arguments are reflected. Then a recurrence moves the argument up to where Stirling's series has
converged to the last digit of a float64.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, where

_SHIFT = 10
_ROOT, _ROOT_REST = 1.4616321449683622, 9.549995429965697e-17
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def digamma(x: Tracer) -> Tracer:
    """As its rise from its positive root. All terms then have one sign, so no digit cancels."""
    wide = x.cast(DType.FLOAT64)
    z = where(wide < 0, 1 - wide, wide)
    rise, small, small_at_root = z - _ROOT - _ROOT_REST, 1 / (z + _SHIFT), 1 / (_ROOT + _SHIFT)
    series = _divided([b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)], small_at_root**2)
    quotient = series[0] + _even_powers(series[1:], small)
    slope = small * small_at_root * (0.5 + (small + small_at_root) * quotient)
    for k in reversed(range(_SHIFT)):
        slope = slope + 1 / (_ROOT + k) / (z + k if k else z)
    found = where(z < math.inf, (rise * small_at_root).apply(ew.LOG1P) + rise * slope, z)
    fraction = wide - wide.apply(ew.ROUND)
    pole = where(fraction.equals(0), math.nan, math.pi / (fraction * math.pi).apply(ew.TAN))
    return where(wide < 0, found - pole, found).cast(x.dtype)


def trigamma(x: Tracer) -> Tracer:
    wide = x.cast(DType.FLOAT64)
    is_low, angle = wide < 0.5, (wide - wide.apply(ew.ROUND)) * math.pi
    z = where(is_low, 1 - wide, wide)
    small = 1 / (z + _SHIFT)
    found = small * (1 + 0.5 * small + _even_powers(_BERNOULLI, small))
    for k in reversed(range(_SHIFT)):
        found = found + 1 / ((z + k) * (z + k))
    pole = math.pi / angle.apply(ew.SIN)
    return where(is_low, pole * pole - found, found).cast(x.dtype)


def _divided(coefficients: Sequence[float], at: float) -> list[float]:
    """Those of `(p(t) - p(at)) / (t - at)`, from 1 up, where `p(t) = c[0] * t + c[1] * t**2 ...`"""
    return [*accumulate(reversed(coefficients), lambda total, c: total * at + c)][::-1]


def _even_powers(coefficients: Sequence[float], x: Tracer) -> Tracer:
    """`c[0] * x**2 + c[1] * x**4 + ...`"""
    square, total = x * x, x.like(0)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * square
    return total
