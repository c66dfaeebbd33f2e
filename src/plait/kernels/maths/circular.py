"""The trigonometric functions and their inverses."""

import math
from collections.abc import Callable

from plait.ir.types import DType
from plait.kernels.maths import exact, polynomials
from plait.kernels.maths.floats import ROUNDER, exact_sum, odd_series
from plait.kernels.maths.vec import Vec

# These add up to pi / 2. All but the last have 33 bits, so that multiplying one by a count of
# quarter turns is exact up to `_REDUCIBLE`.
_QUARTER_TURN = tuple(
    map(
        float.fromhex,
        ("0x1.921fb544p0", "0x1.0b4611a6p-34", "0x1.3198a2ep-69", "0x1.b839a252049c1p-104"),
    )
)
_REDUCIBLE = 2.0**20
_UNREDUCED = 0.785  # just below an eighth of a turn


def sin(x: Vec) -> Vec:
    return _periodic("sin", x, lambda turns, r: _sine(turns, r).times_sign_of(x))


def cos(x: Vec) -> Vec:
    return _periodic("cos", x, lambda turns, r: _sine(turns + 1, r))


def tan(x: Vec) -> Vec:
    def near(turns: Vec, r: Vec) -> Vec:
        sine, cosine = _sine_and_cosine(r)
        is_odd = (turns & 1).equals(1)
        return (is_odd.select(-cosine, sine) / is_odd.select(sine, cosine)).times_sign_of(x)

    return _periodic("tan", x, near)


def _periodic(name: str, x: Vec, near: Callable[[Vec, Vec], Vec]) -> Vec:
    """`near` gets |x| as quarter turns and a rest. Lanes that are too large go a slow way."""
    builder = x.builder
    if x.operand.type.lanes > 1 or not builder.machine.has_libm:
        return _reduced(name, x, near)
    # A scalar is often a link in a chain, so it skips the latency of a reduction that does nothing.
    result = builder.variable(x.operand)
    with builder.when((abs(x) < _UNREDUCED).operand):
        builder.set(result, near(x.view("u").like(0), abs(x)).operand)
    with builder.otherwise():
        builder.set(result, _reduced(name, x, near).operand)
    return Vec(builder, builder.get(result))


def _reduced(name: str, x: Vec, near: Callable[[Vec, Vec], Vec]) -> Vec:
    builder = x.builder
    result, is_huge = near(*_quarter_turns(abs(x))), abs(x) > _REDUCIBLE
    variable = builder.variable(result.operand)
    with builder.when(builder.any(is_huge.operand), rarely=True):
        far = x.libm(name) if builder.machine.has_libm else near(*exact.quarter_turns(abs(x)))
        builder.set(variable, is_huge.select(far, result).operand)
    return Vec(builder, builder.get(variable))


def _quarter_turns(x: Vec) -> tuple[Vec, Vec]:
    """An integer as wide as `x`, whose two low bits count the turns, and the rest."""
    first, second, third, fourth = _QUARTER_TURN
    wide = x.convert(DType.FLOAT64)
    rounded = wide.multiply_add(2 / math.pi, ROUNDER[wide.dtype])
    n = rounded - ROUNDER[wide.dtype]
    rest = n.multiply_add(-first, wide)
    if x.dtype is DType.FLOAT32:
        rest = n.multiply_add(-(second + third), rest)
        return rounded.view("u").convert(DType.UINT32), rest.convert(x.dtype)
    high, low = exact_sum(rest, n * -second)
    return rounded.view("u"), n.multiply_add(-fourth, high + n.multiply_add(-third, low))


def _sine_and_cosine(r: Vec) -> tuple[Vec, Vec]:
    return odd_series(r, polynomials.SIN), (r * r).polynomial((1, *polynomials.COS[r.dtype]))


def _sine(turns: Vec, r: Vec) -> Vec:
    sine, cosine = _sine_and_cosine(r)
    return (turns & 1).equals(1).select(cosine, sine).times_sign_of(turns << r.width - 2)


def asin(x: Vec) -> Vec:
    is_steep, angle = _arcsine_parts(abs(x))
    return is_steep.select(_from_right_angles(1, angle + angle), angle).times_sign_of(x)


def acos(x: Vec) -> Vec:
    is_steep, angle = _arcsine_parts(abs(x))
    steep = (x > 0).select(angle + angle, _from_right_angles(2, angle + angle))
    return is_steep.select(steep, _from_right_angles(1, angle.times_sign_of(x)))


def atan(x: Vec) -> Vec:
    a = abs(x)
    angle = odd_series((a > 1).select(1 / a, a), polynomials.ATAN)
    return (a > 1).select(_from_right_angles(1, angle), angle).times_sign_of(x)


def _arcsine_parts(x: Vec) -> tuple[Vec, Vec]:
    """Whether `x > 1/2`. Then acos(x) / 2 where it is, and asin(x) where it is not."""
    is_steep = x > 0.5
    sine = is_steep.select(x.multiply_add(-0.5, 0.5).sqrt(), x)
    return is_steep, odd_series(sine, polynomials.ASIN)


def _from_right_angles(count: int, angle: Vec) -> Vec:
    """`count * pi / 2 - angle`, without the error of a rounded pi."""
    high = float(angle.dtype.numpy.type(math.pi / 2))
    return (count * high - angle) + count * math.fsum((*_QUARTER_TURN, -high))


def atan2(y: Vec, x: Vec) -> Vec:
    """The angle within the first octant, reflected into the right one."""
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = is_steep.select(run, rise) / is_steep.select(rise, run)
    angle = atan(rise.equals(run).select(rise.equals(0).select(0, y.like(1)), ratio))
    angle = is_steep.select(math.pi / 2 - angle, angle)
    return (x.view("i") < 0).select(math.pi - angle, angle).times_sign_of(y)


def hypot(x: Vec, y: Vec) -> Vec:
    """A power of two scales the sides, where their squares would leave the range."""
    a, b, reach = abs(x), abs(y), 2.0 ** (600 if x.width == 64 else 90)
    longer, limit = a.at_least(b), 2.0 ** (400 if x.width == 64 else 40)
    scale = (longer > limit).select(1 / reach, (longer < 1 / limit).select(reach, x.like(1)))
    undo = (longer > limit).select(reach, (longer < 1 / limit).select(1 / reach, x.like(1)))
    u, v = a * scale, b * scale
    length = u.multiply_add(u, v * v).sqrt() * undo
    return (a.equals(math.inf) | b.equals(math.inf)).select(math.inf, length)
