"""Memory access analysis: lists what the body of a loop reads and writes, and where it may fail.

A storage is a tensor or a ref that comes from outside the loop. A tensor that the loop carries
counts only if each trip updates it in place: no version of it may be read after the next is made.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from plait.ir.compound import TOKEN, RefType, fresh_symbol
from plait.ir.graph import Control, Graph, Node, Origin, Value
from plait.ir.indexing import Index, flatten, recombine
from plait.ir.sizes import Size, Symbol, of_atom, split_by, total
from plait.ir.types import Shape, TensorType
from plait.ops import containers, effects
from plait.ops.control import Call, If, While
from plait.ops.externs import StatefulCall
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import Constant
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice, Scatter
from plait.ops.views import Reshape, Slice, Transpose, View
from plait.transforms.loops.forms import MAX_COEFFICIENT, Forms, raises
from plait.transforms.loops.inequalities import Ranges, VariableRange, conjuncts

_WITHOUT_EFFECT = (
    *(If, While, Call, BindSize, RequireSize, effects.Raise, effects.NewToken),
    *(effects.NewRef, effects.FlatRef, effects.Load, effects.Read, effects.Write),
    effects.ScatterInto,
)
"""No other op may be in an independent loop. The refs that these write are followed."""


class Obstacle(Exception):
    """Why a loop cannot be run in some way. The text completes "the loop ..."."""

    def __init__(self, reason: str, origin: Origin | None = None) -> None:
        super().__init__(f"{reason} at {origin}" if origin and origin.text else reason)


class AccessSite(NamedTuple):
    """Where a node is in the body, and what is known there."""

    node: Node
    number: int  # in the order of the program
    loops: tuple[Node, ...]  # the inner loops around it, from the outermost
    is_conditional: bool
    ranges: Ranges

    def may_follow(self, other: "AccessSite") -> bool:
        """Whether it can run after the other within one trip."""
        return self.number > other.number or (
            bool(self.loops) and self.loops[:1] == other.loops[:1]
        )


class MemoryAccess(NamedTuple):
    """One read or write of a storage, with the offsets of its elements as a polynomial."""

    storage: Value
    place: AccessSite
    is_write: bool
    offset: Size | None  # of each element, in terms of the `window`. None if data decides it
    window: Index = ()
    shape: Shape = ()
    is_window: bool = False  # whether the node does nothing but read or write those elements


class Memory(NamedTuple):
    """A value that is a storage, or a view that has all of its elements."""

    storage: Value
    version: object
    views: tuple[Node, ...] = ()

    def offset(self, index: Index, shape: Shape) -> Size:
        for node in reversed(self.views):
            assert isinstance(node.op, View)
            if isinstance(node.op, Reshape) and node is self.views[0]:
                break
            index = node.op.source_index(index, shape := node.inputs[0].shape)
        return flatten(index, shape)


def contents_of(storage: Value) -> TensorType:
    return storage.any_type.contents if isinstance(storage.any_type, RefType) else storage.type


class Accesses:
    """The memory accesses of one loop's body, and the nodes in it that may fail.

    Raises `Obstacle` if the loop has an effect that cannot be analysed.
    """

    def __init__(self, forms: Forms, loop: Node, functions: Mapping[str, Graph]) -> None:
        op = loop.op
        assert isinstance(op, While)
        self.all: list[MemoryAccess] = []
        self.failures: list[AccessSite] = []
        self.memories: dict[Value, Memory] = {}
        self._forms, self._loop, self._functions = forms, loop, functions
        self._refs: dict[Value, Value] = {}
        self._versions: dict[Value, object] = {}  # the latest of each storage that may change
        self._number = 0
        body = op.body
        for position, value in enumerate(body.parameters):
            if isinstance(value.any_type, RefType) and position >= op.carried:
                self._refs[value], self._versions[value] = value, object()
            elif not value.is_tensor and value.any_type != TOKEN:
                raise Obstacle("uses a list, or changes which array a variable holds")
            elif value.is_tensor and value.rank:
                version = self._versions.setdefault(value, value) if position < op.carried else None
                self.memories[value] = Memory(value, version)
        self._walk(body, AccessSite(loop, 0, (), False, {}))
        for value, result in zip(body.parameters, body.results[1:], strict=False):
            if self._carried(result) is not (value if value in self._versions else None):
                raise Obstacle("hands an array on from one trip to the next")

    @property
    def written(self) -> list[Value]:
        return list(dict.fromkeys(access.storage for access in self.all if access.is_write))

    def _walk(self, graph: Graph, around: AccessSite) -> None:
        ranges = around.ranges
        for node in graph.nodes:
            self._number += 1
            place, op = (
                AccessSite(node, self._number, around.loops, around.is_conditional, ranges),
                node.op,
            )
            if not self._is_contained(node, set()):
                raise Obstacle(
                    "calls Python, draws random numbers or has another effect", node.origin
                )
            if isinstance(op, If):
                self._branch(place, op)
            elif isinstance(op, While):
                self._inner_loop(place, op)
            else:
                self._step(place)
            if isinstance(op, RequireSize):
                ranges = self._after_check(ranges, self._forms.resolved(op.size))
            elif isinstance(op, BindSize):
                ranges = self._after_binding(ranges, op.symbol, node.inputs[0])

    def _is_contained(self, node: Node, called: set[str]) -> bool:
        op = node.op
        if isinstance(op, Call) and op.callee.name not in called:
            called.add(op.callee.name)
            return all(
                self._is_contained(x, called) for x in self._functions[op.callee.name].walk()
            )
        if isinstance(op, StatefulCall):  # `_on_ref` refuses one on a ref that trips share
            return op.is_contained
        if isinstance(op, Control):
            return isinstance(op, _WITHOUT_EFFECT) or type(op).__module__ == containers.__name__
        return op.is_repeatable

    # Plain nodes

    def _step(self, place: AccessSite) -> None:
        node, op = place.node, place.node.op
        is_window = isinstance(
            op, DynamicSlice | DynamicUpdateSlice
        )  # the checks of its indices come before it
        if isinstance(op, RequireSize | Call | effects.Raise | effects.ScatterInto) or (
            type(op).__module__ == containers.__name__ or (op.can_fail and not is_window)
        ):
            self.failures.append(place)
        if isinstance(op, Constant) and node.output.rank:
            self.memories[node.output] = Memory(node.output, None)
        elif any(value in self._refs for value in node.inputs):
            self._on_ref(place)
        elif node.inputs and node.inputs[0] in self.memories and self._on_memory(place):
            self._read_whole(place, node.inputs[1:])
        else:
            self._read_whole(place, node.inputs)

    def _on_memory(self, place: AccessSite) -> bool:
        """Notes what a node does to its first input, unless it just reads all of it."""
        node, memory = place.node, self._current(place.node.inputs[0], place)
        is_flat = all(isinstance(view.op, Reshape) for view in memory.views)
        may_write = memory.version is node.inputs[0]
        match node.op:
            case Reshape() | Transpose() if node.output.rank:
                self.memories[node.output] = memory._replace(views=(*memory.views, node))
            case Slice() as op:
                index, source = self._window(op.shape), node.inputs[0].shape
                offset = memory.offset(op.source_index(index, source), source)
                self._add(memory.storage, place, False, offset, index, op.shape)
            case DynamicSlice(shape, strides) if is_flat:
                self._add_window(memory.storage, place, False, shape, strides)
            case DynamicUpdateSlice(strides) if may_write:
                self._read_whole(place, node.inputs[1:])
                self._add_window(memory.storage, place, True, node.inputs[1].shape, strides)
                self._advance(memory.storage, node.output)
            case Scatter() if may_write:
                self._read_whole(place, node.inputs[1:])
                self._scatter(memory.storage, place, node.op.combiner is not None)
                self._advance(memory.storage, node.output)
            case _:
                return False
        return True

    def _on_ref(self, place: AccessSite) -> None:
        node = place.node
        self._read_whole(place, node.inputs)
        storage = self._refs.get(node.inputs[1]) if isinstance(node.op, effects.Effect) else None
        match node.op:
            case effects.FlatRef() if storage:
                self._refs[node.outputs[1]] = storage
            case effects.Load() if storage:
                self.memories[node.outputs[1]] = Memory(storage, self._versions[storage])
            case effects.Read(shape, strides) if storage:
                self._add_window(storage, place, False, shape, strides)
            case effects.Write(strides) if storage:
                self._add_window(storage, place, True, node.inputs[2].shape, strides)
                self._versions[storage] = object()
            case effects.ScatterInto(combiner) if storage:
                self._scatter(storage, place, combiner is not None)
                self._versions[storage] = object()
            case _:
                raise Obstacle("passes on an array that it may write", node.origin)

    def _scatter(self, storage: Value, place: AccessSite, reads: bool) -> None:
        self.all += (MemoryAccess(storage, place, writes, None) for writes in {True, not reads})

    def _read_whole(self, place: AccessSite, values: Iterable[Value]) -> None:
        for value in values:
            if value in self.memories:
                storage, index = self._current(value, place).storage, self._window(value.shape)
                shape = tuple(map(self._forms.resolved, value.shape))
                self.all.append(
                    MemoryAccess(storage, place, False, flatten(index, shape), index, shape)
                )

    def _add_window(
        self,
        storage: Value,
        place: AccessSite,
        is_write: bool,
        shape: Shape,
        strides: Sequence[Size],
    ) -> None:
        index = self._window(shape)
        distance = total(i * stride for i, stride in zip(index, strides, strict=True))
        start = self._forms.of(place.node.inputs[-1])
        self._add(storage, place, is_write, distance, index, shape, start)

    def _add(
        self,
        storage: Value,
        place: AccessSite,
        is_write: bool,
        offset: Size,
        index: Index,
        shape: Shape,
        start: Size = 0,
    ) -> None:
        offset, shape = (
            recombine(start + self._forms.resolved(offset)),
            tuple(map(self._forms.resolved, shape)),
        )
        self.all.append(
            MemoryAccess(storage, place, is_write, offset, index, shape, is_window=True)
        )

    def _window(self, shape: Shape) -> Index:
        return tuple(0 if size == 1 else of_atom(fresh_symbol()) for size in shape)

    # Versions

    def _current(self, value: Value, place: AccessSite) -> Memory:
        memory = self.memories[value]
        if memory.version is not self._versions.get(memory.storage):
            raise Obstacle("keeps a copy of an array that it writes", place.node.origin)
        return memory

    def _advance(self, storage: Value, value: Value) -> None:
        self._versions[storage], self.memories[value] = value, Memory(storage, value)

    def _carried(self, value: Value) -> Value | None:
        """The carried storage of which a value that leaves a region is the latest version."""
        if value in self._refs:
            raise Obstacle("changes which array a variable holds")
        memory = self.memories.get(value)
        if memory is None or memory.version is None:
            return None
        if self._versions[memory.storage] is not value:
            raise Obstacle("keeps a copy of an array that it writes")
        return memory.storage

    def _pass_in(self, place: AccessSite, pairs: Iterable[tuple[Value, Value]]) -> None:
        for inner, outer in pairs:
            if outer in self._refs:
                self._refs[inner] = self._refs[outer]
            elif (memory := self.memories.get(outer)) and memory.version is None:
                self.memories[inner] = memory
            elif memory and self._current(outer, place).version is outer:
                self._advance(memory.storage, inner)
            else:
                self._read_whole(place, [outer])

    def _settle(self, before: Mapping[Value, object], start: int, kept: Iterable[Value]) -> None:
        """After a region. A carried storage that it has written must be among those `kept`."""
        written = {access.storage for access in self.all[start:] if access.is_write}
        if any(storage.is_tensor for storage in written.difference(kept)):
            raise Obstacle("keeps a copy of an array that it writes")
        self._versions = {s: object() if s in written else old for s, old in before.items()}

    # Regions

    def _branch(self, place: AccessSite, op: If) -> None:
        node, before, start = place.node, dict(self._versions), len(self.all)
        ways = []
        if len(op.branches) != 2 or any(map(raises, op.branches)):
            self.failures.append(place)
        for branch in op.branches:
            self._versions, failures = dict(before), len(self.failures)
            self._pass_in(place, zip(branch.parameters, node.inputs[1:], strict=True))
            self._walk(branch, place._replace(is_conditional=True))
            if raises(branch):
                del self.failures[failures:]
            else:
                ways.append(tuple(map(self._carried, branch.results)))
        kept = [storage for storage in ways[0] if storage] if ways else []
        if len(set(ways)) > 1 or len(set(kept)) < len(kept):
            raise Obstacle("changes which array a variable holds", node.origin)
        self._settle(before, start, kept)
        for storage, value in zip(ways[0] if ways else (), node.outputs, strict=False):
            if storage:
                self._advance(storage, value)

    def _inner_loop(self, place: AccessSite, op: While) -> None:
        node, body, before, start = place.node, op.body, dict(self._versions), len(self.all)
        pairs = list(zip(body.parameters, node.inputs[1:], strict=True))
        storages = [self._carried(outer) for _, outer in pairs[: op.carried]]
        carried = (pair for pair, storage in zip(pairs, storages, strict=False) if storage)
        self._pass_in(place, (*carried, *pairs[op.carried :]))
        ranges, counter = place.ranges, self._forms.counters.get(node)
        if counter:
            rank = self._forms.order[counter.symbol]
            ranges = {
                **ranges,
                counter.symbol: VariableRange(rank, counter.start, counter.stop - 1),
            }
        is_conditional = place.is_conditional or not (counter and counter.runs_to_stop)
        self._walk(body, AccessSite(node, 0, (*place.loops, node), is_conditional, ranges))
        if list(map(self._carried, body.results[1:])) != storages:
            raise Obstacle("changes which array a variable holds", node.origin)
        self._settle(before, start, filter(None, storages))
        for storage, value in zip(storages, node.outputs, strict=True):
            if storage:
                self._advance(storage, value)

    # Facts

    def _after_check(self, ranges: Ranges, size: Size) -> Ranges:
        for margin in conjuncts(size):
            variables = self._forms.locals_of(margin, self._loop)
            slope, rest = (split_by(margin, variables[-1]) if variables else None) or (0, 0)
            if slope in (1, -1) and variables[-1] not in self._forms.locals_of(rest, self._loop):
                ranges = self._narrowed(
                    ranges, variables[-1], *((-rest, None), (None, rest))[slope == -1]
                )
        return ranges

    def _after_binding(self, ranges: Ranges, symbol: Symbol, value: Value) -> Ranges:
        name = self._forms.names.get(self._forms.source(value))
        if name is None or not self._forms.is_local(name, self._loop):
            return ranges
        low, high = (
            int(x) if abs(x) <= MAX_COEFFICIENT else None for x in (symbol.low, symbol.high)
        )
        return self._narrowed(ranges, name, low, high)

    def _narrowed(
        self, ranges: Ranges, symbol: Symbol, low: Size | None, high: Size | None
    ) -> Ranges:
        """A bound that is known already stays, so those of a counter do."""
        rank, old_low, old_high = ranges.get(
            symbol, VariableRange(self._forms.order[symbol], None, None)
        )
        bounds = (low if old_low is None else old_low, high if old_high is None else old_high)
        return {**ranges, symbol: VariableRange(rank, *bounds)}
