"""Operators on 8-bit tensors, as ONNX Runtime's quantisers write them."""

from collections.abc import Callable
from typing import Any

from plait.frontends.onnx.microsoft.definitions import refuse_given, standard
from plait.frontends.onnx.microsoft.fused import (
    embedded_rows,
    mask_lengths,
    normalised_sum,
    with_bias,
)
from plait.frontends.onnx.operators.recurrent import lstm
from plait.frontends.onnx.registry import OnnxCall, Operators
from plait.ir.assumptions import ShapeError
from plait.ir.graph import IllTyped, require
from plait.ir.types import DType
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import reduce
from plait.ops.composites.shaping import reshape
from plait.ops.composites.tracer import Tracer, maximum, minimum, where
from plait.ops.elementwise import MAXIMUM, MINIMUM

operators = Operators()


def _alias(op_type: str) -> Callable[..., Tracer]:
    def translate(call: OnnxCall, *inputs: Tracer | None, **attributes: Any) -> Tracer:
        return standard(call, op_type, *inputs, **attributes)

    return translate


def _in_floats(op_type: str) -> Callable[..., Tracer]:
    """Each operand is a tensor, a scale and a zero point. The result's scale and zero follow."""

    def translate(
        call: OnnxCall, *inputs: Tracer | None, channels_last: int = 0, **attributes: Any
    ) -> Tracer:
        refuse_given(channels_last=channels_last)
        count = (len(inputs) - 1) // 3
        require(count > 0 and len(inputs) % 3 > 0, f"it cannot have {len(inputs)} inputs")
        triples = [inputs[3 * n : 3 * n + 3] for n in range(count)]
        operands = [standard(call, "DequantizeLinear", *triple) for triple in triples]
        y = standard(call, op_type, *operands, **attributes)
        return _quantised_like(call, y, inputs[0], *inputs[3 * count :])

    return translate


def _quantised_like(
    call: OnnxCall,
    y: Tracer,
    like: Tracer | None,
    scale: Tracer | None = None,
    zero: Tracer | None = None,
) -> Tracer:
    assert like
    require(scale is not None, "it lacks the scale of its output")
    return standard(call, "QuantizeLinear", y, scale, zero or like.like(0))


for _name in ("DequantizeLinear", "QuantizeLinear"):
    operators.add(f"com.microsoft.{_name}", 1)(_alias(_name))
for _name in ("Add", "AveragePool", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid", "Softmax"):
    operators.add(f"com.microsoft.QLinear{_name}", 1)(_in_floats(_name))


@operators.add("com.microsoft.QLinearConcat", 1)
def _concat(
    call: OnnxCall, scale: Tracer, zero: Tracer, *triples: Tracer | None, axis: int
) -> Tracer:
    return _in_floats("Concat")(call, *triples, scale, zero, axis=axis)


@operators.add("com.microsoft.QLinearWhere", 1)
def _where(call: OnnxCall, condition: Tracer, *rest: Tracer) -> Tracer:
    require(len(rest) == 8, f"it cannot have {len(rest) + 1} inputs")
    a, b = (standard(call, "DequantizeLinear", *rest[n : n + 3]) for n in (0, 3))
    return _quantised_like(call, where(condition, a, b), rest[0], *rest[6:])


@operators.add("com.microsoft.QEmbedLayerNormalization", 1)
def _embed_layer_norm(
    call: OnnxCall,
    ids: Tracer,
    segments: Tracer | None,
    *rest: Tracer | None,
    epsilon: float = 1e-12,
) -> list[Tracer]:
    """After the ids come three tables, gamma and beta; a mask; their scales; their zero points."""
    require(len(rest) == 16, f"it cannot have {len(rest) + 2} inputs")
    mask, triples = rest[5], list(zip(rest[:5], rest[6:11], rest[11:], strict=True))

    def real(codes: Tracer, n: int) -> Tracer:
        return standard(call, "DequantizeLinear", codes, *triples[n][1:])

    words, positions, kinds, gamma, beta = rest[:5]
    if not (words and positions and gamma and beta):
        raise IllTyped("it lacks a table, gamma or beta")
    rows = embedded_rows(ids, segments, None, [words, positions, kinds])
    y = normalised_sum(
        [real(x, n) for n, x in enumerate(rows)], real(gamma, 3), real(beta, 4), epsilon
    )[0]
    return [y, mask_lengths(ids, mask)]


@operators.add("com.microsoft.QGemm", 1)
def _gemm(
    call: OnnxCall,
    a: Tracer,
    a_scale: Tracer,
    a_zero: Tracer,
    b: Tracer,
    b_scale: Tracer,
    b_zero: Tracer,
    bias: Tracer | None = None,
    y_scale: Tracer | None = None,
    y_zero: Tracer | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tracer:
    a, b = (standard(call, "Transpose", x) if t else x for x, t in ((a, transA), (b, transB)))
    sums = standard(call, "MatMulInteger", a, b, a_zero, b_zero)
    y = (sums + bias if bias else sums).cast(DType.FLOAT32) * (a_scale * b_scale * alpha)
    return _quantised_like(call, y, a, y_scale, y_zero) if y_scale else y


@operators.add("com.microsoft.MatMulIntegerToFloat", 1)
def matmul_to_float(
    call: OnnxCall,
    a: Tracer,
    b: Tracer,
    a_scale: Tracer,
    b_scale: Tracer,
    a_zero: Tracer | None = None,
    b_zero: Tracer | None = None,
    bias: Tracer | None = None,
) -> Tracer:
    sums = standard(call, "MatMulInteger", a, b, a_zero, b_zero)
    scale = a_scale.widened() * b_scale.widened()
    return with_bias(sums.cast(scale.dtype) * scale, bias).cast(a_scale.dtype)


@operators.add("com.microsoft.DynamicQuantizeMatMul", 1)
def _dynamic_matmul(
    call: OnnxCall,
    a: Tracer,
    b: Tracer,
    b_scale: Tracer,
    b_zero: Tracer | None = None,
    bias: Tracer | None = None,
) -> Tracer:
    codes, scale, zero = _dynamically_quantised(call, a)
    return matmul_to_float(call, codes, b, scale, b_scale, zero, b_zero, bias)


@operators.add("com.microsoft.DynamicQuantizeLSTM", 1)
def _dynamic_lstm(
    call: OnnxCall,
    x: Tracer,
    w: Tracer,
    r: Tracer,
    bias: Tracer | None,
    lengths: Tracer | None,
    h: Tracer | None,
    c: Tracer | None,
    peepholes: Tracer | None,
    w_scale: Tracer,
    w_zero: Tracer,
    r_scale: Tracer,
    r_zero: Tracer,
    **attributes: Any,
) -> list[Tracer]:
    """The operands are rounded to 8 bits, and then multiplied as floats."""

    def rounded(x: Tracer) -> Tracer:
        return standard(call, "DequantizeLinear", *_dynamically_quantised(call, x))

    def recur(h: Tracer, weights: Tracer) -> Tracer:
        return matmul(rounded(h), weights)

    w, r = _layer_weights(w, w_scale, w_zero), _layer_weights(r, r_scale, r_zero)
    return lstm(call, rounded(x), w, r, bias, lengths, h, c, peepholes, recur=recur, **attributes)


def _layer_weights(codes: Tracer, scale: Tracer, zero: Tracer) -> Tracer:
    """They come transposed, with a scale for each direction, or for each of its units."""
    if codes.rank != 3:
        raise ShapeError(f"the weights {codes} should have 3 axes")
    scale, zero = (reshape(p, (codes.shape[0], 1, -1)).cast(DType.FLOAT32) for p in (scale, zero))
    return ((codes.cast(DType.FLOAT32) - zero) * scale).transpose([0, 2, 1])


def _dynamically_quantised(call: OnnxCall, x: Tracer) -> tuple[Tracer, Tracer, Tracer]:
    """Codes, a scale and a zero point that span the values of `x` and zero."""
    low = minimum(reduce(MINIMUM, x, range(x.rank)), 0).reshape(())
    high = maximum(reduce(MAXIMUM, x, range(x.rank)), 0).reshape(())
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero = standard(call, "QuantizeLinear", -low, scale)
    return standard(call, "QuantizeLinear", x, scale, zero), scale, zero
