"""Overlaps communication with compute: makes each collective asynchronous, and delays its wait.

    y = all_reduce(x); z = y + 1; w = f(v)  becomes  t = begin(x); w = f(v); y = wait(t); z = y + 1

So independent work runs while data travels, and collectives that begin together can be merged.
"""

from dataclasses import replace

from plait.ir.compound import INTEGER, TOKEN
from plait.ir.graph import Control, Graph, Node, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ops.collectives import Collective, HalfCollective
from plait.ops.updates import Overwrite
from plait.runtime.ranks.world import ACTOR_FUNCTIONS, BEGIN, FINISH


def overlap_collectives(graph: Graph) -> Graph:
    if not graph.has(Collective):
        return graph
    graph = map_regions(graph, overlap_collectives)
    nodes: list[Node] = []
    held = _HeldBack()
    for node in graph.nodes:
        if isinstance(node.op, Control | Overwrite) and held.must_precede(node):
            nodes += held.nodes()
            held = _HeldBack()
        if isinstance(node.op, Collective):
            nodes.append(held.begin(node.op, node))
        elif not held.take(node):
            nodes.append(node)
    return rewrite(replace(graph, nodes=(*nodes, *held.nodes())))


class _HeldBack:
    """The halves that wait, and the work that needs their results."""

    def __init__(self) -> None:
        self._begun: dict[Value, Node] = {}  # by its result
        self._work: list[Node] = []
        self._given: set[Value] = set()
        self._read: set[Value] = set()

    def begin(self, op: Collective, node: Node) -> Node:
        """Later effects follow this half, and not the one that waits."""
        (token, result), name = node.outputs, BEGIN[op.kind]
        half = HalfCollective(name, ACTOR_FUNCTIONS[name], (INTEGER,), waits=False)
        self._begun[result] = first = Node(half, node.inputs, (TOKEN, INTEGER), node.origin)
        first.outputs = (token, first.outputs[1])
        self._given.add(result)
        return first

    def take(self, node: Node) -> bool:
        if self._given.isdisjoint(node.inputs):
            return False
        self._work.append(node)
        self._given.update(node.outputs)
        self._read.update(x for x in node.inputs if x.rank)
        return True

    def must_precede(self, step: Node) -> bool:
        """A step may overwrite an input, and would have to copy one that is still to be read."""
        overwrites = not isinstance(step.op, Collective) and not self._read.isdisjoint(step.inputs)
        return overwrites or not self._given.isdisjoint(step.inputs)

    def nodes(self) -> list[Node]:
        """None waits until all have begun."""
        waits = []
        for result, first in self._begun.items():
            half = HalfCollective(FINISH, ACTOR_FUNCTIONS[FINISH], (result.type,), waits=True)
            inputs = next(reversed(self._begun.values())).outputs[0], first.outputs[1]
            waits.append(wait := Node(half, inputs, (TOKEN, result.type), first.origin))
            wait.outputs = (wait.outputs[0], result)
        return [*waits, *self._work]
