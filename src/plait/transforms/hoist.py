"""Loop-invariant code motion (LICM): moves work that no iteration changes out of its loop.

    while go: x = x + exp(a)    becomes    e = exp(a); while go: x = x + e

What moves is also done for a loop that is never entered, so it must be unable to fail. Views, and
what is computed only from broadcasts, stay: storing them would cost more than repeating them.
"""

from collections.abc import Sequence

from plait.ir.builder import Builder
from plait.ir.graph import Control, Graph, Node, Pattern, Value
from plait.ir.rewriting import map_regions, replay, rewrite
from plait.ir.scopes import bound_by, live_nodes, mentioned_by
from plait.ops.control import While
from plait.ops.sizing import RequireSize
from plait.ops.views import Slice, Transpose, View


def hoist(graph: Graph) -> Graph:
    graph = map_regions(graph, hoist)
    has_loops = any(isinstance(node.op, While) for node in graph.nodes)
    return rewrite(graph, control=_hoist_from) if has_loops else graph


def _hoist_from(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
    if not isinstance(loop := node.op, While):
        return None
    body = loop.body
    invariant = _invariant_nodes(loop)
    stored = {n.output: Value(n.output.type) for n in _worth_storing(invariant, body)}

    inner = Builder([*body.parameters, *stored.values()])
    rest = inner.finish(replay(body, body.parameters, inner, lambda _, n, __: stored.get(n.output)))
    read = {*rest.results, *(value for n in rest.nodes for value in n.inputs)}
    moved = tuple(value for value, parameter in stored.items() if parameter in read)
    if not moved:
        return None

    before = Graph(body.parameters[loop.carried :], live_nodes(invariant, moved), moved)
    arguments = replay(before, inputs[loop.carried + 1 :], builder)
    body = Graph((*body.parameters, *map(stored.__getitem__, moved)), rest.nodes, rest.results)
    builder.origin = node.origin
    return builder.emit_like(node.outputs, loop.with_regions([body]), (*inputs, *arguments))


def _invariant_nodes(loop: While) -> list[Node]:
    values = set(loop.body.parameters[loop.carried :])
    local = set(loop.varying)  # and the symbols about which more is known inside than outside
    nodes = []
    for node in loop.body.nodes:
        if isinstance(node.op, Control):
            local.update(mentioned_by(node) if isinstance(node.op, RequireSize) else bound_by(node))
        elif (
            not node.op.can_fail
            and values.issuperset(node.inputs)
            and local.isdisjoint(mentioned_by(node))
        ):
            values.add(node.output)
            nodes.append(node)
    return nodes


def _worth_storing(nodes: Sequence[Node], body: Graph) -> list[Node]:
    repeating: set[Value] = set()  # values that may be far larger than what they are made from
    worthwhile = []
    for node in nodes:
        op, types = node.op, [value.type for value in node.inputs]
        is_light = op.pattern <= Pattern.REINDEX
        is_repeated = isinstance(op, View) and op.repeats_input(0, types)
        if is_light and (is_repeated or repeating.issuperset(node.inputs)):
            if node.output.type.elements != 1:
                repeating.add(node.output)
        elif not isinstance(op, View) or _gains_from_copy(node, body):
            worthwhile.append(node)
    return worthwhile


def _gains_from_copy(view: Node, body: Graph) -> bool:
    """A transpose does, unless the loop reads only slices that lie no worse in its source."""
    if not isinstance(view.op, Transpose):
        return False
    adjacent = view.op.permutation.index(view.output.rank - 1)
    return any(
        not isinstance(x.op, Slice) or (x.op.shape[adjacent] == 1 and x.op.shape[-1] != 1)
        for x in body.nodes
        if view.output in x.inputs
    )
