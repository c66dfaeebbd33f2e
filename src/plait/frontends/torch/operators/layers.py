"""The fused layer that `nn.TransformerEncoderLayer` calls in inference."""

import math
from typing import Any

from plait.frontends.torch.registry import AtenCall, AtenOperators, refuse_unless
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import activations
from plait.ops.composites.attention import attention, join_heads, split_heads
from plait.ops.composites.norms import standardise
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import reduce
from plait.ops.composites.shaping import split, unsqueeze
from plait.ops.composites.tracer import Tracer, where

operators = AtenOperators()

_PADDING_MASK = 1


def _linear(x: Tracer, weight: Tracer, bias: Tracer) -> Tracer:
    return matmul(x, weight.cast(x.dtype).transpose([1, 0])) + bias.cast(x.dtype)


def _attend(x: Tracer, heads: int, weight: Tracer, bias: Tracer, seen: Tracer | None) -> Tracer:
    """Unlike in `scaled_dot_product_attention`, a query that sees no key gives NaN."""
    lengths = [x.shape[2]] * 3
    parts = zip(split(weight, 0, lengths), split(bias, 0, lengths), strict=True)
    query, key, value = (split_heads(_linear(x, *part), heads) for part in parts)
    y = attention(query, key, value, seen).output
    return join_heads(where(reduce(ew.MAXIMUM, seen, [seen.rank - 1]), y, math.nan) if seen else y)


@operators.add("_transformer_encoder_layer_fwd")
def _encoder_layer(call: AtenCall, x: Tracer, width: int, heads: int, *arguments: Any) -> Tracer:
    """Any element of the mask that is not 0 hides its key."""
    qkv, projection, (use_gelu, norm_first, eps) = arguments[:2], arguments[2:4], arguments[4:7]
    first_norm, second_norm, up, down, (mask, mask_type) = (
        arguments[start : start + 2] for start in range(7, 17, 2)
    )
    refuse_unless(x.rank == 3, "a layer on one sequence")
    seen = ~mask.cast(DType.BOOL) if mask else None
    if seen and seen.rank == 2 and mask_type == _PADDING_MASK:
        seen = unsqueeze(seen, [1, 2])

    def normalised(x: Tracer, weight: Tracer, bias: Tracer) -> Tracer:
        return standardise(x, [2], eps).values * weight.cast(x.dtype) + bias.cast(x.dtype)

    def attended(x: Tracer) -> Tracer:
        return _linear(_attend(x, heads, qkv[0], qkv[1], seen), *projection)

    def fed_forward(x: Tracer) -> Tracer:
        activation = activations.gelu if use_gelu else activations.relu
        return _linear(activation(_linear(x, *up)), *down)

    x = x.widened()
    for block, norm in ((attended, first_norm), (fed_forward, second_norm)):
        x = x + block(normalised(x, *norm)) if norm_first else normalised(x + block(x), *norm)
    return x
