"""Layout propagation: sinks transposes toward the results, so that pairs of them cancel.

    relu(transpose(x) + broadcast(bias))   becomes   transpose(relu(x + broadcast(bias')))

An op is done in the layout that its input really has. So after a device has wrapped each
convolution in transposes, only those at the borders of the network remain.
"""

from dataclasses import replace
from typing import TypeVar

from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Op, Pattern, Value
from plait.ir.indexing import reshape_groups
from plait.ops.assembling import Concat, Gather, Pad
from plait.ops.contractions import Conv
from plait.ops.reductions import Reduce
from plait.ops.sources import Constant
from plait.ops.views import Broadcast, Reshape, Slice, Transpose, Window
from plait.records import dataclass

T = TypeVar("T")
Layout = tuple[int, ...]
"""The axes of a value of the old graph, in the order in which they are stored."""


@dataclass(frozen=True)
class _Stored:
    value: Value
    layout: Layout
    is_preferred: bool = False  # a convolution chose it, so it is worth converting others to


def sink_transposes(graph: Graph) -> Graph:
    sinker = _Sinker(graph)
    for node in graph.nodes:
        sinker.visit(node)
    return sinker.builder.finish([sinker.view(value, _plain(value)) for value in graph.results])


def _plain(value: Value) -> Layout:
    return tuple(range(value.rank))


def _arranged(items: tuple[T, ...], layout: Layout) -> tuple[T, ...]:
    return tuple(items[axis] for axis in layout)


class _Sinker:
    def __init__(self, graph: Graph) -> None:
        self.builder = Builder(graph.parameters)
        self._stored = {value: _Stored(value, _plain(value)) for value in graph.parameters}

    def view(self, value: Value, layout: Layout) -> Value:
        """The old `value`, stored in `layout`."""
        stored = self._stored[value]
        if layout == stored.layout:
            return stored.value
        if value.node and isinstance(value.op, Broadcast):
            small = self.view(value.node.inputs[0], layout)
            return self.builder.emit(Broadcast(_arranged(value.shape, layout)), small)
        return self.builder.emit(Transpose(tuple(map(stored.layout.index, layout))), stored.value)

    def visit(self, node: Node) -> None:
        self.builder.origin = node.origin
        stored = self._sunk(node)
        if stored is None:
            inputs = [self.view(value, _plain(value)) for value in node.inputs]
            value = self.builder.emit(node.op, *inputs)
            is_preferred = isinstance(node.op, Conv) or (
                node.op.pattern <= Pattern.REDUCE
                and any(self._stored[x].is_preferred for x in node.inputs)
            )
            stored = _Stored(value, _plain(value), is_preferred)
        self._stored[node.output] = stored

    def _sunk(self, node: Node) -> _Stored | None:
        op = node.op
        if isinstance(op, Transpose):
            source = self._stored[node.inputs[0]]
            return replace(source, layout=_arranged(op.inverse.permutation, source.layout))
        is_uniform = op.pattern is Pattern.ELEMENTWISE or isinstance(op, Concat)
        peers = node.inputs if is_uniform else node.inputs[:1]
        leader = self._leader(peers) if is_uniform else self._stored[peers[0]] if peers else None
        if leader and leader.layout == _plain(leader.value):
            return None
        if leader is None or (moved := _in_layout(node, leader.layout)) is None:
            return None
        inputs = [self.view(value, leader.layout) for value in peers]
        inputs += (self.view(value, _plain(value)) for value in node.inputs[len(peers) :])
        return _Stored(self.builder.emit(moved[0], *inputs), moved[1], leader.is_preferred)

    def _leader(self, values: tuple[Value, ...]) -> _Stored | None:
        """The input whose layout the others should take, if there is one."""
        fixed = [self._stored[x] for x in values if not isinstance(x.op, Broadcast | Constant)]
        leader = max(fixed, key=lambda stored: stored.is_preferred, default=None)
        if leader is None:
            return None
        agree = all(stored.layout == leader.layout for stored in fixed)
        return leader if agree or leader.is_preferred else None


def _in_layout(node: Node, layout: Layout) -> tuple[Op, Layout] | None:
    """The op that does the same to inputs in `layout`, and the layout of its output."""
    op = node.op
    match op:
        case Concat(axis):
            return Concat(layout.index(axis)), layout
        case Gather(axis) if node.inputs[1].rank == 1:
            return Gather(layout.index(axis)), layout
        case Pad(amounts):
            return Pad(_arranged(amounts, layout)), layout
        case Slice(starts, shape, steps):
            moved = Slice(
                _arranged(starts, layout), _arranged(shape, layout), _arranged(steps, layout)
            )
            return moved, layout
        case Reduce(combiner, axes):
            return Reduce(combiner, tuple(sorted(map(layout.index, axes)))), layout
        case Window(axes):
            added = range(len(layout), node.output.rank)
            return replace(op, axes=tuple(map(layout.index, axes))), (*layout, *added)
        case Broadcast(shape):
            return Broadcast(_arranged(shape, layout)), layout
        case Reshape():
            return _reshape_in_layout(node, layout)
    return (op, layout) if op.pattern is Pattern.ELEMENTWISE else None


def _reshape_in_layout(node: Node, layout: Layout) -> tuple[Op, Layout] | None:
    """Possible when the axes that it merges are stored next to each other, in order."""
    old, new = node.inputs[0].shape, node.output.shape
    stored = [axis for axis in layout if old[axis] != 1]
    runs = []
    place = -1
    for before, after in reshape_groups(old, new):
        if axes := [axis for axis in range(len(old))[before] if old[axis] != 1]:
            place = stored.index(axes[0])
            if stored[place : place + len(axes)] != axes:
                return None
        runs.append((place, range(len(new))[after]))
    result = tuple(axis for _, run in sorted(runs, key=lambda run: run[0]) for axis in run)
    return Reshape(_arranged(new, result)), result
