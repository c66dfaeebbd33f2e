"""The functions of `math` that need loops, and the methods of numbers."""

import math
import operator
from typing import Any

import numpy as np

from plait.frontends.python.prelude.containers import drop_last, pop, push
from plait.frontends.python.prelude.iterables import product, reduced

# Integers


def integer_power(base: Any, exponent: Any) -> Any:
    if exponent < 0:
        return float(base) ** exponent
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    result, base = 1 % modulus, base % modulus
    if exponent < 0:
        base, exponent = _inverse(base, abs(modulus)), -exponent
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


def _inverse(number: Any, modulus: Any) -> Any:
    a, b, x, y = number % modulus, modulus, 1, 0
    while b:
        a, b, x, y = b, a % b, y, x - a // b * y
    if a != 1:
        raise ValueError("base is not invertible for the given modulus")
    return x


def bit_length(x: Any) -> Any:
    x, length = abs(x), 0
    while x:
        x, length = x >> 1, length + 1
    return length


def bit_count(x: Any) -> Any:
    x, ones = abs(x), 0
    while x:
        x, ones = x & (x - 1), ones + 1
    return ones


def gcd(*numbers: Any) -> Any:
    a = 0
    for number in numbers:
        b = abs(operator.index(number))
        while b:
            a, b = b, a % b
    return a


def lcm(*numbers: Any) -> Any:
    a = 1
    for number in numbers:
        b = abs(operator.index(number))
        a = a // gcd(a, b) * b if a and b else 0
    return a


def isqrt(n: Any) -> Any:
    n = operator.index(n)
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(float(n) ** 0.5)
    return root - 1 if root and root > n // root else root


def _require_counts(n: Any, k: Any) -> None:
    if n < 0:
        raise ValueError("n must be a non-negative integer")
    if k < 0:
        raise ValueError("k must be a non-negative integer")


def perm(n: Any, k: Any = None) -> Any:
    n = operator.index(n)
    if k is None and n < 0:
        raise ValueError("factorial() not defined for negative values")
    k = n if k is None else operator.index(k)
    _require_counts(n, k)
    return product(range(n - k + 1, n + 1)) if k <= n else 0


def comb(n: Any, k: Any) -> Any:
    n, k = operator.index(n), operator.index(k)
    _require_counts(n, k)
    result = int(k <= n)
    for m in range(1, min(k, n - k) + 1):
        common = gcd(result, m)
        result = result // common * ((n - m + 1) // (m // common))
    return result


# Floats


def is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = float(a), float(b)
    gap = abs(a - b)
    return a == b or (gap < np.inf and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


def hypot(*lengths: Any) -> Any:
    result = 0.0
    for length in lengths:
        result = float(np.hypot(result, float(length)))
    return result


def dist(p: Any, q: Any) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return reduced(hypot, (float(a) - float(b) for a, b in zip(p, q)), 0.0)  # noqa: B905


def remainder(x: Any, y: Any) -> Any:
    x, size = float(x), abs(float(y))
    rest = math.fmod(abs(x), size)
    is_odd = math.fmod(abs(x), 2.0 * size) >= size
    if rest > size - rest or (rest == size - rest and is_odd):
        rest -= size
    return math.copysign(1.0, x) * rest


def is_integer(x: Any) -> Any:
    return bool(abs(x) < np.inf and np.floor(x) == x)


def rounded(x: Any, digits: Any) -> Any:
    """Python's `round` of a float. Where scaling gives a tie, its rounding error decides."""
    scale = 10.0 ** abs(digits)
    scaled = x * scale if digits >= 0 else x / scale
    if not abs(scaled) < 2.0**52:
        return x
    whole = float(np.rint(scaled))
    if abs(scaled - whole) == 0.5:
        if digits >= 0:
            excess = product_error(x, scale, scaled)
        else:
            excess = -product_error(scaled, scale, x)
        if excess != 0.0:
            whole = float(np.ceil(scaled) if excess > 0.0 else np.floor(scaled))
    return whole / scale if digits >= 0 else whole * scale


def rounded_integer(x: Any, digits: Any) -> Any:
    if digits >= 0:
        return x
    unit = 10 ** abs(digits)
    whole, rest = divmod(x, unit)
    return (whole + (2 * rest > unit or (2 * rest == unit and whole % 2 == 1))) * unit


def quotient(a: Any, b: Any) -> Any:
    """Of two ints that floats do not hold: an estimate, and the share of what that leaves."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    estimate = a_high / b_high
    product = estimate * b_high
    rest = (a_high - product) - product_error(estimate, b_high, product)
    return math.copysign(estimate + (rest + a_low - estimate * b_low) / b_high, estimate)


def _halves(n: Any) -> Any:
    """The nearest float, and what that lacks."""
    high, low = float(n >> 32) * 4294967296.0, float(n & 0xFFFFFFFF)
    return high + low, low - ((high + low) - high)


def complex_power(x: Any, y: Any) -> Any:
    """Of a negative float."""
    length = float(np.power(-x, y))
    if length == np.inf:
        raise OverflowError("complex exponentiation")
    return complex(length * math.cos(math.pi * y), length * math.sin(math.pi * y))


def product_error(a: Any, b: Any, estimate: Any) -> Any:
    """`a * b - estimate`, exactly, from halves whose products do not round."""
    a_high = 134217729.0 * a - (134217729.0 * a - a)
    b_high = 134217729.0 * b - (134217729.0 * b - b)
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - estimate + a_high * b_low + a_low * b_high + a_low * b_low


def exact_total(items: Any, /) -> Any:
    """Keeps the sum as floats that do not overlap, and rounds once."""
    partials = [0.0]
    for item in items:
        x, kept = float(item), 0
        for n in range(len(partials)):
            y = partials[n]
            if abs(x) < abs(y):
                x, y = y, x
            high = x + y
            low = y - (high - x)
            if low != 0.0 and abs(high) < np.inf:
                partials[kept] = low
                kept += 1
            x = high
        while len(partials) > kept:
            drop_last(partials)
        push(partials, x)
    result, low = pop(partials), 0.0
    while partials and low == 0.0:
        y = pop(partials)
        high = result + y
        low = y - (high - result)
        result = high
    if (
        partials
        and low * np.sign(partials[-1]) > 0.0
        and (result + 2.0 * low) - result == 2.0 * low
    ):
        result += 2.0 * low  # it only looked like a tie
    return result
