"""Views: primitives whose every element is an element of their one input, found by arithmetic."""

from abc import abstractmethod
from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.indexing import Index, flatten, reshape_groups, unflatten
from plait.ir.sizes import Size, maximum, product
from plait.ir.types import Array, DType, Shape, TensorType
from plait.records import dataclass


class View(Op):
    """An op that only remaps indices, so that fusion can fold it into a load."""

    @abstractmethod
    def source_index(self, index: Index, source: Shape) -> Index:
        """Where, in an input of shape `source`, the output's element at `index` is."""


@dataclass(frozen=True)
class Reshape(View):
    """The same elements in C order. Whoever emits one guards that the counts are equal."""

    pattern = Pattern.RESHAPE
    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        excess = inputs[0].elements - product(self.shape)
        if isinstance(excess, int) and excess:
            require(False, f"cannot reshape {inputs[0]} to {list(self.shape)}")
        return inputs[0].with_shape(self.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return inputs[0].reshape([resolve(size) for size in self.shape])

    def source_index(self, index: Index, source: Shape) -> Index:
        result: list[Size] = []
        for old, new in reshape_groups(source, self.shape):
            result += unflatten(flatten(index[new], self.shape[new]), source[old])
        return tuple(result)


@dataclass(frozen=True)
class Broadcast(View):
    """Repeats axes of length 1. The rank does not change."""

    pattern = Pattern.BROADCAST
    shape: Shape

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        if x.rank != len(self.shape) or any(
            old not in (1, new) for old, new in zip(x.shape, self.shape, strict=True)
        ):
            require(False, f"cannot broadcast {x} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.broadcast_to(inputs[0], [resolve(size) for size in self.shape])

    def source_index(self, index: Index, source: Shape) -> Index:
        return tuple(0 if size == 1 else i for i, size in zip(index, source, strict=True))


@dataclass(frozen=True)
class Transpose(View):
    """Axis `i` of the output is axis `permutation[i]` of the input."""

    pattern = Pattern.REINDEX
    permutation: tuple[int, ...]

    @property
    def inverse(self) -> "Transpose":
        axes = range(len(self.permutation))
        return Transpose(tuple(sorted(axes, key=self.permutation.__getitem__)))

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        if sorted(self.permutation) != list(range(x.rank)):
            require(False, f"{list(self.permutation)} does not permute the axes of {x}")
        return x.with_shape(tuple(x.shape[axis] for axis in self.permutation))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return inputs[0].transpose(self.permutation)

    def source_index(self, index: Index, source: Shape) -> Index:
        return tuple(index[axis] for axis in self.inverse.permutation)


@dataclass(frozen=True)
class Slice(View):
    """A strided slice. Element `i` of an axis is the input's `start + i * step`.

    That must be in range.
    """

    pattern = Pattern.REINDEX
    starts: tuple[Size, ...]
    shape: Shape
    steps: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        ranks = {len(self.starts), len(self.shape), len(self.steps), inputs[0].rank}
        require(len(ranks) == 1, "a slice needs a start, a length and a step for each axis")
        return inputs[0].with_shape(self.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        starts = zip(self.starts, self.steps, strict=True)
        onward = tuple(slice(resolve(start), None, step) for start, step in starts)
        ends = tuple(slice(resolve(size)) for size in self.shape)
        return inputs[0][onward][ends] if ends else inputs[0]

    def source_index(self, index: Index, source: Shape) -> Index:
        return tuple(s + i * d for i, s, d in zip(index, self.starts, self.steps, strict=True))


@dataclass(frozen=True)
class Window(View):
    """Sliding windows. Each of `axes` counts positions, and gains a trailing axis for the window.

    Pooling is a `Reduce` over the trailing axes.
    """

    pattern = Pattern.REINDEX
    axes: tuple[int, ...]
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        shape = list(inputs[0].shape)
        for axis, *window in zip(self.axes, self.sizes, self.strides, self.dilations, strict=True):
            shape[axis] = window_count(shape[axis], *window)
        return inputs[0].with_shape((*shape, *self.sizes))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        (x,) = inputs
        shape = [resolve(size) for size in self.infer([TensorType.of(x)]).shape]
        strides = list(x.strides)
        for axis, stride, dilation in zip(self.axes, self.strides, self.dilations, strict=True):
            strides[axis] *= stride
            strides.append(x.strides[axis] * dilation)
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)

    def repeats_input(self, place: int, inputs: Sequence[TensorType]) -> bool:
        windows = zip(self.sizes, self.strides, self.dilations, strict=True)
        return any((size - 1) * dilation >= stride for size, stride, dilation in windows)

    def source_index(self, index: Index, source: Shape) -> Index:
        result = list(index[: len(source)])
        for n, offset in enumerate(index[len(source) :]):
            result[self.axes[n]] = (
                result[self.axes[n]] * self.strides[n] + offset * self.dilations[n]
            )
        return tuple(result)


def window_count(length: Size, size: Size, stride: int, dilation: int) -> Size:
    """How many whole windows fit."""
    return maximum((length - (size - 1) * dilation - 1) // stride + 1, 0)


@dataclass(frozen=True)
class Unpack(View):
    """A view of a packed operand of a matmul or convolution, in its original shape. See `pack`.

    The first `leading` axes of the weight, whose shape is `shape`, count matrices. A matrix's
    columns are the last axis, in `groups` equal parts. Each part is stored as panels of `width`
    columns, padded with zeros: `[matrices, groups, panels, rows, width]`. For a dot product of
    narrow integers, each run of `interleave` rows is stored as one, a column at a time. If it
    `widens`, the panels hold 16-bit floats and the view is float32.
    """

    pattern = Pattern.VIRTUAL
    shape: tuple[int, ...]
    groups: int
    width: int
    leading: int = 0
    interleave: int = 1
    widens: bool = False

    @property
    def columns(self) -> int:
        return self.shape[-1] // self.groups

    @property
    def packed_shape(self) -> tuple[int, ...]:
        matrices, rows = prod(self.shape[: self.leading]), prod(self.shape[self.leading : -1])
        panels = ceil(self.columns / self.width)
        return matrices, self.groups, panels, rows // self.interleave, self.width * self.interleave

    def pack(self, weight: Array, packed: Array) -> None:
        runs = (*self.shape[:-2], self.shape[-2] // self.interleave)
        weight = weight.reshape(*runs, self.interleave, -1)
        for group in range(self.groups):
            for panel, start in enumerate(range(0, self.columns, self.width)):
                count = min(self.width, self.columns - start)
                first = group * self.columns + start
                target = packed[:, group, panel].reshape(*runs, self.width, -1).swapaxes(-1, -2)
                target[..., :count] = weight[..., first : first + count]
                target[..., count:] = 0

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        require(inputs[0].shape == self.packed_shape, "the input is not packed in this way")
        return TensorType(DType.FLOAT32 if self.widens else inputs[0].dtype, self.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        apart = inputs[0].reshape(*inputs[0].shape[:-1], self.width, self.interleave)
        padded = apart.transpose(0, 3, 5, 1, 2, 4).reshape(
            -1, self.groups, apart.shape[2] * self.width
        )
        weight = padded[..., : self.columns].reshape(self.shape)
        return weight.astype(np.float32) if self.widens else weight

    def source_index(self, index: Index, source: Shape) -> Index:
        matrix = flatten(index[: self.leading], self.shape[: self.leading])
        row = flatten(index[self.leading : -1], self.shape[self.leading : -1])
        group, column = unflatten(index[-1], (self.groups, self.columns))
        place = column % self.width * self.interleave + row % self.interleave
        return matrix, group, column // self.width, row // self.interleave, place
