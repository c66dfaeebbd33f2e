"""What it means for two systems to agree on a model's outputs."""

import numpy as np

from benchmarks.systems import Arrays

TOLERANCE = 1e-4


def relative_error(actual: Arrays, expected: Arrays) -> float:
    """The worst output's largest error, over that output's largest expected magnitude.

    Infinite if names, shapes or dtypes differ, or if a value is not finite.
    """
    actual, expected = ({k: np.asarray(x) for k, x in each.items()} for each in (actual, expected))
    if _layout(actual) != _layout(expected):
        return np.inf
    errors = [
        np.abs(actual[name].astype(np.float64) - array).max() / np.abs(array).max()
        for name, array in expected.items()
    ]
    return float(max(errors)) if np.isfinite(errors).all() else np.inf


def _layout(arrays: Arrays) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    return {name: (array.shape, array.dtype) for name, array in arrays.items()}
