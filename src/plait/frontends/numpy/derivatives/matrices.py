"""The notation that derivative rules are written in: stacks of real or complex matrices."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from plait.frontends.numpy import complexes
from plait.frontends.numpy.functions.products import matmul
from plait.frontends.numpy.tensors import TracedTensor, filled
from plait.frontends.numpy.ufuncs import apply
from plait.ir.sizes import Size
from plait.ir.types import Shape
from plait.ops.composites.indexing import diagonal_numbers
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.tracer import Tracer, where
from plait.records import dataclass


@dataclass(frozen=True, eq=False)
class Matrix:
    """A stack of matrices, vectors or scalars. Operators broadcast and promote as NumPy's do."""

    tensor: TracedTensor

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def is_complex(self) -> bool:
        return self.tensor.imaginary is not None

    @property
    def real(self) -> Matrix:
        return Matrix(TracedTensor(self.tensor.real))

    @property
    def conjugate(self) -> Matrix:
        return Matrix(complexes.conjugate(self.tensor)) if self.is_complex else self

    @property
    def T(self) -> Matrix:
        rank = self.tensor.ndim
        return Matrix(self.tensor.transpose([*range(rank - 2), rank - 1, rank - 2]))

    @property
    def H(self) -> Matrix:
        return self.T.conjugate

    @property
    def row(self) -> Matrix:
        """A vector as a matrix."""
        return Matrix(self.tensor.reshape((*self.shape[:-1], 1, self.shape[-1])))

    def sum(self, *axes: int) -> Matrix:
        """Keeps the axes, with length 1."""
        return Matrix(self.tensor.map(lambda x: reduce_sum(x, x.axes(axes))))

    def first(self, count: Size, axis: int) -> Matrix:
        return Matrix(self.tensor.narrow(axis % self.tensor.ndim, 0, count))

    def only(self, mask: Tracer) -> Matrix:
        """With zeros elsewhere."""
        return Matrix(self.tensor.map(lambda x: where(mask, x, 0)))

    def lower(self, diagonal: int = 0) -> Matrix:
        return self.only(diagonal_numbers(self.tensor.real) <= diagonal)

    def upper(self, diagonal: int = 0) -> Matrix:
        return self.only(diagonal_numbers(self.tensor.real) >= diagonal)

    @property
    def diagonal(self) -> Matrix:
        """As a matrix of this shape."""
        return self.only(diagonal_numbers(self.tensor.real).equals(0))

    @property
    def off_diagonal(self) -> Matrix:
        return self.only(~diagonal_numbers(self.tensor.real).equals(0))

    @property
    def identity(self) -> Matrix:
        x = self.tensor.real
        return Matrix(TracedTensor(diagonal_numbers(x).equals(0).cast(x.dtype)))

    @property
    def zeros(self) -> Matrix:
        return Matrix(self.tensor.map(lambda x: filled(x, 0)))

    def __matmul__(self, other: Matrix) -> Matrix:
        return Matrix(matmul(self.tensor.trace, self.tensor, other.tensor))

    def __neg__(self) -> Matrix:
        return Matrix(self.tensor.map(Tracer.__neg__))

    def __add__(self, other: _Operand) -> Matrix:
        return _applied(np.add, self, other)

    def __sub__(self, other: _Operand) -> Matrix:
        return _applied(np.subtract, self, other)

    def __mul__(self, other: _Operand) -> Matrix:
        return _applied(np.multiply, self, other)

    @property
    def reciprocal(self) -> Matrix:
        """A linear map multiplies by this. A complex division would branch on its tangent."""
        return _applied(np.reciprocal, self)


_Operand: TypeAlias = Matrix | float


def _applied(ufunc: np.ufunc, first: Matrix, *rest: _Operand) -> Matrix:
    others = (x.tensor if isinstance(x, Matrix) else x for x in rest)
    return Matrix(apply(first.tensor.trace, ufunc, first.tensor, *others))
