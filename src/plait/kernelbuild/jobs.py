"""The jobs of one build. The progress bar, the log and the debug folder all read this ledger."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum

_log = logging.getLogger("plait")


class JobKind(Enum):
    """Only the two that compile are worth sending to a worker."""

    PREBUILD = "pre-build"  # lowers an area, which tells its routines and what each costs to build
    COMPILE_OP = "compile op"
    COMPILE_AREA = "compile area"
    TUNE = "tune"


class JobState(Enum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_open(self) -> bool:
        return self in (JobState.WAITING, JobState.RUNNING)


@dataclass(eq=False)
class Job:
    id: int
    kind: JobKind
    subject: str  # never the user's text
    state: JobState = JobState.WAITING
    attempts: int = 0
    seconds: float = 0.0

    def __str__(self) -> str:
        return (
            f"job {self.id}, {self.kind.value} {self.subject}: {self.state.value} "
            f"(attempt {self.attempts}, {self.seconds * 1000:.1f} ms)"
        )


class Ledger:
    """`ledger[id]` is the job with that id. `watcher` is called after each change of state."""

    def __init__(self, watcher: Callable[["Ledger"], None]) -> None:
        self._watcher = watcher
        self._jobs: list[Job] = []
        self._counts: Counter[tuple[JobKind, JobState]] = Counter()

    def __getitem__(self, id: int) -> Job:
        return self._jobs[id]

    def __iter__(self) -> Iterator[Job]:
        return iter(self._jobs)

    def count(self, kind: JobKind, state: JobState) -> int:
        return self._counts[kind, state]

    def add(self, kind: JobKind, subject: str) -> Job:
        self._jobs.append(job := Job(len(self._jobs), kind, subject))
        self._counts[kind, job.state] += 1
        return job

    def move(self, job: Job, state: JobState, seconds: float = 0.0) -> None:
        self._counts[job.kind, job.state] -= 1
        self._counts[job.kind, state] += 1
        job.state = state
        job.attempts += state is JobState.RUNNING
        job.seconds += seconds
        _log.debug("%s", job)
        self._watcher(self)

    @contextmanager
    def running(self, job: Job) -> Iterator[None]:
        """Run `job` in this process. An interrupt leaves it open, to be cancelled with the rest."""
        self.move(job, JobState.RUNNING)
        start = time.perf_counter()
        try:
            yield
        except Exception:
            self.move(job, JobState.FAILED, time.perf_counter() - start)
            raise
        self.move(job, JobState.DONE, time.perf_counter() - start)

    def cancel_open_jobs(self) -> None:
        for job in self._jobs:
            if job.state.is_open:
                self.move(job, JobState.CANCELLED)
