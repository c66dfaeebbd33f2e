"""Keeps float32 between the ops of a model whose tensors are float16 or bfloat16.

Each op on such tensors is emitted in float32, followed by a cast to its own dtype. The next op
reads the float32 value, so the cast is dead code unless the rounded bits are needed: as a result,
as the state of a branch or a loop, in a container or a cache, or by a bit cast.

    sqrt(x * x)    becomes    half(sqrt(float32(x) * float32(x)))
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from plait.ir.graph import Op, Pattern, Value
from plait.ir.types import DType
from plait.ops.assembling import Concat
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import Bitcast, Cast, Select
from plait.ops.updates import CacheAppend, DynamicSlice, DynamicUpdateSlice, Scatter


def only_moves(op: Op) -> bool:
    """Whether each element of the op's output is an element of an input."""
    is_reindexing = op.pattern.is_free or op.pattern is Pattern.REINDEX
    return (
        is_reindexing
        or isinstance(op, Select | DynamicSlice | DynamicUpdateSlice)
        or op == Scatter()
    )


def _extends_cache(op: Op, inputs: Sequence[Value]) -> bool:
    """Whether it appends to an input of any length, which a float32 form would copy once more."""
    return (
        isinstance(op, Concat)
        and inputs[0].node is None
        and not isinstance(inputs[0].shape[op.axis], int)
    )


class Halves:
    """The unrounded float32 form of each half-precision value that has been computed."""

    def __init__(self, emit: Callable[..., Value]) -> None:
        """`emit` emits an op as it is."""
        self._emit = emit
        self._unrounded: dict[Value, Value] = {}

    def emit(self, op: Op, inputs: Sequence[Value]) -> Value:
        takes_halves = any(x.dtype.is_half for x in inputs)
        makes_halves = isinstance(op, Cast) and op.dtype.is_half
        if isinstance(op, Bitcast | CacheAppend) or not (takes_halves or makes_halves):
            return self._emit(op, *inputs)
        if only_moves(op):  # an input or a weight moves in its own dtype, which is half the bytes
            result = self._emit(op, *inputs)
            if any(x in self._unrounded for x in inputs) and not _extends_cache(op, inputs):
                self._unrounded[result] = self._emit(op, *map(self._wide, inputs))
            return result
        dtype = op.infer([x.type for x in inputs]).dtype
        if isinstance(op, MatMul | Conv):
            op = replace(op, half=dtype)
        operands = [self._wide(x) for x in inputs]
        exact = operands[0] if isinstance(op, Cast) else self._emit(op, *operands)
        result = self._cast(exact, dtype)
        if dtype.is_half:
            self._unrounded[result] = self._cast(exact, DType.FLOAT32)
        return result

    def round(self, value: Value) -> None:
        """From now on, the readers of `value` get it rounded."""
        self._unrounded.pop(value, None)

    def _wide(self, value: Value) -> Value:
        if not value.dtype.is_half:
            return value
        return self._unrounded.get(value) or self._cast(value, DType.FLOAT32)

    def _cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self._emit(Cast(dtype), value)
