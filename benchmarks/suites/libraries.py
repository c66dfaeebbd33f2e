"""Large library calls under `plait.jit`, beside the library's own. Both run in this process."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

import plait
from benchmarks.bench import THREADS, Bench, log
from benchmarks.tables import Row, Table, milliseconds, ratio
from benchmarks.timing import TURN_SECONDS, Timing, compare
from benchmarks.worker import time_calls, wait_until_idle


def calls(bench: Bench) -> Iterator[Table]:
    from benchmarks.library.calls import CALLS

    plait.set_threads(THREADS)
    yield Table("libraries", [_call(bench, *each) for each in CALLS])


def _call(bench: Bench, title: str, function: Callable, make: Callable) -> Row:
    log.info("  %s", title)
    arguments = make(np.random.default_rng(0))
    ours = partial(plait.jit(function, strict=True), *copy.deepcopy(arguments))
    timings = _timed(bench, {"Plait": ours, "Library": partial(function, *arguments)})
    times = {f"{name}, ms": milliseconds(each) for name, each in timings.items()}
    return {"Call": title, **times, "Speed over it": ratio(timings["Library"], timings["Plait"])}


def pools(bench: Bench) -> Iterator[Table]:
    from benchmarks.library.calls import ALTERNATIONS

    plait.set_threads(THREADS)
    yield Table("pools", [_alternation(bench, *each) for each in ALTERNATIONS])


def _alternation(bench: Bench, title: str, step: Callable, is_compiled: bool, order: int) -> Row:
    from benchmarks.library.calls import kernel

    log.info("  %s", title)
    first = plait.jit(kernel, strict=True)
    second = plait.jit(step, strict=True) if is_compiled else step
    matrix = kernel(start := np.random.default_rng(0).normal(size=(order, order)))
    timings = _timed(
        bench,
        {"Plait": lambda: second(first(start)), "NumPy": lambda: step(kernel(start))},
        {"first": partial(first, start), "second": partial(second, matrix)},
    )
    apart = Timing(np.add(timings["first"].samples, timings["second"].samples))
    return {
        "In turn": title,
        "Plait, ms": milliseconds(timings["Plait"]),
        "Each alone, summed, ms": milliseconds(apart),
        "NumPy, ms": milliseconds(timings["NumPy"]),
        "Over the sum": ratio(timings["Plait"], apart),
        "Speed over NumPy": ratio(timings["NumPy"], timings["Plait"]),
    }


def _timed(
    bench: Bench, rivals: Mapping[str, Callable], others: Mapping[str, Callable] | None = None
) -> dict[str, Timing]:
    """The two `rivals` must agree."""
    ours, theirs = (call() for call in rivals.values())
    np.testing.assert_allclose(ours, theirs, 0, 1e-8 * np.abs(theirs).max(), strict=True)
    turns = {name: partial(_turn, call) for name, call in {**rivals, **(others or {})}.items()}
    return compare(turns, bench.effort(7))


def _turn(call: Callable) -> float:
    wait_until_idle()
    call()
    return time_calls(call, TURN_SECONDS / 2)
