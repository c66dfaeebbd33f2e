"""Facts about the float formats, and exact arithmetic built on them."""

from typing import NamedTuple

import numpy as np

from plait.ir.types import DType
from plait.kernels.maths.vec import TermLike, Vec

FRACTION_BITS = {DType.FLOAT32: 23, DType.FLOAT64: 52}
BIAS = {DType.FLOAT32: 127, DType.FLOAT64: 1023}

ROUNDER = {dtype: 1.5 * (1 << bits) for dtype, bits in FRACTION_BITS.items()}
"""Adding this rounds a small float to a whole number, which is left in the low bits of the sum."""

LN2_PARTS = {
    DType.FLOAT32: (float.fromhex("0x1.62e4p-1"), 1.4286068203094173e-06),
    DType.FLOAT64: (float.fromhex("0x1.62e42fefa38p-1"), 5.497923018708371e-14),
}
"""These add up to log(2). The first is so short that its product with an exponent is exact."""


class Wide(NamedTuple):
    """A double-word number: the sum of two floats, with about twice the precision of one."""

    high: Vec
    low: Vec


def bits_of(value: float, dtype: DType) -> int:
    return int(np.array(value, dtype.numpy).view(f"u{dtype.bytes}"))


def exact_sum(larger: Vec, smaller: Vec) -> Wide:
    """Fast2Sum: the rounded sum and its error.

    `larger` may also be 0, or any multiple of the last place of `smaller`.
    """
    high = larger + smaller
    return Wide(high, (larger - high) + smaller)


def exact_product(a: Vec, factor: TermLike) -> Wide:
    b = a.like(factor)
    high = a * b
    if a.builder.machine.has_fma:
        return Wide(high, a.multiply_add(b, -high))
    x, y = _halves(a), _halves(b)
    return Wide(high, x.high * y.high - high + x.high * y.low + x.low * y.high + x.low * y.low)


def _halves(x: Vec) -> Wide:
    dropped = FRACTION_BITS[x.dtype] // 2 + 1
    high = (x.view("i") & -(1 << dropped)).view("f")
    return Wide(high, x - high)


def odd_series(x: Vec, coefficients: dict[DType, tuple[float, ...]]) -> Vec:
    """`x + x³ P(x²)`. A zero loses its sign, unless P(0) is positive."""
    square = x * x
    return x.multiply_add(square * square.polynomial(coefficients[x.dtype]), x)
