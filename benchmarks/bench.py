"""What every suite is given: the chosen models, how long to measure, and scratch folders."""

import logging
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.models import Model, Shape
from benchmarks.process import Process, Workload
from benchmarks.systems import System
from benchmarks.timing import Effort, Timing, compare

log = logging.getLogger("benchmarks")

THREADS = 2


class Contest:
    """Processes that stay alive, idle between their turns, to be timed against each other."""

    def __init__(self, stack: ExitStack, effort: Effort) -> None:
        self._stack, self._effort = stack, effort
        self.processes: dict[Hashable, Process] = {}

    def enter(
        self, key: Hashable, system: System, workload: Workload, threads: int, **settings: Any
    ) -> Process:
        process = self._stack.enter_context(Process(system, workload, threads, **settings))
        process.warm_up()
        self.processes[key] = process
        return process

    def run(
        self, others: Mapping[Hashable, Callable[[], float]] | None = None
    ) -> dict[Hashable, Timing]:
        """`others` are further turns, to be taken in the same rounds."""
        turns = {key: process.turn for key, process in self.processes.items()}
        return compare({**turns, **(others or {})}, self._effort)


@dataclass(frozen=True)
class Bench:
    models: tuple[Model, ...]
    quick: bool
    scratch: Path
    programs: tuple[str, ...]

    def effort(self, rounds: int, seconds: float = 0) -> Effort:
        return Effort(-(-rounds // 3), seconds / 4) if self.quick else Effort(rounds, seconds)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @contextmanager
    def contest(self, seconds: float) -> Iterator[Contest]:
        with ExitStack() as stack:
            yield Contest(stack, self.effort(5, seconds))

    def workloads(self, every_shape: bool = False) -> Iterator[Workload]:
        for model in self.models:
            path = model.fetch()
            for shape in model.shapes if every_shape and not self.quick else model.shapes[:1]:
                workload = Workload(
                    _title(model, shape), path, model.inputs(shape), model.tolerance, model.peers
                )
                log.info("  %s", workload.title)
                yield workload


def _title(model: Model, shape: Shape) -> str:
    return f"{model.title} {'x'.join(map(str, shape))}"
