"""Forward slicing: finds what in a loop's body depends on some of its parameters."""

from collections.abc import Iterable, Set

from plait.ir.compound import TOKEN
from plait.ir.graph import Graph, Node, Value
from plait.ir.scopes import attribute_symbols, bound_by, mentioned_by
from plait.ir.sizes import Symbol
from plait.ops.control import If, While
from plait.ops.sizing import BindSize


class Influence:
    """The values and symbols that depend on `seeds`, by data or by control dependence.

    It passes neither through tokens nor through the tensors that are `ignored`.
    """

    def __init__(
        self,
        body: Graph,
        seeds: Iterable[Value],
        ignored: Set[Value],
        entered: Set[Node] = frozenset(),
    ) -> None:
        """The inner loops that are `entered` make at least one trip."""
        self._entered = entered
        self._reached: set[Value | Symbol] = set(seeds)
        self._ignored = ignored
        self._symbols: dict[Node, set[Symbol]] = {}
        count = -1
        while count != (count := len(self._reached)):
            self._walk(body)

    def __contains__(self, item: Value | Symbol) -> bool:
        return item in self._reached

    def reaches(self, node: Node) -> bool:
        """For a node with no region."""
        if node not in self._symbols:
            is_plain = all(x.is_tensor and not x.rank for x in node.outputs)
            self._symbols[node] = {
                *(attribute_symbols(node.op) if is_plain else mentioned_by(node))
            }
        reached = self._reached
        return not (reached.isdisjoint(node.inputs) and reached.isdisjoint(self._symbols[node]))

    def _walk(self, graph: Graph) -> None:
        for node in graph.nodes:
            op = node.op
            if isinstance(op, If):
                for branch in op.branches:
                    self._pass(node.inputs[1:], branch.parameters)
                    self._walk(branch)
                    self._pass(branch.results, node.outputs)
                self._add(node, node.inputs[0] in self)
            elif isinstance(op, While):
                go, *results = op.body.results
                self._pass(node.inputs[1:], op.body.parameters)
                self._walk(op.body)
                self._pass(results, op.body.parameters)
                self._pass(results if node in self._entered else op.body.parameters, node.outputs)
                self._add(node, node.inputs[0] in self or go in self)
            elif self.reaches(node):
                self._add(node, True)
                self._reached.update(bound_by(node) if isinstance(op, BindSize) else ())

    def _pass(self, sources: Iterable[Value], targets: Iterable[Value]) -> None:
        pairs = zip(sources, targets, strict=False)
        self._reached.update([b for a, b in pairs if a in self._reached and self._takes(b)])

    def _add(self, node: Node, is_reached: bool) -> None:
        self._reached.update(x for x in node.outputs if is_reached and self._takes(x))

    def _takes(self, value: Value) -> bool:
        return value not in self._ignored and value.any_type != TOKEN
