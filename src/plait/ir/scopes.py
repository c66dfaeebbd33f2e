"""Symbol scopes and liveness: what a node binds and uses, and which nodes are dead."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache

from plait.ir.compound import (
    TokenType,
    Type,
    carried_shape,
    carried_symbols,
    is_unknown,
    symbols_in,
)
from plait.ir.graph import Control, Graph, Node, Op, Value
from plait.ir.sizes import Expr, Symbol, as_atom


def types_of(values: Sequence[Value]) -> tuple[Type, ...]:
    return tuple([value.any_type for value in values])


def bound_by(node: Node) -> tuple[Symbol, ...]:
    """The symbols that are new after `node`."""
    if node.bound is None:
        node.bound = _find_bound(node, node.op) if isinstance(node.op, Control) else ()
    return node.bound


def _find_bound(node: Node, op: Control) -> tuple[Symbol, ...]:
    if not carried_symbols(types_of(node.outputs)):
        return op.binds
    inferred = op.infer_all(types_of(node.inputs))
    atoms = (
        as_atom(size)
        for value, type in zip(node.outputs, inferred, strict=True)
        for size, rule in zip(carried_shape(value.any_type), carried_shape(type), strict=True)
        if is_unknown(rule)
    )
    return tuple(dict.fromkeys(atom for atom in atoms if isinstance(atom, Symbol)))


def mentioned_by(node: Node) -> frozenset[Symbol]:
    """The symbols in a node's types, attributes and regions, wherever they are bound."""
    if node.mentioned is None:
        found = symbols_in(types_of(node.inputs + node.outputs))
        _add_symbols(node.op, found)
        node.mentioned = frozenset(found.union(*map(mentioned_in, node.op.regions)))
    return node.mentioned


def mentioned_in(graph: Graph) -> set[Symbol]:
    return symbols_in(types_of(graph.parameters)).union(*map(mentioned_by, graph.nodes))


def bound_in(graph: Graph) -> set[Symbol]:
    """The symbols that the nodes of a graph bind, without those of their regions."""
    return {symbol for node in graph.nodes for symbol in bound_by(node)}


def has_effect(node: Node) -> bool:
    """Whether a node must run even if nothing reads its outputs."""
    return TokenType in map(type, types_of(node.outputs))


def live_nodes(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[Node, ...]:
    """The nodes that have an effect, or that give a value or a size which `results` need."""
    live, kept = set(results), list[Node]()
    # Few nodes are needed only for their sizes, so those of `kept` are gathered on demand.
    symbols, gathered = symbols_in(types_of(results)), 0
    for node in reversed(nodes):
        if live.isdisjoint(node.outputs):
            if not isinstance(node.op, Control):
                continue
            if not has_effect(node):
                if not bound_by(node):
                    continue
                symbols.update(*map(mentioned_by, kept[gathered:]))
                gathered = len(kept)
                if symbols.isdisjoint(bound_by(node)):
                    continue
        live.update(node.inputs)
        kept.append(node)
    return tuple(reversed(kept))


def attribute_symbols(op: Op) -> set[Symbol]:
    found: set[Symbol] = set()
    _add_symbols(op, found)
    return found


def _add_symbols(item: object, found: set[Symbol]) -> None:
    if isinstance(item, Expr):
        found |= item.symbols
    elif isinstance(item, tuple):
        for part in item:
            _add_symbols(part, found)
    elif isinstance(item, Op):
        kind: type = type(item)
        for name in _attribute_names(kind):
            _add_symbols(getattr(item, name), found)


@cache
def _attribute_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)] if is_dataclass(kind) else []
