"""Mirrors: NumPy arrays that serve as handles to device memory. See `runtime.Accelerator`.

An array on an accelerator is a view of a mirror. A mirror's own elements mean nothing, so none is
ever given to NumPy to read, or to the user.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from plait.api.eager.sharing import owner_of
from plait.errors import InputError
from plait.runtime import Accelerator

Array = np.ndarray[Any, Any]


class ElementsNeeded(Exception):
    """A jitted function refuses mirrors, since it would put them where the user finds them."""


class ReplayNeeded(Exception):
    """A call with mirrors has failed with no effects. Python can replay it only on copies."""


def uploaded(device: Accelerator, array: Array) -> Array:
    mirror = np.ndarray(array.shape, array.dtype, device.allocate(array.nbytes))
    device.upload(mirror, np.asarray(array, order="C"))
    return mirror


def downloaded(device: Accelerator, mirror: Array) -> Array:
    """A C-ordered copy."""
    if mirror.flags.c_contiguous:
        device.download(mirror, copy := np.empty(mirror.shape, mirror.dtype))
        return copy
    return Copies(device, [mirror]).of(mirror).copy()


def imported(device: Accelerator, array: Any) -> Array:
    """A copy of another library's array, with its strides. That is on the same device."""
    memory, kind, size, shape, offset, strides = device.import_capsule(
        array.__dlpack__(stream=device.stream)
    )
    if kind == "?":
        raise InputError(
            f"a tensor cannot hold the dtype {getattr(array, 'dtype', 'of this array')}"
        )
    return np.ndarray(shape, f"{kind}{size}", memory, 0 if 0 in shape else offset, strides)


def fill(device: Accelerator, values: Iterable[Any]) -> None:
    """Give the mirrors among `values` the device's elements, until those are next written."""
    for whole in map(owner_of, filter(device.holds, values)):
        device.download(whole, whole)


def flattened(mirror: Array) -> tuple[Array, int, tuple[int, ...]]:
    """All the memory as one axis, and the offset and strides of `mirror` in its elements."""
    whole, size = _bytes_of(mirror), mirror.itemsize
    offset = mirror.ctypes.data - whole.ctypes.data
    flat = whole[offset % size :][: (whole.size - offset % size) // size * size].view(mirror.dtype)
    return flat, offset // size, tuple(stride // size for stride in mirror.strides)


class Copies:
    """Host copies of the memory behind some mirrors. Views of them alias as the mirrors do."""

    def __init__(self, device: Accelerator, mirrors: Iterable[Array]) -> None:
        self._device = device
        wholes = {id(owner_of(mirror)): _bytes_of(mirror) for mirror in mirrors}
        self._pairs = {key: (whole, downloaded(device, whole)) for key, whole in wholes.items()}
        self._originals = {id(copy): whole for whole, copy in self._pairs.values()}

    def of(self, mirror: Array) -> Array:
        return _same_view(mirror, *self._pairs[id(owner_of(mirror))])

    def original(self, value: Any) -> Any:
        """The mirror that stands for a view of one of the copies. Anything else as it is."""
        if type(value) is not np.ndarray or id(owner := owner_of(value)) not in self._originals:
            return value
        return _same_view(value, owner, self._originals[id(owner)])

    @contextmanager
    def written_back(self) -> Iterator[None]:
        """Afterwards, uploads each copy that has changed."""
        pairs = list(self._pairs.values())
        earlier = [copy.copy() for _, copy in pairs]
        try:
            yield
        finally:
            for (whole, copy), before in zip(pairs, earlier, strict=True):
                if not np.array_equal(copy, before):
                    self._device.upload(whole, copy)


def _bytes_of(mirror: Array) -> Array:
    return np.asarray(owner_of(mirror)).reshape(-1).view(np.uint8)


def _same_view(view: Array, old: Array, new: Array) -> Array:
    offset = view.ctypes.data - old.ctypes.data if view.size else 0
    result = np.ndarray(view.shape, view.dtype, new, offset, view.strides)
    result.flags.writeable = view.flags.writeable
    return result
