"""Tracks which elements of a cotangent are unused, so that a NaN among those spoils nothing.

An element is unused if the result does not depend on it by the program's structure: `where`, an
index, a maximum or a later write has left it out. That is not the same as a cotangent that happens
to be zero, whose product with an infinite slope must stay NaN.

Along elementwise ops, a mask travels beside the cotangent, and is applied once at the end. A value
that is used in full has no mask, and costs nothing. Through memory and control flow, a cotangent
travels in **stored form**: -0.0 where it is unused, and +0.0 where it is used and zero. Moving and
adding keep that form, since -0.0 is the identity of addition.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer, where
from plait.records import dataclass

UNUSED = -0.0

_BITS = {2: DType.INT16, 4: DType.INT32, 8: DType.INT64}


def unused(like: Tracer) -> Tracer:
    """A cotangent in stored form, of which no element is used."""
    return like.like(UNUSED).broadcast(like.shape)


def is_used(stored: Tracer) -> Tracer:
    size = stored.dtype.bytes
    return ~stored.bitcast(_BITS[size]).equals(-(1 << 8 * size - 1))


@dataclass(frozen=True)
class Cotangent:
    """A cotangent that knows which of its elements are used: by a mask, or in stored form."""

    term: Tracer
    mask: Tracer | None = None  # the used elements, unless all are or `term` is in stored form
    is_stored: bool = False  # whether `term` is in stored form
    is_dense: bool = False  # for a stored one: whether all its elements are known to be used
    is_clean: bool = False  # for a masked one: whether `term` is zero outside the mask already

    @property
    def is_whole(self) -> bool:
        """Whether every element is used."""
        return self.is_dense if self.is_stored else self.mask is None

    def used(self) -> Tracer | None:
        """None stands for all the elements."""
        return is_used(self.term) if self.is_stored and not self.is_dense else self.mask

    def plain(self) -> Tracer:
        """With zeros, of either sign, where it is unused."""
        return self.term if self.mask is None or self.is_clean else where(self.mask, self.term, 0)

    def stored(self) -> Tracer:
        if self.is_stored:
            return self.term
        term = self.term + 0.0  # which turns -0.0 into 0.0
        return term if self.mask is None else where(self.mask, term, UNUSED)

    def moved(self, move: Callable[[Tracer], Tracer]) -> Cotangent:
        """`move` takes each element of its result from its argument."""
        return replace(self, term=move(self.term), mask=self.mask and move(self.mask))

    def __add__(self, other: Cotangent) -> Cotangent:
        """Of two tensors of one type."""
        is_whole = self.is_whole or other.is_whole
        if any(x.is_stored and not x.is_dense for x in (self, other)):
            return Cotangent(self.stored() + other.stored(), is_stored=True, is_dense=is_whole)
        if not (self.mask and other.mask):
            return Cotangent(self.plain() + other.plain())
        if self.mask.value is other.mask.value:
            is_clean = self.is_clean and other.is_clean
            return Cotangent(self.term + other.term, self.mask, is_clean=is_clean)
        return Cotangent(self.plain() + other.plain(), self.mask | other.mask, is_clean=True)


def both(a: Tracer | None, b: Tracer | None) -> Tracer | None:
    """The elements that are in two masks."""
    return a & b if a and b else a or b
