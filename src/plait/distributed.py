"""Collectives among the ranks of an MPI job, in plain Python and in compiled functions.

With no launcher, the process is a world of one. Every rank must make the same collectives, in the
same order, with the same dtypes and shapes.
"""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plait.errors import InputError
from plait.runtime import Eager
from plait.runtime.ranks.exchange import Array, CollectiveKind, reduction
from plait.runtime.ranks.world import world

__all__ = ["all_gather", "all_reduce", "broadcast", "rank", "size"]

world()  # from here on, a rank that fails ends the job


def rank() -> int:
    """The number of this process, from 0."""
    return world().rank


def size() -> int:
    """The number of processes in the job."""
    return world().size


def all_reduce(x: ArrayLike, op: str = "sum") -> Any:
    """The `"sum"`, `"prod"`, `"min"` or `"max"` of `x` over the ranks, element by element."""
    data = _copied(x)
    return _exchanged(x, reduction(op, data.dtype), data)


def all_gather(x: ArrayLike) -> Any:
    """Each rank's `x`, stacked along a new first axis."""
    return _exchanged(x, CollectiveKind.GATHER, _copied(x))


def broadcast(x: ArrayLike, root: int = 0) -> Any:
    """The `x` of rank `root`. That of another rank gives only the dtype and the shape."""
    return _exchanged(x, CollectiveKind.BROADCAST, _copied(x), operator.index(root))


def _copied(x: ArrayLike) -> Array:
    array = np.array(x, order="C")
    if array.dtype.kind not in "biufc":
        raise InputError(
            f"a collective takes numbers or an array of them, but this {type(x).__name__} "
            f"has the dtype {array.dtype}"
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _exchanged(x: ArrayLike, kind: CollectiveKind, data: Array, root: int = 0) -> Any:
    """The result is of the same type as `x`, where it can be. A tensor does not wait for it."""
    finish = partial(world().finish, world().begin(kind, data, root))
    if isinstance(x, Eager):
        return x._awaiting((lambda: finish()[()]) if isinstance(x._data, np.generic) else finish)
    if (result := finish()).ndim or isinstance(x, np.ndarray):
        return result
    return result[()] if isinstance(x, np.generic) else result.item()
