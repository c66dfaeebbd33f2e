"""Residuals: passes, saves or recomputes the forward values that a backward region reads.

A parameter that is still at hand is passed again. A cheap value is recomputed, if all that it needs
is there anyway. The rest, and the sizes that the region binds, travel in a record.

Nothing is recomputed from a tensor that a loop changes. So reading `a[i]` saves that element, and
the loop stays the sole owner of `a`, which it can go on updating in place.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from plait.ir.builder import Builder
from plait.ir.compound import ANY, INTEGER, TupleType, Type, fresh_symbol, map_sizes, symbols_in
from plait.ir.graph import Graph, Node, Op, Pattern, Value
from plait.ir.nesting import Region, close
from plait.ir.scopes import bound_by, live_nodes, mentioned_by, types_of
from plait.ir.sizes import Expr, Size, Symbol, of_atom, substitute
from plait.ir.types import IN_REGISTERS
from plait.ops.composites.shaping import concatenate, pick
from plait.ops.composites.tracer import Tracer
from plait.ops.containers import MakeTuple, Untuple
from plait.ops.elementwise import Elementwise
from plait.ops.sizing import BindSize
from plait.ops.updates import DynamicSlice
from plait.ops.views import Slice, View
from plait.transforms.autodiff.cotangents import conformed
from plait.transforms.autodiff.sweep import Sweep

_CHEAP = 4
"""An op of so many instructions costs less to repeat than its result does to store and load."""


def erased(type: Type) -> Type:
    """A type that holds in any scope."""
    return map_sizes(type, lambda size: size if isinstance(size, int) else ANY)


class Residuals:
    """The residuals of one region, with code to save and restore them. False if it saves none."""

    def __init__(
        self,
        sweep: Sweep,
        graph: Graph,
        backward: tuple[Region, Sequence[Tracer]],
        passed: Mapping[Value, Value],
        own_symbols: Collection[Symbol] = (),
    ) -> None:
        """`passed` maps parameters to the values outside, and the parameters bind `own_symbols`."""
        self._composer, self._parameters, self._passed = sweep.composer, graph.parameters, passed
        self._forward = forward = sweep.forward
        self._results = tuple(term.value for term in backward[1])
        nodes = live_nodes(backward[0].nodes, self._results)
        read = {*self._results, *(value for node in nodes for value in node.inputs)}
        stable = [value for value in graph.parameters if sweep.is_stable(value)]
        repeated = _to_recompute(forward, read, stable)
        self._backward = (*repeated, *nodes)
        read.update(value for node in repeated for value in node.inputs)
        read.difference_update((node.output for node in repeated), passed)
        defined = (*graph.parameters, *(value for node in forward for value in node.outputs))
        self._values = [value for value in defined if value in read]
        mentioned = symbols_in(types_of(self._results)).union(*map(mentioned_by, self._backward))
        local = (*own_symbols, *(symbol for node in forward for symbol in bound_by(node)))
        self._symbols = [symbol for symbol in dict.fromkeys(local) if symbol in mentioned]
        kept = (type for value in self._values for type in _item_types(value))
        self.type = TupleType((*[INTEGER] * len(self._symbols), *kept))

    def __bool__(self) -> bool:
        return bool(self.type.items)

    def forward_region(self) -> Region:
        """The forward pass, to which the code that keeps the record is still to be added."""
        return Region(list(self._forward))

    def record(self) -> Tracer:
        composer = self._composer
        sizes = [composer.sizes([of_atom(symbol)], ()) for symbol in self._symbols]
        items = (item for value in self._values for item in _items(Tracer(composer, value)))
        return composer.hold(MakeTuple(), *sizes, *items)

    def emit_backward(self, record: Tracer | None, renames: bool = False) -> list[Value]:
        """If it `renames` its symbols, the code may end up in one scope with the forward pass."""
        composer = self._composer
        origin, items = composer.origin, composer.control(Untuple(), record) if record else []
        names = {s: fresh_symbol(s.low, s.high) if renames else s for s in self._symbols}
        sizes: dict[Symbol, Size] = {old: of_atom(new) for old, new in names.items() if renames}
        for symbol, item in zip(names.values(), items, strict=False):
            composer.control(BindSize(symbol), item)
        values = dict(self._passed)
        remaining = iter(items[len(names) :])
        for value in self._values:
            item, *more = (next(remaining) for _ in _item_types(value))
            item = concatenate([x.reshape((1,)) for x in (item, *more)], 0) if more else item
            values[value] = conformed(item, _renamed(value.any_type, sizes)).value
        results = _copy(Graph((), self._backward, self._results), composer, values, sizes)
        composer.origin = origin
        return results


def _scalars_in(value: Value) -> int:
    """A record holds a small tensor as so many scalars. As a tensor it would need an allocation."""
    count = value.type.elements if value.is_tensor else 0
    return count if isinstance(count, int) and count <= IN_REGISTERS else 0


def _item_types(value: Value) -> list[Type]:
    count = _scalars_in(value)
    return [value.type.with_shape(())] * count if count else [erased(value.any_type)]


def _items(x: Tracer) -> list[Tracer]:
    if not (count := _scalars_in(x.value)):
        return [x]
    flat = x.reshape((count,))
    return [x.reshape(())] if count == 1 else [pick(flat, 0, n) for n in range(count)]


def closed(parameters: Sequence[Value], region: Region, results: Sequence[Value]) -> Graph:
    (graph,), captured = close(parameters, [(region, results)])
    assert not captured
    return graph


def _to_recompute(nodes: Sequence[Node], read: set[Value], stable: Sequence[Value]) -> list[Node]:
    wanted, views = set(read), set()
    for node in reversed(nodes):  # what such a view shows is no larger than the view
        if isinstance(node.op, View) and not isinstance(node.op, Slice) and node.output in wanted:
            views.add(node)
            wanted.update(node.inputs)
    at_hand, possible = {*wanted, *stable}, []
    for node in nodes:
        if node in views or (_is_cheap(node.op) and at_hand.issuperset(node.inputs)):
            at_hand.add(node.output)
            possible.append(node)
    return list(live_nodes(possible, list(read)))


def _is_cheap(op: Op) -> bool:
    if isinstance(op, Elementwise):
        return op.cost <= _CHEAP
    return op.pattern <= Pattern.REINDEX or isinstance(op, DynamicSlice)


def _copy(
    graph: Graph, builder: Builder, values: dict[Value, Value], sizes: Mapping[Symbol, Size]
) -> list[Value]:
    """Emits nodes with other values and sizes in place of some that they read."""
    for node in graph.nodes:
        inputs = tuple(values.get(value, value) for value in node.inputs)
        types = _renamed(types_of(node.outputs), sizes)
        outputs = builder.keep_all(Node(_renamed(node.op, sizes), inputs, types, node.origin))
        values.update(zip(node.outputs, outputs, strict=True))
    return [values.get(value, value) for value in graph.results]


def _renamed(part: Any, sizes: Mapping[Symbol, Size]) -> Any:
    """An op, a type or an attribute, with other symbols."""
    if not sizes:
        return part
    if isinstance(part, Expr):
        return substitute(part, sizes)
    if isinstance(part, tuple):
        return tuple(_renamed(item, sizes) for item in part)
    if isinstance(part, Graph):
        values = {x: Value(_renamed(x.any_type, sizes)) for x in part.parameters}
        builder = Builder(list(values.values()))
        return builder.finish(_copy(part, builder, values, sizes))
    if is_dataclass(part) and not isinstance(part, type):
        return replace(
            part, **{f.name: _renamed(getattr(part, f.name), sizes) for f in fields(part)}
        )
    return part
