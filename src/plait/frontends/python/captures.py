"""A call's arguments and its functions' captured variables, as abstract values.

Each is read once, through the `GuardBuilder`. What the program stores in one is written back after
the call.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType
from typing import Any

from plait.frontends.calls.guarded import (
    Fixed,
    Guarded,
    GuardedArray,
    GuardedContainer,
    GuardedEncoded,
    GuardedInstance,
    GuardedNumber,
    PackedContainer,
)
from plait.frontends.calls.guards import GuardBuilder
from plait.frontends.numpy import dialect
from plait.frontends.numpy.encoded import values as encoded
from plait.frontends.python.changes import change_dict, change_list, change_rows, change_table
from plait.frontends.python.objects import (
    Box,
    Fields,
    GuardedObject,
    HashDict,
    Items,
    Members,
    Sentinel,
    is_number,
)
from plait.frontends.python.parallel import numpy_type_of
from plait.frontends.python.rows import RowPool
from plait.frontends.python.unpacking import Unpacker
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.nesting import Region
from plait.ops import elementwise as ew
from plait.ops.composites.shaping import pick
from plait.ops.composites.tracer import Tracer
from plait.ops.sources import SizeValues, constant_of
from plait.records import dataclass
from plait.runtime.calls import Test

_NEVER_NEGATIVE = (ew.ABS, ew.EXP, ew.SQRT)
_STORES: dict[type, Callable[[Any, Any], None]] = {
    list: change_list,
    dict: change_dict,
    RowPool: change_rows,
}
_SETTINGS: dict[type, str] = {defaultdict: "default_factory", deque: "maxlen"}
_KEEP_SIGNS = (ew.ADD, ew.MULTIPLY, ew.DIVIDE, ew.POWER)


@dataclass(frozen=True)
class SlotOwner:
    """The Python object that holds a slot's value between calls.

    `store(owner, change)` writes the value back.
    """

    owner: Guarded
    store: Callable[[Any, Any], None]
    address: Hashable  # equal for slots that alias in this call


class Captures:
    """Turns guarded objects into abstract values and slots, each on first use."""

    def __init__(self, trace: Trace, boundary: GuardBuilder, may_remove: bool) -> None:
        """`may_remove` says whether the program removes keys from any table."""
        self._may_remove = may_remove
        self.boundary = boundary
        self.prologue = Region()
        """The nodes that unpack the parameters. They come first, whenever they are made."""
        self.homes: dict[Slot, SlotOwner] = {}
        self._trace = trace
        self.values: dict[Hashable, Abstract] = {}
        self._slots: dict[Hashable, Slot] = {}
        self._originals: dict[Box, Slot] = {}

    def value(self, given: Guarded) -> Abstract:
        if given.place not in self.values:
            with self._trace.inside(self.prologue):
                self.values[given.place] = self._converted(given)
        return self.values[given.place]

    def held(self, value: object) -> Abstract:
        """An object that no call can replace."""
        return self.value(self.holder(value))

    def holder(self, value: object) -> Guarded:
        return self.boundary.holder(value, getattr(value, "__name__", "a constant"))

    def object(self, given: Guarded) -> Any:
        """This call's object. Only what is guarded may be learnt from it."""
        return self.boundary.objects[given.place]

    def variable(self, function: Guarded, name: str) -> Slot:
        """The slot of a global, or of a closure variable of a function from outside the trace."""
        plain: FunctionType = self.object(function)
        if name in plain.__code__.co_freevars:
            number = plain.__code__.co_freevars.index(name)
            key: Hashable = (function.place, number)
            home = SlotOwner(
                function, partial(_set_cell, number), id((plain.__closure__ or ())[number])
            )
        else:
            key = (id(plain.__globals__), name)
            home = SlotOwner(function, partial(_set_global, name), key)
        return self._slot(key, name, home, lambda: self.boundary.variable(function, name))

    def attribute(self, owner: Guarded, name: str, is_own: bool = False) -> Slot:
        """An attribute's slot. With `is_own`, it is read only from the instance's `__dict__`."""
        plain = self.object(owner)
        if isinstance(names := getattr(plain, "__dict__", None), dict) and "__spec__" in names:
            key: Hashable = (id(names), name)  # a module's attribute is a global
        else:
            key = (owner.place, name)
        home = SlotOwner(owner, partial(_set_attribute, name), (id(plain), name))
        find = self.boundary.own if is_own else self.boundary.attribute
        return self._slot(key, name, home, partial(find, owner, name))

    def has_own(self, owner: Guarded, name: str) -> bool:
        """Whether the caller or the program has set an attribute on the instance itself."""
        return (owner.place, name) in self._slots or self.boundary.has_own(owner, name)

    def has_changes(self) -> bool:
        """Whether the present path has changed an outside object."""
        state, initial = self._trace.state, self._trace.initial
        return any(state.get(x, initial[x]) is not initial[x] for x in self._trace.written)

    def original(self, box: Box) -> Abstract:
        """What the call found in a list or a dict. A recursive function is passed it."""
        return self._trace.load(self._originals[box])

    def assume_not_negative(self, term: Tracer) -> bool:
        """Tries to prove `term` not negative from its formula, guarding the inputs' signs."""
        numbers = (x for x in self.boundary.given.values() if isinstance(x, GuardedNumber))
        passed = {x.term.value: x for x in numbers if x.type is not complex}
        pending, seen, needed = [term.value], set(), []
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            op, inputs = value.op, value.node.inputs if value.node else ()
            if value in passed and _is_not_negative(self.object(passed[value])):
                needed.append(passed[value])
            elif isinstance(op, SizeValues) and self._trace.assumptions.is_known(op.values[0]):
                pass
            elif (known := constant_of(value)) is not None:
                if not (known > 0).all():
                    return False
            elif op in _NEVER_NEGATIVE or (op == ew.MULTIPLY and inputs[0] is inputs[1]):
                if not value.dtype.is_float:
                    return False
            elif value.dtype.is_float and (op in _KEEP_SIGNS or isinstance(op, ew.Cast)):
                pending += inputs[:1] if op == ew.POWER else inputs
            else:
                return False
        for given in needed:
            guard = self.boundary.guards[given.place]
            guard = guard._replace(test=Test.PREDICATE, expected=_is_not_negative)
            self.boundary.guards[given.place] = guard
        return True

    def _slot(
        self, key: Hashable, name: str, home: SlotOwner, find: Callable[[], Guarded | None]
    ) -> Slot:
        if key not in self._slots:
            slot = self._slots[key] = Slot(name)
            given = find()
            self._trace.initial[slot] = self.value(given) if given else Sentinel.UNBOUND
            self.homes[slot] = home
            if _is_setting(self._trace.initial[slot]):
                self._trace.settings.add(slot)
        return self._slots[key]

    def _converted(self, given: Guarded) -> Abstract:
        trace = self._trace
        match given:
            case Fixed(value):
                return Members(frozenset(value), (given.place,)) if type(value) is set else value
            case GuardedNumber(kind, term) if kind is int:
                return trace.size(term)
            case GuardedNumber(kind, term):
                planes = [pick(term, 0, n) for n in range(2)] if term.rank else [term]
                return Scalar(kind, *planes)
            case GuardedArray():
                return dialect.from_given(trace, given)
            case GuardedEncoded(plain=plain):
                return encoded.from_given(trace, given, self.value(plain))
            case GuardedInstance(value) if scalar := numpy_type_of(value):
                self.boundary.fix(given)
                return scalar
            case GuardedInstance(value):
                return GuardedObject(given, type(value))
            case PackedContainer():
                return self._unpacked(given)
        assert isinstance(given, GuardedContainer)
        items = tuple(map(self.value, given.items))
        if issubclass(given.type, tuple):
            return tuple.__new__(given.type, items)
        content = Items(None, items) if given.type is list else Fields(given.keys, items)
        return self._box(given, given.type, content)

    def _box(self, given: Guarded, kind: type, content: Abstract) -> Box:
        box = Box(kind, given.place.name, given)
        self._originals[box] = original = Slot()
        self._trace.initial[box] = self._trace.initial[original] = content
        self.homes[box] = SlotOwner(given, _STORES.get(kind, change_table), id(self.object(given)))
        box.sites = frozenset([given.place] if kind is dict else ())
        self._trace.settings.add(box)
        return box

    def _unpacked(self, given: PackedContainer) -> Box:
        name = _SETTINGS.get(given.type)
        found = self.boundary.attribute(given, name) if name else None
        unpacker = Unpacker(self._trace, given, lambda rows, x: self._box(rows, RowPool, x))
        content = unpacker.content(self.value(found) if found else None, self._may_remove)
        return self._box(given, HashDict if given.type is dict else given.type, content)


def _set_cell(number: int, function: FunctionType, value: object) -> None:
    if value is not Sentinel.UNBOUND:
        (function.__closure__ or ())[number].cell_contents = value


def _set_global(name: str, function: FunctionType, value: object) -> None:
    if value is not Sentinel.UNBOUND:
        function.__globals__[name] = value


def _set_attribute(name: str, owner: object, value: object) -> None:
    if value is not Sentinel.UNBOUND:
        setattr(owner, name, value)


def _is_not_negative(number: float) -> bool:
    return math.copysign(1.0, number) > 0


def _is_setting(value: Abstract) -> bool:
    return value is None or isinstance(value, str) or is_number(value)
