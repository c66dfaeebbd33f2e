"""Counts an area's FLOPs and bytes, whatever its schedule. Profiles divide them by the time."""

from collections import Counter
from typing import NamedTuple, cast

from plait.fusion.fused import FusedArea
from plait.ir.graph import Node, Pattern, Value
from plait.ir.sizes import Size, minimum, product, total
from plait.ir.types import Shape
from plait.ops.assembling import Gather, GatherElements, Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import Elementwise
from plait.ops.libraries import LibraryConv, LibraryMatMul
from plait.ops.updates import DynamicSlice, Overwrite
from plait.ops.views import Reshape, Slice, Window
from plait.ops.weights import QuantizedMatMul
from plait.ops.winograd import WinogradConv, WinogradOutput

_MAX_OPS_IN_A_WINDOW = 3  # between a window and its reduction, as in a norm


class AreaWork(NamedTuple):
    flops: Size  # a multiply-add counts as two, and any other arithmetic on an element as one
    bytes: Size  # each element that it needs or gives counts once
    element_bytes: int  # of the operands of its dominant op


def work_of(area: FusedArea) -> AreaWork:
    flops = Counter(shape for node in area.nodes if (shape := _operations(node)) is not None)
    dominant = area.dominant
    if isinstance(dominant.op, Overwrite):
        moved = [x.type.bytes for x in (*dominant.inputs[1:], dominant.inputs[1])]
    else:
        inputs = (value for value in area.inputs if not _is_for_outliers(value, area))
        moved = [*(_needed(value, area) for value in inputs), *(x.type.bytes for x in area.outputs)]
    return AreaWork(
        total(count * product(shape) for shape, count in flops.items()),
        total(count * bytes for bytes, count in Counter(moved).items()),
        (dominant.inputs or dominant.outputs)[0].dtype.bytes,
    )


def _operations(node: Node) -> Shape | None:
    """Factors of the number of operations."""
    match node.op:
        case MatMul() | QuantizedMatMul():
            return (2, node.inputs[0].shape[-1], *node.output.shape)
        case Conv(channels_last=channels_last):
            weight = node.inputs[1].shape
            return (2, *(weight[:-1] if channels_last else weight[1:]), *node.output.shape)
        case LibraryMatMul(depth=depth):
            return (2, depth, *node.output.shape)
        case LibraryConv():
            return (2, *node.inputs[1].shape[1:], *node.output.shape)
        case WinogradConv(first):
            return (2, *first.infer([node.inputs[0].type]).shape, node.output.shape[-1])
        case Elementwise():
            return _without_padding(node.output)
    return _without_padding(node.inputs[0]) if node.op.pattern is Pattern.REDUCE else None


def _without_padding(value: Value) -> Shape:
    """Its shape, in which no window is longer than the data that was padded for it."""
    source = value.node
    for _ in range(_MAX_OPS_IN_A_WINDOW):
        if source and source.inputs and isinstance(source.op, Elementwise):
            source = source.inputs[0].node
    if not (source and isinstance(window := source.op, Window)):
        return value.shape
    padding = source.inputs[0].node
    if not (padding and isinstance(padding.op, Pad)):
        return value.shape
    lengths = (padding.inputs[0].shape[axis] for axis in window.axes)
    return (*value.shape[: -len(window.sizes)], *map(minimum, window.sizes, lengths))


def _is_for_outliers(value: Value, area: FusedArea) -> bool:
    """Whether a Winograd kernel reads it only for the tiles that it convolves directly."""
    dominant = area.dominant
    if not isinstance(dominant.op, WinogradOutput | WinogradConv):
        return False
    weight = dominant.inputs[2].node
    readers = [node for node in area.nodes if value in node.inputs]
    is_image = isinstance(dominant.op, WinogradOutput) and value is dominant.inputs[1]
    return readers == [weight] or (is_image and readers == [dominant])


def _needed(value: Value, area: FusedArea) -> Size:
    """The bytes of `value`, or of the parts that are picked from it if nothing reads it whole."""
    parts, pending = [], [value]
    while pending:
        source = pending.pop()
        for node in (node for node in area.nodes if source in node.inputs):
            picks = isinstance(node.op, Gather | GatherElements | Slice | DynamicSlice)
            if picks and source is node.inputs[0]:
                parts.append(node)
            elif isinstance(node.op, Reshape):
                pending.append(node.output)
            else:
                return value.type.bytes
    if len(parts) < 2:
        return (parts[0].output if parts else value).type.bytes
    sizes = Counter(part.output.type.bytes for part in parts)
    return minimum(total(size * count for size, count in sizes.items()), _covering(parts, value))


def _covering(parts: list[Node], value: Value) -> Size:
    """The bytes of the box around slices that lie at fixed distances, as a stencil's do."""
    slices = [x.op for x in parts if isinstance(x.op, Slice) and x.inputs[0] is parts[0].inputs[0]]
    if len(slices) < len(parts) or any(step != 1 for x in slices for step in x.steps):
        return value.type.bytes
    first, bytes = slices[0], cast(Size, value.dtype.bytes)
    for axis, (start, length) in enumerate(zip(first.starts, first.shape, strict=True)):
        lows = [x.starts[axis] - start for x in slices]
        highs = [x.starts[axis] + x.shape[axis] - start - length for x in slices]
        if not all(isinstance(distance, int) for distance in (*lows, *highs)):
            return value.type.bytes
        bytes *= length + max(cast(list[int], highs)) - min(cast(list[int], lows))
    return bytes
