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
from benchmarks.tables import Table, figure, milliseconds

_ABSENT = "-"


@dataclass(frozen=True)
class _Workload:
    title: str
    path: str  # the program's name
    inputs: Arrays
    tolerance: float = TOLERANCE

    @cached_property
    def expected(self) -> Arrays:
        """Python itself, once: that takes some seconds where it loops over elements."""
        return Compiler.NUMPY.open(self.path, THREADS)(self.inputs)


def programs(bench: Bench) -> Iterator[Table]:
    speeds, colds, gains, cold_gains = [], [], [], []
    for name in bench.programs:
        case = CASES[name]
        log.info("  %s", case.title)
        arguments = case.make(np.random.default_rng(0))
        workload = _Workload(case.title, name, {str(n): x for n, x in enumerate(arguments)})
        with bench.contest(seconds=4) as contest:
            for compiler in (each for each in Compiler if each.can_run(name)):
                try:
                    contest.enter(compiler, compiler, workload, THREADS, cache=bench.new_folder())
                except BenchmarkError as error:
                    if compiler is not Compiler.PARALLEL_NUMBA:  # which refuses some broadcasts
                        raise
                    log.warning("    %s", error)
            timings = contest.run()
            cold = {key: process.startup.from_load for key, process in contest.processes.items()}
        times = {
            f"{c}, ms": milliseconds(timings[c]) if c in timings else _ABSENT for c in Compiler
        }
        plait = timings.pop(Compiler.PLAIT)
        gains.append(min(timing / plait for timing in timings.values()))
        speeds.append({"Program": case.title, **times, "Gain on the fastest": f"{gains[-1]:.2f}"})
        cold_gain = _ABSENT
        if Compiler.NUMBA in cold:
            cold_gains.append(cold[Compiler.NUMBA] / cold[Compiler.PLAIT])
            cold_gain = f"{cold_gains[-1]:.2f}"
        compared = (Compiler.PLAIT, Compiler.JAX, Compiler.NUMBA)
        firsts = {f"{c}, s": figure(cold[c]) if c in cold else _ABSENT for c in compared}
        colds.append({"Program": case.title, **firsts, "Gain on Numba": cold_gain})
    yield Table("programs", _with_mean(speeds, gains))
    yield Table("first-calls", _with_mean(colds, cold_gains))


def _with_mean(rows: list[dict[str, str]], gains: list[float]) -> list[dict[str, str]]:
    first, *others, last = rows[0]
    mean = {first: "Geometric mean", **dict.fromkeys(others, "")}
    return [*rows, {**mean, last: f"{geometric_mean(gains):.2f}" if gains else _ABSENT}]
