"""The power of floats, with the special values of C's `pow`."""

import math

from plait.kernels.loops.builder import known
from plait.kernels.loops.code import Code
from plait.kernels.maths.exponentials import exp_of_sum
from plait.kernels.maths.floats import exact_product
from plait.kernels.maths.integers import repeated_product
from plait.kernels.maths.logarithms import wide_log
from plait.kernels.maths.vec import Vec


def power(x: Vec, y: Vec) -> Vec:
    # Each of these rounds at most three times over. A higher power could be off by over 4 ULP.
    match known(y.operand):
        case 0 | 1 | 2 | 3 | 4 as count:
            return repeated_product(x, int(count))
        case -1 | -2 as count:
            return repeated_product(1 / x, int(-count))
        case 0.5:
            return _square_root(x)
        case -0.5:
            return 1 / _square_root(x)
    return _any_power(x, y)


def _square_root(x: Vec) -> Vec:
    """Unlike sqrt, a power of -0.0 or -inf is positive."""
    return x.equals(-math.inf).select(math.inf, abs(x.sqrt()))


def _any_power(x: Vec, y: Vec) -> Vec:
    logarithm = wide_log(abs(x))
    product = exact_product(logarithm.high, y)
    magnitude = exp_of_sum(product.high, logarithm.low.multiply_add(y, product.low))
    magnitude = (abs(x).equals(1) & ~y.is_nan()).select(1, magnitude)  # even for an infinite y

    is_odd = _is_whole(y) & ~_is_whole(y * 0.5)
    is_complex = (x < 0) & (x > -math.inf) & ~_is_whole(y)
    result = is_complex.select(math.nan, is_odd.select(magnitude.times_sign_of(x), magnitude))
    return (y.equals(0) | x.equals(1)).select(1, result)


def _is_whole(y: Vec) -> Vec:
    return y.apply(Code.FLOOR).equals(y)
