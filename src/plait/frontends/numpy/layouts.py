"""Where the elements of a view lie in their storage.

A layout says so twice. Its offset and strides serve writes. Its path, the view ops that lead from
the storage's contents to it, serves reads, because those ops fuse.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from plait.ir.indexing import reshape_groups
from plait.ir.sizes import Size, product, total
from plait.ir.types import Shape
from plait.ops.views import Broadcast, Reshape, Slice, Transpose, View, Window


def packed_strides(shape: Shape) -> Shape:
    """Those of C order."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Layout:
    shape: Shape
    strides: Shape  # in elements, as is the offset
    offset: Size = 0
    path: tuple[View, ...] | None = None  # None if no view ops describe it

    @staticmethod
    def whole(shape: Shape) -> Layout:
        return Layout(shape, packed_strides(shape), 0, ())

    def may_be_transposed(self) -> bool:
        """Whether its axes may lie in memory in another order than that of C."""
        axes = zip(self.shape, self.strides, strict=True)
        steps = [stride for size, stride in axes if size != 1 and stride != 0]
        if len(known := [abs(x) for x in steps if isinstance(x, int)]) == len(steps):
            return known != sorted(known, reverse=True)
        return self.path is None or any(isinstance(op, Transpose | Window) for op in self.path)

    def transposed(self, permutation: Sequence[int]) -> Layout:
        if list(permutation) == sorted(permutation):
            return self
        shape = tuple(self.shape[axis] for axis in permutation)
        strides = tuple(self.strides[axis] for axis in permutation)
        return self._then(Transpose(tuple(permutation)), shape, strides, self.offset)

    def sliced(self, starts: Shape, shape: Shape, steps: Shape) -> Layout:
        """The caller knows that every element is in range."""
        if shape == self.shape and all(step == 1 for step in steps):
            return self
        offset = self.offset + total(a * b for a, b in zip(starts, self.strides, strict=True))
        strides = tuple(a * b for a, b in zip(steps, self.strides, strict=True))
        known = tuple(step for step in steps if isinstance(step, int))
        op = Slice(starts, shape, known) if len(known) == len(steps) else None
        return self._then(op, shape, strides, offset)

    def picked(self, position: int) -> Layout:
        """Indexes the last axis."""
        *outer, _ = self.shape
        one = self.sliced((*[0] * len(outer), position), (*outer, 1), (1,) * len(self.shape))
        return one._then(Reshape(tuple(outer)), tuple(outer), one.strides[:-1], one.offset)

    def broadcast(self, shape: Shape) -> Layout:
        """The ranks are equal, and only axes of length 1 grow."""
        axes = zip(self.shape, shape, self.strides, strict=True)
        strides = tuple(stride if old == new else 0 for old, new, stride in axes)
        return self._then(Broadcast(shape), shape, strides, self.offset)

    def windowed(self, axis: int, size: Size) -> Layout:
        """`axis` counts the places of a sliding window, which lies along a new last axis."""
        shape = (*self.shape[:axis], self.shape[axis] - size + 1, *self.shape[axis + 1 :], size)
        op = Window((axis,), (size,), (1,), (1,)) if isinstance(size, int) else None
        layout = self._then(op, shape, (*self.strides, self.strides[axis]), self.offset)
        return layout._then(Reshape(shape), shape, layout.strides, self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """None unless strides are known to describe it. The element counts are equal."""
        if shape == self.shape:
            return self
        strides: list[Size] = []
        for old, new in reshape_groups(self.shape, shape):
            axes = zip(self.shape[old], self.strides[old], strict=True)
            long = [(size, stride) for size, stride in axes if size != 1]
            unit = long[-1][1] if long else 1
            expected = packed_strides(tuple(size for size, _ in long))
            if any(stride != unit * n for (_, stride), n in zip(long, expected, strict=True)):
                return None
            strides += (unit * n for n in packed_strides(shape[new]))
        return self._then(Reshape(shape), shape, tuple(strides), self.offset)

    def _then(self, op: View | None, shape: Shape, strides: Shape, offset: Size) -> Layout:
        path = None if op is None or self.path is None else (*self.path, op)
        return Layout(shape, strides, offset, path)
