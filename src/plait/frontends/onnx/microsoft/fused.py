"""Norms, activations and products that ONNX Runtime has fused by hand.

They are spelled out again here, and Plait's own fusion takes them from there.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from plait.errors import CompileError
from plait.frontends.onnx.microsoft.definitions import standard
from plait.frontends.onnx.operators.products import product_to_scale
from plait.frontends.onnx.registry import OnnxCall, Operators, dtype_of
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.types import DType
from plait.ops.composites import activations, norms
from plait.ops.composites.indexing import take
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import mean, reduce_sum
from plait.ops.composites.shaping import move_axis, split
from plait.ops.composites.tracer import Tracer, clip, where
from plait.ops.elementwise import LOGISTIC, TANH

operators = Operators()


def with_bias(x: Tracer, bias: Tracer | None) -> Tracer:
    """Adds a vector along the last axis, in the dtype that `x` is computed in."""
    return x.widened() + bias.conform(x.shape[-1:]).widened() if bias else x.widened()


@operators.add("com.microsoft.Gelu", 1)
@operators.add("com.microsoft.BiasGelu", 1)
def _gelu(x: Tracer, bias: Tracer | None = None) -> Tracer:
    return activations.gelu(with_bias(x, bias)).cast(x.dtype)


@operators.add("com.microsoft.FastGelu", 1)
def _fast_gelu(x: Tracer, bias: Tracer | None = None) -> Tracer:
    return activations.gelu_by_tanh(with_bias(x, bias)).cast(x.dtype)


@operators.add("com.microsoft.QuickGelu", 1)
def _quick_gelu(x: Tracer, *, alpha: float = 1.702) -> Tracer:
    return activations.swish(x, alpha)


@operators.add("com.microsoft.BiasSplitGelu", 1)
def _bias_split_gelu(x: Tracer, bias: Tracer) -> Tracer:
    last = x.axis(-1)
    values, gates = split(with_bias(x, bias), last, [x.shape[last] // 2] * 2)
    return (values * activations.gelu(gates)).cast(x.dtype)


@operators.add("com.microsoft.GemmFastGelu", 1)
def _gemm_fast_gelu(x: Tracer, weights: Tracer, bias: Tracer | None = None) -> Tracer:
    return _fast_gelu(matmul(x, weights), bias)


def _affine(y: Tracer, gamma: Tracer, beta: Tracer | None) -> Tracer:
    return with_bias(y * gamma.conform(y.shape[-1:]).cast(y.dtype), beta)


def _skip_sum(x: Tracer, skip: Tracer, bias: Tracer | None) -> Tracer:
    """`skip` may lack the batch axis."""
    return with_bias(x.widened() + skip.widened().broadcast(x.shape), bias)


@operators.add("com.microsoft.SkipLayerNormalization", 1)
def _skip_layer_norm(
    x: Tracer,
    skip: Tracer,
    gamma: Tracer,
    beta: Tracer | None = None,
    bias: Tracer | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tracer]:
    total = _skip_sum(x, skip, bias)
    result = norms.standardise(total, [x.axis(-1)], epsilon)
    y = _affine(result.values, gamma, beta).cast(x.dtype)
    return [y, result.mean, result.inverse_deviation, total.cast(x.dtype)]


@operators.add("com.microsoft.SkipSimplifiedLayerNormalization", 1)
def _skip_rms_norm(
    x: Tracer, skip: Tracer, gamma: Tracer, bias: Tracer | None = None, *, epsilon: float = 1e-12
) -> list[Tracer]:
    total = _skip_sum(x, skip, bias)
    inverse = norms.inverse_deviation(mean(total * total, [x.axis(-1)]), epsilon)
    y = _affine(total * inverse, gamma, None).cast(x.dtype)
    return [y, inverse.like(0).broadcast(inverse.shape), inverse, total.cast(x.dtype)]


@operators.add("SimplifiedLayerNormalization", 1)  # ONNX Runtime puts it in the default domain
def _rms_norm(
    x: Tracer, scale: Tracer, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tracer]:
    wide = x.widened()
    inverse = norms.inverse_deviation(mean(wide * wide, range(x.axis(axis), x.rank)), epsilon)
    y = wide * inverse * scale.cast(wide.dtype).broadcast(x.shape)
    return [y.cast(scale.dtype), inverse.cast(dtype_of(stash_type))]


@operators.add("com.microsoft.EmbedLayerNormalization", 1)
def _embed_layer_norm(
    ids: Tracer,
    segments: Tracer | None,
    word_table: Tracer,
    position_table: Tracer,
    segment_table: Tracer | None,
    gamma: Tracer,
    beta: Tracer,
    mask: Tracer | None = None,
    positions: Tracer | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tracer]:
    rows = embedded_rows(ids, segments, positions, [word_table, position_table, segment_table])
    y, total = normalised_sum(rows, gamma, beta, epsilon)
    return [y.cast(word_table.dtype), mask_lengths(ids, mask), total.cast(word_table.dtype)]


def embedded_rows(
    ids: Tracer, segments: Tracer | None, positions: Tracer | None, tables: Sequence[Tracer | None]
) -> list[Tracer]:
    """Each token's row of the tables of words, of positions and, if there is one, of segments."""
    if ids.rank != 2:
        raise ShapeError(f"the ids {ids} should have a batch axis and a sequence axis")
    require((segments is None) == (tables[2] is None), "segments need both ids and a table")
    pairs = zip(tables, (ids, positions or ids.composer.iota(ids.shape[1]), segments), strict=True)
    return [take(table, indices, 0) for table, indices in pairs if table and indices]


def normalised_sum(
    rows: Sequence[Tracer], gamma: Tracer, beta: Tracer, epsilon: float
) -> list[Tracer]:
    """The layer norm of the sum, and the sum."""
    total = sum((x.widened().broadcast(rows[0].shape) for x in rows[1:]), rows[0].widened())
    return [_affine(norms.standardise(total, [total.axis(-1)], epsilon).values, gamma, beta), total]


def mask_lengths(ids: Tracer, mask: Tracer | None) -> Tracer:
    kept = (mask or ids.like(0)).broadcast(ids.shape).equals(1).cast(DType.INT32)
    return reduce_sum(kept, [1]).reshape(ids.shape[:1])


@operators.add("com.microsoft.FusedMatMul", 1)
@operators.add("com.microsoft.TransposeMatMul", 1)
def _fused_matmul(
    a: Tracer,
    b: Tracer,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tracer:
    a, b = _arranged(a, transA, transBatchA), _arranged(b, transB, transBatchB)
    return product_to_scale(a, b, alpha) * alpha


def _arranged(x: Tracer, transposed: int, rows_first: int) -> Tracer:
    if rows_first:
        x = move_axis(x, 0, x.axis(-2))
    return move_axis(x, x.rank - 1, x.rank - 2) if transposed and x.rank > 1 else x


_ACTIVATIONS: dict[str, Callable[..., Tracer]] = {
    "": lambda x: x,
    "Clip": clip,
    "Elu": lambda x, alpha: activations.elu(x, alpha),
    "HardSigmoid": activations.hard_sigmoid,
    "HardSwish": activations.hard_swish,
    "LeakyRelu": activations.leaky_relu,
    "ParametricSoftplus": lambda x, alpha, beta: activations.softplus(x * beta) * alpha,
    "Relu": activations.relu,
    "ScaledTanh": lambda x, alpha, beta: (x * beta).apply(TANH) * alpha,
    "Selu": activations.elu,
    "Sigmoid": lambda x: x.apply(LOGISTIC),
    "Softplus": activations.softplus,
    "Softsign": activations.softsign,
    "Tanh": lambda x: x.apply(TANH),
    "ThresholdedRelu": lambda x, alpha: where(x > alpha, x, 0),
}


def _activated(x: Tracer, name: str, parameters: Sequence[float]) -> Tracer:
    if name not in _ACTIVATIONS:
        raise CompileError(f"the activation {name!r} is not supported")
    count = len(inspect.signature(_ACTIVATIONS[name]).parameters) - 1
    require(len(parameters) >= count, f"the activation {name} takes {count} parameter(s)")
    return _ACTIVATIONS[name](x, *parameters[:count])


@operators.add("com.microsoft.FusedConv", 1)
def _fused_conv(
    call: OnnxCall,
    x: Tracer,
    w: Tracer,
    bias: Tracer | None = None,
    residual: Tracer | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tracer:
    y = standard(call, "Conv", x, w, bias, **attributes)
    return _activated(
        y + residual.conform(y.shape) if residual else y, activation, activation_params
    )


@operators.add("com.microsoft.FusedGemm", 1)
def _fused_gemm(
    call: OnnxCall,
    a: Tracer,
    b: Tracer,
    c: Tracer | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tracer:
    y = standard(call, "Gemm", a, b, c, **attributes)
    parameters = [p for p in (activation_alpha, activation_beta, activation_gamma) if p is not None]
    return _activated(y, activation, parameters)
