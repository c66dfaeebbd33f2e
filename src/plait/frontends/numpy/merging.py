"""Arrays at joins (phis): carries a variable that holds different arrays on different paths.

    x = x + 1       in a loop, is a new array in every iteration

A `Merge` first tries to carry only the elements, which keeps the code pure. That loses aliasing, so
`settle` looks for a write that some alias would have seen. If there is one, the program is traced
again, and those merges carry refs. So does a swap of two buffers in a loop that writes to them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import field, replace
from enum import IntEnum
from itertools import count, islice
from math import inf
from typing import Any, Literal, TypeAlias, cast

from plait.errors import CompileError
from plait.frontends.calls.guards import Restart
from plait.frontends.calls.memory_order import Order
from plait.frontends.numpy.arrays import Array, Plane
from plait.frontends.numpy.layouts import Layout
from plait.frontends.numpy.locations import Ancestry, location_of, ref_location
from plait.frontends.numpy.storages import AccessKind, AliasInfo, Storage, alias_info
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Part
from plait.ir.graph import Graph, Module, Origin
from plait.ir.types import DType, Shape
from plait.ops.composites import compound_values
from plait.ops.composites.tracer import Tracer
from plait.ops.control import While
from plait.ops.effects import FlatRef
from plait.records import dataclass

Kind: TypeAlias = Literal["join", "call", "item", "snapshot", "reshape"]
"""A join of paths, a call that is not inlined, a list's item, a `snapshot`, a `reshaped_copy`."""


_TAGGED = "tagged"
_LOCATED = "located"
_OTHER_HOLDERS = {
    "item": "a list of run-time length holds it too. Put a `.copy()` in the list",
    "snapshot": "it has a view by `.view`, `.flat` or a host call. Take a `.copy()` of that",
}


class AliasMode(IntEnum):
    """How a merge passes its array: by value, by reference, or as a strided view of a ref."""

    ELEMENTS = 0
    STORAGE = 1  # a ref, of which the array is the whole
    WINDOW = 2  # a flat ref, an offset, strides and a shape


Hints: TypeAlias = dict[Hashable, Any]
"""What earlier traces found that the merges at each place need."""


class Retrace(Restart):
    """The hints have changed, so the program must be traced again."""


class Merge:
    """A phi for arrays: flattens each incoming one to IR values, and rebuilds one from those."""

    def __init__(self, trace: Trace, like: Array, kind: Kind) -> None:
        self.kind = kind
        self._trace, self._ledger = trace, alias_info(trace)
        self.like, self._ndim = like, like.ndim
        self._place = (trace.origin, kind, like.form)
        self.order = like.order if trace.budget else tuple(range(like.ndim))  # of its array
        least = AliasMode.STORAGE if kind == "call" else AliasMode.ELEMENTS
        self.carriage = self._ledger.hints.get(self._place, least)
        self.sources: set[Array] = set()  # the arrays that went in
        self.is_tagged = (self._place, _TAGGED) in self._ledger.hints
        self._has_strides = self._ledger.hints.get((self._place, _LOCATED))  # None with no location
        self.hides_argument = False  # whether its array is a copy that stands for a view of one

    def parts(self, array: Array) -> tuple[Part, ...]:
        self.sources.add(array)
        parts = (*self._parts(array), *self._location(array))
        return (*parts, self._tag(array)) if self.is_tagged else parts

    def with_parts(self, parts: Sequence[Part]) -> Array:
        end = len(parts) - self.is_tagged
        array = self._with_parts(parts[: (start := end - self._location_parts)])
        for plane in array.planes if start < end else ():
            plane.storage.location = cast(Sequence[Tracer], parts[start:end])
        if self.kind in ("join", "call"):
            self._ledger.joined[array] = self, cast(Tracer, parts[-1]) if self.is_tagged else None
        return array

    def add_tag(self) -> None:
        """From the next trace on, it also carries which argument its array is, if it is one."""
        self._ledger.hints[self._place, _TAGGED] = self.carriage

    def add_location(self, has_strides: bool) -> None:
        """From the next trace on, it also carries where its array lies."""
        key = self._place, _LOCATED
        self._ledger.hints[key] = has_strides or self._ledger.hints.get(key, False)

    @property
    def _location_parts(self) -> int:
        has_strides = self._has_strides and self.carriage is AliasMode.ELEMENTS
        return 0 if self._has_strides is None else 2 + self._ndim * bool(has_strides)

    def _location(self, array: Array) -> Sequence[Tracer]:
        if not self._location_parts:
            return ()
        if self.carriage is AliasMode.ELEMENTS:
            number, *rest = location_of(array.transposed(self.order))[: self._location_parts]
        else:
            number, *rest = ref_location(array)
        # Made on this path, so that a path with no such array passes a 0 in its place.
        return number + 0, *rest

    def hides_gaps(self) -> bool:
        """Whether it may give a dense array for one that is not."""
        if self.kind == "reshape" or self.carriage is not AliasMode.ELEMENTS:
            return False
        return not all(x.transposed(x.order).is_packed for x in self.sources)

    def mixes_orders(self) -> bool:
        """Whether an array that went in has another memory order than the one that comes out."""
        has_order = self.kind in ("join", "call", "item")
        return has_order and not all(x.transposed(self.order).is_in_c_order for x in self.sources)

    def tell_orders_apart(self) -> bool:
        """Makes the order part of the type, from the next trace on. False if that cannot help."""
        key = ("orders", self.like.unordered_form)
        if self.kind == "item" or key in self._ledger.hints or not self._trace.budget:
            return False
        self._ledger.hints[key] = self.carriage
        return True

    def _tag(self, array: Array) -> Tracer:
        arguments = [argument for _, argument in self._ledger.arguments.values()]
        _, tag = self._ledger.joined.get(array, (None, None))
        number = arguments.index(array) + 1 if array in arguments else 0
        return self._trace.constant(number, DType.INT64) if tag is None else tag

    def _parts(self, array: Array) -> tuple[Part, ...]:
        self._link(array)
        if self.carriage is AliasMode.ELEMENTS:
            elements = array.read(AccessKind.HAND_ON)
            is_stored = self.kind in ("join", "call")
            return (elements.transpose(self.order) if is_stored else elements).planes
        if not array.planes[0].is_plain:
            raise CompileError(
                "a variable holds a field of records on some paths only, and a write may show "
                "through it. Keep the records in the variable instead."
            )
        for plane in array.planes:
            plane.storage.is_shared = True
        if self.carriage is AliasMode.WINDOW:
            return (*array.shape, *(part for plane in array.planes for part in self._window(plane)))
        whole = Layout.whole(array.shape, self.order).path
        if any(plane.layout.path != whole for plane in array.planes):
            self.widen(AliasMode.WINDOW)
            raise Retrace
        return tuple(plane.storage.ref for plane in array.planes)

    def _with_parts(self, parts: Sequence[Part]) -> Array:
        terms = [part for part in parts if isinstance(part, Tracer)]
        order = self.order
        if self.kind not in ("join", "call"):
            order = order if terms[0].rank == self._ndim else ()
            terms = [x.transpose(order) if order else x for x in terms]
        if self.carriage is AliasMode.ELEMENTS:
            storages = Storage.for_planes(terms, self)
        else:
            storages = [Storage(ref, merge=self, is_shared=True) for ref in terms]
        if self.carriage is AliasMode.WINDOW:
            sizes = (part for part in parts if not isinstance(part, Tracer))
            shape = tuple(islice(sizes, self._ndim))
            weights = Layout.whole(shape, order).weights
            layouts = (
                Layout(shape, tuple(islice(sizes, self._ndim)), next(sizes), weights) for _ in terms
            )
            planes = list(map(Plane, storages, layouts))
        else:
            planes = [Plane.whole(storage, order) for storage in storages]
        return self._link(replace(self.like, planes=tuple(planes)))

    def joined(self, lists: Sequence[Tracer], axis: int, stacks: bool) -> Array:
        """A new array of all the items of a list. `lists` has one for each part."""
        planes = [
            compound_values.join(x, axis, stacks=stacks) for x in lists[: len(self.like.planes)]
        ]
        # Reading through a storage of this merge records that the items are still in use.
        return Array.holding(self._with_parts(planes).read())

    def widen(self, carriage: AliasMode) -> None:
        self._ledger.hints[self._place] = carriage

    def _link(self, array: Array) -> Array:
        self._ledger.links += ((plane.storage, self) for plane in array.planes)
        return array

    def _window(self, plane: Plane) -> tuple[Part, ...]:
        ref = plane.storage.ref
        if len(plane.storage.shape) != 1:
            (ref,) = self._trace.effect(FlatRef(), ref)
        return (ref, *plane.layout.strides, plane.layout.offset)


def argument_tag(array: Array) -> Tracer | None:
    """For an array from a join or a call that may be an argument: its number from 1, or else 0."""
    ledger = alias_info(array.trace)
    merges: set[Merge] = set()
    pending, sources = [array], set()
    while pending:
        sources.add(source := pending.pop())
        if source in ledger.joined and (merge := ledger.joined[source][0]) not in merges:
            merges.add(merge)
            pending += merge.sources
    if sources.isdisjoint(argument for _, argument in ledger.arguments.values()):
        return None
    if all(merge.is_tagged for merge in merges):
        return ledger.joined[array][1]
    for merge in merges:
        merge.add_tag()
    raise Retrace


def snapshot(sources: Sequence[Array], elements: TracedTensor, order: Order = ()) -> Array:
    """Stands for a view of `sources` that no layout describes. A write that it hides is refused."""
    merge = Merge(elements.trace, Array.holding(elements, order), "snapshot")
    merge.hides_argument = any(source.planes[0].storage.given for source in sources)
    return _copied(merge, sources, elements)


def reshaped_copy(array: Array, shape: Shape) -> Array:
    """For a reshape that is not known to be a view, although for some sizes it may be one.

    If some write could tell them apart, the program is specialised on those sizes.
    """
    trace, elements = array.trace, array.read().reshape(shape)
    sizes = (*shape, *array.shape, *array.planes[0].layout.strides)
    if all(isinstance(size, int) for size in sizes):
        return Array.holding(elements)
    merge = Merge(trace, Array.holding(elements), "reshape")
    if merge.carriage is AliasMode.ELEMENTS:
        return _copied(merge, [array], elements)
    for size in sizes:
        trace.fixed(size)
    raise Retrace


def _copied(merge: Merge, sources: Sequence[Array], elements: TracedTensor) -> Array:
    for source in sources:
        merge.parts(source)
    return merge.with_parts(elements.planes)


@dataclass
class _Life:
    """The live range of a storage and its writes, counted in nodes from the program's start."""

    created: float = -inf
    shared_from: float = inf
    read_until: float = -inf
    writes: list[tuple[int, Origin]] = field(default_factory=list)


def settle(ledger: AliasInfo, module: Module) -> None:
    """Raises `Retrace` if carrying elements has hidden a write from an alias."""
    lives = _lives(ledger, module) if ledger.links else {}
    has_changed = False
    for storages, merges in _alias_classes(ledger):
        is_kept = any(_gives_copies(merge) for merge in merges if merge in ledger.returned)
        lost = _lost_write({s: lives[s] for s in storages if s in lives}, merges, is_kept)
        by_elements = [merge for merge in merges if merge.carriage is AliasMode.ELEMENTS]
        joins = [merge for merge in by_elements if merge.kind in ("join", "reshape")]
        if lost and by_elements and not joins:
            other = _OTHER_HOLDERS[by_elements[0].kind]
            raise CompileError(f"{lost}: this changes an array in place, and {other}.")
        for merge in joins if lost else ():
            merge.widen(AliasMode.STORAGE)
            has_changed = True
    if has_changed:
        raise Retrace


def _alias_classes(ledger: AliasInfo) -> Iterator[tuple[list[Storage], list[Merge]]]:
    neighbours: dict[Hashable, list[Hashable]] = defaultdict(list)
    for storage, merge in ledger.links:
        neighbours[storage].append(merge)
        neighbours[merge].append(storage)
    while neighbours:
        members, pending = [], [next(iter(neighbours))]
        while pending:
            if (member := pending.pop()) in neighbours:
                members.append(member)
                pending += neighbours.pop(member)
        merges = [member for member in members if isinstance(member, Merge)]
        yield [member for member in members if isinstance(member, Storage)], merges


def _gives_copies(items: Merge) -> bool:
    """Views of arguments are rebuilt after the call, so those do show a later write."""
    return not all(root.given for root in Ancestry.of(items).roots)


def _lost_write(
    lives: dict[Storage, _Life], merges: Sequence[Merge], is_kept: bool
) -> Origin | None:
    """A write to one storage while another, which may be the same array, is still to be read.

    If a list of them `is_kept`, the caller reads that after every write.
    """
    # The order of events in different functions is not known.
    crosses_calls = any(merge.kind == "call" for merge in merges)
    for storage, life in lives.items():
        for time, origin in life.writes:
            is_item = storage.merge is not None and storage.merge.kind == "item"
            if is_item:
                return origin
            others = (lives[other] for other in lives if other not in (storage, storage.twin))
            if life.shared_from < time and (
                crosses_calls
                or is_kept
                or any(other.shared_from < time < other.read_until for other in others)
            ):
                return origin
    return None


def _lives(ledger: AliasInfo, module: Module) -> dict[Storage, _Life]:
    lives: dict[Storage, _Life] = defaultdict(_Life)
    clock = count()
    # Each with the times at which the loops around it start and end, outermost first.
    events: list[tuple[Storage, AccessKind, int, Origin, tuple[list[int], ...]]] = []

    def follow(graph: Graph, loops: tuple[list[int], ...]) -> None:
        for node in graph.nodes:
            time = next(clock)
            if noted := ledger.accesses.get(id(node.op)):
                events.append((*noted[1:], time, node.origin, loops))
            span = [time]
            for region in node.op.regions:
                follow(region, (*loops, span) if isinstance(node.op, While) else loops)
            span.append(next(clock))

    for graph in module.functions.values():
        follow(graph, ())
    for storage, access, time, origin, loops in events:
        life = lives[storage]
        # Whatever a loop does to an older storage, it may do at any time until it ends.
        start, end = next((span for span in loops if span[0] > life.created), (time, time))
        if access is AccessKind.CREATE:
            life.created = time
        elif access is AccessKind.WRITE:
            life.writes.append((time, origin))
        else:
            life.read_until = max(life.read_until, end)
        if access is AccessKind.HAND_ON:
            life.shared_from = min(life.shared_from, start)
    for storage in ledger.given.values():
        lives[storage].read_until = inf  # by the caller
    for storage, life in lives.items():
        if storage.is_shared or (storage.merge and storage.merge.kind == "item"):
            life.shared_from = -inf
        elif storage.merge:
            life.shared_from = life.created
    return lives
