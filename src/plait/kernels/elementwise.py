"""Lowers the elementwise primitives to the loop IR, as their NumPy references define them.

Any lane may hold any value, since masked lanes are computed too, so nothing here can trap.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from plait.ir.types import DType
from plait.kernels.loops.builder import RoutineBuilder, immediate, known
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.maths import circular, exact, exponentials, integers, logarithms, powers
from plait.kernels.maths.erf import erf, erfc
from plait.kernels.maths.vec import Vec
from plait.ops import elementwise as ops
from plait.ops import special
from plait.ops.elementwise import Bitcast, Cast, Elementwise, Select

_Rule: TypeAlias = Callable[..., Vec]


def lower_elementwise(
    builder: RoutineBuilder, op: Elementwise | Select | Cast | Bitcast, operands: Sequence[Operand]
) -> Operand:
    """Scalars among vector operands stand for every lane."""
    if isinstance(op, Select):
        return builder.select(*operands)
    if isinstance(op, Cast):
        return builder.convert(operands[0], op.dtype)
    if isinstance(op, Bitcast):
        return builder.bitcast(operands[0], Type(op.dtype, operands[0].type.lanes))
    dtype = operands[0].type.dtype
    terms = [Vec(builder, _widen(builder, x)) for x in builder.unify(*operands)]
    rules = _FLOAT_RULES if dtype.is_float else _INTEGER_RULES
    result = rules[op](*terms)
    return (result if op.is_predicate else result.convert(dtype)).operand


def _widen(builder: RoutineBuilder, x: Operand) -> Operand:
    """float16 is computed in float32. A constant stays one, so that rules can see it."""
    if not x.type.dtype.is_half:
        return x
    if (value := known(x)) is not None:
        return immediate(value, Type(DType.FLOAT32, x.type.lanes))
    return builder.convert(x, DType.FLOAT32)


def _instruction(code: Code) -> _Rule:
    return lambda x, *others: x.apply(code, *others)


def _from_libm(name: str) -> _Rule:
    return lambda x: x.libm(name)


def _extreme(bound: Callable[[Vec, Vec], Vec]) -> _Rule:
    """The machine's minimum and maximum pass on a NaN from one side only."""

    def rule(a: Vec, b: Vec) -> Vec:
        for x, limit in ((a, b), (b, a)):
            value = known(limit.operand)
            if value is not None and not math.isnan(value):
                return bound(x, limit)
        return b.is_nan().select(b, bound(a, b))

    return rule


def _sign(x: Vec) -> Vec:
    return (x > 0).select(1, (x < 0).select(-x.like(1), abs(x)))


def _divide(a: Vec, b: Vec) -> Vec:
    divisor = known(b.operand)
    is_power_of_two = divisor is not None and abs(math.frexp(divisor)[0]) == 0.5
    if is_power_of_two and abs(divisor) >= np.finfo(b.dtype.numpy).tiny:  # so 1 / divisor is exact
        return a * float(1 / divisor)
    return a / b


def _remainder(a: Vec, b: Vec) -> Vec:
    builder = a.builder
    if not builder.machine.has_libm:
        return exact.fmod(a, b)
    if a.dtype is not DType.FLOAT32:
        return a.libm("fmod", b)
    # In float64, a quotient below 2**24 has the right whole part, and the rest is exact.
    x, y = abs(a).convert(DType.FLOAT64), abs(b).convert(DType.FLOAT64)
    rest = (x - (x / y).apply(Code.FLOOR) * y).convert(DType.FLOAT32).times_sign_of(a)
    is_hard = ~((x < y * 2.0**24) & (y < math.inf))
    result = builder.variable(rest.operand)
    with builder.when(builder.any(is_hard.operand), rarely=True):
        builder.set(result, a.libm("fmod", b).operand)
    return Vec(builder, builder.get(result))


def _modulo(a: Vec, b: Vec) -> Vec:
    rest = _remainder(a, b)
    adjusted = ((rest < 0) ^ (b < 0)).select(rest + b, rest)
    return rest.equals(0).select(b.like(0).times_sign_of(b), adjusted)


_COMMON_RULES: dict[Elementwise, _Rule] = {
    ops.NEGATIVE: _instruction(Code.NEGATE),
    ops.ABS: _instruction(Code.ABS),
    ops.SIGN: _sign,
    ops.ADD: _instruction(Code.ADD),
    ops.SUBTRACT: _instruction(Code.SUBTRACT),
    ops.MULTIPLY: _instruction(Code.MULTIPLY),
    ops.EQUAL: _instruction(Code.EQUAL),
    ops.NOT_EQUAL: _instruction(Code.NOT_EQUAL),
    ops.LESS: _instruction(Code.LESS),
    ops.LESS_EQUAL: _instruction(Code.LESS_EQUAL),
}

# These serve bools too.
_INTEGER_RULES: dict[Elementwise, _Rule] = _COMMON_RULES | {
    ops.NOT: Vec.__invert__,
    ops.AND: _instruction(Code.AND),
    ops.OR: _instruction(Code.OR),
    ops.XOR: _instruction(Code.XOR),
    ops.MAXIMUM: _instruction(Code.MAXIMUM),
    ops.MINIMUM: _instruction(Code.MINIMUM),
    ops.ADD_OVERFLOWS: _instruction(Code.ADD_OVERFLOWS),
    ops.MULTIPLY_OVERFLOWS: _instruction(Code.MULTIPLY_OVERFLOWS),
    ops.DIVIDE: integers.divide,
    ops.FLOOR_DIVIDE: integers.floor_divide,
    ops.REMAINDER: integers.remainder,
    ops.MODULO: integers.modulo,
    ops.POWER: integers.power,
    ops.SHIFT_LEFT: integers.shift_left,
    ops.SHIFT_RIGHT: integers.shift_right,
}

_FLOAT_RULES: dict[Elementwise, _Rule] = _COMMON_RULES | {
    ops.FLOOR: _instruction(Code.FLOOR),
    ops.CEIL: _instruction(Code.CEIL),
    ops.ROUND: _instruction(Code.ROUND),
    ops.SQRT: _instruction(Code.SQRT),
    ops.MAXIMUM: _extreme(Vec.at_least),
    ops.MINIMUM: _extreme(Vec.at_most),
    ops.DIVIDE: _divide,
    ops.REMAINDER: _remainder,
    ops.MODULO: _modulo,
    ops.POWER: powers.power,
    ops.ERF: erf,
    **{op: _from_libm(op.name) for op in (special.GAMMA, special.LOG_GAMMA)},
    special.ERFC: erfc,
    ops.EXP: exponentials.exp,
    ops.EXPM1: exponentials.expm1,
    ops.LOGISTIC: exponentials.logistic,
    ops.TANH: exponentials.tanh,
    ops.SINH: exponentials.sinh,
    ops.COSH: exponentials.cosh,
    ops.LOG: logarithms.log,
    ops.LOG1P: logarithms.log1p,
    ops.ASINH: logarithms.asinh,
    ops.ACOSH: logarithms.acosh,
    ops.ATANH: logarithms.atanh,
    ops.SIN: circular.sin,
    ops.COS: circular.cos,
    ops.TAN: circular.tan,
    ops.ASIN: circular.asin,
    ops.ACOS: circular.acos,
    ops.ATAN: circular.atan,
    ops.ATAN2: circular.atan2,
    ops.HYPOT: circular.hypot,
    ops.COPYSIGN: lambda a, b: abs(a).times_sign_of(b),
}
