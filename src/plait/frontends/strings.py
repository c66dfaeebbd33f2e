"""Tensors of strings, in the form that a plan holds. This module imports nothing heavy.

Each string is a last axis of UTF-8 bytes, padded with a byte that UTF-8 never uses.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

STRING = np.dtype(str)
"""The dtype that a `TensorSpec` gives for strings. The arrays themselves hold objects."""

PADDING = 0xFF
_PADDING = bytes([PADDING])


def encode_strings(strings: NDArray[Any]) -> NDArray[np.uint8]:
    """Raises ValueError for an element that is not text."""
    items = [
        item.decode() if isinstance(item, bytes) else item for item in strings.ravel().tolist()
    ]
    for item in items:
        if not isinstance(item, str):
            raise ValueError(f"{item!r} is not a string")
    codes = [item.encode() for item in items]
    width = max([1, *map(len, codes)])
    joined = bytearray().join(code.ljust(width, _PADDING) for code in codes)
    return np.frombuffer(joined, np.uint8).reshape((*strings.shape, width))


def decode_strings(codes: NDArray[np.uint8]) -> NDArray[Any]:
    if codes.shape[:-1] == (1,):  # the label of one sample, for which NumPy's overhead matters
        return np.array([codes.tobytes().rstrip(_PADDING).decode()], object)
    rows = np.ascontiguousarray(codes).view(f"V{codes.shape[-1]}").ravel().tolist()
    strings = {row: row.rstrip(_PADDING).decode() for row in set(rows)}  # labels repeat
    return np.array([strings[row] for row in rows], object).reshape(codes.shape[:-1])
