"""The objects that a call brings, or that its functions capture, as abstract values.

Each is read once, through the boundary, which guards it. What the program stores in one is written
back after the call.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import Any

from plait.frontends.calls.boundary import Boundary
from plait.frontends.calls.given import (
    Container,
    Fixed,
    Given,
    GivenArray,
    Instance,
    Number,
    NumberList,
)
from plait.frontends.numpy import dialect
from plait.frontends.python.changes import change_dict, change_list
from plait.frontends.python.columns import Columns
from plait.frontends.python.layouts import Side
from plait.frontends.python.meeting import Meeting, Place
from plait.frontends.python.objects import Box, Fields, Items, Marker, Members, Outside, is_number
from plait.frontends.python.parallel import numpy_type_of
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.nesting import Region
from plait.ops.composites.shaping import pick


@dataclass(frozen=True)
class Home:
    """Where a slot's value is kept between calls. `store(owner, change)` updates it there."""

    owner: Given
    store: Callable[[Any, Any], None]
    address: Hashable  # equal for the homes that are one in this call


class Captures:
    def __init__(self, trace: Trace, boundary: Boundary) -> None:
        self.boundary = boundary
        self.prologue = Region()
        """The nodes that make sense of the parameters. They come first, whenever they are made."""
        self.homes: dict[Slot, Home] = {}
        self._trace = trace
        self.values: dict[Hashable, Abstract] = {}
        self._slots: dict[Hashable, Slot] = {}
        self._originals: dict[Box, Slot] = {}

    def value(self, given: Given) -> Abstract:
        if given.place not in self.values:
            with self._trace.inside(self.prologue):
                self.values[given.place] = self._converted(given)
        return self.values[given.place]

    def held(self, value: object) -> Abstract:
        """An object that no call can replace."""
        return self.value(self.holder(value))

    def holder(self, value: object) -> Given:
        return self.boundary.holder(value, getattr(value, "__name__", "a constant"))

    def object(self, given: Given) -> Any:
        """This call's object. Only what the boundary has guarded may be learnt from it."""
        return self.boundary.objects[given.place]

    def variable(self, function: Given, name: str) -> Slot:
        """A global, or a variable of a function around one that was defined outside."""
        plain: FunctionType = self.object(function)
        if name in plain.__code__.co_freevars:
            number = plain.__code__.co_freevars.index(name)
            key: Hashable = (function.place, number)
            home = Home(function, partial(_set_cell, number), id((plain.__closure__ or ())[number]))
        else:
            key = (id(plain.__globals__), name)
            home = Home(function, partial(_set_global, name), key)
        return self._slot(key, name, home, lambda: self.boundary.variable(function, name))

    def attribute(self, owner: Given, name: str, is_own: bool = False) -> Slot:
        """If it `is_own`, it is read from the instance's `__dict__`, and never from its class."""
        plain = self.object(owner)
        if isinstance(names := getattr(plain, "__dict__", None), dict) and "__spec__" in names:
            key: Hashable = (id(names), name)  # a module's attribute is a global
        else:
            key = (owner.place, name)
        home = Home(owner, partial(_set_attribute, name), (id(plain), name))
        find = self.boundary.own if is_own else self.boundary.attribute
        return self._slot(key, name, home, partial(find, owner, name))

    def has_own(self, owner: Given, name: str) -> bool:
        """Whether the caller or the program has set an attribute on the instance itself."""
        return (owner.place, name) in self._slots or self.boundary.has_own(owner, name)

    def has_changes(self) -> bool:
        """Whether the present path has changed an outside object."""
        state, initial = self._trace.state, self._trace.initial
        return any(state.get(x, initial[x]) is not initial[x] for x in self._trace.written)

    def original(self, box: Box) -> Abstract:
        """What the call found in a list or a dict. A recursive function is passed it."""
        return self._trace.load(self._originals[box])

    def _slot(self, key: Hashable, name: str, home: Home, find: Callable[[], Given | None]) -> Slot:
        if key not in self._slots:
            slot = self._slots[key] = Slot(name)
            given = find()
            self._trace.initial[slot] = self.value(given) if given else Marker.UNBOUND
            self.homes[slot] = home
            if _is_setting(self._trace.initial[slot]):
                self._trace.settings.add(slot)
        return self._slots[key]

    def _converted(self, given: Given) -> Abstract:
        trace = self._trace
        match given:
            case Fixed(value):
                return Members(frozenset(value), ()) if type(value) is set else value
            case Number(kind, term) if kind is int:
                return trace.size(term)
            case Number(kind, term):
                planes = [pick(term, 0, n) for n in range(2)] if term.rank else [term]
                return Scalar(kind, *planes)
            case GivenArray():
                return dialect.from_given(trace, given)
            case Instance(value) if scalar := numpy_type_of(value):
                self.boundary.fix(given)
                return scalar
            case Instance(value):
                return Outside(given, type(value))
            case NumberList():
                return self._box(given, list, self._columns(given))
        assert isinstance(given, Container)
        items = tuple(map(self.value, given.items))
        if issubclass(given.type, tuple):
            return tuple.__new__(given.type, items)
        content = Items(None, items) if given.type is list else Fields(given.keys, items)
        return self._box(given, given.type, content)

    def _box(self, given: Given, kind: type, content: Abstract) -> Box:
        box = Box(kind, given.place.name, given)
        self._originals[box] = original = Slot()
        self._trace.initial[box] = self._trace.initial[original] = content
        self.homes[box] = Home(
            given, change_list if kind is list else change_dict, id(self.object(given))
        )
        self._trace.settings.add(box)
        return box

    def _columns(self, given: NumberList) -> Columns:
        trace = self._trace
        sample = Items(None, (given.type(),)), Side(trace, {})
        layout = Meeting(trace, Place.ITEM, {}).listed([sample])
        columns = dict.fromkeys(layout.carriage.types, given.term)
        return Columns(trace, layout, given.term.shape[0], columns)


def _set_cell(number: int, function: FunctionType, value: object) -> None:
    if value is not Marker.UNBOUND:
        (function.__closure__ or ())[number].cell_contents = value


def _set_global(name: str, function: FunctionType, value: object) -> None:
    if value is not Marker.UNBOUND:
        function.__globals__[name] = value


def _set_attribute(name: str, owner: object, value: object) -> None:
    if value is not Marker.UNBOUND:
        setattr(owner, name, value)


def _is_setting(value: Abstract) -> bool:
    return value is None or isinstance(value, str) or is_number(value)
