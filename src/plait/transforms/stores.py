"""Stateful KV caches: a tensor that each call extends grows in place, in the caller's memory.

    def main(past, x):                   def main(x, length, store):
        present = concat(past, f(x))         store[length : length + k] = f(x)
        return g(present), present           return g(store[: length + k]), length + k

A **store** is a ref with room to spare along one axis. Tensors that grow at the same point, such as
a layer's keys and values, share a store, so that one step writes them all. A length travels as the
shape of an empty tensor. `grow.py` does the same for the iterations of a loop.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from plait.ir.assumptions import Assumptions
from plait.ir.builder import Builder
from plait.ir.compound import RefType, carried_symbols, fresh_size
from plait.ir.graph import Control, Graph, Module, Node, Value
from plait.ir.rewriting import replay
from plait.ir.scopes import types_of
from plait.ir.sizes import Size, product, symbols_of
from plait.ir.types import DType, Shape, TensorType
from plait.ops.assembling import Concat, Pad
from plait.ops.composites.reductions import reduce
from plait.ops.composites.shaping import replaced
from plait.ops.composites.tracer import Tracer, TracingBuilder, minimum
from plait.ops.effects import Load, NewToken, ScatterInto
from plait.ops.elementwise import ADD, MINIMUM
from plait.ops.sources import Constant, SizeValues
from plait.ops.updates import CacheAppend
from plait.ops.views import Broadcast, Reshape, Slice
from plait.records import dataclass


@dataclass(frozen=True)
class StoreGroup:
    """Parameters that have one shape, and grow alike along `axis`."""

    stores: tuple[tuple[int, ...], ...]  # the positions of those in each store
    axis: int


@dataclass(frozen=True)
class InStores:
    """A module that has been rewritten to keep its growing tensors in stores, as two modules.

    Both take the parameters that do not grow, and then a length for each group. `measure` gives the
    next lengths. `step` also takes each group's stores, and accepts them only if they are longer
    than that. It gives the results that do not grow, and then the next lengths. A length is a bool
    tensor with an empty axis, and then the axes of what is in use.
    """

    groups: tuple[StoreGroup, ...]
    measure: Module
    step: Module


def grow_in_stores(module: Module, carry: Mapping[int, int]) -> InStores | None:
    """`carry` maps parameters to results, by position. The module must be simplified."""
    graph = module.main
    users = graph.users()
    growths: dict[int, Node] = {}
    for position, source in carry.items():
        past, present = graph.parameters[position], graph.results[source]
        node = present.node
        if not (node and isinstance(node.op, Concat | CacheAppend) and node.inputs[0] is past):
            continue
        is_read_elsewhere = len(users[past]) > 1 or past in graph.results
        is_unsafe = (
            isinstance(node.op, CacheAppend) and is_read_elsewhere
        )  # it may overwrite the past
        is_shared = list(carry.values()).count(source) > 1
        if not (is_unsafe or is_shared) and is_known_at_entry(graph, present.shape):
            growths[position] = node
    if not growths:
        return None

    stages = _stages(graph, set(growths.values()))
    members: dict[tuple[Shape, Shape, int], dict[object, list[int]]] = defaultdict(dict)
    for position, node in growths.items():
        past, axis = node.inputs[0], cast(Concat | CacheAppend, node.op).axis
        together = members[past.shape, node.output.shape, axis]
        together.setdefault((stages[node.output], past.dtype), []).append(position)

    groups, guards = [], list(module.guards)
    places: dict[Value, _Place] = {}
    for (_, after, axis), together in members.items():
        groups.append(StoreGroup(tuple(map(tuple, together.values())), axis))
        room = replaced(after, axis, capacity := fresh_size())
        guards.append(capacity - after[axis] - 1)
        for positions in together.values():
            pasts = [graph.parameters[position] for position in positions]
            shape = (len(pasts), *room)
            store = Value(RefType(pasts[0].type.with_shape(shape)))
            places |= {past: _Place(store, number, room) for number, past in enumerate(pasts)}

    lengths = [Value(TensorType(DType.BOOL, (0, *before))) for before, _, _ in members]
    others = [x for position, x in enumerate(graph.parameters) if position not in growths]
    stores = dict.fromkeys(place.store for place in places.values())
    measure = Builder([*others, *lengths])
    step = _StepBuilder([*others, *lengths, *stores], places)
    grown = {carry[position] for position in growths}
    kept = [x for position, x in enumerate(graph.results) if position not in grown]
    results = step.run(graph, set(growths.values()), kept)
    measured = measure.finish([_length(measure, after) for _, after, _ in members])
    stepped = step.finish([*results, *(_length(step, after) for _, after, _ in members)])
    return InStores(
        tuple(groups),
        Module({"main": measured}, module.guards),
        replace(module, functions={**module.functions, "main": stepped}, guards=tuple(guards)),
    )


def is_known_at_entry(graph: Graph, shape: Shape) -> bool:
    known = carried_symbols(types_of(graph.parameters))
    return all(symbols_of(size).issubset(known) for size in shape)


def _stages(graph: Graph, growths: set[Node]) -> dict[Value, int]:
    """For each value, the most growths on a path that ends in it."""
    stages = dict.fromkeys(graph.parameters, 0)
    for node in graph.nodes:
        stage = max(map(stages.__getitem__, node.inputs), default=0) + (node in growths)
        stages.update(dict.fromkeys(node.outputs, stage))
    return stages


def _length(b: Builder, shape: Shape) -> Value:
    nothing = b.emit(Constant(np.zeros((1,) * (len(shape) + 1), bool)))
    return b.emit(Broadcast((0, *shape)), nothing)


class _Place(NamedTuple):
    store: Value
    number: int  # along the store's first axis
    room: Shape  # the rest of the store's shape


class _Rows(NamedTuple):
    """What a growth writes."""

    rows: Value
    offsets: Value  # of each row, within its place


class _StepBuilder(Builder):
    """Emits each pure node only when it is needed, and each write only when its store is read.

    A store that was read before a write would have to be copied.
    """

    def __init__(self, parameters: Sequence[Value], places: Mapping[Value, _Place]) -> None:
        super().__init__(parameters)
        self._places = dict(places)  # of the pasts, and of the presents so far
        self._new = {x: x for x in parameters}
        self._unwritten: dict[Value, list[tuple[_Place, _Rows]]] = defaultdict(list)
        self._windows: dict[tuple[Value, Shape, Shape, Shape], tuple[Size, Value]] = {}
        (self._token,) = self.emit_control(NewToken())

    def run(self, graph: Graph, growths: set[Node], results: Sequence[Value]) -> list[Value]:
        for node in graph.nodes:
            if node in growths:
                place, inputs = self._places[node.inputs[0]], self._get(node.inputs[1:])
                self.origin, self._places[node.output] = node.origin, place
                rows = self._spliced if isinstance(node.op, CacheAppend) else self._appended
                self._unwritten[place.store].append((place, rows(node, place.room, inputs)))
            elif isinstance(node.op, Control):
                inputs = self._get(node.inputs)
                self.origin = node.origin
                outputs = self.emit_like(node.outputs, node.op, inputs)
                self._new.update(zip(node.outputs, outputs, strict=True))
        for store in list(self._unwritten):
            self._write(store)
        return self._get(results)

    def _get(self, values: Sequence[Value]) -> list[Value]:
        pending = list(values)
        while pending:
            value, node = pending[-1], pending[-1].node
            if value in self._new:
                pending.pop()
            elif value in self._places:
                self._new[value] = self._read(self._places[value], value.shape)
            elif node and (missing := [x for x in node.inputs if x not in self._new]):
                pending += reversed(missing)
            else:
                assert node
                self.origin = node.origin
                self._new[value] = self.emit(node.op, *map(self._new.__getitem__, node.inputs))
        return [self._new[value] for value in values]

    def _read(self, place: _Place, shape: Shape) -> Value:
        self._write(place.store)
        self._token, contents = self.emit_control(Load(), self._token, place.store)
        joined = (contents.shape[0] * place.room[0], *place.room[1:])
        starts = (place.number * place.room[0], *(0 for _ in shape[1:]))
        return self.emit(
            Slice(starts, shape, (1,) * len(shape)), self.emit(Reshape(joined), contents)
        )

    def _write(self, store: Value) -> None:
        by_width: dict[Size, list[_Rows]] = defaultdict(list)
        for place, (rows, offsets) in self._unwritten.pop(store, ()):
            start = self.emit(SizeValues((place.number * product(place.room),), (1,)))
            moved = self.emit(ADD, offsets, self.emit(Broadcast(offsets.shape), start))
            by_width[rows.shape[1]].append(_Rows(rows, moved))
        for parts in by_width.values():
            joined = (self.emit(Concat(0), *each) for each in zip(*parts, strict=True))
            (self._token,) = self.emit_control(ScatterInto(), self._token, store, *joined)

    def _appended(self, node: Node, room: Shape, parts: Sequence[Value]) -> _Rows:
        axis, new = cast(Concat, node.op).axis, self.emit(node.op, *parts)
        count, inner = product(room[:axis]), product(room[axis + 1 :])
        composer = self._composer()
        offsets = (composer.iota(count) * room[axis] + node.inputs[0].shape[axis]) * inner
        rows = self.emit(Reshape((count, new.shape[axis] * inner)), new)
        return _Rows(rows, replay(composer.finish([offsets.value]), [], self)[0])

    def _spliced(self, node: Node, room: Shape, inputs: Sequence[Value]) -> _Rows:
        """What a `CacheAppend` writes: new tokens, then the zeros that the shortest row needs."""
        new, starts = inputs
        key = starts, new.shape, node.output.shape, room
        if key not in self._windows:
            self._windows[key] = self._window(*key)
        zeros, offsets = self._windows[key]
        zero = self.emit(Constant(np.zeros((), new.dtype.numpy)))
        padded = self.emit(Pad(((0, 0), (0, 0), (0, zeros), (0, 0))), new, zero)
        return _Rows(self.emit(Reshape((offsets.shape[0], new.shape[3])), padded), offsets)

    def _window(self, starts: Value, new: Shape, present: Shape, room: Shape) -> tuple[Size, Value]:
        """How many zeros follow the new tokens, and the offset of each token and zero.

        Those past the end of a longer row all go to the spare place.
        """
        (batch, heads, tokens, size), length = new, present[2]
        composer = self._composer()
        first = Tracer(composer, composer.parameter("", starts.type))
        least = minimum(reduce(MINIMUM, first, [0]).reshape(()), length - tokens)
        zeros = composer.size_of(least.like(length - tokens) - least, 0)
        places = first.along(0, 3) + composer.iota(tokens + zeros).along(2, 3)
        rows = composer.iota(batch * heads).reshape((batch, heads, 1)) * room[2]
        offsets = (rows + minimum(places, length)) * size
        flat = offsets.reshape([product(offsets.shape)])
        return zeros, replay(composer.finish([flat.value]), [starts], self)[0]

    def _composer(self) -> TracingBuilder:
        composer = TracingBuilder(Assumptions())
        composer.origin = self.origin
        return composer
