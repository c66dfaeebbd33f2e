"""Tuples, optionals and lists within a super-kernel."""

from typing import cast

from plait.ir.compound import ListType
from plait.ir.graph import Node
from plait.ir.types import DType, TensorType
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Operand
from plait.kernels.loops.flow import FALSE, TRUE
from plait.kernels.regions.frame import OBJECT, Header, ServiceField
from plait.kernels.regions.ownership import Ownership
from plait.kernels.regions.values import (
    Boxed,
    Held,
    Record,
    Small,
    Stored,
    Tensor,
    blanks,
    bytes_of,
    drop,
    erased,
    field_types,
    from_fields,
    new_tensor,
    share,
    to_fields,
    typed,
)
from plait.ops import containers as ops
from plait.runtime.failures import NO_CONTENT, NOTHING_TO_JOIN, UNEQUAL_ITEMS
from plait.runtime.plan import FailureKind


def write_container(h: Ownership, node: Node) -> list[Held]:
    frame, inputs = h.frame, node.inputs
    match node.op:
        case ops.MakeTuple():
            return [tuple(map(h.take, inputs))]
        case ops.Untuple():
            return list(cast(tuple[Held, ...], h.take(inputs[0])))
        case ops.MakeOptional(content):
            held = h.take(inputs[0]) if inputs else blanks(frame, [erased(content)])[0]
            return [(Small(TRUE if inputs else FALSE, ()), held)]
        case ops.IsPresent():
            return [cast(tuple[Held, Held], h.borrow(inputs[0]))[0]]
        case ops.Content():
            is_present, held = cast(tuple[Small, Held], h.take(inputs[0]))
            with h.builder.when(h.builder.negate(is_present.lanes), rarely=True):
                frame.fail(FailureKind.VALUE, node.origin, NO_CONTENT)
            return [held]
        case ops.MakeList(item):
            record = Record(frame, [item])
            object = record.allocate(len(inputs))
            for position, value in enumerate(inputs):
                record.store(record.at(object, position), [h.take(value)])
            return [Boxed(object)]
    return [_List(h, node).write()]


def checked_position(
    h: Ownership, node: Node, given: Operand, length: Operand, text: str, may_be_end: bool = False
) -> Operand:
    """Bounds-checks the index `given`, and wraps it if it is negative."""
    b = h.builder
    position = b.select(b.less(given, 0), b.add(given, length), given)
    unsigned = (b.convert(x, DType.UINT64) for x in (length, position))
    with b.when(b.apply(Code.LESS if may_be_end else Code.LESS_EQUAL, *unsigned), rarely=True):
        h.frame.fail(FailureKind.INDEX, node.origin, text, given, length)
    return position


class _List:
    """An op whose first input is a list."""

    def __init__(self, h: Ownership, node: Node) -> None:
        self.h, self.frame, self.builder, self.node = h, h.frame, h.builder, node
        self.item = cast(ListType, node.inputs[0].any_type).item
        self.record = Record(h.frame, [self.item])
        self.object = cast(Boxed, h.borrow(node.inputs[0])).object
        self.bytes = h.frame.read(self.object, Header.BYTES)
        self.length = h.builder.apply(Code.DIVIDE, self.bytes, self.record.bytes)

    def write(self) -> Held:
        match self.node.op:
            case ops.ListLength():
                return Small(self.length, ())
            case ops.ListItem():
                return share(self.frame, self._load(self._position()))
            case ops.ListInsert():
                return self._insert()
            case ops.ListErase():
                return self._erase()
            case ops.ListJoin() as op:
                return self._join_or_default(op)
        raise AssertionError(f"a super-kernel cannot hold {self.node.op}")

    def _position(self, may_be_end: bool = False) -> Operand:
        given, text = self.h.lanes(self.node.inputs[-1]), ops.NO_SUCH_POSITION
        return checked_position(self.h, self.node, given, self.length, text, may_be_end)

    def _load(self, position: Operand | int) -> Held:
        return self.record.load(self.record.at(self.object, position))[0]

    def _resize(self, items: int) -> None:
        """`items` more than it had at first. From here on, nothing else holds the list."""
        bytes = self.builder.add(self.bytes, items * self.record.bytes)
        (self.object,) = self.frame.serve(ServiceField.RESIZE, self.object, bytes, results=[OBJECT])

    def _move_tail(self, source: Operand, target: Operand) -> None:
        bytes = self.builder.multiply(self.builder.subtract(self.length, source), self.record.bytes)
        places = (self.record.at(self.object, position) for position in (target, source))
        self.frame.serve(ServiceField.MOVE, *places, bytes)

    def _insert(self) -> Held:
        old, item, *where = self.node.inputs
        position = self._position(may_be_end=True) if where else self.length
        self.h.take(old)
        self._resize(1)
        if where:
            self._move_tail(position, self.builder.add(position, 1))
        self.record.store(self.record.at(self.object, position), [self.h.take(item)])
        return Boxed(self.object)

    def _erase(self) -> Held:
        position = self._position()
        self.h.take(self.node.inputs[0])
        self._resize(0)
        drop(self.frame, self._load(position))
        self._move_tail(self.builder.add(position, 1), position)
        self._resize(-1)
        return Boxed(self.object)

    def _join_or_default(self, op: ops.ListJoin) -> Held:
        b, frame, types = self.builder, self.frame, [self.node.output.type]
        variables = [b.declare(type) for type in field_types(types)]
        with b.when(b.apply(Code.EQUAL, self.length, 0)):
            if default := self.node.inputs[1:]:
                kept = share(frame, self.h.borrow(default[0]))
                b.set_all(variables, to_fields(frame, [kept], types))
            else:
                frame.fail(FailureKind.VALUE, self.node.origin, NOTHING_TO_JOIN)
        with b.otherwise():
            b.set_all(variables, to_fields(frame, [self._join(op)], types))
        return from_fields(map(b.get, variables), types)[0]

    def _join(self, op: ops.ListJoin) -> Stored:
        """The result has rows, one for each index before `axis`. Each item has a part of each."""
        b, frame, dtype = self.builder, self.frame, cast(TensorType, self.item).dtype
        shape = self._joined_shape(op)
        joined = new_tensor(frame, self.h.sizes.bytes(shape, dtype.bytes), shape)
        row_bytes = bytes_of(frame, shape[op.axis :], dtype)
        rows = b.select(b.less(0, row_bytes), bytes_of(frame, shape[: op.axis], DType.UINT8), 0)
        cursor = b.variable(joined.data)
        with b.loop(0, self.length) as position:
            item, start = cast(Tensor, self._load(position)), b.get(cursor)
            part = bytes_of(frame, item.shape[op.axis :], dtype)
            if isinstance(item, Small):
                b.store(typed(frame, start, dtype), item.lanes)
            else:
                with b.loop(0, rows) as row:
                    target = b.offset(start, b.multiply(row, row_bytes))
                    frame.serve(
                        ServiceField.MOVE, target, b.offset(item.data, b.multiply(row, part)), part
                    )
            b.set(cursor, b.offset(start, part))
        return joined

    def _joined_shape(self, op: ops.ListJoin) -> list[Operand]:
        b, first = self.builder, cast(Tensor, self._load(0)).shape
        along = b.variable(immediate(0, INDEX))
        with b.loop(0, self.length) as position:
            shape = cast(Tensor, self._load(position)).shape
            for axis, pair in enumerate(zip(first, shape, strict=True)):
                if op.stacks or axis != op.axis:
                    with b.when(b.apply(Code.NOT_EQUAL, *pair), rarely=True):
                        origin = self.node.origin
                        self.frame.fail(FailureKind.VALUE, origin, UNEQUAL_ITEMS, position, axis)
            total, more = b.get(along), 1 if op.stacks else shape[op.axis]
            with b.when(b.apply(Code.ADD_OVERFLOWS, total, more), rarely=True):
                self.frame.stop(ServiceField.REFUSE_SIZE, 0)
            b.set(along, b.add(total, more))
        return [*first[: op.axis], b.get(along), *first[op.axis + (not op.stacks) :]]
