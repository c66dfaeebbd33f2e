"""Strided layouts: where the elements of a view lie in their storage.

A layout says so twice. Its offset and strides serve writes. Its path, the view ops that lead from
the storage's contents to it, serves reads, because those ops fuse. Strides may be symbolic, so it
also has weights: numbers that are ordered as the strides are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from operator import mul

from plait.frontends.calls.memory_order import Order, Weights, common_order, inverse
from plait.ir.indexing import reshape_groups
from plait.ir.sizes import Size, product, total
from plait.ir.types import Shape
from plait.ops.views import Broadcast, Reshape, Slice, Transpose, View, Window
from plait.records import dataclass


def packed_strides(shape: Shape) -> Shape:
    """Those of C order."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def _spread(places: Sequence[float]) -> Weights:
    """Weights with room between them for those of stepped slices. A 0 stays one."""
    return tuple(place and 1024.0**place for place in places)


@dataclass(frozen=True)
class Layout:
    """The shape, strides and offset of a view, with the view ops that produce it."""

    shape: Shape
    strides: Shape  # in elements, as is the offset
    offset: Size
    weights: Weights = field(compare=False)
    path: tuple[View, ...] | None = None  # None if no view ops describe it

    @staticmethod
    def whole(shape: Shape, order: Order = ()) -> Layout:
        """Of a storage of this shape, whose axes are those of the array in `order`."""
        layout = Layout(shape, packed_strides(shape), 0, _spread(range(len(shape), 0, -1)), ())
        return layout.transposed(inverse(order))

    @property
    def long_weights(self) -> Weights:
        """With a 0 for each axis of length 1, whose stride says nothing."""
        return tuple(x * (size != 1) for size, x in zip(self.shape, self.weights, strict=True))

    @property
    def order(self) -> Order:
        return common_order([self.long_weights], len(self.shape))

    def weighted(self, places: Sequence[float]) -> Layout:
        """The same, with the weights of an argument."""
        weights = _spread(places or range(len(self.shape), 0, -1))
        return Layout(self.shape, self.strides, self.offset, weights, self.path)

    def transposed(self, permutation: Sequence[int]) -> Layout:
        if list(permutation) == sorted(permutation):
            return self
        shape = tuple(self.shape[axis] for axis in permutation)
        strides = tuple(self.strides[axis] for axis in permutation)
        weights = tuple(self.weights[axis] for axis in permutation)
        return self._then(Transpose(tuple(permutation)), shape, strides, self.offset, weights)

    def sliced(self, starts: Shape, shape: Shape, steps: Shape) -> Layout:
        """The caller knows that every element is in range."""
        if shape == self.shape and all(step == 1 for step in steps):
            return self
        offset = self.offset + total(a * b for a, b in zip(starts, self.strides, strict=True))
        strides = tuple(a * b for a, b in zip(steps, self.strides, strict=True))
        known = tuple(step for step in steps if isinstance(step, int))
        op = Slice(starts, shape, known) if len(known) == len(steps) else None
        factors = (2 - 1 / abs(step) if isinstance(step, int) and step else 1 for step in steps)
        return self._then(op, shape, strides, offset, tuple(map(mul, self.weights, factors)))

    def picked(self, position: int) -> Layout:
        """Indexes the last axis."""
        *outer, _ = self.shape
        one = self.sliced((*[0] * len(outer), position), (*outer, 1), (1,) * len(self.shape))
        shape = tuple(outer)
        return one._then(Reshape(shape), shape, one.strides[:-1], one.offset, one.weights[:-1])

    def broadcast(self, shape: Shape) -> Layout:
        """The ranks are equal, and only axes of length 1 grow."""
        axes = zip(self.shape, shape, self.strides, strict=True)
        strides = tuple(stride if old == new else 0 for old, new, stride in axes)
        weights = tuple(x * (stride != 0) for x, stride in zip(self.weights, strides, strict=True))
        return self._then(Broadcast(shape), shape, strides, self.offset, weights)

    def windowed(self, axis: int, size: Size) -> Layout:
        """`axis` counts the places of a sliding window, which lies along a new last axis."""
        shape = (*self.shape[:axis], self.shape[axis] - size + 1, *self.shape[axis + 1 :], size)
        op = Window((axis,), (size,), (1,), (1,)) if isinstance(size, int) else None
        strides, weights = (*self.strides, self.strides[axis]), (*self.weights, self.weights[axis])
        layout = self._then(op, shape, strides, self.offset, weights)
        return layout._then(Reshape(shape), shape, strides, self.offset, weights)

    def reshaped(self, shape: Shape) -> Layout | None:
        """None unless strides are known to describe it. The element counts are equal."""
        if shape == self.shape:
            return self
        strides: list[Size] = []
        keys: list[tuple[float, int]] = []  # which compare as the strides do
        for old, new in reshape_groups(self.shape, shape):
            axes = zip(self.shape[old], self.strides[old], strict=True)
            long = [(size, stride) for size, stride in axes if size != 1]
            unit = long[-1][1] if long else 1
            expected = packed_strides(tuple(size for size, _ in long))
            if any(stride != unit * n for (_, stride), n in zip(long, expected, strict=True)):
                return None
            strides += (unit * n for n in packed_strides(shape[new]))
            weight = min(filter(None, self.long_weights[old]), default=0) if long else 1
            keys += (
                (weight, sum(n != 1 for n in shape[new][k + 1 :])) for k in range(len(shape[new]))
            )
        places = [key[0] and 1 + sorted(keys).index(key) for key in keys]
        return self._then(Reshape(shape), shape, tuple(strides), self.offset, _spread(places))

    def _then(
        self, op: View | None, shape: Shape, strides: Shape, offset: Size, weights: Weights
    ) -> Layout:
        path = None if op is None or self.path is None else (*self.path, op)
        return Layout(shape, strides, offset, weights, path)
