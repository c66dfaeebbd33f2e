"""The exponential, and the functions made from it.

Each splits its argument as `n log(2) + r`, approximates on the small `r`, and multiplies by `2**n`.
None has a branch. A result that underflows to 0, as a masked score does, is selected rather than
computed, since many processors take a slow path for denormals.
"""

import math
from collections.abc import Callable

from plait.ir.types import DType
from plait.kernels.loops.code import Code
from plait.kernels.maths import polynomials
from plait.kernels.maths.floats import BIAS, FRACTION_BITS, LN2_PARTS, ROUNDER, odd_series
from plait.kernels.maths.vec import Vec
from plait.records import dataclass

_LN2 = math.log(2)
_OVERFLOWS = {DType.FLOAT32: 90.0, DType.FLOAT64: 711.0}  # even exp(x) / 2 does
_UNDERFLOWS = {DType.FLOAT32: -103.97208, DType.FLOAT64: -745.1332191019411}  # below, exp(x) is 0
_SATURATES = {DType.FLOAT32: 20.0, DType.FLOAT64: 40.0}  # exp(-x) is lost beside 1


@dataclass(frozen=True)
class _Split:
    """`n * step + rest`, where `rest` is within half a step of 0."""

    n: Vec
    biased: Vec  # has `n` plus the exponent's bias in its low bits
    rest: Vec

    def power_of_two(self) -> Vec:
        """`2**n`, which must be a normal number."""
        return (self.biased.view("u") << FRACTION_BITS[self.n.dtype]).view("f")

    def scale(self, x: Vec) -> Vec:
        """`x * 2**n` for an `x` near 1, rounded once, even if `2**n` is out of range."""
        if x.builder.machine.has_scale:
            return x.apply(Code.SCALE, self.n)
        outer = (self.n < 0).select(x.like(2.0**-63), 2.0**63)
        inner = self.power_of_two().view("u") + x.like(1).view("u") - outer.view("u")
        return x * inner.view("f") * outer


def _split(x: Vec, step: tuple[float, ...]) -> _Split:
    """The step is the sum of its parts. One part will do where errors at large `n` fade away."""
    rounder = ROUNDER[x.dtype] + BIAS[x.dtype]
    biased = x.multiply_add(1 / sum(step), rounder)
    n = biased - rounder
    for part in step:
        x = n.multiply_add(-part, x)
    return _Split(n, biased, x)


def _exp_near_zero(r: Vec) -> Vec:
    return r.polynomial((1, *polynomials.EXP[r.dtype]))


def _expm1_near_zero(r: Vec) -> Vec:
    return (r * r).multiply_add(r.polynomial(polynomials.EXPM1[r.dtype]), r)


def _exp(x: Vec, near_zero: Callable[[Vec], Vec]) -> Vec:
    underflows = x < _UNDERFLOWS[x.dtype]
    if not x.builder.machine.has_scale:  # which would run under a mask, and so skip those lanes
        x = underflows.select(0, x)
    split = _split(x.at_most(_OVERFLOWS[x.dtype]), LN2_PARTS[x.dtype])
    return underflows.select(0, split.scale(near_zero(split.rest)))


def exp(x: Vec) -> Vec:
    return _exp(x, _exp_near_zero)


def one_minus_exp(x: Vec) -> Vec:
    """For an `x` between -80 and -1."""
    split = _split(x, (_LN2,))
    return (-split.power_of_two()).multiply_add(_exp_near_zero(split.rest), 1)


def exp_of_sum(high: Vec, low: Vec) -> Vec:
    """`low` is tiny, and may be anything where `high` is out of range."""
    low = (high < _OVERFLOWS[high.dtype]).select(low, 0)
    return _exp(high, lambda r: _expm1_near_zero(r + low) + 1)


def expm1(x: Vec) -> Vec:
    split = _split(
        x.at_least(-_SATURATES[x.dtype]).at_most(_OVERFLOWS[x.dtype]), LN2_PARTS[x.dtype]
    )
    excess, power = _expm1_near_zero(split.rest), split.power_of_two()
    result = power.multiply_add(excess, power - 1)
    result = (x > _SATURATES[x.dtype]).select(split.scale(excess + 1), result)
    return x.equals(0).select(x, result)


def logistic(x: Vec) -> Vec:
    """With c = r coth(r / 2), exp(r) is (c + r) / (c - r), whose division merges with our own."""
    underflows = x < _UNDERFLOWS[x.dtype]
    split = _split(underflows.select(0, x).at_most(_SATURATES[x.dtype]), LN2_PARTS[x.dtype])
    r = split.rest
    c = (r * r).polynomial((2, *polynomials.COTH[x.dtype]))
    numerator = underflows.select(0, split.scale(c + r))
    return numerator / (numerator + (c - r))


def tanh(x: Vec) -> Vec:
    """By the addition formula, since tanh(n log(2) / 2) is (2**n - 1) / (2**n + 1)."""
    split = _split(abs(x).at_most(_SATURATES[x.dtype] / 2), (_LN2 / 2,))
    t, power = odd_series(split.rest, polynomials.TANH), split.power_of_two()
    above, below = power + 1, power - 1
    return (above.multiply_add(t, below) / below.multiply_add(t, above)).times_sign_of(x)


def sinh(x: Vec) -> Vec:
    rising, falling = _half_exponentials(abs(x))
    return (abs(x) < 1).select(odd_series(x, polynomials.SINH), (rising - falling).times_sign_of(x))


def cosh(x: Vec) -> Vec:
    rising, falling = _half_exponentials(abs(x))
    return rising + falling


def _half_exponentials(x: Vec) -> tuple[Vec, Vec]:
    """exp(x) / 2 and exp(-x) / 2, for `x >= 0`. The first is finite a little past where exp is."""
    split = _split(x.at_most(_OVERFLOWS[x.dtype]), LN2_PARTS[x.dtype])
    rising = split.scale(_expm1_near_zero(split.rest).multiply_add(0.5, 0.5))
    return rising, 0.25 / rising
