"""NumPy programs under `plait.jit`, beside NumPy itself and the compilers that people use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

import numpy as np

from benchmarks.agreement import TOLERANCE
from benchmarks.bench import THREADS, Bench, log
from benchmarks.process import BenchmarkError
from benchmarks.programs.cases import CASES, Group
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
    speeds, gains = [], {}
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
        gains[name] = min(timing / plait for timing in timings.values())
        log.info("    %.2f times the fastest", gains[name])
        speeds.append(
            {"Program": workload.title, **times, "Gain on the fastest": f"{gains[name]:.2f}"}
        )
    groups = {
        f"Geometric mean, {group.name.lower()}": [
            gain for name, gain in gains.items() if CASES[name].group is group
        ]
        for group in Group
    }
    means = [
        dict.fromkeys(speeds[0], "")
        | {"Program": title, "Gain on the fastest": f"{geometric_mean(members):.2f}"}
        for title, members in (groups | {"Geometric mean": list(gains.values())}).items()
        if members
    ]
    yield Table("programs", [*speeds, *means])
