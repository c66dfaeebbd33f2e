"""Abstract types: the one representation of the values that different paths bring to a join.

An abstract type flattens any of those values to parts, which are tracers and sizes, and builds a
value from parts again. A loop has reached its fixed point once its abstract types stay equal.

    0 and x[i]       a tagged union of the int 0 and a float64, with both promoted (the blend)
    [] and [x[i]]    a list of run-time length, kept as a column for each part of its items
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import field
from functools import cached_property
from typing import Any, cast

from plait.frontends.python.block_arguments import PYTHON_INT, Parts, Path
from plait.frontends.python.objects import (
    COPY,
    Box,
    Sentinel,
    TaggedUnion,
    new_box,
    put_together,
    taken_apart,
    walk,
)
from plait.frontends.python.promotion import converted
from plait.frontends.python.unique_fields import note_tuple
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Abstract, Part, Scalar
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer, where
from plait.records import dataclass


class PathState:
    """The abstract state at the end of one of the paths into a join."""

    def __init__(
        self, trace: Trace, state: Mapping[Slot, Abstract], is_outer: bool = False
    ) -> None:
        self.trace, self.state = trace, state
        self.is_outer = is_outer  # whether all of its values are in scope at the join

    def __getitem__(self, slot: Slot) -> Abstract:
        if slot in self.state:
            return self.state[slot]
        return self.trace.initial.get(slot, Sentinel.ABSENT)

    def is_shared(self, box: Box) -> bool:
        """Whether a box has several names, so that it cannot be replaced by a copy."""
        return box.given is not None or self._references[box] > 1

    def is_named(self, box: Box) -> bool:
        return self._references[box] > 0

    def boxes_in(self, value: Abstract) -> list[Box]:
        """The boxes in a value, at any depth, each as often as it is held."""
        found: list[Box] = []
        pending, seen = [value], set()
        while pending:
            for box in (x for x in walk(pending.pop()) if isinstance(x, Box)):
                found.append(box)
                pending += () if box in seen else [self[box]]
                seen.add(box)
        return found

    @cached_property
    def _references(self) -> Counter[Box]:
        counts: Counter[Box] = Counter()
        slots = {**self.trace.initial, **self.state}
        pending = [slot for slot in slots if not isinstance(slot, Box) or slot.given]
        while pending:
            for value in walk(self[pending.pop()]):
                if isinstance(value, Box):
                    counts[value] += 1
                    if counts[value] == 1 and not value.given:
                        pending.append(value)
        return counts


class AbstractType(ABC):
    """The static structure of a value at a join. The code also calls it a layout."""

    @abstractmethod
    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        """Adds the parts of a value. That may emit nodes."""

    @abstractmethod
    def build(self, trace: Trace, path: Path, parts: Parts) -> Abstract: ...


@dataclass(frozen=True)
class ConstantType(AbstractType):
    """The same value on every path. It has no parts."""

    identity: Hashable
    value: Abstract = field(compare=False)

    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        pass

    def build(self, trace: Trace, path: Path, parts: Parts) -> Abstract:
        return self.value


@dataclass(frozen=True)
class NumberType(AbstractType):
    """A Python or NumPy scalar of one type."""

    type: type

    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        if self.type is int:
            parts[(*path, PYTHON_INT)] = value
        else:
            _add_scalar(side.trace, converted(side.trace, value, self.type), path, parts)

    def build(self, trace: Trace, path: Path, parts: Parts) -> Abstract:
        return (
            parts[(*path, PYTHON_INT)]
            if self.type is int
            else _scalar(trace, self.type, path, parts)
        )


@dataclass(frozen=True)
class Arrayed(AbstractType):
    """An array of one form."""

    form: Hashable
    merge: Any = field(compare=False)  # NumPy's front end knows what an array's parts are

    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        parts.update({(*path, n): part for n, part in enumerate(self.merge.parts(value))})

    def build(self, trace: Trace, path: Path, parts: Parts) -> Abstract:
        found: list[Part] = []
        while (key := (*path, len(found))) in parts:
            found.append(parts[key])
        return self.merge.with_parts(tuple(found))


@dataclass(frozen=True)
class Composed(AbstractType):
    """An immutable aggregate, such as a tuple, with an abstract type for each item."""

    key: Any
    items: tuple[AbstractType, ...]

    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        pieces = taken_apart(value)
        assert pieces
        if isinstance(value, tuple):
            note_tuple(side.trace, value)
        for n, (layout, item) in enumerate(zip(self.items, pieces[1], strict=True)):
            layout.flatten(side, item, (*path, n), parts)

    def build(self, trace: Trace, path: Path, parts: Parts) -> Abstract:
        items = [layout.build(trace, (*path, n), parts) for n, layout in enumerate(self.items)]
        value = put_together(self.key, items)
        trace.identities.tuples[id(value)] = value  # it is one of those that were flattened
        return value


@dataclass(frozen=True)
class Copied(AbstractType):
    """A mutable object that differs between paths, so its content is copied into a new box.

    The copy is frozen if the originals can still be reached. If this `freezes` them too, neither
    side can change.
    """

    type: type
    content: AbstractType
    is_frozen: bool
    freezes: bool
    sites: frozenset[Hashable] = field(compare=False)

    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        value.is_frozen |= self.freezes
        self.content.flatten(side, side[value], path, parts)

    def build(self, trace: Trace, path: Path, parts: Parts) -> Abstract:
        box = new_box(trace, self.type, self.content.build(trace, path, parts))
        box.is_frozen, box.sites = self.is_frozen, self.sites
        box.holder = COPY if self.is_frozen else None
        return box


@dataclass(frozen=True)
class Union(AbstractType):
    """The type of a `TaggedUnion`. `kinds` has the `kind_of` of each option's values."""

    kinds: tuple[Hashable, ...]
    options: tuple[AbstractType, ...]
    blend: type | None
    kind_of: Any = field(compare=False)

    def flatten(self, side: PathState, value: Abstract, path: Path, parts: Parts) -> None:
        trace = side.trace
        options = value.options if isinstance(value, TaggedUnion) else (value,)
        numbers = [self.kinds.index(self.kind_of(option)) for option in options]
        for option, n in zip(options, numbers, strict=True):
            self.options[n].flatten(side, option, (*path, n), parts)
        dtype = DType.BOOL if len(self.options) == 2 else DType.INT64
        if numbers == list(range(len(self.options))):
            parts[(*path, "tag")] = value.tag
        else:
            parts[(*path, "tag")] = _chosen(value, [trace.constant(n, dtype) for n in numbers])
        if self.blend is None:
            return
        if isinstance(value, TaggedUnion) and value.blend and value.blend.type is self.blend:
            blend = value.blend
        else:
            planes = (converted(trace, option, self.blend).parts for option in options)
            blend = Scalar(
                self.blend, *(_chosen(value, list(p)) for p in zip(*planes, strict=True))
            )
        _add_scalar(trace, blend, (*path, "blend"), parts)

    def build(self, trace: Trace, path: Path, parts: Parts) -> Abstract:
        blend = _scalar(trace, self.blend, (*path, "blend"), parts) if self.blend else None
        # An option of the blend's type is the blend when it is chosen, so a sum is carried once.
        options = (
            blend
            if blend
            and blend.type is not int
            and layout == NumberType(blend.type)  # an int is a size
            else layout.build(trace, (*path, n), parts)
            for n, layout in enumerate(self.options)
        )
        return TaggedUnion(cast(Tracer, parts[(*path, "tag")]), tuple(options), blend)


def _chosen(value: Abstract, terms: list[Tracer]) -> Tracer:
    """Selects the tracer at the position of a `TaggedUnion`'s active option."""
    if len(terms) == 2:
        return where(value.tag, terms[1], terms[0])
    result = terms[0]
    for n, term in enumerate(terms[1:], 1):
        result = where(value.tag.equals(n), term, result)
    return result


def _add_scalar(trace: Trace, scalar: Scalar, path: Path, parts: Parts) -> None:
    trace.identities.stored.add(scalar.term.value)
    parts.update({(*path, n): term for n, term in enumerate(scalar.parts)})


def _scalar(trace: Trace, type: type, path: Path, parts: Parts) -> Scalar:
    trace.identities.loaded.add((term := cast(Tracer, parts[(*path, 0)])).value)
    return Scalar(type, term, cast(Tracer | None, parts.get((*path, 1))))
