"""Measures a model before it is read, and refuses one that is too large or too deep.

A function counts once for each call, so a small file can stand for a vast graph. This takes time
linear in the file.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from graphlib import CycleError, TopologicalSorter

from onnx import AttributeProto, ModelProto, NodeProto

from plait.errors import ModelError
from plait.frontends.onnx.model import FunctionName, function_name
from plait.ir.limits import MAX_NESTING, MAX_NODES
from plait.records import dataclass

TOO_DEEP = (
    f"its subgraphs and functions are nested more than {MAX_NESTING} deep, which is the limit"
)
_TOO_LARGE = (
    f"it has more than {MAX_NODES:,} nodes, which is the limit; "
    "those of a function count once for each call"
)


@dataclass
class _Extent:
    nodes: int = 0
    depth: int = 0
    uses: Counter[tuple[FunctionName, int]] = field(default_factory=Counter)  # by their depth


def require_within_limits(model: ModelProto) -> None:
    """Also refuses a function that calls itself."""
    bodies = {function_name(f.domain, f.name, f.overload): _own(f.node) for f in model.functions}
    callees = {name: [used for used, _ in extent.uses] for name, extent in bodies.items()}
    try:
        order = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        raise ModelError(f"the function {error.args[1][0][1]!r} calls itself") from None
    for extent in (*(bodies[name] for name in order if name in bodies), _own(model.graph.node)):
        for (name, depth), count in extent.uses.items():
            if callee := bodies.get(name):
                extent.nodes += count * callee.nodes
                extent.depth = max(extent.depth, depth + 1 + callee.depth)
        _require_small(extent)


def _own(nodes: Sequence[NodeProto]) -> _Extent:
    """Of these nodes and their subgraphs, without the functions that they call."""
    extent, pending = _Extent(), [(nodes, 0)]
    while pending:
        nodes, depth = pending.pop()
        extent.nodes, extent.depth = extent.nodes + len(nodes), max(extent.depth, depth)
        _require_small(extent)
        for node in nodes:
            extent.uses[function_name(node.domain, node.op_type, node.overload), depth] += 1
            for attribute in node.attribute:
                if attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
                    pending += ((g.node, depth + 1) for g in (attribute.g, *attribute.graphs))
    return extent


def _require_small(extent: _Extent) -> None:
    if extent.depth > MAX_NESTING:
        raise ModelError(TOO_DEEP)
    if extent.nodes > MAX_NODES:
        raise ModelError(_TOO_LARGE)
