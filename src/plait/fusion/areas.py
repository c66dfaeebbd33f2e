"""The mutable graph of areas that fusion works on. An area is a group of ops for one kernel.

Reshapes, broadcasts and virtual ops cost nothing to repeat, so they belong to every area that reads
through them. Each other node starts as an area of its own. It stays a member of exactly one, unless
its area is dissolved, which makes it shared too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import field
from enum import IntEnum

from plait.fusion.attention import survey_attention
from plait.fusion.fused import FusedArea, Mode
from plait.fusion.legality import survey
from plait.fusion.space import Unfusable
from plait.ir.graph import Graph, Node, Pattern, Value
from plait.ops.sources import Constant
from plait.ops.updates import DynamicUpdateSlice
from plait.ops.views import Reshape
from plait.records import dataclass

MAX_NODES = 200
"""The size cap of an area, since building takes time superlinear in the size of a kernel."""
MAX_FORMULA = 1000
"""The cap of an elementwise area that no cut could split at a single value."""

_NEAREST_SIBLINGS = 3


class Relation(IntEnum):
    """How an edge between two areas reads its source."""

    INJECTIVE = 0  # each element of the source is read at most once
    BROADCAST = 1


@dataclass(eq=False)
class Area:
    """A group of ops that will become one kernel. Its pattern is that of its hardest op to fuse."""

    members: list[Node]
    pattern: Pattern
    dominant: Node
    size: int  # counts the shared nodes too
    order: int  # greater than that of every area that it reads
    inputs: dict[Area, Relation] = field(default_factory=dict)
    users: dict[Area, None] = field(default_factory=dict)  # an ordered set
    is_output: bool = False
    stages: tuple[FusedArea, ...] = ()
    parts: tuple[FusedArea, ...] = ()

    @property
    def sole_user(self) -> Area | None:
        """The area that uses it, when nothing else does."""
        return next(iter(self.users)) if len(self.users) == 1 and not self.is_output else None


def is_weight(value: Value) -> bool:
    """A constant that lives in memory. One with a single element is written into the code."""
    return isinstance(value.op, Constant) and value.op.array.size != 1


class AreaGraph:
    """The DAG of areas, kept in topological order, with the operations that merge them."""

    def __init__(self, graph: Graph) -> None:
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._parameters = set(graph.parameters)
        self._aliases: dict[Node, None] = {}
        self._stored = {self._strip_reshapes(value) for value in graph.results}
        self._area_of: dict[Node, Area] = {}
        self._readers: dict[Value, list[Node]] = {}
        self._whole_readers: dict[Value, list[Node]] = defaultdict(list)
        self._earlier_readers: dict[Node, list[Node]] = defaultdict(list)
        self.areas: dict[Area, None] = {}
        for node in graph.nodes:
            is_stored = node.output in self._stored and not isinstance(node.op, Constant)
            if is_stored or not node.op.pattern.is_free:
                self._start_area(node)

    def merge(self, producer: Area, consumer: Area) -> None:
        """Let `consumer` absorb `producer`, or raise `Unfusable` and change nothing."""
        _require_room(producer, consumer)
        after = _reachable(producer, consumer, forward=True)
        members = producer.members + consumer.members
        is_plain = max(producer.pattern, consumer.pattern) <= Pattern.BROADCAST
        if not (is_plain and producer.sole_user and self._reads_directly(consumer, producer)):
            survey(self._closure(members)[0], self._outputs(members))
        _reorder(producer, consumer, after)
        self._absorb(producer, consumer)

    def merge_into_update(self) -> None:
        """Merges each in-place update with the producers that partitioning put in its graph."""
        for update in [
            area for area in self.areas if isinstance(area.dominant.op, DynamicUpdateSlice)
        ]:
            while update.inputs:
                self._absorb(max(update.inputs, key=lambda area: area.order), update)

    def merge_into_stream(self, producer: Area, consumer: Area) -> None:
        """For an opaque op that reads its one input once, in order, and is its sole user."""
        _require_room(producer, consumer)
        self._absorb(producer, consumer)

    def merge_as_attention(self, first: Area, middle: Area, last: Area) -> None:
        """Each of the first two has the next for its sole user, so no cycle can arise."""
        stages = tuple(map(self.freeze, (first, middle, last)))
        survey_attention(stages)
        self._absorb(middle, last)
        self._absorb(first, last)
        last.stages, last.pattern = stages, Pattern.OPAQUE

    def merge_siblings(self, earlier: Area, later: Area, side_by_side: bool) -> None:
        """Horizontal fusion of independent areas: one loop, or one launch if `side_by_side`."""
        if earlier in later.inputs:
            raise Unfusable("one needs the other")
        _require_room(earlier, later)
        after = _reachable(earlier, later, forward=True)
        parts = (*self._parts(earlier), *self._parts(later)) if side_by_side else ()
        if any(node.op.can_fail for part in parts for node in part.nodes):
            raise Unfusable("kernels side by side check no indices")
        if not side_by_side:
            members = earlier.members + later.members
            survey(self._closure(members)[0], self._outputs(members))
        _reorder(earlier, later, after)
        later.inputs[earlier], earlier.users[later] = Relation.INJECTIVE, None
        self._absorb(earlier, later)
        later.parts = parts

    def siblings(self, area: Area) -> list[Area]:
        """The nearest earlier areas that read, without broadcasting, what `area` reads."""
        found: dict[Area, None] = {}
        for node in area.members:
            for earlier in self._earlier_readers[node]:
                if (sibling := self._area_of.get(earlier)) and sibling.order < area.order:
                    found[sibling] = None
        return sorted(found, key=lambda sibling: -sibling.order)[:_NEAREST_SIBLINGS]

    def dissolve(self, area: Area) -> None:
        """Let each user compute `area` for itself, or raise `Unfusable` and change nothing."""
        readers = [node for value in self._outputs(area.members) for node in self._readers[value]]
        readers = [node for node in readers if self._area_of[node] is not area]
        for user in area.users:
            _require_room(area, user)
            survey(self._closure(area.members + user.members)[0], self._outputs(user.members))
        for value in self._closure(area.members)[1]:
            if value in self._readers:
                others = (node for node in self._readers[value] if self._area_of[node] is not area)
                self._readers[value] = [*others, *readers]
        for user in area.users:
            del user.inputs[area]
            user.pattern, user.size = max(user.pattern, area.pattern), user.size + area.size
            for source, relation in area.inputs.items():
                user.inputs[source] = max(relation, user.inputs.get(source, relation))
                source.users[user] = None
        for source in area.inputs:
            del source.users[area]
        for node in area.members:
            del self._area_of[node]
        del self.areas[area]

    def _absorb(self, producer: Area, consumer: Area) -> None:
        relation = consumer.inputs.pop(producer)
        del producer.users[consumer], self.areas[producer]
        for source, inner in producer.inputs.items():
            consumer.inputs[source] = max(inner, relation, consumer.inputs.get(source, inner))
            if producer.pattern >= Pattern.REDUCE:  # its result is repeated, but not its work
                consumer.inputs[source] = inner
            del source.users[producer]
            source.users[consumer] = None
        for user in producer.users:
            outer = user.inputs.pop(producer)
            user.inputs[consumer] = max(outer, user.inputs.get(consumer, outer))
            consumer.users[user] = None
        if producer.pattern > consumer.pattern:
            consumer.pattern, consumer.dominant = producer.pattern, producer.dominant
        consumer.members += producer.members
        consumer.size += producer.size
        consumer.is_output |= producer.is_output
        self._area_of.update(dict.fromkeys(producer.members, consumer))

    def finish(self) -> list[FusedArea]:
        fused = [self.freeze(area) for area in sorted(self.areas, key=lambda area: area.order)]
        for node in sorted(self._aliases, key=self._positions.__getitem__):
            fused.append(
                FusedArea((node,), node.inputs, (node.output,), Pattern.RESHAPE, node, Mode.BASIC)
            )
        return fused

    def freeze(self, area: Area) -> FusedArea:
        nodes, inputs = self._closure(area.members)
        computing = sum(not node.op.pattern.is_free for node in nodes)
        mode = Mode.BASIC if computing <= 1 else Mode.COMPOSITE
        outputs = self._outputs(area.members)
        if area.stages:  # the first layer computes a shared mask earlier than the others read it
            inputs = _in_order_of_use(inputs, outputs)
        return FusedArea(
            nodes, inputs, outputs, area.pattern, area.dominant, mode, area.stages, area.parts
        )

    def _parts(self, area: Area) -> tuple[FusedArea, ...]:
        return area.parts or (self.freeze(area),)

    def _strip_reshapes(self, value: Value) -> Value:
        while value.node in self._positions and value.node and isinstance(value.op, Reshape):
            self._aliases[value.node] = None
            value = value.node.inputs[0]
        return value

    def _start_area(self, node: Node) -> None:
        size = max(len(node.inputs) - 2, 1)  # a concatenation has code for each part
        area = Area([node], node.op.pattern, node, size, self._positions[node])
        area.is_output = node.output in self._stored
        for place, value in enumerate(node.inputs):
            relation = Relation(node.op.repeats_input(place, [x.type for x in node.inputs]))
            is_whole = True
            while self._is_inlined(value) and value.node:
                area.size += 1
                if not value.node.inputs:
                    break
                if value.node.op.pattern is Pattern.BROADCAST:
                    relation, is_whole = Relation.BROADCAST, False
                value = value.node.inputs[0]
            if is_whole and not isinstance(value.op, Constant):
                self._earlier_readers[node] += self._whole_readers[value][-_NEAREST_SIBLINGS:]
                self._whole_readers[value].append(node)
            if value.node and (source := self._area_of.get(value.node)):
                area.inputs[source] = max(relation, area.inputs.get(source, relation))
                source.users[area] = None
                self._readers[value].append(node)
        self._area_of[node] = area
        self._readers[node.output] = []
        self.areas[area] = None

    def _is_inlined(self, value: Value) -> bool:
        return not (value in self._parameters or value.node in self._area_of or is_weight(value))

    def _reads_directly(self, consumer: Area, producer: Area) -> bool:
        """Whether only reshapes lie between them, so that the merge needs no legality check."""
        return consumer.inputs[producer] is Relation.INJECTIVE and (
            len(self._outputs(producer.members)) == 1
        )

    def _closure(self, members: Iterable[Node]) -> tuple[tuple[Node, ...], tuple[Value, ...]]:
        """All the nodes of an area in order, and its inputs."""
        nodes = set(members)
        pending = [value for node in nodes for value in node.inputs]
        while pending:
            value = pending.pop()
            if value.node and value.node not in nodes and self._is_inlined(value):
                nodes.add(value.node)
                pending += value.node.inputs
        ordered = tuple(sorted(nodes, key=self._positions.__getitem__))
        inputs = (value for node in ordered for value in node.inputs if value.node not in nodes)
        return ordered, tuple(dict.fromkeys(inputs))

    def _outputs(self, members: Collection[Node]) -> tuple[Value, ...]:
        inside = set(members)
        escaping = [
            node
            for node in members
            if node.output in self._stored or not inside.issuperset(self._readers[node.output])
        ]
        return tuple(node.output for node in sorted(escaping, key=self._positions.__getitem__))


def _in_order_of_use(inputs: Collection[Value], outputs: Sequence[Value]) -> tuple[Value, ...]:
    """Depth first, so that equal areas get one kernel however their nodes were scheduled."""
    seen: dict[Value, None] = {}
    pending = list(reversed(outputs))
    while pending:
        if (value := pending.pop()) not in seen:
            seen[value] = None
            if value.node and value not in inputs:
                pending += reversed(value.node.inputs)
    return tuple(value for value in seen if value in inputs)


def _require_room(a: Area, b: Area) -> None:
    if a.size + b.size > MAX_NODES and not (a.size + b.size <= MAX_FORMULA and _are_knit(a, b)):
        raise Unfusable(f"the area would have more than {MAX_NODES} ops")


def _are_knit(a: Area, b: Area) -> bool:
    """Whether both are elementwise, and the later reads several values of the earlier."""
    if max(a.pattern, b.pattern) > Pattern.BROADCAST:
        return False
    first, second = sorted((a, b), key=lambda area: area.order)
    read = {value.node for node in second.members for value in node.inputs}
    return len(read.intersection(first.members)) > 1


def _reachable(producer: Area, consumer: Area, forward: bool) -> list[Area]:
    """The areas ordered between the two that one of them reaches. This is the cycle check."""
    start, goal = (producer, consumer) if forward else (consumer, producer)
    found = {start: None}
    pending = [start]
    while pending:
        area = pending.pop()
        for neighbour in area.users if forward else area.inputs:
            if neighbour is goal and area is not start:
                raise Unfusable("a third area lies between them")
            if producer.order < neighbour.order < consumer.order and neighbour not in found:
                found[neighbour] = None
                pending.append(neighbour)
    return sorted(list(found)[1:], key=lambda area: area.order)


def _reorder(producer: Area, consumer: Area, after: list[Area]) -> None:
    """Keep the order topological, moving only areas between the two (Pearce and Kelly's way)."""
    if not after:
        return
    before = _reachable(producer, consumer, forward=False)
    moved = [*before, producer, consumer, *after]
    for area, order in zip(moved, sorted(area.order for area in moved), strict=True):
        area.order = order
