"""Lists of run-time length, stored as a struct of arrays.

Each part of the items has a column. A column of scalars is a vector with spare capacity, so such a
list is as fast as an array. Any other column is a list of the IR.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import field, replace
from functools import reduce
from typing import cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.packing import Schema
from plait.frontends.numpy import dialect
from plait.frontends.python import copies
from plait.frontends.python.abstract_types import (
    AbstractType,
    Arrayed,
    Composed,
    NumberType,
    PathState,
    Union,
)
from plait.frontends.python.block_arguments import PYTHON_INT, BlockArguments, Parts, Path, under
from plait.frontends.python.objects import Box, Items, is_number, new_box
from plait.frontends.python.prelude import containers
from plait.frontends.traced.faults import Cause, Fault
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, DynamicList, python_type
from plait.ir.compound import ANY, ListType, Type
from plait.ir.sizes import Size, maximum
from plait.ir.types import TensorType
from plait.ops.composites.branches import branch
from plait.ops.composites.shaping import concatenate, narrow
from plait.ops.composites.tracer import Tracer
from plait.ops.containers import ListErase, ListInsert, ListItem, MakeList
from plait.ops.sources import constant_of
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.records import dataclass
from plait.runtime.plan import FailureKind

_LEAST_GROWTH = 32
_MAX_SEPARATE = 256  # the time to compile their concatenation grows faster than their number
_LENGTH = "length"


@dataclass(frozen=True)
class Listed(AbstractType):
    """The abstract type of a list of run-time length. `item` is the join of the `samples`."""

    item: AbstractType
    samples: tuple[tuple[Abstract, PathState], ...] = field(compare=False)
    carriage: BlockArguments = field(compare=False)

    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        columns = self.columns_of(side, value)
        parts[(*path, _LENGTH)] = columns.count
        parts.update({(*path, "columns", *key): x for key, x in columns.columns.items()})

    def build(self, trace: Trace, path: Path, parts: Parts) -> StructOfArrays:
        found = under((*path, "columns"), parts)
        columns = {key: cast(Tracer, found[key]) for key in self.carriage.types}
        return StructOfArrays(trace, self, cast(Size, parts[(*path, _LENGTH)]), columns)

    def columns_of(self, side: PathState, content: Items | StructOfArrays) -> StructOfArrays:
        trace = side.trace
        if isinstance(content, Items):
            rows = [self.row(side, item, n) for n, item in enumerate(content.items)]
            columns = {
                key: _column(trace, type, [row[key] for row in rows])
                for key, type in self.carriage.types.items()
            }
            return StructOfArrays(trace, self, len(rows), columns)
        if content.layout == self:
            return content
        target = new_box(trace, list, self.columns_of(side, Items(None, ())))
        thrown = trace.state.pop(trace.thrown, None)  # a path that has raised needs this loop too
        forget = copies.checkpoint(trace)
        trace.call(containers.extend, [target, new_box(trace, list, content)])
        forget()
        trace.state[trace.thrown] = thrown
        return cast(StructOfArrays, trace.load(target))

    def row(self, side: PathState, item: Abstract, holder: object) -> dict[Path, Tracer]:
        copies.note(side, item, holder)
        parts: Parts = {}
        self.item.flatten(side, item, (), parts)
        return dict(zip(self.carriage.types, self.carriage.terms(parts), strict=True))


@dataclass(frozen=True, eq=False)
class StructOfArrays(DynamicList):
    """The content of a list of run-time length: a column for each part of its items.

    Positions are int64 scalars that have been bounds-checked. New items must fit `layout`.
    """

    trace: Trace
    layout: Listed
    count: Size
    columns: dict[Path, Tracer]

    @property
    def length(self) -> Size:
        return self.count

    @property
    def item(self) -> Abstract:
        layout = self.layout.item
        if isinstance(layout, Union) and layout.blend:
            return layout.blend(0)
        return self.layout.samples[0][0]

    def get(self, position: Tracer) -> Abstract:
        terms = (
            x.apply(DynamicSlice((), ()), position)
            if x.value.is_tensor
            else self.trace.hold(ListItem(), x, position)
            for x in self.columns.values()
        )
        return self.layout.item.build(self.trace, (), self.layout.carriage.parts(terms))

    def put(self, position: Tracer, item: Abstract) -> StructOfArrays:
        def changed(column: Tracer, part: Tracer) -> Tracer:
            if column.value.is_tensor:
                return column.apply(DynamicUpdateSlice(()), part, position)
            rest = self.trace.hold(ListErase(), column, position)
            return self.trace.hold(ListInsert(), rest, part, position)

        row = self._row(item)
        return replace(self, columns={k: changed(x, row[k]) for k, x in self.columns.items()})

    def appended(self, item: Abstract) -> StructOfArrays:
        trace, end = self.trace, self.trace.integer(self.count)

        def longer(column: Tracer, part: Tracer) -> Tracer:
            if not column.value.is_tensor:
                return trace.hold(ListInsert(), column, part)
            return column.apply(DynamicUpdateSlice(()), part, end)

        row = self._row(item)
        columns = {key: longer(x, row[key]) for key, x in self._with_room(end + 1).items()}
        return replace(self, count=trace.size(end + 1, 1), columns=columns)

    def shortened(self) -> StructOfArrays:
        """The list without its last item. It must not be empty."""
        trace, last = self.trace, self.trace.integer(self.count) - 1
        columns = {
            key: x if x.value.is_tensor else trace.hold(ListErase(), x, last)
            for key, x in self.columns.items()
        }
        return replace(self, count=trace.size(last, 0), columns=columns)

    @property
    def is_flat(self) -> bool:
        """Whether its items are made of scalars."""
        return all(column.value.is_tensor for column in self.columns.values())

    @property
    def schema(self) -> Schema | None:
        """If its items are real numbers or tuples of those, which the native core can build."""
        return _item_schema(self.layout.item)

    @property
    def has_only_floats(self) -> bool:
        return is_number(self.item) and np.dtype(python_type(self.item)) == np.float64

    def lengthened(self, count: Tracer) -> StructOfArrays:
        """A flat list, extended to `count` items. The new ones are arbitrary."""
        return replace(self, count=self.trace.size(count, 0), columns=self._with_room(count))

    def _with_room(self, count: Tracer) -> dict[Path, Tracer]:
        """The columns, with room for `count` items. All vectors grow at once, to twice that."""
        trace = self.trace
        vectors = {key: x for key, x in self.columns.items() if x.value.is_tensor}
        if not vectors:
            return self.columns

        def grown() -> list[Tracer]:
            extra = trace.size_of(count + _LEAST_GROWTH, 0)
            blanks = ((x, trace.constant(0, x.dtype).broadcast([extra])) for x in vectors.values())
            return [concatenate(pair, 0) for pair in blanks]

        fits = reduce(operator.and_, (count <= trace.integer(x.shape[0]) for x in vectors.values()))
        roomy = branch(fits, (grown, lambda: list(vectors.values())))
        return self.columns | dict(zip(vectors, roomy, strict=True))

    def doubled(self) -> StructOfArrays:
        """A flat list, concatenated with itself."""
        columns = {key: concatenate([self.filled(key)] * 2, 0) for key in self.columns}
        count = self.trace.size(self.trace.integer(self.count) * 2, 0)
        return replace(self, count=count, columns=columns)

    def repeated(self, times: Size) -> StructOfArrays:
        """`list * times`, for a flat list of one item."""
        count = maximum(times, 0)
        columns = {key: x.reshape([1]).broadcast([count]) for key, x in self.columns.items()}
        return replace(self, count=count, columns=columns)

    def filled(self, key: Path) -> Tracer:
        """A column without its spare capacity."""
        column = self.columns[key]
        return narrow(column, 0, 0, self.count) if column.value.is_tensor else column

    def as_array(self, axis: int, stacks: bool) -> Abstract:
        trace, layout = self.trace, self.layout.item
        if isinstance(layout, Arrayed):
            if trace.is_catching:  # the join fails by itself, and not by a check
                raise CompileError("cannot compile joining a list of arrays within a `try`")
            if not trace.assumptions.is_known(self.count - 1):
                is_stack = trace.operation and trace.operation.function is np.stack
                message = f"need at least one array to {'stack' if is_stack else 'concatenate'}"
                trace.require(trace.integer(self.count) > 0, FailureKind.VALUE, message)
            self._require_alike(None if stacks else axis)
            return layout.merge.joined(list(map(self.filled, self.columns)), axis, stacks)
        if isinstance(layout, NumberType) or (isinstance(layout, Union) and layout.blend):
            type = layout.type if isinstance(layout, NumberType) else layout.blend
            start = () if isinstance(layout, NumberType) else ("blend",)
            keys = [(*start, end) for end in (PYTHON_INT, 0, 1) if (*start, end) in self.columns]
            real, *imaginary = map(self.filled, keys)
            if imaginary:
                real = concatenate([x.reshape([self.count, 1]) for x in (real, *imaginary)], 1)
            return dialect.from_tensor(trace, real, np.dtype(type))
        arrays, operation = self._passed_to(containers.arrays), trace.operation
        if operation:  # a failure hands Python these, since nested lists would need a pool
            args = [arrays if self._is_content_of(x) else x for x in operation.args]
            trace.operation = operation._replace(args=args)
        result = trace.load(arrays).as_array(axis, stacks)
        trace.operation = operation
        return result

    def _is_content_of(self, value: Abstract) -> bool:
        return isinstance(value, Box) and self.trace.state.get(value) is self

    def _require_alike(self, free: int | None) -> None:
        """Checks the arrays' shapes, but for one axis, if the join's own failure would not do."""
        trace, column = self.trace, next(iter(self.columns.values())).value.any_type
        if not (trace.unwinder and isinstance(column, ListType)):
            return
        rank, shape = self.item.ndim, cast(TensorType, column.item).shape
        others = (n for n in range(rank) if free not in (n, n - rank))
        axes = tuple(n for n in others if shape[n] == ANY)
        fault = Fault(FailureKind.VALUE, "the arrays differ in shape", cause=Cause.VALUES)
        if axes and trace.unwinder.diverts(fault):
            misfits = self._passed_to(containers.count_misfits, axes)
            trace.fail_unless(trace.integer(misfits).equals(0), fault)

    def _passed_to(self, function: Abstract, *args: Abstract) -> Abstract:
        """Calls a function of the prelude, as a part of the operation that is under way."""
        trace = self.trace
        origin, operation = trace.origin, trace.operation
        result = trace.call(function, [new_box(trace, list, self), *args])
        trace.origin, trace.operation = origin, operation
        return result

    def _row(self, item: Abstract) -> dict[Path, Tracer]:
        return self.layout.row(PathState(self.trace, self.trace.state), item, self)


def _item_schema(layout: AbstractType) -> Schema | None:
    match layout:
        case NumberType(kind) if np.dtype(kind).kind != "c":
            return Schema(kind)
        case Composed((kind, _, _), items) if issubclass(kind, tuple) and items:
            parts = tuple(filter(None, map(_item_schema, items)))
            return Schema(kind, parts) if len(parts) == len(items) else None
    return None


def _column(trace: Trace, type: Type, terms: Sequence[Tracer]) -> Tracer:
    if not isinstance(type, TensorType) or type.rank:
        column = trace.hold(MakeList(type))
        for term in terms:
            column = trace.hold(ListInsert(), column, term)
        return column
    known = [constant_of(term.value) for term in terms]
    if all(number is not None for number in known):
        return trace.constant(np.array(known), type.dtype)
    if trace.budget and len(terms) > _MAX_SEPARATE:
        raise CompileError(
            f"this picks from over {_MAX_SEPARATE} separate values at run time. Keep them in an "
            "array, or in a list or a dict whose items have one type."
        )
    return concatenate([term.reshape([1]) for term in terms], 0)
