"""A system running a workload in a process of its own, whose results have been checked."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from benchmarks.agreement import TOLERANCE, relative_error
from benchmarks.systems import PEERS, Arrays, System
from benchmarks.timing import TURN_SECONDS
from benchmarks.worker import Subject


class BenchmarkError(Exception):
    """A figure cannot be had, or would not mean what its table says."""


@dataclass(frozen=True)
class Workload:
    title: str
    path: Path
    inputs: Arrays
    tolerance: float = TOLERANCE
    peers: tuple[System, ...] = PEERS

    @cached_property
    def expected(self) -> Arrays:
        return System.ONNX_RUNTIME.open(self.path, threads=1)(self.inputs)


class Process:
    """Has given a right first result once constructed. Use it in a `with`.

    `cache` and `build_workers` are Plait's settings; `options` go to the system's opener.
    """

    def __init__(
        self,
        system: System,
        workload: Workload,
        threads: int,
        *,
        cache: Path | None = None,
        build_workers: int | None = None,
        **options: Any,
    ) -> None:
        self._title = f"{system} on {workload.title} with {dict(threads=threads, **options)}"
        self._expected, self._tolerance = workload.expected, workload.tolerance
        # None of the user's own settings, and above all not their cache.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PLAIT_")}
        if cache is not None:
            environment["PLAIT_CACHE_DIR"] = str(cache)
        if build_workers is not None:
            environment["PLAIT_BUILD_WORKERS"] = str(build_workers)
        self._child = subprocess.Popen(
            [sys.executable, "-c", "from benchmarks.worker import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[1],
            env=environment,
        )
        try:
            self.startup, outputs = self._ask(
                Subject.start, system, workload.path, workload.inputs, threads, options
            )
            self.error = self._check(outputs)
        except BaseException as error:
            self.__exit__(type(error))
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self._child.kill()
        self._child.communicate()

    def warm_up(self) -> None:
        """Also checks a later call, which runs on memory that earlier ones left dirty."""
        self.turn()
        self._check(self._ask(Subject.call))

    def turn(self) -> float:
        """Seconds per call, over one short burst."""
        return self._ask(Subject.time_calls, TURN_SECONDS)

    def call(self, inputs: Arrays) -> Arrays:
        return self._ask(Subject.call, inputs)

    def peak_bytes(self) -> int:
        return self._ask(Subject.peak_bytes)

    def counter(self, name: str) -> int:
        return self._ask(Subject.counter, name)

    def count_in_one_call(self, name: str) -> int:
        before = self.counter(name)
        self._ask(Subject.call)
        return self.counter(name) - before

    def _check(self, outputs: Arrays) -> float:
        error = relative_error(outputs, self._expected)
        if error > self._tolerance:
            raise BenchmarkError(
                f"{self._title} differs from the reference by {error:.2g} of the largest magnitude"
            )
        return error

    def _ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        try:
            pickle.dump((method, arguments), self._child.stdin)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        except (BrokenPipeError, EOFError):
            raise BenchmarkError(f"{self._title} ended with status {self._child.wait()}") from None
