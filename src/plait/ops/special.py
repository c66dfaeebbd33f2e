"""Special functions that NumPy lacks. The gamma functions are the C library's, a lane at a time."""

import math
from collections.abc import Callable

import numpy as np

from plait.ir.types import Array
from plait.ops.elementwise import Elementwise


def _special(name: str, function: Callable[[float], float], cost: int = 200) -> Elementwise:
    """`name` is C's. Whoever emits the op refuses what is outside its domain."""

    def one(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.inf

    def reference(x: Array) -> Array:
        return np.fromiter(map(one, x.ravel()), np.float64, x.size).reshape(x.shape)

    return Elementwise(name, 1, "f", reference, cost)


ERFC = _special("erfc", math.erfc, 60)
GAMMA = _special("tgamma", math.gamma)
LOG_GAMMA = _special("lgamma", math.lgamma)
