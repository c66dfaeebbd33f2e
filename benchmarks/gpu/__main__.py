"""Measure Plait on a GPU beside torch.compile and JAX, and print Markdown tables.

Each case has a process. They compile side by side, and then take the GPU one at a time. JAX, which
times many kernels as it compiles, compiles then too.
"""

import argparse
import importlib.metadata
import multiprocessing
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import plait
from benchmarks.gpu.cases import TABLES
from benchmarks.process import BenchmarkError
from benchmarks.tables import Row, Table, milliseconds, ratio
from benchmarks.timing import Timing
from plait.devices.cuda.gpu import open_gpu


def row(title: str, timings: Mapping[str, Timing]) -> Row:
    best = min((x for name, x in timings.items() if name != "Plait"), key=lambda x: x.seconds)
    times = {name: milliseconds(timing) for name, timing in timings.items()}
    return {"Time, ms": title, **times, "Best peer / Plait": ratio(best, timings["Plait"])}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="only the cases with these words")
    words = parser.parse_args().words
    plait.tensor(np.zeros(1), "cuda")  # says what is missing before the peers do
    versions = (f"{name} {importlib.metadata.version(name)}" for name in ("torch", "jax"))
    print(open_gpu(0).name, *versions, sep=", ")

    cases = [case for table in TABLES.values() for case in table if words in case.title]
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # the cases keep the cores busy
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    context, rows = multiprocessing.get_context("spawn"), {}
    with context.Manager() as shared, ProcessPoolExecutor(len(cases), context) as pool:
        order = shared.Barrier(len(cases)), shared.Lock()
        futures = {case.title: pool.submit(case.race, *order) for case in cases}
        for title, future in futures.items():
            if error := future.exception():
                print(f"{title} failed: {error!r}", file=sys.stderr, flush=True)
            else:
                rows[title] = row(title, future.result())
    for name, table in TABLES.items():
        if measured := [rows[case.title] for case in table if case.title in rows]:
            print(f"\n{Table(name, measured).markdown()}")
    return len(rows) < len(cases)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, plait.DeviceError) as error:
        sys.exit(f"the benchmark stopped: {error}")
