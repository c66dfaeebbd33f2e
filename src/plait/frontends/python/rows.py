"""Pooled lists, for lists that are mutated while a container of run-time length holds them.

Such a container keeps copies of its items, which is fast, but hides a change from an item's other
names. So the lists that one expression makes can live in a **pool** instead. A `Row` is then a
number, which any container can hold, and all its copies are the same list.

    cells = [[] for _ in range(n)]      cells = [0, 1, 2, ...]
    cells[k].append(i)            =>    items[starts[cells[k]] + lengths[cells[k]]] = i

A row that outgrows its room moves to the end. Nothing is freed, so a pool has a limit.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.packing import MAX_POOL_ITEMS
from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.branching import choose
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.joins import JoinKind, PathJoin, as_columns
from plait.frontends.python.objects import Box, Items, Row, write
from plait.frontends.traced.faults import FULL_POOL
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.sizes import Size
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.tracer import Tracer, maximum
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.records import dataclass
from plait.runtime.plan import FailureKind

_LEAST_ROOM = 4


class RowPool(NamedTuple):
    """The storage of all rows from one allocation site. `rooms` are their capacities."""

    starts: Items | StructOfArrays  # for each row
    lengths: Items | StructOfArrays
    rooms: Items | StructOfArrays
    items: Items | StructOfArrays


@dataclass(frozen=True, eq=False)
class _Window(StructOfArrays):
    """A row's items, to be read."""

    start: Tracer

    def get(self, position: Tracer) -> Abstract:
        return super().get(self.start + position)


def new_pool(trace: Trace) -> Box:
    """An empty pool. It is in the initial state, so every loop and function can carry it."""
    trace.initial[pool := Box(RowPool)] = RowPool(*[Items(None, ())] * 4)
    return pool


def adopt(trace: Trace, box: Box, content: Items | StructOfArrays) -> Row:
    """A new row of a pool, with the items of a list."""
    pool: RowPool = trace.load(box)
    items, length = pool.items, trace.integer(0)
    start = trace.integer(items.length if isinstance(items, StructOfArrays) else 0)
    if isinstance(content, StructOfArrays) or content.items:
        side = PathState(trace, dict(trace.state))
        layout = PathJoin(trace, JoinKind.ITEM, {}).listed([(items, side), (content, side)])
        source = layout.columns_of(side, content)
        length = trace.integer(source.length)
        items = _extended(trace, layout.columns_of(side, items), length)
        items = _with_copy(trace, items, start, source, trace.integer(0), source.length)
    numbers = (Scalar(np.int64, x) for x in (start, length, length))
    starts, lengths, rooms = (
        as_columns(trace, x, n).appended(n) for x, n in zip(pool[:3], numbers, strict=True)
    )
    trace.require(trace.integer(starts.length) <= MAX_POOL_ITEMS, FailureKind.VALUE, FULL_POOL)
    trace.store(box, RowPool(starts, lengths, rooms, items))
    return Row(box, (trace.size(trace.integer(starts.length) - 1, 0),))


def content_of(trace: Trace, row: Row) -> StructOfArrays | tuple[()]:
    pool: RowPool = trace.load(row.head)
    if not isinstance(items := pool.items, StructOfArrays):
        return ()
    if (key := ("row", row.items[0], pool.starts, pool.lengths)) not in trace.region.memo:
        length = trace.size(_number(trace, pool.lengths, row), 0, MAX_POOL_ITEMS)
        trace.region.memo[key] = length, _number(trace, pool.starts, row)
    length, start = cast(tuple[Size, Tracer], trace.region.memo[key])
    return _Window(trace, items.layout, length, items.columns, start)


def put(trace: Trace, row: Row, position: Size, item: Abstract) -> None:
    pool: RowPool = trace.load(row.head)
    place = _number(trace, pool.starts, row) + trace.integer(position)
    _store(trace, row, pool._replace(items=as_columns(trace, pool.items, item).put(place, item)))


def append(trace: Trace, row: Row, item: Abstract) -> None:
    pool: RowPool = trace.load(row.head)
    items, length = as_columns(trace, pool.items, item), _number(trace, pool.lengths, row)
    _store(trace, row, pool := pool._replace(items=items))

    def move() -> None:
        room, end = maximum(length + length, _LEAST_ROOM), trace.integer(items.length)
        start, count = _number(trace, pool.starts, row), trace.size(length, 0)
        moved = _with_copy(trace, _extended(trace, items, room), end, None, start, count)
        starts, rooms = _with(trace, pool.starts, row, end), _with(trace, pool.rooms, row, room)
        _store(trace, row, RowPool(starts, pool.lengths, rooms, moved))

    choose(trace, length.equals(_number(trace, pool.rooms, row)), move, lambda: None)
    put(trace, row, trace.size(length, 0), item)
    set_length(trace, row, length + 1)


def set_length(trace: Trace, row: Row, length: Tracer) -> None:
    pool: RowPool = trace.load(row.head)
    _store(trace, row, pool._replace(lengths=_with(trace, pool.lengths, row, length)))


def _store(trace: Trace, row: Row, pool: RowPool) -> None:
    if row.head.given:
        write(trace, row.head, pool)
    else:
        trace.store(row.head, pool)


def _number(trace: Trace, numbers: Items | StructOfArrays, row: Row) -> Tracer:
    if not isinstance(numbers, StructOfArrays):  # a function that has not yet been passed the pool
        raise CompileError(
            "a recursive function changes a list that differs between its calls. "
            "Pass the same one to all of them, or use an array."
        )
    return cast(Tracer, numbers.get(trace.integer(row.items[0])).term)


def _with(
    trace: Trace, numbers: Items | StructOfArrays, row: Row, number: Tracer
) -> StructOfArrays:
    return cast(StructOfArrays, numbers).put(trace.integer(row.items[0]), Scalar(np.int64, number))


def _extended(trace: Trace, items: StructOfArrays, count: Tracer) -> StructOfArrays:
    if not items.is_flat:
        raise CompileError(
            "this changes a list of arrays that a list or a dict of run-time length holds"
        )
    end = trace.integer(items.length) + count
    trace.require(end <= MAX_POOL_ITEMS, FailureKind.VALUE, FULL_POOL)
    return items.lengthened(end)


def _with_copy(
    trace: Trace,
    target: StructOfArrays,
    to: Tracer,
    source: StructOfArrays | None,
    start: Tracer,
    count: Size,
) -> StructOfArrays:
    """With no source, the items are the target's own."""

    def copy(trip: Iteration) -> LoopOutputs:
        old = [source.columns[path] for path in target.columns] if source else trip.carried
        parts = [column.apply(DynamicSlice((), ()), start + trip.counter) for column in old]
        pairs = zip(trip.carried, parts, strict=True)
        return LoopOutputs(
            [column.apply(DynamicUpdateSlice(()), x, to + trip.counter) for column, x in pairs]
        )

    columns, _ = loop(trace, count, list(target.columns.values()), copy)
    return replace(target, columns=dict(zip(target.columns, columns, strict=True)))
