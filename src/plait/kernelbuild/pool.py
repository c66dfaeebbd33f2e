"""Runs compile jobs, the costliest first, in this process and in workers, if they pay.

LLVM has one lock for a process, so threads would not help. The pool has no thread either: its owner
polls it with `turn` between other work. Its workers live no longer than one build.
"""

from __future__ import annotations

import heapq
import logging
import math
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from plait.devices.protocol import Toolchain
from plait.kernelbuild.jobs import Job, JobState, JobTable
from plait.kernelbuild.settings import chosen_workers
from plait.kernelbuild.worker import Outcome, attempt
from plait.records import dataclass
from plait.runtime import thread_count

if TYPE_CHECKING:
    from plait.kernelbuild.process import WorkerProcess

_MAX_DEFAULT_WORKERS = 8  # one parent cannot emit source fast enough for more
_MAX_ATTEMPTS = 3
_START_SECONDS = 30  # after which a worker that is not ready never will be
_WAKE_MILLISECONDS = 100

_log = logging.getLogger("plait")


@dataclass(frozen=True)
class Policy:
    """How many workers to start, and how long to wait for one."""

    most_workers: int
    seconds_per_worker: float = 0.2  # of work, to pay for the start of one; two at least must pay
    patience_seconds: float = 60.0  # of silence from a worker, besides 50 times its job's estimate
    parent_builds: bool = False  # rather than wait for its workers, when it has nothing else to do

    @staticmethod
    def default() -> Policy:
        if getattr(sys, "frozen", False):  # `sys.executable` would start the user's application
            return Policy(0)
        if (workers := chosen_workers()) is None:
            workers = min(thread_count() - 1, _MAX_DEFAULT_WORKERS)  # the parent has a core too
        return Policy(workers, parent_builds=True)


@dataclass(frozen=True, eq=False)
class Task:
    """A compile job in the queue. The costliest sorts first."""

    job: Job
    source: str
    seconds: float  # an estimate
    deliver: Callable[[bytes | str], None]  # gets the object, or why there is none

    def __lt__(self, other: Task) -> bool:
        return (-self.seconds, self.job.id) < (-other.seconds, other.job.id)


class _Licence:
    """Lets one build at a time have workers, so that many threads do not each start a set."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.lock = threading.Lock()


_licence = _Licence()


class Pool:
    """The queue of compile jobs, and the workers that run them. A dead worker's job is retried."""

    def __init__(self, toolchain: Toolchain, jobs: JobTable, policy: Policy) -> None:
        self._toolchain = toolchain
        self._jobs = jobs
        self._policy = policy
        self._waiting: list[Task] = []  # a heap
        self._workers: dict[WorkerProcess, deque[Task]] = {}  # each runs the first of its tasks
        self._submitted_seconds = 0.0
        self._wanted = 0
        self._can_start = True
        self._licence: threading.Lock | None = None

    def expect(self, seconds: float) -> None:
        """Start as many workers as this much work pays for."""
        if (paid_for := int(seconds / self._policy.seconds_per_worker)) >= 2:
            self._wanted = max(self._wanted, min(paid_for, self._policy.most_workers))
        self._start_workers()

    def submit(self, task: Task) -> None:
        heapq.heappush(self._waiting, task)
        self._submitted_seconds += task.seconds
        self.expect(self._submitted_seconds)
        self.turn()

    def turn(self) -> None:
        """Collect and hand out work, without waiting."""
        self._collect()
        self._hand_out(depth=3)  # so that no worker runs dry before the next turn

    def drain(self) -> None:
        """Return when every task has been delivered."""
        while self._waiting or any(self._workers.values()):
            self._start_workers()
            self._hand_out(depth=2 if self._policy.parent_builds else 1)
            if self._waiting and self._may_run_here(self._waiting[0]):
                self._run_here(heapq.heappop(self._waiting))
                self._collect()
                continue
            poll = select.poll()
            for worker in self._workers:
                worker.watch_with(poll)
            poll.poll(_WAKE_MILLISECONDS)
            self._collect()

    def close(self) -> None:
        for worker in self._workers:
            worker.kill()
        if self._licence:  # before the wait, which Ctrl-C may cut short
            self._licence.release()
            self._licence = None
        while self._workers:
            self._workers.popitem()[0].reap()

    def _start_workers(self) -> None:
        while self._can_start and len(self._workers) < self._wanted and self._take_licence():
            from plait.kernelbuild.process import WorkerProcess

            try:
                self._workers[WorkerProcess(self._toolchain)] = deque()
            except OSError as error:
                self._stop_starting(str(error))

    def _take_licence(self) -> bool:
        if self._licence is None and _licence.lock.acquire(blocking=False):
            self._licence = _licence.lock
        return self._licence is not None

    def _stop_starting(self, reason: str) -> None:
        if self._can_start:
            self._can_start = False
            _log.warning("a build worker could not start (%s); building without it", reason)

    def _hand_out(self, depth: int) -> None:
        for level in range(depth):
            for worker, tasks in self._workers.items():
                if self._waiting and worker.is_ready and len(tasks) == level:
                    tasks.append(task := heapq.heappop(self._waiting))
                    worker.send(task.source)
                    if level == 0:
                        self._jobs.move(task.job, JobState.RUNNING)

    def _collect(self) -> None:
        for worker, tasks in list(self._workers.items()):
            for outcome in worker.exchange():
                self._settle(tasks.popleft(), outcome)
                if tasks:
                    self._jobs.move(tasks[0].job, JobState.RUNNING)
            if tasks:
                patience = self._policy.patience_seconds + 50 * tasks[0].seconds
            else:
                patience = math.inf if worker.is_ready else _START_SECONDS
            if worker.has_ended:
                self._retire(worker, "ended")
            elif time.monotonic() - worker.last_progress > patience:
                self._retire(worker, f"was silent for {patience:.0f} s")

    def _retire(self, worker: WorkerProcess, what: str) -> None:
        worker.kill()
        tasks = self._workers.pop(worker)
        reason = f"{what}: {worker.reap()}"
        if not worker.is_ready:
            self._stop_starting(f"it {reason}")
        elif tasks and tasks[0].job.attempts >= _MAX_ATTEMPTS:
            self._settle(tasks.popleft(), Outcome(f"its build worker {reason}"))
        elif tasks:
            _log.warning("a build worker %s; retrying %s", reason, tasks[0].job.subject)
        for task in tasks:
            self._jobs.move(task.job, JobState.WAITING)
            heapq.heappush(self._waiting, task)

    def _may_run_here(self, task: Task) -> bool:
        return not self._workers or (self._policy.parent_builds and not task.job.attempts)

    def _run_here(self, task: Task) -> None:
        if task.job.attempts:  # what ended a worker could end this process
            self._settle(task, Outcome("its build worker ended, and no other could start"))
        else:
            self._jobs.move(task.job, JobState.RUNNING)
            self._settle(task, attempt(self._toolchain.build, task.source))

    def _settle(self, task: Task, outcome: Outcome) -> None:
        state = JobState.DONE if isinstance(outcome.result, bytes) else JobState.FAILED
        self._jobs.move(task.job, state, outcome.seconds)
        task.deliver(outcome.result)
