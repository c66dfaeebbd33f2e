"""Batches nodes for `vmap`, so that all items run together. A batched tensor gains a first axis.

    y[n] = matmul(w[n, k], x[k])    becomes    y[b, n] = matmul(x[b, k], transpose(w))

What is the same for all items stays as it is, and so runs once. The items take the same path
through these nodes: `mapping.py` deals with those at which they diverge.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import field, replace

from plait.ir.compound import (
    FunctionType,
    ListType,
    OptionalType,
    RefType,
    TupleType,
    Type,
    carried_shape,
    fresh_size,
    parts_of,
    with_parts,
)
from plait.ir.graph import Control, Graph, Node, Op, Value
from plait.ir.nesting import Region
from plait.ir.rewriting import draft
from plait.ir.scopes import types_of
from plait.ir.sizes import Size, product
from plait.ir.types import DType, TensorType
from plait.ops import containers
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.control import Call, Callee, If, While
from plait.ops.effects import FlatRef, NewRef, Read, ScatterInto, Write
from plait.ops.gradients import Watch
from plait.records import dataclass
from plait.transforms.autodiff.batch_rules import Operands, batch, repeated, scattered_apart
from plait.transforms.autodiff.batched import Leaf, Path, leaves
from plait.transforms.autodiff.residuals import closed
from plait.transforms.autodiff.rules import CustomRule


@dataclass
class Batcher:
    """Re-emits nodes in batched form. Values that are not batched stay the same objects."""

    composer: TracingBuilder
    functions: dict[str, Graph]  # the module's, to which the derived ones are added
    size: Size
    batches: dict[Value, Value]  # for each batched value that has been emitted
    batched: Collection[Leaf] = ()
    callees: dict[str, Callee] = field(default_factory=dict)

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.composer.origin = node.origin
            if not any(map(self._is_batched, (*node.inputs, *node.outputs))):
                self.composer.keep_all(node)
            elif isinstance(node.op, Control):
                op, inputs = self._control(node)
                self.composer.keep_all(draft(op, inputs, self._fresh(node.outputs), node.origin))
            else:
                terms = [Tracer(self.composer, self.batches.get(x, x)) for x in node.inputs]
                operands = Operands(self.size, terms, [x in self.batches for x in node.inputs])
                result = batch(node.op, operands)
                self.batches[node.output] = result.reshape((self.size, *node.output.shape)).value

    def stacked(self, value: Value) -> Value:
        """A tensor with the batch's axis, whether it is batched or not."""
        return self.batches.get(value) or repeated(Tracer(self.composer, value), self.size).value

    def _is_batched(self, value: Value) -> bool:
        return any(leaf in self.batched for leaf in leaves(value))

    def _type(self, type: Type, of: Value, path: Path = ()) -> Type:
        match type:
            case TupleType(items):
                return TupleType(tuple(self._type(x, of, (*path, n)) for n, x in enumerate(items)))
            case ListType(inner) | OptionalType(inner):
                return with_parts(type, [self._type(inner, of, path)])
            case RefType(contents) if (of, path) in self.batched:
                return RefType(contents.with_shape((self.size, *contents.shape)))
            case TensorType() if (of, path) in self.batched:
                return type.with_shape((self.size, *type.shape))
        return type

    def _fresh(self, values: Sequence[Value]) -> list[Value]:
        """For values that a region takes, or that a draft gives."""
        for value in filter(self._is_batched, values):
            self.batches[value] = Value(self._type(value.any_type, value))
        return [self.batches.get(x, x) for x in values]

    def _passed(self, value: Value, to: Value, path: Path = ()) -> Value:
        """A value as it must be to become a leaf of another."""
        if value.is_tensor and (to, path) in self.batched:
            return self.stacked(value)
        return self.batches.get(value, value)

    def _graph(self, graph: Graph, targets: Sequence[Value], first: Sequence[Value] = ()) -> Graph:
        """Its results become `targets`."""
        parameters = [*first, *self._fresh(graph.parameters)]
        with self.composer.inside(region := Region()):
            self.run(graph.nodes)
            results = list(map(self._passed, graph.results, targets))
        return closed(parameters, region, results)

    def _control(self, node: Node) -> tuple[Op, list[Value]]:
        op, inputs, outputs = node.op, node.inputs, node.outputs
        same = [self.batches.get(x, x) for x in inputs]
        match op:
            case If(branches):
                return op.with_regions([self._graph(x, outputs) for x in branches]), same
            case While(body):
                targets = (body.results[0], *body.parameters)
                arguments = list(map(self._passed, inputs, (inputs[0], *body.parameters)))
                return op.with_regions([self._graph(body, targets)]), arguments
            case Call(callee):
                parameters = self.functions[callee.name].parameters
                length = self.composer.constant(False).broadcast((self.size,)).value
                arguments = [length] * (not isinstance(self.size, int))
                arguments += map(self._passed, inputs, parameters)
                return Call(self._callee(callee)), arguments
            case CustomRule():
                return self._custom(op, node, same)
            case containers.MakeTuple():
                return op, [self._passed(x, outputs[0], (n,)) for n, x in enumerate(inputs)]
            case containers.MakeList() | containers.MakeOptional():
                (inner,) = parts_of(self._type(outputs[0].any_type, outputs[0]))
                return type(op)(inner), [self._passed(x, outputs[0]) for x in inputs]
            case containers.ListInsert():
                return op, [same[0], self._passed(inputs[1], outputs[0]), *same[2:]]
            case containers.ListJoin(axis):
                return replace(op, axis=axis + 1), [self._passed(x, outputs[0]) for x in inputs]
            case FlatRef():
                return Watch(), same
            case Read() | Write() | ScatterInto():
                return self._access(node, same)
            case NewRef():
                return op, [same[0], self.stacked(inputs[1])]
        return op, same

    def _access(self, node: Node, same: list[Value]) -> tuple[Op, list[Value]]:
        elements = product(carried_shape(node.inputs[1].any_type))
        match node.op:
            case Read(shape, strides):
                return Read((self.size, *shape), (elements, *strides)), same
            case Write(strides):
                return Write((elements, *strides)), [
                    *same[:2],
                    self.stacked(node.inputs[2]),
                    same[3],
                ]
        patch, offsets = (Tracer(self.composer, self.stacked(x)) for x in node.inputs[2:])
        return node.op, [*same[:2], *(x.value for x in scattered_apart(patch, offsets, elements))]

    def _custom(self, op: CustomRule, node: Node, same: list[Value]) -> tuple[Op, list[Value]]:
        if not self._is_batched(output := node.outputs[0]):
            return op, same
        count = sum(op.counts[:2])
        regions = [self._graph(x, [output] * len(x.results)) for x in op.regions]
        return op.with_regions(regions), [*map(self.stacked, node.inputs[:count]), *same[count:]]

    def _callee(self, old: Callee) -> Callee:
        """A function binds its own symbols, so it takes a tensor as long as the batch."""
        if old.name not in self.callees:
            graph, is_open = self.functions[old.name], not isinstance(self.size, int)
            inner = replace(self, size=fresh_size() if is_open else self.size)
            first = [Value(TensorType(DType.BOOL, (inner.size,)))] * is_open
            parameters = (*types_of(first), *(inner._type(x.any_type, x) for x in graph.parameters))
            results = tuple(map(inner._type, old.signature.results, graph.results))
            name = f"{old.name}.batched.{len(self.functions)}"
            self.callees[old.name] = Callee(name, FunctionType(parameters, results))
            self.functions[name] = graph  # which reserves the name
            self.functions[name] = inner._graph(graph, graph.results, first)
        return self.callees[old.name]
