"""The Python interface to the runtime's allocators."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import DTypeLike, NDArray

from plait.runtime import _core

_accelerators: list[_core.Accelerator] = []


def aligned_empty(shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array that can be a weight.

    A large one gets huge pages, and goes back to the system when it is freed.
    """
    return _core.aligned_empty(shape if isinstance(shape, Sequence) else (shape,), dtype)


def new_accelerator(driver: _core.Driver) -> _core.Accelerator:
    """An accelerator for `driver`, which lives as long as the process."""
    _accelerators.append(accelerator := _core.Accelerator(driver))
    return accelerator


def has_mirror(values: Sequence[object]) -> bool:
    """Whether any of them stands for an accelerator's memory."""
    return any(accelerator.holds(value) for accelerator in _accelerators for value in values)


def release_memory() -> None:
    """Return the memory that is cached for later calls to the system."""
    _core.release_memory()
    for accelerator in _accelerators:
        accelerator.release_memory()
