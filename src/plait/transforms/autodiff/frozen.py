"""Turns read-only refs into tensors, before differentiation.

The front end passes arrays to recursive functions as refs. As tensors they are saved for the
backward pass by a reference count, where the contents of a ref would have to be copied.
"""

from collections.abc import Collection, Sequence

from plait.ir.builder import Builder
from plait.ir.compound import FunctionType, RefType, Type
from plait.ir.graph import Control, Graph, Module, Node, Value
from plait.ir.rewriting import replay
from plait.ops.control import Call, Callee, If, While
from plait.ops.effects import FlatRef, Load, NewRef
from plait.ops.views import Reshape
from plait.transforms.autodiff.activity import aliases_in, reachable


def freeze(module: Module) -> Module:
    aliases = aliases_in(module.walk(), module.functions)
    pinned = [*module.main.parameters, *module.main.results]
    for node in module.walk():
        if not isinstance(node.op, If | While | Call | FlatRef | Load | NewRef):
            pinned += (*node.inputs, *node.outputs)
    frozen = aliases.keys() - reachable(pinned, aliases)
    return module.map(_Freezer(module, frozen).rewrite) if frozen else module


class _Freezer:
    def __init__(self, module: Module, frozen: Collection[Value]) -> None:
        self._functions, self._frozen = module.functions, frozen

    def rewrite(self, graph: Graph) -> Graph:
        builder = Builder(parameters := self._retyped(graph.parameters))
        return builder.finish(replay(graph, parameters, builder, control=self._control))

    def _control(self, builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
        op = node.op
        assert isinstance(op, Control)
        if isinstance(op, NewRef | Load | FlatRef):
            if node.outputs[1] in self._frozen or node.inputs[1] in self._frozen:
                token, x = inputs
                is_flat = isinstance(op, FlatRef)
                return token, builder.emit(Reshape((x.type.elements,)), x) if is_flat else x
        elif isinstance(op, Call):
            graph, old = self._functions[op.callee.name], op.callee.signature
            parameters = tuple(map(self._type, graph.parameters, old.parameters))
            results = tuple(map(self._type, graph.results, old.results))
            op = Call(Callee(op.callee.name, FunctionType(parameters, results)))
        op = op.with_regions([self.rewrite(region) for region in op.regions])
        return builder.emit_like(self._retyped(node.outputs), op, inputs)

    def _retyped(self, values: Sequence[Value]) -> list[Value]:
        return [Value(self._type(x, x.any_type), name=x.name) for x in values]

    def _type(self, value: Value, type: Type) -> Type:
        return type.contents if isinstance(type, RefType) and value in self._frozen else type
