"""A copy of what a function has read from outside, which tells later whether that has changed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from plait.frontends.calls.boundary import Boundary
from plait.frontends.calls.given import Place
from plait.runtime.calls import Probe, Step, Test

_ABSENT = object()


@dataclass(frozen=True, eq=False)
class Reads:
    """The probes of a call whose first argument is a function, without those of the others."""

    probes: Mapping[Place, Probe]

    @staticmethod
    def of(boundary: Boundary) -> "Reads":
        probes: dict[Place, Probe] = {}
        for place, probe in boundary.probes.items():
            is_root = place.step is Step.HOLDER or (place.step, place.key) == (Step.POSITIONAL, 0)
            if is_root or place.parent in probes:
                probes[place] = probe
        return Reads(probes)

    def contents(self, function: object) -> Iterator[tuple[str, object]]:
        """The name of each object, and a copy of it. A parent comes before its parts."""
        found: dict[Place | None, Any] = {None: function}
        for place, probe in self.probes.items():
            found[place] = value = _follow(probe, found[place.parent])
            yield place.name, _copy(value, probe)


class Snapshot:
    def __init__(self, reads: Reads, function: object) -> None:
        self._reads, self._function = reads, function
        self._contents = list(reads.contents(function))

    def changed(self) -> str | None:
        """The name of something that is no longer what it was."""
        pairs = zip(self._contents, self._reads.contents(self._function), strict=True)
        return next((old[0] for old, new in pairs if old != new), None)


def _follow(probe: Probe, parent: Any) -> Any:
    match probe.step:
        case Step.HOLDER:
            return probe.key
        case Step.ITEM:
            return parent[probe.key]
        case Step.ENTRY:
            return parent.get(probe.key, _ABSENT)
        case Step.ATTRIBUTE:
            return getattr(parent, probe.key, _ABSENT)
        case Step.CONVERSION:
            return probe.key(parent)
        case Step.CELL:
            try:
                return parent.__closure__[probe.key].cell_contents
            except ValueError:
                return _ABSENT
    return parent


def _copy(value: Any, probe: Probe) -> object:
    """What compiled code can tell of an object, apart from the parts that have their own probes."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        return kind, array.dtype, array.shape, array.tobytes()
    if isinstance(value, dict):
        return kind, probe.test is Test.KEYS and tuple(value)
    if isinstance(value, tuple | list):  # a long list of numbers has no probes for its items
        return kind, len(value) if probe.test is Test.LENGTH else [_copy(x, probe) for x in value]
    if kind is FunctionType:
        return value.__code__, id(value.__globals__)
    if isinstance(value, int) or probe.test is Test.EQUAL:
        return kind, frozenset(value) if kind is set else value
    return kind, probe.test is Test.SAME and id(value), value is _ABSENT
