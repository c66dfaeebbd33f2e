"""Sizes that pass through floats, as in `int(floor(float(n) * 0.5))`.

A float that is a size over a small power of two is exact for as long as that size fits the
mantissa, so arithmetic on it is arithmetic on fractions.
"""

from __future__ import annotations

from collections.abc import Callable

from plait.ir.sizes import Size, ceil_divide
from plait.ops import elementwise as ew
from plait.records import dataclass

_LARGEST_DENOMINATOR = 256


class Inexact(Exception):
    """The value is not such a fraction."""


@dataclass(frozen=True)
class SizeFraction:
    """A float that is exactly a size divided by a power of two."""

    numerator: Size
    denominator: int = 1

    def __post_init__(self) -> None:
        if self.denominator.bit_count() != 1 or not 0 < self.denominator <= _LARGEST_DENOMINATOR:
            raise Inexact

    @staticmethod
    def of(number: SizeFraction | float) -> SizeFraction:
        if isinstance(number, SizeFraction):
            return number
        if not abs(number) < 2**53:
            raise Inexact
        return SizeFraction(*number.as_integer_ratio())


def _add(a: SizeFraction, b: SizeFraction) -> SizeFraction:
    common = max(a.denominator, b.denominator)
    left, right = (x.numerator * (common // x.denominator) for x in (a, b))
    return SizeFraction(left + right, common)


def _negate(a: SizeFraction) -> SizeFraction:
    return SizeFraction(-a.numerator, a.denominator)


def _multiply(a: SizeFraction, b: SizeFraction) -> SizeFraction:
    return SizeFraction(a.numerator * b.numerator, a.denominator * b.denominator)


def _divide(a: SizeFraction, b: SizeFraction) -> SizeFraction:
    if not isinstance(b.numerator, int):
        raise Inexact
    return _multiply(a, SizeFraction(b.denominator, b.numerator))


FRACTION_FUNCTIONS: dict[ew.Elementwise, Callable[..., SizeFraction]] = {
    ew.NEGATIVE: _negate,
    ew.FLOOR: lambda a: SizeFraction(a.numerator // a.denominator),
    ew.CEIL: lambda a: SizeFraction(ceil_divide(a.numerator, a.denominator)),
    ew.ADD: _add,
    ew.SUBTRACT: lambda a, b: _add(a, _negate(b)),
    ew.MULTIPLY: _multiply,
    ew.DIVIDE: _divide,
}
