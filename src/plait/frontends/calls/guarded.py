"""Guarded values: what a front end sees of a call's arguments and a function's captures."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from plait.frontends.calls.memory_order import Order, Weights, common_order
from plait.ir.sizes import Size
from plait.ir.types import Shape
from plait.ops.composites.tracer import Tracer
from plait.records import dataclass
from plait.runtime.calls import Step

if TYPE_CHECKING:
    from plait.frontends.calls.packing import Schema


@dataclass(frozen=True)
class SourcePath:
    """The access path to an object, such as `args[0].weights`.

    Equal paths lead to the same object in every variant.
    """

    parent: SourcePath | None
    step: Step
    key: Hashable  # an index, a key or a name; for a holder, its id
    name: str = field(compare=False)  # as the user would write it


@dataclass(frozen=True, eq=False)
class Fixed:
    """A value that is the same in every call, or an int that is a symbolic `Size`."""

    value: Any
    place: SourcePath


@dataclass(frozen=True, eq=False)
class GuardedNumber:
    """A Python or NumPy scalar. `term` has rank 0, or holds the two parts of a complex number."""

    type: type
    term: Tracer
    place: SourcePath


@dataclass(frozen=True, eq=False)
class GuardedArray:
    """An array input, passed as a ref. A complex array's ref is real, with a last axis of 2.

    With no `strides`, the ref has just this array's elements, with its axes in `order`. Otherwise
    the array is a window of a flat ref, which the arrays that overlap it share. The offset and the
    strides count elements of `dtype`.
    """

    dtype: np.dtype[Any]
    shape: Shape
    ref: Tracer
    offset: Size
    strides: tuple[Size, ...] | None
    place: SourcePath
    weights: Weights = ()  # with none, calls may differ in its memory order

    @property
    def order(self) -> Order:
        return common_order([self.weights], len(self.shape))


@dataclass(frozen=True, eq=False)
class GuardedEncoded:
    """An array or a scalar of times or of records. The input is `plain`, its ticks or its words."""

    type: type
    dtype: np.dtype[Any]
    plain: Guarded
    place: SourcePath


@dataclass(frozen=True, eq=False)
class GuardedContainer:
    """A tuple, a named tuple, a list or a dict. Only a dict has keys."""

    type: type
    keys: tuple[Hashable, ...]
    items: tuple[Guarded, ...]
    place: SourcePath


@dataclass(frozen=True, eq=False)
class PackedContainer:
    """A container that is passed as columns (`packing.py`). Each pool is a list of its rows."""

    type: type
    schemas: tuple[Schema, ...]
    columns: tuple[Tracer, ...]
    pools: tuple[GuardedInstance, ...]
    place: SourcePath


@dataclass(frozen=True, eq=False)
class GuardedInstance:
    """Any other object, guarded by its type, and a function also by its code and globals.

    `value` is only this call's. To depend on more of it, go through the `GuardBuilder`.
    """

    value: Any
    place: SourcePath


Guarded: TypeAlias = (
    Fixed
    | GuardedNumber
    | GuardedArray
    | GuardedEncoded
    | GuardedContainer
    | PackedContainer
    | GuardedInstance
)
