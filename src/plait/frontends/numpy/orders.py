"""Finds the programs that depend on a memory order which compiled code does not keep.

Every new storage is in C order, while NumPy's follows its operands'. A program can tell by
reshaping: that gives a view in one order and a copy in another, and a write shows which.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from plait.errors import CompileError
from plait.frontends.calls.given import Place
from plait.ir.graph import Origin

if TYPE_CHECKING:
    from plait.frontends.numpy.arrays import Array
    from plait.frontends.numpy.storages import Storage


@dataclass
class Orders:
    _operands: dict[Storage, list[Array] | None] = field(default_factory=dict)
    """The arrays whose order NumPy would give each storage. None if that may be any order."""
    _relied_on: set[Place] = field(default_factory=set)
    _reshapes: list[tuple[Origin, Storage, dict[Storage, int]]] = field(default_factory=list)
    """With the source, and the number of writes that it and the result had had by then."""

    def note_results(self, results: Iterable[Array], operands: list[Array] | None) -> None:
        """For the new arrays of one operation."""
        for array in results:
            self._operands.setdefault(array.planes[0].storage, operands)

    def note_reshape(self, source: Array, result: Array) -> None:
        """`result` is a view of `source` or a copy, as the order of its storage decides."""
        storage, new = source.planes[0].storage, result.planes[0].storage
        if new is not storage:
            self._operands[new] = []
        if not storage.given:
            counts = {x: x.writes for x in (storage, new)}
            self._reshapes.append((source.trace.origin, storage, counts))
        elif new is not storage or result is source:  # a view is passed where it lies anyway
            self._relied_on.add(storage.given.place)

    def settle(self) -> set[Place]:
        """The arguments that must be in C order, or else be passed with their strides."""
        for origin, source, counts in self._reshapes:
            is_written = any(storage.writes > count for storage, count in counts.items())
            if is_written and not self.is_in_c_order(source):
                raise CompileError(
                    f"{origin}: memory order decides whether this gives a view or a copy, and a "
                    "later write shows which. Take a `.copy()` of the array first."
                )
        return self._relied_on

    def is_in_c_order(self, storage: Storage) -> bool:
        """Provided that the arguments are, which it then relies on."""
        pending, seen = [storage], {storage}
        while pending:
            if (storage := pending.pop()).given:
                self._relied_on.add(storage.given.place)
            if len(storage.shape) < 2:
                continue
            merged = list(storage.merge.sources) if storage.merge else []
            if (operands := self._operands.get(storage, merged)) is None:
                return False
            for plane in (array.planes[0] for array in operands if array.ndim > 1):
                if plane.layout.may_be_transposed():
                    return False
                pending += {plane.storage} - seen
                seen.add(plane.storage)
        return True
