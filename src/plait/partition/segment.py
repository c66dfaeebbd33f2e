"""Segments: fused graphs ready to schedule. An area that only reshapes becomes an alias."""

from collections.abc import Iterator, Mapping
from dataclasses import field

from plait.fusion.fused import FusedArea, FusedGraph
from plait.ir.graph import Pattern, Value
from plait.records import dataclass


@dataclass(frozen=True, eq=False)
class Segment:
    """A straight line of launches, one for each area, in topological order."""

    parameters: tuple[Value, ...]
    areas: tuple[FusedArea, ...]
    results: tuple[Value, ...]
    aliases: Mapping[Value, Value]
    joins: Mapping[Value, tuple[Value, ...]] = field(default_factory=dict)  # as in `FusedGraph`

    def storage(self, value: Value) -> Value:
        """The parameter, weight, elided concat or area output whose memory holds `value`."""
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
