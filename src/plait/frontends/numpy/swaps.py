"""Makes loops and branches pass buffers by value, where each has one name at a time.

    while go: step(u, v); u, v = v, u

carries two refs, which `functionalise.py` cannot follow. But they are never the same storage, and
nothing reads them under an older name. So each region may take their contents and make refs of its
own, which do not escape. A checkpoint needs that, since it cannot save and restore a ref.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from plait.ir.builder import Builder
from plait.ir.compound import TOKEN, RefType
from plait.ir.graph import Graph, Module, Node, Value
from plait.ops.control import If, While
from plait.ops.effects import Load, NewRef


class _Aliased(Exception):
    """A ref may have two names at once."""


def with_swaps_by_value(module: Module) -> Module:
    """Changes all of main or nothing, since each region relies on its refs being distinct."""
    try:
        main, moved = _by_value(module.main, ())
    except _Aliased:
        return module
    if moved or _refs(module.main.results):  # the caller has a name for them too
        return module
    return replace(module, functions=module.functions | {"main": main})


def _by_value(graph: Graph, taken: Collection[Value]) -> tuple[Graph, set[int]]:
    """It gives contents for its ref results, and takes contents for the parameters `taken`.

    Also returns the positions of the parameters that it moves: their old names must not be used.
    """
    builder = Builder(parameters := [_contents(x) if x in taken else x for x in graph.parameters])
    new = dict(zip(graph.parameters, _boxed(builder, parameters, graph.parameters), strict=True))
    moved: set[Value] = set()
    for node in graph.nodes:
        builder.origin = node.origin
        inputs = [new[x] for x in node.inputs]
        if isinstance(node.op, If | While):
            outputs, moving = _control(builder, node, node.op, inputs)
        elif _refs(node.outputs) and not isinstance(node.op, NewRef):
            raise _Aliased
        else:
            outputs, moving = builder.emit_like(node.outputs, node.op, inputs), []
        _move(moving, node.inputs, moved)
        new.update(zip(node.outputs, outputs, strict=True))
    _move(_refs(graph.results), graph.results, moved)
    results = _unboxed(builder, [new[x] for x in graph.results], len(graph.results))
    return builder.finish(results), {n for n, x in enumerate(graph.parameters) if x in moved}


def _control(
    builder: Builder, node: Node, op: If | While, inputs: Sequence[Value]
) -> tuple[Sequence[Value], list[Value]]:
    """The node's new outputs, and the inputs that it moves."""
    carried = op.carried if isinstance(op, While) else 0
    pairs = [_by_value(x, _refs(x.parameters[:carried])) for x in op.regions]
    places = {n for _, moved in pairs for n in moved}
    if isinstance(op, While) and any(n >= carried for n in places):  # the next trip needs it
        raise _Aliased
    given = _unboxed(builder, inputs, 1 + carried)
    op = op.with_regions([region for region, _ in pairs])
    outputs = builder.emit_like(list(map(_contents, node.outputs)), op, given)
    moving = _refs([x for n, x in enumerate(node.inputs[1:]) if n < carried or n in places])
    return _boxed(builder, outputs, node.outputs), moving


def _move(moving: Sequence[Value], used: Sequence[Value], moved: set[Value]) -> None:
    if not moved.isdisjoint(used) or any(used.count(x) > 1 for x in moving):
        raise _Aliased
    moved.update(moving)


def _boxed(builder: Builder, values: Sequence[Value], like: Sequence[Value]) -> list[Value]:
    """With a new ref for each tensor whose counterpart is a ref."""
    found = list(values)
    for n, ref in enumerate(like):
        if _refs([ref]) and values[n].is_tensor:
            token = found[at := _place_of_token(values)]
            found[at], found[n] = builder.emit_like([token, ref], NewRef(), [token, values[n]])
    return found


def _unboxed(builder: Builder, values: Sequence[Value], count: int) -> list[Value]:
    """With the contents of each ref among the first `count`."""
    found = list(values)
    for n, ref in enumerate(values[:count]):
        if _refs([ref]):
            token = found[at := _place_of_token(values)]
            found[at], found[n] = builder.emit_like([token, _contents(ref)], Load(), [token, ref])
    return found


def _place_of_token(values: Sequence[Value]) -> int:
    places = [n for n, x in enumerate(values) if x.any_type == TOKEN]
    if len(places) != 1:  # so nothing says when its accesses are over
        raise _Aliased
    return places[0]


def _refs(values: Sequence[Value]) -> list[Value]:
    return [x for x in values if isinstance(x.any_type, RefType)]


def _contents(value: Value) -> Value:
    return Value(ref.contents) if isinstance(ref := value.any_type, RefType) else value
