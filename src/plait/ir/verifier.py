"""The IR verifier: checks SSA form, types and symbol scopes. A failure is a compiler bug."""

from collections.abc import Set

from plait.ir.compound import (
    FunctionType,
    Type,
    carried_shape,
    carried_symbols,
    is_unknown,
    map_sizes,
    symbols_in,
)
from plait.ir.fitting import fits
from plait.ir.graph import Graph, IllTyped, Module, Node
from plait.ir.scopes import attribute_symbols, bound_by, types_of
from plait.ir.sizes import Size, Symbol, symbols_of


class VerificationError(Exception):
    pass


def verify(module: Module) -> None:
    for graph in module.functions.values():
        _verify_graph(graph, set())
    for guard in module.guards:
        if not symbols_of(guard) <= set(carried_symbols(types_of(module.main.parameters))):
            raise VerificationError(f"the guard {guard} uses a size that no parameter binds")
    for node in module.walk():
        if callee := node.op.calls:
            _verify_callee(module, callee.name, callee.signature)


def _verify_callee(module: Module, name: str, signature: FunctionType) -> None:
    if (graph := module.functions.get(name)) is None:
        raise VerificationError(f"there is no function {name!r}")
    if not fits(FunctionType(types_of(graph.parameters), types_of(graph.results)), signature):
        raise VerificationError(f"{name!r} does not have the signature {signature}")


def _verify_graph(graph: Graph, around: Set[Symbol]) -> None:
    defined = set(graph.parameters)
    symbols = {*around, *carried_symbols(types_of(graph.parameters))}
    if not symbols_in(types_of(graph.parameters)) <= symbols:
        raise VerificationError(f"the parameters {graph.parameters} have a size that nothing binds")
    for node in graph.nodes:
        if not defined.issuperset(node.inputs):
            raise VerificationError(f"{node} reads a value before it is defined")
        if not defined.isdisjoint(node.outputs):
            raise VerificationError(f"{node} appears twice")
        _verify_types(node)
        for region in node.op.regions:
            _verify_graph(region, symbols)
        if not symbols.isdisjoint(bound := bound_by(node)):
            raise VerificationError(f"{node} binds a size a second time")
        symbols.update(bound)
        if not symbols_in(types_of(node.outputs)).union(attribute_symbols(node.op)) <= symbols:
            raise VerificationError(f"{node} has a size that nothing binds: {node.outputs}")
        defined.update(node.outputs)
    if not defined.issuperset(graph.results):
        raise VerificationError("a result is not defined")


def _verify_types(node: Node) -> None:
    declared = types_of(node.outputs)
    try:
        inferred = node.op.infer_all(types_of(node.inputs))
    except IllTyped as error:
        raise VerificationError(f"{node}: {error}") from error
    if len(inferred) != len(declared) or not all(map(_agrees, inferred, declared)):
        raise VerificationError(f"{node} is typed {list(declared)}, but gives {list(inferred)}")


def _agrees(inferred: Type, declared: Type) -> bool:
    """The node's own symbols stand where the type rule leaves a size unknown."""
    if not any(map(is_unknown, carried_shape(inferred))):
        return inferred == declared
    names = iter(carried_shape(declared))

    def named(size: Size) -> Size:
        name = next(names, size)
        return name if is_unknown(size) else size

    return map_sizes(inferred, named) == declared
