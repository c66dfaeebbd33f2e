"""Builds nested regions that use outer values freely. `close` makes those values parameters."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import replay
from plait.ir.scopes import bound_by, live_nodes
from plait.ir.sizes import Size, Symbol
from plait.records import dataclass


@dataclass(eq=False)
class Region:
    """A region under construction, with what is known in it. It inherits its parent's facts."""

    nodes: list[Node] = field(default_factory=list)
    facts: list[Size] = field(default_factory=list)  # sizes that are not negative
    memo: dict[object, object] = field(default_factory=dict)  # what has been worked out so far

    def bound(self) -> set[Symbol]:
        return {symbol for node in self.nodes for symbol in bound_by(node)}


class NestingBuilder(Builder):
    """A builder whose insertion point can move into a nested `Region`."""

    def __init__(self) -> None:
        super().__init__()
        self.region = Region(self._nodes)

    def new_region(self) -> Region:
        return Region([], list(self.region.facts), dict(self.region.memo))

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """Nodes go to `region`. It may be entered again until it is closed."""
        outer = self.region
        self.region, self._nodes = region, region.nodes
        try:
            yield
        finally:
            self.region, self._nodes = outer, outer.nodes


def close(
    parameters: Sequence[Value], regions: Iterable[tuple[Region, Sequence[Value]]]
) -> tuple[list[Graph], list[Value]]:
    """Closure conversion: a graph for each region and its results, and the values they capture.

    Each graph takes `parameters`, and then all those values.
    """
    bodies = [(live_nodes(region.nodes, results), tuple(results)) for region, results in regions]
    captured: dict[Value, None] = {}
    for nodes, results in bodies:
        own = {*parameters, *(value for node in nodes for value in node.outputs)}
        read = (*(value for node in nodes for value in node.inputs), *results)
        captured |= dict.fromkeys(value for value in read if value not in own)
    graphs = []
    for nodes, results in bodies:
        graph = Graph((*parameters, *captured), nodes, results)
        builder = Builder(arguments := [Value(value.any_type) for value in graph.parameters])
        graphs.append(builder.finish(replay(graph, arguments, builder)))
    return graphs, list(captured)
