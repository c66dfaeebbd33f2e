"""Lays out one function: a slot for each value, and the control arrows between its actors.

A token gets no slot. It stands for the actors that made it, and whatever takes it waits for them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import field

from plait.ir.compound import TOKEN, carried_shape
from plait.ir.graph import Value
from plait.ir.sizes import Symbol, as_atom
from plait.ops.sources import Constant
from plait.partition.steps import Callee
from plait.records import dataclass
from plait.runtime.flow import Fetch, FlowActor, Function, Operation, Slot, ValueActor
from plait.runtime.plan import ControlArrow
from plait.scheduling.tables import Tables


@dataclass(eq=False)
class ActorDraft:
    """An actor, before it has a position."""

    actor: FlowActor
    after: list["ActorDraft"] = field(default_factory=list)
    overwritten: Sequence[Slot] = ()
    followers: list["ActorDraft"] = field(default_factory=list)  # they come straight after it


def without_tokens(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.any_type != TOKEN]


class Wiring:
    """The builder of one function of a flow plan."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._slots: dict[Value | Constant | str, Slot] = {}
        self._slot_count = 0
        self._weights: list[Fetch] = []
        self._functions: list[Fetch] = []
        self._places: list[ActorDraft] = []
        self.tokens: dict[Value, list[ActorDraft]] = {}
        self.numbers: dict[Symbol, Slot] = {}
        """The int64 scalars that symbols are known to have."""
        self.axes: dict[Symbol, tuple[ActorDraft, Slot, int]] = {}
        """The first tensor that has each symbol as the length of an axis, and what makes it."""

    def new_slot(self) -> Slot:
        self._slot_count += 1
        return self._slot_count - 1

    def define(self, values: Iterable[Value]) -> tuple[Slot, ...]:
        slots = {value: self.new_slot() for value in without_tokens(values)}
        self._slots.update(slots.items())
        return tuple(slots.values())

    def slots(self, values: Iterable[Callee]) -> tuple[Slot, ...]:
        return tuple(self._slot(v) for v in values if isinstance(v, str) or v.any_type != TOKEN)

    def number(self, symbol: Symbol) -> Slot:
        """The slot with a symbol's value. It is read from a new tensor, to keep none alive."""
        if symbol not in self.numbers:
            maker, tensor, axis = self.axes[symbol]
            self.numbers[symbol] = slot = self.new_slot()
            maker.followers.append(
                ActorDraft(ValueActor((tensor,), (slot,), "", Operation.MEASURE, axis))
            )
        return self.numbers[symbol]

    def awaited(self, values: Iterable[Value]) -> list[ActorDraft]:
        return list(dict.fromkeys(place for v in values for place in self.tokens.get(v, ())))

    def add(
        self, actor: FlowActor, arguments: Iterable[Value], results: Iterable[Value]
    ) -> ActorDraft:
        self._places.append(place := ActorDraft(actor, self.awaited(arguments)))
        for value in results:
            if value.any_type == TOKEN:
                self.tokens[value] = [place]
            for axis, size in enumerate(carried_shape(value.any_type)):
                if isinstance(symbol := as_atom(size), Symbol):
                    self.axes.setdefault(symbol, (place, self._slots[value], axis))
        return place

    def function(self, name: str, is_nested: bool) -> Function:
        """Finishes it. An overwriting actor waits for earlier readers, so it needs no copy."""
        places = [each for place in self._places for each in (place, *place.followers)]
        positions = {place: position for position, place in enumerate(places)}
        readers: defaultdict[Slot, list[ActorDraft]] = defaultdict(list)
        arrows: list[ControlArrow] = []
        for position, place in enumerate(places):
            earlier = (reader for slot in place.overwritten for reader in readers.pop(slot, ()))
            sources = dict.fromkeys(positions[source] for source in (*place.after, *earlier))
            arrows += [ControlArrow(source, position) for source in sources if source > 0]
            for slot in place.actor.inputs:
                readers[slot].append(place)
        return Function(
            name,
            self._slot_count,
            tuple(self._weights),
            tuple(self._functions),
            tuple(place.actor for place in places),
            tuple(arrows),
            is_nested,
        )

    def _slot(self, value: Callee) -> Slot:
        if isinstance(value, str):
            return self._fetch(value, self._functions, self._tables.functions[value])
        if value in self._slots:
            return self._slots[value]
        assert isinstance(value.op, Constant), f"nothing computes {value}"
        return self._fetch(value.op, self._weights, self._tables.weight(value.op))

    def _fetch(self, key: Constant | str, fetches: list[Fetch], position: int) -> Slot:
        if key not in self._slots:
            self._slots[key] = self.new_slot()
            fetches.append(Fetch(self._slots[key], position))
        return self._slots[key]
