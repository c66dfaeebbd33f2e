"""The drivers of graph-to-graph passes. No pass changes the type of a value that it keeps."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from plait.ir.builder import Builder
from plait.ir.graph import Control, Graph, Node, Op, Origin, Value

Rule: TypeAlias = Callable[[Builder, Node, tuple[Value, ...]], Value | None]
"""Given an old node and its inputs in the new graph, emits its replacement, or declines."""

ControlRule: TypeAlias = Callable[[Builder, Node, tuple[Value, ...]], Sequence[Value] | None]
"""The same for a `Control` node, which may have any number of outputs."""

GraphPass: TypeAlias = tuple[str, Callable[[Graph], Graph]]
"""A name, and a pass over one straight-line graph."""


def _decline(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> None:
    return None


def rewrite(
    graph: Graph,
    rule: Rule = _decline,
    builder: Builder | None = None,
    control: ControlRule = _decline,
) -> Graph:
    """Rebuild `graph` in one forward sweep, keeping the nodes that the rules decline."""
    builder = builder or Builder(graph.parameters)
    return builder.finish(replay(graph, graph.parameters, builder, rule, control))


def replay(
    graph: Graph,
    arguments: Sequence[Value],
    builder: Builder,
    rule: Rule = _decline,
    control: ControlRule = _decline,
) -> list[Value]:
    """Inline `graph` into `builder`, with `arguments` for its parameters. Returns its results."""
    renamed = dict(zip(graph.parameters, arguments, strict=True))
    for node in graph.nodes:
        builder.origin = node.origin
        inputs = tuple([renamed[value] for value in node.inputs])
        if isinstance(node.op, Control):
            outputs = control(builder, node, inputs)
            if outputs is None:
                outputs = builder.emit_like(node.outputs, node.op, inputs)
            renamed.update(zip(node.outputs, outputs, strict=True))
            continue
        result = rule(builder, node, inputs)
        if result is None:
            result = builder.keep(node) if inputs == node.inputs else builder.emit(node.op, *inputs)
        old, new = node.output.type, result.type
        assert new is old or new == old, f"{node} changed its type to {new}"
        renamed[node.output] = result
    return [renamed[value] for value in graph.results]


def draft(op: Op, inputs: Sequence[Value], outputs: Sequence[Value], origin: Origin) -> Node:
    """A node that defines values which exist already. Its graph must be rebuilt before use."""
    node = Node(op, tuple(inputs), (), origin)
    node.outputs = tuple(outputs)
    return node


def map_regions(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """Transform the regions of the graph's own nodes. Deeper ones are left to `transform`.

    If `transform` returns each region itself, so does this with `graph`.
    """
    changed: dict[Node, Control] = {}
    for node in graph.nodes:
        if isinstance(op := node.op, Control) and op.regions:
            regions = tuple([transform(region) for region in op.regions])
            if regions != op.regions:
                changed[node] = op.with_regions(regions)

    def change(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value]:
        return builder.emit_like(node.outputs, changed.get(node, node.op), inputs)

    return rewrite(graph, control=change) if changed else graph
