"""The measured process: it holds one model in one system, and answers `process.Process`.

Requests are pickled pairs of a method of `Subject` and its arguments. Before the system it loads
little beyond NumPy, since what it loads would hide import time and add to peak memory.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.systems import Arrays, System


class Startup(NamedTuple):
    """Seconds spent in each step from nothing to a first result."""

    importing: float
    loading: float
    first_call: float

    @property
    def from_load(self) -> float:
        return self.loading + self.first_call

    @property
    def from_import(self) -> float:
        return self.importing + self.from_load


class Subject:
    def start(
        self, system: System, path: Path, inputs: Arrays, threads: int, options: dict[str, Any]
    ) -> tuple[Startup, Arrays]:
        began = time.perf_counter()
        self._module = system.module()
        imported = time.perf_counter()
        self._run, self._inputs = system.open(path, threads, **options), inputs
        loaded = time.perf_counter()
        outputs = self._run(inputs)
        return Startup(imported - began, loaded - imported, time.perf_counter() - loaded), outputs

    def call(self, inputs: Arrays | None = None) -> Arrays:
        return self._run(inputs or self._inputs)

    def time_calls(self, seconds: float) -> float:
        return time_calls(partial(self._run, self._inputs), seconds)

    def counter(self, name: str) -> int:
        """A field of `plait.stats()`."""
        return getattr(self._module.stats(), name)

    def peak_bytes(self) -> int:
        # Not getrusage: its peak survives exec, so it would start at the parent's size.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def time_calls(call: Callable[[], object], seconds: float) -> float:
    """The median time of the calls that fit in `seconds`, or of one."""
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        call()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))


def wait_until_idle() -> None:
    """Pools spin after their last task, which would slow the process whose turn is next."""
    pause = 0.01
    for _ in range(100):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return
    raise RuntimeError("the process still uses the CPU a second after its last call")


def serve() -> None:
    subject = Subject()
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as replies:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so no library prints into a reply
        while sys.stdin.buffer.peek(1):
            method, arguments = pickle.load(sys.stdin.buffer)
            reply = method(subject, *arguments)
            wait_until_idle()
            pickle.dump(reply, replies)
            replies.flush()
