"""Element types and tensor types. `compound.py` has the other types."""

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from plait.ir.limits import MAX_AXES, MAX_ELEMENTS
from plait.ir.sizes import Expr, Size, product
from plait.records import dataclass

Shape: TypeAlias = tuple[Size, ...]
Array: TypeAlias = NDArray[Any]

IN_REGISTERS = 16
"""A super-kernel keeps a tensor of so many elements in registers, and any larger one in memory."""


class DType(Enum):
    """An element type. Those after float64 come from ml_dtypes.

    All of those but bfloat16 are narrow: an element takes a byte, and can only be moved, selected
    and bit-cast. `composites.encodings` converts them.
    """

    BOOL = "bool"
    INT8 = "int8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    FLOAT64 = "float64"
    BFLOAT16 = "bfloat16"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz"
    FLOAT8_E8M0FNU = "float8_e8m0fnu"
    FLOAT6_E2M3FN = "float6_e2m3fn"
    FLOAT6_E3M2FN = "float6_e3m2fn"
    FLOAT4_E2M1FN = "float4_e2m1fn"
    INT4 = "int4"
    UINT4 = "uint4"
    INT2 = "int2"
    UINT2 = "uint2"

    def __init__(self, name: str) -> None:
        self.numpy: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name, name))
        self.bytes = self.numpy.itemsize
        self.is_standard = not hasattr(ml_dtypes, name)  # whether NumPy has it by itself
        # NumPy's letter (b, i, u or f), or n for narrow.
        self.kind = self.numpy.kind if self.is_standard else "f" if self.bytes == 2 else "n"
        self.is_narrow = self.kind == "n"
        self.is_half = self.kind == "f" and self.bytes == 2  # computed in float32
        self.is_float = self.kind == "f"
        self.is_integer = self.kind in "iu"
        self.is_signed = self.kind == "i"

    @staticmethod
    def of(dtype: DTypeLike) -> "DType":
        """Raises ValueError for a NumPy dtype that has no counterpart."""
        return _counterpart(np.dtype(dtype))

    def __repr__(self) -> str:
        return str(self._value_)

    __str__ = __repr__
    __hash__ = object.__hash__  # Enum's is written in Python


@lru_cache(maxsize=256)  # NumPy works out a dtype's name in Python
def _counterpart(dtype: np.dtype[Any]) -> DType:
    return DType(dtype.name)


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape

    @staticmethod
    def of(array: Array) -> "TensorType":
        return TensorType(DType.of(array.dtype), array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def elements(self) -> Size:
        return product(self.shape)

    @property
    def bytes(self) -> Size:
        return self.elements * self.dtype.bytes

    def with_shape(self, shape: Shape) -> "TensorType":
        return TensorType(self.dtype, shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def describe_excess(shape: Sequence[object]) -> str | None:
    """Says which limit a shape exceeds, if any. As in NumPy, a size of 0 excuses no other size."""
    if len(shape) > MAX_AXES:
        return f"{len(shape)} axes, and the limit is {MAX_AXES}"
    elements = 1
    for size in shape:
        if isinstance(size, int):
            if size < 0:
                return f"the negative size {size}"
            elements *= size or 1
        elif isinstance(size, Expr):  # it counts as if its symbols were 1
            elements *= max(sum([coefficient for _, coefficient in size.terms]), 1)
    if elements > MAX_ELEMENTS:
        return f"the shape {list(shape)}, and the limit is 2**56 elements"
    return None
