"""Fields of records as ordinary arrays, whose planes put each element together from words."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from plait.frontends.numpy.arrays import Array, Plane
from plait.frontends.numpy.encoded.values import refusal
from plait.frontends.numpy.layouts import Layout
from plait.frontends.numpy.storages import AccessKind
from plait.frontends.numpy.tensors import NumpyType, plane_type
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, elementwise
from plait.records import dataclass


@dataclass(frozen=True)
class FieldPlane(Plane):
    """A plane of `dtype` in a storage of unsigned words. `layout` is that of the first words."""

    dtype: DType
    later: tuple[Layout, ...]  # of each element's other words

    @property
    def words(self) -> int:
        return 1 + len(self.later)

    @property
    def is_plain(self) -> bool:
        return False

    def view(self, change: Callable[[Layout], Layout]) -> Plane:
        return replace(self, layout=change(self.layout), later=tuple(map(change, self.later)))

    def read(self, access: AccessKind = AccessKind.READ) -> Tracer:
        wide = _unsigned(self.dtype.bytes)
        words = ((plane.read(access).cast(wide), shift) for plane, shift in self._each_word())
        bits = reduce(or_, (elementwise(ew.SHIFT_LEFT, x, n) if n else x for x, n in words))
        return bits.cast(DType.BOOL) if self.dtype is DType.BOOL else bits.bitcast(self.dtype)

    def stores(self, patch: Tracer) -> list[tuple[Plane, Tracer]]:
        wide, word = _unsigned(self.dtype.bytes), _unsigned(self.dtype.bytes // self.words)
        bits = patch.cast(wide) if self.dtype is DType.BOOL else patch.bitcast(wide)
        return [
            (plane, (elementwise(ew.SHIFT_RIGHT, bits, shift) if shift else bits).cast(word))
            for plane, shift in self._each_word()
        ]

    def write(self, patch: Tracer) -> None:
        for plane, words in self.stores(patch):
            plane.write(words)

    def _each_word(self) -> list[tuple[Plane, int]]:
        """With the place of its lowest bit in the element."""
        bits = 8 * self.dtype.bytes // self.words
        layouts = (self.layout, *self.later)[:: 1 if sys.byteorder == "little" else -1]
        return [(Plane(self.storage, layout), n * bits) for n, layout in enumerate(layouts)]


def _unsigned(size: int) -> DType:
    return DType.of(np.dtype(f"u{size}"))


def of_words(words: Array, dtype: NumpyType) -> Array:
    """The view in which each row of words, along the last axis, is one number."""
    if not dtype.isnative:
        raise refusal("a field in another byte order")
    part, (plane,) = plane_type(dtype), words.planes
    layouts = [plane.layout.picked(n) for n in range(dtype.itemsize // words.dtype.itemsize)]
    if dtype == words.dtype:
        return replace(words, planes=(Plane(plane.storage, layouts[0]),))
    count = part.bytes // words.dtype.itemsize
    planes = tuple(
        FieldPlane(plane.storage, layouts[n], part, tuple(layouts[n + 1 : n + count]))
        for n in range(0, len(layouts), count)
    )
    return replace(words, dtype=dtype, planes=planes)
