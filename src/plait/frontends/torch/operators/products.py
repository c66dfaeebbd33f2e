"""Matrix products, attention and distances."""

import math
from typing import Any

import numpy as np

from plait.frontends.torch.operators.reductions import norm
from plait.frontends.torch.registry import AtenCall, AtenOperators, Scalar, refuse_unless
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.attention import attention, for_each_head, keys_between
from plait.ops.composites.indexing import take
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import log_sum_exp, reduce_sum
from plait.ops.composites.shaping import split_axis, unsqueeze
from plait.ops.composites.tracer import Tracer, where

operators = AtenOperators()


@operators.add("mm bmm mv dot")
def _product(call: AtenCall, a: Tracer, b: Tracer) -> Tracer:
    return matmul(a.widened(), b.widened())


@operators.add("addmm baddbmm addmv")
def _product_and_sum(
    call: AtenCall, bias: Tracer, a: Tracer, b: Tracer, beta: Scalar, alpha: Scalar
) -> Tracer:
    """With a `beta` of 0, a NaN in the bias is ignored."""
    result, bias = _product(call, a, b), bias.widened()
    result = result if alpha == 1 else result * call.coefficient(alpha)
    if beta == 0:
        return result
    return result + (bias if beta == 1 else bias * call.coefficient(beta))


def _swapped(x: Tracer) -> Tracer:
    return x.transpose([0, 1, 3, 2])


@operators.add("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    call: AtenCall,
    query: Tracer,
    key: Tracer,
    value: Tracer,
    dropout: float,
    is_causal: bool,
    mask: Tracer | None,
    scale: float | None,
) -> list[Tracer]:
    """The output, and the logarithm of each row's sum, which is 0 where a query sees no key."""
    refuse_unless(dropout == 0, "dropout in fused attention")
    refuse_unless(scale is None or (isinstance(scale, int | float) and scale >= 0), "this scale")
    query, key, value = (x.widened() for x in (query, key, value))
    if mask:
        mask = mask.broadcast((*mask.shape[:-1], key.shape[2]))
    stages = attention(query, key, value, mask, scale=scale, window=(-1, 0 if is_causal else -1))
    total = log_sum_exp(stages.masked, [3]).reshape(query.shape[:3])
    return [stages.output, where(total.equals(-math.inf), 0, total)]


@operators.add("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(call: AtenCall, *arguments: Any) -> list[Tracer]:
    gradient, query, key, value, output, total = (x.widened() for x in arguments[:6])
    dropout, is_causal, mask, scale = arguments[6:]
    refuse_unless(dropout == 0, "dropout in fused attention")
    shared = key.shape[1]
    key, value = for_each_head(query, key, value)
    factor = 1 / query.like(query.shape[3]).apply(ew.SQRT) if scale is None else query.like(scale)
    scores = matmul(query, _swapped(key)) * factor
    scores = scores + mask.cast(scores.dtype) if mask else scores
    weights = (scores - unsqueeze(total, [3])).apply(ew.EXP)
    if is_causal:
        ends = query.composer.iota(query.shape[2]).along(2, 4) + 1
        weights = where(keys_between(weights.shape, None, ends), weights, 0)
    by_weights = matmul(gradient, _swapped(value))
    by_scores = weights * (by_weights - reduce_sum(gradient * output, [3])) * factor
    by_key, by_value = matmul(_swapped(by_scores), query), matmul(_swapped(weights), gradient)
    return [matmul(by_scores, key), _over_groups(by_key, shared), _over_groups(by_value, shared)]


def _over_groups(x: Tracer, heads: Size) -> Tracer:
    """Sums the gradients of the heads that share a key."""
    if x.shape[1] == heads:
        return x
    grouped = split_axis(x, 1, x.assumptions.fix(heads))
    return reduce_sum(grouped, [2]).reshape((x.shape[0], heads, *x.shape[2:]))


def _distances(a: Tracer, b: Tracer, p: float) -> Tracer:
    differences = a - b
    return norm(differences, [differences.rank - 1], p).reshape(differences.shape[:-1])


@operators.add("_cdist_forward")
def _cross_distances(
    call: AtenCall, a: Tracer, b: Tracer, p: float, compute_mode: int | None
) -> Tracer:
    return _distances(unsqueeze(a, [-2]), unsqueeze(b, [-3]), p)


@operators.add("_pdist_forward")
def _pair_distances(call: AtenCall, x: Tracer, p: float) -> Tracer:
    pairs = np.triu_indices(x.assumptions.fix(x.shape[0]), 1)
    a, b = (take(x, x.composer.constant(rows, DType.INT64), 0) for rows in pairs)
    return _distances(a, b, p)
