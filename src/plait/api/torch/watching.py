"""Tells whether parameters and buffers have been written to, without reading the weights.

A tensor's version counter misses a write through `.data`. So a parameter's storage is marked as
copy-on-write, with no second owner. PyTorch clears that mark whenever it hands out a pointer to
write through, by whichever alias, and copies nothing. Only then is the storage hashed again.

PyTorch cannot write to a storage that was resized while it had the mark, and programs do resize
their buffers. So a buffer gets no mark. A small one is hashed at each call.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import xxhash

from plait.api.torch.tensors import borrow_bytes

MAX_BUFFER_BYTES = 65536

_is_marked = torch._C._is_cow_tensor
_address = torch.Tensor.const_data_ptr
_hash = xxhash.xxh3_128_intdigest

_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
_markings = 0  # so far. A mark that was cleared may have been set again for another graph


class Stamp(NamedTuple):
    """A tensor's address and hash. With equal shapes and strides, equal stamps mean equal data."""

    address: int
    digest: int


def stamp_of(tensor: torch.Tensor) -> Stamp | None:
    """None if it cannot be watched."""
    if not (address := _address(tensor)):
        return None
    if isinstance(tensor, torch.nn.Parameter):
        digest = _marked_digest(tensor)
        return None if digest is None else Stamp(address, digest)
    is_small = tensor.is_contiguous() and tensor.nbytes <= MAX_BUFFER_BYTES
    return Stamp(address, _hash(borrow_bytes(address, tensor.nbytes))) if is_small else None


def _marked_digest(tensor: torch.Tensor) -> int | None:
    """None if its memory can change unseen, as when NumPy, a file or another process shares it."""
    global _markings
    storage = tensor.untyped_storage()
    if not storage.resizable() or storage.is_shared():
        return None
    if storage not in _digests or not _is_marked(tensor):
        _digests.pop(storage, None)
        if _has_other_holders(tensor, storage):
            return None
        _markings += 1
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:  # another allocator owns it
            return None
        start = _address(tensor) - tensor.storage_offset() * tensor.element_size()
        _digests[storage] = _hash(borrow_bytes(start, storage.nbytes()))
    return _digests[storage]


def _has_other_holders(tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
    """Any of them may be a DLPack export, which has had its pointer since before the mark."""
    own = 2  # `tensor` and `storage`
    return bool(tensor._use_count() > 1 or torch._C._storage_Use_Count(storage._cdata) > own)


class MutationWatch:
    """A quick test that a call's arguments are still as they were when they got their `stamps`."""

    def __init__(self, arguments: Sequence[Any], stamps: Mapping[int, Stamp]) -> None:
        self._watched = list(stamps)
        self._addresses = [stamp.address for stamp in stamps.values()]
        self._marked = [n for n in stamps if isinstance(arguments[n], torch.nn.Parameter)]
        self._markings = _markings
        hashed = sorted(stamps.keys() - self._marked)
        self._contents = [borrow_bytes(stamps[n].address, arguments[n].nbytes) for n in hashed]
        self._digests = [stamps[n].digest for n in hashed]

    def holds(self, arguments: Sequence[Any]) -> bool:
        argument = arguments.__getitem__
        return (
            all(map(_is_marked, map(argument, self._marked)))
            and self._markings == _markings
            and list(map(_address, map(argument, self._watched))) == self._addresses
            and list(map(_hash, self._contents)) == self._digests  # which are thus still there
        )
