"""The derivatives of `log(gamma(x))`, as smooth formulas that can be differentiated again.

Below one half they reflect. Then a recurrence moves the argument up to where Stirling's series has
converged to the last digit of a float64.
"""

import math
from collections.abc import Sequence

from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, where

_SHIFT = 10
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def digamma(x: Tracer) -> Tracer:
    is_low, z, angle = _reflected(x)
    far = z + _SHIFT
    series = _even_powers([b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)], 1 / far)
    found = far.apply(ew.LOG) - 0.5 / far - series
    for k in reversed(range(_SHIFT)):
        found = found - 1 / (z + k)
    return where(is_low, found - math.pi / angle.apply(ew.TAN), found).cast(x.dtype)


def trigamma(x: Tracer) -> Tracer:
    is_low, z, angle = _reflected(x)
    small = 1 / (z + _SHIFT)
    found = small * (1 + 0.5 * small + _even_powers(_BERNOULLI, small))
    for k in reversed(range(_SHIFT)):
        found = found + 1 / ((z + k) * (z + k))
    pole = math.pi / angle.apply(ew.SIN)
    return where(is_low, pole * pole - found, found).cast(x.dtype)


def _reflected(x: Tracer) -> tuple[Tracer, Tracer, Tracer]:
    """Where it is below one half, the argument after reflection, and pi times its fraction."""
    x = x.cast(DType.FLOAT64)
    return x < 0.5, where(x < 0.5, 1 - x, x), (x - x.apply(ew.ROUND)) * math.pi


def _even_powers(coefficients: Sequence[float], x: Tracer) -> Tracer:
    """`c[0] * x**2 + c[1] * x**4 + ...`"""
    square, total = x * x, x.like(0)
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * square
    return total
