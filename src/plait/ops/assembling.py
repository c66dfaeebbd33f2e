"""Pad, concatenate and gather: primitives that pick each element by its position or by an index."""

from collections.abc import Sequence

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.sizes import Size, total
from plait.ir.types import Array, DType, TensorType
from plait.records import dataclass

OUT_OF_RANGE = "index {} is out of range for an axis of length {}"


@dataclass(frozen=True)
class Pad(Op):
    """Surrounds the first input with the second, which is a scalar. No amount is negative."""

    pattern = Pattern.REINDEX
    amounts: tuple[tuple[Size, Size], ...]  # before and after, for each axis

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, fill = inputs
        require(fill == x.with_shape(()), f"cannot pad {x} with {fill}")
        require(len(self.amounts) == x.rank, f"padding {x} takes amounts for {x.rank} axes")
        axes = zip(x.shape, self.amounts, strict=True)
        return x.with_shape(tuple(before + size + after for size, (before, after) in axes))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        amounts = [(resolve(before), resolve(after)) for before, after in self.amounts]
        return np.pad(inputs[0], amounts, constant_values=inputs[1]) if amounts else inputs[0]

    def repeats_input(self, place: int, inputs: Sequence[TensorType]) -> bool:
        return place == 1


@dataclass(frozen=True)
class Concat(Op):
    pattern = Pattern.REINDEX
    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        others = {x.with_shape(x.shape[: self.axis] + x.shape[self.axis + 1 :]) for x in inputs}
        if len(others) != 1 or not all(0 <= self.axis < x.rank for x in inputs):
            require(False, f"cannot join {list(inputs)} along axis {self.axis}")
        shape = list(inputs[0].shape)
        shape[self.axis] = total(x.shape[self.axis] for x in inputs)
        return inputs[0].with_shape(tuple(shape))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Gather(Op):
    """NumPy's `take`. A negative index counts from the end; one out of range raises IndexError."""

    pattern = Pattern.REINDEX
    can_fail = True
    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, indices = inputs
        _require_indexable(x, indices, self.axis)
        return x.with_shape(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        x, indices = inputs
        _check_range(indices, x.shape[self.axis])
        return np.asarray(x[(slice(None),) * self.axis + (indices,)])

    def repeats_input(self, place: int, inputs: Sequence[TensorType]) -> bool:
        return place == 0 or inputs[0].rank > 1


@dataclass(frozen=True)
class GatherElements(Op):
    """NumPy's `take_along_axis`, for inputs whose other axes are equal. Indices as in `Gather`."""

    pattern = Pattern.REINDEX
    can_fail = True
    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        x, indices = inputs
        _require_indexable(x, indices, self.axis)
        others = {t.shape[: self.axis] + t.shape[self.axis + 1 :] for t in inputs}
        require(x.rank == indices.rank and len(others) == 1, f"cannot index {x} with {indices}")
        return x.with_shape(indices.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        x, indices = inputs
        _check_range(indices, x.shape[self.axis])
        return np.take_along_axis(x, indices, self.axis)

    def repeats_input(self, place: int, inputs: Sequence[TensorType]) -> bool:
        return place == 0


def _require_indexable(x: TensorType, indices: TensorType, axis: int) -> None:
    require(0 <= axis < x.rank, f"{x} has no axis {axis}")
    require(indices.dtype is DType.INT64, f"indices must be int64, not {indices.dtype}")


def _check_range(indices: Array, length: int) -> None:
    outside = indices[(indices < -length) | (indices >= length)]
    if outside.size:
        raise IndexError(OUT_OF_RANGE.format(outside[0], length))
