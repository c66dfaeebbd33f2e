"""Gives constants the layout that kernels assume."""

from collections.abc import Sequence

import numpy as np

from plait.ir.types import Array
from plait.runtime import aligned_empty
from plait.runtime.plan import ALIGNMENT


def as_weights(arrays: Sequence[Array]) -> tuple[Array, ...]:
    """Makes arrays C-ordered and aligned. The copies share one block, which gets huge pages."""
    offsets, end = {}, 0
    for position, array in enumerate(arrays):
        if not (array.flags.c_contiguous and array.dtype.isnative) or array.ctypes.data % ALIGNMENT:
            offsets[position] = end
            end += array.nbytes + -array.nbytes % ALIGNMENT
    block = aligned_empty(end, np.uint8)
    weights = list(arrays)
    for position, offset in offsets.items():
        array = arrays[position]
        weights[position] = np.ndarray(array.shape, array.dtype.name, block, offset)
        weights[position][...] = array
    return tuple(weights)
