"""Turns routines into objects: from this process's cache, from the disk cache, or by a job."""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import field
from functools import partial

from plait.devices.protocol import Device
from plait.kernelbuild.debugging import DebugFolder
from plait.kernelbuild.fingerprint import compiler_fingerprint
from plait.kernelbuild.jobs import JobKind, JobState, JobTable
from plait.kernelbuild.pool import Pool, Task
from plait.kernelbuild.store import EntryKind, Store
from plait.kernelbuild.tally import Count, record
from plait.kernelbuild.worker import summarise
from plait.kernels.loops.code import Routine, count_statements
from plait.records import dataclass

_MAX_ENTRIES = 4096  # of some kilobytes each
# A line fitted to LLVM's times for the kernels of real models.
_SECONDS_PER_ROUTINE = 0.004
_SECONDS_PER_STATEMENT = 0.00015

_log = logging.getLogger("plait")


@dataclass(eq=False)
class Claim:
    """A future for one object.

    Its owner makes the object. Others wait for `settled`, and ask again if there is none.
    """

    owner: object
    code: bytes | None = None
    settled: threading.Event = field(default_factory=threading.Event)


class ObjectCache:
    """An in-memory LRU cache of objects, in which only one thread builds each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._claims: OrderedDict[str, Claim] = OrderedDict()  # the most recently used last

    def claim(self, key: str, owner: object) -> Claim:
        """The claim on `key`, which is `owner`'s if there was none."""
        with self._lock:
            claim = self._claims.setdefault(key, Claim(owner))
            self._claims.move_to_end(key)
            while len(self._claims) > _MAX_ENTRIES and next(iter(self._claims.values())).code:
                self._claims.popitem(last=False)
            return claim

    def settle(self, key: str, code: bytes | None) -> None:
        """Called by the claim's owner. A failure is not remembered."""
        with self._lock:
            claim = self._claims.pop(key) if code is None else self._claims[key]
            claim.code, claim.owner = code, None
            claim.settled.set()

    def abandon(self, owner: object) -> None:
        with self._lock:
            keys = [key for key, claim in self._claims.items() if claim.owner is owner]
        for key in keys:
            self.settle(key, None)

    def forget_other_threads(self) -> None:
        """In a child of fork, which has none of the threads that held the lock or a claim."""
        self._lock = threading.Lock()
        self._claims = OrderedDict(
            item for item in self._claims.items() if item[1].code is not None
        )


PROCESS_CACHE = ObjectCache()
os.register_at_fork(after_in_child=PROCESS_CACHE.forget_other_threads)


class ObjectMaker:
    """Compiles routines to objects, through the caches and the pool.

    `request` routines as they become known, `finish`, and then ask for the results.
    """

    def __init__(
        self,
        device: Device,
        jobs: JobTable,
        pool: Pool,
        store: Store | None,
        debug: DebugFolder | None,
    ) -> None:
        self._device = device
        self._jobs = jobs
        self._pool = pool
        self._store = store
        self._debug = debug
        self._library = ObjectCache() if debug else PROCESS_CACHE
        self._key_prefix = f"{compiler_fingerprint()} {device.toolchain.key} "
        self._requested: set[str] = set()
        self._borrowed: list[tuple[Routine, JobKind, Claim]] = []
        self._results: dict[str, bytes | str] = {}

    def request(self, entry: Routine, kind: JobKind) -> None:
        for routine in _with_callees([entry]):
            if routine.name not in self._requested:
                self._requested.add(routine.name)
                self._obtain(routine, kind)
        self._pool.turn()

    def finish(self) -> None:
        self._pool.drain()
        while self._borrowed:
            # All of our own claims are settled here, so two builds cannot wait for each other.
            borrowed, self._borrowed = self._borrowed, []
            for _, _, claim in borrowed:
                claim.settled.wait()
            for routine, kind, claim in borrowed:
                if claim.code is None:
                    self._obtain(routine, kind)
                else:
                    self._results[routine.name] = claim.code
            self._pool.drain()

    def failure(self, entry: Routine) -> str | None:
        """Why `entry` or one of its callees has no object."""
        results = (self._results[routine.name] for routine in _with_callees([entry]))
        return next((result for result in results if isinstance(result, str)), None)

    def objects(self, entries: Iterable[Routine]) -> tuple[bytes, ...]:
        """All that `entries` need, once each. None may have a failure."""
        results = (self._results[routine.name] for routine in _with_callees(entries))
        return tuple(result for result in results if isinstance(result, bytes))

    def close(self) -> None:
        self._library.abandon(self)

    def _obtain(self, routine: Routine, kind: JobKind) -> None:
        key = self._key_prefix + routine.name
        claim = self._library.claim(key, self)
        if claim.owner is not self:
            self._borrowed.append((routine, kind, claim))
        elif self._store and (cached := self._store.read(EntryKind.KERNELS, key)) is not None:
            record(Count.CACHE_HITS)
            self._settle(routine, cached.tobytes())
        else:
            self._build(routine, kind)

    def _build(self, routine: Routine, kind: JobKind) -> None:
        job = self._jobs.add(kind, routine.name)
        if self._debug:
            self._debug.keep_routine(routine)
        try:
            source = self._device.emit(routine)
        except Exception as error:
            _log.info("emitting %s failed", routine.name, exc_info=True)
            self._jobs.move(job, JobState.FAILED)
            self._settle(routine, summarise(error))
            return
        if self._debug:
            self._debug.keep_source(routine, source)
        bodies = (routine.body, *(function.body for function in routine.functions))
        seconds = _SECONDS_PER_ROUTINE + _SECONDS_PER_STATEMENT * sum(map(count_statements, bodies))
        self._pool.submit(Task(job, source, seconds, partial(self._receive, routine, source)))

    def _receive(self, routine: Routine, source: str, result: bytes | str) -> None:
        self._settle(routine, result)
        if isinstance(result, bytes):
            record(Count.KERNELS_BUILT)
            if self._store:
                self._store.write(EntryKind.KERNELS, self._key_prefix + routine.name, [result])
            if self._debug:
                self._debug.keep_assembly(routine, self._device.toolchain.assembly(source))

    def _settle(self, routine: Routine, result: bytes | str) -> None:
        self._results[routine.name] = result
        code = result if isinstance(result, bytes) else None
        self._library.settle(self._key_prefix + routine.name, code)


def _with_callees(entries: Iterable[Routine]) -> Iterator[Routine]:
    seen = set()
    pending = list(entries)
    while pending:
        if (routine := pending.pop()).name not in seen:
            seen.add(routine.name)
            pending += routine.callees
            yield routine
