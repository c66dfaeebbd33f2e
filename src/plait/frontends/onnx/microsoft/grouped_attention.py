"""GroupQueryAttention: causal attention over a cache whose rows are filled to different lengths."""

import math
from collections.abc import Sequence
from functools import partial

from plait.frontends.onnx.microsoft.definitions import refuse_given
from plait.frontends.onnx.registry import OnnxCall, Operators
from plait.ir import sizes
from plait.ir.assumptions import LARGEST_AXIS, ShapeError
from plait.ir.graph import require
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.activations import softmax
from plait.ops.composites.attention import (
    join_heads,
    keys_between,
    scaled_scores,
    split_heads,
)
from plait.ops.composites.indexing import take
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import reduce, reduce_sum
from plait.ops.composites.rotary import rotate
from plait.ops.composites.shaping import narrow, repeat_elements, replaced, split
from plait.ops.composites.tracer import Tracer, elementwise, maximum, minimum, where
from plait.ops.updates import CacheAppend

operators = Operators()


@operators.add("com.microsoft.GroupQueryAttention", 1)
def _group_query_attention(
    call: OnnxCall,
    query: Tracer,
    key: Tracer | None,
    value: Tracer | None,
    past_key: Tracer | None,
    past_value: Tracer | None,
    last_positions: Tracer,
    total_length: Tracer,
    cosines: Tracer | None = None,
    sines: Tracer | None = None,
    position_ids: Tracer | None = None,
    bias: Tracer | None = None,
    sinks: Tracer | None = None,
    k_scale: Tracer | None = None,
    v_scale: Tracer | None = None,
    q_norm_weight: Tracer | None = None,
    k_norm_weight: Tracer | None = None,
    query_seqlens: Tracer | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Tracer]:
    refuse_given(
        k_quant_type=k_quant_type != "NONE",
        v_quant_type=v_quant_type != "NONE",
        qk_output=qk_output,
        q_norm_weight=q_norm_weight,
        k_norm_weight=k_norm_weight,
        query_seqlens=query_seqlens,
    )
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    batch, _, tokens, _ = query.shape
    is_borrowing = key.shape[2] != tokens
    total = call.size(total_length)
    if not call.assumptions.assume(total - tokens):
        raise ShapeError(f"its total length is less than the tokens of {query}")

    # A first prompt may be padded on the right, and then has fewer tokens than its tensor has.
    lengths = _checked_lengths(last_positions, batch, total)
    cached = maximum(lengths - tokens, 0)
    positions = cached + call.composer.iota(tokens).along(2, 4)

    if do_rotary:
        if not (cosines and sines):
            raise ShapeError("do_rotary needs the tables of cosines and sines")
        ids = positions.reshape((batch, tokens))
        ids = _given_positions(position_ids, ids, total) if position_ids else ids
        turned = partial(rotate, interleaved=bool(rotary_interleaved))
        query = turned(query, ids, cosines, sines)
        key = key if is_borrowing else turned(key, ids, cosines, sines)
    caches = (past_key, key), (past_value, value)
    if sliding_window_cache:
        require(local_window_size > 0, "sliding_window_cache needs a local_window_size")
        refuse_given(**{"a windowed cache with a bias or no new keys": bias or is_borrowing})
        seen, present, evicted = _windowed(caches, cached, lengths, local_window_size)
        positions, lengths = positions - evicted, lengths - evicted
    else:
        present = [
            _borrowed(past, new, lengths, total)
            if is_borrowing
            else _extended(past, new, cached, total)
            for past, new in caches
        ]
        seen = [narrow(x, 2, 0, total) for x in present]
    key, value = (repeat_elements(x, 1, num_heads // kv_num_heads) for x in seen)

    scores = scaled_scores(query, key, scale)
    if softcap > 0:
        scores = (scores / softcap).apply(ew.TANH) * softcap
    if bias:
        scores = scores + bias.widened().broadcast(scores.shape)
    end = minimum(positions + 1, lengths)
    first = end - min(local_window_size, LARGEST_AXIS) if local_window_size >= 0 else None
    scores = where(keys_between(scores.shape, first, end if causal else lengths), scores, -math.inf)
    if sinks or smooth_softmax == 1:
        sink = sinks.conform([num_heads]).widened().along(1, 4) if sinks else scores.like(0)
        weights = _softmax_with_sink(scores, sink)
    else:
        weights = softmax(scores, [3])
    return [join_heads(matmul(weights, value.widened()).cast(query.dtype)), *present]


def _heads(
    query: Tracer, key: Tracer | None, value: Tracer | None, count: int, shared: int
) -> list[Tracer]:
    """Without a key and a value, `query` has the heads of all three.

    If they have no tokens, the layer reads a cache that another layer has filled.
    """
    require(0 < shared <= count and count % shared == 0, f"{count} heads cannot share {shared}")
    require((key is None) == (value is None), "it needs both a key and a value, or neither")
    if not (key and value):
        return split(split_heads(query, count + 2 * shared), 1, [count, shared, shared])
    query = split_heads(query, count)
    key, value = split_heads(key, shared), split_heads(value, shared)
    batch, _, tokens, size = query.shape
    is_empty = key.shape[2] == 0 or not key.assumptions.assume_equal(key.shape[2], tokens)
    shape = (batch, shared, 0 if is_empty else tokens, size)
    return [query, key.conform(shape), value.conform(shape)]


def _checked_lengths(last_positions: Tracer, batch: Size, total: Size) -> Tracer:
    """Looking a position up raises IndexError if it is beyond the total length."""
    last = last_positions.reshape([product(last_positions.shape)]).conform([batch])
    last = where(last < 0, last.like(total), last)
    return take(last.composer.iota(total), last, 0).along(0, 4) + 1


def _given_positions(ids: Tracer, positions: Tracer, total: Size) -> Tracer:
    """A first prompt counts on from the first of `ids`, and ignores the others."""
    ids = ids.cast(DType.INT64).broadcast(positions.shape)
    first = take(ids.reshape([product(ids.shape)]), ids.like(0), 0)
    is_first_prompt = ids.like(total).equals(positions.shape[1])
    return where(is_first_prompt, first + positions, ids)


def _extended(past: Tracer | None, new: Tracer, cached: Tracer, total: Size) -> Tracer:
    """In each row of the batch: `cached` tokens of the past, then the new ones, then zeros.

    A past that is longer than `total` is a buffer with room to spare, and keeps its length.
    """
    batch, heads, tokens, size = new.shape
    if past and past.rank != 4:
        raise ShapeError(f"the past {past} should have 4 axes")
    room = past.shape[2] if past else 0
    if not new.assumptions.assume(room + tokens - total):
        raise ShapeError(f"the past {past} and the tokens {new} are fewer than the total length")
    past = past.conform((batch, heads, room, size)) if past else narrow(new, 2, 0, 0)
    return past.apply(CacheAppend(sizes.maximum(room, total)), new, cached.reshape([batch]))


def _windowed(
    caches: Sequence[tuple[Tracer | None, Tracer]], cached: Tracer, lengths: Tracer, window: int
) -> tuple[list[Tracer], list[Tracer], Tracer]:
    """For caches that hold only the latest tokens, from their first row on.

    Gives each with its new tokens, each as the next step needs it, and how many tokens had left
    before this step. One that has less room than the window comes back with that much.
    """
    past_key, (batch, heads, tokens, size) = caches[0][0], caches[0][1].shape
    if not all(past and past.rank == 4 for past, _ in caches):
        raise ShapeError("a windowed cache needs a past with 4 axes")
    assert past_key
    room, composer = past_key.shape[2], past_key.composer
    capacity = sizes.maximum(room, window)

    def evicted(count: Tracer) -> Tracer:
        """A full cache drops at once all that the window does not need."""
        step = count.like(capacity - window + 1)
        return elementwise(ew.FLOOR_DIVIDE, maximum(count - capacity, 0) + step - 1, step) * step

    before = evicted(cached)
    starts = take(composer.iota(room + 1), (cached - before).reshape([batch]), 0)  # checks the room
    length = capacity + tokens
    seen = [
        past.conform((batch, heads, room, size)).apply(CacheAppend(length), new, starts)
        for past, new in caches
        if past
    ]
    first = composer.iota(batch * heads).reshape((batch, heads, 1, 1)) * length
    rows = first + (evicted(lengths) - before) + composer.iota(capacity).along(2, 4)
    rows = minimum(rows, first + (length - 1)).reshape((batch, heads, capacity))
    return seen, [take(x.reshape((batch * heads * length, size)), rows, 0) for x in seen], before


def _borrowed(past: Tracer | None, empty: Tracer, lengths: Tracer, total: Size) -> Tracer:
    """In each row of the batch: `lengths` tokens of the past, then zeros."""
    if not (past and past.rank == 4 and past.assumptions.assume(past.shape[2] - total)):
        raise ShapeError("with no new keys and values, the past must hold the total length")
    past = past.conform(replaced(empty.shape, 2, past.shape[2]))
    return where(past.composer.iota(past.shape[2]).along(2, 4) < lengths, past, 0)


def _softmax_with_sink(scores: Tracer, sink: Tracer) -> Tracer:
    """`sink` is the score of one more key, whose weight goes to no value."""
    largest = maximum(reduce(ew.MAXIMUM, scores, [3]), sink)
    powers = (scores - largest).apply(ew.EXP)
    return powers * (1 / (reduce_sum(powers, [3]) + (sink - largest).apply(ew.EXP)))
