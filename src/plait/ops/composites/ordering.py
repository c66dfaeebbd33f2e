"""Composites that sort and search. NaN follows every number, as in NumPy."""

import numpy as np

from plait.ir.assumptions import ShapeError
from plait.ir.sizes import Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.indexing import take_along
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import move_axis
from plait.ops.composites.tracer import Tracer, elementwise, where
from plait.ops.ordering import SearchSorted, Sort

_POSITION_BITS = 32


def sort(x: Tracer, axis: int) -> Tracer:
    """The two zeros may come in any order, and a NaN may lose its sign."""
    if x.composer.open_gradients:  # which cannot follow an element into a key and back
        return take_along(x, argsort(x, axis), axis)
    if x.dtype is DType.FLOAT64:  # which more processors order in one instruction than int64
        numbers = reduce_sum(x.equals(x).cast(DType.INT64), [axis])
        ordered = _least(where(x.is_nan(), np.inf, x), axis, Sort(x.shape[axis]))
        return where(x.composer.iota(x.shape[axis]).along(axis, x.rank) < numbers, ordered, np.nan)
    wide = x.widened()
    keys = _least(_keys(wide), axis, Sort(x.shape[axis]))
    if wide.dtype.is_float:
        return _by_magnitude(keys).bitcast(wide.dtype).cast(x.dtype)
    return (_sign_flipped(keys) if _is_offset(x.dtype) else keys).cast(x.dtype)


def argsort(x: Tracer, axis: int) -> Tracer:
    """Equal elements keep their order."""
    return _positions(_keys(_canonical(x)), axis, x.shape[axis])


def top_k(x: Tracer, axis: int, count: Size, largest: bool = True) -> tuple[Tracer, Tracer]:
    """The values and their positions, best first. Equal elements keep their order."""
    if not (x.assumptions.assume(count) and x.assumptions.assume(x.shape[axis] - count)):
        raise ShapeError(
            f"cannot take {x.assumptions.show([count])} elements from axis {axis} of {x}"
        )
    positions = leading(x, axis, count, largest)
    return take_along(x, positions, axis), positions


def leading(x: Tracer, axis: int, count: Size, largest: bool = True) -> Tracer:
    """The positions of `top_k`, for a caller who knows that the axis has `count` elements."""
    keys = _keys(_canonical(x))
    return _positions(~keys if largest else keys, axis, count)


def search_sorted(ordered: Tracer, values: Tracer, right: bool = False) -> Tracer:
    flat = values.widened().reshape((product(values.shape),))
    return ordered.widened().apply(SearchSorted(right), flat).reshape(values.shape)


def _positions(keys: Tracer, axis: int, count: Size) -> Tracer:
    length = keys.shape[axis]
    if keys.dtype is DType.INT64 or not keys.assumptions.assume(2**_POSITION_BITS - length):
        return _least(keys.cast(DType.INT64), axis, Sort(count, positions=True))
    # With its position in its low half, a key needs nothing carried beside it.
    places = keys.composer.iota(length).along(axis, keys.rank)
    packed = elementwise(ew.SHIFT_LEFT, keys.cast(DType.INT64), _POSITION_BITS) | places
    return elementwise(ew.AND, _least(packed, axis, Sort(count)), 2**_POSITION_BITS - 1)


def _least(keys: Tracer, axis: int, op: Sort) -> Tracer:
    last = keys.rank - 1
    *outer, length = (rows := move_axis(keys, axis, last)).shape
    least = rows.reshape((product(outer), length)).apply(op)
    return move_axis(least.reshape((*outer, op.count)), last, axis)


def _canonical(x: Tracer) -> Tracer:
    """Elements that count as equal get the same bits."""
    x = x.widened()
    return where(x.is_nan(), np.nan, where(x.equals(0), 0, x)) if x.dtype.is_float else x


def _keys(x: Tracer) -> Tracer:
    """Signed integers that are in the same order."""
    dtype = DType.INT64 if x.dtype.bytes == 8 else DType.INT32
    if x.dtype.is_float:
        return _by_magnitude(where(x.is_nan(), abs(x), x).bitcast(dtype))
    return _sign_flipped(x.cast(dtype)) if _is_offset(x.dtype) else x.cast(dtype)


def _is_offset(dtype: DType) -> bool:
    return dtype in (DType.UINT32, DType.UINT64)


def _sign_flipped(x: Tracer) -> Tracer:
    return elementwise(ew.XOR, x, np.iinfo(x.dtype.numpy).min)


def _by_magnitude(bits: Tracer) -> Tracer:
    """Between a sign with a magnitude and two's complement, either way."""
    return where(bits < 0, elementwise(ew.XOR, bits, np.iinfo(bits.dtype.numpy).max), bits)
