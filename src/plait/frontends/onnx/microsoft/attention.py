"""Attention, QAttention and MultiHeadAttention, whose caches grow by joining."""

import numpy as np

from plait.frontends.onnx.microsoft.definitions import refuse_given
from plait.frontends.onnx.microsoft.fused import with_bias
from plait.frontends.onnx.microsoft.quantised import matmul_to_float
from plait.frontends.onnx.registry import Ints, OnnxCall, Operators
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops.composites.activations import softmax
from plait.ops.composites.attention import (
    join_heads,
    keys_between,
    scaled_scores,
    split_heads,
)
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import concatenate, narrow, pick, split, unsqueeze
from plait.ops.composites.tracer import Tracer, where

operators = Operators()

_MASKED = -10_000.0


@operators.add("com.microsoft.Attention", 1)
def _attention(
    x: Tracer,
    weights: Tracer,
    bias: Tracer | None = None,
    mask: Tracer | None = None,
    past: Tracer | None = None,
    attention_bias: Tracer | None = None,
    past_sequence_length: Tracer | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tracer]:
    refuse_given(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = with_bias(matmul(x, weights), bias).cast(x.dtype)
    settings = num_heads, mask_filter_value, scale, unidirectional
    return _self_attention(projected, qkv_hidden_sizes, mask, past, attention_bias, *settings)


@operators.add("com.microsoft.QAttention", 1)
def _quantised_attention(
    call: OnnxCall,
    x: Tracer,
    weights: Tracer,
    bias: Tracer,
    x_scale: Tracer,
    weight_scale: Tracer,
    mask: Tracer | None = None,
    x_zero: Tracer | None = None,
    weight_zero: Tracer | None = None,
    past: Tracer | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _MASKED,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tracer]:
    """Only the projection is in integers."""
    refuse_given(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    projected = matmul_to_float(call, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    settings = num_heads, mask_filter_value, scale, unidirectional
    return _self_attention(projected, (), mask, past, None, *settings)


def _self_attention(
    projected: Tracer,
    widths: Ints,
    mask: Tracer | None,
    past: Tracer | None,
    attention_bias: Tracer | None,
    num_heads: int,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> list[Tracer]:
    """`projected` has the queries, the keys and the values side by side."""
    axis = projected.axis(2)
    sizes: list[Size] = [*widths] or [projected.shape[axis] // 3] * 3
    require(len(sizes) == 3, "qkv_hidden_sizes must have 3 elements")
    query, key, value = (split_heads(t, num_heads) for t in split(projected, axis, sizes))
    cached: Size = 0
    if past:
        if past.rank != 5:
            raise ShapeError(f"the past {past} should have 5 axes")
        past = past.conform((2, *past.shape[1:]))
        key, value = (concatenate([pick(past, 0, n), t], 2) for n, t in enumerate((key, value)))
        cached = past.shape[3]
    scores = scaled_scores(query, key, scale)
    scores = _masked(scores, attention_bias, mask, mask_filter_value, cached, unidirectional)
    y = _weighted(scores, value)
    if key.shape != value.shape:
        return [y]
    return [y, concatenate([unsqueeze(key, [0]), unsqueeze(value, [0])], 0)]


@operators.add("com.microsoft.MultiHeadAttention", 1)
def _multi_head_attention(
    query: Tracer,
    key: Tracer | None = None,
    value: Tracer | None = None,
    bias: Tracer | None = None,
    mask: Tracer | None = None,
    attention_bias: Tracer | None = None,
    past_key: Tracer | None = None,
    past_value: Tracer | None = None,
    past_sequence_length: Tracer | None = None,
    cache_indirection: Tracer | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _MASKED,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Tracer]:
    refuse_given(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    require((past_key is None) == (past_value is None), "it has only half of a past")
    query, key, value = _as_heads(_unpacked(query, key, value), bias, num_heads)
    cached: Size = 0
    if past_key and past_value:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
        cached = past_key.shape[2]
    scores = scaled_scores(query, key, scale)
    scores = _masked(scores, attention_bias, mask, mask_filter_value, cached, unidirectional)
    return [_weighted(scores, value), key, value, scores.cast(query.dtype)]


def _unpacked(query: Tracer, key: Tracer | None, value: Tracer | None) -> list[Tracer]:
    """The last that is given may hold the others, as [batch, token, head, which, feature]."""
    *whole, last = filter(None, (query, key, value))
    if len(whole) == 2:
        return [*whole, last]
    if last.rank != 5:
        raise ShapeError(f"{last} should have 5 axes, since no value is given")
    batch, tokens, heads, _, size = last.shape
    parts = split(last, 3, [1] * (3 - len(whole)))
    return [*whole, *(part.reshape((batch, tokens, heads * size)) for part in parts)]


def _as_heads(parts: list[Tracer], bias: Tracer | None, count: int) -> list[Tracer]:
    """A key or a value that is in heads already comes from a cache, and has its bias."""
    if bias:
        widths = [x.shape[x.axis(-1)] * (count if x.rank == 4 else 1) for x in parts]
        pairs = zip(parts, split(bias, bias.axis(0), widths), strict=True)
        parts = [x if x.rank == 4 else with_bias(x, b).cast(x.dtype) for x, b in pairs]
    return [x if x.rank == 4 else split_heads(x, count) for x in parts]


def _masked(
    scores: Tracer,
    bias: Tracer | None,
    mask: Tracer | None,
    penalty: float,
    cached: Size,
    causal: int,
) -> Tracer:
    """A masked score is only lowered, so a row that is masked wholly attends to all it may see."""
    if bias:
        scores = scores + bias.widened().broadcast(scores.shape)
    if mask:
        scores = scores + where(_visible(mask, scores), scores.like(0), penalty)
    if causal:
        end = scores.composer.iota(queries := scores.shape[2]).along(2, 4) + (cached + 1)
        if scores.shape[3] != cached + queries:  # the last query sees all
            end = where(end < cached + queries, end, scores.shape[3])
        lowest = float(np.finfo(scores.dtype.numpy).min)
        scores = where(keys_between(scores.shape, None, end), scores, lowest)
    return scores


def _visible(mask: Tracer, scores: Tracer) -> Tracer:
    """A mask has a flag for each key or each score, or each row's end and perhaps its start."""
    batch, _, queries, keys = scores.shape
    if mask.rank == 2:
        return mask.broadcast((batch, keys)).reshape((batch, 1, 1, keys)) > 0
    if mask.rank == 3:
        return mask.conform((batch, queries, keys)).reshape((batch, 1, queries, keys)) > 0
    refuse_given(**{f"a mask of rank {mask.rank}": mask.rank != 1})
    position, bounds = mask.composer.iota(keys), mask.cast(DType.INT64)
    if mask.assumptions.assume_equal(mask.shape[0], batch):
        return position < bounds.reshape((batch, 1, 1, 1))
    bounds = bounds.conform([2 * batch])
    end, start = (narrow(bounds, 0, n * batch, batch).along(0, 4) for n in range(2))
    return (start <= position) & (position < end)


def _weighted(scores: Tracer, value: Tracer) -> Tracer:
    return join_heads(matmul(softmax(scores, [3]), value.widened()).cast(value.dtype))
