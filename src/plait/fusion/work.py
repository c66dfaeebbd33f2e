"""The work that an area stands for, whatever its schedule: profiles divide it by the time taken."""

from collections import Counter
from typing import NamedTuple

from plait.fusion.fused import FusedArea
from plait.ir.graph import Node, Pattern, Value
from plait.ir.sizes import Size, product, total
from plait.ir.types import Shape
from plait.ops.assembling import Gather, GatherElements
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import Elementwise
from plait.ops.libraries import LibraryConv, LibraryMatMul
from plait.ops.updates import Overwrite, Take
from plait.ops.views import Reshape, Slice
from plait.ops.weights import QuantizedMatMul
from plait.ops.winograd import FromTiles, TiledConv


class AreaWork(NamedTuple):
    flops: Size  # a multiply-add counts as two, and any other arithmetic on an element as one
    bytes: Size  # each element that it needs or gives counts once
    element_bytes: int  # of the operands of its dominant op


def work_of(area: FusedArea) -> AreaWork:
    flops = Counter(shape for node in area.nodes if (shape := _operations(node)) is not None)
    dominant = area.dominant
    if isinstance(dominant.op, Overwrite):
        moved = [*dominant.inputs[1:], dominant.inputs[1]]
    else:
        inputs = (value for value in area.inputs if not _is_for_outliers(value, area))
        moved = [*(part for value in inputs for part in _needed(value, area)), *area.outputs]
    return AreaWork(
        total(count * product(shape) for shape, count in flops.items()),
        total(count * type.bytes for type, count in Counter(x.type for x in moved).items()),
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
        case TiledConv(first):
            return (2, *first.infer([node.inputs[0].type]).shape, node.output.shape[-1])
        case Elementwise():
            return node.output.shape
    return node.inputs[0].shape if node.op.pattern is Pattern.REDUCE else None


def _is_for_outliers(value: Value, area: FusedArea) -> bool:
    """Whether a Winograd kernel reads it only for the tiles that it convolves directly."""
    dominant = area.dominant
    if not isinstance(dominant.op, FromTiles | TiledConv):
        return False
    weight = dominant.inputs[2].node
    readers = [node for node in area.nodes if value in node.inputs]
    is_image = isinstance(dominant.op, FromTiles) and value is dominant.inputs[1]
    return readers == [weight] or (is_image and readers == [dominant])


def _needed(value: Value, area: FusedArea) -> list[Value]:
    """`value`, or the parts that are picked from it if nothing reads it whole."""
    parts, pending = [], [value]
    while pending:
        source = pending.pop()
        for node in (node for node in area.nodes if source in node.inputs):
            picks = isinstance(node.op, Gather | GatherElements | Slice | Take)
            if picks and source is node.inputs[0]:
                parts.append(node.output)
            elif isinstance(node.op, Reshape):
                pending.append(node.output)
            else:
                return [value]
    return parts or [value]
