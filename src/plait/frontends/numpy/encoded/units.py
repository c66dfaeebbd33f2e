"""Converts ticks between the units of `datetime64` and `timedelta64`, as NumPy's casts do."""

from fractions import Fraction

import numpy as np

from plait.frontends.numpy.encoded.values import refusal
from plait.frontends.numpy.tensors import NumpyType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, elementwise, where

NAT = -(2**63)

_ERA = 146_097  # the days in 400 years, after which the calendar repeats
_EPOCH = 719_468  # the days from 1 March of the year 0 to 1970
_MONTHS = {"Y": 12, "M": 1}
_SECONDS = ("s", "ms", "us", "ns", "ps", "fs", "as")
_DAYS = {
    "Y": Fraction(_ERA, 400),
    "M": Fraction(_ERA, 4800),
    "W": Fraction(7),
    "D": Fraction(1),
    "h": Fraction(1, 24),
    "m": Fraction(1, 1440),
    **{unit: Fraction(1, 86_400 * 1000**n) for n, unit in enumerate(_SECONDS)},
}


def is_nat(ticks: Tracer) -> Tracer:
    return ticks.equals(NAT)


def converted(ticks: Tracer, source: NumpyType, target: NumpyType) -> Tracer:
    """It rounds down, and wraps around."""
    (old, old_count), (new, new_count) = np.datetime_data(source), np.datetime_data(target)
    if source.kind != target.kind or (new == "generic" and old != new):
        raise refusal(f"a cast from {source} to {target}")
    if old == "generic" or (old, old_count) == (new, new_count):
        return ticks
    if source.kind == "m" or (old in _MONTHS) == (new in _MONTHS):
        found = _scaled(ticks, _DAYS[old] * old_count / (_DAYS[new] * new_count))
    elif old in _MONTHS:
        days = _first_day(ticks * (old_count * _MONTHS[old]))
        found = _floor(_rescaled(days, 1 / _DAYS[new]), new_count)
    else:
        months = _month_of(_rescaled(ticks * old_count, _DAYS[old]))
        found = _floor(months, new_count * _MONTHS[new])
    return where(is_nat(ticks), ticks, found)


def _scaled(x: Tracer, factor: Fraction) -> Tracer:
    """NumPy rounds down by a subtraction, which wraps around for the earliest times."""
    x, negative, divisor = x * _checked(factor.numerator), x < 0, _checked(factor.denominator)
    return (
        x
        if divisor == 1
        else elementwise(ew.DIVIDE, where(negative, x - (divisor - 1), x), divisor)
    )


def _rescaled(x: Tracer, factor: Fraction) -> Tracer:
    return _floor(x * _checked(factor.numerator), _checked(factor.denominator))


def _checked(factor: int) -> int:
    if factor >= 2**63:
        raise refusal("a cast between units that are so far apart")
    return factor


def _floor(x: Tracer, divisor: int) -> Tracer:
    return x if divisor == 1 else elementwise(ew.FLOOR_DIVIDE, x, divisor)


def _days_before(year: Tracer) -> Tracer:
    """In both directions, years start in March, so that a leap day is the last of its year."""
    return year * 365 + _floor(year, 4) - _floor(year, 100) + _floor(year, 400)


def _first_day(months: Tracer) -> Tracer:
    year = _floor(months - 2, 12)
    month = months - 2 - year * 12
    return _days_before(year + 1970) + _floor(month * 153 + 2, 5) - _EPOCH


def _month_of(days: Tracer) -> Tracer:
    era = _floor(days, _ERA)
    day = days - era * _ERA + _EPOCH
    guess = _floor(day * 400 + 591, _ERA)  # the year, or the one after it
    year = where(day < _days_before(guess), guess - 1, guess)
    return (era * 400 + year - 1970) * 12 + _floor((day - _days_before(year)) * 5 + 2, 153) + 2
