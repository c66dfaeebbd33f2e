"""How a host operator is written: a function from a node's attributes to a `HostKernel`.

It raises ValueError for attributes that make no sense, and so does the kernel for such inputs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from plait.ir.types import Array


class HostType(NamedTuple):
    """The type of an input or a result. Strings have the dtype `object`."""

    dtype: DTypeLike
    shape: tuple[int | None, ...]  # None for a size that only a call knows


class HostKernel(NamedTuple):
    """`run` maps arrays to a list of arrays, and `infer` maps their types likewise."""

    run: Callable[..., Sequence[Array]]
    infer: Callable[..., Sequence[HostType]]


_Factory = TypeVar("_Factory", bound=Callable[..., HostKernel])


class HostOperators(dict[str, Callable[..., HostKernel]]):
    """A family of host operators, by name."""

    def add(self, name: str) -> Callable[[_Factory], _Factory]:
        def register(factory: _Factory) -> _Factory:
            self[name] = factory
            return factory

        return register


def shape_preserving(function: Callable[[Array], Array], dtype: DTypeLike | None) -> HostKernel:
    """A kernel whose result has the shape of its input, and its dtype if `dtype` is None."""
    return HostKernel(
        lambda x: [function(x)], lambda x: [x if dtype is None else HostType(dtype, x.shape)]
    )


def samples(x: Array) -> Array:
    """A matrix with a row of features for each sample."""
    if x.ndim not in (1, 2):
        raise ValueError(f"it takes a vector or a matrix, not an array of shape {x.shape}")
    return np.atleast_2d(x)
