"""Softmax and the normalisations."""

import math
from collections.abc import Sequence
from typing import Any

from plait.frontends.torch.registry import AtenCall, AtenOperators, at_least_1d, axis_of
from plait.ir.sizes import Size, product
from plait.ops import elementwise as ew
from plait.ops.composites import activations
from plait.ops.composites.norms import inverse_deviation, standardise
from plait.ops.composites.reductions import reduce
from plait.ops.composites.shaping import split_axis
from plait.ops.composites.tracer import Tracer, where

operators = AtenOperators()


@operators.add("_softmax")
def _softmax(call: AtenCall, x: Tracer, dim: int, half_to_float: bool) -> Tracer:
    return activations.softmax(at_least_1d(x).widened(), [axis_of(x, dim)])


@operators.add("_log_softmax")
def _log_softmax(call: AtenCall, x: Tracer, dim: int, half_to_float: bool) -> Tracer:
    return activations.log_softmax(at_least_1d(x).widened(), [axis_of(x, dim)])


@operators.add("_safe_softmax")
def _safe_softmax(call: AtenCall, x: Tracer, dim: int, dtype: str | None) -> Tracer:
    """A row that is wholly masked gives zeros."""
    x, axes = at_least_1d(x).cast(call.dtype).widened(), [axis_of(x, dim)]
    return where(reduce(ew.MAXIMUM, x, axes).equals(-math.inf), 0, activations.softmax(x, axes))


def _affine(x: Tracer, weight: Tracer | None, bias: Tracer | None, axis: int) -> Tracer:
    x = x * weight.cast(x.dtype).along(axis, x.rank) if weight else x
    return x + bias.cast(x.dtype).along(axis, x.rank) if bias else x


@operators.add("native_layer_norm")
def _layer_norm(
    call: AtenCall,
    x: Tracer,
    shape: Sequence[Size],
    weight: Tracer | None,
    bias: Tracer | None,
    eps: float,
) -> list[Tracer]:
    first = x.rank - len(shape)
    result = standardise(x, range(first, x.rank), eps)
    return [_affine(result.values, weight, bias, first), result.mean, result.inverse_deviation]


@operators.add("native_group_norm")
def _group_norm(
    call: AtenCall, x: Tracer, weight: Tracer | None, bias: Tracer | None, *arguments: Any
) -> list[Tracer]:
    *_, groups, eps = arguments
    grouped = split_axis(x, 1, groups)
    result = standardise(grouped, range(2, grouped.rank), eps)
    statistics = (y.reshape(grouped.shape[:2]) for y in (result.mean, result.inverse_deviation))
    return [_affine(result.values.reshape(x.shape), weight, bias, 1), *statistics]


@operators.add("_native_batch_norm_legit_functional")
def _batch_norm(
    call: AtenCall,
    x: Tracer,
    weight: Tracer | None,
    bias: Tracer | None,
    mean: Tracer | None,
    variance: Tracer | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[Tracer | None]:
    """The result, the statistics of the batch, and the new running ones."""
    x = x.widened()
    if not training:
        assert mean and variance
        scale = inverse_deviation(variance.cast(x.dtype), eps)
        scale = scale * weight.cast(x.dtype) if weight else scale
        shift = -mean.cast(x.dtype) * scale
        shift = shift + bias.cast(x.dtype) if bias else shift
        return [_affine(x, scale, shift, 1), *[call.filled([0], 0)] * 2, mean, variance]
    axes = [0, *range(2, x.rank)]
    values, *statistics = standardise(x, axes, eps)
    centre, spread, inverse = (y.reshape([x.shape[1]]) for y in statistics)
    if mean and variance:
        count = x.like(product(x.shape[axis] for axis in axes))
        mean = mean.cast(x.dtype) * (1 - momentum) + centre * momentum
        variance = variance.cast(x.dtype) * (1 - momentum) + spread * (
            count / (count - 1) * momentum
        )
    return [_affine(values, weight, bias, 1), centre, inverse, mean, variance]


@operators.add("_native_batch_norm_legit_no_training")
def _frozen_batch_norm(call: AtenCall, *arguments: Any) -> list[Tracer | None]:
    x, weight, bias, mean, variance, momentum, eps = arguments
    return _batch_norm(call, x, weight, bias, mean, variance, False, momentum, eps)[:3]


@operators.add("_native_batch_norm_legit.no_stats")
def _instance_norm(call: AtenCall, *arguments: Any) -> list[Tracer | None]:
    x, weight, bias, training, momentum, eps = arguments
    return _batch_norm(call, x, weight, bias, None, None, training, momentum, eps)[:3]
