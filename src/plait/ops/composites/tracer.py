"""Tracers: graph values with Python's operators, in which composites are written.

A `Tracer` is a value together with its builder, so that `x * (1 - y)` emits nodes. Its operators
broadcast as NumPy's do. They promote nothing: a Python number takes the dtype of the tracer beside
it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from plait.ir.assumptions import Assumptions, ShapeError
from plait.ir.compound import Type, fresh_symbol
from plait.ir.graph import Control, Node, Op, Value
from plait.ir.nesting import NestingBuilder
from plait.ir.sizes import LARGEST, Expr, Size, of_atom
from plait.ir.types import DType, Shape, describe_excess
from plait.ops import elementwise as ew
from plait.ops.assembling import Gather
from plait.ops.composites.broadcasting import broadcast_shapes, check_broadcast
from plait.ops.composites.halves import Halves
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant, Iota, SizeValues
from plait.ops.views import Broadcast, Reshape, Transpose
from plait.records import dataclass


class TracingBuilder(NestingBuilder):
    """The builder behind tracers. It may assume what it cannot prove about sizes."""

    def __init__(self, assumptions: Assumptions) -> None:
        super().__init__()
        self.assumptions = assumptions
        self.open_gradients = 0  # how many enclosing derivatives will differentiate new nodes
        self.open_rules = 0  # enclosing custom derivative rules, each of which serves one of those
        self._halves: Halves | None = None
        assumptions.program = self

    @contextmanager
    def keeping_float32(self) -> Iterator[Halves]:
        """Meanwhile, ops on float16 and bfloat16 hand their results to each other unrounded."""
        outer, self._halves = self._halves, Halves(super().emit)
        try:
            yield self._halves
        finally:
            self._halves = outer

    def emit(self, op: Op, *inputs: Value) -> Value:
        return self._halves.emit(op, inputs) if self._halves else super().emit(op, *inputs)

    def keep(self, node: Node) -> Value:
        if node.output.is_tensor and (excess := describe_excess(node.output.shape)):
            raise ShapeError(f"it needs a tensor that has {excess}")
        return super().keep(node)

    def control(self, op: Control, *inputs: Tracer) -> list[Tracer]:
        return [Tracer(self, value) for value in self.emit_control(op, *(x.value for x in inputs))]

    def hold(self, op: Control, *inputs: Tracer) -> Tracer:
        """As `control`, for an op that has one output."""
        (output,) = self.control(op, *inputs)
        return output

    def size_of(self, scalar: Tracer, low: int = -LARGEST - 1) -> Expr:
        """A new symbol for an integer, which the caller knows to be at least `low`."""
        self.control(BindSize(symbol := fresh_symbol(low)), scalar.cast(DType.INT64))
        return of_atom(symbol)

    def named(self, size: Size) -> Size:
        if isinstance(size, Expr) and size not in self.region.memo:
            self.region.memo[size] = self.size_of(self.sizes([size], ()), 0)
        return cast(Size, self.region.memo.get(size, size))

    def check(self, size: Size, template: str, numbers: tuple[Size, Size]) -> None:
        self.control(RequireSize(size, template, numbers))

    def constant(self, value: ArrayLike, dtype: DType | None = None) -> Tracer:
        array = np.asarray(value)
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.astype(dtype.numpy) if dtype else array
        return Tracer(self, self.emit(Constant(array)))

    def sizes(self, values: Sequence[Size], shape: tuple[int, ...]) -> Tracer:
        return Tracer(self, self.emit(SizeValues(tuple(values), shape)))

    def iota(self, length: Size) -> Tracer:
        return Tracer(self, self.emit(Iota(length)))


@dataclass(frozen=True, eq=False, slots=True)
class Tracer:
    """A value of the graph under construction. Its operators emit nodes into `composer`."""

    composer: TracingBuilder
    value: Value

    @property
    def type(self) -> Type:
        """Any value has a type. The members below are for tensors only."""
        return self.value.any_type

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank

    @property
    def assumptions(self) -> Assumptions:
        return self.composer.assumptions

    def __str__(self) -> str:
        if not self.value.is_tensor:
            return str(self.type)
        return f"{self.dtype}{self.assumptions.show(self.shape)}"

    def apply(self, op: Op, *others: Tracer) -> Tracer:
        """Emit a primitive whose first input is this tracer."""
        inputs = (term.value for term in (self, *others))
        return Tracer(self.composer, self.composer.emit(op, *inputs))

    def like(self, operand: Operand) -> Tracer:
        """A number or a size as a scalar of this dtype. A tracer stays as it is."""
        if isinstance(operand, Tracer):
            return operand
        if isinstance(operand, Expr):
            return self.composer.sizes([operand], ()).cast(self.dtype)
        return self.composer.constant(operand, self.dtype)

    def axis(self, axis: int, added: int = 0) -> int:
        """`axis` counted from the start, once the tensor has `added` more axes."""
        rank = self.rank + added
        if not -rank <= axis < rank:
            raise ShapeError(f"axis {axis} is out of range for {self}")
        return axis % rank

    def axes(self, axes: Iterable[int], added: int = 0) -> tuple[int, ...]:
        result = tuple(self.axis(axis, added) for axis in axes)
        if len(set(result)) < len(result):
            raise ShapeError(f"the axes {list(result)} of {self} are not distinct")
        return result

    def cast(self, dtype: DType) -> Tracer:
        return self if dtype is self.dtype else self.apply(ew.Cast(dtype))

    def bitcast(self, dtype: DType) -> Tracer:
        return self if dtype is self.dtype else self.apply(ew.Bitcast(dtype))

    def widened(self) -> Tracer:
        """In the dtype that a composite computes in."""
        return self.cast(DType.FLOAT32) if self.dtype.is_half else self

    def reshape(self, shape: Iterable[Size]) -> Tracer:
        """The caller knows that the element counts are equal."""
        shape = tuple(shape)
        return self if shape == self.shape else self.apply(Reshape(shape))

    def conform(self, shape: Sequence[Size]) -> Tracer:
        """Assume that the tensor has `shape`, and give it those very sizes."""
        equal = map(self.assumptions.assume_equal, self.shape, shape)
        if self.rank != len(shape) or not all(equal):
            raise ShapeError(f"{self} should have the shape {self.assumptions.show(shape)}")
        return self.reshape(shape)

    def transpose(self, permutation: Iterable[int]) -> Tracer:
        axes = tuple(permutation)
        return self if axes == tuple(range(self.rank)) else self.apply(Transpose(axes))

    def along(self, axis: int, rank: int) -> Tracer:
        """This tensor's axes placed from `axis` on, among `rank` axes. The others have length 1."""
        return self.reshape((1,) * axis + self.shape + (1,) * (rank - axis - self.rank))

    def broadcast(self, shape: Sequence[Size]) -> Tracer:
        shape = tuple(shape)
        if shape == self.shape:
            return self
        padded = (1,) * (len(shape) - self.rank) + self.shape
        if len(padded) == len(shape) and self.assumptions.is_run_time(*padded):
            for axis, (size, target) in enumerate(zip(padded, shape, strict=True)):
                if self.assumptions.is_run_time(size) and not self.assumptions.are_equal(
                    size, target
                ):
                    return self.reshape(padded)._stretched(axis, target).broadcast(shape)
        source = list(map(self._size_before_broadcast, padded, shape))
        if len(padded) > len(shape) or None in source:
            raise ShapeError(f"cannot broadcast {self} to {self.assumptions.show(shape)}")
        result = self.reshape(size for size in source if size is not None)
        return result if result.shape == shape else result.apply(Broadcast(shape))

    def _size_before_broadcast(self, size: Size, target: Size) -> Size | None:
        if self.assumptions.current(size) == 1:
            return 1
        assumptions = self.assumptions
        only_target = assumptions.is_run_time(target) and not assumptions.is_run_time(size)
        if only_target and assumptions.decide_equal(size, 1):
            return 1
        return next((n for n in (target, 1) if assumptions.assume_equal(size, n)), None)

    def _stretched(self, axis: int, length: Size) -> Tracer:
        """Broadcasts an axis of which only the running program knows whether its length is 1."""
        size = self.shape[axis]
        check_broadcast(self.assumptions, size, length)
        return self.apply(Gather(axis), minimum(self.composer.iota(length), size - 1))

    def __neg__(self) -> Tracer:
        return self.apply(ew.NEGATIVE)

    def __abs__(self) -> Tracer:
        return self.apply(ew.ABS)

    def __invert__(self) -> Tracer:
        return self.apply(ew.NOT)

    def __add__(self, other: Operand) -> Tracer:
        return elementwise(ew.ADD, self, other)

    def __radd__(self, other: float) -> Tracer:
        return elementwise(ew.ADD, other, self)

    def __sub__(self, other: Operand) -> Tracer:
        return elementwise(ew.SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Tracer:
        return elementwise(ew.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Tracer:
        return elementwise(ew.MULTIPLY, self, other)

    def __rmul__(self, other: float) -> Tracer:
        return elementwise(ew.MULTIPLY, other, self)

    def __truediv__(self, other: Operand) -> Tracer:
        return elementwise(ew.DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> Tracer:
        return elementwise(ew.DIVIDE, other, self)

    def __mod__(self, other: Operand) -> Tracer:
        return elementwise(ew.MODULO, self, other)

    def __pow__(self, other: Operand) -> Tracer:
        return elementwise(ew.POWER, self, other)

    def __and__(self, other: Tracer) -> Tracer:
        return elementwise(ew.AND, self, other)

    def __or__(self, other: Tracer) -> Tracer:
        return elementwise(ew.OR, self, other)

    def __lt__(self, other: Operand) -> Tracer:
        return elementwise(ew.LESS, self, other)

    def __le__(self, other: Operand) -> Tracer:
        return elementwise(ew.LESS_EQUAL, self, other)

    def __gt__(self, other: Operand) -> Tracer:
        return elementwise(ew.LESS, other, self)

    def __ge__(self, other: Operand) -> Tracer:
        return elementwise(ew.LESS_EQUAL, other, self)

    def equals(self, other: Operand) -> Tracer:
        return elementwise(ew.EQUAL, self, other)

    def is_nan(self) -> Tracer:
        return self.apply(ew.NOT_EQUAL, self)


Operand: TypeAlias = Tracer | float | Expr


def elementwise(op: ew.Elementwise, *operands: Operand) -> Tracer:
    """At least one operand is a tracer."""
    first, *rest = _broadcast_together(_as_terms(operands))
    return first.apply(op, *rest)


def where(condition: Tracer, a: Operand, b: Operand) -> Tracer:
    """At least one of `a` and `b` is a tracer."""
    condition, *choices = _broadcast_together([condition, *_as_terms([a, b])])
    return condition.apply(ew.Select(), *choices)


def maximum(a: Tracer, b: Operand) -> Tracer:
    return elementwise(ew.MAXIMUM, a, b)


def minimum(a: Tracer, b: Operand) -> Tracer:
    return elementwise(ew.MINIMUM, a, b)


def clip(x: Tracer, low: Operand, high: Operand) -> Tracer:
    return minimum(maximum(x, low), high)


def _as_terms(operands: Sequence[Operand]) -> list[Tracer]:
    model = next(operand for operand in operands if isinstance(operand, Tracer))
    return [model.like(operand) for operand in operands]


def _broadcast_together(terms: Sequence[Tracer]) -> list[Tracer]:
    shape = broadcast_shapes(terms[0].assumptions, *(term.shape for term in terms))
    return [term.broadcast(shape) for term in terms]
