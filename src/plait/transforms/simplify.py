"""The simplifier: constant folding, CSE, dead code elimination and the local rewrite rules.

    x = reshape(reshape(p, [6]), [2, 3]) * (1 + 1)    becomes    x = p * broadcast(2)

It is one forward sweep. Rules emit through the same builder, so what they emit is simplified too,
and a second sweep finds nothing. A branch that is known to be taken replaces its `If`, and a
constant that is passed into a region is made inside it instead.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from plait.ir.builder import Builder
from plait.ir.compound import Type
from plait.ir.graph import Graph, Node, Op, Value
from plait.ir.rewriting import replay
from plait.ir.scopes import types_of
from plait.ir.types import Array, Shape
from plait.ops.control import If, While
from plait.ops.sources import Constant, Iota, SizeValues
from plait.ops.views import Broadcast, Reshape, Unpack
from plait.transforms.arithmetic_rules import ARITHMETIC_RULES
from plait.transforms.constants import fold, is_uniform
from plait.transforms.control_rules import can_stand_for, chosen, fold_control, stand_for
from plait.transforms.mask_rules import MASK_RULES
from plait.transforms.prune import prune
from plait.transforms.view_rules import VIEW_RULES


def simplify(graph: Graph) -> Graph:
    builder = _Simplifier(graph.parameters)
    return prune(builder.finish(builder.inline(graph, graph.parameters)))


def _recipe(value: Value) -> list[Op] | None:
    """The ops that make `value` from nothing, if it is a constant, or sizes, or a view of them."""
    ops: list[Op] = []
    while value.node and isinstance(value.op, Reshape | Broadcast):
        ops.insert(0, value.op)
        (value,) = value.node.inputs
    return [value.op, *ops] if isinstance(value.op, Constant | SizeValues | Iota) else None


def _simplify_region(region: Graph, arguments: Sequence[Value], start: int = 0) -> Graph:
    """Its parameters from `start` on hold `arguments`. Those that are not needed go unused."""
    builder = _Simplifier(region.parameters)
    inside = list(region.parameters[:start])
    firsts: dict[tuple[Value, Type], Value] = {}
    for parameter, argument in zip(region.parameters[start:], arguments, strict=True):
        value = firsts.setdefault((argument, parameter.any_type), parameter)
        if argument.node and (ops := _recipe(argument)):
            builder.origin = argument.node.origin
            value = reduce(lambda x, op: builder.emit(op, x), ops[1:], builder.emit(ops[0]))
        inside.append(value)
    return builder.finish(builder.inline(region, inside))


class _Simplifier(Builder):
    """A builder that simplifies each op as it is emitted, and reuses an equal earlier one (CSE)."""

    def __init__(self, parameters: Sequence[Value]) -> None:
        super().__init__(parameters)
        self._emitted: dict[tuple[Op, tuple[Value, ...]], Value] = {}
        self._simplified: dict[tuple[Op, tuple[Value, ...]], Value] = {}

    def inline(self, graph: Graph, arguments: Sequence[Value]) -> list[Value]:
        packed = {node.inputs[0] for node in graph.nodes if isinstance(node.op, Unpack)}

        def rebuild(_: Builder, node: Node, inputs: tuple[Value, ...]) -> Value:
            # A packed weight stays just as its device laid it out.
            is_packed = isinstance(node.op, Constant) and node.output in packed
            emit = self.emit_as_is if is_packed or isinstance(node.op, Unpack) else self.emit
            return emit(node.op, *inputs)

        return replay(graph, arguments, self, rebuild, self._control)

    def emit(self, op: Op, *inputs: Value) -> Value:
        if (op, inputs) not in self._simplified:
            self._simplified[op, inputs] = self._simplify(op, inputs) or self.emit_as_is(
                op, *inputs
            )
        return self._simplified[op, inputs]

    def emit_as_is(self, op: Op, *inputs: Value) -> Value:
        if (op, inputs) not in self._emitted:
            self._emitted[op, inputs] = super().emit(op, *inputs)
        return self._emitted[op, inputs]

    def _control(self, _: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if (outputs := fold_control(self, node, inputs)) is not None:
            return outputs
        if isinstance(node.op, If):
            return self._branch(node, node.op.branches, inputs)
        return self._loop(node, node.op, inputs) if isinstance(node.op, While) else None

    def _branch(
        self, node: Node, branches: Sequence[Graph], inputs: Sequence[Value]
    ) -> Sequence[Value]:
        selector, *arguments = inputs
        if (number := chosen(selector, len(branches))) is not None:
            taken = branches[number]
            is_exact = types_of(arguments) == types_of(taken.parameters)
            if is_exact and can_stand_for(node, taken.results):
                return stand_for(self, node, self.inline(taken, arguments))
        op = If(tuple(_simplify_region(branch, arguments) for branch in branches))
        return self.emit_like(node.outputs, op, inputs)

    def _loop(self, node: Node, loop: While, inputs: Sequence[Value]) -> Sequence[Value]:
        """A value that the loop hands on unchanged is an invariant."""
        body, (go, *arguments) = loop.body, inputs
        changing = [
            n
            for n, value in enumerate(body.parameters[: loop.carried])
            if body.results[n + 1] is not value
            or not value.any_type == arguments[n].any_type == node.outputs[n].any_type
        ]
        order = [*changing, *(n for n in range(len(arguments)) if n not in changing)]
        results = (body.results[0], *(body.results[n + 1] for n in changing))
        body = Graph(tuple(body.parameters[n] for n in order), body.nodes, results)
        given = [arguments[n] for n in order]
        op = loop.with_regions([_simplify_region(body, given[len(changing) :], len(changing))])
        outputs = self.emit_like([node.outputs[n] for n in changing], op, (go, *given))
        final = dict(zip(changing, outputs, strict=True))
        return [final.get(n, arguments[n]) for n in range(loop.carried)]

    def _simplify(self, op: Op, inputs: tuple[Value, ...]) -> Value | None:
        type = op.infer([value.type for value in inputs])
        if 0 in type.shape and not op.can_fail:
            return self._filled(np.zeros((), type.dtype.numpy), type.shape)
        if isinstance(op, Constant):
            if not is_uniform(op.array):
                return None
            return self._filled(np.asarray(op.array[(0,) * type.rank]), type.shape)
        if isinstance(op, SizeValues) and not all(isinstance(size, int) for size in op.values):
            return None
        for rule in (*VIEW_RULES, *ARITHMETIC_RULES, *MASK_RULES) if inputs else ():
            if result := rule(self, op, inputs):
                return result
        if isinstance(op, Broadcast) or (array := fold(op, inputs, type)) is None:
            return None
        is_symbolic = array.dtype == object
        return self.emit(
            SizeValues(tuple(array.ravel()), array.shape) if is_symbolic else Constant(array)
        )

    def _filled(self, element: Array, shape: Shape) -> Value:
        value = self.emit_as_is(Constant(element))
        for view in (Reshape((1,) * len(shape)), Broadcast(shape)):
            if view.shape != value.shape:
                value = self.emit_as_is(view, value)
        return value
