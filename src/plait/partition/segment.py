"""Straight-line segments, in which an area that only reshapes is an alias and runs nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import field

from plait.fusion.fused import FusedArea, FusedGraph
from plait.ir.graph import Pattern, Value
from plait.records import dataclass


@dataclass(frozen=True, eq=False)
class Segment:
    """Each area is one launch. They are in an order that defines each value before its uses."""

    parameters: tuple[Value, ...]
    areas: tuple[FusedArea, ...]
    results: tuple[Value, ...]
    aliases: Mapping[Value, Value]
    joins: Mapping[Value, tuple[Value, ...]] = field(default_factory=dict)  # as in `FusedGraph`

    def storage(self, value: Value) -> Value:
        """The parameter, weight, join or output of an area whose memory holds `value`."""
        return self.aliases.get(value, value)

    def sources(self, value: Value) -> Iterator[Value]:
        """The parameters, weights and outputs of areas that have the elements of `value`."""
        pending = [self.storage(value)]
        while pending:
            if (source := pending.pop()) in self.joins:
                pending += reversed(self.joins[source])
            else:
                yield source


def partition(graph: FusedGraph) -> Segment:
    aliases: dict[Value, Value] = {}
    launched = []
    for area in graph.areas:
        if all(node.op.pattern is Pattern.RESHAPE for node in area.nodes):
            for node in area.nodes:
                aliases[node.output] = aliases.get(node.inputs[0], node.inputs[0])
        else:
            launched.append(area)
    return Segment(graph.parameters, tuple(launched), graph.results, aliases, graph.joins)
