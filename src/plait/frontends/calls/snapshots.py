"""Snapshots of the objects that a function has read, to detect later that one has changed."""

from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

import numpy as np

from plait.frontends.calls.guarded import SourcePath
from plait.frontends.calls.guards import GuardBuilder
from plait.records import dataclass
from plait.runtime.calls import Guard, Step, Test

_ABSENT = object()


@dataclass(frozen=True, eq=False)
class Reads:
    """A function's read set: the guards of a call that takes it first, less other arguments'."""

    guards: Mapping[SourcePath, Guard]

    @staticmethod
    def of(boundary: GuardBuilder) -> "Reads":
        guards: dict[SourcePath, Guard] = {}
        for place, guard in boundary.guards.items():
            is_root = place.step is Step.HOLDER or (place.step, place.key) == (Step.POSITIONAL, 0)
            if is_root or place.parent in guards:
                guards[place] = guard
        return Reads(guards)

    def contents(self, function: object) -> Iterator[tuple[str, object]]:
        """The name of each object, and a copy of it. A parent comes before its parts."""
        found: dict[SourcePath | None, Any] = {None: function}
        for place, guard in self.guards.items():
            found[place] = value = _follow(guard, found[place.parent])
            yield place.name, _copy(value, guard)


class Snapshot:
    """A copy of a read set's contents at one moment."""

    def __init__(self, reads: Reads, function: object) -> None:
        self._reads, self._function = reads, function
        self._contents = list(reads.contents(function))

    def changed(self) -> str | None:
        """The name of something that is no longer what it was."""
        pairs = zip(self._contents, self._reads.contents(self._function), strict=True)
        return next((old[0] for old, new in pairs if old != new), None)


def _follow(guard: Guard, parent: Any) -> Any:
    match guard.step:
        case Step.HOLDER:
            return guard.key
        case Step.ITEM:
            return parent[guard.key]
        case Step.ENTRY:
            return parent.get(guard.key, _ABSENT)
        case Step.ATTRIBUTE:
            return getattr(parent, guard.key, _ABSENT)
        case Step.CONVERSION:
            return guard.key(parent)
        case Step.CELL:
            try:
                return parent.__closure__[guard.key].cell_contents
            except ValueError:
                return _ABSENT
    return parent


def _copy(value: Any, guard: Guard) -> object:
    """What compiled code can tell of an object, apart from the parts that have their own guards."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        return kind, array.dtype, array.shape, array.tobytes()
    if isinstance(value, dict):
        return kind, guard.test is Test.KEYS and tuple(value)
    if isinstance(value, tuple | list):  # a long list of numbers has no guards for its items
        return kind, len(value) if guard.test is Test.LENGTH else [_copy(x, guard) for x in value]
    if kind is FunctionType:
        return value.__code__, id(value.__globals__)
    if isinstance(value, int) or guard.test is Test.EQUAL:
        return kind, frozenset(value) if kind is set else value
    return kind, guard.test is Test.SAME and id(value), value is _ABSENT
