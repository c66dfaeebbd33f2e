"""Traced tensors: immutable values in NumPy's dtypes, such as reading an array gives.

A complex tensor is two real ones. So complex arithmetic needs no kernels of its own, and fuses.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from plait.errors import CompileError
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.trace import Trace
from plait.ir.sizes import Size, product
from plait.ir.types import DType, Shape
from plait.ops.composites import shaping, tracer
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.tracer import Tracer
from plait.records import dataclass

NumpyType: TypeAlias = np.dtype[Any]


class Untranslated(Exception):
    """An entry of the table has no ops for these arguments, so the call goes to the host."""


class UnsupportedDtype(CompileError):
    """No plane holds this dtype. For times and records, `encoded/` may have a rule."""

    dtype: NumpyType


def plane_type(dtype: NumpyType) -> DType:
    """The dtype of an array's elements or, if they are complex, of their two parts."""
    if dtype.kind not in "biufc" or dtype.char in "gG":
        error = UnsupportedDtype(
            f"the dtype {dtype} cannot be compiled. Use bool, an integer type, float16, float32, "
            "float64, complex64 or complex128."
        )
        error.dtype = dtype
        raise error
    return DType.of(np.finfo(dtype).dtype if dtype.kind == "c" else dtype)


@dataclass(frozen=True, eq=False)
class TracedTensor:
    """The elements of an array at one moment: a tracer, or two if they are complex."""

    real: Tracer
    imaginary: Tracer | None = None

    @property
    def trace(self) -> Trace:
        return cast(Trace, self.real.composer)

    @property
    def planes(self) -> tuple[Tracer, ...]:
        return (self.real,) if self.imaginary is None else (self.real, self.imaginary)

    @property
    def dtype(self) -> NumpyType:
        dtype = self.real.dtype.numpy
        return dtype if self.imaginary is None else np.result_type(dtype, np.complex64)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    @property
    def ndim(self) -> int:
        return self.real.rank

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def term(self) -> Tracer:
        """For what is defined on real numbers only."""
        if self.imaginary is not None:
            raise Untranslated("complex numbers")
        return self.real

    def map(self, function: Callable[[Tracer], Tracer]) -> TracedTensor:
        """Applies a function that treats both parts of a complex number alike."""
        return TracedTensor(*map(function, self.planes))

    def astype(self, dtype: DTypeLike) -> TracedTensor:
        dtype = np.dtype(dtype)
        plane = plane_type(dtype)
        if dtype.kind == "b" and self.imaginary is not None:
            return TracedTensor(self.real.cast(plane) | self.imaginary.cast(plane))
        real = self.real.cast(plane)
        if dtype.kind != "c":
            return TracedTensor(real)
        return TracedTensor(real, (self.imaginary or filled(real, 0)).cast(plane))

    def reshape(self, shape: Iterable[Size]) -> TracedTensor:
        """The caller knows that the element counts are equal."""
        shape = tuple(shape)
        return self.map(lambda x: x.reshape(shape))

    def ravel(self) -> TracedTensor:
        return self.reshape([self.size])

    def broadcast(self, shape: Sequence[Size]) -> TracedTensor:
        return self.map(lambda x: x.broadcast(shape))

    def transpose(self, permutation: Iterable[int]) -> TracedTensor:
        permutation = tuple(permutation)
        return self.map(lambda x: x.transpose(permutation))

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> TracedTensor:
        return self.map(lambda x: shaping.narrow(x, axis, start, length, step))

    def interleaved(self) -> Tracer:
        """As in memory: the parts of a complex number lie along a last axis."""
        if self.imaginary is None:
            return self.real
        return shaping.concatenate([x.reshape((*x.shape, 1)) for x in self.planes], self.ndim)

    @staticmethod
    def from_interleaved(term: Tracer, dtype: NumpyType) -> TracedTensor:
        if dtype.kind != "c":
            return TracedTensor(term)
        return TracedTensor(*(shaping.pick(term, term.rank - 1, part) for part in range(2)))


def constant(trace: Trace, value: Any, dtype: DTypeLike | None = None) -> TracedTensor:
    _require_numbers(value)
    with np.errstate(all="ignore"):
        array = evaluated(np.array, value, dtype)
    plane = plane_type(array.dtype)
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    return TracedTensor(*(trace.constant(part, plane) for part in parts))


def _require_numbers(value: Any) -> None:
    """Any other object might convert itself, and differently at the next call."""
    if isinstance(value, tuple | list):
        for item in value:
            _require_numbers(item)
    elif not isinstance(
        value, int | float | complex | str | range | np.generic | np.ndarray | None
    ):
        raise CompileError(f"cannot make an array of a {type(value).__name__} in compiled code")


def filled(like: Tracer, value: float) -> Tracer:
    return like.like(value).broadcast(like.shape)


def planewise(function: Callable[..., Tracer], *tensors: TracedTensor) -> TracedTensor:
    """As `TracedTensor.map`, for several tensors of one dtype."""
    return TracedTensor(*map(function, *(x.planes for x in tensors)))


def broadcast_together(tensors: Sequence[TracedTensor]) -> list[TracedTensor]:
    shape = broadcast_shapes(tensors[0].trace.assumptions, *(x.shape for x in tensors))
    return [x.broadcast(shape) for x in tensors]


def where(condition: Tracer, a: TracedTensor, b: TracedTensor) -> TracedTensor:
    return planewise(lambda x, y: tracer.where(condition, x, y), a, b)


def concatenate(parts: Sequence[TracedTensor], axis: int) -> TracedTensor:
    return planewise(lambda *planes: shaping.concatenate(planes, axis), *parts)


def stack(parts: Sequence[TracedTensor], axis: int) -> TracedTensor:
    parts = [x.map(lambda plane: plane.conform(parts[0].shape)) for x in parts]
    return concatenate([x.map(lambda p: shaping.unsqueeze(p, [axis])) for x in parts], axis)
