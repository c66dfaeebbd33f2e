"""Operator overloading for loop IR operands, so that formulas read as maths.

Each operator is one instruction. A Python number takes the type of the `Vec` beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from plait.ir.types import DType
from plait.kernels.loops.builder import Argument, RoutineBuilder, immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.records import dataclass


def _operator(code: Code, reflected: bool = False) -> Callable[[Vec, TermLike], Vec]:
    def apply(term: Vec, other: TermLike) -> Vec:
        return term.like(other).apply(code, term) if reflected else term.apply(code, other)

    return apply


@dataclass(frozen=True, eq=False)
class Vec:
    """A scalar or vector operand, with the builder that its operators emit into."""

    builder: RoutineBuilder
    operand: Operand

    @property
    def dtype(self) -> DType:
        return self.operand.type.dtype

    @property
    def width(self) -> int:
        """In bits."""
        return 8 * self.dtype.bytes

    def like(self, value: TermLike) -> Vec:
        return value if isinstance(value, Vec) else self._new(immediate(value, self.operand.type))

    def apply(self, code: Code, *others: TermLike) -> Vec:
        return self._new(self.builder.apply(code, self.operand, *map(_argument, others)))

    __add__, __radd__ = _operator(Code.ADD), _operator(Code.ADD)
    __sub__, __rsub__ = _operator(Code.SUBTRACT), _operator(Code.SUBTRACT, reflected=True)
    __mul__, __rmul__ = _operator(Code.MULTIPLY), _operator(Code.MULTIPLY)
    __truediv__, __rtruediv__ = _operator(Code.DIVIDE), _operator(Code.DIVIDE, reflected=True)
    __and__, __or__, __xor__ = _operator(Code.AND), _operator(Code.OR), _operator(Code.XOR)
    __lshift__, __rshift__ = _operator(Code.SHIFT_LEFT), _operator(Code.SHIFT_RIGHT)
    __lt__, __gt__ = _operator(Code.LESS), _operator(Code.LESS, reflected=True)
    __le__, __ge__ = _operator(Code.LESS_EQUAL), _operator(Code.LESS_EQUAL, reflected=True)
    equals, differs = _operator(Code.EQUAL), _operator(Code.NOT_EQUAL)
    # A NaN in `self` passes through these two. One in the bound is ignored.
    at_most = _operator(Code.MINIMUM, reflected=True)
    at_least = _operator(Code.MAXIMUM, reflected=True)

    def __neg__(self) -> Vec:
        return self.apply(Code.NEGATE)

    def __abs__(self) -> Vec:
        return self.apply(Code.ABS)

    def __invert__(self) -> Vec:
        return self ^ int(~self.dtype.numpy.type(0))

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until its kernel runs")

    def is_nan(self) -> Vec:
        return self.differs(self)

    def sqrt(self) -> Vec:
        return self.apply(Code.SQRT)

    def multiply_add(self, factor: TermLike, addend: TermLike) -> Vec:
        """Rounded once where the machine has FMA, and twice elsewhere."""
        arguments = map(_argument, (self, factor, addend))
        return self._new(self.builder.multiply_add(*arguments))

    def polynomial(self, coefficients: Sequence[TermLike]) -> Vec:
        """By Horner's rule. The constant comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.multiply_add(self, coefficient)
        return total

    def select(self, a: TermLike, b: TermLike) -> Vec:
        """`a` where this is true, and `b` elsewhere. One of them must be a `Vec`."""
        return self._new(self.builder.select(self.operand, _argument(a), _argument(b)))

    def convert(self, dtype: DType) -> Vec:
        return self._new(self.builder.convert(self.operand, dtype))

    def view(self, kind: str) -> Vec:
        """The same bits, as NumPy's kind `i`, `u` or `f`."""
        type = Type(DType.of(f"{kind}{self.dtype.bytes}"), self.operand.type.lanes)
        return self._new(self.builder.bitcast(self.operand, type))

    def times_sign_of(self, other: Vec) -> Vec:
        """Negated where `other` has its sign bit set."""
        return (self.view("u") ^ (other.view("u") & (1 << self.width - 1))).view("f")

    def look_up(self, table: Sequence[float]) -> Vec:
        constants = immediate(table, Type(DType.FLOAT32, len(table)))
        return self._new(self.builder.look_up(constants, self.operand))

    def libm(self, name: str, *others: Vec) -> Vec:
        return self._new(self.builder.libm(name, self.operand, *map(_argument, others)))

    def _new(self, operand: Operand) -> Vec:
        return Vec(self.builder, operand)


TermLike: TypeAlias = Vec | float


def _argument(value: TermLike) -> Argument:
    return value.operand if isinstance(value, Vec) else value
