"""Tells whether parameters have been written to, without reading them.

A tensor's version counter misses a write through `.data`. So a watched storage is marked as
copy-on-write, with no second owner. PyTorch clears that mark whenever it hands out a pointer to
write through, by whichever alias, and copies nothing. Only then is the storage hashed again.
"""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch
import xxhash

from plait.api.torch.tensors import borrow_storage

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr

_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
_markings = 0  # so far. A mark that was cleared may have been set again for another graph


class Stamp(NamedTuple):
    """Tensors that have equal stamps, shapes and strides have the same elements, in one place."""

    address: int
    digest: int


def stamp_of(tensor: torch.Tensor) -> Stamp | None:
    """None if its memory can change unseen: it is shared with NumPy, a file or another process."""
    global _markings
    storage = tensor.untyped_storage()
    if not storage.resizable() or storage.is_shared() or not _address(tensor):
        return None
    if storage not in _digests or not _is_marked(tensor):
        _markings += 1
        _digests.pop(storage, None)
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # another allocator owns it
            return None
        start = _address(tensor) - tensor.storage_offset() * tensor.element_size()
        _digests[storage] = xxhash.xxh3_128_intdigest(borrow_storage(storage, start))
    return Stamp(_address(tensor), _digests[storage])


class MutationWatch:
    """A quick test that tensors are still as they were when they were last stamped."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._addresses = list(map(_address, tensors))
        self._markings = _markings

    def holds(self, tensors: Sequence[torch.Tensor]) -> bool:
        return (
            all(map(_is_marked, tensors))
            and list(map(_address, tensors)) == self._addresses
            and self._markings == _markings
        )
