"""The abstract values that only the interpreter knows. NumPy's front end never sees one."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from enum import Enum, auto
from functools import partial
from types import CellType, FunctionType
from typing import Any, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.guarded import Guarded, SourcePath
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import (
    Abstract,
    Dynamic,
    DynamicList,
    Method,
    Scalar,
    python_type,
)
from plait.ir.assumptions import Undecidable
from plait.ir.nesting import Region
from plait.ir.sizes import Expr
from plait.ops.composites.tracer import Tracer
from plait.records import dataclass

PYTHON_NUMBERS = (bool, int, float, complex)
COPY = "copy"
INNERMOST = "innermost"
"""In the memo of a loop's regions, the `Loop`."""
IN_FUNCTION = "in function"
"""In the memo of a function's regions, where the symbols of the inputs mean nothing, its
`FunctionInstance`."""


class Sentinel(Enum):
    """Markers for a slot with no value, and for a frame's jump status."""

    UNBOUND = auto()  # a variable that has no value yet
    ABSENT = auto()  # nothing on this path will read it
    # What a function does after a statement:
    NEXT = auto()
    CONTINUE = auto()
    BREAK = auto()
    RETURN = auto()


class Box(Slot):
    """A mutable object: a list, a dict, an instance or a closure's cell. The state has its content.

    A box is frozen once a copy of it is in a list of run-time length, or has outlived a call of a
    function of the module, or if it is such a copy.
    """

    __slots__ = ("given", "holder", "is_frozen", "is_rewritten", "scope", "sites", "type")

    def __init__(self, type: type, name: str = "", given: Guarded | None = None) -> None:
        super().__init__(name)
        self.type, self.given, self.is_frozen = type, given, False
        self.is_rewritten = False  # whether anything but appending may have changed it
        self.sites: frozenset[Hashable] = frozenset()  # where it may have been made
        self.scope: object = None  # the loop or the function whose body made it
        self.holder: object = None  # where a copy of it went, or `COPY` if it is one


class HashDict:
    """As the type of a box, a dict whose content is a table."""


COLLECTIONS = (HashDict, defaultdict, Counter, set, frozenset, deque)
"""The types of the boxes whose methods are in `prelude/collections.py`."""


class NeedsGeneralForm(CompileError):
    """Asks to trace again, with the containers from these sites as hash tables or as rows."""

    def __init__(self, message: str, sites: frozenset[Hashable]) -> None:
        super().__init__(message)
        self.sites = sites


class VaryingKeys(NeedsGeneralForm, Undecidable):
    """A dict's keys are not known at compile time. Unrolling a loop may also cure that."""


@dataclass(frozen=True, eq=False)
class GuardedObject:
    """An argument or a captured object, which is read only through the `GuardBuilder`."""

    given: Guarded
    type: type


@dataclass(frozen=True, eq=False)
class TaggedUnion:
    """One of several values of different types, chosen at run time. Two options have a bool tag.

    If all are numbers, `blend` is the chosen one in a type that NumPy would promote all to.
    """

    tag: Tracer
    options: tuple[Abstract, ...]
    blend: Scalar | None = None

    def is_among(self, test: Callable[[Abstract], bool]) -> bool | Tracer:
        """Whether the chosen option passes a test."""
        passes = list(map(test, self.options))
        if len(set(passes)) == 1:
            return passes[0]
        if len(passes) == 2:
            return self.tag if passes[1] else ~self.tag
        first, *rest = (self.tag.equals(n) for n, is_passed in enumerate(passes) if is_passed)
        for flag in rest:
            first = first | flag
        return first


@dataclass(frozen=True, eq=False)
class Compound:
    """An immutable value that is made of others. `head` is what is known of it at compile time."""

    head: Any
    items: tuple[Abstract, ...]


class Items(Compound):
    """The content of a list whose length is known."""


class Fields(Compound):
    """The content of a dict or an instance. The head is the keys."""

    @staticmethod
    def of(entries: dict[Any, Abstract]) -> Fields:
        return Fields(tuple(entries), tuple(entries.values()))

    @property
    def entries(self) -> dict[Any, Abstract]:
        return dict(zip(self.head, self.items, strict=True))


class Closure(Compound):
    """A function made in the traced code.

    The head is a `FunctionCode`. The items are `Fields` of its cells, and of its defaults.
    """


class Bound(Compound):
    """A partial application: a function, a tuple of first arguments, and `Fields` of keywords."""


class Range(Compound):
    """A `range`. The items are its start, stop and step."""


class Lazy(Compound):
    """An iterator.

    The head is what made it. The items are a box that says whether it is spent, and its sources.
    """


class Text(Compound):
    """A formatted string. The head is `str.format` or `str.__mod__`, and the template."""


BINARY = (str.format, "{:#b}")
"""The head of what `bin` gives."""


class Members(Compound):
    """A set that never changes. The head is a frozenset. It answers only `in` and `len`.

    The item is the site that made it, or its place among the caller's objects.
    """

    @property
    def sites(self) -> frozenset[Hashable]:
        return frozenset(site for site in self.items if isinstance(site, str | SourcePath))


class Row(Compound):
    """A list in a pool (`rows.py`). The head is the pool's box, and the item its number."""


class DictView(Compound):
    """The keys, values or items of a dict. The head says which, and the item is its box."""


class Raised(Compound):
    """An exception. The head is its class."""


class Caught(Compound):
    """An exception in flight. The head is the catcher, and the clause that takes the items."""


class Untold(Raised):
    """A caught exception whose message only Python can word. It has no items."""


@dataclass(frozen=True, eq=False)
class Generating:
    """The head of a generator expression. It feeds a consumer, from its first iterable."""

    feed: Callable[[Any, Abstract], None]
    has_one_loop: bool

    def __call__(self, consumer: Any, iterable: Abstract) -> None:
        self.feed(consumer, iterable)


def scope_of(trace: Trace, region: Region | None = None) -> object:
    """The innermost loop or function of the module around a region, by default the present one."""
    memo = (region or trace.region).memo
    return memo.get(INNERMOST) or memo.get(IN_FUNCTION)


def new_box(trace: Trace, type: type, content: Abstract) -> Box:
    trace.store(box := Box(type), content)
    box.scope = scope_of(trace)
    return box


def new_list(trace: Trace, items: Sequence[Abstract]) -> Box:
    return new_box(trace, list, Items(None, tuple(items)))


def require_changeable(slot: Slot) -> None:
    if isinstance(slot, Box) and slot.is_frozen:
        what = "closure's variable" if slot.type is CellType else type_of(slot).__name__
        raise NeedsGeneralForm(
            f"this changes a {what} that is held by a list whose length is known only as the "
            "program runs, or by a recursion. Keep the numbers in an array, or replace the whole "
            "item.",
            slot.sites if slot.type is list else frozenset(),
        )


def write(trace: Trace, slot: Slot, content: Abstract, appends: bool = False) -> None:
    require_changeable(slot)
    if isinstance(slot, Box) and not appends:
        slot.is_rewritten = True
    if slot in trace.initial:
        trace.written[slot] = None
    trace.store(slot, content)


def type_of(value: Abstract) -> type:
    """The type that a value has in plain Python. It must not be a `TaggedUnion`."""
    match value:
        case Box() | GuardedObject():
            return dict if value.type is HashDict else value.type
        case Row():
            return list
        case DictView(part):
            return type(getattr({}, part)())
        case Raised(head):
            return cast(type, head)
        case Compound():
            kinds: dict[type, type] = {Range: range, Text: str, Lazy: type(iter(())), Members: set}
            return kinds.get(type(value), FunctionType)
    return python_type(value)


def type_name(value: Abstract) -> str:
    """As CPython's messages give it."""
    kind = type_of(value)
    return f"numpy.{kind.__name__}" if kind.__module__ == "numpy" else kind.__name__


def is_number(value: Abstract) -> bool:
    return isinstance(value, Scalar | Expr | np.number | np.bool_) or type(value) in PYTHON_NUMBERS


def is_python_real(value: Abstract) -> bool:
    return is_number(value) and python_type(value) in (bool, int, float)


def is_array(value: Abstract) -> bool:
    return isinstance(value, Dynamic | np.ndarray) and not isinstance(value, Scalar)


def is_list(value: Abstract) -> bool:
    return isinstance(value, Row) or (isinstance(value, Box) and value.type is list)


def is_collection(value: Abstract) -> bool:
    box = value.items[0] if isinstance(value, DictView) else value
    return isinstance(box, Box) and box.type in COLLECTIONS


def has_known_keys(value: Abstract) -> bool:
    """Whether it is a dict that is not a hash table, or a view of one."""
    return is_dict(value.items[0] if isinstance(value, DictView) else value)


def is_dict(value: Abstract) -> bool:
    return isinstance(value, Box) and value.type is dict


def taken_apart(value: Abstract) -> tuple[Any, Sequence[Abstract]] | None:
    """What `put_together` needs, if the value is immutable and made of others."""
    match value:
        case Fields(head, items):  # 2 and 2.0 are equal keys, but not the same
            parts = (part for key in head if type(key) is not str for part in walk(key))
            return (type(value), head, tuple(identity(x) for x in parts if is_number(x))), items
        case Compound(head, items):
            return (type(value), head, len(items)), items
        case tuple():
            return (type(value), None, len(value)), value
        case slice():
            return (slice, None, 3), (value.start, value.stop, value.step)
        case Method(receiver, name):
            return (Method, name, 1), (receiver,)
    return None


def put_together(key: Any, items: Sequence[Abstract]) -> Abstract:
    kind, head, _ = key
    if issubclass(kind, Compound):
        return kind(head, tuple(items))
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items)
    return slice(*items) if kind is slice else Method(items[0], head)


def walk(value: Abstract) -> Iterator[Abstract]:
    """The value and all that it is made of, without what is in boxes."""
    pending = [value]
    while pending:
        yield (value := pending.pop())
        if isinstance(value, TaggedUnion):
            pending += value.options
        elif pieces := taken_apart(value):
            pending += pieces[1]


def is_static(value: Abstract) -> bool:
    """Whether a value is wholly known at compile time, as the plain Python object."""
    unknown = Dynamic | Expr | Box | GuardedObject | TaggedUnion | Compound | DynamicList | Method
    return not any(isinstance(part, unknown) for part in walk(value))


def identity(value: Abstract) -> Any:
    """Equal for values that nothing can tell apart. So 0.0 is not -0.0, and 1 is not True."""
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    if isinstance(value, int | str | bytes | Expr | np.dtype | range | frozenset):
        return type(value), value
    return id(value)


def bound(function: Abstract, *args: Abstract) -> Bound:
    return Bound(None, (function, args, Fields((), ())))


flag = partial(Scalar, bool)
"""A Python bool from a rank-0 tracer."""
