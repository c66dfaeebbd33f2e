"""Arithmetic, comparison, logic and casts."""

import functools
import math
from typing import Any

import numpy as np

from plait.frontends.onnx.registry import OnnxCall, Operators, choose, dtype_of, scalar
from plait.ir.graph import require
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.activations import log
from plait.ops.composites.encodings import Rounding, convert, decoded, limits
from plait.ops.composites.tracer import Tracer, elementwise, maximum, minimum, where

operators = Operators()


def _unary(name: str, since: int, op: ew.Elementwise) -> None:
    operators.add(name, since)(lambda x: x.apply(op))


def _binary(name: str, since: int, op: ew.Elementwise) -> None:
    operators.add(name, since)(lambda a, b: elementwise(op, a, b))


def _variadic(name: str, since: int, op: ew.Elementwise) -> None:
    combine = functools.partial(elementwise, op)
    operators.add(name, since)(lambda first, *rest: functools.reduce(combine, rest, first))


_unary("Abs", 6, ew.ABS)
_unary("Acos", 7, ew.ACOS)
_unary("Acosh", 9, ew.ACOSH)
_unary("Asin", 7, ew.ASIN)
_unary("Asinh", 9, ew.ASINH)
_unary("Atan", 7, ew.ATAN)
_unary("Atanh", 9, ew.ATANH)
_unary("BitwiseNot", 18, ew.NOT)
_unary("Ceil", 6, ew.CEIL)
_unary("Cos", 7, ew.COS)
_unary("Cosh", 9, ew.COSH)
_unary("Erf", 9, ew.ERF)
_unary("Exp", 6, ew.EXP)
_unary("Expm1", 29, ew.EXPM1)
_unary("Floor", 6, ew.FLOOR)
operators.add("Log", 6)(log)
_unary("Log1p", 29, ew.LOG1P)
_unary("Neg", 6, ew.NEGATIVE)
_unary("Not", 1, ew.NOT)
_unary("Round", 11, ew.ROUND)
_unary("Sign", 9, ew.SIGN)
_unary("Sin", 7, ew.SIN)
_unary("Sinh", 9, ew.SINH)
_unary("Sqrt", 6, ew.SQRT)
_unary("Tan", 7, ew.TAN)

_binary("Add", 7, ew.ADD)
_binary("And", 7, ew.AND)
_binary("BitwiseAnd", 18, ew.AND)
_binary("BitwiseOr", 18, ew.OR)
_binary("BitwiseXor", 18, ew.XOR)
_binary("Div", 7, ew.DIVIDE)
_binary("Equal", 7, ew.EQUAL)
_binary("Less", 7, ew.LESS)
_binary("LessOrEqual", 12, ew.LESS_EQUAL)
_binary("Mul", 7, ew.MULTIPLY)
_binary("Or", 7, ew.OR)
_binary("Sub", 7, ew.SUBTRACT)
_binary("Xor", 7, ew.XOR)

_variadic("Max", 6, ew.MAXIMUM)
_variadic("Min", 6, ew.MINIMUM)
_variadic("Sum", 6, ew.ADD)

operators.add("Greater", 7)(lambda a, b: a > b)
operators.add("GreaterOrEqual", 12)(lambda a, b: a >= b)
operators.add("Identity", 1, holders=True)(lambda x: x)
operators.add("IsNaN", 9)(lambda x: decoded(x).is_nan())
operators.add("Reciprocal", 6)(lambda x: 1 / x)
operators.add("Where", 9)(where)


@operators.add("Mean", 6)
def _mean(first: Tracer, *rest: Tracer) -> Tracer:
    return (sum((x.widened() for x in rest), first.widened()) / (1 + len(rest))).cast(first.dtype)


@operators.add("Mod", 10)
def _mod(a: Tracer, b: Tracer, *, fmod: int = 0) -> Tracer:
    return elementwise(ew.REMAINDER if fmod else ew.MODULO, a, b)


@operators.add("Pow", 7)
def _pow(base: Tracer, exponent: Tracer) -> Tracer:
    """The result has the dtype of the base."""
    if base.dtype.is_float and exponent.dtype.is_integer:
        common = base.widened().dtype
    elif base.dtype.is_integer and exponent.dtype.is_integer:
        common = base.dtype if base.dtype is exponent.dtype else DType.INT64
    elif base.dtype is exponent.dtype:
        common = base.dtype
    else:
        common = DType.of(
            np.result_type(base.widened().dtype.numpy, exponent.widened().dtype.numpy)
        )
    return (base.cast(common) ** exponent.cast(common)).cast(base.dtype)


@operators.add("BitShift", 11)
def _bit_shift(x: Tracer, amount: Tracer, *, direction: str) -> Tracer:
    op = choose("direction", direction, {"LEFT": ew.SHIFT_LEFT, "RIGHT": ew.SHIFT_RIGHT})
    return elementwise(op, x, amount)


@operators.add("IsInf", 10)
def _is_inf(x: Tracer, *, detect_negative: int = 1, detect_positive: int = 1) -> Tracer:
    x = decoded(x)
    if detect_negative and detect_positive:
        return abs(x).equals(math.inf)
    return x.equals(-math.inf if detect_negative else math.inf if detect_positive else math.nan)


@operators.add("Clip", 6)
def _clip(
    x: Tracer, min: Tracer | float | None = None, max: Tracer | float | None = None
) -> Tracer:
    if x.dtype.is_float:  # a bound that is left out is the furthest finite number
        largest = float(limits(x.dtype).max)
        min, max = -largest if min is None else min, largest if max is None else max
    if min is not None:
        x = maximum(x, scalar(x.like(min)))
    return x if max is None else minimum(x, scalar(x.like(max)))


_ROUNDINGS = {rounding.name.lower(): rounding for rounding in Rounding}
_WITHOUT_INFINITY_OR_MINUS_ZERO = (DType.FLOAT8_E4M3FNUZ, DType.FLOAT8_E5M2FNUZ)


def _converted(
    call: OnnxCall, x: Tracer, dtype: DType, saturate: int = 1, round_mode: str = "up"
) -> Tracer:
    if call.opset < 24 and dtype in _WITHOUT_INFINITY_OR_MINUS_ZERO and x.dtype.is_float:
        x = where(abs(x).equals(math.inf), math.nan, x)
    return convert(x, dtype, bool(saturate), choose("round_mode", round_mode, _ROUNDINGS))


@operators.add("Cast", 6)
def _cast(call: OnnxCall, x: Tracer, *, to: int, **attributes: Any) -> Tracer:
    return _converted(call, x, dtype_of(to), **attributes)


@operators.add("CastLike", 15)
def _cast_like(call: OnnxCall, x: Tracer, like: Tracer, **attributes: Any) -> Tracer:
    return _converted(call, x, like.dtype, **attributes)


@operators.add("BitCast", 26)
def _bit_cast(x: Tracer, *, to: int) -> Tracer:
    dtype = dtype_of(to)
    widths = {8 if each is DType.BOOL else limits(each).bits for each in (x.dtype, dtype)}
    require(len(widths) == 1, f"{x.dtype} and {dtype} differ in width")
    bits = x.cast(DType.UINT8) if x.dtype is DType.BOOL else x
    return bits.bitcast(DType.UINT8).cast(dtype) if dtype is DType.BOOL else bits.bitcast(dtype)
