"""Builds the `Result`: a return value and its write-backs, in terms of main's outputs."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.guarded import Fixed, Guarded
from plait.frontends.calls.results import (
    Built,
    BuiltContainer,
    Changing,
    FixedObject,
    Output,
    Packed,
    PassedObject,
    Result,
    WriteBack,
)
from plait.frontends.numpy import dialect
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.encoded import values as encoded
from plait.frontends.python.abstract_types import (
    AbstractType,
    Arrayed,
    Composed,
    Copied,
    NumberType,
    Union,
)
from plait.frontends.python.abstract_types import ConstantType as SameLayout
from plait.frontends.python.block_arguments import PYTHON_INT, Path
from plait.frontends.python.columns import Listed, StructOfArrays
from plait.frontends.python.context import Context
from plait.frontends.python.copies import Returned
from plait.frontends.python.objects import (
    COLLECTIONS,
    Box,
    DictView,
    Fields,
    GuardedObject,
    HashDict,
    Items,
    NeedsGeneralForm,
    Range,
    Row,
    Sentinel,
    TaggedUnion,
    Text,
    is_collection,
    is_static,
    type_of,
)
from plait.frontends.python.rings import Ring
from plait.frontends.python.rows import RowPool
from plait.frontends.python.sequences import are_plain
from plait.frontends.python.tables import Table
from plait.frontends.traced.trace import Slot
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.graph import Value
from plait.ir.sizes import Expr
from plait.ops.composites.shaping import concatenate
from plait.ops.composites.tracer import Tracer
from plait.runtime._core import unpack


class Returner:
    """Turns abstract values into `Result` trees, and collects the outputs that those read."""

    def __init__(self, context: Context) -> None:
        self._context, self._trace = context, context.trace
        self.outputs: dict[Value, int] = {}
        self.copies_items = False  # whether a list comes back with copies of mutable items
        self._boxes: dict[Box, Result | None] = {}
        self._passed = 0  # how often a result has been one of the caller's objects
        self._formats_passed = False
        self._returned = Returned(context.trace, context.captures.homes)

    def changes(self) -> list[Result]:
        """The write-backs to objects that outlive the call."""
        trace, homes = self._trace, self._context.captures.homes
        addresses = Counter(home.address for home in homes.values())
        changes: list[Result] = []
        for slot in trace.written:
            home = homes[slot]
            if (content := trace.load(slot)) is not trace.initial[slot]:
                for other, its in homes.items():  # a later call may pass one object for both
                    is_alike = type(other) is type(slot) and other is not slot
                    if is_alike and (isinstance(slot, Box) or other.name == slot.name):
                        self._context.captures.boundary.are_same(home.owner, its.owner)
                if addresses[home.address] > 1 or self._is_known_set(home.owner):
                    raise CompileError(
                        f"`{slot.name}` is changed, but the function also reaches it by another "
                        "name. Use one name for it."
                    )
                changes.append(
                    WriteBack(home.store, (PassedObject(home.owner), self._change(slot, content)))
                )
        if not self._context.iterated_sets.isdisjoint(trace.written):
            raise CompileError(
                "a loop over a set that changes could tell its order. Loop over `sorted` of it."
            )
        if changes and self._context.shows_objects:
            raise CompileError(
                "the function both prints an object and changes one, and compiled code applies "
                "changes only as it returns. Print the attributes."
            )
        return changes

    def _is_known_set(self, given: Guarded) -> bool:
        """Whether the function has also been specialised on this set's members."""
        boundary = self._context.captures.boundary
        others = (x for x in boundary.given.values() if isinstance(x, Fixed))
        return type(boundary.objects[given.place]) is set and any(
            boundary.are_same(given, x) for x in others if type(x.value) is set
        )

    def finish(self, value: Abstract) -> Result:
        changes, result = self.changes(), self.result(value)
        if changes and self._formats_passed:
            raise CompileError(
                "the function both formats an object of the caller's and changes one, and "
                "compiled code applies changes only as it returns. Format the numbers."
            )
        return Changing(_first, (result, *changes)) if changes else result

    def with_changes(self, exception: Result) -> Result:
        """The constructor of an exception may look at the objects, so it comes after them."""
        return Changing(_last, (*self.changes(), exception))

    def _change(self, slot: Slot, content: Abstract) -> Result:
        """The new value of a variable. For a list or a dict, its contents before and after."""
        if not isinstance(slot, Box):
            if self._trace.initial[slot] is Sentinel.UNBOUND and isinstance(content, TaggedUnion):
                options = (
                    FixedObject(x) if x is Sentinel.UNBOUND else self.result(x)
                    for x in content.options
                )
                return Built(_chosen, (self.output(content.tag, int), *options))
            return self.result(content)
        before = self._context.captures.original(slot)
        self._context.captures.boundary.needs_rows_apart |= slot.type in (list, RowPool)
        if isinstance(content, Ring):
            raise CompileError(f"the caller's deque `{slot.name}` is changed. Change a new one.")
        if isinstance(content, RowPool):
            return self.result(tuple((x.starts, x.lengths, x.items) for x in (before, content)))
        if isinstance(content, Table):
            self._context.returns_sets |= slot.type is set
            tables = (self._built(_entries, x.keys, x.values, x.alive) for x in (before, content))
            return Packed(tuple(tables))
        after = self.result(content)
        if slot.type is list and not slot.is_rewritten:
            count = before.length if isinstance(before, StructOfArrays) else len(before.items)
            return BuiltContainer(_appended, (self.result(count), after))
        if (
            isinstance(content, StructOfArrays)
            and isinstance(before, Items)
            and not are_plain(before.items)
        ):
            raise CompileError(
                f"`{slot.name}` would come back with copies of its items. Only append to it."
            )
        return Packed((self.result(before), after))

    def output(self, term: Tracer, type: type, is_complex: bool = False) -> Output:
        return Output(self.outputs.setdefault(term.value, len(self.outputs)), type, is_complex)

    def result(self, value: Abstract) -> Result:
        if isinstance(value, DictView):
            raise CompileError("the view of a dict cannot outlive the call. Make a list of it.")
        if value is not Sentinel.UNBOUND and is_static(value):
            return FixedObject(value)
        match value:
            case Expr():
                return self.output(self._trace.integer(value), int)
            case Scalar(type, term, None):
                return self.output(term, type)
            case Scalar(type):
                planes = concatenate([x.reshape([1]) for x in value.parts], 0)
                return self.output(planes, type, True)
            case Array():
                return dialect.as_result(self._trace, value, self.output)
            case encoded.Encoded():
                return encoded.as_result(self._trace, value, self.output)
            case GuardedObject(given) | Box(given=given) if given:
                self._passed += 1
                return PassedObject(given)
            case Row(pool, (number,)):
                return Built(_row, (self._pool(pool), self.result(number)))
            case Box():
                return self._box(value)
            case TaggedUnion(tag, options):
                return self._built(_chosen, Scalar(tag.dtype.numpy.type, tag), *options)
            case tuple():
                items = tuple(map(self.result, value))
                return (
                    Packed(items)
                    if type_of(value) is tuple
                    else BuiltContainer(type_of(value), items)
                )
            case Items(items=items):
                return BuiltContainer(_as_list, tuple(map(self.result, items)))
            case Fields(keys, items):
                return BuiltContainer(partial(_as_dict, keys), tuple(map(self.result, items)))
            case StructOfArrays() if schema := value.schema:
                columns = (self.output(value.filled(key), np.ndarray) for key in value.columns)
                return Built(partial(unpack, schema), (self.result(value.length), *columns))
            case StructOfArrays():
                length = self.result(value.length)
                own = replace(value)  # a list and its copy have one content, but are two sources
                return Built(_taken, (length, self._column(own, value.layout.item, ())))
            case Range(items=items):
                return self._built(range, *items)
            case slice():
                return self._built(slice, value.start, value.stop, value.step)
            case Text((method, template), items):
                passed, text = self._passed, self._built(partial(method, template), *items)
                self._formats_passed |= self._passed > passed
                return text
        raise CompileError(
            f"a {type_of(value).__name__} that is made in compiled code cannot outlive the call. "
            "Return its data instead."
        )

    def _built(self, function: Callable[..., Any], *values: Abstract) -> Built:
        return Built(function, tuple(map(self.result, values)))

    def _box(self, box: Box) -> Result:
        if box not in self._boxes:
            self._boxes[box] = None
            self._returned.add_box(box)
            held = self._trace.load(box)
            content = self._collection(box.type, held) if is_collection(box) else self.result(held)
            is_builtin = box.type in (list, dict, *COLLECTIONS)
            self._boxes[box] = (
                content if is_builtin else Built(partial(_instance, box.type), (content,))
            )
        if (result := self._boxes[box]) is None:
            raise CompileError(f"a {box.type.__name__} that holds itself cannot be returned")
        return result

    def _collection(self, kind: type, content: Table | Ring) -> Result:
        if isinstance(content, Ring):
            return self._built(_deque, content.buffer, content.start, content.size, content.maxlen)
        if not isinstance(content, Table) or kind is frozenset:
            raise CompileError(f"cannot tell what this {kind.__name__} holds")
        self._context.returns_sets |= kind is set
        parts = content.keys, content.values, content.alive, content.factory
        return self._built(partial(_table, dict if kind is HashDict else kind), *parts)

    def _pool(self, box: Box) -> Result:
        """A pool's result, which builds each of its rows once, on first use."""
        if box.given:
            self._boxes.setdefault(box, Built(_numbered, (PassedObject(box.given),)))
        elif box not in self._boxes:
            self._boxes[box] = None
            pool = self._trace.load(box)
            self._boxes[box] = self._built(_Rows, pool.starts, pool.lengths, pool.items)
        if (result := self._boxes[box]) is None:
            raise CompileError("lists that hold others of their kind cannot be returned")
        return result

    def _column(self, items: StructOfArrays, layout: AbstractType, path: Path) -> Result:
        """An iterable over the part at `path` of every item."""
        if isinstance(layout, Copied):
            self.copies_items = True
            self._returned.add_items(items, layout.type, layout.sites)
        match layout:
            case SameLayout(value=value):
                return self._built(itertools.repeat, value)
            case NumberType(type):
                keys = [(*path, end) for end in (PYTHON_INT, 0, 1) if (*path, end) in items.columns]
                planes = (self.output(items.filled(key), np.ndarray) for key in keys)
                return Built(partial(_numbers, type), tuple(planes))
            case Arrayed():
                keys = [key for key in items.columns if key[:-1] == path]
                columns = [self.output(items.filled(key), np.ndarray) for key in keys]
                return dialect.as_items(self._trace, layout.merge, columns, self.output)
            case Union(options=options):
                tags = self.output(items.filled((*path, "tag")), np.ndarray)
                pieces = (self._column(items, x, (*path, n)) for n, x in enumerate(options))
                return Built(partial(_across, _chosen), (tags, *pieces))
            case Composed(key, layouts) if issubclass(key[0], tuple | Items | Fields):
                kind, head, _ = key
                pieces = (self._column(items, x, (*path, n)) for n, x in enumerate(layouts))
                if kind is tuple and layouts:  # this runs no Python for an item
                    return Built(zip, tuple(pieces))
                make: Any = {Items: _as_list, Fields: partial(_as_dict, head)}.get(
                    kind, partial(_as_tuple, kind)
                )
                return Built(partial(_across, make), tuple(pieces))
            case Composed((kind, pool, _), (number,)) if kind is Row:
                return Built(_each_row, (self._pool(pool), self._column(items, number, (*path, 0))))
            case Copied(kind, Listed(), sites=sites) if kind is list:
                raise NeedsGeneralForm("cannot return these lists of run-time length", sites)
            case Copied(kind, content) if kind not in COLLECTIONS:
                column = self._column(items, content, path)
                is_builtin = kind in (list, dict)
                return (
                    column
                    if is_builtin
                    else Built(partial(_across, partial(_instance, kind)), (column,))
                )
        raise CompileError(
            "cannot return a list of run-time length with such items. Return an array instead."
        )


# What follows runs after each call.


def _first(result: object, *changes: None) -> object:
    return result


def _last(*parts: object) -> object:
    return parts[-1]


def _entries(keys: list[Any], values: list[Any], alive: Any) -> tuple[list[Any], list[Any]]:
    if alive is None:
        return keys, values
    return list(itertools.compress(keys, alive)), list(itertools.compress(values, alive))


def _table(kind: Any, keys: Any, values: Any, alive: Any, factory: Any) -> object:
    keys, values = _entries(keys, values, alive)
    if kind is set:
        return set(keys)
    table = kind(factory) if kind is defaultdict else kind()
    dict.update(table, zip(keys, values, strict=True))
    return table


def _deque(buffer: list[object], start: int, size: int, maxlen: int | None) -> object:
    return deque((buffer[start:] + buffer[:start])[:size], maxlen)


class _Rows(dict[int, object]):
    def __init__(self, starts: Sequence[int], lengths: Sequence[int], items: list[object]) -> None:
        self._starts, self._lengths, self._items = starts, lengths, items

    def __missing__(self, number: int) -> object:
        if not 0 <= number < len(self._starts):  # it is made up, for an option that is not chosen
            return None
        start = self._starts[number]
        return self.setdefault(number, self._items[start : start + self._lengths[number]])


def _numbered(rows: list[object]) -> dict[int, object]:
    """The caller's own rows. Any other number is made up, as for `_Rows`."""
    return defaultdict(type(None), enumerate(rows))


def _row(rows: _Rows, number: int) -> object:
    return rows[number]


def _each_row(rows: _Rows, numbers: Iterable[int]) -> Iterable[object]:
    return map(rows.__getitem__, numbers)


def _appended(count: int, items: list[object]) -> tuple[list[object], list[object]]:
    return [], items[count:]


def _chosen(tag: Any, *options: object) -> object:
    return options[int(tag)]


def _as_list(*items: object) -> list[object]:
    return list(items)


def _as_tuple(kind: type[tuple[object, ...]], *items: object) -> object:
    return tuple.__new__(kind, items)


def _as_dict(keys: Sequence[Hashable], *items: object) -> dict[Hashable, object]:
    return dict(zip(keys, items, strict=True))


def _instance(kind: type, fields: dict[str, object]) -> object:
    instance: object = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _taken(length: int, items: Iterable[object]) -> list[object]:
    return list(itertools.islice(items, length))


def _across(make: Callable[..., object], *columns: Iterable[object]) -> Iterable[object]:
    return map(make, *columns) if columns else (make() for _ in itertools.count())


def _joined(real: Any, imaginary: Any = None) -> Any:
    if imaginary is None:
        return real
    result = np.array(real, np.result_type(real, np.complex64))
    result.imag = imaginary
    return result


def _numbers(kind: type, *planes: Any) -> Iterable[object]:
    numbers: Iterable[object] = (
        _joined(*planes) if issubclass(kind, np.generic) else _joined(*planes).tolist()
    )
    return numbers
