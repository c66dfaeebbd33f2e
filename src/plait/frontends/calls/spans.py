"""Spans: how strided or overlapping arrays are passed, to be written or viewed in place.

The plan gets the span of memory that covers them all, as one flat array. Each length, stride and
offset is passed as the length of an empty array bool[0, n], a ruler. So they are sizes like any
other: specialised on at first, and symbolic once they have changed.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from plait.frontends.calls.memory_order import weights_of
from plait.ir.sizes import Size
from plait.ir.types import Array, Shape


class Axis(NamedTuple):
    """An axis's stride pattern, which decides whether a reshape is a view. It is guarded."""

    is_single: bool  # its length is 1
    sign: int  # of its stride
    is_adjacent: bool  # its stride is one element
    follows: int | None  # its stride is the whole extent of this other axis


def overlapping(arrays: Sequence[Array]) -> list[list[int]]:
    """The arrays' positions, in the smallest groups whose byte ranges are disjoint."""
    groups = [[n] for n, array in enumerate(arrays) if not array.size]
    extents = sorted((*byte_bounds(array), n) for n, array in enumerate(arrays) if array.size)
    end = 0
    for low, high, n in extents:
        if low >= end:
            groups.append([])
        groups[-1].append(n)
        end = max(end, high)
    return [sorted(group) for group in groups]


def is_regular(arrays: Sequence[Array]) -> bool:
    """Whether the elements of all are elements of one flat array."""
    first = arrays[0]
    steps = (n for x in arrays for n in (*_strides(x), x.ctypes.data - first.ctypes.data))
    return all(x.dtype == first.dtype for x in arrays) and not any(
        n % first.itemsize for n in steps
    )


def pattern(array: Array) -> tuple[Axis, ...]:
    steps = [abs(stride) // array.itemsize for stride in _strides(array)]
    follows = {step * array.shape[axis]: axis for axis, step in enumerate(steps) if step}
    axes = zip(array.shape, _strides(array), steps, strict=True)
    return tuple(
        Axis(length == 1, int(np.sign(stride)), step == 1, follows.get(step))
        for length, stride, step in axes
    )


def traits(array: Array) -> Hashable:
    return pattern(array), weights_of(array), array.flags.writeable


def window(axes: Sequence[Axis], measured: Sequence[Size]) -> tuple[Shape, Size, Shape]:
    """The shape, the offset and the strides, as sizes that express all that the pattern says."""
    shape = tuple(1 if axis.is_single else measured[n] for n, axis in enumerate(axes))

    def step(n: int) -> Size:
        if (inner := axes[n].follows) is not None:
            return step(inner) * shape[inner]
        return 1 if axes[n].is_adjacent else measured[len(axes) + n]

    return shape, measured[-1], tuple(step(n) * axis.sign for n, axis in enumerate(axes))


def flat(*arrays: Array) -> Array:
    """The span that covers overlapping arrays, as one flat array."""
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    anchor = max(arrays, key=lambda array: array.flags.writeable)
    start = as_strided(anchor, (2,), (min(lows) - anchor.ctypes.data,))[1:]
    return as_strided(start, ((max(highs) - min(lows)) // anchor.itemsize,), (anchor.itemsize,))


def measures(array: Array, span: Array) -> tuple[int, ...]:
    """The shape, the magnitudes of the strides, and the offset."""
    steps = (*map(abs, _strides(array)), array.ctypes.data - span.ctypes.data)
    return (*array.shape, *(step // array.itemsize for step in steps))


def arrange(expected: Sequence[Hashable], *arrays: Array) -> tuple[Any, ...] | None:
    """The span and a ruler for each measure, if the arrays overlap with the `expected` traits."""
    if len(overlapping(arrays)) > 1 or not arrays[0].size or not is_regular(arrays):
        return None
    if list(map(traits, arrays)) != list(expected):
        return None
    span = flat(*arrays)
    return (span, *(np.empty((0, n), np.bool) for array in arrays for n in measures(array, span)))


def _strides(array: Array) -> list[int]:
    """The stride of an axis of length 1 is arbitrary."""
    return [step if size > 1 else 0 for size, step in zip(array.shape, array.strides, strict=True)]
