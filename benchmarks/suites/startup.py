"""What comes before the first result: cold and warm starts, large graphs, and tuning."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchmarks import graphs
from benchmarks.bench import THREADS, Bench
from benchmarks.process import Process, Workload
from benchmarks.programs.compilers import Compiler
from benchmarks.suites.programs import ProgramWorkload, program_workload
from benchmarks.systems import PEERS, System
from benchmarks.tables import Table, figure, milliseconds, ratio
from benchmarks.timing import Timing, alternate
from benchmarks.worker import Startup

_MEAN = "Geometric mean"


@dataclass(frozen=True)
class _Start:
    """One new process, up to its first result."""

    times: Startup
    kernels_built: int = 0


def _start_peer(system: System, workload: Workload) -> _Start:
    with Process(system, workload, THREADS) as process:
        return _Start(process.startup)


def _start_plait(workload: Workload, cache: Path, workers: int | None = None) -> _Start:
    with Process(System.PLAIT, workload, THREADS, cache=cache, build_workers=workers) as process:
        return _Start(process.startup, process.counter("kernels_built"))


def _start_cold(bench: Bench, workload: Workload, workers: int | None = None) -> _Start:
    cache = bench.new_folder()
    start = _start_plait(workload, cache, workers)
    shutil.rmtree(cache)  # it holds a copy of the weights
    return start


def _from_load(starts: list[_Start]) -> Timing:
    return Timing([start.times.from_load for start in starts])


def _kernels_built(starts: list[_Start]) -> str:
    return str(max(start.kernels_built for start in starts))


def cold(bench: Bench) -> Iterator[Table]:
    rows = []
    for workload in bench.workloads():
        turns = {
            "alone": partial(_start_cold, bench, workload, 0),
            "default": partial(_start_cold, bench, workload),
            System.OPENVINO: partial(_start_peer, System.OPENVINO, workload),
        }
        starts = alternate(turns, bench.effort(rounds=3))
        alone, together = _from_load(starts["alone"]), _from_load(starts["default"])
        peer = Timing([start.times.loading for start in starts[System.OPENVINO]])
        rows.append(
            {
                "Model": workload.title,
                "Kernels built": _kernels_built(starts["default"]),
                "No worker, ms": milliseconds(alone),
                "Default, ms": milliseconds(together),
                "Gain over no worker": ratio(alone, together),
                "OpenVINO compile, ms": milliseconds(peer),
                "Time over OpenVINO": ratio(together, peer),
            }
        )
    yield Table("cold", rows)


def warm(bench: Bench) -> Iterator[Table]:
    rows = []
    for workload in bench.workloads():
        cache = bench.new_folder()
        _start_plait(workload, cache)
        turns = {
            System.PLAIT: partial(_start_plait, workload, cache),
            **{peer: partial(_start_peer, peer, workload) for peer in PEERS},
        }
        starts = alternate(turns, bench.effort(rounds=5))
        timings = {
            system: Timing([start.times.from_import for start in starts[system]])
            for system in System
        }
        rows.append(
            {
                "Model": workload.title,
                "Kernels built": _kernels_built(starts[System.PLAIT]),
                **{f"{system}, ms": milliseconds(timing) for system, timing in timings.items()},
                "Time over ONNX Runtime": ratio(
                    timings[System.PLAIT], timings[System.ONNX_RUNTIME]
                ),
            }
        )
    yield Table("warm", rows)


def first_calls(bench: Bench) -> Iterator[Table]:
    rows, ratios = [], []
    for name in filter(Compiler.JAX.can_run, bench.programs):
        workload, cache = program_workload(name), bench.new_folder()
        cold = _first_call(Compiler.PLAIT, workload, cache)
        cached = _first_call(Compiler.PLAIT, workload, cache)
        peer = _first_call(Compiler.JAX, workload, cache)
        ratios.append((cold / peer, cached / peer))
        seconds = {"Cold, s": figure(cold), "Cached, s": figure(cached), "JAX, s": figure(peer)}
        rows.append({"Program": workload.title, **seconds, **_over_jax(*ratios[-1])})
    means = _over_jax(*map(geometric_mean, zip(*ratios, strict=True)))
    yield Table("first-calls", [*rows, {**dict.fromkeys(rows[0], ""), "Program": _MEAN, **means}])


def _first_call(compiler: Compiler, workload: ProgramWorkload, cache: Path) -> float:
    with Process(compiler, workload, THREADS, cache=cache) as process:
        return process.startup.from_load


def _over_jax(cold: float, cached: float) -> dict[str, str]:
    return {"Cold over JAX": f"{cold:.2f}", "Cached over JAX": f"{cached:.2f}"}


def growth(bench: Bench) -> Iterator[Table]:
    sizes = (1_000, 10_000)
    turns = {
        nodes: partial(_start_cold, bench, graphs.network(nodes, bench.new_folder()))
        for nodes in sizes
    }
    starts = alternate(turns, bench.effort(rounds=2))
    timings = {nodes: _from_load(starts[nodes]) for nodes in sizes}
    rows = [
        {
            "Nodes": f"{nodes:,}",
            "Kernels built": _kernels_built(starts[nodes]),
            "Cold start, ms": milliseconds(timing),
            "Time over the smallest": ratio(timing, timings[sizes[0]]),
        }
        for nodes, timing in timings.items()
    ]
    yield Table("growth", rows)


def tuning(bench: Bench) -> Iterator[Table]:
    rows = []
    for workload in bench.workloads():
        with bench.contest(seconds=5) as contest:
            for tune in (False, True):
                # A cache each, or the default could use what the tuner stored.
                cache = bench.new_folder()
                contest.enter(tune, System.PLAIT, workload, THREADS, cache=cache, tune=tune)
            timings = contest.run()
        starts = {tune: process.startup.from_load for tune, process in contest.processes.items()}
        rows.append(
            {
                "Model": workload.title,
                "Default, ms": milliseconds(timings[False]),
                "Tuned, ms": milliseconds(timings[True]),
                "Gain": ratio(timings[False], timings[True]),
                "Default cold start, s": figure(starts[False]),
                "Tuned cold start, s": figure(starts[True]),
            }
        )
    yield Table("tuning", rows)
