"""NumPy programs under `plait.jit`, beside NumPy itself and the compilers that people use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

import numpy as np

from benchmarks.agreement import TOLERANCE
from benchmarks.bench import THREADS, Bench, log
from benchmarks.process import BenchmarkError
from benchmarks.programs.cases import CASES
from benchmarks.programs.compilers import Compiler
from benchmarks.systems import Arrays
from benchmarks.tables import Table, milliseconds

_ABSENT = "-"


@dataclass(frozen=True)
class ProgramWorkload:
    title: str
    path: str  # the program's name
    inputs: Arrays
    tolerance: float = TOLERANCE

    @cached_property
    def expected(self) -> Arrays:
        """Python itself, once: that takes some seconds where it loops over elements."""
        return Compiler.NUMPY.open(self.path, THREADS)(self.inputs)


def program_workload(name: str) -> ProgramWorkload:
    case = CASES[name]
    log.info("  %s", case.title)
    arguments = case.make(np.random.default_rng(0))
    return ProgramWorkload(case.title, name, {str(n): x for n, x in enumerate(arguments)})


def programs(bench: Bench) -> Iterator[Table]:
    speeds, gains = [], []
    for name in bench.programs:
        workload = program_workload(name)
        with bench.contest(seconds=4) as contest:
            for compiler in (each for each in Compiler if each.can_run(name)):
                try:
                    contest.enter(compiler, compiler, workload, THREADS, cache=bench.new_folder())
                except BenchmarkError as error:
                    if compiler is not Compiler.PARALLEL_NUMBA:  # which refuses some broadcasts
                        raise
                    log.warning("    %s", error)
            timings = contest.run()
        times = {
            f"{c}, ms": milliseconds(timings[c]) if c in timings else _ABSENT for c in Compiler
        }
        plait = timings.pop(Compiler.PLAIT)
        gains.append(min(timing / plait for timing in timings.values()))
        speeds.append(
            {"Program": workload.title, **times, "Gain on the fastest": f"{gains[-1]:.2f}"}
        )
    mean = {"Program": "Geometric mean", "Gain on the fastest": f"{geometric_mean(gains):.2f}"}
    yield Table("programs", [*speeds, dict.fromkeys(speeds[0], "") | mean])
