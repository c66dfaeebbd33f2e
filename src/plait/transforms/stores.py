"""Makes the tensors that a program extends from call to call grow in place, in the caller's memory.

    def main(past, x):                   def main(x, length, store):
        present = concat(past, f(x))         store[length : length + k] = f(x)
        return g(present), present           return g(store[: length + k]), length + k

A **store** is a ref with room to spare along one axis. A length travels as the shape of an empty
tensor. `grow.py` does the same for the iterations of a loop.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from plait.ir.assumptions import Assumptions
from plait.ir.builder import Builder
from plait.ir.compound import RefType, carried_shape, carried_symbols, fresh_size
from plait.ir.graph import Control, Graph, Module, Node, Value
from plait.ir.rewriting import replay
from plait.ir.scopes import types_of
from plait.ir.sizes import Size, product, symbols_of
from plait.ir.types import DType, Shape, TensorType
from plait.ops.assembling import Concat, Pad
from plait.ops.composites.reductions import reduce
from plait.ops.composites.shaping import replaced
from plait.ops.composites.terms import Composer, Term, minimum
from plait.ops.effects import Load, NewToken, ScatterInto, Write
from plait.ops.elementwise import MINIMUM
from plait.ops.sources import Constant, SizeValues
from plait.ops.updates import Splice
from plait.ops.views import Broadcast, Reshape, Slice


@dataclass(frozen=True)
class StoreGroup:
    """The parameters, by position, that have one shape and grow alike along `axis`."""

    positions: tuple[int, ...]
    axis: int


@dataclass(frozen=True)
class InStores:
    """Both modules take the parameters that do not grow, and then a length for each group.

    `measure` gives the next lengths. `step` also takes each group's stores, and accepts them only
    if they are longer than that. It gives the results that do not grow, and then the next lengths.
    A length is a bool tensor with an empty axis, and then the axes of what is in use.
    """

    groups: tuple[StoreGroup, ...]
    measure: Module
    step: Module


def grow_in_stores(module: Module, carry: Mapping[int, int]) -> InStores | None:
    """`carry` maps parameters to results, by position. The module must be simplified."""
    graph = module.main
    users = graph.users()
    growths: dict[int, Node] = {}
    members: dict[tuple[Shape, Shape, int], list[int]] = defaultdict(list)
    for position, source in carry.items():
        past, present = graph.parameters[position], graph.results[source]
        node = present.node
        if not (node and isinstance(node.op, Concat | Splice) and node.inputs[0] is past):
            continue
        is_read_elsewhere = len(users[past]) > 1 or past in graph.results
        is_unsafe = isinstance(node.op, Splice) and is_read_elsewhere  # it may overwrite the past
        is_shared = list(carry.values()).count(source) > 1
        if not (is_unsafe or is_shared) and _is_known_at_entry(graph, present.shape):
            growths[position] = node
            members[past.shape, present.shape, node.op.axis].append(position)
    if not growths:
        return None

    groups = tuple(StoreGroup(tuple(found), axis) for (_, _, axis), found in members.items())
    lengths = [Value(TensorType(DType.BOOL, (0, *before))) for before, _, _ in members]
    others = [x for position, x in enumerate(graph.parameters) if position not in growths]
    stores: dict[Value, Value] = {}
    guards = list(module.guards)
    for (_, after, axis), found in members.items():
        shape = replaced(after, axis, capacity := fresh_size())
        guards.append(capacity - after[axis] - 1)
        for past in map(graph.parameters.__getitem__, found):
            stores[past] = Value(RefType(past.type.with_shape(shape)))

    measure = Builder([*others, *lengths])
    step = _StepBuilder([*others, *lengths, *stores.values()], stores)
    grown = {carry[position] for position in growths}
    kept = [x for position, x in enumerate(graph.results) if position not in grown]
    results = step.run(graph, set(growths.values()), kept)
    measured = measure.finish([_length(measure, after) for _, after, _ in members])
    stepped = step.finish([*results, *(_length(step, after) for _, after, _ in members)])
    return InStores(
        groups,
        Module({"main": measured}, module.guards),
        replace(module, functions={**module.functions, "main": stepped}, guards=tuple(guards)),
    )


def _is_known_at_entry(graph: Graph, shape: Shape) -> bool:
    known = carried_symbols(types_of(graph.parameters))
    return all(symbols_of(size).issubset(known) for size in shape)


def _length(b: Builder, shape: Shape) -> Value:
    nothing = b.emit(Constant(np.zeros((1,) * (len(shape) + 1), bool)))
    return b.emit(Broadcast((0, *shape)), nothing)


class _StepBuilder(Builder):
    """Emits each pure node only when it is needed.

    So a store is read after the writes to its siblings, which would otherwise make it be copied.
    """

    def __init__(self, parameters: Sequence[Value], stores: Mapping[Value, Value]) -> None:
        super().__init__(parameters)
        self._stores = dict(stores)  # by the values that are their first elements
        self._new = {x: x for x in parameters}
        self._windows: dict[tuple[Value, Shape, Shape, Shape], tuple[Size, Value]] = {}
        (self._token,) = self.emit_control(NewToken())

    def run(self, graph: Graph, growths: set[Node], results: Sequence[Value]) -> list[Value]:
        for node in graph.nodes:
            if node in growths:
                store, inputs = self._stores[node.inputs[0]], self._get(node.inputs[1:])
                self.origin, self._stores[node.output] = node.origin, store
                (self._splice if isinstance(node.op, Splice) else self._append)(node, store, inputs)
            elif isinstance(node.op, Control):
                inputs = self._get(node.inputs)
                self.origin = node.origin
                outputs = self.emit_like(node.outputs, node.op, inputs)
                self._new.update(zip(node.outputs, outputs, strict=True))
        return self._get(results)

    def _get(self, values: Sequence[Value]) -> list[Value]:
        pending = list(values)
        while pending:
            value, node = pending[-1], pending[-1].node
            if value in self._new:
                pending.pop()
            elif value in self._stores:
                contents, rank = self._effect(Load(), self._stores[value])[0], value.rank
                self._new[value] = self.emit(Slice((0,) * rank, value.shape, (1,) * rank), contents)
            elif node and (missing := [x for x in node.inputs if x not in self._new]):
                pending += reversed(missing)
            else:
                assert node
                self.origin = node.origin
                self._new[value] = self.emit(node.op, *map(self._new.__getitem__, node.inputs))
        return [self._new[value] for value in values]

    def _effect(self, op: Control, *inputs: Value) -> list[Value]:
        self._token, *outputs = self.emit_control(op, self._token, *inputs)
        return outputs

    def _append(self, node: Node, store: Value, parts: Sequence[Value]) -> None:
        assert isinstance(node.op, Concat)
        axis, shape = node.op.axis, carried_shape(store.any_type)
        strides = tuple(product(shape[n + 1 :]) for n in range(len(shape)))
        length = node.inputs[0].shape[axis]
        for part in parts:
            offset = self.emit(SizeValues((length * strides[axis],), ()))
            self._effect(Write(strides), store, part, offset)
            length += part.shape[axis]

    def _splice(self, node: Node, store: Value, inputs: Sequence[Value]) -> None:
        """Writes the new tokens, and as many zeros after them as the shortest row needs."""
        new, starts = inputs
        key = starts, new.shape, node.output.shape, carried_shape(store.any_type)
        if key not in self._windows:
            self._windows[key] = self._window(*key)
        zeros, offsets = self._windows[key]
        zero = self.emit(Constant(np.zeros((), new.dtype.numpy)))
        padded = self.emit(Pad(((0, 0), (0, 0), (0, zeros), (0, 0))), new, zero)
        rows = self.emit(Reshape((offsets.shape[0], new.shape[3])), padded)
        self._effect(ScatterInto(), store, rows, offsets)

    def _window(
        self, starts: Value, new: Shape, present: Shape, store: Shape
    ) -> tuple[Size, Value]:
        """How many zeros follow the new tokens, and the offset of each token and zero.

        Those past the end of a longer row all go to the store's spare place.
        """
        (batch, heads, tokens, size), length = new, present[2]
        composer = Composer(Assumptions())
        composer.origin = self.origin
        first = Term(composer, composer.parameter("", starts.type))
        least = minimum(reduce(MINIMUM, first, [0]).reshape(()), length - tokens)
        zeros = composer.size_of(least.like(length - tokens) - least, 0)
        places = first.along(0, 3) + composer.iota(tokens + zeros).along(2, 3)
        rows = composer.iota(batch * heads).reshape((batch, heads, 1)) * store[2]
        offsets = (rows + minimum(places, length)) * size
        flat = offsets.reshape([product(offsets.shape)])
        return zeros, replay(composer.finish([flat.value]), [starts], self)[0]
