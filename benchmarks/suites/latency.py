"""The real models, call by call: time, scaling, distance from the limit, fusion and memory."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import partial
from statistics import geometric_mean

from benchmarks.bench import THREADS, Bench
from benchmarks.chart import bar_chart
from benchmarks.limits import FmaLoop, MemoryScan, Work, count_work
from benchmarks.process import BenchmarkError, Process, Workload
from benchmarks.systems import PEERS, System
from benchmarks.tables import Row, Table, figure, milliseconds, ratio
from benchmarks.timing import Timing

_COUNTS = (1, THREADS)
_PEAK, _BANDWIDTH, _UNFUSED = "peak", "bandwidth", "unfused"
_OVERHEAD_SECONDS = 1e-3
"""A call shorter than this measures overhead, and is left out of the mean."""

Timings = dict[Hashable, Timing]


def latency(bench: Bench) -> Iterator[Table]:
    limits = {_PEAK: FmaLoop().seconds_per_flop, _BANDWIDTH: MemoryScan().seconds_per_byte}
    probes = {(name, n): partial(probe, n) for name, probe in limits.items() for n in _COUNTS}
    tables: dict[str, list[Row]] = defaultdict(list)
    results: dict[str, Timings] = {}
    for workload in bench.workloads(every_shape=True):
        results[workload.title], rows = _measure(bench, workload, probes)
        for name, row in rows:
            tables[name].append({"Model": workload.title, **row})
    yield _summary(results)
    for name, rows in tables.items():
        yield Table(name, rows)


def _measure(
    bench: Bench, workload: Workload, probes: Mapping[Hashable, Callable[[], float]]
) -> tuple[Timings, list[tuple[str, Row]]]:
    work = count_work(workload)
    cache = bench.new_folder()
    with Process(System.PLAIT, workload, THREADS, cache=cache) as cold:
        cold_bytes = cold.peak_bytes()
    with bench.contest(seconds=12) as contest:
        for system in (systems := (System.PLAIT, *workload.peers)):
            for threads in _COUNTS:
                contest.enter((system, threads), system, workload, threads, cache=cache)
        fused = contest.processes[System.PLAIT, THREADS]
        if built := fused.counter("kernels_built"):
            raise BenchmarkError(f"Plait built {built} kernels of {workload.title} a second time")
        unfused = contest.enter(_UNFUSED, System.PLAIT, workload, THREADS, cache=cache, fuse=False)
        timings = contest.run(probes)
        peaks = {system: contest.processes[system, THREADS].peak_bytes() for system in systems}
        return timings, [
            *(("latency", _against_peers(timings, n)) for n in _COUNTS),
            *(("limit", _against_limit(timings, n, work)) for n in _COUNTS if work.flops),
            ("scaling", _scaling(timings)),
            ("fusion", _fusion(timings, fused, unfused)),
            ("memory", _memory(timings, peaks, cold_bytes)),
        ]


def _summary(results: Mapping[str, Timings]) -> Table:
    def speed(timings: Timings, threads: int) -> float:
        peers = (timings[peer, threads] for peer in PEERS if (peer, threads) in timings)
        return min(peer / timings[System.PLAIT, threads] for peer in peers)

    speeds = {title: {n: speed(timings, n) for n in _COUNTS} for title, timings in results.items()}
    if long := [t for t in results if results[t][System.PLAIT, 1].seconds > _OVERHEAD_SECONDS]:
        speeds["Geometric mean"] = {n: geometric_mean(speeds[t][n] for t in long) for n in _COUNTS}
    rows = [
        {"Model": title, "1 thread": f"{row[1]:.2f}", f"{THREADS} threads": f"{row[THREADS]:.2f}"}
        for title, row in speeds.items()
    ]
    bars = {title: row[THREADS] for title, row in speeds.items()}
    return Table("summary", rows, bar_chart(f"Speed over the faster peer, {THREADS} threads", bars))


def _cells(
    heading: str,
    timings: Timings,
    cell: Callable[[System], str],
    systems: Iterable[System] = System,
) -> Row:
    return {heading.format(x): cell(x) if (x, 1) in timings else "cannot run" for x in systems}


def _against_peers(timings: Timings, threads: int) -> Row:
    plait = timings[System.PLAIT, threads]
    return {
        "Threads": str(threads),
        **_cells("{}, ms", timings, lambda system: milliseconds(timings[system, threads])),
        **_cells(
            "Speed over {}", timings, lambda peer: ratio(timings[peer, threads], plait), PEERS
        ),
    }


def _against_limit(timings: Timings, threads: int, work: Work) -> Row:
    bounds = {_PEAK: work.flops, _BANDWIDTH: work.bytes}
    binding = max(bounds, key=lambda name: bounds[name] * timings[name, threads].seconds)
    amount, unit = bounds[binding], timings[binding, threads]
    return {
        "Threads": str(threads),
        "Bound by": f"{figure(1e-9 / unit.seconds)} {'GFLOP' if binding == _PEAK else 'GB'}/s",
        "Limit, ms": figure(amount * unit.seconds * 1e3),
        **_cells("{}", timings, lambda each: f"{amount * (unit / timings[each, threads]):.0%}"),
    }


def _scaling(timings: Timings) -> Row:
    def gain(contender: Hashable) -> str:
        return ratio(timings[contender, 1], timings[contender, THREADS])

    return {**_cells("{}", timings, gain), "FMA loop": gain(_PEAK)}


def _fusion(timings: Timings, fused: Process, unfused: Process) -> Row:
    with_fusion, without = timings[System.PLAIT, THREADS], timings[_UNFUSED]
    return {
        "Launches": str(fused.count_in_one_call("kernel_launches")),
        "Unfused launches": str(unfused.count_in_one_call("kernel_launches")),
        "Fused, ms": milliseconds(with_fusion),
        "Unfused, ms": milliseconds(without),
        "Gain": ratio(without, with_fusion),
        "Error": f"{fused.error:.1e}",
        "Unfused error": f"{unfused.error:.1e}",
    }


def _memory(timings: Timings, peaks: dict[System, int], cold_bytes: int) -> Row:
    return {
        **_cells("{}, MiB", timings, lambda system: figure(peaks[system] / 2**20)),
        "Plait over ONNX Runtime": ratio(peaks[System.PLAIT], peaks[System.ONNX_RUNTIME]),
        "Plait cold, MiB": figure(cold_bytes / 2**20),
    }
