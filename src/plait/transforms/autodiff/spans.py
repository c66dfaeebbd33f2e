"""A span: the nodes of a graph that lie between a pair of markers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import draft, rewrite
from plait.ops.gradients import Watch
from plait.records import dataclass
from plait.transforms.control_rules import stand_for


@dataclass(frozen=True)
class MarkedSpan:
    """The nodes between a pair of markers: the function to differentiate or batch.

    The last input of the closing marker is an output of the opening one.
    """

    graph: Graph
    closing: Node

    @property
    def opening(self) -> Node:
        node = self.closing.inputs[-1].node
        assert node
        return node

    @cached_property
    def start(self) -> int:
        return self.graph.nodes.index(self.opening) + 1

    @cached_property
    def end(self) -> int:
        return self.graph.nodes.index(self.closing)

    @property
    def nodes(self) -> Sequence[Node]:
        return self.graph.nodes[self.start : self.end]

    @property
    def rest(self) -> Graph:
        """What follows the closing marker."""
        return replace(self.graph, nodes=self.graph.nodes[self.end + 1 :])

    def within(self, graph: Graph) -> MarkedSpan:
        """The same span, in the graph as a pass has rebuilt it."""
        return MarkedSpan(graph, next(node for node in graph.nodes if node.op is self.closing.op))

    def replaced(
        self, nodes: Sequence[Node], outputs: Sequence[Value], rest: Graph | None = None
    ) -> Graph:
        """The graph with other nodes for the span and its markers, which may be drafts.

        `outputs` stand for those of the closing marker.
        """
        rest = rest or self.rest
        opening = self.opening if isinstance(self.opening.op, Watch) else None
        naming = draft(Watch(), outputs, self.closing.outputs, self.closing.origin)

        def skip(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
            if node is naming:
                return stand_for(builder, self.closing, inputs)
            return inputs if node is opening else None

        before = self.graph.nodes[: self.start - (opening is None)]
        return rewrite(replace(rest, nodes=(*before, *nodes, naming, *rest.nodes)), control=skip)
