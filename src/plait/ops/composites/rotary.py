"""Rotary position embeddings (RoPE)."""

from plait.ir.assumptions import ShapeError
from plait.ops.composites.indexing import take
from plait.ops.composites.shaping import concatenate, split
from plait.ops.composites.tracer import Tracer


def rotate(
    x: Tracer, positions: Tracer, cosines: Tracer, sines: Tracer, *, interleaved: bool
) -> Tracer:
    """Turns pairs of the first features of `x`, which is [batch, head, token, feature].

    `positions` is [batch, token]. The tables have a row for each position, and a column for each
    pair. A pair is two neighbours if `interleaved`, and otherwise one feature of each half.
    """
    if cosines.rank != 2:
        raise ShapeError(f"the table {cosines} is not a matrix")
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
