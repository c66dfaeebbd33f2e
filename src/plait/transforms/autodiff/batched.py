"""Divergence analysis for `vmap`: which values differ between items, and where items diverge.

The unit is a leaf: a tensor or a ref within a value. So a record may hold a batch of activations
beside the one index that all items share. The items of a list are one leaf.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import TypeAlias

from plait.ir.compound import TOKEN, ListType, OptionalType, TupleType, Type, carried_shape
from plait.ir.graph import Control, Graph, Node, Op, Value
from plait.ops import containers
from plait.ops.control import Call, If, While
from plait.ops.effects import FlatRef, Load, NewRef, Read, ScatterInto, Write
from plait.ops.gradients import Watch
from plait.transforms.autodiff.activity import handovers, reachable, within
from plait.transforms.autodiff.rules import CustomRule

Path: TypeAlias = tuple[int, ...]  # through tuples
Leaf: TypeAlias = tuple[Value, Path]


def paths(type: Type) -> list[Path]:
    match type:
        case ListType(inner) | OptionalType(inner):
            return paths(inner)
        case TupleType(items):
            return [(n, *path) for n, item in enumerate(items) for path in paths(item)]
    return [] if type == TOKEN else [()]


def leaves(*values: Value) -> list[Leaf]:
    return [(value, path) for value in values for path in paths(value.any_type)]


def batched_leaves(
    nodes: Sequence[Node],
    seeds: Iterable[Value],
    functions: Mapping[str, Graph],
    barrier: type[Op] | tuple[()] = (),
) -> set[Leaf]:
    """Those that depend on `seeds`, other than through a `barrier`."""
    edges: dict[Leaf, list[Leaf]] = defaultdict(list)
    for node in within(nodes, functions):
        for source, target in () if isinstance(node.op, barrier) else _dependences(node, functions):
            edges[source].append(target)
    return reachable(leaves(*seeds), edges)


def diverges(node: Node, batched: Collection[Leaf]) -> bool:
    """Whether the items cannot go through the node together. Its regions are not looked into."""
    return any(leaf in batched for leaf in leaves(*_shared_by_all(node)))


def _shared_by_all(node: Node) -> Sequence[Value]:
    """The values that must be the same for all items."""
    inputs = node.inputs
    match node.op:
        case While(body):
            return inputs[0], body.results[0]
        case If():
            return inputs[:1]
        case containers.ListItem() | containers.ListErase():
            return inputs[1:]
        case containers.ListInsert() | Read():
            return inputs[2:]
        case Write():
            return inputs[3:]
        case FlatRef():
            return () if len(carried_shape(inputs[1].any_type)) == 1 else inputs
        case Call() | Watch() | CustomRule() | NewRef() | Load() | ScatterInto():
            return ()
    is_container = type(node.op).__module__ == containers.__name__
    return inputs if isinstance(node.op, Control) and not is_container else ()


def _dependences(node: Node, functions: Mapping[str, Graph]) -> Iterator[tuple[Leaf, Leaf]]:
    inputs, outputs = node.inputs, node.outputs
    match node.op:
        case If() | While() | Call() | FlatRef():
            for source, target in handovers(node, functions):
                yield from _moved(source, (), target, ())
        case Watch():
            for source, target in zip(inputs, outputs, strict=True):
                yield from _moved(source, (), target, ())
        case containers.MakeTuple():
            for n, item in enumerate(inputs):
                yield from _moved(item, (), outputs[0], (n,))
        case containers.Untuple():
            for n, item in enumerate(outputs):
                yield from _moved(inputs[0], (n,), item, ())
        case containers.MakeList() | containers.MakeOptional() | containers.Content():
            for item in inputs:
                yield from _moved(item, (), outputs[0], ())
        case containers.ListInsert() | containers.ListErase() | containers.ListItem():
            for item in inputs[: 1 + isinstance(node.op, containers.ListInsert)]:
                yield from _moved(item, (), outputs[0], ())
        case containers.ListLength() | containers.IsPresent():
            pass
        case containers.ListJoin():
            yield from product(leaves(*inputs), leaves(inputs[0], *outputs))
        case Write() | ScatterInto():
            yield from product(leaves(*inputs[2:]), leaves(inputs[1]))
        case CustomRule() as rule:
            parts = rule.split(inputs)
            given = leaves(*parts.arguments, *parts.results, *parts.residuals)
            for region in rule.regions:
                count = len(region.parameters) - len(parts.residuals)
                yield from product(given, leaves(*region.parameters[:count], *outputs))
                for pair in zip(parts.residuals, region.parameters[count:], strict=True):
                    yield from _moved(pair[0], (), pair[1], ())
        case _:
            yield from product(leaves(*inputs), leaves(*outputs))


def _moved(source: Value, at: Path, target: Value, to: Path) -> Iterator[tuple[Leaf, Leaf]]:
    """A tensor can be broadcast on its way. Anything else must be batched from the start."""
    part = target if at else source
    is_tensor = source.is_tensor or target.is_tensor
    for path in paths(part.any_type):
        yield (source, at + path), (target, to + path)
        if not is_tensor:
            yield (target, to + path), (source, at + path)
