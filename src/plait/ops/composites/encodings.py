"""Casts to and from the narrow dtypes, which kernels only move: 8 bits or fewer, in a byte each."""

from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.indexing import take
from plait.ops.composites.tracer import Tracer, clip, elementwise, maximum, minimum, where

NARROW_INTEGERS = (DType.INT2, DType.INT4, DType.UINT2, DType.UINT4)


class Rounding(Enum):
    """How to round to a power of two: the share of a binade that is added before truncating."""

    DOWN = 0.0
    NEAREST = 0.5
    UP = 1.0


def convert(
    x: Tracer, dtype: DType, saturate: bool = False, rounding: Rounding = Rounding.UP
) -> Tracer:
    """A cast between any dtypes. With `saturate`, a narrow float overflows to its largest value."""
    if dtype is x.dtype:
        return x
    x = decoded(x)
    if not dtype.is_narrow:
        return x.cast(dtype)
    if dtype in NARROW_INTEGERS:
        whole = x.cast(DType.INT32) if x.dtype.is_float else x
        codes = elementwise(ew.AND, whole.cast(DType.UINT8), 2 ** limits(dtype).bits - 1)
    else:
        x = x.widened() if x.dtype.is_float else x.cast(DType.FLOAT64)
        is_exponent = dtype is DType.FLOAT8_E8M0FNU
        codes = _exponents(x, saturate, rounding) if is_exponent else _floats(x, dtype, saturate)
    return codes.cast(DType.UINT8).bitcast(dtype)


def decoded(x: Tracer) -> Tracer:
    """In a dtype that has arithmetic, and that holds every value."""
    if not x.dtype.is_narrow:
        return x
    if x.dtype in NARROW_INTEGERS:
        spare, is_signed = 8 - limits(x.dtype).bits, limits(x.dtype).min < 0
        raised = elementwise(
            ew.SHIFT_LEFT, x.bitcast(DType.INT8 if is_signed else DType.UINT8), spare
        )
        return elementwise(ew.SHIFT_RIGHT, raised, spare)
    table = np.arange(256, dtype=np.uint8).view(x.dtype.numpy).astype(np.float32)
    return take(x.composer.constant(table), x.bitcast(DType.UINT8), 0)


def limits(dtype: DType) -> Any:
    """NumPy's `iinfo` or `finfo`."""
    is_whole = dtype.is_integer or dtype in NARROW_INTEGERS
    return (ml_dtypes.iinfo if is_whole else ml_dtypes.finfo)(dtype.numpy)


def _floats(x: Tracer, dtype: DType, saturate: bool) -> Tracer:
    """Codes rise with the magnitude, so one is a count of binades and of steps into the next."""
    narrow, wide, bits = limits(dtype), limits(x.dtype), _bits(x)

    def code(value: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(value, np.float32).astype(dtype.numpy).view(np.uint8))

    magnitude = minimum(abs(x), 4 * float(narrow.max))
    bias = wide.maxexp - 1
    exponent = maximum(_shifted(_bits(magnitude), -wide.nmant) - bias, narrow.minexp)
    per_step = _shifted(bias + narrow.nmant - exponent, wide.nmant).bitcast(x.dtype)
    steps = (magnitude * per_step).apply(ew.ROUND).cast(bits.dtype)
    codes = _shifted(exponent - narrow.minexp, narrow.nmant) + steps
    largest, sign = code(narrow.max), 1 << narrow.bits - 1
    codes = where(codes > largest, largest if saturate else code(np.inf), codes)
    is_negative = (bits < 0) if code(-0.0) else (bits < 0) & (codes > 0)
    codes = where(is_negative, elementwise(ew.OR, codes, sign), codes)
    return where(x.is_nan(), code(np.nan), codes)


def _exponents(x: Tracer, saturate: bool, rounding: Rounding) -> Tracer:
    """The powers of two from 2**-127, and then NaN."""
    bits = _bits(abs(x.cast(DType.FLOAT64)))  # in which none of them is subnormal
    added = min(int(rounding.value * 2**52), 2**52 - 1)
    codes = _shifted(bits + added, -52) - (1023 - 127)
    if saturate:
        return where(x.is_nan(), 255, clip(codes, 0, 254))
    return where((codes < 0) | (codes > 254), 255, codes)


def _bits(x: Tracer) -> Tracer:
    return x.bitcast(DType.INT64 if x.dtype is DType.FLOAT64 else DType.INT32)


def _shifted(x: Tracer, left: int) -> Tracer:
    return elementwise(ew.SHIFT_LEFT if left > 0 else ew.SHIFT_RIGHT, x, abs(left))
