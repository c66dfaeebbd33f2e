"""Privatises an array that a parallel loop only adds to: each block of trips gets its own copy.

The first block has the array itself. The others start from zeros, and are added to it in order.
"""

from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.regions.counted import Trips
from plait.kernels.regions.frame import Header, ServiceField
from plait.kernels.regions.values import typed
from plait.runtime.plan import ALIGNMENT
from plait.transforms.loops.costs import TICKS_PER_CYCLE

_MAX_COPIES = 16
_MAX_BYTES = 1 << 20
_CYCLES_PER_ELEMENT = 8
"""A block must have this much work for each element of its copy."""


class Histogram:
    """The private copies of one array."""

    def __init__(self, trips: Trips, position: int) -> None:
        self._frame, self._builder = trips.frame, trips.frame.builder
        b, dtype = self._builder, trips.op.body.parameters[position].dtype
        data, self._bytes = trips.extent(position)
        self.data = typed(self._frame, data, dtype)
        self._elements = b.apply(Code.DIVIDE, self._bytes, dtype.bytes)
        self._stride = b.add(self._elements, 2 * ALIGNMENT)  # so that no two share a cache line

    def fewest_trips(self, count: Operand, ticks: Operand) -> Operand:
        """The fewest trips for a block, out of `count` that take `ticks` each."""
        b, frame = self._builder, self._frame
        work = b.multiply(self._elements, _CYCLES_PER_ELEMENT * TICKS_PER_CYCLE)
        share = b.add(b.apply(Code.DIVIDE, count, _MAX_COPIES), 1)
        fewest = b.apply(Code.MAXIMUM, share, b.apply(Code.DIVIDE, work, ticks))
        is_limited = b.less(0, frame.read(frame.services, ServiceField.HAS_MEMORY_LIMIT))
        return b.select(b.any_of([is_limited, b.less(_MAX_BYTES, self._bytes)]), count, fewest)

    def open(self, blocks: Operand) -> None:
        b, dtype = self._builder, self.data.type.dtype
        elements = b.multiply(b.subtract(blocks, 1), self._stride)
        self._object = self._frame.allocate(b.multiply(elements, dtype.bytes))
        self._copies = self._frame.read(self._object, Header.DATA, self.data.type)
        with b.loop(0, elements) as n:
            b.store(
                b.offset(self._copies, n), immediate(-0.0 if dtype.is_float else 0, Type(dtype))
            )

    def of_block(self, block: Operand) -> Operand:
        b = self._builder
        copy = b.offset(self._copies, b.multiply(b.subtract(block, 1), self._stride))
        return b.select(b.less(0, block), copy, self.data)

    def close(self, blocks: Operand) -> None:
        b = self._builder
        with b.loop(1, blocks) as block, b.loop(0, self._elements) as n:
            total, part = b.offset(self.data, n), b.offset(self.of_block(block), n)
            b.store(total, b.add(b.load(total), b.load(part)))
        self._frame.release(self._object)
