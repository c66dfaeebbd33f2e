"""The fusion driver: applies a device's fuse patterns in order, and records each refusal.

t = x * x; s = sum(t); y = x / s    becomes    one area, with input x and output y
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from plait.fusion.areas import Area, AreaGraph
from plait.fusion.fused import FusedArea, FusedGraph, Refusal
from plait.fusion.space import Unfusable
from plait.ir.graph import Graph


class FusePattern(ABC):
    """A rule that proposes profitable merges of areas.

    The engine refuses those that would be wrong or wasteful.
    """

    @abstractmethod
    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        """The earlier areas that `area` should absorb."""

    def merge(self, areas: AreaGraph, producer: Area, consumer: Area) -> None:
        areas.merge(producer, consumer)

    def place(self, graph: FusedGraph) -> FusedGraph:
        """Lets values share buffers. It runs once all areas are final, and only for a plan."""
        return graph


def fuse(graph: Graph, patterns: Sequence[FusePattern]) -> FusedGraph:
    areas = AreaGraph(graph)
    areas.merge_into_update()
    # By both areas and their sizes: the verdict stands until one of them grows.
    refusals: dict[tuple[Area, int, Area, int], Refusal] = {}

    def absorb_one(pattern: FusePattern, consumer: Area) -> bool:
        for producer in pattern.candidates(areas, consumer):
            key = (producer, producer.size, consumer, consumer.size)
            if key not in refusals:
                try:
                    pattern.merge(areas, producer, consumer)
                    return True
                except Unfusable as reason:
                    name = type(pattern).__name__
                    refusals[key] = Refusal(name, producer.dominant, consumer.dominant, str(reason))
        return False

    for pattern in patterns:
        for area in sorted(areas.areas, key=lambda area: area.order):
            while area in areas.areas and absorb_one(pattern, area):
                pass
    standing = {
        (producer, consumer): refusal
        for (producer, _, consumer, _), refusal in refusals.items()
        if producer in areas.areas and consumer in areas.areas
    }
    fused = tuple(areas.finish())
    return FusedGraph(graph.parameters, fused, graph.results, tuple(standing.values()))


def split(area: FusedArea) -> tuple[FusedArea, ...]:
    """Areas of one op each, which together have the inputs and outputs of `area`."""
    return tuple(part.placed(area.placements) for part in fuse(area.as_graph(), ()).areas)
