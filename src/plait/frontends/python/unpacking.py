"""Gives a packed container (`calls/packing.py`) the content of one that the program has made."""

from collections import deque
from collections.abc import Callable

import numpy as np

from plait.frontends.calls.guarded import Guarded, PackedContainer
from plait.frontends.calls.packing import SETS, Schema
from plait.frontends.python import rings, tables
from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.joins import JoinKind, PathJoin
from plait.frontends.python.objects import Box, Items, Row
from plait.frontends.python.rows import RowPool
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import Size
from plait.ops.composites.tracer import Tracer

_NO_ITEMS = Items(None, ())


class Unpacker:
    """Reads one container's columns and pools, in the order of its schemas."""

    def __init__(
        self, trace: Trace, given: PackedContainer, new_pool: Callable[[Guarded, RowPool], Box]
    ) -> None:
        self._trace, self._given, self._new_pool = trace, given, new_pool
        self._columns, self._pools = iter(given.columns), iter(given.pools)

    def content(self, setting: Abstract, may_remove: bool) -> Abstract:
        """`setting` is the `default_factory` or the `maxlen`."""
        trace, kind = self._trace, self._given.type
        first, second = [*map(self._items, self._given.schemas), _NO_ITEMS, _NO_ITEMS][:2]
        if kind is list:
            return first
        if not isinstance(first, StructOfArrays):
            return (
                rings.empty(setting) if kind is deque else tables.empty(trace, may_remove, setting)
            )
        if kind is deque:
            return rings.holding(first, setting)
        values = self._listed(None, [], first.length) if kind in SETS else second
        return tables.holding(trace, first, values, may_remove, setting)

    def _items(self, schema: Schema) -> StructOfArrays:
        columns: list[Tracer] = []
        sample = self._sample(schema, columns)
        return self._listed(sample, columns, columns[0].shape[0])

    def _sample(self, schema: Schema, columns: list[Tracer]) -> Abstract:
        """A value of the schema. Its columns are added."""
        if issubclass(schema.type, tuple):
            count = len(schema.parts)
            self._trace.identities.shared.update((count, n) for n in range(count))
            return tuple.__new__(schema.type, [self._sample(x, columns) for x in schema.parts])
        columns.append(next(self._columns))
        if schema.type is not list:
            return schema.type()
        given = next(self._pools)
        starts, lengths = (self._items(Schema(np.int64)) for _ in range(2))
        items = self._items(*schema.parts) if schema.parts else _NO_ITEMS
        return Row(self._new_pool(given, RowPool(starts, lengths, lengths, items)), (0,))

    def _listed(self, sample: Abstract, columns: list[Tracer], length: Size) -> StructOfArrays:
        trace = self._trace
        samples = [(Items(None, (sample,)), PathState(trace, {}))]
        layout = PathJoin(trace, JoinKind.ITEM, {}).listed(samples)
        by_path = dict(zip(layout.carriage.types, columns, strict=True))
        return StructOfArrays(trace, layout, length, by_path)
