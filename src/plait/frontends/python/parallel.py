"""`prange`, and the names of Numba's that programs for it use. Numba is never imported."""

import sys
from typing import SupportsIndex

import numpy as np


class prange:
    """`range`, with the promise that no trip of the loop depends on another.

    In a jitted function that lets threads share a loop whose indices come from data, and lets a
    float sum be taken in another order. Anywhere else it is `range`.
    """

    def __new__(cls, *ends: SupportsIndex) -> range:  # type: ignore[misc]
        return range(*ends)


def is_prange(function: object) -> bool:
    numba = sys.modules.get("numba")
    return function is prange or (
        numba is not None and function is vars(numba).get("prange", prange)
    )


def numpy_type_of(value: object) -> type | None:
    """NumPy's counterpart of one of Numba's scalar types, such as `numba.float32`."""
    kind = type(value)
    if kind.__module__.startswith("numba.core.types.") and kind.__name__ in _SCALAR_CLASSES:
        return np.dtype(str(vars(value)["name"])).type
    return None


_SCALAR_CLASSES = ("Boolean", "Integer", "Float", "Complex")
