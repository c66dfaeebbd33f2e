"""Snapshots of the objects that a function has read, to detect later that one has changed.

What a user's function reads when it runs in Python is hidden. So a snapshot keeps each such call,
and makes it again to see whether the result is the same.
"""

import copy
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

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


class WitnessedCall(NamedTuple):
    """A call that ran in Python: a copy of its arguments, and the bits of its result."""

    function: Callable[..., Any]
    arguments: tuple[Sequence[Any], Mapping[str, Any]]
    result: object

    def is_repeatable(self) -> bool:
        args, kwargs = copy.deepcopy(self.arguments)
        try:
            return _bits(self.function(*args, **kwargs)) == self.result
        except Exception:  # which it did not raise before
            return False


class _Thread(threading.local):
    calls: list[WitnessedCall] | None = None


_thread = _Thread()


@contextmanager
def witnessing() -> Iterator[list[WitnessedCall]]:
    """Collects the calls that this thread makes through `witnessed`."""
    calls: list[WitnessedCall] = []
    outer, _thread.calls = _thread.calls, calls
    try:
        yield calls
    finally:
        _thread.calls = outer


def witnessed(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Calls the function, and tells whoever is `witnessing`."""
    if (calls := _thread.calls) is None:
        return function(*args, **kwargs)
    arguments = copy.deepcopy((args, kwargs))
    with witnessing():  # this call's result covers those that it makes
        result = function(*args, **kwargs)
    calls.append(WitnessedCall(function, arguments, _bits(result)))
    return result


class Snapshot:
    """A copy of a read set's contents at one moment, and the calls that ran in Python then."""

    def __init__(self, reads: Reads, function: object, calls: Sequence[WitnessedCall]) -> None:
        self._reads, self._function, self._calls = reads, function, calls
        self._contents = list(reads.contents(function))

    def changed(self) -> str | None:
        """The name of something that is no longer what it was."""
        pairs = zip(self._contents, self._reads.contents(self._function), strict=True)
        if name := next((old[0] for old, new in pairs if old != new), None):
            return name
        functions = (call.function for call in self._calls if not call.is_repeatable())
        return next((f"{getattr(x, '__name__', 'a function')}(...)" for x in functions), None)


def _bits(result: Any) -> object:
    if isinstance(result, tuple | list):
        return type(result), list(map(_bits, result))
    array = np.asarray(result)
    return type(result), array.dtype, array.shape, array.tobytes()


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
