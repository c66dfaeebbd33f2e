"""Ring buffers: the content of a deque."""

from dataclasses import replace
from typing import NamedTuple, cast

from plait.frontends.python.branching import choose
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.joins import as_columns
from plait.frontends.python.objects import Box, Items, new_box, write
from plait.frontends.python.prelude import containers
from plait.frontends.python.tables import stepped
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Size
from plait.ops.composites.tracer import Tracer


class Ring(NamedTuple):
    """The content of a deque: `size` items from `start` on, wrapping around in `buffer`."""

    buffer: Items | StructOfArrays  # its length is 0 or a power of 2
    start: Size
    size: Size
    version: Size  # it counts insertions and removals
    maxlen: Abstract


def empty(maxlen: Abstract, version: Size = 0) -> Ring:
    return Ring(Items(None, ()), 0, 0, version, maxlen)


def holding(items: StructOfArrays, maxlen: Abstract) -> Ring:
    """A ring that can only be read: its buffer lacks the room that its length claims."""
    return Ring(replace(items, count=2**62), 0, items.length, 0, maxlen)


def item_at(trace: Trace, box: Box, position: Size) -> Abstract:
    """Here and below, a position is known to be in range."""
    ring: Ring = trace.load(box)
    return cast(StructOfArrays, ring.buffer).get(_place(trace, ring, position))


def put(trace: Trace, box: Box, position: Size, item: Abstract) -> None:
    ring: Ring = trace.load(box)
    buffer = as_columns(trace, ring.buffer, item).put(_place(trace, ring, position), item)
    write(trace, box, ring._replace(buffer=buffer))


def push(trace: Trace, box: Box, item: Abstract, at_start: bool) -> None:
    ring: Ring = trace.load(box)
    buffer = as_columns(trace, ring.buffer, item)

    def grown() -> StructOfArrays:
        """Twice over, the items lie in order from `start` on, wherever they wrapped around."""
        is_empty = trace.integer(buffer.length).equals(0)
        return cast(StructOfArrays, choose(trace, is_empty, lambda: buffer.appended(item), doubled))

    def doubled() -> Abstract:
        if buffer.is_flat:
            return buffer.doubled()
        trace.call(containers.extend, [items := new_box(trace, list, buffer), items])
        return trace.load(items)

    is_full = trace.integer(ring.size).equals(trace.integer(buffer.length))
    ring = ring._replace(
        buffer=choose(trace, is_full, grown, lambda: buffer),
        size=stepped(trace, ring.size, 1),
        version=stepped(trace, ring.version, 1),
    )
    if at_start:
        ring = ring._replace(start=trace.size(_place(trace, ring, -1), 0))
    write(trace, box, ring)
    put(trace, box, 0 if at_start else ring.size - 1, item)


def drop(trace: Trace, box: Box, at_start: bool) -> None:
    """Removes the first or the last item. The ring must not be empty."""
    ring: Ring = trace.load(box)
    start = trace.size(_place(trace, ring, 1), 0) if at_start else ring.start
    size, version = stepped(trace, ring.size, -1), stepped(trace, ring.version, 1)
    write(trace, box, ring._replace(start=start, size=size, version=version))


def _place(trace: Trace, ring: Ring, position: Size) -> Tracer:
    mask = trace.integer(cast(StructOfArrays, ring.buffer).length) - 1
    return (trace.integer(ring.start) + trace.integer(position)) & mask
