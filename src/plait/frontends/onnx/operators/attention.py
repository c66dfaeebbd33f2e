"""Attention and FlexAttention. No mask is stored that is larger than the inputs."""

import math

from plait.frontends.onnx.model import OnnxGraph
from plait.frontends.onnx.registry import Call, Operators, dtype_of
from plait.ir.assumptions import Misfit
from plait.ir.graph import require
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops.composites import reductions
from plait.ops.composites.activations import softmax
from plait.ops.composites.attention import join_heads, keys_between, split_heads
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import concatenate, pad, repeat_elements
from plait.ops.composites.terms import Term, maximum, minimum, where
from plait.ops.elementwise import MAXIMUM, SQRT, TANH

operators = Operators()

_FAR = 2**40  # wider than any window needs to be, and safe to add to a position


@operators.add("Attention", 23)
def _attention(
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    lengths: Term | None = None,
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
) -> list[Term]:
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
    key, value = _for_each_head(query, key, value)

    size = query.widened().like(query.shape[3])
    root = (
        (1 / size.apply(SQRT) if scale is None else size.like(scale)).apply(SQRT).cast(query.dtype)
    )
    products = matmul(query * root, (key * root).transpose([0, 1, 3, 2]))
    capped = (products / softcap).apply(TANH) * softcap if softcap else products

    window = left_window_size, 0 if is_causal else right_window_size
    bounds = _bounds(capped, past_key.shape[2] if past_key else 0, lengths, *window)
    scores, is_blind = _masked(capped, mask, *bounds)
    if softmax_precision:
        weights = softmax(scores.cast(dtype_of(softmax_precision)), [3]).cast(query.dtype)
    else:
        weights = softmax(scores, [3])
    weights = where(is_blind, 0, weights) if is_blind else weights
    y = matmul(weights, value.cast(query.dtype))
    stages = products, capped, scores, weights
    return [join_heads(y) if is_joined else y, *present, stages[qk_matmul_output_mode]]


def _for_each_head(query: Term, key: Term, value: Term) -> list[Term]:
    """The keys and the values, repeated for the heads of `query` that share them."""
    if not query.rank == key.rank == value.rank == 4:
        raise Misfit(f"{query}, {key} and {value} should each have 4 axes")
    if query.assumptions.assume_equal(query.shape[1], key.shape[1]):
        return [key, value]
    heads, shared = (query.assumptions.fix(x.shape[1]) for x in (query, key))
    if not shared or heads % shared:
        raise Misfit(f"the heads of {query} cannot share those of {key}")
    return [repeat_elements(x, 1, heads // shared) for x in (key, value)]


def _bounds(
    scores: Term, cached: Size, lengths: Term | None, left: int, right: int
) -> tuple[Term | None, Term | None]:
    """For each query: the first key that it may see, and the one after the last."""
    batch, _, queries, _ = scores.shape
    positions = scores.composer.iota(queries).along(2, 4) + cached
    end = None
    if lengths:
        end = lengths.cast(DType.INT64).conform([batch]).along(0, 4)
        positions += end - queries
    if right >= 0:
        reach = positions + (min(right, _FAR) + 1)
        end = minimum(end, reach) if end else reach
    return positions - min(left, _FAR) if left >= 0 else None, end


def _masked(
    scores: Term, mask: Term | None, first: Term | None, end: Term | None
) -> tuple[Term, Term | None]:
    """The scores with their bias, and which queries see no key."""
    keys, zero, hidden = scores.shape[3], scores.like(0), scores.like(-math.inf)
    if mask is None:
        if not (first or end):
            return scores, None
        bias = where(keys_between(scores.shape, first, end), zero, hidden)
        count = scores.composer.sizes([keys], ())
        return scores + bias, (minimum(end, count) if end else count) <= (
            maximum(first, 0) if first else 0
        )
    bias = where(mask, zero, hidden) if mask.dtype is DType.BOOL else mask.cast(scores.dtype)
    if bias.rank and not bias.assumptions.assume_equal(bias.shape[-1], keys):
        if not bias.assumptions.assume(keys - bias.shape[-1]):
            raise Misfit(f"the mask {mask} is longer than the rows of the scores {scores}")
        bias = pad(bias, [*[(0, 0)] * (bias.rank - 1), (0, keys - bias.shape[-1])], hidden)
    bias = bias.along(max(4 - bias.rank, 0), 4)

    # The rows are searched with the opposite tests. A mask that both uses shared would be stored.
    shape = broadcast_shapes(scores.assumptions, *(x.shape for x in (bias, first, end) if x))
    shape, searched = (*shape[:3], keys), bias
    for start, stop in ((None, first), (end, None)):
        if start or stop:
            searched = searched + where(keys_between(shape, start, stop), hidden, zero)
    if first or end:
        bias = bias + where(keys_between(scores.shape, first, end), zero, hidden)
    is_blind = reductions.reduce(MAXIMUM, searched, [3]).equals(hidden)
    return scores + bias.broadcast(scores.shape), is_blind


@operators.add("ai.onnx.preview.FlexAttention", 1)
def _flex_attention(
    call: Call,
    query: Term,
    key: Term,
    value: Term,
    *,
    prob_mod: OnnxGraph | None = None,
    scale: float | None = None,
    score_mod: OnnxGraph | None = None,
    softmax_precision: int = 0,
) -> Term:
    def modified(x: Term, body: OnnxGraph | None) -> Term:
        results = call.expand(body, [x]) if body else [x]
        require(len(results) == 1, "a modifier must have one output")
        return results[0].conform(x.shape)

    key, value = _for_each_head(query, key.widened(), value.widened())
    scores = matmul(query.widened(), key.transpose([0, 1, 3, 2]))
    scores *= 1 / scores.like(query.shape[3]).apply(SQRT) if scale is None else scale
    scores = scores.cast(dtype_of(softmax_precision)) if softmax_precision else scores
    weights = modified(softmax(modified(scores, score_mod), [3]), prob_mod)
    return matmul(weights.cast(value.dtype), value).cast(query.dtype)
