"""Activity analysis: finds the values on a path from a watched value to a result.

Nothing else gets a derivative, so a host call or an infinity off those paths does no harm. The
analysis is one reachability problem over all regions and callees.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import TypeVar

from plait.errors import CompileError
from plait.ir.compound import (
    FunctionType,
    ListType,
    OptionalType,
    RefType,
    TupleType,
    Type,
    parts_of,
)
from plait.ir.graph import Graph, Node, Value
from plait.ir.types import TensorType
from plait.ops import elementwise as ew
from plait.ops.control import Call, If, While
from plait.ops.effects import FlatRef, HostCall, ScatterInto, Write
from plait.ops.gradients import Watch
from plait.transforms.autodiff.rules import CustomRule

_T = TypeVar("_T")
_Edges = dict[Value, list[Value]]

_PIECEWISE_CONSTANT = (ew.SIGN, ew.FLOOR, ew.CEIL, ew.ROUND)


def holds_floats(type: Type) -> bool:
    match type:
        case TensorType(dtype) | RefType(TensorType(dtype)):
            return dtype.is_float
        case ListType(inner) | OptionalType(inner):
            return holds_floats(inner)
        case TupleType(items):
            return any(map(holds_floats, items))
    return isinstance(type, FunctionType)


def holds_refs(type: Type) -> bool:
    return isinstance(type, RefType) or any(map(holds_refs, parts_of(type)))


def within(nodes: Sequence[Node], functions: Mapping[str, Graph]) -> Iterator[Node]:
    """The nodes, with those of their regions and of every function that they come to name."""
    pending, seen = [Graph((), tuple(nodes), ())], set()
    while pending:
        for node in pending.pop().walk():
            yield node
            if (callee := node.op.calls) and callee.name not in seen:
                seen.add(callee.name)
                pending.append(functions[callee.name])


def handovers(node: Node, functions: Mapping[str, Graph]) -> Iterator[tuple[Value, Value]]:
    """The (source, target) pairs by which values enter and leave a branch, a loop or a call."""
    match node.op:
        case If(branches):
            for branch in branches:
                yield from zip(node.inputs[1:], branch.parameters, strict=True)
                yield from zip(branch.results, node.outputs, strict=True)
        case While(body):
            yield from zip(node.inputs[1:], body.parameters, strict=True)
            yield from zip(body.results[1:], body.parameters, strict=False)
            yield from zip(body.parameters, node.outputs, strict=False)
        case Call(callee):
            yield from zip(node.inputs, functions[callee.name].parameters, strict=True)
            yield from zip(functions[callee.name].results, node.outputs, strict=True)
        case FlatRef():
            yield node.inputs[1], node.outputs[1]


def aliases_in(nodes: Iterable[Node], functions: Mapping[str, Graph]) -> _Edges:
    """The may-alias graph: an edge joins two refs that may be one storage."""
    aliases: _Edges = defaultdict(list)
    for node in nodes:
        for a, b in handovers(node, functions):
            if isinstance(a.any_type, RefType):
                aliases[a].append(b)
                aliases[b].append(a)
    return aliases


def fleeting_values(nodes: Sequence[Node], functions: Mapping[str, Graph]) -> set[Value]:
    """The values that may have been made within a region or a function that `nodes` lead to.

    Any other parameter is only ever handed on, so to keep it costs nothing and forces no copy.
    """
    onward: _Edges = defaultdict(list)
    made, outermost = list[Value](), set(nodes)
    for node in within(nodes, functions):
        for source, target in handovers(node, functions):
            onward[source].append(target)
        if node not in outermost and not isinstance(node.op, If | While | Call):
            made += node.outputs
    return reachable(made, onward)


def active_values(
    nodes: Sequence[Node],
    watched: Sequence[Value],
    results: Sequence[Value],
    functions: Mapping[str, Graph],
) -> set[Value]:
    onward: _Edges = defaultdict(list)
    back: _Edges = defaultdict(list)
    bitcasts = []
    for node in within(nodes, functions):
        if isinstance(node.op, ew.Bitcast):
            bitcasts.append(node)
        for source, target in _dependences(node, functions):
            onward[source].append(target)
            back[target].append(source)
    active = reachable(watched, onward) & reachable(results, back)
    if through := next((node for node in bitcasts if node.output in active), None):
        raise no_gradient(through, "this works on the bits of a float")
    return active


def no_gradient(node: Node, reason: str, remedy: str = "") -> CompileError:
    remedy = remedy or "Compute it outside the function, or from values that are not differentiated"
    return CompileError(f"{node.origin}: cannot differentiate this, because {reason}. {remedy}.")


def no_rule(node: Node) -> CompileError:
    if isinstance(node.op, HostCall):
        remedy = "Give it a derivative with `plait.custom_jvp` or `plait.custom_vjp`"
        return no_gradient(node, "the call runs in Python", remedy)
    return no_gradient(node, f"{node.op} has no derivative")


def reachable(start: Iterable[_T], edges: Mapping[_T, Sequence[_T]]) -> set[_T]:
    found = set(pending := list(start))
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


def _dependences(node: Node, functions: Mapping[str, Graph]) -> Iterator[tuple[Value, Value]]:
    """Integers are followed too, to find a float that is taken apart and put together again."""
    pairs: Iterable[tuple[Value, Value]]
    match node.op:
        case ew.Bitcast():
            yield node.inputs[0], node.output
            return
        case If() | While() | Call() | FlatRef():
            pairs = handovers(node, functions)
        case Watch():
            pairs = zip(node.inputs, node.outputs, strict=True)
        case CustomRule() as rule:
            inputs = rule.split(node.inputs)
            pairs = product((*inputs.arguments, *inputs.closed_over), node.outputs)
        case Write() | ScatterInto():
            pairs = [(node.inputs[2], node.inputs[1])]
        case op:
            pairs = () if op in _PIECEWISE_CONSTANT else product(node.inputs, node.outputs)
    for a, b in pairs:
        if _kind(a) and _kind(a) == _kind(b):
            yield a, b
            if holds_refs(a.any_type) and holds_refs(b.any_type):  # a write to either reaches both
                yield b, a


def _kind(value: Value) -> str | None:
    if holds_floats(type := value.any_type):
        return "floats"
    is_numeric = isinstance(type, RefType | ListType) or (
        value.is_tensor and value.dtype.kind != "b"
    )
    return "bits" if is_numeric else None
