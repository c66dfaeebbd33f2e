"""How a host operator is written: a function from a node's attributes to a `HostKernel`.

It raises ValueError for attributes that make no sense, and so does the kernel for such inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from plait.ir.types import Array

ML = "ai.onnx.ml"


class HostType(NamedTuple):
    """The type of an input or a result. Strings have the dtype `object`."""

    dtype: DTypeLike
    shape: tuple[int | None, ...]  # None for a size that only a call knows

    @property
    def rows(self) -> int | None:
        """The number of samples. A vector is one."""
        return self.shape[0] if len(self.shape) > 1 else 1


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


def column(
    strings: Sequence[str] = (), ints: Sequence[int] = (), floats: Sequence[float] = ()
) -> Array:
    """The one list that is given, of the attributes that hold the same thing in different types."""
    kinds: list[tuple[Sequence[Any], DTypeLike]] = [(strings, object), (ints, "i8"), (floats, "f4")]
    given = [np.array(items, dtype) for items, dtype in kinds if items]
    if len(given) != 1:
        raise ValueError("it needs its labels or values in exactly one type")
    return given[0]
