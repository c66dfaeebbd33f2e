"""What jitted functions gain from a second thread, for sibling calls."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import plait
from benchmarks.bench import THREADS, Bench
from benchmarks.process import BenchmarkError
from benchmarks.tables import Table, milliseconds, ratio
from benchmarks.timing import TURN_SECONDS, Timing, compare
from benchmarks.worker import time_calls

_DEPTH = 8


def _settle(x: Any, trips: int) -> Any:
    for _ in range(trips):
        x = 0.9 * x + np.sin(x)
    return x


def _fold(values: Any, node: int) -> Any:
    if 2 * node >= len(values):
        return _settle(values[node], 5000)
    return _fold(values, 2 * node) - _fold(values, 2 * node + 1) / 2


def _encode(weights: Any, words: Any, node: int) -> Any:
    if node >= 2**_DEPTH:
        return words[node % len(words)]
    children = _encode(weights, words, 2 * node), _encode(weights, words, 2 * node + 1)
    return np.tanh(weights @ np.concatenate(children))


def _score(weights: Any, words: Any) -> Any:
    return _encode(weights, words, 1).sum()


def _recursions() -> Iterator[tuple[str, Callable[..., Any], tuple[Any, ...]]]:
    rng = np.random.default_rng(0)
    yield "64 leaves of 5,000 trips", _fold, (rng.normal(size=128), 1)
    for width in (64, 320):
        weights = (rng.normal(size=(width, 2 * width)) / np.sqrt(2 * width)).astype(np.float32)
        args = weights, rng.normal(size=(8, width)).astype(np.float32)
        yield f"Tree network of width {width}", _score, args
        yield "Its gradient", plait.grad(_score), args


def _timed(calls: dict[Any, Callable[[], Any]], title: str, bench: Bench) -> dict[Any, Timing]:
    first, *others = (call() for call in calls.values())
    if not all(np.array_equal(first, other) for other in others):
        raise BenchmarkError(f"{title} gives different results")
    turns = {key: partial(time_calls, call, TURN_SECONDS) for key, call in calls.items()}
    return compare(turns, bench.effort(5, 6))


def siblings(bench: Bench) -> Iterator[Table]:
    plait.set_threads(THREADS)
    rows = []
    for title, function, args in _recursions():
        ways = (("auto", 1), ("auto", THREADS), ("native", THREADS))
        calls = {
            (control, n): partial(plait.jit(function, control=control, threads=n), *args)
            for control, n in ways
        }
        one, many, native = map(_timed(calls, title, bench).get, ways)
        rows.append(
            {
                "Program": title,
                "1 thread, ms": milliseconds(one),
                f"{THREADS} threads, ms": milliseconds(many),
                "Gain": ratio(one, many),
                'Gain on `control="native"`': ratio(native, many),
            }
        )
    yield Table("siblings", rows)
