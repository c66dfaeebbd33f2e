"""Detects the side effects of traced code on arrays and objects that existed before it."""

from typing import Self

from plait.frontends.numpy.storages import Storage, alias_info
from plait.frontends.python.context import Context
from plait.frontends.python.objects import Box, identity


class Changes:
    """A context manager that records which older storages and objects its block changes."""

    def __init__(self, context: Context) -> None:
        self._context, self._ledger = context, alias_info(context.trace)
        self.storages: list[Storage] = []
        self.accessed: list[Storage] = []  # read or written
        self.objects: list[str] = []  # the names of containers and variables

    def __enter__(self) -> Self:
        self._state = dict(self._context.trace.state)
        ledger = self._ledger
        self._accesses = set(ledger.accesses)
        known = (
            *ledger.given.values(),
            *(x[1] for x in ledger.accesses.values()),
            *(x[0] for x in ledger.links),
        )
        self._writes = {storage: storage.writes for storage in known}
        return self

    def __exit__(self, *error: object) -> None:
        trace = self._context.trace
        writes = dict.fromkeys(self._ledger.given.values(), 0) | self._writes
        self.storages = [storage for storage, count in writes.items() if storage.writes > count]
        used = (x[1] for key, x in self._ledger.accesses.items() if key not in self._accesses)
        self.accessed = [storage for storage in dict.fromkeys(used) if storage in writes]
        homes = self._context.captures.homes
        for slot, old in (trace.initial | self._state).items():
            new = trace.state.get(slot, old)
            if (isinstance(slot, Box) or slot in homes) and identity(new) != identity(old):
                self.objects.append(slot.name or f"a {getattr(slot, 'type', object).__name__}")
