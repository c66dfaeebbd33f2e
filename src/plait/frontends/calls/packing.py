"""Packing: a container of alike items crosses the border of a call as columns of numbers.

    [(1, 0.5), (2, 0.25)]       [1, 2] and [0.5, 0.25]
    [[7, 8], [], [9]]           rows [0, 1, 2], starts [0, 2, 2], lengths [2, 0, 1], [7, 8, 9]

So one variant serves every length, and no item needs a guard. A list within the container is a
**row**, and the rows at one place of its schema are a **pool**. A list met twice is one row.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from plait.runtime._core import pack

MAX_POOL_ITEMS = 2**26
MAPPINGS = (dict, defaultdict, Counter)
SETS = (set, frozenset)
CONTAINERS = (list, deque, *MAPPINGS, *SETS)

_MAX_DEPTH = 4
_MAX_FIELDS = 32
_MAX_UNPACKED = 32  # numbers
_NUMBERS = {bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLefd")}


class Schema(NamedTuple):
    """The type of a number, a tuple or a list. A list has no part if none of its kind has items."""

    type: type
    parts: tuple[Schema, ...] = ()

    def leaves(self) -> Iterator[Schema]:
        """The numbers and the lists that a value is made of, each of which has a column."""
        if issubclass(self.type, tuple):
            yield from chain.from_iterable(part.leaves() for part in self.parts)
        else:
            yield self


class _Unlike(Exception):
    """There is no schema for these values."""


class Packer:
    """Packs each call's container. It gives the columns, and then each pool's rows, or else None.

    `on_call` is told how many seconds that took.
    """

    on_call: Callable[[float], None] | None = None

    def __init__(self, kind: type, schemas: tuple[Schema, ...]) -> None:
        """`schemas` are those of the items, or of the keys and the values."""
        self.schemas = schemas
        keys = schemas[0].leaves() if schemas and kind in (*MAPPINGS, *SETS) else ()
        self._float_keys = [n for n, key in enumerate(keys) if np.dtype(key.type).kind == "f"]

    def __call__(self, container: Collection[Any]) -> tuple[Any, ...] | None:
        start = time.perf_counter()
        if (packed := pack(container, self.schemas)) is None:
            return None
        columns = packed[0]
        if any(np.isnan(columns[n]).any() for n in self._float_keys):  # they match by identity
            return None
        if len(packed) > 1 and max(map(len, columns)) > MAX_POOL_ITEMS:
            return None
        if on_call := self.on_call:
            on_call(time.perf_counter() - start)
        return packed


def packer_for(container: Collection[Any]) -> Packer | None:
    """The schema comes from the first items, so the others may still turn out not to fit."""
    sides = [container, container.values()] if isinstance(container, dict) else [container]
    try:
        schemas = tuple(_schema_of(x.__iter__, 0) for x in sides if container)
    except _Unlike:
        return None
    return Packer(type(container), schemas)


def _schema_of(values: Callable[[], Iterable[Any]], depth: int) -> Schema:
    """`values` gives those at one place, of which there is at least one."""
    kind = type(first := next(iter(values())))

    def alike() -> Iterable[Any]:
        return (x for x in values() if type(x) is kind and (kind is list or len(x) == len(first)))

    def items() -> Iterable[Any]:
        return chain.from_iterable(alike())

    def field(n: int) -> Schema:
        return _schema_of(lambda: map(itemgetter(n), alike()), depth + 1)

    if kind in _NUMBERS:
        return Schema(kind)
    if depth < _MAX_DEPTH and kind is list:
        return Schema(list, (_schema_of(items, depth + 1),) if any(alike()) else ())
    if depth < _MAX_DEPTH and _is_record(first):
        return Schema(kind, tuple(map(field, range(len(first)))))
    raise _Unlike


def _is_record(value: Any) -> bool:
    is_named = isinstance(value, tuple) and hasattr(value, "_fields")
    is_plain = type(value) is tuple or (is_named and not hasattr(value, "__dict__"))
    return is_plain and 0 < len(value) <= _MAX_FIELDS


def length_groups(schemas: Iterable[Schema], group: tuple[int, ...] = ()) -> Iterator[object]:
    """A key for each column, equal for those that have one length. The container's own is `()`."""
    for n, leaf in enumerate(leaf for schema in schemas for leaf in schema.leaves()):
        yield group
        if leaf.type is list:
            yield from [(group, n, "rows")] * 2
            yield from length_groups(leaf.parts, (*group, n))


def is_large(container: Collection[Any]) -> bool:
    """Whether it holds too much to be passed item by item."""
    pending: list[Any] = [container]
    for count in range(3 * _MAX_UNPACKED):  # which also ends a cycle
        if count == len(pending):
            return sum(type(x) in _NUMBERS for x in pending) > _MAX_UNPACKED
        if type(value := pending[count]) in CONTAINERS or isinstance(value, tuple):
            if len(value) > _MAX_UNPACKED:
                return True
            pending += value.values() if isinstance(value, dict) else value
    return True


def are_apart(pools: Iterable[list[Any]], lists: Iterable[object]) -> bool:
    """Whether no row is in two pools, or is one of these lists too."""
    rows = list(map(id, chain.from_iterable(pools)))
    return len(distinct := set(rows)) == len(rows) and distinct.isdisjoint(map(id, lists))
