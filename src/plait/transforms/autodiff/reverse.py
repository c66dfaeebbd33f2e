"""Reverse mode (VJP): adds the backward pass of a span.

The span's nodes are the forward pass. They stay where they are, with their effects and their other
results, and the backward pass follows them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field
from itertools import permutations

from plait.ir.assumptions import Assumptions
from plait.ir.compound import TOKEN, RefType
from plait.ir.graph import Graph, Node, Origin, Value
from plait.ir.nesting import Region
from plait.ops.collectives import Collective
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.containers import Content
from plait.ops.gradients import Gradient
from plait.records import dataclass
from plait.transforms.autodiff import collectives
from plait.transforms.autodiff.activity import (
    active_values,
    aliases_in,
    fleeting_values,
    holds_refs,
    no_gradient,
    reachable,
    within,
)
from plait.transforms.autodiff.forks import Counted
from plait.transforms.autodiff.masks import Cotangent
from plait.transforms.autodiff.shadows import Shadower, contents_of
from plait.transforms.autodiff.spans import MarkedSpan
from plait.transforms.autodiff.sweep import GradientTask, Sweep


def expand_gradient(
    op: Gradient, span: MarkedSpan, functions: dict[str, Graph], counted: Mapping[str, Counted]
) -> Graph:
    reverser = Reverser(functions, op.is_nested, span.closing.origin, counted, span)
    nodes, cotangents = reverser.pull_back(span.nodes, *op.split(span.closing.inputs))
    rest = collectives.following(span.rest, reverser.leaving, reverser.tokens, span.closing)
    return span.replaced(nodes, cotangents, rest)


@dataclass
class Reverser:
    """The VJP transform: runs activity analysis, adds shadows, and then sweeps backward."""

    functions: dict[str, Graph]
    is_nested: bool
    origin: Origin
    counted: Mapping[str, Counted] = field(default_factory=dict)
    span: MarkedSpan | None = None  # unless the nodes are all of a graph that takes no ref or token
    leaving: Sequence[Value] = ()  # the tokens whose readers must now also wait for `tokens`
    tokens: Sequence[Value] = ()

    def pull_back(
        self,
        nodes: Sequence[Node],
        results: Sequence[Value],
        seeds: Sequence[Value],
        watched: Sequence[Value],
    ) -> tuple[list[Node], list[Value]]:
        """Both passes, as drafts, and the cotangents of `watched`, from those of `results`."""
        functions, composer = self.functions, TracingBuilder(Assumptions())
        active = active_values(nodes, watched, results, functions)
        refs = {x for x in active if isinstance(x.any_type, RefType)}
        shadower = Shadower(composer, functions, refs)
        if refs:
            _require_no_shadows(within(nodes, functions), active)
            older = older_refs(self.span.graph, nodes, refs, functions) if self.span else []
            nodes = shadower.nodes(nodes, older)
            active = (active - refs) | _tokens(within(nodes, functions))
        entering: list[Value] = []
        found = (x for x in within(nodes, functions) if isinstance(x.op, Collective))
        numbers = {x: number for number, x in enumerate(found, 1)}
        if (span := self.span) and any(x.outputs[1] in active for x in numbers):
            # Ranks must agree on one order, so the backward pass joins the program's own effects.
            entering, self.leaving = collectives.tokens_around(span.graph, span.start, span.end)
            active |= _tokens(within(nodes, functions))
        composer.origin = self.origin
        # Tokens order a backward pass that has shadows or collectives.
        counted = {} if refs or self.leaving or self.is_nested else self.counted
        traits = self.is_nested, numbers, counted, fleeting_values(nodes, functions)
        sweep = Sweep(
            GradientTask(composer, functions, active, shadower.shadows, *traits), nodes, None
        )
        with composer.inside(backward := Region()):
            for result, seed in zip(results, seeds, strict=True):
                sweep.add(result, sweep.term(seed))
            for token in self.leaving:
                sweep.seed(token, Cotangent(sweep.term(token), is_stored=True))
            sweep.run()
            cotangents = [_finished(sweep.pop(x)).value for x in watched]
            self.tokens = [sweep.take(x).value for x in entering]
        return [*sweep.forward, *composer.region.nodes, *backward.nodes], cotangents


def _require_no_shadows(nodes: Iterable[Node], active: Collection[Value]) -> None:
    """Those of an inner backward pass travel in containers, where a shadow cannot follow them."""
    for node in nodes:
        if (
            isinstance(node.op, Content)
            and node.output in active
            and holds_refs(node.output.any_type)
        ):
            reason = "a second backward pass cannot follow an array with several names"
            raise no_gradient(
                node, reason, "Use `plait.hessian` or `plait.jvp`, or write to a `.copy()`"
            )


def older_refs(
    graph: Graph, nodes: Sequence[Node], refs: set[Value], functions: Mapping[str, Graph]
) -> list[Value]:
    """The active refs that were there before `nodes`. None may have another name in them."""
    made = {x for node in nodes for x in node.outputs}
    users = {x: node for node in nodes for x in node.inputs if x not in made}
    older = [x for x in users if x in refs]
    aliases = aliases_in(within(graph.nodes, functions), functions)
    # Only the parameters of main are known to be apart.
    if graph.parameters != functions["main"].parameters:
        given = (x for x in graph.parameters if isinstance(x.any_type, RefType))
        for a, b in permutations(given, 2):
            aliases[a] += [b] * (contents_of(a).dtype is contents_of(b).dtype)
    for ref in older:
        same = reachable([ref], aliases)
        if len(same.intersection(users)) > 1:
            reason = "this writes to an array from outside, which another name may share"
            raise no_gradient(users[ref], reason, "Make the array inside the function")
    return older


def _finished(cotangent: Cotangent) -> Tracer:
    """With no -0.0 for an unused element."""
    return cotangent.term + 0.0 if cotangent.is_stored else cotangent.plain()


def _tokens(nodes: Iterable[Node]) -> set[Value]:
    return {x for node in nodes for x in (*node.inputs, *node.outputs) if x.any_type == TOKEN}
