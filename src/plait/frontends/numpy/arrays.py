"""Traced arrays: mutable views of storages, which alias as NumPy's do."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.memory_order import Order
from plait.frontends.numpy.layouts import Layout, packed_strides
from plait.frontends.numpy.storages import AccessKind, Storage, alias_info
from plait.frontends.numpy.tensors import NumpyType, TracedTensor
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Dynamic
from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, product
from plait.ir.types import IN_REGISTERS, Shape
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import Write
from plait.ops.updates import DynamicSlice
from plait.records import dataclass


@dataclass(frozen=True)
class Plane:
    """A strided view of one storage: a real array, or one part of a complex one."""

    storage: Storage
    layout: Layout

    @staticmethod
    def whole(storage: Storage, order: Order = ()) -> Plane:
        return Plane(storage, Layout.whole(storage.shape, order))

    @property
    def is_plain(self) -> bool:
        """Whether its elements are the storage's own. Those of a record's field may not be."""
        return True

    @property
    def words(self) -> int:
        """How many of the storage's elements each of its own takes."""
        return 1

    def view(self, change: Callable[[Layout], Layout]) -> Plane:
        return Plane(self.storage, change(self.layout))

    def stores(self, patch: Tracer) -> list[tuple[Plane, Tracer]]:
        """The writes to plain planes that put `patch` in this one."""
        return [(self, patch)]

    def read(self, access: AccessKind = AccessKind.READ) -> Tracer:
        layout, contents = self.layout, self.storage.load(access)
        if layout.path is None or (layout.path and self._is_better_taken()):
            return contents.apply(DynamicSlice(layout.shape, layout.strides), self.offset())
        return reduce(Tracer.apply, layout.path, contents)

    def write(self, patch: Tracer) -> None:
        order = self.layout.order
        strides = self.layout.transposed(order).strides
        self.storage.change(Write(strides), patch.transpose(order), self.offset())

    def offset(self) -> Tracer:
        return self.storage.trace.sizes([self.layout.offset], ())

    def _is_better_taken(self) -> bool:
        """In a loop, a small `DynamicSlice` is a plain load, while a `Slice` needs a kernel."""
        trace, count = self.storage.trace, product(self.layout.shape)
        if not isinstance(count, int) or not 0 < count <= IN_REGISTERS:
            return False
        stored = product(self.storage.shape)
        is_in_memory = not isinstance(stored, int) or stored > IN_REGISTERS
        is_nested = len(trace.regions) > 1
        return not isinstance(self.layout.offset, int) or (is_in_memory and is_nested)


@dataclass(frozen=True, eq=False)
class Array(Dynamic):
    """An `np.ndarray` during tracing. It has one plane, or two if it is complex."""

    dtype: NumpyType
    planes: tuple[Plane, ...]
    is_writeable: bool = True
    leaves_writeable: bool = False  # whether NumPy allows the writes that are refused here
    kind: type = np.ndarray  # or a random generator, whose state it holds

    @staticmethod
    def holding(tensor: TracedTensor, order: Order = ()) -> Array:
        """A new array, in C order unless another is given."""
        storages = Storage.for_planes((tensor.transpose(order) if order else tensor).planes)
        return Array(tensor.dtype, tuple(Plane.whole(storage, order) for storage in storages))

    @property
    def trace(self) -> Trace:
        return self.planes[0].storage.trace

    @property
    def python_type(self) -> type:
        return self.kind

    @property
    def form(self) -> Hashable:
        """The memory order is a part of it only where the program has shown that it matters."""
        is_told_apart = ("orders", self.unordered_form) in alias_info(self.trace).hints
        return (self.unordered_form, self.order) if is_told_apart else self.unordered_form

    @property
    def unordered_form(self) -> Hashable:
        return self.dtype, self.ndim, self.kind, self.is_writeable, self.leaves_writeable

    @property
    def order(self) -> Order:
        return self.planes[0].layout.order

    @property
    def is_in_c_order(self) -> bool:
        """It may have gaps."""
        return self.order == tuple(range(self.ndim))

    @property
    def shape(self) -> Shape:
        return self.planes[0].layout.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def is_interleaved(self) -> bool:
        """Whether it is complex and lies as NumPy keeps it, with both parts in one storage."""
        return len(self.planes) == 2 and self.planes[0].storage is self.planes[1].storage

    @property
    def is_packed(self) -> bool:
        """Whether it is known to be in C order, with no gaps."""
        unit, layout = (1 + self.is_interleaved) * self.planes[0].words, self.planes[0].layout
        if len(self.planes) == 1 and self.planes[0].storage.twin:
            return self.size == 1  # in NumPy the other part lies between its elements
        axes = zip(self.shape, layout.strides, packed_strides(self.shape), strict=True)
        return all(size == 1 or stride == unit * packed for size, stride, packed in axes)

    @property
    def is_fortran(self) -> bool:
        """Whether it is known to be in Fortran order with no gaps, and not also in C order."""
        return not self.is_packed and self.transposed(range(self.ndim)[::-1]).is_packed

    def __str__(self) -> str:
        return f"{self.dtype}{self.trace.assumptions.show(self.shape)}"

    def view(self, change: Callable[[Layout], Layout]) -> Array:
        return replace(self, planes=tuple(plane.view(change) for plane in self.planes))

    def transposed(self, permutation: Sequence[int]) -> Array:
        return self.view(lambda layout: layout.transposed(permutation))

    def reshaped(self, shape: Shape) -> Array:
        """For axes of length 1 that come or go, or an array that is packed."""
        return self.reshaped_view(shape) or Array.holding(self.read().reshape(shape))

    def reshaped_view(self, shape: Shape) -> Array | None:
        """None unless strides are known to describe it. The element counts are equal."""
        if not all(plane.layout.reshaped(shape) for plane in self.planes):
            return None
        return self.view(lambda layout: layout.reshaped(shape) or layout)

    def read(self, access: AccessKind = AccessKind.READ) -> TracedTensor:
        return TracedTensor(*(plane.read(access) for plane in self.planes))

    def write(self, tensor: TracedTensor) -> None:
        """`tensor` is cast, and broadcast as in an assignment."""
        self.require_writeable()
        patch = assigned(tensor.astype(self.dtype), self.shape)
        for plane, term in zip(self.planes, patch.planes, strict=True):
            plane.write(term)

    def require_writeable(self) -> None:
        if self.leaves_writeable and not self.is_writeable:
            raise CompileError("compiled code cannot write to this array. Write to a `.copy()`.")
        if not self.is_writeable:
            raise ValueError("assignment destination is read-only")


def arrays_in(values: object) -> list[Array]:
    """Also those in tuples and lists."""
    if isinstance(values, tuple | list):
        return [array for value in values for array in arrays_in(value)]
    return [values] if isinstance(values, Array) else []


def assigned(tensor: TracedTensor, shape: Shape) -> TracedTensor:
    """Broadcasts a value to the shape of its target. It may have more axes, of length 1."""
    assumptions, extra = tensor.trace.assumptions, max(tensor.ndim - len(shape), 0)
    try:
        if extra:
            tensor = tensor.map(lambda x: x.conform((1,) * extra + x.shape[extra:]))
        return tensor.reshape(tensor.shape[extra:]).broadcast(shape)
    except ShapeError:
        shapes = map(assumptions.show, (tensor.shape, shape))
        raise ShapeError("could not broadcast the shape {} into {}".format(*shapes)) from None
