"""Lowers an int32 matmul or convolution to int8 or int16, where its operands provably fit.

    matmul(int32(x) - zero, w)    becomes    matmul(x, int8(w)) - zero * sum(w)

Quantised models are made of these. The weight must be constant. Sums are exact modulo 2**32 either
way, so no result changes.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from plait.ir.builder import Builder
from plait.ir.graph import Node, Value
from plait.ir.sizes import Size
from plait.ir.types import Array, DType
from plait.kernels.machine import Machine
from plait.ops.assembling import Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import ADD, MULTIPLY, SUBTRACT, Cast
from plait.ops.sources import Constant, constant_of
from plait.ops.views import Broadcast, Reshape, View
from plait.transforms.constants import uniform
from plait.transforms.integer_products import spread

_DEEPEST = 6


def narrow_contraction(
    machine: Machine, b: Builder, node: Node, inputs: tuple[Value, ...]
) -> Value | None:
    op = node.op
    if not isinstance(op, MatMul | Conv) or op.widens or node.output.dtype is not DType.INT32:
        return None
    x, weight = inputs[0], constant_of(inputs[1])
    if weight is None or weight.size == 0:
        return None
    is_first = isinstance(op, Conv) and not op.channels_last
    depth, columns = weight.shape[1 if is_first else -2], weight.shape[0 if is_first else -1]
    groups = op.groups if isinstance(op, Conv) else 1
    least, most = weight.min(), weight.max()
    if groups > 1 and (depth, columns) == (1, groups):  # depthwise: lanes are widened, and no dots
        return _on_bytes(b, op, x, weight, DType.UINT8) if least >= -128 and most < 128 else None

    def in_words(parts: int) -> Array | None:
        """The weight with a depth of whole words. Groups leave no room for that."""
        if groups > 1:
            return None if depth % parts else weight
        return np.pad(weight, _at(weight.ndim, 1 if is_first else -2, -depth % parts))

    is_small = -machine.dot_limit <= least and most <= min(machine.dot_limit, 127)
    if machine.dot_bytes and is_small and (padded := in_words(4)) is not None:
        result = _on_bytes(b, op, x, padded, machine.dot_bytes)
        if result:
            return result
    if all(_fits(value, DType.INT16) for value in inputs) and (padded := in_words(2)) is not None:
        x, zero = b.emit(Cast(DType.INT16), x), b.emit(Constant(np.zeros((), np.int16)))
        op, x = _with_room(b, op, x, padded, zero)
        return b.emit(replace(op, widens=True), x, b.emit(Constant(padded.astype(np.int16))))
    return None


def _at(rank: int, axis: int, after: int) -> list[tuple[int, int]]:
    return [(0, after if n == axis % rank else 0) for n in range(rank)]


def _with_room(
    b: Builder, op: MatMul | Conv, x: Value, weight: Array, fill: Value
) -> tuple[MatMul | Conv, Value]:
    """Pads the depth of `x` to that of `weight`. A convolution itself pads only with zeros."""
    is_first = isinstance(op, Conv) and not op.channels_last
    axis, groups = 1 if is_first else -1, op.groups if isinstance(op, Conv) else 1
    excess = weight.shape[1 if is_first else -2] * groups - cast(int, x.shape[axis])
    amounts: list[tuple[Size, Size]] = [*_at(x.rank, axis, excess)]
    if isinstance(op, Conv) and (excess or uniform(fill) != 0):
        amounts[1 + is_first : x.rank - 1 + is_first] = op.padding
        op = replace(op, padding=((0, 0),) * len(op.padding))
    is_padded = any(pair != (0, 0) for pair in amounts)
    return op, b.emit(Pad(tuple(amounts)), x, fill) if is_padded else x


def _on_bytes(b: Builder, op: MatMul | Conv, x: Value, weight: Array, dtype: DType) -> Value | None:
    """The int8 form, if `x` is 8-bit values less one zero point. Padding gets the zero point."""
    zero = b.emit(Constant(np.zeros((), np.int32)))
    if x.node and x.op == SUBTRACT:
        x, zero = x.node.inputs
        zero = zero.node.inputs[0] if zero.node and isinstance(zero.op, Broadcast) else zero
    low, high = _range(x, _DEEPEST)
    if not _is_unpadded(op):
        low, high = min(low, _range(zero, _DEEPEST)[0]), max(high, _range(zero, _DEEPEST)[1])
    if zero.type.elements != 1 or high - low > 255:
        return None
    shift = np.array(np.iinfo(dtype.numpy).min - low, np.int32)
    if (known := uniform(zero)) is None:
        offset = b.emit(ADD, b.emit(Reshape(()), zero), b.emit(Constant(shift)))
        fill = b.emit(Cast(dtype), offset)
    else:
        offset = b.emit(Constant(total := np.asarray(known + shift)))
        fill = b.emit(Constant(total.astype(dtype.numpy)))
    x = b.emit(Cast(dtype), b.emit(ADD, x, spread(b, b.emit(Constant(shift)), x)))
    op, x = _with_room(b, op, x, weight, fill)
    sums = b.emit(replace(op, widens=True), x, b.emit(Constant(weight.astype(np.int8))))
    totals = b.emit(Constant(_column_sums(op, weight, sums.rank)))
    excess = b.emit(MULTIPLY, totals, spread(b, offset, totals))
    return b.emit(SUBTRACT, sums, b.emit(Broadcast(sums.shape), excess))


def as_signed_bytes(b: Builder, x: Value) -> tuple[Value, Value] | None:
    """An int8 tensor and an int8 scalar whose difference is `x`, if there provably are such."""
    zero = b.emit(Constant(np.zeros((), x.dtype.numpy)))
    if x.node and x.op == SUBTRACT and x.dtype is DType.INT32:
        x, zero = x.node.inputs
        zero = zero.node.inputs[0] if zero.node and isinstance(zero.op, Broadcast) else zero
    if not x.dtype.is_integer or zero.type.elements != 1:
        return None
    lows, highs = zip(*(_range(value, _DEEPEST) for value in (x, zero)), strict=True)
    if max(highs) - min(lows) > 255:
        return None
    shift = 0 if min(lows) >= -128 and max(highs) < 128 else -128 - min(lows)

    def shifted(value: Value) -> Value:
        if (array := constant_of(value)) is not None:
            return b.emit(Constant(np.asarray(array.astype(np.int64) + shift, np.int8)))
        amount = b.emit(Constant(np.full((1,) * value.rank, shift % 256, np.uint8)))
        wrapped = b.emit(Cast(DType.UINT8), value), b.emit(Broadcast(value.shape), amount)
        return b.emit(Cast(DType.INT8), b.emit(ADD, *wrapped))

    known = uniform(zero)
    zero = b.emit(Reshape(()), zero) if known is None else b.emit(Constant(known))
    return shifted(x), shifted(zero)


def _is_unpadded(op: MatMul | Conv) -> bool:
    return isinstance(op, MatMul) or all(amounts == (0, 0) for amounts in op.padding)


def _column_sums(op: MatMul | Conv, weight: Array, rank: int) -> Array:
    """The weight's sums along the depth, reshaped to the output's rank."""
    if isinstance(op, MatMul):
        sums = weight.sum(-2, np.int32, keepdims=True)
        return np.asarray(sums).reshape((1,) * (rank - weight.ndim) + sums.shape)
    out, channel = (-1, -1) if op.channels_last else (0, 1)
    sums = np.moveaxis(weight, out, 0).sum(tuple(range(1, rank)), np.int32, keepdims=True)
    return np.asarray(np.moveaxis(sums, 0, channel))


def _fits(value: Value, dtype: DType) -> bool:
    (low, high), limits = _range(value, _DEEPEST), np.iinfo(dtype.numpy)
    return limits.min <= low and high <= limits.max


def _range(value: Value, depth: int) -> tuple[int, int]:
    """Bounds on the elements of an integer tensor, from at most `depth` ops before it."""
    limits = np.iinfo(value.dtype.numpy)
    low, high = limits.min, limits.max
    op, inputs = value.op, value.node.inputs if value.node else ()
    if isinstance(op, Constant) and op.array.size:
        low, high = int(op.array.min()), int(op.array.max())
    elif depth and isinstance(op, View | Cast) and inputs[0].dtype.is_integer:
        low, high = _range(inputs[0], depth - 1)
    elif depth and op == SUBTRACT:
        left, right = (_range(operand, depth - 1) for operand in inputs)
        low, high = left[0] - right[1], left[1] - right[0]
    return (low, high) if limits.min <= low and high <= limits.max else (limits.min, limits.max)
