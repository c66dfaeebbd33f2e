"""Checks that a derivative rule is linear, since only then is its VJP at zero its transpose."""

from collections.abc import Collection, Mapping, Sequence

from plait.ir.compound import TOKEN
from plait.ir.graph import Graph, Node, Value
from plait.ops import elementwise as ew
from plait.ops.contractions import Conv, MatMul
from plait.ops.control import If, While
from plait.ops.reductions import Reduce, Scan
from plait.transforms.autodiff.activity import active_values, no_gradient, within
from plait.transforms.autodiff.batched import Leaf, batched_leaves, diverges


def require_linear(
    nodes: Sequence[Node],
    arguments: Sequence[Value],
    results: Sequence[Value],
    functions: Mapping[str, Graph],
) -> None:
    active = active_values(nodes, arguments, results, functions)
    # The bits of a cotangent only tell which elements are unused, and that is no matter of values.
    varying = batched_leaves(nodes, arguments, functions, barrier=ew.Bitcast)
    for node in within(nodes, functions):
        if not _is_linear(node, varying, active):
            reason = "this mode needs the transpose of a derivative rule, which is not linear here"
            raise no_gradient(node, reason, "Use the mode that the rule is written for")


def _is_linear(node: Node, varying: Collection[Leaf], active: Collection[Value]) -> bool:
    op, flags = node.op, [(x, ()) in varying for x in node.inputs]
    if isinstance(op, If | While):
        return not diverges(node, varying) or all(x.any_type == TOKEN for x in node.outputs)
    if not any(x in active for x in node.outputs):
        return True
    if isinstance(op, ew.Select):
        return not flags[0]
    if op == ew.MULTIPLY or isinstance(op, MatMul | Conv):
        return not all(flags)
    if op == ew.DIVIDE:
        return not flags[1]
    if isinstance(op, Reduce | Scan):
        return op.combiner == ew.ADD
    return not isinstance(op, ew.Elementwise) or op in (ew.NEGATIVE, ew.ADD, ew.SUBTRACT)
