"""Folding rules for control ops and containers.

    untuple(make_tuple(a, b))    becomes    a, b
    apply(partial(f, a), b)      becomes    call(f, a, b)

A rule gets an op whose inputs are already simplified. It gives the op's outputs, or declines.
"""

from collections.abc import Sequence

import numpy as np

from plait.ir.builder import Builder
from plait.ir.compound import carried_shape, is_unknown
from plait.ir.graph import IllTyped, Node, Value
from plait.ir.scopes import bound_by, types_of
from plait.ir.sizes import Symbol, as_atom
from plait.ir.types import TensorType
from plait.ops import containers, control
from plait.ops.sizing import BindSize
from plait.ops.sources import Constant, SizeValues
from plait.ops.views import Reshape
from plait.transforms.constants import uniform


def chosen(selector: Value, count: int) -> int | None:
    """Which of `count` choices the selector picks, if that is known and is no error."""
    number = uniform(selector)
    return int(number) % count if number is not None and -count <= int(number) < count else None


def can_stand_for(node: Node, values: Sequence[Value]) -> bool:
    """Whether `values` can replace the node's outputs. Only tensors may differ in their types."""
    pairs = zip(types_of(node.outputs), types_of(values), strict=True)
    return all(old == new or isinstance(new, TensorType) for old, new in pairs)


def stand_for(builder: Builder, node: Node, values: Sequence[Value]) -> list[Value]:
    """`values` with the types of the node's outputs. They now bind the symbols that it did."""
    builder.origin = node.origin
    unbound = set(bound_by(node))
    results = []
    for output, value in zip(node.outputs, values, strict=True):
        if output.any_type != value.any_type:
            for name, size in zip(output.shape, value.shape, strict=True):
                if isinstance(symbol := as_atom(name), Symbol) and symbol in unbound:
                    unbound.remove(symbol)
                    builder.emit_control(BindSize(symbol), builder.emit(SizeValues((size,), ())))
            value = builder.emit(Reshape(output.shape), value)
        results.append(value)
    return results


def fold_control(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
    if not inputs:
        return None
    if direct := _direct(node, inputs):
        return list(builder.emit_like(node.outputs, *direct))
    values = _known_outputs(builder, node, inputs)
    if values is None or not can_stand_for(node, values):
        return None
    return stand_for(builder, node, values)


def _known_outputs(builder: Builder, node: Node, inputs: Sequence[Value]) -> Sequence[Value] | None:
    first, *rest = inputs
    parts = first.node.inputs if first.node else ()
    match node.op, first.op:
        case (containers.Untuple(), containers.MakeTuple()):
            return parts
        case (containers.Content(), containers.MakeOptional()) if parts:
            return parts
        case (containers.IsPresent(), containers.MakeOptional()):
            return [builder.emit(Constant(np.array(bool(parts))))]
        case (containers.ListLength(), containers.MakeList()):
            return [builder.emit(Constant(np.array(len(parts), np.int64)))]
        case (containers.ListItem(), containers.MakeList()):
            return None if (at := chosen(rest[0], len(parts))) is None else [parts[at]]
        case (control.Switch(), _):
            return None if (at := chosen(first, len(rest))) is None else [rest[at]]
        case (control.While() as loop, _) if chosen(first, 2) == 0:
            return rest[: loop.carried]
    return None


def _direct(
    node: Node, inputs: Sequence[Value]
) -> tuple[control.Call | control.Partial, Sequence[Value]] | None:
    """Devirtualises an `Apply` or a `Bind` whose function is a known `Partial`."""
    source = inputs[0].node
    if not (source and isinstance(source.op, control.Partial)):
        return None
    if not isinstance(node.op, control.Apply | control.Bind):
        return None
    is_call, callee = isinstance(node.op, control.Apply), source.op.callee
    op = control.Call(callee) if is_call else control.Partial(callee)
    arguments = (*source.inputs, *inputs[1:])
    try:
        types = op.infer_all(types_of(arguments))
    except IllTyped:
        return None
    has_unknowns = any(is_unknown(size) for type in types for size in carried_shape(type))
    return (op, arguments) if types == types_of(node.outputs) and not has_unknowns else None
