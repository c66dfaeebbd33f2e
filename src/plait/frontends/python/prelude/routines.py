"""The parts of library functions that branch or loop on the data."""

from typing import Any

import numpy as np


def require_range(start: int, stop: int, width: int) -> None:
    if width <= 0:
        raise ValueError(f"empty range for randrange() ({start}, {stop}, {width})")


def real_if_possible(values: Any, *vectors: Any) -> Any:
    """The results of `np.linalg.eig` for a real matrix."""
    if np.all(values.imag == 0):
        return (values.real.copy(), *[x.real.copy() for x in vectors])
    return (values.copy(), *[x.copy() for x in vectors])


def matrix_power(a: Any, n: int) -> Any:
    square = np.array(a)
    if square.dtype.kind in "fc" and n < 0:
        square = np.linalg.inv(square)
    found, left, is_first = (
        np.zeros_like(square) + np.eye(square.shape[-1], dtype=square.dtype),
        abs(n),
        True,
    )
    while left > 0:
        if left % 2 == 1:
            found, is_first = square.copy() if is_first else found @ square, False
        left //= 2
        if left > 0:
            square = square @ square
    return found
