"""`torch.compile(backend="plait")` beside eager mode and Inductor, each in a process of its own.

Inductor runs with freezing for inference, and chooses channels last by itself. A first call has
empty caches, and includes Dynamo's and AOTAutograd's tracing.
"""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.bench import THREADS, Bench, log
from benchmarks.process import BenchmarkError
from benchmarks.tables import Row, Table, figure, milliseconds
from benchmarks.timing import TURN_SECONDS, compare
from benchmarks.worker import time_calls

_SYSTEMS = {"Eager": None, "Inductor": "inductor", "Plait": "plait"}
_TOLERANCE = 1e-3  # of the largest magnitude in a result

_step: Any = None  # in a measured process


def inference(bench: Bench) -> Iterator[Table]:
    from benchmarks.torch_workloads import INFERENCE

    yield _table(bench, "pytorch_inference", list(INFERENCE)[:: 6 if bench.quick else 1])


def training(bench: Bench) -> Iterator[Table]:
    from benchmarks.torch_workloads import TRAINING

    yield _table(bench, "pytorch_training", list(TRAINING))


def _table(bench: Bench, title: str, names: list[str]) -> Table:
    rows, speeds = zip(*(_measure(bench, name) for name in names), strict=True)
    mean = {"Model": "Geometric mean", "Speed over the faster": f"{geometric_mean(speeds):.2f}"}
    return Table(title, [*rows, dict.fromkeys(rows[0], "") | mean])


def _measure(bench: Bench, name: str) -> tuple[Row, float]:
    log.info("  %s", name)
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        processes = {s: stack.enter_context(ProcessPoolExecutor(1, context)) for s in _SYSTEMS}
        firsts = {
            system: process.submit(_start, name, _SYSTEMS[system], bench.new_folder()).result()
            for system, process in processes.items()
        }
        for ours, theirs in zip(firsts["Plait"][1], firsts["Eager"][1], strict=True):
            if not np.abs(ours - theirs).max() <= _TOLERANCE * np.abs(theirs).max():
                raise BenchmarkError(f"Plait differs from eager mode on {name}")
        turns = {system: partial(_turn_of, process) for system, process in processes.items()}
        timings = compare(turns, bench.effort(5, 6))
    speed = min(timings[peer] / timings["Plait"] for peer in ("Eager", "Inductor"))
    row = {
        "Model": name,
        **{f"{system}, ms": milliseconds(timings[system]) for system in _SYSTEMS},
        "Speed over the faster": f"{speed:.2f}",
        **{
            f"{system}'s first call, s": figure(firsts[system][0])
            for system in ("Inductor", "Plait")
        },
    }
    return row, speed


def _start(name: str, backend: str | None, cache: Path) -> tuple[float, list[np.ndarray]]:
    global _step
    os.environ["PLAIT_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)
    import torch
    from torch._inductor import config

    from benchmarks.torch_workloads import INFERENCE, TRAINING

    torch.set_num_threads(THREADS)
    config.freezing = name in INFERENCE
    torch.manual_seed(0)
    model, step = (INFERENCE | TRAINING)[name]()
    began = time.perf_counter()
    _step = partial(step, torch.compile(model, backend=backend) if backend else model)
    results = _step()
    return time.perf_counter() - began, [x.numpy() for x in results]


def _turn_of(process: Executor) -> float:
    return process.submit(_turn).result()


def _turn() -> float:
    _step()  # another process has had the caches
    return time_calls(_step, TURN_SECONDS)
