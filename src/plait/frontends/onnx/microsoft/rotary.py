"""Rotary position embeddings."""

from plait.frontends.onnx.registry import Operators, scalar
from plait.ir.assumptions import ShapeError
from plait.ir.types import DType
from plait.ops.composites.attention import join_heads, split_heads
from plait.ops.composites.rotary import rotate
from plait.ops.composites.shaping import narrow
from plait.ops.composites.tracer import Tracer

operators = Operators()


def positions_of(ids: Tracer, x: Tracer) -> Tracer:
    """`ids` has a position for each token of `x`, or only that of the first."""
    if ids.rank > 1:
        return ids
    return scalar(ids).cast(DType.INT64) + x.composer.iota(x.shape[2])


@operators.add("com.microsoft.RotaryEmbedding", 1)
def _rotary_embedding(
    x: Tracer,
    ids: Tracer,
    cosines: Tracer,
    sines: Tracer,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,  # it allows more tokens than the tables have rows, as is so here
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # ONNX Runtime ignores it
) -> Tracer:
    if x.rank not in (3, 4) or cosines.rank != 2:
        raise ShapeError(f"cannot turn {x} by the table {cosines}")
    if pairs := rotary_embedding_dim // 2:
        if not x.assumptions.assume(cosines.shape[1] - pairs):
            raise ShapeError(f"the table {cosines} should have at least {pairs} columns")
        cosines, sines = (narrow(t.conform(cosines.shape), 1, 0, pairs) for t in (cosines, sines))
    count = num_heads if pairs else x.assumptions.fix(x.shape[-1] // (2 * cosines.shape[1]))
    heads = x if x.rank == 4 else split_heads(x, count)
    y = rotate(heads, positions_of(ids, heads), cosines, sines, interleaved=bool(interleaved))
    return y if x.rank == 4 else join_heads(y)
