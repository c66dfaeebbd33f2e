"""Dynamic slices and updates, scatter, KV-cache append, and the positions of a mask's Trues.

A window of a tensor is the elements at `offset + sum(index * strides)` in its C order, where the
offset is a rank-0 int64 input. A window that has elements outside the tensor raises IndexError,
and then nothing is written.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from plait.ir.compound import INTEGER
from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.sizes import Size
from plait.ir.types import Array, DType, Shape, TensorType
from plait.ops.elementwise import Elementwise
from plait.records import dataclass

OUTSIDE = "element {} is outside an array of {} elements"


@dataclass(frozen=True)
class DynamicSlice(Op):
    """`(x, offset)` gives a strided window of `x`, at an offset that is known only at run time."""

    pattern = Pattern.OPAQUE
    can_fail = True
    shape: Shape
    strides: tuple[Size, ...]

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, offset = inputs
        require(offset == INTEGER and len(self.shape) == len(self.strides), "not a window")
        return x.with_shape(self.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        x, offset = inputs
        shape, strides = list(map(resolve, self.shape)), list(map(resolve, self.strides))
        return np.asarray(x.reshape(-1)[window(int(offset), shape, strides, x.size)])


class Overwrite(Op):
    """A functional update. `(x, patch, where)` gives `x` with a part changed.

    It runs in place if nothing else needs `x`.
    """

    pattern = Pattern.OPAQUE
    can_fail = True

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        result = np.array(inputs[0], order="C")
        self.overwrite(result, inputs[1], inputs[2], resolve)
        return result

    @abstractmethod
    def overwrite(self, x: Array, patch: Array, where: Array, resolve: Resolve) -> None: ...


@dataclass(frozen=True)
class DynamicUpdateSlice(Overwrite):
    """`(x, patch, offset)` replaces a window, whose elements must be distinct."""

    strides: tuple[Size, ...]

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, patch, offset = inputs
        require(offset == INTEGER and patch.rank == len(self.strides), "not a window")
        require(patch.dtype is x.dtype, f"cannot write {patch} into {x}")
        return x

    def overwrite(self, x: Array, patch: Array, where: Array, resolve: Resolve) -> None:
        strides = list(map(resolve, self.strides))
        x.reshape(-1)[window(int(where), patch.shape, strides, x.size)] = patch


@dataclass(frozen=True)
class Scatter(Overwrite):
    """`(x, patch, offsets)` writes each row of a matrix at its own offset, one after the other.

    With a `combiner`, it writes `combiner(old, new)`. Two rows coincide or do not overlap.
    """

    combiner: Elementwise | None = None

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, patch, offsets = inputs
        require(patch.dtype is x.dtype and patch.rank == 2, f"cannot write {patch} into {x}")
        require(offsets == TensorType(DType.INT64, patch.shape[:1]), "each row needs one offset")
        require(not self.combiner or self.combiner.infer([x, x]) == x, "not a combiner")
        return x

    def overwrite(self, x: Array, patch: Array, where: Array, resolve: Resolve) -> None:
        flat, width = x.reshape(-1), patch.shape[1]
        for offset in where[(where < 0) | (where > x.size - width)]:
            window(int(offset), [width], [1], x.size)
        places = where[:, None] + np.arange(width)
        if self.combiner is None:
            flat[places.ravel()] = patch.ravel()
        elif isinstance(function := self.combiner.reference, np.ufunc):
            function.at(flat, places, patch)
        else:
            for place, row in zip(places, patch, strict=True):
                flat[place] = self.combiner.evaluate([flat[place], row], resolve)


@dataclass(frozen=True)
class CacheAppend(Op):
    """A KV-cache append. `(past, new, starts)` extends a `[batch, head, token, feature]` tensor.

    Each row of the batch gets its first `start` tokens of the past, then the new ones, then zeros.
    Whoever emits it makes sure that those and the whole past fit in `length`. No device sees it:
    `transforms/cache_appends.py` expands it into ordinary ops.
    """

    pattern = Pattern.OPAQUE
    axis = 2
    length: Size

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        past, new, starts = inputs
        require(past.rank == new.rank == 4, f"cannot extend {past} with {new}")
        types = {x.with_shape((*x.shape[:2], self.length, x.shape[3])) for x in (past, new)}
        require(len(types) == 1, f"cannot extend {past} with {new}")
        require(starts == TensorType(DType.INT64, new.shape[:1]), "each row needs one start")
        return types.pop()

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        past, new, starts = inputs
        result = np.pad(past, [(0, 0), (0, 0), (0, resolve(self.length) - past.shape[2]), (0, 0)])
        for row, start in enumerate(starts):
            result[row, :, start:] = 0
            result[row, :, start : start + new.shape[2]] = new[row]
        return result


@dataclass(frozen=True)
class TrueIndices(Op):
    """The positions at which a vector of bools is True. Whoever emits it counts them first."""

    pattern = Pattern.OPAQUE
    count: Size

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (mask,) = inputs
        require(mask.dtype is DType.BOOL and mask.rank == 1, f"{mask} is not a vector of bools")
        return TensorType(DType.INT64, (self.count,))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.flatnonzero(inputs[0]).astype(np.int64)


def window(offset: int, shape: Sequence[int], strides: Sequence[int], length: int) -> Array:
    """The positions of a window's elements."""
    if 0 in shape:
        return np.zeros(shape, np.int64)
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    for end in (sum(min(r, 0) for r in reaches), sum(max(r, 0) for r in reaches)):
        if not 0 <= offset + end < length:
            raise IndexError(OUTSIDE.format(offset + end, length))
    steps = (i * stride for i, stride in zip(np.indices(shape), strides, strict=True))
    return np.asarray(sum(steps, offset), np.int64)
