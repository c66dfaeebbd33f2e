"""Aliased results: lets them share memory as in NumPy, though a merge carries only elements.

    best = points[i]    in a loop, and then returned, is a view of the argument

Where a result may share memory with an argument or another result, the merges on its way also carry
its **location**: the number of the storage that it is a view of, and its offset and strides there.
After the call, `calls/sharing.py` rebuilds the views from those.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import field
from functools import reduce
from typing import TYPE_CHECKING

from plait.errors import CompileError
from plait.frontends.calls.guards import Restart
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.layouts import Layout
from plait.frontends.numpy.storages import NUMBERED, AliasInfo, Storage, alias_info
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer
from plait.ops.views import Broadcast, Reshape, Slice, Transpose, View
from plait.records import dataclass

if TYPE_CHECKING:
    from plait.frontends.numpy.merging import Merge

COPIES = "copies"
"""A hint that results may be overlapping parts of a storage, which must then be put together."""
VIEWED = "viewed"
"""With a place, a hint that a location may be in that argument."""

_LOST = (
    "a result may share memory with an argument or another result, in a way that compiled code "
    "cannot follow. Return a `.copy()`."
)


@dataclass
class Ancestry:
    """Where the memory of a result may come from."""

    roots: set[Storage] = field(default_factory=set)
    merges: set[Merge] = field(default_factory=set)
    arrays: set[Array] = field(default_factory=set)  # all those on the way

    @staticmethod
    def of(result: Array | Merge) -> Ancestry:
        """A merge stands for the items of a list."""
        found, pending = Ancestry(), [result]
        while pending:
            if not isinstance(step := pending.pop(), Array):
                pending += () if step in found.merges else step.sources
                found.merges.add(step)
                continue
            found.arrays.add(step)
            for storage in (plane.storage for plane in step.planes):
                if storage.merge and storage.merge.kind != "reshape":
                    pending.append(storage.merge)
                else:
                    found.roots.add(storage)
        return found


def locate_results(ledger: AliasInfo) -> None:
    """Raises `Restart` if the program must carry more locations than it has."""
    homes = {_home(result): Ancestry.of(result) for result in ledger.returned}
    ancestries = [Ancestry.of(result) for result in ledger.returned]
    counts = Counter(root for ancestry in homes.values() for root in ancestry.roots)
    before = dict(ledger.hints)
    for result, ancestry in zip(ledger.returned, ancestries, strict=True):
        own = {root for root in ancestry.roots if not root.given}
        is_shared = not isinstance(result, Array) or any(counts[root] > 1 for root in own)
        if is_shared or (own != ancestry.roots and not _is_whole_argument(ledger, ancestry)):
            _locate(ledger, ancestry)
    if ledger.hints != before:
        raise Restart


def _home(result: Array | Merge) -> object:
    """Results with one home are views of one output."""
    return (result.planes[0].storage, result.dtype) if isinstance(result, Array) else result


def _is_whole_argument(ledger: AliasInfo, ancestry: Ancestry) -> bool:
    """Whether the result is a plain view, or can be an argument only as the very object."""
    whole = {*(argument for _, argument in ledger.arguments.values()), *ledger.joined}
    parts = (x.planes[0].storage for x in ancestry.arrays - whole)
    return not ancestry.merges or not any(storage.given or storage.merge for storage in parts)


def _locate(ledger: AliasInfo, ancestry: Ancestry) -> None:
    has_fields = not all(array.planes[0].is_plain for array in ancestry.arrays)
    if has_fields or any(merge.kind == "snapshot" for merge in ancestry.merges):
        raise CompileError(_LOST)
    loose = {merge for merge in ancestry.merges if merge.hides_gaps() or merge.mixes_orders()}
    for merge in ancestry.merges:
        merge.add_location(has_strides=bool(loose and loose & Ancestry.of(merge).merges))
    for root in ancestry.roots:
        ledger.hints[(VIEWED, root.given.place) if root.given else (NUMBERED, root.origin)] = True
    if any(not root.given for root in ancestry.roots) and not all(map(_is_all, ancestry.arrays)):
        ledger.hints[COPIES] = True


def _is_all(array: Array) -> bool:
    return array.size == product(array.planes[0].storage.shape) and not _is_part(array)


def is_located(array: Array) -> bool:
    storage = array.planes[0].storage
    return bool(storage.location) and not storage.given


def location_of(array: Array) -> list[Tracer]:
    """The storage's number, the offset and the strides, in elements of the array's dtype.

    Arguments have negative numbers. 0 stands for memory that no other result can be a view of.
    """
    trace, storage, layout = array.trace, array.planes[0].storage, array.planes[0].layout
    number, offset, *strides = storage_location(array)
    if strides:
        start = Layout.whole(storage.shape)
        start = Layout(start.shape, tuple(map(trace.size, strides)), 0, start.weights)
        layout = reduce(_viewed, _described(layout.path), start)
    unit = 2 if storage.given and array.is_interleaved else 1
    numbers = (trace.integer(size // unit) for size in (layout.offset, *layout.strides))
    offset, strides = offset + next(numbers), list(numbers)
    if _is_part(array):  # which in NumPy lies between the other part's elements
        offset, strides = 2 * offset + int(storage.is_imaginary), [2 * x for x in strides]
    return [number, offset, *strides]


def _is_part(array: Array) -> bool:
    """Whether it is the real or the imaginary part of a complex array that the program holds."""
    return len(array.planes) == 1 and array.planes[0].storage.twin is not None


def storage_location(array: Array) -> Sequence[Tracer]:
    """Of all the elements that its storage holds. If they have no gaps, there are no strides."""
    trace, storage = array.trace, array.planes[0].storage
    number = -1 - list(alias_info(trace).given.values()).index(storage) if storage.given else 0
    return storage.location or [trace.constant(n, DType.INT64) for n in (number, 0)]


def ref_location(array: Array) -> Sequence[Tracer]:
    """For a merge that carries the storage itself."""
    if len(location := storage_location(array)) > 2 or array.is_interleaved or _is_part(array):
        raise CompileError(_LOST)
    return location


def _described(path: Iterable[View] | None) -> Iterable[View]:
    if path is None:
        raise CompileError(_LOST)
    return path


def _viewed(layout: Layout, op: View) -> Layout:
    match op:
        case Transpose(permutation):
            return layout.transposed(permutation)
        case Slice(starts, shape, steps):
            return layout.sliced(starts, shape, steps)
        case Broadcast(shape):
            return layout.broadcast(shape)
        case Reshape(shape) if reshaped := layout.reshaped(shape):
            return reshaped
    raise CompileError(_LOST)
