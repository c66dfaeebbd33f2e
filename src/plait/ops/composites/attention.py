"""Scaled dot-product attention. A tensor of heads is [batch, head, token, feature].

No mask is stored that is larger than the inputs.
"""

import math
from functools import reduce
from typing import NamedTuple

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size
from plait.ir.types import DType, Shape
from plait.ops.composites import reductions
from plait.ops.composites.activations import softmax
from plait.ops.composites.broadcasting import broadcast_shapes
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import pad, repeat_elements, split_axis
from plait.ops.composites.tracer import Tracer, clip, maximum, minimum, where
from plait.ops.elementwise import MAXIMUM, SQRT, TANH

_FAR = 2**40  # wider than any window needs to be, and safe to add to a position


class AttentionStages(NamedTuple):
    """The result of attention, and the steps from the scaled scores to the weights."""

    output: Tracer
    products: Tracer
    capped: Tracer
    masked: Tracer
    weights: Tracer


def attention(
    query: Tracer,
    key: Tracer,
    value: Tracer,
    mask: Tracer | None = None,
    *,
    scale: float | None = None,
    softcap: float = 0.0,
    window: tuple[int, int] = (-1, -1),
    cached: Size = 0,
    lengths: Tracer | None = None,
    softmax_dtype: DType | None = None,
) -> AttentionStages:
    """`softmax(query @ key.T * scale + mask) @ value`. A query that sees no key gives zeros.

    A boolean mask is true for the keys that are seen, and any other is added. `window` is how many
    keys a query sees before and after its own, or -1 for all, so `(-1, 0)` is causal. The first
    query's own key comes after `cached` others. `lengths` counts the keys of each sequence that
    are not padding, and the queries are then the last of those. `scale` is not negative.
    """
    key, value = for_each_head(query, key, value)
    size = query.widened().like(query.shape[3])
    root = (
        (1 / size.apply(SQRT) if scale is None else size.like(scale)).apply(SQRT).cast(query.dtype)
    )
    products = matmul(query * root, (key * root).transpose([0, 1, 3, 2]))
    capped = (products / softcap).apply(TANH) * softcap if softcap else products
    scores, is_blind = _masked(capped, mask, *_bounds(capped, cached, lengths, *window))
    if softmax_dtype:
        weights = softmax(scores.cast(softmax_dtype), [3]).cast(query.dtype)
    else:
        weights = softmax(scores, [3])
    weights = where(is_blind, 0, weights) if is_blind else weights
    output = matmul(weights, value.cast(query.dtype))
    return AttentionStages(output, products, capped, scores, weights)


def split_heads(x: Tracer, count: int) -> Tracer:
    if x.rank != 3:
        raise ShapeError(f"{x} should have the axes batch, token and feature")
    return split_axis(x, 2, count).transpose([0, 2, 1, 3])


def join_heads(x: Tracer) -> Tracer:
    batch, heads, tokens, size = x.shape
    return x.transpose([0, 2, 1, 3]).reshape((batch, tokens, heads * size))


def scaled_scores(query: Tracer, key: Tracer, scale: float) -> Tracer:
    """They are at least float32. A scale of 0 stands for the usual one."""
    scores = matmul(query.widened(), key.widened().transpose([0, 1, 3, 2]))
    return scores * (scale or 1 / scores.like(query.shape[3]).apply(SQRT))


def keys_between(shape: Shape, first: Tracer | None, end: Tracer | None) -> Tracer:
    """For scores of `shape`: whether each key is from `first` on, and before `end`.

    The operands are broadcast before they are compared, so the result fuses with the scores. One
    that the heads shared would be stored, and grows with the square of the length.
    """
    bounds = [
        (bound, test) for bound, test in ((first, Tracer.__ge__), (end, Tracer.__lt__)) if bound
    ]
    composer, keys = bounds[0][0].composer, shape[-1]
    dtype = DType.INT32 if composer.assumptions.assume(2**31 - 1 - keys) else DType.INT64
    column = composer.iota(keys).cast(dtype).broadcast(shape)
    tests = (test(column, clip(x, 0, keys).cast(dtype).broadcast(shape)) for x, test in bounds)
    return reduce(Tracer.__and__, tests)


def for_each_head(query: Tracer, key: Tracer, value: Tracer) -> list[Tracer]:
    """The keys and the values, repeated for the heads of `query` that share them."""
    if not query.rank == key.rank == value.rank == 4:
        raise ShapeError(f"{query}, {key} and {value} should each have 4 axes")
    if query.assumptions.assume_equal(query.shape[1], key.shape[1]):
        return [key, value]
    heads, shared = (query.assumptions.fix(x.shape[1]) for x in (query, key))
    if not shared or heads % shared:
        raise ShapeError(f"the heads of {query} cannot share those of {key}")
    return [repeat_elements(x, 1, heads // shared) for x in (key, value)]


def _bounds(
    scores: Tracer, cached: Size, lengths: Tracer | None, left: int, right: int
) -> tuple[Tracer | None, Tracer | None]:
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
    scores: Tracer, mask: Tracer | None, first: Tracer | None, end: Tracer | None
) -> tuple[Tracer, Tracer | None]:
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
            raise ShapeError(f"the mask {mask} is longer than the rows of the scores {scores}")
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
