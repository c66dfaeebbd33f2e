"""Exact `fmod` and trigonometric range reduction, for a machine with no C library.

Both work on the integers that floats are made of, a lane at a time.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

from plait.ir.types import DType
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Type
from plait.kernels.maths.floats import BIAS, FRACTION_BITS, exact_sum
from plait.kernels.maths.vec import Vec

_FRACTION, _BIAS = FRACTION_BITS[DType.FLOAT64], BIAS[DType.FLOAT64]
_SPARE_BITS = 63 - _FRACTION
_LIMB, _LIMBS = 32, 6
"""Six limbs leave 53 good bits where a float64 comes closest to a multiple of a quarter turn."""
_TABLE_LIMBS = 40
_TABLE_POINT = 3 * _LIMB
"""The zeros before the point of 2 / pi in its table, which the smaller arguments read."""


def fmod(a: Vec, b: Vec) -> Vec:
    (rest,) = _lane_by_lane(_fmod, [DType.FLOAT64], *(x.convert(DType.FLOAT64) for x in (a, b)))
    return rest.convert(a.dtype)


def _fmod(a: Vec, b: Vec) -> list[Vec]:
    """Long division of the mantissas, with as many bits at a step as an integer has to spare."""
    builder, x, y = a.builder, abs(a), abs(b)
    is_defined = (x < math.inf) & (y > 0)
    divides = is_defined & (x >= y)
    (top, high), (bottom, low) = (_parts(divides.select(side, 1)) for side in (x, y))
    rest = builder.variable(top.apply(Code.REMAINDER, bottom).operand)
    with builder.loop(0, (high - low).operand, _SPARE_BITS) as done:
        bits = (high - low - Vec(builder, done)).at_most(_SPARE_BITS).view("u")
        shifted = Vec(builder, builder.get(rest)) << bits
        builder.set(rest, shifted.apply(Code.REMAINDER, bottom).operand)
    fraction = Vec(builder, builder.get(rest)).convert(DType.FLOAT64) * 2.0**-_FRACTION
    magnitude = fraction * (low << _FRACTION).view("f")
    return [is_defined.select(divides.select(magnitude.times_sign_of(a), a), math.nan)]


def quarter_turns(x: Vec) -> tuple[Vec, Vec]:
    """For an `x` of 1 or more: an integer whose two low bits count the turns, and the rest."""
    dtypes = (DType.UINT64, DType.FLOAT64)
    turns, rest = _lane_by_lane(_quarter_turns, dtypes, x.convert(DType.FLOAT64))
    return turns.convert(DType.of(f"u{x.dtype.bytes}")), rest.convert(x.dtype)


def _quarter_turns(x: Vec) -> list[Vec]:
    """Payne and Hanek's method: multiply by the bits of 2 / pi that give less than a turn."""
    mantissa, exponent = _parts(x)
    # Counted from the table's start: the first bit whose product is below four.
    first = (exponent.at_least(_BIAS) - (_BIAS + _FRACTION + 2 - _TABLE_POINT)).view("u")
    window, mask = _window(first), (1 << _LIMB) - 1
    halves = (mantissa & mask, mantissa >> _LIMB)
    limbs, carry = [], mantissa.like(0)  # from the lowest
    for n in range(_LIMBS):
        products = [half * window[n - k] for k, half in enumerate(halves) if k <= n]
        column = sum((product & mask for product in products), carry)
        limbs.append(column & mask)
        carry = sum((product >> _LIMB for product in products), column >> _LIMB)

    turns = (limbs[-1] + (1 << _LIMB - 3)) >> _LIMB - 2
    leading = (limbs[-1] - (turns << _LIMB - 2)).view("i").convert(DType.FLOAT64)
    high, low = leading * 2.0 ** (2 - _LIMB), x.like(0)
    for n, limb in enumerate(limbs[-2::-1], start=2):
        high, error = exact_sum(high, limb.convert(DType.FLOAT64) * 2.0 ** (2 - n * _LIMB))
        low = low + error
    small = high.multiply_add(math.cos(math.pi / 2), low * (math.pi / 2))  # what pi / 2 lacks
    return [turns, (x < math.inf).select(high.multiply_add(math.pi / 2, small), math.nan)]


def _window(first: Vec) -> list[Vec]:
    """The limbs, from the lowest, of the bits of the table from number `first` on."""
    b, mask = first.builder, (1 << _LIMB) - 1
    table = _two_over_pi(_TABLE_LIMBS * _LIMB - _TABLE_POINT)
    limbs = [b.variable(immediate(0, Type(DType.UINT32))) for _ in range(_LIMBS + 1)]
    with b.loop(0, len(limbs)) as step:
        index = (first.view("i") / _LIMB + Vec(b, step)).convert(DType.UINT32)
        limb = index.like(0)
        for n in range(_TABLE_LIMBS):  # there is no constant memory to index
            limb = index.equals(n).select(table >> _LIMB * (_TABLE_LIMBS - 1 - n) & mask, limb)
        for variable, value in zip(limbs, [*map(b.get, limbs[1:]), limb.operand], strict=True):
            b.set(variable, value)
    wide = [Vec(b, b.get(variable)).convert(DType.UINT64) for variable in limbs]
    shift = _LIMB - (first & _LIMB - 1)
    return [(wide[n] << _LIMB | wide[n + 1]) >> shift & mask for n in reversed(range(_LIMBS))]


@cache
def _two_over_pi(bits: int) -> int:
    """Times `2**bits`, by Machin's formula."""
    one = 1 << bits + 64

    def arccot(n: int) -> int:
        return sum(
            (-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(bits // 4 + 32)
        )

    return (one << bits) // (8 * arccot(5) - 2 * arccot(239))


def _parts(x: Vec) -> tuple[Vec, Vec]:
    """The whole mantissa and the biased exponent of a positive float64."""
    exponent = (x.view("i") >> _FRACTION).at_least(1)
    return (x.view("i") - (exponent - 1 << _FRACTION)).view("u"), exponent


def _lane_by_lane(
    function: Callable[..., list[Vec]], dtypes: Sequence[DType], *arguments: Vec
) -> list[Vec]:
    """In a loop, so that a long function is written once. `dtypes` are those of its results."""
    b, lanes = arguments[0].builder, arguments[0].operand.type.lanes
    results = [b.variable(immediate(0, Type(dtype, lanes))) for dtype in dtypes]
    with b.loop(0, lanes) as lane:
        is_current = b.apply(Code.EQUAL, immediate(range(lanes), Type(DType.INT64, lanes)), lane)

        def current(x: Vec) -> Vec:
            picked = b.extract(x.operand, 0)
            for n in range(1, lanes):
                picked = b.select(b.extract(is_current, n), b.extract(x.operand, n), picked)
            return Vec(b, picked)

        for result, value in zip(results, function(*map(current, arguments)), strict=True):
            b.set(result, b.select(is_current, value.operand, b.get(result)))
    return [Vec(b, b.get(result)) for result in results]
