"""Forward mode (JVP): computes a tangent beside each active value of a span, and saves nothing.

    y = sin(x)    becomes    y = sin(x); dy = dx * cos(x)

A tangent has the type of its value, except that a tuple keeps only its items with floats. That of
a ref is another ref, which goes wherever the first does, and so is aliased in just the same way.
Branches, loops and calls take and give tangents after their own values. `tangents.py` has the
rules of tensor ops.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import field
from functools import singledispatch

from plait.ir.assumptions import Assumptions
from plait.ir.compound import (
    FunctionType,
    ListType,
    OptionalType,
    RefType,
    TupleType,
    Type,
    parts_of,
    with_parts,
)
from plait.ir.graph import Graph, IllTyped, Node, Op, Value
from plait.ir.nesting import Region
from plait.ir.rewriting import draft
from plait.ir.scopes import types_of
from plait.ir.types import TensorType
from plait.ops import containers
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.control import Call, Callee, If, While
from plait.ops.effects import FlatRef, Load, NewRef, NewToken, Read, ScatterInto, Write
from plait.ops.elementwise import ADD, SUBTRACT
from plait.ops.gradients import Tangent, Watch
from plait.records import dataclass
from plait.transforms.autodiff.activity import (
    active_values,
    holds_floats,
    holds_refs,
    no_gradient,
    no_rule,
)
from plait.transforms.autodiff.cotangents import conformed
from plait.transforms.autodiff.residuals import closed
from plait.transforms.autodiff.reverse import older_refs
from plait.transforms.autodiff.spans import MarkedSpan


def expand_tangent(op: Tangent, span: MarkedSpan, functions: dict[str, Graph]) -> Graph:
    results, tangents, watched = op.split(span.closing.inputs)
    active = active_values(span.nodes, watched, results, functions)
    pusher = Pusher(composer := TracingBuilder(Assumptions()), functions, active, op.is_nested)
    composer.origin = span.closing.origin
    for value, tangent in zip(watched, tangents, strict=True):
        pusher.define(value, Tracer(composer, tangent))
    refs = {x for x in active if isinstance(x.any_type, RefType)}
    for ref in older_refs(span.graph, span.nodes, refs, functions) if refs else ():
        pusher.define(ref, _zeros_like(Tracer(composer, ref)))
    pusher.run(span.nodes)
    outputs = [pusher.tangent(x).value for x in results]
    return span.replaced(composer.region.nodes, outputs)


def tangent_type(type: Type) -> Type:
    parts = filter(holds_floats, type.items) if isinstance(type, TupleType) else parts_of(type)
    return with_parts(type, list(map(tangent_type, parts)))


@dataclass
class Pusher:
    """The JVP transform: re-emits nodes with their tangents. Primal values keep their identity."""

    composer: TracingBuilder
    functions: dict[str, Graph]  # the module's, to which the derived ones are added
    active: Collection[Value]
    is_nested: bool
    _tangents: dict[Value, Tracer] = field(default_factory=dict)
    callees: dict[str, Callee] = field(default_factory=dict)

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.composer.origin = node.origin
            refs = (x for x in node.inputs if holds_refs(x.any_type))
            if any(x in self.active for x in (*node.outputs, *refs)):
                push_forward(node.op, self, node)
            else:
                self.composer.keep_all(node)

    def term(self, value: Value) -> Tracer:
        return Tracer(self.composer, value)

    def has(self, value: Value) -> bool:
        return value in self._tangents

    def tangent(self, value: Value) -> Tracer:
        return self._tangents[value] if self.has(value) else _zeros_like(self.term(value))

    def define(self, value: Value, tangent: Tracer) -> None:
        self._tangents[value] = conformed(tangent, value.any_type)

    def fresh(self, values: Sequence[Value]) -> list[Value]:
        """New values for tangents that a region takes, or that a draft gives."""
        tangents = [Value(tangent_type(x.any_type)) for x in values]
        self._tangents.update(zip(values, map(self.term, tangents), strict=True))
        return tangents

    def tangents(self, values: Sequence[Value]) -> list[Value]:
        return [self.tangent(x).value for x in values]

    def places(self, *sequences: Sequence[Value]) -> list[int]:
        """The positions at which any of them has an active value."""
        return sorted({n for xs in sequences for n, x in enumerate(xs) if x in self.active})

    def graph(self, graph: Graph, parameters: Sequence[Value], results: Sequence[Value]) -> Graph:
        """With other parameters, and with the tangents of `results` after its own."""
        with self.composer.inside(region := Region()):
            self.run(graph.nodes)
            tangents = self.tangents(results)
        return closed(parameters, region, [*graph.results, *tangents])


def _zeros_like(x: Tracer) -> Tracer:
    composer, type = x.composer, tangent_type(x.type)
    match type:
        case TensorType(dtype, shape):
            return composer.constant(0, dtype).broadcast(shape)
        case RefType(TensorType(dtype, shape)):
            zeros = composer.constant(0, dtype).broadcast(shape)
            return composer.control(NewRef(), composer.hold(NewToken()), zeros)[1]
        case TupleType():
            items = (y for y in composer.control(containers.Untuple(), x) if holds_floats(y.type))
            return composer.hold(containers.MakeTuple(), *map(_zeros_like, items))
        case OptionalType(content):
            make = containers.MakeOptional(content)
            arms = (
                lambda: [composer.hold(make)],
                lambda: [composer.hold(make, _zeros_like(composer.hold(containers.Content(), x)))],
            )
            return branch(composer.hold(containers.IsPresent(), x), arms)[0]
        case ListType(item):

            def append(step: Iteration) -> LoopOutputs:
                zeros = _zeros_like(composer.hold(containers.ListItem(), x, step.counter))
                return LoopOutputs([composer.hold(containers.ListInsert(), *step.carried, zeros)])

            empty = composer.hold(containers.MakeList(item))
            if isinstance(x.value.op, containers.MakeList) and not _inputs(x.value):
                return empty
            count = composer.size_of(composer.hold(containers.ListLength(), x), 0)
            # Behind a `Watch`, the empty list is not vacant, and so keeps its type.
            return loop(composer, count, [composer.hold(Watch(), empty)], append)[0][0]
    raise IllTyped(f"{type} has no zero")


def _inputs(value: Value) -> Sequence[Value]:
    return value.node.inputs if value.node else ()


def _at(values: Sequence[Value], places: Sequence[int]) -> list[Value]:
    return [values[n] for n in places]


@singledispatch
def push_forward(op: Op, pusher: Pusher, node: Node) -> None:
    """The JVP rules. Each emits its node, and defines the outputs' tangents. The default raises."""
    raise no_rule(node)


@push_forward.register
def _watch(op: Watch, pusher: Pusher, node: Node) -> None:
    pusher.composer.keep_all(node)
    for n in pusher.places(node.outputs):
        pusher.define(node.outputs[n], pusher.tangent(node.inputs[n]))


@push_forward.register
def _branch(op: If, pusher: Pusher, node: Node) -> None:
    takes = pusher.places(*(x.parameters for x in op.branches))
    gives = pusher.places(node.outputs)
    inputs = [*node.inputs, *pusher.tangents(_at(node.inputs[1:], takes))]
    branches = [
        pusher.graph(
            x, [*x.parameters, *pusher.fresh(_at(x.parameters, takes))], _at(x.results, gives)
        )
        for x in op.branches
    ]
    outputs = [*node.outputs, *pusher.fresh(_at(node.outputs, gives))]
    pusher.composer.keep_all(draft(op.with_regions(branches), inputs, outputs, node.origin))


@push_forward.register
def _loop(op: While, pusher: Pusher, node: Node) -> None:
    body, (go, *arguments), count = op.body, node.inputs, op.carried
    places = pusher.places(body.parameters)
    carried = [n for n in places if n < count]

    def extended(values: Sequence[Value], tangents: Sequence[Value]) -> list[Value]:
        first, rest = tangents[: len(carried)], tangents[len(carried) :]
        return [*values[:count], *first, *values[count:], *rest]

    inputs = [go, *extended(arguments, pusher.tangents(_at(arguments, places)))]
    parameters = extended(body.parameters, pusher.fresh(_at(body.parameters, places)))
    body = pusher.graph(body, parameters, _at(body.results[1:], carried))
    outputs = [*node.outputs, *pusher.fresh(_at(node.outputs, carried))]
    pusher.composer.keep_all(draft(op.with_regions([body]), inputs, outputs, node.origin))


@push_forward.register
def _call(op: Call, pusher: Pusher, node: Node) -> None:
    name, old = op.callee.name, op.callee.signature
    graph = pusher.functions[name]
    takes, gives = pusher.places(graph.parameters), pusher.places(graph.results)
    inputs = [*node.inputs, *pusher.tangents(_at(node.inputs, takes))]
    if name not in pusher.callees:
        parameters = [*graph.parameters, *pusher.fresh(_at(graph.parameters, takes))]
        results = (*old.results, *(tangent_type(old.results[n]) for n in gives))
        derived = f"{name}.tangent.{len(pusher.functions)}"
        pusher.callees[name] = Callee(derived, FunctionType(types_of(parameters), results))
        pusher.functions[derived] = graph  # which reserves the name
        pusher.functions[derived] = pusher.graph(graph, parameters, _at(graph.results, gives))
    outputs = [*node.outputs, *pusher.fresh(_at(node.outputs, gives))]
    pusher.composer.keep_all(draft(Call(pusher.callees[name]), inputs, outputs, node.origin))


@push_forward.register
def _access(
    op: NewRef | FlatRef | Load | Read | Write | ScatterInto, pusher: Pusher, node: Node
) -> None:
    """The same access to the tangent's ref follows at once."""
    if isinstance(op, ScatterInto) and op.combiner not in (None, ADD, SUBTRACT):
        raise no_gradient(node, f"scattering with {op.combiner} has none", "Write it as a loop")
    composer, (token, *outputs) = pusher.composer, node.outputs
    between = Value(token.any_type)
    composer.keep_all(draft(op, node.inputs, [between, *outputs], node.origin))
    inputs = [between, *_floats_as_tangents(pusher, node.inputs[1:])]
    last, *tangents = composer.emit_control(op, *inputs)
    composer.keep_all(draft(Watch(), [last], [token], node.origin))
    for output, tangent in zip(outputs, tangents, strict=True):
        pusher.define(output, pusher.term(tangent))


@push_forward.register
def _container(
    op: containers.MakeList
    | containers.ListInsert
    | containers.ListErase
    | containers.ListItem
    | containers.ListJoin
    | containers.MakeOptional
    | containers.Content
    | containers.MakeTuple
    | containers.Untuple,
    pusher: Pusher,
    node: Node,
) -> None:
    pusher.composer.keep_all(node)
    inputs = node.inputs
    if isinstance(op, containers.MakeList):
        op = containers.MakeList(tangent_type(op.item))
    elif isinstance(op, containers.MakeOptional):
        op = containers.MakeOptional(tangent_type(op.content))
    elif isinstance(op, containers.MakeTuple):
        inputs = tuple(x for x in inputs if holds_floats(x.any_type))
    tangents = pusher.composer.emit_control(op, *_floats_as_tangents(pusher, inputs))
    outputs = (x for x in node.outputs if holds_floats(x.any_type))
    for output, tangent in zip(outputs, tangents, strict=True):
        pusher.define(output, pusher.term(tangent))


def _floats_as_tangents(pusher: Pusher, values: Sequence[Value]) -> list[Value]:
    return [pusher.tangent(x).value if holds_floats(x.any_type) else x for x in values]
