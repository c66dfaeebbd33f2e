"""The values seen in a function's earlier calls, which decide how general its next variant is."""

from collections.abc import Hashable
from typing import Any


class History:
    """The specialisation policy: a value is a constant until a later call has another."""

    fixable_kinds = "biu"
    """The dtype kinds of the numbers that are specialised on if nothing else compiles."""

    def __init__(self) -> None:
        self._first: dict[Hashable, object] = {}
        self._varying: set[Hashable] = set()
        self.outcomes: dict[Hashable, Any] = {}  # what its calls into Python have returned
        self._seen: dict[Hashable, set[Hashable]] = {}

    def count(self, subject: Hashable, value: Hashable) -> int:
        """How many values the subject has had, with this one."""
        self._seen.setdefault(subject, set()).add(value)
        return len(self._seen[subject])

    def varies(self, subject: Hashable, value: object) -> bool:
        if self._first.setdefault(subject, value) != value:
            self._varying.add(subject)
        return subject in self._varying


class AnyLengths(History):
    """The policy of eager ops, which are compiled once for all sizes: everything varies."""

    fixable_kinds = "biuf"  # as the `ord` of a norm must be

    def varies(self, subject: Hashable, value: object) -> bool:
        return True
