"""What the earlier calls of a function were like, which decides how general the next variant is."""

from collections.abc import Hashable
from typing import Any


class History:
    """Compiling specialises on a value until a later call is seen to have another."""

    fixable_kinds = "biu"
    """Of the numbers that are specialised on if nothing else compiles."""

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
    """For eager ops, which are compiled once for all sizes."""

    fixable_kinds = "biuf"  # as the `ord` of a norm must be

    def varies(self, subject: Hashable, value: object) -> bool:
        return True
