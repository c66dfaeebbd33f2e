"""Rotary position embeddings."""

from plait.frontends.onnx.registry import Operators, scalar
from plait.ir.assumptions import Misfit
from plait.ir.types import DType
from plait.ops.composites.attention import join_heads, split_heads
from plait.ops.composites.indexing import take
from plait.ops.composites.shaping import concatenate, narrow, split
from plait.ops.composites.terms import Term

operators = Operators()


def rotate(x: Term, positions: Term, cosines: Term, sines: Term, *, interleaved: bool) -> Term:
    """Turns pairs of the first features of `x`, which is [batch, head, token, feature].

    `positions` is [batch, token]. The tables have a row for each position, and a column for each
    pair. A pair is two neighbours if `interleaved`, and otherwise one feature of each half.
    """
    if cosines.rank != 2:
        raise Misfit(f"the table {cosines} is not a matrix")
    *outer, size = x.shape
    batch, _, tokens = outer
    pairs, rows = cosines.shape[1], positions.broadcast((batch, tokens))
    inner, axis = ((pairs, 1), 4) if interleaved else ((1, pairs), 3)
    cosine, sine = (
        take(table, rows, 0).widened().reshape((batch, 1, tokens, *inner))
        for table in (cosines, sines.conform(cosines.shape))
    )
    turned, rest = split(x, 3, [2 * pairs, size - 2 * pairs])
    turned = turned.widened().reshape((*outer, *((pairs, 2) if interleaved else (2, pairs))))
    first, second = split(turned, axis, [1, 1])
    turned = concatenate([first * cosine - second * sine, second * cosine + first * sine], axis)
    return concatenate([turned.reshape((*outer, 2 * pairs)).cast(x.dtype), rest], 3)


def positions_of(ids: Term, x: Term) -> Term:
    """`ids` has a position for each token of `x`, or only that of the first."""
    if ids.rank > 1:
        return ids
    return scalar(ids).cast(DType.INT64) + x.composer.iota(x.shape[2])


@operators.add("com.microsoft.RotaryEmbedding", 1)
def _rotary_embedding(
    x: Term,
    ids: Term,
    cosines: Term,
    sines: Term,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,  # it allows more tokens than the tables have rows, as is so here
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,  # ONNX Runtime ignores it
) -> Term:
    if x.rank not in (3, 4) or cosines.rank != 2:
        raise Misfit(f"cannot turn {x} by the table {cosines}")
    if pairs := rotary_embedding_dim // 2:
        if not x.assumptions.assume(cosines.shape[1] - pairs):
            raise Misfit(f"the table {cosines} should have at least {pairs} columns")
        cosines, sines = (narrow(t.conform(cosines.shape), 1, 0, pairs) for t in (cosines, sines))
    count = num_heads if pairs else x.assumptions.fix(x.shape[-1] // (2 * cosines.shape[1]))
    heads = x if x.rank == 4 else split_heads(x, count)
    y = rotate(heads, positions_of(ids, heads), cosines, sines, interleaved=bool(interleaved))
    return y if x.rank == 4 else join_heads(y)
