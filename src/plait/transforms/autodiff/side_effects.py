"""Finds the nodes that cannot be repeated, or shared, without a change to what the program does."""

from collections.abc import Mapping, Sequence

from plait.ir.compound import RefType
from plait.ir.graph import Graph, Node
from plait.ops.effects import Effect, FlatRef, Load, NewRef, Raise, Read, ScatterInto, Write
from plait.transforms.autodiff.activity import aliases_in, reachable, within

_CONTAINED = (NewRef, FlatRef, Load, Read, Write, ScatterInto, Raise)


def with_side_effects(nodes: Sequence[Node], functions: Mapping[str, Graph]) -> dict[Node, Node]:
    """Those that call Python, draw, or use an outer ref that they write. Each maps to the cause."""
    made = {x for node in nodes for x in node.outputs}
    older = (
        x for n in nodes for x in n.inputs if isinstance(x.any_type, RefType) and x not in made
    )
    inner = list(within(nodes, functions))
    aliases = aliases_in(inner, functions)
    written = [node.inputs[1] for node in inner if isinstance(node.op, Write | ScatterInto)]
    changing = reachable(older, aliases) & reachable(written, aliases)

    def is_cause(node: Node) -> bool:
        if isinstance(node.op, _CONTAINED):
            return not changing.isdisjoint(node.inputs)
        return isinstance(node.op, Effect)

    causes = {node: next(filter(is_cause, within([node], functions)), None) for node in nodes}
    return {node: cause for node, cause in causes.items() if cause}
