"""The `differentiate` pass: expands the markers of `grad`, `jvp` and `vmap` into ordinary ops.

    w = watch(x); y = sin(w); g = gradient(y, 1, w)    becomes    y = sin(x); g = 1 * cos(x)

Inner pairs go first, so that an outer one meets only ordinary ops. That is why derivatives and
`vmap` compose in any order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from plait.ir.builder import Builder
from plait.ir.compound import fresh_symbol
from plait.ir.graph import Graph, Module, Node, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ir.sizes import of_atom
from plait.ops.gradients import (
    Checkpoint,
    Gradient,
    Placeholder,
    RuleEnd,
    Stack,
    Tangent,
    Unstack,
    Watch,
)
from plait.ops.sizing import BindSize
from plait.ops.sources import Constant, SizeValues
from plait.transforms.autodiff import (
    accesses,
    calls,
    collectives,
    containers,
    custom,
    elementwise,
    indexing,
    sums,
    tangents,
)
from plait.transforms.autodiff.activity import no_gradient, within
from plait.transforms.autodiff.checkpoints import chunk_loops
from plait.transforms.autodiff.forks import Counted, count_calls
from plait.transforms.autodiff.forward import expand_tangent
from plait.transforms.autodiff.frozen import freeze
from plait.transforms.autodiff.mapping import expand_stack, first_item
from plait.transforms.autodiff.reverse import expand_gradient
from plait.transforms.autodiff.roots import cancel_roots
from plait.transforms.autodiff.rules import CustomRule, enclose_rule
from plait.transforms.autodiff.spans import MarkedSpan
from plait.transforms.simplify import simplify

RULES = (accesses, calls, collectives, containers, custom, elementwise, indexing, sums, tangents)
"""Importing these registers their rules."""

_Closing = Gradient | Tangent | Stack | RuleEnd


def differentiate(module: Module, lengths: Mapping[str, int] | None = None) -> Module:
    """`lengths` has typical values of some symbols."""
    module = freeze(module)
    module, counted = count_calls(module.map(simplify), lengths or {})
    expander = _Expander(dict(module.functions), counted)
    expander.function("main")
    return replace(module, functions=expander.functions).reachable().map(_without_markers)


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
        while node := _first_closing(graph):
            is_rule = isinstance(node.op, RuleEnd)
            graph = (
                enclose_rule(graph, node) if is_rule else self._expanded(MarkedSpan(graph, node))
            )
            graph = simplify(graph) if _first_closing(graph) and not is_rule else graph
        return graph

    def _expanded(self, span: MarkedSpan) -> Graph:
        for inner in within(span.nodes, self.functions):
            if isinstance(inner.op, _Closing):
                reason = "the function comes to transform itself, to no fixed order"
                raise no_gradient(inner, reason, "Do that outside the recursion")
        if isinstance(op := span.closing.op, Stack):
            return expand_stack(op, span, self.functions)
        assert isinstance(op, Gradient | Tangent)
        span = cancel_roots(span)
        if isinstance(op, Gradient):
            graph = expand_gradient(
                op, chunk_loops(span, self.functions), self.functions, self._counted
            )
        else:
            graph = expand_tangent(op, span, self.functions)
        return simplify(graph) if op.is_nested else graph


def _first_closing(graph: Graph) -> Node | None:
    return next((node for node in graph.nodes if isinstance(node.op, _Closing)), None)


def _without_markers(graph: Graph) -> Graph:
    """An `Unstack` or a `Placeholder` is left only on a path that raises before it is closed."""

    def skip(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if isinstance(node.op, Checkpoint):
            return [_hidden_zero(builder)]
        if isinstance(node.op, CustomRule):
            return node.op.split(inputs).results
        if isinstance(node.op, Unstack):
            return [first_item(builder, x) for x in inputs]
        return inputs if isinstance(node.op, Watch | Placeholder) else None

    return rewrite(map_regions(graph, _without_markers), control=skip)


def _hidden_zero(builder: Builder) -> Value:
    """A selector that does not fold. CSE would merge what is repeated with its first run."""
    zero = builder.emit(Constant(np.zeros((), np.int64)))
    builder.emit_control(BindSize(symbol := fresh_symbol(0, 1)), zero)
    return builder.emit(SizeValues((of_atom(symbol),), ()))
