"""Times calls. Run as a module, it measures one system on one model in a process of its own."""

import json
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait.cli.array_files import as_tables, read_arrays, restored, write_arrays
from plait.diagnostics.difference import difference

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_MIN_CALLS = 3
_WARM_UP_SHARE = 0.1


@dataclass(frozen=True)
class TimingRequest:
    system: str
    model: str
    keywords: dict[str, Any]  # of `plait.load`
    threads: int
    seconds: float
    inputs: str  # an .npz file to read
    dtypes: dict[str, str]  # of its arrays
    outputs: str  # an .npz file to write


@dataclass(frozen=True)
class Measurement:
    start_seconds: float  # from before the import to the first result
    median_seconds: float
    p90_seconds: float
    calls: int
    total_seconds: float
    peak_bytes: int


def time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each call, over about `seconds`, after a warm-up."""
    times: list[float] = []
    for budget, fewest in ((seconds * _WARM_UP_SHARE, 1), (seconds, _MIN_CALLS)):
        times.clear()
        deadline = time.perf_counter() + budget
        while (start := time.perf_counter()) < deadline or len(times) < fewest:
            call()
            times.append(time.perf_counter() - start)
    return times


def relative_difference(actual: Arrays, expected: Arrays) -> float:
    """The worst output's largest difference, over its largest finite expected magnitude."""
    return difference([actual[name] for name in expected], list(expected.values()))


def _open_plait(job: TimingRequest) -> Callable[[Arrays], Arrays]:
    import plait

    plait.set_threads(job.threads)
    return plait.load(job.model, **job.keywords)


def _open_onnxruntime(job: TimingRequest) -> Callable[[Arrays], Arrays]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    for name, size in job.keywords.get("dims", {}).items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _peak_bytes() -> int:
    # getrusage would also count what the parent had when it started this process.
    status = Path("/proc/self/status").read_bytes()
    return int(status.partition(b"VmHWM:")[2].split()[0]) * 1024


def _as_given(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    if array.dtype.kind != "V":
        return array.astype(dtype, copy=False)
    import ml_dtypes

    return restored(array, np.dtype(getattr(ml_dtypes, dtype)))


def _comparable(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(np.float32) if array.dtype.isbuiltin == 2 else array


def _measure(job: TimingRequest) -> Measurement:
    inputs = {k: _as_given(x, job.dtypes[k]) for k, x in read_arrays(Path(job.inputs)).items()}
    start = time.perf_counter()
    run = {"plait": _open_plait, "onnxruntime": _open_onnxruntime}[job.system](job)
    outputs = run(inputs)
    start_seconds = time.perf_counter() - start
    write_arrays(Path(job.outputs), {k: _comparable(x) for k, x in as_tables(outputs).items()})
    del outputs
    times = time_calls(lambda: run(inputs), job.seconds)
    median, p90 = map(float, np.percentile(times, (50, 90)))
    return Measurement(start_seconds, median, p90, len(times), sum(times), _peak_bytes())


if __name__ == "__main__":
    print(json.dumps(asdict(_measure(TimingRequest(**json.load(sys.stdin))))))
