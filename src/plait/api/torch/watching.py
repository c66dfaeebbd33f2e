"""Tells whether parameters and buffers have changed, whatever wrote to them.

PyTorch cannot say: its version counter misses a write through `.data`, NumPy or a raw address. So
this looks only at memory. The kernel watches the whole pages of a large parameter, and all other
bytes are hashed at each call. Where that would cost more than packing saves, a tensor has no stamp.
"""

import weakref
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import xxhash

from plait.api.torch.tensors import borrow_bytes
from plait.runtime.dirty_pages import PAGE, ProtectedPages, Protector

MAX_HASHED_BYTES = 65536

_MIN_WATCHED_BYTES = 4 * PAGE  # fewer are hashed in the time of a system call

_address = torch.Tensor.const_data_ptr
_hash = xxhash.xxh3_128_intdigest


class Stamp(NamedTuple):
    """A tensor's place and hashes. With equal shapes and strides, equal stamps mean equal data."""

    place: tuple[int, int]  # a storage and an offset, which stay the same if the storage moves
    address: int
    digests: tuple[int, ...]


class _Interior(NamedTuple):
    """The whole pages of a tensor, and their hash when they were protected."""

    start: int
    pages: ProtectedPages | None
    digest: int = 0


# All graphs that use a tensor share its entry, which is found by its offset and its length.
_interiors: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[tuple[int, int], _Interior]]
_interiors = weakref.WeakKeyDictionary()


class Reading(NamedTuple):
    """A tensor's stamp, and what must stay as it is for that to hold."""

    stamp: Stamp
    pages: ProtectedPages | None
    hashed: Sequence[tuple[memoryview, int]]


def read_all(arguments: Sequence[Any], positions: Iterable[int]) -> dict[int, Reading]:
    """Leaves out the tensors that cannot be checked cheaply."""
    protector = Protector()
    return {n: reading for n in positions if (reading := _read(arguments[n], protector))}


def _read(tensor: torch.Tensor, protector: Protector) -> Reading | None:
    if not (address := _address(tensor)) or not tensor.numel():
        return None
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    count = (last + 1) * tensor.element_size()
    is_small = count <= MAX_HASHED_BYTES
    if not (is_small or isinstance(tensor, torch.nn.Parameter)):  # it may well be a cache
        return None
    cuts, interior = [address, address + count], None
    start, end = -(-address // PAGE) * PAGE, (address + count) // PAGE * PAGE
    if end - start >= _MIN_WATCHED_BYTES:
        cuts[1:1], interior = (start, end), _interior_of(tensor, start, end, protector)
    parts = [borrow_bytes(low, high - low) for low, high in pairwise(cuts)]
    if interior and interior.pages:
        del parts[1]
    elif not (is_small or tensor.ndim > 2):  # a convolution gains far more from being packed
        return None
    hashed = [(part, _hash(part)) for part in parts]
    digests = [digest for _, digest in hashed]
    if interior and interior.pages:
        digests.insert(1, interior.digest)
    place = tensor.untyped_storage()._cdata, int(tensor.storage_offset())
    stamp = Stamp(place, address, tuple(digests))
    return Reading(stamp, interior.pages if interior else None, hashed)


def _interior_of(tensor: torch.Tensor, start: int, end: int, protector: Protector) -> _Interior:
    storage, key = tensor.untyped_storage(), (int(tensor.storage_offset()), end - start)
    if (entries := _interiors.get(storage)) is None:
        entries = _interiors[storage] = {}
        weakref.finalize(storage, _release, entries.values()).atexit = False
    if known := entries.get(key):
        if known.start == start and (not known.pages or known.pages.is_clean()):
            return known
        _release([known])
    pages = None if tensor.is_pinned() else protector.protect(start, end)  # a GPU may write there
    digest = _hash(borrow_bytes(start, end - start)) if pages else 0
    entries[key] = interior = _Interior(start, pages, digest)
    return interior


def _release(interiors: Iterable[_Interior]) -> None:
    for interior in interiors:
        if interior.pages:
            interior.pages.release()


class MutationWatch:
    """A quick test that a call's arguments are still as they were at their `readings`."""

    def __init__(self, readings: Mapping[int, Reading]) -> None:
        self._watched = list(readings)
        self._addresses = [x.stamp.address for x in readings.values()]
        self._pages = [x.pages for x in readings.values() if x.pages]
        hashed = [pair for x in readings.values() for pair in x.hashed]
        self._contents, self._digests = [part for part, _ in hashed], [n for _, n in hashed]

    def holds(self, arguments: Sequence[Any]) -> bool:
        return (
            list(map(_address, map(arguments.__getitem__, self._watched))) == self._addresses
            and all(map(ProtectedPages.is_clean, self._pages))
            and list(map(_hash, self._contents)) == self._digests  # which are thus still there
        )
