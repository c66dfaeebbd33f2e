"""The jobs of one build, and a progress bar that follows them on a terminal."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from typing import TYPE_CHECKING

from plait.records import dataclass

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_FIRST_SECONDS = 0.5  # a shorter build is not worth a flicker, nor the import of rich
_REDRAW_SECONDS = 0.1
_log = logging.getLogger("plait")


class JobKind(Enum):
    """The kinds of job. Only the two that compile are worth sending to a worker."""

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


class JobTable:
    """The jobs of one build, indexed by id. `watcher` is called after each change of state."""

    def __init__(self, watcher: Callable[["JobTable"], None]) -> None:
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


_BUILDING = (JobKind.PREBUILD, JobKind.COMPILE_OP, JobKind.COMPILE_AREA)


class ProgressBar:
    def __init__(self) -> None:
        try:
            self._is_wanted = sys.stderr.isatty()
        except (AttributeError, OSError, ValueError):  # it is None, closed, or only has `write`
            self._is_wanted = False
        self._due = time.monotonic() + _FIRST_SECONDS
        self._shown: tuple[Progress, TaskID] | None = None

    def update(self, jobs: JobTable) -> None:
        if not self._is_wanted or time.monotonic() < self._due:
            return
        self._due = time.monotonic() + _REDRAW_SECONDS
        is_tuning = any(jobs.count(JobKind.TUNE, state) for state in JobState if state.is_open)
        kinds = (JobKind.TUNE,) if is_tuning else _BUILDING
        counts = {state: sum(jobs.count(kind, state) for kind in kinds) for state in JobState}
        if not any(counts.values()):
            return
        progress, task = self._shown or self._show()
        progress.update(
            task,
            description="Tuning kernels" if is_tuning else "Building kernels",
            completed=sum(count for state, count in counts.items() if not state.is_open),
            total=sum(counts.values()),
            visible=True,
            refresh=True,
        )

    def close(self) -> None:
        if self._shown:
            self._shown[0].stop()

    def _show(self) -> "tuple[Progress, TaskID]":
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress

        progress = Progress(
            "{task.description}",
            BarColumn(),
            MofNCompleteColumn(),
            console=Console(stderr=True),
            auto_refresh=False,  # a drawing thread would disturb the tuner's timings
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._shown = progress, progress.add_task("", visible=False)
        progress.start()
        return self._shown
