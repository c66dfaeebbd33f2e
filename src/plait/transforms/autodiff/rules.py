"""`CustomRule`, the op for a `custom_jvp` or `custom_vjp` function, and the pass that makes it.

The front end traces a rule in place, on placeholders. Whatever depends on those is the linear part
of the rule, and moves into a region. The rest is ordinary forward code, whose values it reads.

    w = watch(x); y = f(w); t = placeholder(w); s = cos(w) * t; z = rule_end(w, y, t, s)

becomes

    y = f(x); c = cos(x); z = custom_rule(x, y, c) { forward(t, c): c * t }
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Generic, NamedTuple, TypeVar

from plait.errors import CompileError
from plait.ir.assumptions import Assumptions
from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, RefType, Type
from plait.ir.graph import Graph, Node, Value
from plait.ir.nesting import Region, close
from plait.ir.rewriting import draft, rewrite
from plait.ir.scopes import bound_by, has_effect, mentioned_by
from plait.ir.sizes import Symbol
from plait.ops.composites.tracer import TracingBuilder
from plait.ops.effects import NewToken
from plait.ops.gradients import Marker, RuleEnd, Watch
from plait.records import dataclass

_T = TypeVar("_T")


class RuleInputs(NamedTuple, Generic[_T]):
    """The inputs of a `CustomRule`, by role."""

    arguments: Sequence[_T]
    results: Sequence[_T]
    closed_over: Sequence[_T]  # what else the function reads, by which the rule has no derivative
    residuals: Sequence[_T]  # what the regions read


@dataclass(frozen=True, eq=False)
class CustomRule(Marker):
    """An identity on a function's results, whose regions define their derivatives.

    `forward` maps the tangents of the arguments to those of the results, and `backward` maps
    cotangents the other way. Each also takes the residuals. One that is missing is the transpose
    of the other.
    """

    counts: tuple[int, int, int]  # of the arguments, the results and what is closed over
    forward: Graph | None = field(repr=False)
    backward: Graph | None = field(repr=False)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return tuple(filter(None, (self.forward, self.backward)))

    def with_regions(self, regions: Sequence[Graph]) -> CustomRule:
        forward, backward = self.forward and regions[0], self.backward and regions[-1]
        return replace(self, forward=forward, backward=backward)

    def split(self, inputs: Sequence[_T]) -> RuleInputs[_T]:
        a, b, c = self.counts[0], sum(self.counts[:2]), sum(self.counts)
        return RuleInputs(inputs[:a], inputs[a:b], inputs[b:c], inputs[c:])

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return tuple(self.split(inputs).results)


def enclose_rule(graph: Graph, end: Node) -> Graph:
    op, (token, *inputs) = end.op, end.inputs
    opening = inputs[0].node
    assert isinstance(op, RuleEnd) and opening
    count = op.arguments + op.results
    arguments, results = inputs[: op.arguments], inputs[op.arguments : count]
    first, last = graph.nodes.index(opening) + 1, graph.nodes.index(end)
    span = graph.nodes[first:last]
    made = {*arguments, *(x for node in span for x in node.outputs)}
    read = (*results, *(x for node in span for x in node.inputs))
    closed_over = list(dict.fromkeys(x for x in read if x not in made and x.any_type != TOKEN))

    # For each direction that there is: its placeholders, and what it gives.
    sides = [
        (inputs[count:][: op.arguments], inputs[count:][op.arguments : count])
    ] * op.has_forward
    sides += [(inputs[-count:][: op.results], inputs[-op.arguments :])] * op.has_backward
    parts = [_following(span, given) for given, _ in sides]
    regions, residuals = _as_regions(parts, sides, end)
    forward, backward = regions[0] if op.has_forward else None, regions[-1]
    counts = op.arguments, op.results, len(closed_over)
    rule = CustomRule(counts, forward, backward if op.has_backward else None)

    linear = {node for part in parts for node in part}
    later = [x for node in graph.nodes[last + 1 :] for x in node.inputs]
    if any(x.node in linear for x in (*later, *graph.results)):
        raise _has_side_effect(end)
    placeholders = {given[0].node for given, _ in sides}
    nodes = _without(span, linear, placeholders, [*results, *residuals])
    taken = [*arguments, *results, *closed_over, *residuals]
    nodes.append(draft(rule, taken, end.outputs[1:], end.origin))
    nodes.append(draft(Watch(), [token], end.outputs[:1], end.origin))
    names = {opening, *(node for node in nodes if isinstance(node.op, Watch) and node not in span)}

    def skip(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        return inputs if node in names else None

    whole = (*graph.nodes[:first], *nodes, *graph.nodes[last + 1 :])
    return rewrite(replace(graph, nodes=whole), control=skip)


def _following(nodes: Sequence[Node], sources: Sequence[Value]) -> list[Node]:
    """The nodes that depend on `sources` for more than their order."""
    values, symbols, found = set(sources), set[Symbol](), []
    for node in nodes:
        if not values.isdisjoint(node.inputs) or (symbols and symbols & mentioned_by(node)):
            values.update(x for x in node.outputs if x.any_type != TOKEN)
            symbols.update(bound_by(node))
            found.append(node)
    return found


def _as_regions(
    parts: Sequence[Sequence[Node]],
    sides: Sequence[tuple[Sequence[Value], Sequence[Value]]],
    end: Node,
) -> tuple[list[Graph], list[Value]]:
    """Graphs that take their placeholders and then the residuals, and those residuals."""
    bodies = []
    for part, (_, outputs) in zip(parts, sides, strict=True):
        nodes, token = [], Value(TOKEN)
        if any(x.any_type == TOKEN for node in part for x in node.inputs):
            nodes.append(draft(NewToken(), [], [token], end.origin))
        for node in part:  # whose effects get an order of their own
            inputs = [token if x.any_type == TOKEN else x for x in node.inputs]
            is_same = inputs == list(node.inputs)
            nodes.append(node if is_same else draft(node.op, inputs, node.outputs, node.origin))
            token = next((x for x in node.outputs if x.any_type == TOKEN), token)
        bodies.append((Region(nodes), outputs))
    placeholders = [x for given, _ in sides for x in given]
    graphs, residuals = close(placeholders, bodies)
    if any(isinstance(x.any_type, RefType) for x in residuals):
        raise _has_side_effect(end)
    regions, start = [], 0
    for graph, (given, _) in zip(graphs, sides, strict=True):
        own, rest = graph.parameters[start:][: len(given)], graph.parameters[len(placeholders) :]
        regions.append(replace(graph, parameters=(*own, *rest)))
        start += len(given)
    return regions, residuals


def _without(
    span: Sequence[Node], linear: set[Node], placeholders: set[Node | None], wanted: Sequence[Value]
) -> list[Node]:
    """The forward code. A loop that mixes it with the linear part stays, and runs on zeros."""
    live, needed = set(wanted), set()
    for node in reversed(span):
        if node not in linear or any(x in live and x.any_type != TOKEN for x in node.outputs):
            needed.add(node)
            live.update(node.inputs)
    composer = TracingBuilder(Assumptions())
    for node in span:
        composer.origin = node.origin
        if node in placeholders:
            zeros = [composer.constant(0, x.dtype).broadcast(x.shape).value for x in node.outputs]
            composer.keep_all(draft(Watch(), zeros, node.outputs, node.origin))
        elif node in needed:
            composer.keep_all(node)
        elif has_effect(node):
            before, after = (
                [x for x in xs if x.any_type == TOKEN] for xs in (node.inputs, node.outputs)
            )
            composer.keep_all(draft(Watch(), before[:1] * len(after), after, node.origin))
    return composer.region.nodes


def _has_side_effect(end: Node) -> CompileError:
    return CompileError(
        f"{end.origin}: the derivative rule of this function writes a derivative to an array or "
        "an object from outside, or to an array with several names. Return new arrays instead."
    )
