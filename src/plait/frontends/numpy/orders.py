"""Memory order analysis: which arrays surely have NumPy's order, and where a program can tell.

An order is in doubt at a join of different ones, and after a function that has no rule in
`result_orders.py`. A program can tell by returning the array, by reading it in the order 'K' or
'A', or by reshaping: that gives a view in one order and a copy in another, and a write shows which.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field
from typing import TYPE_CHECKING

from plait.errors import CompileError
from plait.frontends.calls.guarded import SourcePath
from plait.frontends.calls.guards import Restart
from plait.ir.graph import Origin
from plait.records import dataclass

if TYPE_CHECKING:
    from plait.frontends.numpy.arrays import Array
    from plait.frontends.numpy.storages import Storage

_UNKNOWN = "the memory order of this array is not known. Use 'C' or 'F'."
_GAPS = "NumPy needs `out` to be contiguous, and this array may not be. Assign the result instead."


@dataclass
class Orders:
    """What one trace has noted about memory orders. `settle` checks it at the end."""

    _operands: dict[Storage, list[Array] | None] = field(default_factory=dict)
    """The arrays whose order NumPy would give each storage. None if that may be any order."""
    _ruled: set[Storage] = field(default_factory=set)  # those that were laid out by a rule
    _relied_on: set[SourcePath] = field(default_factory=set)
    _reshapes: list[tuple[Origin, Storage, dict[Storage, int]]] = field(default_factory=list)
    """With the source, and the number of writes that it and the result had had by then."""
    _readings: list[tuple[Origin, Storage, bool]] = field(default_factory=list)
    _outputs: list[tuple[Origin, Storage]] = field(default_factory=list)
    outputs: set[SourcePath] = field(default_factory=set)
    """Once settled, the arguments that may be such an `out`. Their bytes must not be swapped."""

    def note_results(self, results: Iterable[Array], operands: list[Array] | None) -> None:
        """For new arrays in C order, which NumPy's are in too if all the operands are."""
        for array in results:
            self._operands.setdefault(array.planes[0].storage, operands)

    def note_ruled(self, result: Array, operands: list[Array]) -> None:
        """For a new array that has NumPy's order if the operands have."""
        self._operands[storage := result.planes[0].storage] = operands
        self._ruled.add(storage)

    def note_reshape(self, source: Array, result: Array) -> None:
        """`result` is a view of `source` or a copy, as the order of its storage decides."""
        storage, new = source.planes[0].storage, result.planes[0].storage
        if new is not storage:
            self.note_ruled(result, [])
        if not storage.given:
            counts = {x: x.writes for x in (storage, new)}
            self._reshapes.append((source.trace.origin, storage, counts))
        elif new is not storage or result is source:  # a view is passed where it lies anyway
            self.note_contiguity(source)

    def note_contiguity(self, array: Array) -> None:
        """The program depends on whether the array has gaps."""
        if given := array.planes[0].storage.given:
            self._relied_on.add(given.place)

    def require_contiguous(self, out: Array, may_be_fortran: bool = False) -> None:
        """For an `out` that NumPy fills as one block, and otherwise refuses."""
        if not (out.is_packed or (may_be_fortran and out.is_fortran)):
            raise CompileError(_GAPS)
        self._outputs.append((out.trace.origin, out.planes[0].storage))

    def note_reading(self, array: Array, letter: str) -> None:
        """The program's values depend on the array's order, and for 'A' on whether it has gaps."""
        layout, needs_gaps = array.planes[0].layout, letter == "A" and not array.is_in_c_order
        is_fixed = all(isinstance(size, int) for size in (*layout.shape, *layout.strides))
        if needs_gaps and not (is_fixed or array.is_fortran):
            raise CompileError(_UNKNOWN)
        self._readings.append((array.trace.origin, array.planes[0].storage, needs_gaps))

    def settle(self) -> set[SourcePath]:
        """The arguments that must have no gaps, or else be passed with their strides."""
        for origin, source, counts in self._reshapes:
            is_written = any(storage.writes > count for storage, count in counts.items())
            if is_written and not (
                self.is_sure(source) and self._is_dense(source, self._relied_on)
            ):
                raise CompileError(
                    f"{origin}: memory order decides whether this gives a view or a copy, and a "
                    "later write shows which. Take a `.copy()` of the array first."
                )
        for origin, storage, needs_gaps in self._readings:
            is_sure = self.is_sure(storage)
            if not is_sure or (needs_gaps and not self._is_dense(storage, self._relied_on)):
                raise CompileError(f"{origin}: {_UNKNOWN}")
        for origin, storage in self._outputs:
            if not (self.is_sure(storage) and self._is_dense(storage, self.outputs)):
                raise CompileError(f"{origin}: {_GAPS}")
        return self._relied_on | self.outputs

    def _is_dense(self, storage: Storage, arguments: set[SourcePath]) -> bool:
        """Whether it stands only for arrays with no gaps, if the `arguments` it adds have none."""
        pending, seen = [storage], {storage}
        while pending:
            if (storage := pending.pop()).given:
                arguments.add(storage.given.place)
            if (merge := storage.merge) and merge.kind != "reshape":
                if merge.hides_gaps():
                    return False
                pending += (found := {x.planes[0].storage for x in merge.sources} - seen)
                seen |= found
        return True

    def is_sure(self, storage: Storage) -> bool:
        """Raises `Restart` if it will be more so once a merge tells orders apart."""
        pending, seen, is_sure = [storage], {storage}, True
        while pending:
            storage = pending.pop()
            if storage.given and not storage.given.weights:
                self._relied_on.add(storage.given.place)
            if storage.given:
                continue
            if (merge := storage.merge) and merge.mixes_orders():
                if merge.tell_orders_apart():
                    raise Restart
                is_sure = False
            operands = self._operands.get(storage, list(merge.sources) if merge else [])
            if len(storage.shape) < 2 and not merge:
                continue
            if storage not in self._ruled and not merge:
                is_sure &= operands is not None and all(x.is_in_c_order for x in operands)
            found = {x.planes[0].storage for x in operands or () if x.ndim > 1} - seen
            pending += found
            seen |= found
        return is_sure
