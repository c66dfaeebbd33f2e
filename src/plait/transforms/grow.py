"""Makes a tensor that a loop extends grow in place, as a decoder's cache of keys and values does.

    while go: x = concat(x, new)    becomes    while go: store[n : n + k] = new; x = store[: n + k]

The store doubles when it is full, so each element is copied a constant number of times. The loop
carries it beside an empty tensor, the ruler, whose shape keeps the length that is in use. For a
`CacheAppend`, whose rows have lengths of their own, it carries those too.
"""

from collections.abc import Sequence

import numpy as np

from plait.ir.builder import Builder
from plait.ir.compound import fresh_size, fresh_symbol
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import map_regions, replay, rewrite
from plait.ir.sizes import Size, Symbol, as_atom, of_atom, product, symbols_of
from plait.ir.types import DType, Shape, TensorType
from plait.ops.assembling import Concat, Pad
from plait.ops.control import If, While
from plait.ops.elementwise import LESS
from plait.ops.sources import Constant, SizeValues
from plait.ops.updates import CacheAppend, DynamicUpdateSlice
from plait.ops.views import Broadcast, Reshape, Slice
from plait.records import dataclass
from plait.transforms.cache_appends import append_into
from plait.transforms.view_rules import source_of


@dataclass(frozen=True)
class _Growth:
    position: int  # among the carried values
    node: Node  # a `Concat` or a `CacheAppend`
    axis: int
    capacity: Symbol


def grow_in_place(graph: Graph) -> Graph:
    graph = map_regions(graph, grow_in_place)
    has_growth = any(isinstance(node.op, While) and _growths(node.op) for node in graph.nodes)
    return rewrite(graph, control=_rewrite_loop) if has_growth else graph


def _growths(loop: While) -> list[_Growth]:
    found = []
    for position, result in enumerate(loop.body.results[1:]):
        node, parameter = result.node, loop.body.parameters[position]
        if (
            node
            and isinstance(node.op, Concat | CacheAppend)
            and _extends(node, node.op.axis, parameter)
        ):
            others, axis = list(parameter.shape), node.op.axis
            is_varying = as_atom(others.pop(axis)) in loop.varying
            suits = is_varying or isinstance(node.op, CacheAppend)  # which may fill a buffer's room
            if suits and all(symbols_of(size).isdisjoint(loop.varying) for size in others):
                found.append(_Growth(position, node, axis, fresh_symbol()))
    return found


def _extends(node: Node, axis: int, parameter: Value) -> bool:
    """A reshape between them may only restate the length, as a model with a fixed one does."""
    first = node.inputs[0]
    if source_of(first, Reshape) is parameter and first.rank == parameter.rank:
        return _resized(first.type, axis, 0) == _resized(parameter.type, axis, 0)
    return first is parameter


def _splices(growths: Sequence[_Growth]) -> list[_Growth]:
    return [growth for growth in growths if isinstance(growth.node.op, CacheAppend)]


def _rewrite_loop(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
    if not isinstance(loop := node.op, While) or not (growths := _growths(loop)):
        return None
    state, outputs = list(inputs[1 : loop.carried + 1]), list(node.outputs)
    for growth in growths:
        first, last = state[growth.position], outputs[growth.position]
        state[growth.position] = _ruler(builder, first.shape[growth.axis])
        outputs[growth.position] = Value(_ruler_type(last.shape[growth.axis]))
        state.append(first)
        outputs.append(Value(_resized(last.type, growth.axis, fresh_size())))
    for growth in _splices(growths):
        shape = inputs[growth.position + 1].shape
        ends = builder.emit(SizeValues((shape[growth.axis],), (1,)))
        state.append(builder.emit(Broadcast(shape[:1]), ends))
        outputs.append(Value(state[-1].type))
    varying = (*loop.varying, *(growth.capacity for growth in growths))
    operands = (inputs[0], *state, *inputs[loop.carried + 1 :])
    results = list(builder.emit_like(outputs, While(_body(loop, growths), varying), operands))
    for growth, store in zip(growths, results[loop.carried :], strict=False):
        results[growth.position] = _used(builder, store, node.outputs[growth.position].shape)
    return results[: loop.carried]


def _body(loop: While, growths: Sequence[_Growth]) -> Graph:
    old = loop.body.parameters
    carried, stores = list(old[: loop.carried]), {}
    for growth in growths:
        type = old[growth.position].type
        carried[growth.position] = Value(_ruler_type(type.shape[growth.axis]))
        stores[growth.node] = Value(_resized(type, growth.axis, of_atom(growth.capacity)))
    ends = {growth.node: Value(growth.node.inputs[2].type) for growth in _splices(growths)}
    builder = Builder([*carried, *stores.values(), *ends.values(), *old[loop.carried :]])
    arguments = list(old)
    for growth in growths:
        shape = old[growth.position].shape
        arguments[growth.position] = _used(builder, stores[growth.node], shape)

    def append(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node in ends:
            length, given = (
                node.output.shape[CacheAppend.axis],
                (stores[node], ends[node], *inputs[1:]),
            )
            stores[node], ends[node] = append_into(builder, length, *given)
            return _used(builder, stores[node], node.output.shape)
        if node not in stores or not isinstance(op := node.op, Concat):
            return None
        length, shape = inputs[0].shape[op.axis], node.output.shape
        store = _with_room(builder, stores[node], op.axis, shape[op.axis])
        strides = tuple(product(store.shape[axis + 1 :]) for axis in range(store.rank))
        for part in inputs[1:]:
            offset = _integer(builder, length * strides[op.axis])
            store = builder.emit(DynamicUpdateSlice(strides), store, part, offset)
            length += part.shape[op.axis]
        stores[node] = store
        return _used(builder, store, shape)

    go, *results = replay(loop.body, arguments, builder, append)
    for growth in growths:
        results[growth.position] = _ruler(builder, growth.node.output.shape[growth.axis])
    return builder.finish([go, *results, *stores.values(), *ends.values()])


def _with_room(builder: Builder, store: Value, axis: int, length: Size) -> Value:
    kept, full = Value(store.type), Value(store.type)
    inner = Builder([full])
    inner.origin = builder.origin
    amounts = tuple((0, length if n == axis else 0) for n in range(store.rank))
    zero = inner.emit(Constant(np.zeros((), store.dtype.numpy)))
    branches = Graph((kept,), (), (kept,)), inner.finish([inner.emit(Pad(amounts), full, zero)])
    is_full = builder.emit(LESS, _integer(builder, store.shape[axis]), _integer(builder, length))
    return builder.emit_control(If(branches), is_full, store)[0]


def _used(builder: Builder, store: Value, shape: Shape) -> Value:
    return builder.emit(Slice((0,) * store.rank, shape, (1,) * store.rank), store)


def _ruler(builder: Builder, length: Size) -> Value:
    return builder.emit(Broadcast((0, length)), builder.emit(Constant(np.zeros((1, 1), bool))))


def _ruler_type(length: Size) -> TensorType:
    return TensorType(DType.BOOL, (0, length))


def _resized(type: TensorType, axis: int, length: Size) -> TensorType:
    return type.with_shape((*type.shape[:axis], length, *type.shape[axis + 1 :]))


def _integer(builder: Builder, size: Size) -> Value:
    return builder.emit(SizeValues((size,), ()))
