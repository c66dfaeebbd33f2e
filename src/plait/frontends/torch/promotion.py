"""PyTorch's type promotion, for the operators whose result does not show it."""

from functools import reduce

from plait.frontends.torch.registry import Scalar
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer

_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}


def result_type(*operands: Scalar) -> DType:
    """Tensors with axes decide, then those of rank 0, then numbers.

    A later group counts only if it is of a higher category: bool, then integer, then float.
    """
    tensors = [x for x in operands if isinstance(x, Tracer)]
    groups = (
        [x.dtype for x in tensors if x.rank],
        [x.dtype for x in tensors if not x.rank],
        [_of_number(x) for x in operands if not isinstance(x, Tracer)],
    )
    dtypes = (reduce(_promoted, group) for group in groups if group)
    return max(dtypes, key=lambda dtype: _CATEGORIES[dtype.kind])


def _of_number(x: Scalar) -> DType:
    if isinstance(x, bool):
        return DType.BOOL
    return DType.FLOAT32 if isinstance(x, float) else DType.INT64


def _promoted(a: DType, b: DType) -> DType:
    if a is b or _CATEGORIES[a.kind] != _CATEGORIES[b.kind]:
        return max(a, b, key=lambda dtype: _CATEGORIES[dtype.kind])
    if a.bytes == b.bytes:
        return DType.FLOAT32 if a.is_float else DType.INT16
    return max(a, b, key=lambda dtype: dtype.bytes)
