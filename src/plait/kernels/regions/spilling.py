"""Writes a `RaiseWith`: its values go to the runtime as bytes, and then the call fails.

The bytes of some values are a header of 8-byte cells, and then their contents in order:

    scalar    one cell                  no contents
    tensor    a cell for each length    its elements
    list      a cell for its length     the bytes of each item

`runtime/failures.py` reads them.
"""

from collections.abc import Sequence
from typing import cast

from plait.ir.compound import ListType, Type
from plait.ir.graph import Node
from plait.ir.scopes import types_of
from plait.ir.types import TensorType
from plait.kernels.loops.code import INDEX, Code, Operand
from plait.kernels.loops.flow import BYTES
from plait.kernels.regions.frame import CELL_BYTES, Header, ServiceField, StackFrame
from plait.kernels.regions.ownership import Ownership
from plait.kernels.regions.values import Boxed, Held, Record, Tensor, bytes_of, in_memory, lanes_of
from plait.ops.effects import RaiseWith


def write_raise_with(h: Ownership, node: Node, op: RaiseWith) -> None:
    frame, values = h.frame, node.inputs[1:]
    _spill(frame, list(map(h.borrow, values)), types_of(values))
    (number,) = frame.serve(ServiceField.KEEP_SPILLED, results=[INDEX])
    frame.fail(op.kind, node.origin, op.template, number)


def _spill(frame: StackFrame, values: Sequence[Held], types: Sequence[Type]) -> None:
    b, pairs = frame.builder, list(zip(values, types, strict=True))
    header = [cell for value, type in pairs for cell in _header(frame, value, type)]
    frame.serve(ServiceField.SPILL, b.bitcast(frame.table(header), BYTES), len(header) * CELL_BYTES)
    for value, type in pairs:
        if isinstance(type, ListType):
            record = Record(frame, [type.item])
            with b.loop(0, _header(frame, value, type)[0]) as position:
                item = record.load(record.at(cast(Boxed, value).object, position))
                _spill(frame, item, [type.item])
        elif isinstance(type, TensorType) and type.rank:
            stored = in_memory(frame, value)
            frame.serve(ServiceField.SPILL, stored.data, bytes_of(frame, stored.shape, type.dtype))


def _header(frame: StackFrame, value: Held, type: Type) -> Sequence[Operand]:
    if isinstance(type, ListType):
        bytes = frame.read(cast(Boxed, value).object, Header.BYTES)
        return [frame.builder.apply(Code.DIVIDE, bytes, Record(frame, [type.item]).bytes)]
    assert isinstance(type, TensorType)
    return cast(Tensor, value).shape or [lanes_of(frame, value, type)]
