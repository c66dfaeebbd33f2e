"""Linear quantisation. Products of quantised tensors are summed in int32, without saturation."""

from typing import Any

from plait.frontends.onnx.operators.windows import conv
from plait.frontends.onnx.registry import Operators, dtype_of
from plait.ir.graph import require
from plait.ir.sizes import ceil_divide, product
from plait.ir.types import DType
from plait.ops.composites.encodings import NARROW_INTEGERS, convert, decoded, limits
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import narrow, repeat_elements, replaced
from plait.ops.composites.tracer import Tracer, clip
from plait.ops.elementwise import ROUND

operators = Operators()


def _spread(parameter: Tracer, x: Tracer, axis: int, block_size: int = 0) -> Tracer:
    """A scale or zero point of the whole tensor, of each index of `axis`, or of each block."""
    if product(parameter.shape) == 1:
        return parameter.reshape(())
    axis = x.axis(axis)
    if block_size <= 0:
        return parameter.along(axis, x.rank) if parameter.rank == 1 else parameter
    blocks = parameter.conform(replaced(x.shape, axis, ceil_divide(x.shape[axis], block_size)))
    return narrow(repeat_elements(blocks, axis, block_size), axis, 0, x.shape[axis])


def _centred(x: Tracer, zero: Tracer | None, axis: int, block_size: int = 0) -> Tracer:
    dtype = DType.FLOAT32 if decoded(x).dtype.is_float else DType.INT32
    wide = convert(x, dtype)
    return wide - convert(_spread(zero, x, axis, block_size), dtype) if zero else wide


def _rounded(x: Tracer, zero: Tracer | None, dtype: DType, saturate: bool = True) -> Tracer:
    is_whole = dtype.is_integer or dtype in NARROW_INTEGERS
    require(is_whole or dtype.is_narrow, f"cannot quantise to {dtype}")
    x = (x.apply(ROUND) if is_whole else x).widened()
    x = x + convert(zero, x.dtype) if zero else x
    return convert(
        clip(x, limits(dtype).min, limits(dtype).max) if is_whole else x, dtype, saturate
    )


@operators.add("QuantizeLinear", 10)
def _quantize(
    x: Tracer,
    scale: Tracer,
    zero: Tracer | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tracer:
    dtype = dtype_of(output_dtype) if output_dtype else zero.dtype if zero else DType.UINT8
    working = dtype_of(precision) if precision else decoded(scale).dtype
    working = working if working.is_float else DType.FLOAT64
    quotient = x.cast(working) / convert(_spread(scale, x, axis, block_size), working)
    return _rounded(quotient, zero and _spread(zero, x, axis, block_size), dtype, bool(saturate))


@operators.add("DequantizeLinear", 10)
def _dequantize(
    x: Tracer,
    scale: Tracer,
    zero: Tracer | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tracer:
    factor = _spread(decoded(scale), x, axis, block_size).widened()
    y = _centred(x, zero, axis, block_size).cast(factor.dtype) * factor
    return y.cast(dtype_of(output_dtype) if output_dtype else decoded(scale).dtype)


@operators.add("MatMulInteger", 10)
def _matmul_integer(
    a: Tracer, b: Tracer, a_zero: Tracer | None = None, b_zero: Tracer | None = None
) -> Tracer:
    return matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@operators.add("QLinearMatMul", 10)
def _qlinear_matmul(
    a: Tracer,
    a_scale: Tracer,
    a_zero: Tracer,
    b: Tracer,
    b_scale: Tracer,
    b_zero: Tracer,
    y_scale: Tracer,
    y_zero: Tracer,
) -> Tracer:
    sums = _matmul_integer(a, b, a_zero, b_zero)
    scale = _spread(a_scale, sums, -2).widened() * _spread(b_scale, sums, -1).widened()
    return _requantised(sums, scale, y_scale, y_zero)


@operators.add("ConvInteger", 10)
def _conv_integer(
    x: Tracer,
    w: Tracer,
    x_zero: Tracer | None = None,
    w_zero: Tracer | None = None,
    **attributes: Any,
) -> Tracer:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), **attributes)


@operators.add("QLinearConv", 10)
def _qlinear_conv(
    x: Tracer,
    x_scale: Tracer,
    x_zero: Tracer,
    w: Tracer,
    w_scale: Tracer,
    w_zero: Tracer,
    y_scale: Tracer,
    y_zero: Tracer,
    bias: Tracer | None = None,
    **attributes: Any,
) -> Tracer:
    sums = conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), bias, **attributes)
    return _requantised(sums, x_scale * _spread(w_scale, sums, 1), y_scale, y_zero)


def _requantised(sums: Tracer, scale: Tracer, y_scale: Tracer, y_zero: Tracer) -> Tracer:
    factor = scale / _spread(y_scale, sums, -2).widened()
    return _rounded(sums.cast(factor.dtype) * factor, _spread(y_zero, sums, -2), y_zero.dtype)
