"""Elementwise operators. Most compute in the dtype of their result, which PyTorch has promoted."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from plait.frontends.torch.program import DTYPES
from plait.frontends.torch.promotion import result_type
from plait.frontends.torch.registry import AtenCall, AtenOperators, Scalar, is_single, refuse_unless
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops import special
from plait.ops.composites import activations
from plait.ops.composites.tracer import Tracer, elementwise, maximum, minimum, where
from plait.ops.sources import constant_of

operators = AtenOperators()


def _promoting(function: Callable[..., Tracer], call: AtenCall, *operands: Scalar) -> Tracer:
    return function(*map(call.operand, operands))


def _register(names: str, function: ew.Elementwise | Callable[..., Tracer]) -> None:
    """For operators whose arguments are all operands."""
    if isinstance(function, ew.Elementwise):
        function = partial(elementwise, function)
    operators.add(names)(partial(_promoting, function))


def _scaling(function: Callable[..., Tracer], call: AtenCall, x: Scalar, *rest: Scalar) -> Tracer:
    return function(call.operand(x), *map(call.coefficient, rest))


def _register_scaling(names: str, function: Callable[..., Tracer]) -> None:
    """For operators that take an operand, and then coefficients."""
    operators.add(names)(partial(_scaling, function))


def _rounding(op: ew.Elementwise, x: Tracer) -> Tracer:
    return x.apply(op) if x.dtype.is_float else x


def _truncate(x: Tracer) -> Tracer:
    return where(x < 0, x.apply(ew.CEIL), x.apply(ew.FLOOR)) if x.dtype.is_float else x


def _sign(x: Tracer) -> Tracer:
    """That of NaN is 0."""
    return x if x.dtype is DType.BOOL else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def _multiply(a: Tracer, b: Tracer) -> Tracer:
    return a & b if a.dtype is DType.BOOL else a * b


def _ignoring_nan(op: ew.Elementwise, a: Tracer, b: Tracer) -> Tracer:
    extreme = elementwise(op, a, b)
    return where(a.is_nan(), b, where(b.is_nan(), a, extreme)) if a.dtype.is_float else extreme


def _shift(op: ew.Elementwise, x: Tracer, count: Tracer) -> Tracer:
    """A negative count is too far."""
    return elementwise(op, x, where(count < 0, 8 * x.dtype.bytes, count))


for _name in [
    "sqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "erf",
    "tanh",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
]:
    _register(_name, getattr(ew, _name.upper()))
for _name in ["sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot", "abs"]:
    _register(_name, getattr(ew, _name.upper()))
for _name, _op in {"and": ew.AND, "or": ew.OR, "xor": ew.XOR}.items():
    _register(f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar bitwise_{_name}.Scalar_Tensor", _op)
    _register(f"logical_{_name}", _op)
for _name, _op in {"left": ew.SHIFT_LEFT, "right": ew.SHIFT_RIGHT}.items():
    for _overload in ("Tensor", "Tensor_Scalar", "Scalar_Tensor"):
        _register(f"bitwise_{_name}_shift.{_overload}", partial(_shift, _op))
    _register(f"__{_name[0]}shift__.Scalar __{_name[0]}shift__.Tensor", partial(_shift, _op))
for _name, _op in {"floor": ew.FLOOR, "ceil": ew.CEIL, "round": ew.ROUND}.items():
    _register(_name, partial(_rounding, _op))
_register("bitwise_not logical_not", ew.NOT)
_register("neg", ew.NEGATIVE)
_register("sigmoid", ew.LOGISTIC)
_register("erfc", special.ERFC)
_register("lgamma", special.LOG_GAMMA)
_register("copysign.Tensor copysign.Scalar", ew.COPYSIGN)
_register("maximum clamp_min clamp_min.Tensor", ew.MAXIMUM)
_register("minimum clamp_max clamp_max.Tensor", ew.MINIMUM)
_register("fmax", partial(_ignoring_nan, ew.MAXIMUM))
_register("fmin", partial(_ignoring_nan, ew.MINIMUM))
_register_scaling("mul.Tensor mul.Scalar", _multiply)
_register_scaling("div.Tensor div.Scalar true_divide.Tensor true_divide.Scalar", lambda a, b: a / b)
_register("trunc", _truncate)
_register("sign", _sign)
_register("reciprocal", lambda x: 1 / x)
_register("rsqrt", lambda x: 1 / x.apply(ew.SQRT))
_register("exp2", lambda x: x.like(2) ** x)
_register("relu", activations.relu)
_register("silu", lambda x: x * x.apply(ew.LOGISTIC))
_register("mish", activations.mish)
_register("hardtanh", lambda x, low, high: minimum(maximum(x, low), high))
_register_scaling("leaky_relu", activations.leaky_relu)
_register_scaling(
    "elu", lambda x, a, scale, rate: where(x > 0, x, (x * rate).apply(ew.EXPM1) * a) * scale
)


def _logarithm(base: int, x: Tracer) -> Tracer:
    """In float64, so that the logarithm of a float32 power of the base is whole."""
    if x.dtype is not DType.FLOAT64:
        return x.cast(DType.FLOAT64).apply(ew.LOG) / math.log(base)
    rough = x.apply(ew.LOG) / math.log(base)
    whole = rough.apply(ew.ROUND)
    return where((x.like(base) ** whole).equals(x), whole, rough)


_register("log2", partial(_logarithm, 2))
_register("log10", partial(_logarithm, 10))


@operators.add("add.Tensor add.Scalar")
def _add(call: AtenCall, a: Scalar, b: Scalar, alpha: Scalar) -> Tracer:
    a, b = call.operand(a), _scaled(call, b, alpha)
    return a | b if call.dtype is DType.BOOL else a + b


@operators.add("sub.Tensor sub.Scalar")
def _subtract(call: AtenCall, a: Scalar, b: Scalar, alpha: Scalar) -> Tracer:
    return call.operand(a) - _scaled(call, b, alpha)


def _scaled(call: AtenCall, x: Scalar, alpha: Scalar) -> Tracer:
    return call.operand(x) if alpha == 1 else _multiply(call.operand(x), call.operand(alpha))


def _divisor(call: AtenCall, x: Scalar) -> Tracer:
    divisor = call.operand(x)
    if not divisor.dtype.is_float:
        if isinstance(x, Tracer):
            known = constant_of(x.value)
            if known is None or not known.astype(divisor.dtype.numpy).all():
                call.fail_if(divisor.equals(0), "ZeroDivisionError")
        elif isinstance(x, int | float) or not divisor.assumptions.assume(x - 1):
            refuse_unless(x != 0, "a division by zero")
            if not isinstance(x, int | float):
                call.fail_if(divisor.equals(0), "ZeroDivisionError")
    return divisor


@operators.add("div.Tensor_mode div.Scalar_mode")
def _divide(call: AtenCall, x: Scalar, y: Scalar, mode: str | None) -> Tracer:
    a, b = call.operand(x), call.coefficient(y) if call.dtype.is_float else _divisor(call, y)
    if mode != "floor":
        return _truncate(a / b if is_single(y) else call.operand(a / b)) if mode else a / b
    if not a.dtype.is_float:
        return elementwise(ew.FLOOR_DIVIDE, a, b)
    # As Python does it: the quotient of a multiple of `b` is whole, but for its rounding.
    rest = elementwise(ew.REMAINDER, a, b)
    is_over = ~rest.equals(0) & ~(rest < 0).equals(b < 0)
    whole = ((a - rest) / b - is_over.cast(a.dtype)).apply(ew.ROUND)
    signed = where(whole.equals(0), elementwise(ew.COPYSIGN, whole, a / b), whole)
    return where(b.equals(0), a / b, signed)


@operators.add("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")
def _modulo(call: AtenCall, a: Scalar, b: Scalar) -> Tracer:
    return call.operand(a) % _divisor(call, b)


@operators.add("fmod.Tensor fmod.Scalar")
def _remainder(call: AtenCall, a: Scalar, b: Scalar) -> Tracer:
    return elementwise(ew.REMAINDER, call.operand(a), _divisor(call, b))


_POWERS: dict[float, Callable[[Tracer], Tracer]] = {
    0.5: lambda x: x.apply(ew.SQRT),
    -0.5: lambda x: 1 / x.apply(ew.SQRT),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


@operators.add("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def _power(call: AtenCall, base: Scalar, exponent: Scalar) -> Tracer:
    x = call.operand(base)
    if x.dtype is DType.BOOL:
        return x | ~call.operand(exponent)
    if isinstance(exponent, int | float) and exponent in _POWERS and x.dtype.is_float:
        if call.dtype is DType.BFLOAT16 and exponent in (3, -2):  # the square is rounded too
            return call.operand(x * x) * x if exponent == 3 else 1 / call.operand(x * x)
        return _POWERS[exponent](x)
    is_refused = isinstance(exponent, int) and exponent < 0 and not x.dtype.is_float
    refuse_unless(not is_refused, "a negative power of an integer")
    return x ** call.operand(exponent)


@operators.add("clamp clamp.Tensor")
def _clamp(call: AtenCall, x: Tracer, low: Scalar | None, high: Scalar | None) -> Tracer:
    x = call.operand(x)
    x = x if low is None else maximum(x, call.operand(low))
    return x if high is None else minimum(x, call.operand(high))


@operators.add("gelu")
def _gelu(call: AtenCall, x: Tracer, approximate: str) -> Tracer:
    return activations.gelu_by_tanh(x) if approximate == "tanh" else activations.gelu(x)


@operators.add("where.self")
def _where(call: AtenCall, condition: Tracer, a: Tracer, b: Tracer) -> Tracer:
    return where(condition.cast(DType.BOOL), a.cast(call.dtype), b.cast(call.dtype))


@operators.add("masked_fill.Scalar masked_fill.Tensor")
def _masked_fill(call: AtenCall, x: Tracer, mask: Tracer, value: Scalar) -> Tracer:
    return where(mask, call.term(value, x.dtype), x)


def _compare(op: ew.Elementwise, is_swapped: bool, call: AtenCall, a: Tracer, b: Scalar) -> Tracer:
    dtype = result_type(a, b)
    a, b = call.term(a, dtype), call.term(b, dtype)
    return elementwise(op, b, a) if is_swapped else elementwise(op, a, b)


_TESTS = {"eq": ew.EQUAL, "ne": ew.NOT_EQUAL, "lt": ew.LESS, "le": ew.LESS_EQUAL}
for _name, _op in {**_TESTS, "gt": ew.LESS, "ge": ew.LESS_EQUAL}.items():
    operators.add(f"{_name}.Tensor {_name}.Scalar")(partial(_compare, _op, _name not in _TESTS))


@operators.add("isnan")
def _is_nan(call: AtenCall, x: Tracer) -> Tracer:
    return x.is_nan()


@operators.add("isinf")
def _is_infinite(call: AtenCall, x: Tracer) -> Tracer:
    return abs(x).equals(math.inf) if x.dtype.is_float else call.filled(x.shape, False)


@operators.add("signbit")
def _sign_bit(call: AtenCall, x: Tracer) -> Tracer:
    return elementwise(ew.COPYSIGN, 1, x.widened()) < 0 if x.dtype.is_float else x < 0


@operators.add("_to_copy clone alias detach lift_fresh_copy prims.convert_element_type")
def _convert(call: AtenCall, x: Tracer, *_: Any) -> Tracer:
    is_wrapped = x.dtype.is_float and call.dtype.is_integer and call.dtype.bytes < 4
    return x.cast(DType.INT64) if is_wrapped else x


@operators.add("copy")
def _copy(call: AtenCall, target: Tracer, source: Scalar, non_blocking: bool) -> Tracer:
    x = source if isinstance(source, Tracer) else call.term(source, call.dtype)
    x = x.reshape(x.shape[max(x.rank - target.rank, 0) :])
    return _convert(call, x).broadcast(target.shape)


@operators.add("view.dtype")
def _reinterpret(call: AtenCall, x: Tracer, dtype: str) -> Tracer:
    return x.bitcast(DTYPES[dtype])


@operators.add("round.decimals")
def _round_to(call: AtenCall, x: Tracer, decimals: int) -> Tracer:
    x, scale = x.widened(), 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / scale).apply(ew.ROUND) * scale
    return (x * scale).apply(ew.ROUND) / scale
