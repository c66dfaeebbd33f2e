"""Writes a call into Python. The runtime gets one table, of the arguments and then the results.

Each has these cells: its dtype, its rank, the address of its elements, and its lengths. For a
result, the address is that of the object that the runtime makes, and a length of -1 is any. The
runtime fills both in. native/flow/host_calls.cpp is the other side.
"""

from plait.ir.graph import Node
from plait.ir.sizes import symbols_of
from plait.ir.types import TensorType
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Operand
from plait.kernels.loops.flow import BYTES, TRUE
from plait.kernels.regions.frame import OBJECT, Header, ServiceField
from plait.kernels.regions.ownership import Ownership
from plait.kernels.regions.values import Held, Stored, drop, in_memory, is_small, lanes_of, small
from plait.ops.effects import PythonCall
from plait.runtime.flow import Part, PartKind

_HEAD = 3


def write_python_call(h: Ownership, node: Node, op: PythonCall) -> list[Held]:
    frame, arguments, types = h.frame, node.inputs[1:], [x.type for x in node.outputs[1:]]
    cells: list[Operand] = []
    for value in arguments:
        stored = in_memory(frame, h.borrow(value))
        cells += (*_head(value.type), stored.data, *stored.shape)
    starts = []
    for type in types:
        starts.append(len(cells))
        cells += (*_head(type), immediate(0, INDEX))
        for size in type.shape:
            is_known = all(symbol in h.sizes.symbols for symbol in symbols_of(size))
            cells.append(h.sizes.exact(size) if is_known else immediate(-1, INDEX))
    table, hosts = frame.table(cells), frame.unit.hosts
    part = Part(PartKind.LAUNCH, frame.part, (node.origin.text,), "host call", "host")
    function, counts = hosts.setdefault(op.name, len(hosts)), (len(arguments), len(types))
    frame.serve(ServiceField.CALL_HOST, function, table, *counts, frame.unit.add_part(part))
    results: list[Held] = []
    for start, type in zip(starts, types, strict=True):
        object = frame.read(table, start + _HEAD - 1, OBJECT)
        shape = tuple(
            immediate(size, INDEX)
            if isinstance(size, int)
            else frame.read(table, start + _HEAD + n)
            for n, size in enumerate(type.shape)
        )
        results.append(Stored(object, frame.read(object, Header.DATA, BYTES), TRUE, shape))
    for n, type in enumerate(types):
        if is_small(type):
            held, results[n] = results[n], small(lanes_of(frame, results[n], type), type)
            drop(frame, held)
    return [(), *results]


def _head(type: TensorType) -> tuple[Operand, Operand]:
    dtype = type.dtype.numpy
    return immediate(ord(dtype.kind) << 8 | dtype.itemsize, INDEX), immediate(type.rank, INDEX)
