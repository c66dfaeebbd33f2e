"""The representation of values in a super-kernel, and their flattening to registers.

    small tensor        its elements, as the lanes of one register
    other tensor, ref   object, data, whether it is known to be the object's only holder, lengths
    list                an object whose items are records
    function            code, and an object that is one record of its bound arguments
    optional            whether it is present, and the content or a blank
    tuple, token        the items

Values cross a branch, a loop or a call in that form. The sizes inside a list, an optional or a
function's type are only claims, so there every tensor with an axis is in memory, whatever its size.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias, cast

from plait.ir import compound
from plait.ir.compound import ANY, FLAG, map_sizes
from plait.ir.types import IN_REGISTERS, DType, TensorType
from plait.kernels.loops.builder import immediate, known
from plait.kernels.loops.code import INDEX, Operand, Type
from plait.kernels.loops.flow import BOOL, BYTES, FALSE, TRUE
from plait.kernels.regions.frame import CELL_BYTES, OBJECT, Header, ServiceField, StackFrame
from plait.records import dataclass


@dataclass(frozen=True)
class Small:
    """A small tensor, held in the lanes of one vector."""

    lanes: Operand
    shape: tuple[Operand, ...]


@dataclass
class Stored:
    """A tensor or a ref in memory, with the reference-counted object that owns it."""

    object: Operand
    data: Operand
    is_sole: Operand  # known unique, so updates skip the count; sharing clears it
    shape: tuple[Operand, ...]

    def borrowed(self, outsider: Operand, data: Operand, shape: tuple[Operand, ...]) -> Stored:
        """The same tensor, for another function, which counts no reference to it."""
        return Stored(outsider, data, FALSE, shape)


@dataclass
class Pinned(Stored):
    """A tensor that an independent loop updates. It is never copied, so it stays where it is."""

    def borrowed(self, outsider: Operand, data: Operand, shape: tuple[Operand, ...]) -> Stored:
        return Pinned(outsider, data, self.is_sole, shape)


@dataclass(frozen=True)
class Boxed:
    """A reference-counted heap object: a list, or a closure's record."""

    object: Operand


Tensor: TypeAlias = Small | Stored
Held: TypeAlias = "Tensor | Boxed | tuple[Held, ...]"


def is_small(type: compound.Type) -> bool:
    if not isinstance(type, TensorType) or not all(isinstance(n, int) for n in type.shape):
        return False
    return 0 < cast(int, type.elements) <= IN_REGISTERS


def small(lanes: Operand, type: TensorType) -> Small:
    return Small(lanes, tuple(immediate(cast(int, size), INDEX) for size in type.shape))


def erased(type: compound.Type) -> compound.Type:
    return map_sizes(type, lambda _: ANY)


# Ownership


def share(frame: StackFrame, value: Held) -> Held:
    """Retains a value, and gives the new reference."""
    match value:
        case Pinned():
            return replace(value, is_sole=FALSE)
        case Stored():
            frame.retain(value.object)
            value.is_sole = FALSE
            return replace(value)
        case Boxed():
            frame.retain(value.object)
        case tuple():
            return tuple(share(frame, part) for part in value)
    return value


def drop(frame: StackFrame, value: Held) -> None:
    if isinstance(value, tuple):
        for part in value:
            drop(frame, part)
    elif not isinstance(value, Small):
        frame.release(value.object)


def fork(value: Held) -> Held:
    """The same reference with its own `is_sole`, for one of several branches to update."""
    if isinstance(value, tuple):
        return tuple(map(fork, value))
    return replace(value)


# Tensors


def typed(frame: StackFrame, data: Operand, dtype: DType) -> Operand:
    return frame.builder.bitcast(data, Type(dtype, pointer=True))


def lanes_of(frame: StackFrame, tensor: Held, type: TensorType) -> Operand:
    if isinstance(tensor, Small):
        return tensor.lanes
    data = typed(frame, cast(Stored, tensor).data, type.dtype)
    return frame.builder.load(data, cast(int, type.elements))


def in_memory(frame: StackFrame, tensor: Held) -> Stored:
    """A small tensor goes onto the stack, so the result must not outlive the current step."""
    if not isinstance(tensor, Small):
        return cast(Stored, tensor)
    type = tensor.lanes.type
    data = frame.local(type.lanes * type.dtype.bytes)
    frame.builder.store(typed(frame, data, type.dtype), tensor.lanes)
    return Stored(frame.outsider, data, TRUE, tensor.shape)


def on_heap(frame: StackFrame, tensor: Held) -> Stored:
    if not isinstance(tensor, Small):
        return cast(Stored, tensor)
    type = tensor.lanes.type
    stored = new_tensor(frame, immediate(type.lanes * type.dtype.bytes, INDEX), tensor.shape)
    frame.builder.store(typed(frame, stored.data, type.dtype), tensor.lanes)
    return stored


def new_tensor(frame: StackFrame, bytes: Operand, shape: Iterable[Operand]) -> Stored:
    object = frame.allocate(bytes)
    return Stored(object, frame.read(object, Header.DATA, BYTES), TRUE, tuple(shape))


def bytes_of(frame: StackFrame, shape: Iterable[Operand], dtype: DType) -> Operand:
    """For a tensor that exists, or a part of one, so nothing can overflow."""
    bytes: Operand = immediate(dtype.bytes, INDEX)
    for length in shape:
        bytes = frame.builder.multiply(bytes, length)
    return bytes


def copy_of(frame: StackFrame, tensor: Stored, dtype: DType) -> Stored:
    bytes = bytes_of(frame, tensor.shape, dtype)
    copy = new_tensor(frame, bytes, tensor.shape)
    frame.serve(ServiceField.MOVE, copy.data, tensor.data, bytes)
    return copy


def copy_on_write(frame: StackFrame, tensor: Stored, dtype: DType) -> Stored:
    """Consumes a reference, and gives one to unshared memory. It copies only if it must."""
    if known(tensor.is_sole):
        return tensor
    assert not isinstance(tensor, Pinned), "a loop still needs what it overwrites"
    b = frame.builder
    object, data = b.variable(tensor.object), b.variable(tensor.data)
    with b.when(b.negate(tensor.is_sole), rarely=True):
        is_shared = b.less(1, frame.read(tensor.object, Header.COUNT))
        with b.when(is_shared):
            copy = copy_of(frame, tensor, dtype)
            frame.release(tensor.object)
            b.set(object, copy.object)
            b.set(data, copy.data)
    return Stored(b.get(object), b.get(data), TRUE, tensor.shape)


def with_pinned(values: Iterable[Held], originals: Iterable[Held]) -> list[Held]:
    """`values` are the originals after a branch or a loop, which cannot have moved a pinned one."""
    kept = [x if isinstance(x, Pinned) else y for x, y in zip(originals, values, strict=True)]
    assert all(known(x.is_sole) for x in kept if isinstance(x, Pinned)), "a pinned tensor is shared"
    return kept


# Values as registers


def field_types(types: Iterable[compound.Type]) -> list[Type]:
    fields: list[Type] = []
    for type in types:
        if isinstance(type, TensorType) and is_small(type):
            fields.append(Type(type.dtype, cast(int, type.elements)))
        elif isinstance(type, TensorType | compound.RefType):
            open_sizes = sum(not isinstance(n, int) for n in compound.carried_shape(type))
            fields += (OBJECT, BYTES, BOOL, *[INDEX] * open_sizes)
        elif isinstance(type, compound.ListType):
            fields.append(OBJECT)
        elif isinstance(type, compound.FunctionType):
            fields += (BYTES, OBJECT)
        else:
            fields += field_types(_parts(type))
    return fields


def to_fields(
    frame: StackFrame, values: Iterable[Held], types: Iterable[compound.Type]
) -> list[Operand]:
    """Consumes the values. `types` may say more or less about their sizes than their own do."""
    fields: list[Operand] = []
    for value, type in zip(values, types, strict=True):
        if isinstance(type, TensorType) and is_small(type):
            fields.append(lanes_of(frame, value, type))
            drop(frame, value)
        elif isinstance(type, TensorType | compound.RefType):
            x = on_heap(frame, value)
            axes = zip(x.shape, compound.carried_shape(type), strict=True)
            lengths = (length for length, size in axes if not isinstance(size, int))
            fields += (x.object, x.data, x.is_sole, *lengths)
        elif isinstance(value, Boxed):
            fields.append(value.object)
        elif isinstance(type, compound.FunctionType):
            code, bound = cast(tuple[Small, Boxed], value)
            fields += (code.lanes, bound.object)
        else:
            fields += to_fields(frame, cast(tuple[Held, ...], value), _parts(type))
    return fields


def from_fields(fields: Iterable[Operand], types: Iterable[compound.Type]) -> list[Held]:
    source = iter(fields)
    return [_from_fields(source, type) for type in types]


def _from_fields(source: Iterator[Operand], type: compound.Type) -> Held:
    if isinstance(type, TensorType) and is_small(type):
        return small(next(source), type)
    if isinstance(type, TensorType | compound.RefType):
        object, data, is_sole = next(source), next(source), next(source)
        sizes = compound.carried_shape(type)
        shape = [immediate(n, INDEX) if isinstance(n, int) else next(source) for n in sizes]
        return Stored(object, data, is_sole, tuple(shape))
    if isinstance(type, compound.ListType):
        return Boxed(next(source))
    if isinstance(type, compound.FunctionType):
        return Small(next(source), ()), Boxed(next(source))
    return tuple(from_fields(source, _parts(type)))


def blanks(frame: StackFrame, types: Sequence[compound.Type]) -> list[Held]:
    """Values that may be shared and dropped, but not read."""
    b = frame.builder
    fields = (
        b.bitcast(frame.outsider, type) if type.pointer else immediate(0, type)
        for type in field_types(types)
    )
    return from_fields(fields, types)


def _parts(type: compound.Type) -> Sequence[compound.Type]:
    if isinstance(type, compound.OptionalType):
        return FLAG, erased(type.content)
    return type.items if isinstance(type, compound.TupleType) else ()


class Record:
    """Values in memory: a cell for each field, and the objects first, for the heap to find."""

    def __init__(self, frame: StackFrame, types: Iterable[compound.Type]) -> None:
        self._frame, self._types = frame, [erased(type) for type in types]
        self._fields = fields = field_types(self._types)
        order = sorted(range(len(fields)), key=lambda n: fields[n] != OBJECT)
        self._cells = [order.index(n) for n in range(len(fields))]
        self.cells = max(len(fields), 1)
        self.bytes = self.cells * CELL_BYTES

    def allocate(self, count: int) -> Operand:
        return self._frame.allocate(count * self.bytes, self.bytes, self._fields.count(OBJECT))

    def at(self, object: Operand, position: Operand | int = 0) -> Operand:
        b = self._frame.builder
        first = self._frame.read(object, Header.DATA, OBJECT)
        return b.offset(first, b.multiply(position, self.cells))

    def store(self, place: Operand, values: Iterable[Held]) -> None:
        """Consumes the values."""
        fields = to_fields(self._frame, values, self._types)
        for cell, field in zip(self._cells, fields, strict=True):
            self._frame.write(place, cell, field)

    def load(self, place: Operand) -> list[Held]:
        """The values are borrowed from the record."""
        cells = zip(self._cells, self._fields, strict=True)
        return from_fields([self._frame.read(place, *cell) for cell in cells], self._types)
