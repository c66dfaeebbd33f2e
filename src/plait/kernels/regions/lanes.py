"""Tensor ops that need no kernel: those on small tensors, and small dynamic slices and updates.

So a scalar program becomes the instructions that a C compiler would start from.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from plait.ir.graph import Node, Value
from plait.ir.scopes import mentioned_by
from plait.ir.sizes import Size, evaluate, total
from plait.ir.types import Array, Shape
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Operand, Type
from plait.kernels.loops.flow import FALSE, FlowBuilder
from plait.kernels.regions.ownership import Ownership
from plait.kernels.regions.values import (
    Held,
    Small,
    Stored,
    Tensor,
    copy_on_write,
    in_memory,
    is_small,
    lanes_of,
    small,
    typed,
)
from plait.kernels.windows import check_window, reach
from plait.ops.assembling import Concat, Pad
from plait.ops.elementwise import Bitcast, Cast, Elementwise, Select
from plait.ops.sources import Constant, SizeValues
from plait.ops.updates import OUTSIDE, DynamicSlice, DynamicUpdateSlice
from plait.ops.views import Reshape, View
from plait.runtime.plan import FailureKind


def needs_no_kernel(node: Node) -> bool:
    match node.op:
        case Constant() | Reshape():
            return True
        case DynamicSlice() | SizeValues() | Elementwise() | Select() | Cast() | Bitcast():
            return is_small(node.output.type)
        case DynamicUpdateSlice():
            return is_small(node.inputs[1].type)
        case View() | Concat() | Pad():
            values = (*node.inputs, node.output)
            return all(is_small(value.type) for value in values) and not mentioned_by(node)
    return False


def write_directly(h: Ownership, node: Node) -> Held:
    op, type = node.op, node.output.type
    match op:
        case Constant():
            return constant(h, node.output, op)
        case Reshape():
            return reshaped(h, cast(Tensor, h.take(node.inputs[0])), node.output)
        case DynamicUpdateSlice():
            return _update(h, node, op)
        case DynamicSlice():
            lanes = _take(h, node, op)
        case SizeValues():
            lanes = _gathered(h.builder, list(map(h.sizes.exact, op.values)))
        case Elementwise() | Select() | Cast() | Bitcast():
            lanes = lower_elementwise(h.builder, op, list(map(h.lanes, node.inputs)))
        case _:
            lanes = _permuted(h, node)
    return small(lanes, type)


def constant(h: Ownership, value: Value, op: Constant) -> Tensor:
    if is_small(value.type):
        elements = op.array.ravel()
        is_uniform = elements.tobytes() == elements[:1].tobytes() * elements.size
        type = Type(value.dtype, elements.size)
        return small(immediate(elements[:1] if is_uniform else elements, type), value.type)
    data = h.frame.buffer(h.frame.unit.buffer_of(op))
    return Stored(h.frame.outsider, data, FALSE, tuple(map(h.sizes.exact, value.shape)))


def reshaped(h: Ownership, tensor: Tensor, value: Value) -> Tensor:
    return replace(tensor, shape=tuple(map(h.sizes.exact, value.shape)))


def to_overwrite(h: Ownership, value: Value) -> Stored:
    """Takes a tensor, as memory that may be written. Hand that to `overwritten` afterwards."""
    return copy_on_write(h.frame, in_memory(h.frame, h.take(value)), value.dtype)


def overwritten(h: Ownership, value: Value, memory: Stored) -> Tensor:
    before = h.borrow(value)
    if not isinstance(before, Small):
        return memory
    data = typed(h.frame, memory.data, value.dtype)
    return replace(before, lanes=h.builder.load(data, before.lanes.type.lanes))


def _take(h: Ownership, node: Node, op: DynamicSlice) -> Operand:
    b, x = h.builder, in_memory(h.frame, h.borrow(node.inputs[0]))
    start, distances = _window(h, node, x, op.shape, op.strides)
    if distances is None:
        return b.load(start, cast(int, node.output.type.elements))
    return _gathered(b, [b.load(b.offset(start, distance)) for distance in distances])


def _update(h: Ownership, node: Node, op: DynamicUpdateSlice) -> Tensor:
    b, (x, patch, _) = h.builder, node.inputs
    lanes = lanes_of(h.frame, h.borrow(patch), patch.type)
    memory = to_overwrite(h, x)
    start, distances = _window(h, node, memory, patch.shape, op.strides)
    if distances is None:
        b.store(start, lanes)
    for lane, distance in enumerate(distances or ()):
        b.store(b.offset(start, distance), b.extract(lanes, lane))
    return overwritten(h, x, memory)


def _window(
    h: Ownership, node: Node, memory: Stored, shape: Shape, strides: Sequence[Size]
) -> tuple[Operand, list[Operand] | None]:
    """Checks a window. Gives its start, and each element's distance unless they are adjacent."""
    x, offset = node.inputs[0], h.lanes(node.inputs[-1])
    below, above = map(h.sizes.exact, reach(shape, strides))
    length = h.sizes.wrapped(x.type.elements)
    fail = partial(h.frame.fail, FailureKind.INDEX, node.origin, OUTSIDE, second=length)
    check_window(h.builder, offset, below, above, length, fail)
    distances = [
        total(i * stride for i, stride in zip(index, strides, strict=True))
        for index in np.ndindex(cast(tuple[int, ...], shape))
    ]
    start = h.builder.offset(typed(h.frame, memory.data, x.dtype), offset)
    is_adjacent = distances == list(range(len(distances)))
    return start, None if is_adjacent else list(map(h.sizes.wrapped, distances))


def sources_of(node: Node, *last: Array) -> list[int]:
    """For each element of a node that only moves them, its number among those of all the inputs.

    The op's reference tells that, when it is run on the numbers. `last` stands for its last inputs.
    """
    inputs = node.inputs[: len(node.inputs) - len(last)]
    ends = np.cumsum([cast(int, value.type.elements) for value in inputs])
    pieces = zip(np.split(np.arange(ends[-1]), ends[:-1]), inputs, strict=True)
    numbers = [piece.reshape(cast(tuple[int, ...], value.shape)) for piece, value in pieces]
    return list(map(int, node.op.evaluate([*numbers, *last], partial(evaluate, values={})).flat))


def _permuted(h: Ownership, node: Node) -> Operand:
    b, sources, picks = h.builder, list(map(h.lanes, node.inputs)), sources_of(node)
    lanes = [(source, lane) for source in sources for lane in range(source.type.lanes)]
    if len(sources) > 1:
        return _gathered(b, [b.extract(*lanes[pick]) for pick in picks])
    (source,) = sources
    return b.splat(source, len(picks)) if len(lanes) == 1 else b.shuffle(source, source, picks)


def _gathered(b: FlowBuilder, scalars: Sequence[Operand]) -> Operand:
    vector = b.splat(scalars[0], len(scalars))
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = b.insert(vector, scalar, lane)
    return vector
