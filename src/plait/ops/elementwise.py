"""Elementwise primitives. All inputs have one shape, and nothing is promoted.

Integers wrap around, and dividing one by zero gives 0. float16 and bfloat16 are computed in float32
and rounded after each op.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import field

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.types import Array, DType, TensorType
from plait.records import dataclass


@dataclass(frozen=True)
class Elementwise(Op):
    """A function of `arity` inputs of one dtype, whose NumPy kind is among `kinds`."""

    pattern = Pattern.ELEMENTWISE
    name: str
    arity: int = field(compare=False)
    kinds: str = field(compare=False)
    reference: Callable[..., Array] = field(compare=False)
    cost: int = field(default=1, compare=False)  # in vector instructions, roughly
    is_predicate: bool = field(default=False, compare=False)

    def __repr__(self) -> str:
        return self.name

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        require(len(inputs) == self.arity, f"{self.name} takes {self.arity} inputs")
        first = inputs[0]
        if any(other != first for other in inputs[1:]):
            require(False, f"{self.name} needs inputs of one type, not {list(inputs)}")
        require(first.dtype.kind in self.kinds, f"{self.name} is not defined for {first.dtype}")
        return TensorType(DType.BOOL, first.shape) if self.is_predicate else first

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        dtype = inputs[0].dtype
        if DType.of(dtype).is_half:
            inputs = [array.astype(np.float32) for array in inputs]
        return np.asarray(self.reference(*inputs), bool if self.is_predicate else dtype)


@dataclass(frozen=True)
class Select(Op):
    """`where(condition, a, b)`."""

    pattern = Pattern.ELEMENTWISE

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        condition, a, b = inputs
        require(a == b, f"select needs choices of one type, not {a} and {b}")
        require(condition == TensorType(DType.BOOL, a.shape), f"{condition} cannot select {a}")
        return a

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.where(inputs[0], inputs[1], inputs[2])


@dataclass(frozen=True)
class Cast(Op):
    """NumPy's `astype`. A float that the integer type cannot hold gives some integer."""

    pattern = Pattern.ELEMENTWISE
    dtype: DType

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        require(not (x.dtype.is_narrow or self.dtype.is_narrow), f"cannot cast {x} to {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return inputs[0].astype(self.dtype.numpy)


@dataclass(frozen=True)
class Bitcast(Op):
    """NumPy's `view`, between dtypes of one size. Neither is bool."""

    pattern = Pattern.ELEMENTWISE
    dtype: DType

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        is_valid = x.dtype.bytes == self.dtype.bytes and DType.BOOL not in (x.dtype, self.dtype)
        require(is_valid, f"cannot read the bits of {x} as {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return inputs[0].view(self.dtype.numpy)


def _divide(a: Array, b: Array) -> Array:
    return np.divide(a, b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        # For one exponent of 0.5, NumPy takes a square root, which differs at -0.0 and -inf.
        is_unsigned = (b == 0.5) & ((a == 0) | np.isinf(a))
        return np.asarray(np.power(np.where(is_unsigned, abs(a), a), b))
    # A negative power truncates to 0, unless the base is 1 or -1.
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), (abs(a) == 1) * np.power(a, b & 1))


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel()), np.float64, x.size).reshape(x.shape)


def _logistic(x: Array) -> Array:
    small = np.exp(-np.abs(x.astype(np.float64)))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _overflows(operation: np.ufunc) -> Callable[..., Array]:
    return lambda a, b: np.asarray(operation(a, b, dtype=object) != operation(a, b).astype(object))


def _maths(name: str, reference: Callable[..., Array], cost: int) -> Elementwise:
    return Elementwise(name, 1, "f", reference, cost)


NEGATIVE = Elementwise("negative", 1, "iuf", np.negative)
ABS = Elementwise("abs", 1, "iuf", np.abs)
SIGN = Elementwise("sign", 1, "iuf", np.sign, 4)
NOT = Elementwise("not", 1, "biu", np.invert)
FLOOR = Elementwise("floor", 1, "f", np.floor)
CEIL = Elementwise("ceil", 1, "f", np.ceil)
ROUND = Elementwise("round", 1, "f", np.rint)  # halves go to the even neighbour

SQRT = _maths("sqrt", np.sqrt, 10)
EXP = _maths("exp", np.exp, 16)
EXPM1 = _maths("expm1", np.expm1, 24)
LOG = _maths("log", np.log, 24)
LOG1P = _maths("log1p", np.log1p, 32)
LOGISTIC = _maths("logistic", _logistic, 24)
ERF = _maths("erf", _erf, 24)
TANH = _maths("tanh", np.tanh, 24)
SINH = _maths("sinh", np.sinh, 40)
COSH = _maths("cosh", np.cosh, 40)
ASINH = _maths("asinh", np.arcsinh, 60)
ACOSH = _maths("acosh", np.arccosh, 60)
ATANH = _maths("atanh", np.arctanh, 60)
SIN = _maths("sin", np.sin, 32)
COS = _maths("cos", np.cos, 32)
TAN = _maths("tan", np.tan, 48)
ASIN = _maths("asin", np.arcsin, 40)
ACOS = _maths("acos", np.arccos, 40)
ATAN = _maths("atan", np.arctan, 40)

ADD = Elementwise("add", 2, "iuf", np.add)
SUBTRACT = Elementwise("subtract", 2, "iuf", np.subtract)
MULTIPLY = Elementwise("multiply", 2, "iuf", np.multiply)
DIVIDE = Elementwise("divide", 2, "iuf", _divide, 8)  # integers round toward zero
FLOOR_DIVIDE = Elementwise("floor_divide", 2, "iu", np.floor_divide, 60)
REMAINDER = Elementwise("remainder", 2, "iuf", np.fmod, 60)  # has the sign of the dividend
MODULO = Elementwise("modulo", 2, "iuf", np.mod, 60)  # has the sign of the divisor
POWER = Elementwise("power", 2, "iuf", _power, 80)
ATAN2 = Elementwise("atan2", 2, "f", np.arctan2, 60)
HYPOT = Elementwise("hypot", 2, "f", np.hypot, 20)
COPYSIGN = Elementwise("copysign", 2, "f", np.copysign, 3)
MAXIMUM = Elementwise("maximum", 2, "biuf", np.maximum, 2)  # NaN if either input is
MINIMUM = Elementwise("minimum", 2, "biuf", np.minimum, 2)
AND = Elementwise("and", 2, "biu", np.bitwise_and)
OR = Elementwise("or", 2, "biu", np.bitwise_or)
XOR = Elementwise("xor", 2, "biu", np.bitwise_xor)
SHIFT_LEFT = Elementwise("shift_left", 2, "iu", np.left_shift, 2)  # too far shifts every bit out
SHIFT_RIGHT = Elementwise("shift_right", 2, "iu", np.right_shift, 2)

ADD_OVERFLOWS = Elementwise("add_overflows", 2, "i", _overflows(np.add), is_predicate=True)
MULTIPLY_OVERFLOWS = Elementwise(
    "multiply_overflows", 2, "i", _overflows(np.multiply), is_predicate=True
)
EQUAL = Elementwise("equal", 2, "biuf", np.equal, is_predicate=True)
NOT_EQUAL = Elementwise("not_equal", 2, "biuf", np.not_equal, is_predicate=True)
LESS = Elementwise("less", 2, "biuf", np.less, is_predicate=True)
LESS_EQUAL = Elementwise("less_equal", 2, "biuf", np.less_equal, is_predicate=True)
