"""Weight freezing: which of a subgraph's parameters become constants, and so are packed once.

A parameter that has changed is packed again. One that keeps changing, as between the steps of an
optimiser, is passed with each call instead, until it has been at rest for long enough to pay for
another compilation. One that cannot be watched is passed too, and is tried again after such a rest.
"""

import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from plait.api.torch.variants import Variants
from plait.api.torch.watching import MutationWatch, Stamp, read_all
from plait.ir.types import Array
from plait.records import dataclass

MAX_REPACKS = 2  # of one parameter, before it is passed
MAX_PARAMETER_SETS = 256  # Dynamo gives all the instances of a module one graph

_REST_PER_COMPILATION = 5

_Key: TypeAlias = tuple[tuple[int, Stamp], ...]


@dataclass(frozen=True)
class Specialisation:
    """One choice of frozen parameters: its variants, the inputs still passed, and its guard."""

    variants: Variants
    passed: Sequence[int]
    watch: MutationWatch


class Freezer:
    """One subgraph's freezing policy. `candidates` are the positions of parameters and buffers."""

    def __init__(
        self,
        candidates: Sequence[int],
        readers: Sequence[Callable[[Any], Array]],
        make: Callable[[Mapping[int, Array], bool], Variants],
    ) -> None:
        self._candidates, self._readers, self._make = candidates, readers, make
        self._variants: dict[_Key, Variants] = {}
        self._changes: Counter[int] = Counter()
        self._latest: Specialisation | None = None
        self._rest = (0, 0.0)  # the versions of the restless, and the time in calls since then
        self.restless: Sequence[int] = ()

    def choose(self, arguments: Sequence[Any]) -> Specialisation:
        latest = self._latest
        if latest and latest.watch.holds(arguments):
            return latest
        self._latest = choice = self._chosen(arguments)
        return choice

    def note_call(self, arguments: Sequence[Any], start: float) -> None:
        """After a call that was passed `restless` parameters. Their versions are only a hint."""
        tensors = (arguments[n] for n in self.restless)
        versions = sum(
            x.const_data_ptr() + (0 if x.is_inference() else x._version) for x in tensors
        )
        seconds = self._rest[1] + time.perf_counter() - start if versions == self._rest[0] else 0
        self._rest = versions, seconds
        cost = self._latest.variants.compile_seconds if self._latest else 0
        if seconds > _REST_PER_COMPILATION * max(cost, 1):
            self._changes = Counter({n: min(c, MAX_REPACKS) for n, c in self._changes.items()})
            self._latest, self._rest = None, (0, 0.0)

    def _chosen(self, arguments: Sequence[Any]) -> Specialisation:
        settled = (n for n in self._candidates if self._changes[n] <= MAX_REPACKS)
        readings = read_all(arguments, settled)
        stamps = {n: reading.stamp for n, reading in readings.items()}
        if tuple(stamps.items()) not in self._variants:
            self._forget_changed(stamps)
            stamps = {n: stamp for n, stamp in stamps.items() if self._changes[n] <= MAX_REPACKS}
        if tuple(stamps.items()) not in self._variants and len(self._variants) > MAX_PARAMETER_SETS:
            stamps = {}
        key = tuple(stamps.items())
        if (variants := self._variants.get(key)) is None:
            constants = {n: self._readers[n](arguments[n]) for n in stamps}
            is_kept = not (stamps and self._changes)
            variants = self._variants[key] = self._make(constants, is_kept)
            for n in stamps:  # its plans read that memory, and must not outlive it
                storage = arguments[n].untyped_storage()
                weakref.finalize(storage, _release, weakref.ref(self), key).atexit = False
        self.restless = [n for n in self._candidates if n not in stamps]
        passed = [n for n in range(len(arguments)) if n not in stamps]
        return Specialisation(variants, passed, MutationWatch({n: readings[n] for n in stamps}))

    def _forget_changed(self, stamps: Mapping[int, Stamp]) -> None:
        changed: set[int] = set()
        for key in list(self._variants):
            same_place = (
                (n, old) for n, old in key if n in stamps and old.place == stamps[n].place
            )
            if stale := {n for n, old in same_place if old != stamps[n]}:
                changed |= stale
                self._variants.pop(key, None)
        self._changes.update(changed)

    def release(self, key: _Key) -> None:
        """One of its parameters has been freed."""
        if self._variants.pop(key, None):
            self._changes.update(n for n, _ in key)
            self._latest = None


def _release(freezer: "weakref.ref[Freezer]", key: _Key) -> None:
    if alive := freezer():
        alive.release(key)
