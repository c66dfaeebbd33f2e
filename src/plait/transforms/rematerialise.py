"""Rematerialisation: copies a value for each user, if it costs more to store than to recompute.

    mask = columns < rows; f(mask); g(mask)    becomes    f(columns < rows); g(columns < rows)

Fusion decides that for itself, but only within a segment. Across control flow, a causal mask that
all layers share would be stored, and so would a transpose of which each user takes a slice.
"""

from collections.abc import Sequence

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ops.elementwise import AND, LESS, LESS_EQUAL
from plait.ops.views import Broadcast, Slice, Transpose


def rematerialise(graph: Graph) -> Graph:
    graph = map_regions(graph, rematerialise)
    users = graph.users()
    cheap = {node.output for node in graph.nodes if _is_cheap(node, users)}
    shared = {value for value in cheap if len(users.get(value, ())) > 1}

    def copy(b: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if shared.isdisjoint(node.inputs):
            return None
        pairs = zip(node.inputs, inputs, strict=True)
        return b.emit(node.op, *(_again(b, new) if old in shared else new for old, new in pairs))

    return rewrite(graph, copy) if shared else graph


def _is_cheap(node: Node, users: dict[Value, list[Node]]) -> bool:
    if isinstance(node.op, Transpose):
        return all(isinstance(user.op, Slice) for user in users.get(node.output, ()))
    return _is_outer(node) or (node.op == AND and all(_is_outer(x.node) for x in node.inputs))


def _is_outer(node: Node | None) -> bool:
    """Whether it compares rows with columns."""
    operands: Sequence[Value] = node.inputs if node and node.op in (LESS, LESS_EQUAL) else ()
    return bool(operands) and all(isinstance(x.op, Broadcast) for x in operands)


def _again(b: Builder, value: Value) -> Value:
    assert value.node
    inputs = (_again(b, x) if value.op == AND else x for x in value.node.inputs)
    return b.emit(value.node.op, *inputs)
