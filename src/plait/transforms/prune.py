"""Dead code elimination for the arguments, results and carried values of branches and loops.

    while go: x, unused = f(x), unused + x    becomes    while go: x = f(x)

So a loop's scan output that nothing reads is neither collected nor computed.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias

from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, carried_symbols
from plait.ir.graph import Control, Graph, Node, Value
from plait.ir.rewriting import rewrite
from plait.ir.scopes import bound_by, has_effect
from plait.ops.control import If, While


class _Trimmed(NamedTuple):
    """An op, and the positions of the old node's inputs and outputs that it keeps."""

    op: Control
    inputs: Sequence[int]
    outputs: Sequence[int]


_Memo: TypeAlias = dict[tuple[Graph, tuple[int, ...]], Graph]


def prune(graph: Graph) -> Graph:
    return _prune(graph, {})


def _prune(graph: Graph, memo: _Memo) -> Graph:
    if not any(isinstance(node.op, If | While) for node in graph.nodes):
        return graph
    live = set(graph.results)
    trimmed: dict[Node, _Trimmed] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.op, If | While):
            wanted = _wanted(node, live)
            trimmed[node] = kept = (
                _trim_if(node.op, wanted, memo)
                if isinstance(node.op, If)
                else _trim_loop(node.op, wanted, memo)
            )
            live.update(node.inputs[position] for position in kept.inputs if wanted)
        elif not live.isdisjoint(node.outputs) or has_effect(node) or bound_by(node):
            live.update(node.inputs)

    def replace(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        if (kept := trimmed.get(node)) is None:
            return None
        outputs = list(node.outputs)  # the old ones stand in for those that only dead code reads
        arguments = [inputs[position] for position in kept.inputs]
        new = builder.emit_like([outputs[n] for n in kept.outputs], kept.op, arguments)
        for position, value in zip(kept.outputs, new, strict=True):
            outputs[position] = value
        return outputs

    return rewrite(graph, control=replace)


def _wanted(node: Node, live: Collection[Value]) -> list[int]:
    bound = set(bound_by(node))
    return [
        position
        for position, value in enumerate(node.outputs)
        if value in live or value.any_type == TOKEN or bound & {*carried_symbols([value.any_type])}
    ]


def _trim_if(op: If, wanted: Sequence[int], memo: _Memo) -> _Trimmed:
    branches = [_giving(branch, wanted, memo) for branch in op.branches]
    used = sorted(set().union(*map(_used, branches)))
    branches = [_taking(branch, used) for branch in branches]
    return _Trimmed(If(tuple(branches)), [0, *(n + 1 for n in used)], wanted)


def _trim_loop(op: While, wanted: Sequence[int], memo: _Memo) -> _Trimmed:
    carried = set(wanted)
    while True:
        body = _giving(op.body, [0, *(n + 1 for n in sorted(carried))], memo)
        used = _used(body)
        if carried.issuperset(needed := [n for n in used if n < op.carried]):
            break
        carried.update(needed)
    kept = sorted(carried | used)
    return _Trimmed(
        op.with_regions([_taking(body, kept)]), [0, *(n + 1 for n in kept)], sorted(carried)
    )


def _giving(graph: Graph, positions: Sequence[int], memo: _Memo) -> Graph:
    """A body is tried several times, so without the memo each level would double the work."""
    if (key := (graph, tuple(positions))) not in memo:
        results = tuple(graph.results[position] for position in positions)
        memo[key] = _prune(rewrite(Graph(graph.parameters, graph.nodes, results)), memo)
    return memo[key]


def _taking(graph: Graph, positions: Sequence[int]) -> Graph:
    return Graph(tuple(graph.parameters[n] for n in positions), graph.nodes, graph.results)


def _used(graph: Graph) -> set[int]:
    read = {*graph.results, *(value for node in graph.nodes for value in node.inputs)}
    return {position for position, value in enumerate(graph.parameters) if value in read}
