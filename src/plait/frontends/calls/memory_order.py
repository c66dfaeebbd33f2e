"""The memory order of an array: how its axes nest, whatever their lengths and gaps.

An array's **weights** are a number for each axis. They compare as the magnitudes of its strides
do, and are 0 along a broadcast. They are all that NumPy looks at to lay out a result.
"""

from collections.abc import Sequence
from typing import TypeAlias

from plait.ir.types import Array

Weights: TypeAlias = tuple[float, ...]
Order: TypeAlias = tuple[int, ...]
"""The axes, from the outermost in memory to the innermost."""


def common_order(operands: Sequence[Weights], ndim: int) -> Order:
    """The order in which a ufunc walks its operands. Where they disagree, C order wins.

    An operand has no say about an axis whose weight is 0, or that it lacks.
    """
    padded = [(0,) * (ndim - len(weights)) + weights for weights in operands]
    order: list[int] = []
    for axis in reversed(range(ndim)):
        place = 0
        for position, other in enumerate(order, 1):
            votes = [x[other] > x[axis] for x in padded if x[other] and x[axis]]
            if not all(votes):
                break
            place = position if votes else place
        order.insert(place, axis)
    return tuple(order)


def inverse(order: Order) -> Order:
    """The inverse permutation: each axis's position in `order`."""
    return tuple(map(order.index, range(len(order))))


def weights_of(array: Array) -> Weights:
    """An array's weights, as whole numbers.

    An axis of length 1 gets one that keeps the array in C or Fortran order.
    """
    if array.flags.c_contiguous:
        return tuple(range(array.ndim, 0, -1))
    if array.flags.f_contiguous:
        return tuple(range(1, array.ndim + 1))
    steps = tuple(abs(x) * (n > 1) for n, x in zip(array.shape, array.strides, strict=True))
    weights = [0] * array.ndim
    for weight, axis in enumerate(reversed(common_order([steps], array.ndim)), 1):
        tied = (x for x, step in zip(weights, steps, strict=True) if x and step == steps[axis])
        weights[axis] = next(tied, weight) if steps[axis] else weight * (array.shape[axis] == 1)
    return tuple(weights)
