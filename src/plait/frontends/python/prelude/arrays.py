"""NumPy's functions that call back."""

from typing import Any

import numpy as np


def along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    moved = np.moveaxis(arr, axis, -1)
    rows = moved.reshape(-1, moved.shape[-1])
    found = np.array([np.array(func1d(row, *args, **kwargs)) for row in rows])
    found = found.reshape(moved.shape[:-1] + found.shape[1:])
    for n in range(found.ndim - arr.ndim + 1):
        found = np.moveaxis(found, arr.ndim - 1 + n, axis % arr.ndim + n)
    return found


def from_iterator(iter: Any, dtype: Any, count: Any = -1) -> Any:
    """`np.fromiter`."""
    items = []
    if count != 0:
        for item in iter:
            items.append(item)
            if len(items) == count:
                break
    if len(items) < count:
        raise ValueError(
            f"iterator too short: Expected {count} but iterator had only {len(items)} items."
        )
    return np.array(items, dtype)


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    masks = np.asarray(condlist, bool)
    if masks.ndim == 0 or (masks.ndim == 1 and x.ndim > 0):
        masks = masks[None]
    if len(funclist) == len(masks) + 1:
        masks = np.concatenate([masks, ~masks.any(axis=0, keepdims=True)])
    elif len(funclist) != len(masks):
        n = len(masks)
        raise ValueError(f"with {n} condition(s), either {n} or {n + 1} functions are expected")
    values = np.atleast_1d(x)
    found = np.zeros_like(values)
    for n, piece in enumerate(funclist):
        mask = np.atleast_1d(masks[n])
        if not callable(piece):
            found[mask] = piece
        elif mask.any():
            found[mask] = piece(values[mask], *args, **kw)
    return found.reshape(x.shape)


def vectorize(pyfunc: Any, otypes: Any = None) -> Any:
    return lambda *args, **named: call_vectorized(pyfunc, otypes, args, named)


def call_vectorized(pyfunc: Any, otypes: Any, args: Any, named: Any) -> Any:
    """Without `otypes`, the dtypes are those of an extra call on the first elements."""

    def outputs(values: Any) -> Any:
        keywords = {name: values[len(args) + n] for n, name in enumerate(named)}
        found = pyfunc(*values[: len(args)], **keywords)
        return found if isinstance(found, tuple) else (found,)

    given = np.broadcast_arrays(*args, *named.values())
    shape, size = given[0].shape, given[0].size
    flat = tuple(x.ravel() for x in given)
    if otypes is not None:
        results = tuple(np.empty(size, dtype) for dtype in otypes)
    elif size == 0:
        raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    else:
        results = tuple(np.full(size, first) for first in outputs(tuple(x[0] for x in flat)))
    for n in range(size):
        for result, value in zip(results, outputs(tuple(x[n].item() for x in flat))):  # noqa: B905
            result[n] = value
    shaped = tuple(result.reshape(shape) for result in results)
    return shaped[0] if len(shaped) == 1 else shaped
