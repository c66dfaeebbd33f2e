"""NumPy's ufuncs on real numbers. The operands have one shape, and the dtypes of NumPy's loop."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plait.frontends.numpy.tensors import filled
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.reductions import reduce
from plait.ops.composites.tracer import Tracer, clip, elementwise, maximum, where

Rule: TypeAlias = Callable[..., Tracer | tuple[Tracer, ...]]

PRIMITIVES: dict[np.ufunc, ew.Elementwise] = {
    np.add: ew.ADD,
    np.subtract: ew.SUBTRACT,
    np.multiply: ew.MULTIPLY,
    np.divide: ew.DIVIDE,
    np.remainder: ew.MODULO,
    np.fmod: ew.REMAINDER,
    np.power: ew.POWER,
    np.float_power: ew.POWER,
    np.maximum: ew.MAXIMUM,
    np.minimum: ew.MINIMUM,
    np.bitwise_and: ew.AND,
    np.bitwise_or: ew.OR,
    np.bitwise_xor: ew.XOR,
    np.invert: ew.NOT,
    np.left_shift: ew.SHIFT_LEFT,
    np.right_shift: ew.SHIFT_RIGHT,
    np.negative: ew.NEGATIVE,
    np.fabs: ew.ABS,
    np.rint: ew.ROUND,
    np.sqrt: ew.SQRT,
    np.exp: ew.EXP,
    np.expm1: ew.EXPM1,
    np.log: ew.LOG,
    np.log1p: ew.LOG1P,
    np.sin: ew.SIN,
    np.cos: ew.COS,
    np.tan: ew.TAN,
    np.arcsin: ew.ASIN,
    np.arccos: ew.ACOS,
    np.arctan: ew.ATAN,
    np.arctan2: ew.ATAN2,
    np.sinh: ew.SINH,
    np.cosh: ew.COSH,
    np.tanh: ew.TANH,
    np.arcsinh: ew.ASINH,
    np.arccosh: ew.ACOSH,
    np.arctanh: ew.ATANH,
    np.hypot: ew.HYPOT,
    np.copysign: ew.COPYSIGN,
}
_ON_BOOLS: dict[np.ufunc, ew.Elementwise] = {
    np.add: ew.MAXIMUM,
    np.multiply: ew.MINIMUM,
    np.logical_or: ew.MAXIMUM,
    np.logical_and: ew.MINIMUM,
    np.logical_xor: ew.XOR,
}
_BITS = {DType.FLOAT16: DType.INT16, DType.FLOAT32: DType.INT32, DType.FLOAT64: DType.INT64}


def primitive(ufunc: np.ufunc, dtype: DType) -> ew.Elementwise | None:
    """The one op that a ufunc is for this dtype, if it is one."""
    return (_ON_BOOLS.get(ufunc) if dtype is DType.BOOL else None) or PRIMITIVES.get(ufunc)


def truth(x: Tracer) -> Tracer:
    return x.cast(DType.BOOL)


def is_infinite(x: Tracer) -> Tracer:
    return abs(x).equals(math.inf) if x.dtype.is_float else filled(truth(x), False)


def is_finite(x: Tracer) -> Tracer:
    return abs(x) < math.inf if x.dtype.is_float else filled(truth(x), True)


def copy_sign(x: Tracer | float, sign: Tracer) -> Tracer:
    return elementwise(ew.COPYSIGN, x, sign)


def anywhere(x: Tracer) -> Tracer:
    """Whether any of some bools is true."""
    return reduce(ew.MAXIMUM, x, range(x.rank)).reshape(())


def _comparison(op: ew.Elementwise, *, swaps: bool = False) -> Rule:
    def rule(a: Tracer, b: Tracer) -> Tracer:
        a, b = (b, a) if swaps else (a, b)
        if a.dtype is b.dtype:
            return a.apply(op, b)
        # Of int64 and uint64, neither holds the other.
        is_first = a.dtype.is_signed
        if_negative = op is ew.NOT_EQUAL or (is_first and op is not ew.EQUAL)
        as_unsigned = a.cast(DType.UINT64).apply(op, b.cast(DType.UINT64))
        return where((a if is_first else b) < 0, if_negative, as_unsigned)

    return rule


def _if_float(op: ew.Elementwise) -> Rule:
    return lambda x: x.apply(op) if x.dtype.is_float else x


def _in_single(rule: Callable[..., Tracer]) -> Rule:
    """Rounds float16 once, at the end."""
    return lambda *operands: rule(*(x.widened() for x in operands))


def _truncate(x: Tracer) -> Tracer:
    return where(x < 0, x.apply(ew.CEIL), x.apply(ew.FLOOR)) if x.dtype.is_float else x


def _floor_divide(a: Tracer, b: Tracer) -> Tracer:
    if not a.dtype.is_float:
        return a.apply(ew.FLOOR_DIVIDE, b)
    # Flooring a rounded quotient would disagree with the remainder, as for 1 // 0.1.
    rest = a.apply(ew.REMAINDER, b)
    near = (a - rest) / b
    near = where(truth(rest) & elementwise(ew.XOR, b < 0, rest < 0), near - 1, near)
    whole = near.apply(ew.FLOOR)
    whole = where(near - whole > 0.5, whole + 1, whole)
    return where(b.equals(0), a / b, where(near.equals(0), copy_sign(0, a / b), whole))


def _split_float(x: Tracer) -> tuple[Tracer, Tracer]:
    """`np.frexp`."""
    x = x.widened()
    limits, integer = np.finfo(x.dtype.numpy), _BITS[x.dtype]
    is_tiny = abs(x) < float(limits.tiny)
    bits = where(is_tiny, x * 2.0**64, x).bitcast(integer)
    all_ones, half = 2 * limits.maxexp - 1, limits.maxexp - 2
    biased = elementwise(ew.AND, elementwise(ew.SHIFT_RIGHT, bits, limits.nmant), all_ones)
    excess = biased - half
    fraction = (bits - elementwise(ew.SHIFT_LEFT, excess, limits.nmant)).bitcast(x.dtype)
    is_plain = is_finite(x) & truth(x)
    return where(is_plain, fraction, x), where(is_plain, where(is_tiny, excess - 64, excess), 0)


def _scale(x: Tracer, exponent: Tracer) -> Tracer:
    """`np.ldexp`. The first product is exact, so it rounds once."""
    fraction, own = _split_float(x.cast(DType.FLOAT64))
    total = clip(own + clip(exponent.cast(DType.INT64), -4000, 4000), -1100, 1100)
    half = elementwise(ew.SHIFT_RIGHT, total, 1)
    first, second = (elementwise(ew.SHIFT_LEFT, n + 1023, 52) for n in (half, total - half))
    return fraction * first.bitcast(DType.FLOAT64) * second.bitcast(DType.FLOAT64)


def _log2(x: Tracer) -> Tracer:
    """Exact for a power of two."""
    if x.composer.open_gradients:  # which cannot follow the bits
        return x.apply(ew.LOG) / math.log(2)
    fraction, exponent = _split_float(x)
    is_low = fraction < math.sqrt(0.5)
    near_one = where(is_low, fraction * 2, fraction)
    whole = where(is_low, exponent - 1, exponent).cast(x.dtype)
    return whole + near_one.apply(ew.LOG) * math.log2(math.e)


def _log10(x: Tracer) -> Tracer:
    """Exact for a power of ten."""
    if x.dtype is not DType.FLOAT64 or x.composer.open_gradients:  # to which rounding is flat
        return x.cast(DType.FLOAT64).apply(ew.LOG) * math.log10(math.e)
    rough = x.apply(ew.LOG) * math.log10(math.e)
    whole = rough.apply(ew.ROUND)
    return where(abs(rough - whole) <= abs(whole) * 2.0**-52, whole, rough)


def _cube_root(x: Tracer) -> Tracer:
    root = copy_sign(abs(x) ** (1 / 3), x)
    return where(is_finite(x) & truth(x), root - (root - x / (root * root)) / 3, root)


def _log_add_exp(a: Tracer, b: Tracer, *, base: float) -> Tracer:
    scale = math.log(base)
    # Each side of these choices is the whole smooth function, so its derivatives hold at a tie too.
    high, low = where(a > b, a, b), where(a > b, b, a)
    rest = ((low - high) * scale).apply(ew.EXP).apply(ew.LOG1P) / scale
    is_tied = a.equals(b) & is_infinite(a) if a.composer.open_gradients else a.equals(b)
    return where(is_tied, a + math.log(2) / scale, high + rest)


def _ignoring_nan(op: ew.Elementwise) -> Rule:
    return lambda a, b: where(a.is_nan(), b, where(b.is_nan(), a, a.apply(op, b)))


def _next_after(a: Tracer, b: Tracer) -> Tracer:
    bits = a.bitcast(_BITS[a.dtype])
    moved = where((a < b).equals(a > 0), bits + 1, bits - 1).bitcast(a.dtype)
    moved = where(truth(a), moved, copy_sign(np.finfo(a.dtype.numpy).smallest_subnormal, b))
    return where(a.is_nan() | b.is_nan(), math.nan, where(a.equals(b), b, moved))


def _spacing(x: Tracer) -> Tracer:
    outward = where(x < 0, -math.inf, filled(x, math.inf))
    toward = filled(x, math.inf) if x.dtype is DType.FLOAT16 else outward
    return where(is_finite(x), _next_after(x, toward) - x, math.nan)


def _fraction_and_whole(x: Tracer) -> tuple[Tracer, Tracer]:
    whole = _truncate(x)
    return copy_sign(where(is_infinite(x), 0, x - whole), x), whole


def _unsigned_magnitude(x: Tracer) -> Tracer:
    return abs(x).cast(DType.of(f"u{x.dtype.bytes}"))


def _greatest_divisor(a: Tracer, b: Tracer) -> Tracer:
    def step(iteration: Iteration) -> LoopOutputs:
        x, y = iteration.carried
        rest = x % y
        return LoopOutputs([where(truth(y), y, x), rest], go=anywhere(truth(rest)))

    start: Sequence[Tracer] = [_unsigned_magnitude(a), _unsigned_magnitude(b)]
    return loop(a.composer, None, start, step)[0][0]


def _least_multiple(a: Tracer, b: Tracer) -> Tracer:
    return _unsigned_magnitude(a) / _greatest_divisor(a, b) * _unsigned_magnitude(b)


def _count_bits(x: Tracer) -> Tracer:
    def shifted(bits: Tracer, count: int) -> Tracer:
        return elementwise(ew.SHIFT_RIGHT, bits, count)

    bits = _unsigned_magnitude(x).cast(DType.UINT64)
    for width, pattern in ((1, "55"), (2, "33"), (4, "0f")):
        mask = bits.like(int(pattern * 8, 16))
        bits = (bits & mask) + (shifted(bits, width) & mask)
    return shifted(bits * int("01" * 8, 16), 56)


COMPOSITES: dict[Any, Rule] = {
    np.equal: _comparison(ew.EQUAL),
    np.not_equal: _comparison(ew.NOT_EQUAL),
    np.less: _comparison(ew.LESS),
    np.less_equal: _comparison(ew.LESS_EQUAL),
    np.greater: _comparison(ew.LESS, swaps=True),
    np.greater_equal: _comparison(ew.LESS_EQUAL, swaps=True),
    np.logical_and: lambda a, b: truth(a) & truth(b),
    np.logical_or: lambda a, b: truth(a) | truth(b),
    np.logical_xor: lambda a, b: elementwise(ew.XOR, truth(a), truth(b)),
    np.logical_not: lambda x: ~truth(x),
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.absolute: lambda x: x if x.dtype is DType.BOOL else abs(x),
    np.sign: lambda x: x.apply(ew.SIGN),
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1 / x,
    np.floor: _if_float(ew.FLOOR),
    np.ceil: _if_float(ew.CEIL),
    np.trunc: _truncate,
    np.floor_divide: _in_single(_floor_divide),
    np.divmod: lambda a, b: (_floor_divide(a.widened(), b.widened()), a % b),
    np.modf: _fraction_and_whole,
    np.frexp: _split_float,
    np.ldexp: _scale,
    np.exp2: lambda x: elementwise(ew.POWER, 2, x),
    np.log2: _in_single(_log2),
    np.log10: _log10,
    np.cbrt: _in_single(_cube_root),
    np.logaddexp: _in_single(partial(_log_add_exp, base=math.e)),
    np.logaddexp2: _in_single(partial(_log_add_exp, base=2)),
    np.deg2rad: _in_single(lambda x: x * (math.pi / 180)),
    np.radians: _in_single(lambda x: x * (math.pi / 180)),
    np.rad2deg: _in_single(lambda x: x * (180 / math.pi)),
    np.degrees: _in_single(lambda x: x * (180 / math.pi)),
    np.fmax: _ignoring_nan(ew.MAXIMUM),
    np.fmin: _ignoring_nan(ew.MINIMUM),
    np.heaviside: lambda x, at_zero: where(x.equals(0), at_zero, maximum(x.apply(ew.SIGN), 0)),
    np.isnan: Tracer.is_nan,
    np.isinf: is_infinite,
    np.isfinite: is_finite,
    np.signbit: lambda x: x.bitcast(_BITS[x.dtype]) < 0,
    np.nextafter: _next_after,
    np.spacing: _spacing,
    np.gcd: _greatest_divisor,
    np.lcm: _least_multiple,
    np.bitwise_count: _count_bits,
}
