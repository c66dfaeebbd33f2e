"""Side-effect analysis: what each node of an outlined module does, besides returning or failing.

A function that writes only to refs which it allocated itself has no side effect.
"""

from collections.abc import Iterable, Sequence

from plait.ir.compound import FunctionType, ListType, OptionalType, RefType, TupleType, Type
from plait.ir.graph import Graph, Module, Node, Value
from plait.ops.collectives import Collective
from plait.ops.compute import Compute
from plait.ops.control import Apply, Call, If, Partial, While
from plait.ops.effects import HostCall
from plait.records import dataclass


@dataclass(frozen=True)
class Footprint:
    """A summary of a node's side effects. It is false if there are none."""

    acts: bool = False  # on the world: by a host call, a collective or a random draw
    writes: frozenset[int] = frozenset()  # the positions of the inputs through which it may write

    def __bool__(self) -> bool:
        return self.acts or bool(self.writes)


def holds_ref(type: Type) -> bool:
    match type:
        case ListType(inner) | OptionalType(inner):
            return holds_ref(inner)
        case TupleType(items):
            return any(map(holds_ref, items))
    return isinstance(type, RefType | FunctionType)


class Footprints:
    """The footprint of any node of a module, from a fixed point over the call graph."""

    def __init__(self, module: Module) -> None:
        self._values = {x.op.callee.name for x in module.walk() if isinstance(x.op, Partial)}
        self._functions = dict.fromkeys(module.functions, Footprint())
        is_settled = False
        while not is_settled:
            before = dict(self._functions)
            for name, graph in reversed(module.functions.items()):
                self._functions[name] = self._of_graph(graph)
            is_settled = before == self._functions

    def of(self, node: Node) -> Footprint:
        match node.op:
            case HostCall() | Collective():
                return Footprint(acts=True)
            case Compute(body, overwrites):
                draws = not all(inner.op.is_repeatable for inner in body.nodes)
                return Footprint(draws, _refs_in(node.inputs[:overwrites]))
            case Call(callee):
                return self._functions[callee.name]
            case Apply():
                any_of = _union(self._functions[name] for name in self._values)
                return Footprint(any_of.acts, _refs_in(node.inputs if any_of.writes else ()))
            case If() | While():
                inner = _union(map(self._of_graph, node.op.regions))
                carried = node.op.carried if isinstance(node.op, While) else 0
                if any(n < carried for n in inner.writes):  # a later trip may carry any of them
                    return Footprint(inner.acts, _refs_in(node.inputs))
                return Footprint(inner.acts, frozenset(n + 1 for n in inner.writes))
        return Footprint()

    def _of_graph(self, graph: Graph) -> Footprint:
        """An output that can hold a ref is taken to hold those of all the node's inputs."""
        sources = {graph.parameters[n]: {n} for n in _refs_in(graph.parameters)}
        acts, writes = False, set[int]()
        for node in graph.nodes:
            footprint = self.of(node)
            acts |= footprint.acts
            writes.update(*(sources.get(node.inputs[n], ()) for n in footprint.writes))
            for n in _refs_in(node.outputs):
                sources[node.outputs[n]] = {at for x in node.inputs for at in sources.get(x, ())}
        return Footprint(acts, frozenset(writes))


def _refs_in(values: Sequence[Value]) -> frozenset[int]:
    return frozenset(n for n, value in enumerate(values) if holds_ref(value.any_type))


def _union(footprints: Iterable[Footprint]) -> Footprint:
    each = list(footprints)
    return Footprint(any(x.acts for x in each), frozenset(n for x in each for n in x.writes))
