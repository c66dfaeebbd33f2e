"""Attention and FlexAttention."""

from plait.frontends.onnx.model import OnnxGraph
from plait.frontends.onnx.registry import OnnxCall, Operators, dtype_of
from plait.ir.graph import require
from plait.ops.composites.activations import softmax
from plait.ops.composites.attention import (
    attention,
    for_each_head,
    join_heads,
    split_heads,
)
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import concatenate
from plait.ops.composites.tracer import Tracer
from plait.ops.elementwise import SQRT

operators = Operators()


@operators.add("Attention", 23)
def _attention(
    query: Tracer,
    key: Tracer,
    value: Tracer,
    mask: Tracer | None = None,
    past_key: Tracer | None = None,
    past_value: Tracer | None = None,
    lengths: Tracer | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Tracer]:
    require((past_key is None) == (past_value is None), "it has only half of a past")
    require(not (past_key and lengths), "it cannot have both a past and nonpad_kv_seqlen")
    require(min(left_window_size, right_window_size) >= -1, "a window's size cannot be below -1")
    require(0 <= qk_matmul_output_mode <= 3, "qk_matmul_output_mode must be from 0 to 3")
    require(query.dtype.is_float, f"{query} does not hold floats")
    is_joined = query.rank == 3
    if is_joined:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if past_key and past_value:
        key, value = (
            concatenate([past_key, key], key.axis(2)),
            concatenate([past_value, value], value.axis(2)),
        )
    present = [key, value]
    y, *stages = attention(
        query,
        key,
        value,
        mask,
        scale=scale,
        softcap=softcap,
        window=(left_window_size, 0 if is_causal else right_window_size),
        cached=past_key.shape[2] if past_key else 0,
        lengths=lengths,
        softmax_dtype=dtype_of(softmax_precision) if softmax_precision else None,
    )
    return [join_heads(y) if is_joined else y, *present, stages[qk_matmul_output_mode]]


@operators.add("ai.onnx.preview.FlexAttention", 1)
def _flex_attention(
    call: OnnxCall,
    query: Tracer,
    key: Tracer,
    value: Tracer,
    *,
    prob_mod: OnnxGraph | None = None,
    scale: float | None = None,
    score_mod: OnnxGraph | None = None,
    softmax_precision: int = 0,
) -> Tracer:
    def modified(x: Tracer, body: OnnxGraph | None) -> Tracer:
        results = call.expand(body, [x]) if body else [x]
        require(len(results) == 1, "a modifier must have one output")
        return results[0].conform(x.shape)

    key, value = for_each_head(query, key.widened(), value.widened())
    scores = matmul(query.widened(), key.transpose([0, 1, 3, 2]))
    scores *= 1 / scores.like(query.shape[3]).apply(SQRT) if scale is None else scale
    scores = scores.cast(dtype_of(softmax_precision)) if softmax_precision else scores
    weights = modified(softmax(modified(scores, score_mod), [3]), prob_mod)
    return matmul(weights.cast(value.dtype), value).cast(query.dtype)
