"""Primitives with no inputs."""

import os
from collections.abc import Sequence

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, Value, require
from plait.ir.sizes import Size, product
from plait.ir.types import Array, DType, TensorType
from plait.records import dataclass

_COMPARED_BY_CONTENT = 4096
"""Constants up to this many bytes are equal when their bits are. Larger ones: their memory."""


class Constant(Op):
    """A tensor known at compile time. The array may have any strides, and is never written."""

    pattern = Pattern.VIRTUAL
    __match_args__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array
        is_small = array.nbytes <= _COMPARED_BY_CONTENT
        content = array.tobytes() if is_small else (array.ctypes.data, array.strides)
        self._key = (array.dtype, array.shape, content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Constant({self.array.ravel().tolist() if self.array.size <= 8 else '...'})"

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        return TensorType.of(self.array)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return self.array


def constant_of(value: Value) -> Array | None:
    return value.op.array if isinstance(value.op, Constant) else None


@dataclass(frozen=True)
class SizeValues(Op):
    """An int64 tensor whose elements, in C order, are sizes."""

    pattern = Pattern.VIRTUAL
    values: tuple[Size, ...]
    shape: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        require(product(self.shape) == len(self.values), "the values do not fill the shape")
        return TensorType(DType.INT64, self.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.array([resolve(value) for value in self.values], np.int64).reshape(self.shape)


@dataclass(frozen=True)
class Iota(Op):
    """The int64 vector 0, 1, ..., length - 1."""

    pattern = Pattern.VIRTUAL
    length: Size

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        return TensorType(DType.INT64, (self.length,))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.arange(resolve(self.length), dtype=np.int64)


@dataclass(frozen=True)
class Entropy(Op):
    """A uint64 from the system's entropy. It appears only in the kernel of an `effects.Draw`."""

    pattern = Pattern.OPAQUE
    is_repeatable = False

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        return TensorType(DType.UINT64, ())

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.frombuffer(os.urandom(8), np.uint64).reshape(())
