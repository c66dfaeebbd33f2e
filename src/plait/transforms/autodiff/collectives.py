"""VJP rules for collectives.

Each rank has a scalar of its own, and gets the derivative of their sum. So a result that all ranks
share has the sum of their cotangents. The backward pass's token orders those sums.

Each rank finds its active values by itself. If ranks differ, they must not pair up sums that are
unrelated, so each sum carries the number of its collective. For that reason too, no rule emits
anything that folds away on some ranks only.
"""

from collections.abc import Sequence
from dataclasses import replace

from plait.ir.compound import TOKEN
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import draft
from plait.ops.collectives import Collective
from plait.ops.composites.shaping import pick
from plait.ops.composites.tracer import Tracer, where
from plait.ops.effects import NewToken
from plait.runtime.ranks.exchange import CollectiveKind
from plait.transforms.autodiff.activity import no_gradient
from plait.transforms.autodiff.sweep import Sweep, hand_token_back, pull_back


@pull_back.register
def _collective(op: Collective, sweep: Sweep, node: Node) -> None:
    composer, (_, x, root), (token, result) = sweep.composer, sweep.operands(node), node.outputs

    def exchanged(kind: CollectiveKind, *inputs: Tracer) -> Tracer:
        after, output = composer.control(replace(op, kind=kind), sweep.take(token), *inputs)
        sweep.add(token, after)
        return output

    def summed(term: Tracer) -> Tracer:
        return exchanged(
            CollectiveKind.SUM, term, composer.sizes([sweep.task.collectives[node]], ())
        )

    if op.kind is CollectiveKind.PROD:
        raise no_gradient(node, "this is a product over ranks", "Use `all_gather` and `np.prod`")
    g = summed(sweep.take(result))
    if op.kind is CollectiveKind.GATHER:
        g = pick(g, 0, op.rank)
    elif op.kind is CollectiveKind.BROADCAST:
        g = where(exchanged(op.kind, root.like(op.rank), root).equals(op.rank), g, 0)
    elif op.kind is not CollectiveKind.SUM:
        is_extreme = x.equals(sweep.term(result))
        g = where(is_extreme, g / summed(is_extreme.cast(g.dtype)), 0)
    sweep.add(x.value, g)
    hand_token_back(sweep, node)


def tokens_around(graph: Graph, start: int, end: int) -> tuple[list[Value], list[Value]]:
    """The tokens that enter the nodes from `start` to `end`, and those that leave them."""
    span = graph.nodes[start:end]
    made = {x for node in span for x in node.outputs}
    later = (*(x for node in graph.nodes[end:] for x in node.inputs), *graph.results)
    entering = [x for node in span for x in node.inputs if x.any_type == TOKEN and x not in made]
    leaving = [x for x in later if x.any_type == TOKEN and x in made]
    return list(dict.fromkeys(entering)), list(dict.fromkeys(leaving))


def following(rest: Graph, leaving: Sequence[Value], tokens: Sequence[Value], at: Node) -> Graph:
    """Makes whatever in `rest` waits for one of `leaving` wait for `tokens` too."""
    joins = {x: Node(NewToken(), (x, *tokens), TOKEN, at.origin) for x in leaving}

    def renamed(values: Sequence[Value]) -> tuple[Value, ...]:
        return tuple(joins[x].output if x in joins else x for x in values)

    nodes = [
        node
        if joins.keys().isdisjoint(node.inputs)
        else draft(node.op, renamed(node.inputs), node.outputs, node.origin)
        for node in rest.nodes
    ]
    return replace(rest, nodes=(*joins.values(), *nodes), results=renamed(rest.results))
