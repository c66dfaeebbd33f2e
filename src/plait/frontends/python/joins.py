"""Joins: chooses one abstract type for each value where paths of control flow merge.

This is where SSA would place a phi. `block_arguments.py` then passes the values' parts.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

from plait.frontends.numpy import dialect
from plait.frontends.python.abstract_types import (
    AbstractType,
    Arrayed,
    Composed,
    ConstantType,
    Copied,
    NumberType,
    PathState,
    Union,
)
from plait.frontends.python.block_arguments import BlockArguments, Parts, Visibility
from plait.frontends.python.columns import Listed, StructOfArrays
from plait.frontends.python.objects import (
    IN_FUNCTION,
    Box,
    Closure,
    Items,
    Sentinel,
    TaggedUnion,
    identity,
    is_number,
    taken_apart,
    walk,
)
from plait.frontends.python.promotion import promoted
from plait.frontends.traced.identities import FloatIdentities
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Abstract, Dynamic, Part, python_type
from plait.ir.assumptions import Undecidable
from plait.ir.sizes import Expr
from plait.ops.composites.tracer import Tracer

Sample: TypeAlias = tuple[Abstract, PathState]
StateLayout: TypeAlias = dict[Slot, AbstractType]

_DEEPEST = 24


class JoinKind(Enum):
    """Where values merge. `ITEM` merges the items of a list of run-time length."""

    BRANCH = "branch"
    LOOP = "loop"
    CALL = "call"
    RETURN = "return"
    ITEM = "item"


class Aliased(Undecidable):
    """A box that has several names would have to be replaced by a copy."""


class PathJoin:
    """Computes the abstract types at one join. `before` is the state where the paths forked."""

    def __init__(self, trace: Trace, place: JoinKind, before: Mapping[Slot, Abstract]) -> None:
        self._trace, self._place, self._before = trace, place, PathState(trace, before)
        self._sees_outside = place in (JoinKind.BRANCH, JoinKind.LOOP)
        self._pending: list[Slot] = []
        self._depth = 0

    def changed(self, sides: Sequence[PathState]) -> list[Slot]:
        """The slots that some path wrote, without the boxes that it made."""
        before = self._before
        slots = {
            slot: None for side in sides for slot, x in side.state.items() if x is not before[slot]
        }
        return [s for s in slots if not isinstance(s, Box) or before[s] is not Sentinel.ABSENT]

    def state(
        self, sides: Sequence[PathState], slots: Iterable[Slot], varying: Iterable[Slot] = ()
    ) -> StateLayout:
        """The type of each slot. Numbers in `varying` are not constants, even if so far equal."""
        layouts: StateLayout = {}
        varying = dict.fromkeys(varying)
        self._pending = [*varying, *slots]
        for slot in self._pending:
            samples = [(side[slot], side) for side in sides if side[slot] is not Sentinel.ABSENT]
            if samples and slot not in layouts:
                layouts[slot] = self.layout(samples, slot in varying)
        return layouts

    def layout(self, samples: Sequence[Sample], varies: bool = False) -> AbstractType:
        """The abstract type that covers all the samples."""
        first, side = samples[0]
        is_proven = side.is_outer or len(samples) > 1
        if self._sees_outside and not varies and is_proven and all(x is first for x, _ in samples):
            return ConstantType(identity(first), first)
        options = [(option, side) for value, side in samples for option in _options(value)]
        by_identity = self._unmovable(samples)
        staying = self._unmovable_cells(options)
        groups: dict[Hashable, list[Sample]] = {}

        def kind(value: Abstract) -> Any:
            if isinstance(value, Closure) and (names := staying.get(kind_of(value))):
                return kind_of(value), *(value.items[0].entries[name] for name in names)
            is_told_apart = isinstance(value, Box) and value.type in by_identity
            return identity(value) if is_told_apart else kind_of(value)

        for value, side in options:
            groups.setdefault(kind(value), []).append((value, side))
        self._depth += 1
        if self._depth > _DEEPEST:
            raise Undecidable("a value here holds itself, or is nested more deeply at every turn")
        layouts = [self._one_kind(group, varies, by_identity) for group in groups.values()]
        self._depth -= 1
        if len(layouts) == 1:
            return layouts[0]
        are_numbers = all(is_number(value) for value, _ in options)
        blend = promoted(python_type(value) for value, _ in options) if are_numbers else None
        return Union(tuple(groups), tuple(layouts), blend, kind)

    def listed(self, samples: Sequence[Sample]) -> Listed:
        """The type of one list of run-time length that covers all the sampled lists."""
        known = [content.layout for content, _ in samples if isinstance(content, StructOfArrays)]
        items = [sample for layout in known for sample in layout.samples]
        items += ((x, side) for c, side in samples if isinstance(c, Items) for x in c.items)
        meeting = PathJoin(self._trace, JoinKind.ITEM, {})
        item = meeting.layout(items, varies=True)
        if found := next((layout for layout in known if layout.item == item), None):
            return found
        trace, carriage = self._trace, BlockArguments(self._trace, repeats=True, keeps=False)
        examples = tuple({_outline(x): (x, side) for x, side in items}.values())
        saved = trace.token, dict(trace.state), trace.identities
        trace.identities = FloatIdentities()
        with trace.inside(trace.new_region()):  # only the types of the parts are wanted
            for value, side in examples:
                parts: Parts = {}
                item.flatten(side, value, (), parts)
                carriage.admit(parts, _InputsOnly(trace))
        trace.token, trace.state, trace.identities = saved
        return Listed(item, examples, carriage)

    def _unmovable(self, samples: Sequence[Sample]) -> set[type]:
        """The types of the boxes that must keep their identity, and so cannot be copied."""
        if self._place is JoinKind.ITEM:
            return set()
        found: set[type] = set()
        boxes: dict[Box, None] = {}
        for value, side in samples:
            types = []
            for box in _options(value):
                if isinstance(box, Box):
                    is_named_twice = self._sees_outside and side.is_shared(box)
                    if is_named_twice or box.type in types:
                        found.add(box.type)
                    types.append(box.type)
                    boxes[box] = None
        # A handler may rebind a variable while the statement that failed still holds its old box.
        may_be_held = self._sees_outside and any(side[self._trace.thrown] for _, side in samples)
        for type in {box.type for box in boxes}:
            alike = [box for box in boxes if box.type is type]
            is_older = any(self._before[box] is not Sentinel.ABSENT for box in alike)
            if is_older and (len(alike) == 1 or may_be_held):
                found.add(type)
        return found

    def _unmovable_cells(self, options: Sequence[Sample]) -> dict[Hashable, list[str]]:
        """For each kind of closure, the variables whose cells must keep their identity.

        Closures that differ in those are separate options, so that a call knows its cells.
        """
        cells: dict[tuple[Hashable, str], list[Sample]] = {}
        for value, side in options:
            if isinstance(value, Closure):
                for name, cell in value.items[0].entries.items():
                    cells.setdefault((kind_of(value), name), []).append((cell, side))
        staying: dict[Hashable, list[str]] = {}
        for (kind, name), samples in cells.items():
            if self._unmovable(samples):
                staying.setdefault(kind, []).append(name)
        return staying

    def _one_kind(
        self, samples: Sequence[Sample], varies: bool, unmovable: set[type]
    ) -> AbstractType:
        first, _ = samples[0]
        if isinstance(first, Box):
            return self._boxes(samples, varies, first.type in unmovable)
        if isinstance(first, Items | StructOfArrays):
            lengths = {len(x.items) if isinstance(x, Items) else None for x, _ in samples}
            if len(lengths) > 1 or None in lengths:
                return self.listed(samples)
        if pieces := taken_apart(first):
            columns = zip(*((taken_apart(x) or pieces)[1] for x, _ in samples), strict=True)
            sides = [side for _, side in samples]
            items = (self.layout(list(zip(xs, sides, strict=True)), varies) for xs in columns)
            return Composed(pieces[0], tuple(items))
        is_constant = not (varies and is_number(first))
        if is_constant and len({identity(x) for x, _ in samples}) == 1 and self._is_outer(samples):
            return ConstantType(identity(first), first)
        if is_number(first):
            return NumberType(python_type(first))
        return Arrayed(first.form, self._merge(first))

    def _boxes(self, samples: Sequence[Sample], varies: bool, stays: bool) -> AbstractType:
        first, _ = samples[0]
        if not stays:
            is_item = self._place is JoinKind.ITEM
            content = self.layout([(side[box], side) for box, side in samples], is_item)
            freezes = is_item or (
                self._place is JoinKind.RETURN and any(side.is_shared(box) for box, side in samples)
            )
            is_frozen = (
                freezes or self._place is JoinKind.CALL or any(x.is_frozen for x, _ in samples)
            )
            sites = frozenset(site for box, _ in samples for site in box.sites)
            return Copied(first.type, content, is_frozen, freezes, sites)
        if self._before[first] is Sentinel.ABSENT:
            if self._place is not JoinKind.BRANCH:
                raise Aliased(
                    f"a {first.type.__name__} that is made here is carried on under several names. "
                    "Keep one name for it, or use an array."
                )
            self._pending.append(first)
        return ConstantType(identity(first), first)

    def _is_outer(self, samples: Sequence[Sample]) -> bool:
        first, side = samples[0]
        if not isinstance(first, Dynamic | Expr):
            return True
        return self._sees_outside and (
            side.is_outer or len(samples) > 1 or identity(first) in self._outer
        )

    @cached_property
    def _outer(self) -> set[Hashable]:
        values = (*self._before.state.values(), *self._trace.initial.values())
        return {identity(part) for value in values for part in walk(value)}

    def _merge(self, array: Abstract) -> object:
        trace = self._trace
        if self._place is not JoinKind.ITEM:
            return dialect.merge(trace, array, "join" if self._sees_outside else "call")
        shared = trace.regions[0].memo  # so that lists of such arrays can be joined as they are
        if (key := ("items", array.form)) not in shared:
            shared[key] = dialect.merge(trace, array, "item")
        return shared[key]


class _InputsOnly(Visibility):
    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self._trace = trace

    def hides(self, part: Part) -> bool:
        if isinstance(part, Tracer) or IN_FUNCTION in self._trace.region.memo:
            return super().hides(part)
        return self._trace.assumptions.is_run_time(part)


def as_columns(
    trace: Trace, content: Items | StructOfArrays, *newcomers: Abstract
) -> StructOfArrays:
    """A list's content as a struct of arrays, whose item type also covers `newcomers`."""
    side = PathState(trace, dict(trace.state))
    samples = [(content, side), (Items(None, newcomers), side)]
    return PathJoin(trace, JoinKind.ITEM, {}).listed(samples).columns_of(side, content)


def flattened(layouts: StateLayout, side: PathState) -> Parts:
    parts: Parts = {}
    for slot, layout in layouts.items():
        if (value := side[slot]) is not Sentinel.ABSENT:
            layout.flatten(side, value, (slot,), parts)
    return parts


def restore(trace: Trace, layouts: StateLayout, parts: Parts) -> None:
    for slot, layout in layouts.items():
        trace.store(slot, layout.build(trace, (slot,), parts))


def kind_of(value: Abstract) -> Any:
    """The key that groups values into a union's options. Those of one kind need no tag."""
    if isinstance(value, Items | StructOfArrays):
        return Items
    if isinstance(value, Box):
        return Box, value.type
    if is_number(value):
        return python_type(value)
    if isinstance(value, Dynamic):
        return Dynamic, value.form
    pieces = taken_apart(value)
    return pieces[0] if pieces else identity(value)


def _options(value: Abstract) -> Sequence[Abstract]:
    return value.options if isinstance(value, TaggedUnion) else (value,)


def _outline(value: Abstract) -> Hashable:
    """Equal for items that have parts of the same types."""
    return tuple(kind_of(x) if is_number(x) else identity(x) for x in walk(value))
