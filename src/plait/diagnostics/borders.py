"""Why two kernels, of which one reads the other, are not one.

The fusion engine judges only the merges that a pattern proposes, and areas grow after a refusal. So
each pair of final areas is put to the engine's own tests again.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from plait.fusion.areas import MAX_NODES
from plait.fusion.fused import FusedArea
from plait.fusion.legality import survey
from plait.fusion.space import Unfusable
from plait.ir.graph import Graph, Node, Pattern, Value
from plait.kernelbuild.transcript import Transcript
from plait.ops.compute import Compute
from plait.ops.views import View
from plait.partition.segment import Segment


@dataclass(frozen=True)
class FusionBoundary:
    producer: FusedArea
    consumer: FusedArea
    reason: str


def borders_of(transcript: Transcript, is_fused: bool) -> Iterator[FusionBoundary]:
    for segment in transcript.segments.values():
        line = _Line(segment)
        for producer, consumers in line.users.items():
            for consumer in consumers:
                reason = line.obstacle(producer, consumer) if is_fused else "fusion is turned off"
                yield FusionBoundary(producer, consumer, reason)
    module = transcript.final
    regions = (region for node in module.walk() for region in node.op.regions)
    for graph in (*module.functions.values(), *regions):
        yield from _between_segments(graph, transcript.segments)


class _Line:
    """The areas of one segment, and which reads which."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._places = {area: n for n, area in enumerate(segment.areas)}
        self._results = {source for x in segment.results for source in segment.sources(x)}
        self._readers: dict[Value, list[FusedArea]] = defaultdict(list)
        for area in segment.areas:
            for value in (source for x in area.inputs for source in segment.sources(x)):
                self._readers[value].append(area)
        self.users = {
            area: list(dict.fromkeys(user for x in area.outputs for user in self._readers[x]))
            for area in segment.areas
        }

    def obstacle(self, producer: FusedArea, consumer: FusedArea) -> str:
        for area in (consumer, producer):
            if area.stages or area.dominant.op.pattern is Pattern.OPAQUE:
                name = "attention" if area.stages else type(area.dominant.op).__name__
                return f"{name} has a kernel of its own"
        given = {
            value
            for value in consumer.inputs
            if not set(self._segment.sources(value)).isdisjoint(producer.outputs)
        }
        if any(
            node.op.pattern is Pattern.CONTRACTION for node in _repeaters(consumer, given, True)
        ):
            return "a contraction reads each element many times"
        if self._is_bypassed(producer, consumer):
            return "a third kernel needs the one, and the other needs that"
        if not given.issubset(producer.outputs):
            return "it is written into a concatenation, which is read as a whole"
        nodes = tuple(dict.fromkeys((*producer.nodes, *consumer.nodes)))
        if len(nodes) > MAX_NODES:
            return f"the area would have more than {MAX_NODES} ops"
        kept = [
            x for x in producer.outputs if x in self._results or {*self._readers[x]} - {consumer}
        ]
        try:
            survey(nodes, (*kept, *consumer.outputs))
        except Unfusable as reason:
            return str(reason)
        if any(_repeaters(consumer, given, False)):
            return "a value would be computed many times"
        if kept:
            return "the result is needed elsewhere too"
        if consumer.pattern is Pattern.CONTRACTION:
            return "an epilogue takes in only what follows the contraction"
        return "they could share a kernel, but no fuse pattern proposes it"

    def _is_bypassed(self, producer: FusedArea, consumer: FusedArea) -> bool:
        pending, seen = [x for x in self.users[producer] if x is not consumer], set()
        while pending:
            if (area := pending.pop()) is consumer:
                return True
            if area not in seen and self._places[area] < self._places[consumer]:
                seen.add(area)
                pending += self.users[area]
        return False


def _repeaters(area: FusedArea, given: set[Value], only_views: bool) -> Iterator[Node]:
    """The nodes that read an element of `given`, or of what follows from it, more than once."""
    reached = set(given)
    for node in area.nodes:
        if places := [n for n, value in enumerate(node.inputs) if value in reached]:
            if any(node.op.repeats_input(n, [x.type for x in node.inputs]) for n in places):
                yield node
            if isinstance(node.op, View) or not only_views:
                reached.add(node.output)


def _between_segments(graph: Graph, segments: Mapping[Graph, Segment]) -> Iterator[FusionBoundary]:
    made: dict[Value, tuple[Node, Sequence[FusedArea]]] = {}
    for node in graph.nodes:
        if not (isinstance(op := node.op, Compute) and (segment := segments.get(op.body))):
            continue
        for value, parameter in zip(node.inputs, segment.parameters, strict=False):
            if value in made:
                source, producers = made[value]
                reason = _why_cut(source, node, op)
                for consumer in segment.areas:
                    if parameter in map(segment.storage, consumer.inputs):
                        yield from (FusionBoundary(each, consumer, reason) for each in producers)
        for value, result in zip(node.outputs, segment.results, strict=False):
            if value.is_tensor:
                parts = set(segment.sources(result))
                made[value] = node, [x for x in segment.areas if not parts.isdisjoint(x.outputs)]


def _why_cut(source: Node, node: Node, op: Compute) -> str:
    if op.overwrites and node.inputs[0] in source.inputs:
        return "the array that the update overwrites must first be read in full"
    if op.overwrites:
        return "an update takes in only elementwise work that nothing else needs"
    assert isinstance(source.op, Compute)
    if source.op.overwrites:
        return "an update in place ends its kernel"
    if source.op.is_offloaded != op.is_offloaded:
        return "they run on different devices"
    return "control flow, a write, or a size that the data decides lies between them"
