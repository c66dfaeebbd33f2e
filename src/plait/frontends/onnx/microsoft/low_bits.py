"""Weights of a few bits each, quantised in blocks. They stay packed, and are expanded on use."""

import numpy as np

from plait.errors import CompileError
from plait.frontends.onnx.microsoft.definitions import refuse_given
from plait.frontends.onnx.microsoft.fused import with_bias
from plait.frontends.onnx.registry import OnnxCall, Operators
from plait.ir.graph import require
from plait.ir.sizes import Size, ceil_divide
from plait.ir.types import Array, DType
from plait.ops.composites.encodings import decoded
from plait.ops.composites.indexing import take
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import (
    flip,
    narrow,
    pad,
    repeat_elements,
    replaced,
    reshape,
    split,
)
from plait.ops.composites.tracer import Tracer, elementwise, where
from plait.ops.elementwise import SHIFT_RIGHT
from plait.ops.sources import constant_of
from plait.ops.weights import Dequantise

operators = Operators()

_INT8 = 4
"""The `accuracy_level` at which the other operand may be rounded to bytes."""

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = [
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
]
_CODE_BOOKS = [[*_FP4, *-_FP4], _NF4]
"""What bitsandbytes' codes stand for, by `quant_type`: 4-bit floats, or quantiles of a normal."""


@operators.add("com.microsoft.MatMulNBits", 1)
def _matmul_n_bits(
    call: OnnxCall,
    x: Tracer,
    packed: Tracer,
    scales: Tracer,
    zeros: Tracer | None = None,
    groups: Tracer | None = None,
    bias: Tracer | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # it allows less precision than float32, and demands none
    weight_prepacked: int = 0,
) -> Tracer:
    refuse_given(weight_prepacked=weight_prepacked)
    _require_blocks(packed, bits, block_size)
    blocks = ceil_divide(K, block_size)
    rows = reshape(packed, (N, blocks * block_size * bits // 8))
    scale = reshape(scales, (N, blocks)).widened()
    zero = _zero_points(zeros, (N, blocks), bits) if zeros else scale.like(1 << bits - 1)
    zero = zero.cast(scale.dtype).broadcast(scale.shape)
    wide = x.conform((*x.shape[:-1], K)).widened()
    is_constant = all(
        constant_of(t.value) is not None for t in filter(None, (packed, scales, zeros))
    )
    if is_constant and N * K > 0 and not groups and wide.dtype is scale.dtype is DType.FLOAT32:
        wide = pad(wide, [*[(0, 0)] * (x.rank - 1), (0, -K % block_size)], 0)
        parts = _for_kernels(call.array(rows), bits), call.array(zero), call.array(scale)
        first, *others = map(call.composer.constant, parts)
        op = Dequantise(block_size, accuracy_level == _INT8, max(bits, 4))
        y = matmul(wide, first.apply(op, *others))
    else:
        codes = narrow(_unpacked(rows, bits), 1, 0, K).cast(scale.dtype)
        zero, scale = (
            take(t, _unpadded(groups, 0, K), 1) if groups else _spread(t, 1, block_size, K)
            for t in (zero, scale)
        )
        y = matmul(wide, ((codes - zero) * scale).transpose([1, 0]))
    return with_bias(y, bias).cast(x.dtype)


def _for_kernels(codes: Array, bits: int) -> Array:
    """Codes of 2 bits become int4."""
    if bits != 2:
        return codes
    halves = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)
    return np.asarray(halves & 3 | halves >> 2 << 4)


@operators.add("com.microsoft.MatMulBnb4", 1)
def _matmul_bnb4(
    x: Tracer,
    packed: Tracer,
    largest: Tracer,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tracer:
    """Blocks run on from row to row, and the first code of a byte is in its high half."""
    _require_blocks(packed, 4, block_size)
    require(quant_type in (0, 1), f"quant_type cannot be {quant_type}")
    require(min(K, N) >= 0, "K and N cannot be negative")
    halves = flip(_unpacked(reshape(packed, (-1, 1)), 4), 1)
    codes = _unpadded(reshape(halves, (-1,)), 0, N * K)
    scale = _spread(reshape(largest, (-1,)).widened(), 0, block_size, N * K)
    book = x.composer.constant(_CODE_BOOKS[quant_type], scale.dtype)
    weights = (take(book, codes, 0) * scale).reshape((N, K))
    return matmul(x.widened(), weights.transpose([1, 0]) if transB else weights).cast(x.dtype)


@operators.add("com.microsoft.GatherBlockQuantized", 1)
def _gather_block_quantized(
    data: Tracer,
    indices: Tracer,
    scales: Tracer,
    zeros: Tracer | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tracer:
    """An index out of range gives zeros."""
    axis, quantised = data.axis(gather_axis), data.axis(quantize_axis)
    refuse_given(**{"gathering along the quantised axis": axis == quantised})
    is_packed = data.dtype is DType.UINT8
    if is_packed:
        _require_blocks(data, bits, block_size)
    indices, count = indices.cast(DType.INT64), data.shape[axis]
    is_inside = (indices < count) & (indices >= -count)
    safe = where(is_inside, indices, 0)
    quantised += (indices.rank - 1) * (quantised > axis)

    def gathered(x: Tracer) -> Tracer:
        rows = take(x.conform(replaced(x.shape, axis, count)), safe, axis)
        return _unpacked(rows, bits) if x.dtype is DType.UINT8 else decoded(rows)

    codes, scale = gathered(data), gathered(scales).widened()
    zero = scale.like(1 << bits - 1 if is_packed else 0)
    if zeros:
        zero = _unpadded(gathered(zeros), scale.rank - 1, scale.shape[-1]).cast(scale.dtype)
    length = codes.shape[quantised]
    zero, scale = (
        _spread(t, quantised, block_size, length) for t in (zero.broadcast(scale.shape), scale)
    )
    y = (codes.cast(scale.dtype) - zero) * scale
    return where(is_inside.along(axis, y.rank), y, 0).cast(scales.dtype)


def _unpadded(x: Tracer, axis: int, length: Size) -> Tracer:
    """Without what pads an axis to whole bytes or blocks."""
    return split(x, x.axis(axis), [length, x.shape[axis] - length])[0]


def _require_blocks(packed: Tracer, bits: int, block_size: int) -> None:
    require(packed.dtype is DType.UINT8, f"its weights are {packed}, and not bytes")
    require(block_size >= 16 and block_size.bit_count() == 1, f"a block cannot have {block_size}")
    if bits not in (2, 4, 8):
        raise CompileError(f"weights of {bits} bits are not supported")


def _spread(x: Tracer, axis: int, block_size: int, length: Size) -> Tracer:
    """What each block has, for each of its elements."""
    return _unpadded(repeat_elements(x, axis, block_size), axis, length)


def _unpacked(x: Tracer, bits: int) -> Tracer:
    """Each byte along the last axis becomes its fields, from the lowest bits up."""
    shifts = x.composer.constant(range(0, 8, bits), x.dtype)
    fields = elementwise(SHIFT_RIGHT, x.reshape((*x.shape, 1)), shifts) & x.like((1 << bits) - 1)
    return fields.reshape((*x.shape[:-1], x.shape[-1] * (8 // bits)))


def _zero_points(zeros: Tracer, shape: tuple[Size, Size], bits: int) -> Tracer:
    """They are floats, or packed as the weights are, with each row padded to whole bytes."""
    if zeros.dtype is not DType.UINT8:
        return reshape(zeros, shape)
    rows = reshape(zeros, (shape[0], ceil_divide(shape[1] * bits, 8)))
    return narrow(_unpacked(rows, bits), 1, 0, shape[1])
