"""Hash tables: the content of a set, or of a dict whose keys depend on the data.

Entries lie in lists, in the order of their insertion. `slots` finds them by linear probing: 0 is
free, -1 has held an entry, and any other number is an entry's position plus 1. A key is compared as
its **words**, which are int64 scalars that are equal just where Python's keys are.

A table is plain loops over tensors, so both control paths and every device run it as it is.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.python.arithmetic import as_size
from plait.frontends.python.branching import choose, dispatch
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.joins import as_columns
from plait.frontends.python.objects import (
    Box,
    Items,
    TaggedUnion,
    identity,
    is_number,
    type_name,
    walk,
    write,
)
from plait.frontends.python.promotion import term_of
from plait.frontends.traced.faults import NAN_KEY
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ir.sizes import Expr, Size
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.tracer import Tracer, elementwise, maximum, where
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.runtime.plan import FailureKind

_MIN_SLOTS = 8
_MIXERS = (-0x61C8864680B583EB, -0x40A7B892E31B1A47)  # odd, with bits that look random
_NO_ITEMS = Items(None, ())
_ONE_DTYPE = ({int, np.int64}, {float, np.float64})
_MIXED = "the keys of a compiled dict or set must be alike: ints, floats, or tuples of those"


class Table(NamedTuple):
    """An insertion-ordered hash table with open addressing."""

    slots: StructOfArrays
    keys: Items | StructOfArrays
    values: Items | StructOfArrays
    alive: Items | StructOfArrays | None  # a flag for each entry, if the program ever removes one
    size: Size
    version: Size  # it counts insertions and removals
    factory: Abstract  # of a `defaultdict`


def empty(trace: Trace, may_remove: bool, factory: Abstract = None, version: Size = 0) -> Table:
    slots, alive = _free(trace, _MIN_SLOTS), _NO_ITEMS if may_remove else None
    return Table(slots, _NO_ITEMS, _NO_ITEMS, alive, 0, version, factory)


def holding(
    trace: Trace, keys: StructOfArrays, values: Abstract, may_remove: bool, factory: Abstract
) -> Table:
    """A table of these entries, whose keys all differ."""
    table = empty(trace, False, factory)._replace(keys=keys, values=values, size=keys.length)
    alive = as_columns(trace, Items(None, (True,))).repeated(keys.length) if may_remove else None
    return _rebuilt(trace, table)._replace(alive=alive)


def used(table: Table) -> Size:
    """The number of entries, with those that have been removed."""
    return table.keys.length if isinstance(table.keys, StructOfArrays) else 0


def item_of(trace: Trace, items: Items | StructOfArrays | None, position: Size) -> Abstract:
    """The item of an entry, which must exist."""
    return cast(StructOfArrays, items).get(trace.integer(position))


def find(trace: Trace, box: Box, key: Abstract) -> Size:
    """The position of the key's entry, or -1."""
    return _probe(trace, trace.load(box), key)[1]


def replace_value(trace: Trace, box: Box, position: Size, value: Abstract) -> None:
    table: Table = trace.load(box)
    values = as_columns(trace, table.values, value).put(trace.integer(position), value)
    write(trace, box, table._replace(values=values))


def insert(trace: Trace, box: Box, key: Abstract, value: Abstract) -> None:
    """Adds an entry. The key must be absent."""
    table: Table = trace.load(box)
    slot, _ = _probe(trace, table, key)

    def appended(items: Items | StructOfArrays, item: Abstract) -> StructOfArrays:
        return as_columns(trace, items, item).appended(item)

    keys = appended(table.keys, key)
    count = trace.integer(keys.length)
    table = Table(
        table.slots.put(slot, Scalar(np.int64, count)),
        keys,
        appended(table.values, value),
        table.alive and appended(table.alive, True),
        stepped(trace, table.size, 1) if table.alive else keys.length,
        stepped(trace, table.version, 1),
        table.factory,
    )
    write(trace, box, table)
    is_crowded = count + count > trace.integer(table.slots.length)
    choose(trace, is_crowded, lambda: trace.store(box, _rebuilt(trace, table)), lambda: None)


def remove(trace: Trace, box: Box, key: Abstract) -> None:
    """Leaves a tombstone. The key must be present, and the table must have `alive` flags."""
    table: Table = trace.load(box)
    slot, position = _probe(trace, table, key)
    table = table._replace(
        slots=table.slots.put(slot, np.int64(-1)),
        alive=cast(StructOfArrays, table.alive).put(trace.integer(position), False),
        size=stepped(trace, table.size, -1),
        version=stepped(trace, table.version, 1),
    )
    write(trace, box, table)


def stepped(trace: Trace, count: Size, step: int) -> Size:
    """`count + step`, which is known neither to overflow nor to be negative."""
    return trace.size(trace.integer(count) + step, 0) if isinstance(count, Expr) else count + step


def _probe(trace: Trace, table: Table, key: Abstract) -> tuple[Tracer, Size]:
    """The slot that has the key's entry or is free for it, and the entry or -1."""
    parts = tuple(identity(x) for x in walk(key) if not isinstance(x, tuple))
    form = tuple(len(x) for x in walk(key) if isinstance(x, tuple))
    if (name := ("probe", table.slots, table.keys, parts, form)) not in trace.region.memo:
        found = _search(trace, table, _words(trace, key))
        trace.region.memo[name] = found, key  # which keeps the identities from being used again
    return cast(tuple[tuple[Tracer, Size], object], trace.region.memo[name])[0]


def _search(trace: Trace, table: Table, words: tuple[Abstract, ...]) -> tuple[Tracer, Size]:
    mask = trace.integer(table.slots.length) - 1
    start, stored = _hash(trace, words) & mask, table.keys
    if not isinstance(stored, StructOfArrays):
        return start, -1
    (slots,) = table.slots.columns.values()

    def is_equal(position: Tracer) -> list[Tracer]:
        other = _words(trace, stored.get(position), is_stored=True)
        if other[0] != words[0]:
            raise CompileError(_MIXED)
        flags = (a.term.equals(b.term) for a, b in zip(words[1:], other[1:], strict=True))
        return [reduce(operator.and_, flags, trace.constant(True))]

    def look(trip: Iteration) -> LoopOutputs:
        slot = trip.carried[0]
        entry = slots.apply(DynamicSlice((), ()), slot)
        (is_hit,) = branch(
            entry > 0, [lambda: [trace.constant(False)], lambda: is_equal(entry - 1)]
        )
        goes_on = ~(is_hit | entry.equals(0))
        return LoopOutputs([where(goes_on, (slot + 1) & mask, slot), entry], go=goes_on)

    (slot, entry), _ = loop(trace, None, [start, start], look)
    return slot, trace.size(entry - 1, -1)


def _words(trace: Trace, key: Abstract, is_stored: bool = False) -> tuple[Abstract, ...]:
    """A string that tells the key's form, and then its words. A stored key has been checked."""
    if isinstance(key, TaggedUnion):
        if {python_type(x) if is_number(x) else None for x in key.options} in _ONE_DTYPE:
            return _words(trace, key.blend, is_stored)
        words = dispatch(trace, key, lambda option: _words(trace, option, is_stored))
        if not (isinstance(words, tuple) and isinstance(words[0], str)):
            raise CompileError(_MIXED)
        return words
    if isinstance(key, tuple) and type(key).__eq__ is tuple.__eq__:
        parts = [_words(trace, item, is_stored) for item in key]
        return f"({''.join(x[0] for x in parts)})", *(word for x in parts for word in x[1:])
    kind = np.dtype(python_type(key)).kind if is_number(key) else ""
    if key is None or type(key) is str:
        names = cast(dict[object, int], trace.regions[0].memo.setdefault("names", {}))
        return "s", Scalar(np.int64, trace.integer(names.setdefault(key, len(names))))
    if kind == "f":
        x = term_of(trace, key, DType.FLOAT64)
        if not is_stored:
            trace.require(x.equals(x), FailureKind.VALUE, NAN_KEY)
        return "f", Scalar(np.int64, where(x.equals(0), 0, x.bitcast(DType.INT64)))
    if kind in ("b", "i", "u"):
        is_plain = (is_stored or kind != "u") and isinstance(key, Scalar | np.bool_)
        word = term_of(trace, key, DType.INT64) if is_plain else trace.integer(as_size(trace, key))
        return "i", Scalar(np.int64, word)
    raise CompileError(f"a {type_name(key)} cannot be a key of a compiled dict or set")


def _hash(trace: Trace, words: Sequence[Abstract]) -> Tracer:
    """Each of its low bits depends on every bit of every word."""

    def folded(x: Tracer) -> Tracer:
        return elementwise(ew.XOR, x, elementwise(ew.SHIFT_RIGHT, x, 32) & x.like(2**32 - 1))

    state = trace.integer(0)
    for word in words[1:]:
        state = folded((state + word.term) * _MIXERS[0])
    return folded(state * _MIXERS[1])


def _free(trace: Trace, count: Size) -> StructOfArrays:
    return as_columns(trace, Items(None, (np.int64(0),))).repeated(count)


def _rebuilt(trace: Trace, table: Table) -> Table:
    """Rehashes the table: no tombstone, and three to six slots for each entry."""
    table = _compacted(trace, table) if table.alive else table
    mask = maximum(trace.integer(table.size) * 3, _MIN_SLOTS - 1)
    for shift in (1, 2, 4, 8, 16, 32):
        mask = mask | elementwise(ew.SHIFT_RIGHT, mask, shift)
    slots = _free(trace, trace.size(mask + 1, _MIN_SLOTS))
    ((path, column),) = slots.columns.items()

    def enter(trip: Iteration) -> LoopOutputs:
        def look(inner: Iteration) -> LoopOutputs:
            is_taken = ~trip.carried[0].apply(
                DynamicSlice((), ()), slot := inner.carried[0]
            ).equals(0)
            return LoopOutputs([where(is_taken, (slot + 1) & mask, slot)], go=is_taken)

        key = cast(StructOfArrays, table.keys).get(trip.counter)
        start = _hash(trace, _words(trace, key, is_stored=True)) & mask
        (slot,), _ = loop(trace, None, [start], look)
        return LoopOutputs([trip.carried[0].apply(DynamicUpdateSlice(()), trip.counter + 1, slot)])

    (column,), _ = loop(trace, used(table), [column], enter)
    return table._replace(slots=replace(slots, columns={path: column}))


def _compacted(trace: Trace, table: Table) -> Table:
    lists = cast(list[StructOfArrays], [table.alive, table.keys, table.values])
    columns = [column for items in lists for column in items.columns.values()]
    if not all(column.value.is_tensor for column in columns):
        raise CompileError(
            "cannot compile a dict of arrays or lists in a function that removes keys"
        )

    def move(trip: Iteration) -> LoopOutputs:
        end, *old = trip.carried
        parts = [column.apply(DynamicSlice((), ()), trip.counter) for column in old]
        new = (
            column.apply(DynamicUpdateSlice(()), x, end)
            for column, x in zip(old, parts, strict=True)
        )
        return LoopOutputs([end + parts[0].cast(DType.INT64), *new])

    (end, *columns), _ = loop(trace, used(table), [trace.integer(0), *columns], move)
    count, remaining = trace.size(end, 0), iter(columns)
    alive, keys, values = (
        replace(x, count=count, columns={path: next(remaining) for path in x.columns})
        for x in lists
    )
    return table._replace(alive=alive, keys=keys, values=values)
