"""Shadow memory: gives each active ref a second ref of zeros, which accumulates its cotangent.

A shadow is made with its ref and goes wherever that goes. So two shadows are one storage just when
their refs are, even if only the running program can tell. It travels flat, in an optional, and so
has one type everywhere.
"""

from collections.abc import Collection, Sequence

from plait.ir.compound import ANY, FunctionType, OptionalType, RefType
from plait.ir.graph import Graph, Node, Op, Value
from plait.ir.nesting import Region
from plait.ir.rewriting import draft
from plait.ir.scopes import types_of
from plait.ir.types import TensorType
from plait.ops.composites.tracer import TracingBuilder
from plait.ops.containers import Content, MakeOptional
from plait.ops.control import Call, Callee, If, While
from plait.ops.effects import FlatRef, NewRef, NewToken
from plait.transforms.autodiff.masks import UNUSED


def contents_of(ref: Value) -> TensorType:
    assert isinstance(ref.any_type, RefType)
    return ref.any_type.contents


def _flat(ref: Value) -> RefType:
    return RefType(contents_of(ref).with_shape((ANY,)))


class Shadower:
    """Threads shadows through the forward pass. It keeps each `Value`, so analyses stay valid."""

    def __init__(
        self, composer: TracingBuilder, functions: dict[str, Graph], refs: Collection[Value]
    ) -> None:
        self._composer, self._functions = composer, functions
        self._callees: dict[str, Callee] = {}
        self.shadows = {ref: Value(OptionalType(_flat(ref))) for ref in refs}

    def nodes(self, nodes: Sequence[Node], older: Sequence[Value] = ()) -> list[Node]:
        """`older` refs were there before, and get their shadows first."""
        with self._composer.inside(region := Region()):
            for ref in older:
                self._create(ref)
            for node in nodes:
                self._rewrite(node)
        return region.nodes

    def _of(self, values: Sequence[Value]) -> list[Value]:
        return [self.shadows[x] for x in values if x in self.shadows]

    def _create(self, ref: Value) -> None:
        composer, type = self._composer, contents_of(ref)
        zeros = composer.constant(UNUSED, type.dtype).broadcast((type.elements,))
        _, storage = composer.control(NewRef(), composer.hold(NewToken()), zeros)
        self._define(ref, storage.value)

    def _define(self, ref: Value, storage: Value) -> None:
        op = MakeOptional(_flat(ref))
        self._composer.keep_all(draft(op, [storage], [self.shadows[ref]], self._composer.origin))

    def _rewrite(self, node: Node) -> None:
        composer, inputs, more = self._composer, list(node.inputs), self._of(node.inputs)
        composer.origin = node.origin
        op: Op = node.op
        if not isinstance(op, If | While | Call):
            composer.keep_all(node)
            if isinstance(op, NewRef) and self._of(node.outputs):
                self._create(node.outputs[1])
            elif isinstance(op, FlatRef) and more:
                self._define(node.outputs[1], *composer.emit_control(Content(), *more))
            return
        if isinstance(op, While):
            inputs = [inputs[0], *self._in_loop(inputs[1:], op.carried)]
            op = op.with_regions([self._graph(op.body, op.carried)])
        elif isinstance(op, If):
            op, inputs = If(tuple(map(self._graph, op.branches))), inputs + more
        else:
            op, inputs = Call(self._callee(op.callee)), inputs + more
        outputs = [*node.outputs, *self._of(node.outputs)]
        composer.keep_all(draft(op, inputs, outputs, node.origin))

    def _in_loop(self, values: Sequence[Value], carried: int) -> list[Value]:
        first, rest = values[:carried], values[carried:]
        return [*first, *self._of(first), *rest, *self._of(rest)]

    def _graph(self, graph: Graph, carried: int = 0) -> Graph:
        parameters = tuple(self._in_loop(graph.parameters, carried))
        results = (*graph.results, *self._of(graph.results))
        return Graph(parameters, tuple(self.nodes(graph.nodes)), results)

    def _callee(self, old: Callee) -> Callee:
        if old.name not in self._callees:
            graph, name = self._functions[old.name], f"{old.name}.shadowed"
            signature = FunctionType(
                old.signature.parameters + types_of(self._of(graph.parameters)),
                old.signature.results + types_of(self._of(graph.results)),
            )
            self._callees[old.name] = Callee(name, signature)
            self._functions[name] = self._graph(graph)
        return self._callees[old.name]
