"""Replaces each `Gradient` by the code that computes it.

    w = watch(x); y = sin(w); g = gradient(y, w)    becomes    y = sin(x); g = 1 * cos(x)

The nodes between a `Watch` and its `Gradient` are the forward pass. They stay where they are, with
their effects and their other results, and the backward pass follows them. Inner gradients go first,
so that an outer one meets only ordinary ops.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

from plait.ir.assumptions import Assumptions
from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, RefType
from plait.ir.graph import Graph, Module, Node, Value
from plait.ir.rewriting import draft, map_regions, rewrite
from plait.ops.collectives import Collective
from plait.ops.composites.terms import Composer
from plait.ops.effects import ScatterInto, Write
from plait.ops.gradients import Gradient, Watch
from plait.transforms.autodiff import (
    accesses,
    calls,
    collectives,
    containers,
    elementwise,
    indexing,
    sums,
)
from plait.transforms.autodiff.activity import (
    active_values,
    aliases_in,
    fleeting_values,
    no_gradient,
    reachable,
    within,
)
from plait.transforms.autodiff.forks import Counted, count_calls
from plait.transforms.autodiff.frozen import freeze
from plait.transforms.autodiff.regions import swept
from plait.transforms.autodiff.shadows import Shadower, contents_of
from plait.transforms.autodiff.sweep import Sweep, Task
from plait.transforms.simplify import simplify

RULES = (accesses, calls, collectives, containers, elementwise, indexing, sums)
"""Importing these registers their rules."""


def differentiate(module: Module, lengths: Mapping[str, int] | None = None) -> Module:
    """`lengths` has typical values of some symbols."""
    module, counted = count_calls(freeze(module).map(simplify), lengths or {})
    expander = _Expander(dict(module.functions), counted)
    expander.function("main")
    return replace(module, functions=expander.functions).reachable().map(_without_watches)


class _Expander:
    def __init__(self, functions: dict[str, Graph], counted: Mapping[str, Counted]) -> None:
        self.functions, self._counted = functions, counted
        self._begun: set[str] = set()

    def function(self, name: str) -> None:
        self._begun.add(name)
        for node in self.functions[name].walk():
            if (callee := node.op.calls) and callee.name not in self._begun:
                self.function(callee.name)
        self.functions[name] = self._graph(self.functions[name])

    def _graph(self, graph: Graph) -> Graph:
        graph = map_regions(graph, self._graph)
        while node := next((n for n in graph.nodes if isinstance(n.op, Gradient)), None):
            graph = self._expanded(graph, node)
        return graph

    def _expanded(self, graph: Graph, node: Node) -> Graph:
        loss, *watched = node.inputs
        assert isinstance(node.op, Gradient) and watched[0].node
        start, end = graph.nodes.index(watched[0].node) + 1, graph.nodes.index(node)
        span: Sequence[Node] = graph.nodes[start:end]
        for inner in within(span, self.functions):
            if isinstance(inner.op, Gradient):
                reason = "the function comes to take its own gradient, to no fixed order"
                raise no_gradient(inner, reason, "Take the gradient outside the recursion")
        composer = Composer(Assumptions())
        composer.open_gradients = int(node.op.is_nested)
        active = active_values(span, watched, loss, self.functions)
        refs = {x for x in active if _is_ref(x)}
        shadower = Shadower(composer, self.functions, refs)
        if refs:
            self._require_first_order(node.op, span, refs)
            span = shadower.nodes(span, self._older(graph, span, refs))
            active = (active - refs) | _tokens(within(span, self.functions))
        entering: list[Value] = []
        leaving: list[Value] = []
        found = (x for x in within(span, self.functions) if isinstance(x.op, Collective))
        numbers = {x: number for number, x in enumerate(found, 1)}
        if any(x.outputs[1] in active for x in numbers):
            # Ranks must agree on one order, so the backward pass joins the program's own effects.
            entering, leaving = collectives.tokens_around(graph, start, end)
            active |= _tokens(within(span, self.functions))
        composer.origin = node.origin
        # Tokens order a backward pass that has shadows or collectives.
        counted = {} if refs or leaving or node.op.is_nested else self._counted
        traits = node.op.is_nested, numbers, counted, fleeting_values(span, self.functions)
        task = Task(composer, self.functions, active, shadower.shadows, *traits)
        sweep = Sweep(task, span, None)
        seeds = [(loss, composer.constant(1, loss.dtype)), *((x, sweep.term(x)) for x in leaving)]
        region, cotangents = swept(sweep, seeds, [*watched, *entering])
        values = [x.value for x in cotangents]
        naming = draft(Watch(), values[: len(watched)], node.outputs, node.origin)
        rest = replace(graph, nodes=graph.nodes[end + 1 :])
        rest = collectives.following(rest, leaving, values[len(watched) :], node)
        nodes = (*sweep.forward, *composer.region.nodes, *region.nodes, naming)
        whole = rewrite(replace(rest, nodes=(*graph.nodes[:start], *nodes, *rest.nodes)))
        return simplify(whole) if node.op.is_nested else whole

    def _require_first_order(self, op: Gradient, span: Sequence[Node], refs: set[Value]) -> None:
        for node in within(span, self.functions) if op.is_nested else ():
            if isinstance(node.op, Write | ScatterInto) and node.inputs[1] in refs:
                reason = (
                    "a higher derivative cannot follow this write to an array with several names"
                )
                raise no_gradient(node, reason, "Write to a `.copy()`, or make a new array")

    def _older(self, graph: Graph, span: Sequence[Node], refs: set[Value]) -> list[Value]:
        """The active refs that were there before the span. None may have another name in it."""
        made = {x for node in span for x in node.outputs}
        users = {x: node for node in span for x in node.inputs if x not in made}
        older = [x for x in users if x in refs]
        aliases = aliases_in(within(graph.nodes, self.functions), self.functions)
        # Only the parameters of main are known to be apart.
        if graph.parameters != self.functions["main"].parameters:
            for a, b in permutations(filter(_is_ref, graph.parameters), 2):
                aliases[a] += [b] * (contents_of(a).dtype is contents_of(b).dtype)
        for ref in older:
            same = reachable([ref], aliases)
            if len(same.intersection(users)) > 1:
                reason = "this writes to an array from outside, which another name may share"
                raise no_gradient(users[ref], reason, "Make the array inside the function")
        return older


def _is_ref(value: Value) -> bool:
    return isinstance(value.any_type, RefType)


def _tokens(nodes: Iterable[Node]) -> set[Value]:
    return {x for node in nodes for x in (*node.inputs, *node.outputs) if x.any_type == TOKEN}


def _without_watches(graph: Graph) -> Graph:
    def skip(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        return inputs if isinstance(node.op, Watch) else None

    return rewrite(map_regions(graph, _without_watches), control=skip)
