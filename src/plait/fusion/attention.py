"""Legality of attention fusion: a matmul, work along its rows, and a second matmul.

Nothing here knows about softmax or masks. Each row of the first matmul must lead to the same row of
the second one's left operand, and to nothing else.
"""

from collections.abc import Sequence

from plait.fusion.fused import FusedArea
from plait.fusion.legality import survey
from plait.fusion.space import Space, Unfusable, extent
from plait.ir.graph import Value
from plait.ir.indexing import Index, flatten
from plait.ir.sizes import Size, of_atom, product
from plait.ir.types import DType
from plait.ops.contractions import MatMul
from plait.ops.views import Unpack, View


def survey_attention(stages: Sequence[FusedArea]) -> None:
    """Raises `Unfusable` unless the three areas can run together, a block of rows at a time."""
    first, middle, last = stages
    if any(node.op.can_fail for stage in stages for node in stage.nodes):
        raise Unfusable("attention checks no indices")
    if len(first.outputs) > 1 or len(middle.outputs) > 1 or first.outputs[0] in last.inputs:
        raise Unfusable("the scores are needed elsewhere")
    _require_plain_product(first)
    _require_plain_product(last)
    (scores,), (weights,) = first.outputs, middle.outputs
    made, used = first.dominant.output, last.dominant.inputs[0]
    if made.shape[-2:] != used.shape[-2:] or made.type.elements != used.type.elements:
        raise Unfusable("the products have different rows")

    space = Space(first.nodes, first.outputs)
    _require_offset(scores, {space.indices[scores]}, flatten(space.indices[made], made.shape))

    space = Space(middle.nodes, middle.outputs)
    if product(map(extent, space.columns)) != made.shape[-1]:
        raise Unfusable("the reductions are not along the rows of the scores")
    loops = (*space.rows, *space.columns)
    in_order = flatten([*map(of_atom, loops)], tuple(map(extent, loops)))
    _require_offset(scores, survey(middle.nodes, middle.outputs)[scores], in_order)
    _require_offset(weights, {space.indices[weights]}, in_order)

    space = Space(last.nodes, last.outputs)
    left, _ = space.input_indices(last.dominant, space.indices[last.dominant.output])
    _require_offset(weights, survey(last.nodes, last.outputs)[weights], flatten(left, used.shape))


def _require_plain_product(stage: FusedArea) -> None:
    node = stage.dominant
    left, right = node.inputs[0], node.inputs[-1]
    if not isinstance(node.op, MatMul) or isinstance(right.op, Unpack):
        raise Unfusable("a product with a weight does better with more rows at a time")
    while left not in stage.inputs and left.node and isinstance(left.op, View):
        left = left.node.inputs[0]
    is_tiled = left in stage.inputs and left.dtype in (DType.FLOAT32, DType.FLOAT64)
    if not is_tiled or {0, 1} & {*node.output.shape[-2:], right.shape[-2]}:
        raise Unfusable("a product does not suit register tiles")


def _require_offset(value: Value, indices: set[Index], offset: Size) -> None:
    if {flatten(index, value.shape) for index in indices} != {offset}:
        raise Unfusable("the scores change their layout between the products")
