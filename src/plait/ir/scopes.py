"""Symbol scopes and liveness: what a node binds and uses, and which nodes are dead."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass

from plait.ir.compound import TOKEN, Type, carried_shape, carried_symbols, is_unknown, symbols_in
from plait.ir.graph import Control, Graph, Node, Op, Value
from plait.ir.sizes import Expr, Symbol, as_atom


def types_of(values: Sequence[Value]) -> tuple[Type, ...]:
    return tuple(value.any_type for value in values)


def bound_by(node: Node) -> list[Symbol]:
    """The symbols that are new after `node`."""
    if not isinstance(node.op, Control):
        return []
    if not carried_symbols(types_of(node.outputs)):
        return list(node.op.binds)
    inferred = node.op.infer_all(types_of(node.inputs))
    atoms = (
        as_atom(size)
        for value, type in zip(node.outputs, inferred, strict=True)
        for size, rule in zip(carried_shape(value.any_type), carried_shape(type), strict=True)
        if is_unknown(rule)
    )
    return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, Symbol)))


def mentioned_by(node: Node) -> set[Symbol]:
    """The symbols in a node's types, attributes and regions, wherever they are bound."""
    found = symbols_in(types_of((*node.inputs, *node.outputs)))
    found.update(attribute_symbols(node.op))
    for region in node.op.regions:
        found |= mentioned_in(region)
    return found


def mentioned_in(graph: Graph) -> set[Symbol]:
    return symbols_in(types_of(graph.parameters)).union(*map(mentioned_by, graph.nodes))


def bound_in(graph: Graph) -> set[Symbol]:
    """The symbols that the nodes of a graph bind, without those of their regions."""
    return {symbol for node in graph.nodes for symbol in bound_by(node)}


def has_effect(node: Node) -> bool:
    """Whether a node must run even if nothing reads its outputs."""
    return any(value.any_type == TOKEN for value in node.outputs)


def live_nodes(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[Node, ...]:
    """The nodes that have an effect, or that give a value or a size which `results` need."""
    binders = {node: bound for node in nodes if (bound := bound_by(node))}
    live, symbols = set(results), symbols_in(types_of(results)) if binders else set()
    kept = []
    for node in reversed(nodes):
        if not live.isdisjoint(node.outputs) or (
            isinstance(node.op, Control)
            and (has_effect(node) or not symbols.isdisjoint(binders.get(node, ())))
        ):
            live.update(node.inputs)
            kept.append(node)
            if binders:
                symbols |= mentioned_by(node)
    return tuple(reversed(kept))


def attribute_symbols(item: object) -> Iterator[Symbol]:
    if isinstance(item, Expr):
        yield from item.symbols
    elif isinstance(item, tuple):
        for part in item:
            yield from attribute_symbols(part)
    elif isinstance(item, Op) and is_dataclass(item):
        for field in fields(item):
            yield from attribute_symbols(getattr(item, field.name))
