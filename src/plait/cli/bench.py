"""`plait bench`.

Each system runs in a process of its own, since an idle thread pool spins. They take turns over
several rounds, so that a change in the machine's load reaches both.
"""

import importlib.util
import json
import math
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from plait.api.model import SUFFIX
from plait.api.names import plain
from plait.cli import measuring
from plait.cli.arguments import (
    ModelFile,
    check_destination,
    open_call,
    print_inputs,
    require_tensors,
    settle_threads,
)
from plait.cli.array_files import read_arrays, write_arrays
from plait.cli.measuring import Measurement, TimingRequest, relative_difference
from plait.cli.profiling import profile_as_json, profile_calls
from plait.cli.terminal import UsageError, print_json, print_rows, with_progress
from plait.diagnostics.text import byte_size, duration

_ROUNDS = 3
_TITLES = {"plait": "Plait", "onnxruntime": "ONNX Runtime"}


@dataclass(frozen=True)
class _Summary:
    median_seconds: float
    p90_seconds: float
    calls_per_second: float
    start_seconds: float
    peak_bytes: int


def run_bench(
    file: ModelFile,
    arguments: Sequence[str],
    peer: str | None,
    threads: int | None,
    seconds: float,
    is_profiled: bool,
    trace: Path | None,
    as_json: bool,
) -> None:
    if math.isnan(seconds):
        raise UsageError("--seconds takes a number")
    if peer:
        _check_peer(peer, file)
    if trace:
        check_destination(trace, ".json", "--trace")
    threads = settle_threads(threads)
    model, inputs, made_up = open_call(file, arguments)
    require_tensors(model.outputs)
    model(inputs)  # checks the inputs, and fills the cache
    systems = ["plait", str(peer)] if peer else ["plait"]
    rounds: dict[str, list[Measurement]] = {system: [] for system in systems}
    with TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.npz") for name in ("inputs", *systems)}
        write_arrays(files["inputs"], inputs)
        dtypes = {name: array.dtype.name for name, array in inputs.items()}
        for system in with_progress(systems * _ROUNDS, "Measuring"):
            settings = str(file.path), file.keywords(), threads, seconds / _ROUNDS
            job = TimingRequest(system, *settings, str(files["inputs"]), dtypes, str(files[system]))
            rounds[system].append(_measure_apart(job))
        difference = relative_difference(*(read_arrays(files[s]) for s in ("plait", systems[-1])))
    summaries = {system: _summarise(rounds[system]) for system in systems}
    speed = summaries[systems[-1]].median_seconds / summaries["plait"].median_seconds
    profile = (
        profile_calls(lambda: model(inputs), seconds / _ROUNDS) if is_profiled or trace else None
    )
    if profile and trace:
        profile.save(trace)
    if as_json:
        finite = difference if math.isfinite(difference) else None
        print_json(
            {
                "threads": threads,
                "inputs": {name: array.shape for name, array in inputs.items()},
                "made_up": made_up,
                "systems": {system: asdict(summary) for system, summary in summaries.items()},
                **({"speed_ratio": speed, "relative_difference": finite} if peer else {}),
                **({"profile": profile_as_json(profile)} if profile else {}),
            }
        )
        return
    print_inputs(inputs, made_up)
    _print_summaries(summaries, threads)
    if peer:
        print(f"\nPlait runs at {speed:.2f} times the speed of {_TITLES[peer]}.")
        print(f"Their outputs differ by {difference:.1e} of the largest magnitude.")
    if profile:
        print(f"\n{profile}")
    if trace:
        print(f"\nWrote {plain(str(trace))}")


def _check_peer(peer: str, file: ModelFile) -> None:
    if importlib.util.find_spec(peer) is None:
        raise UsageError(f"{_TITLES[peer]} is not installed. Install it with: pip install {peer}")
    if file.device not in (None, "cpu"):
        raise UsageError(f"--against measures {_TITLES[peer]} on the CPU. Leave out --device.")
    if file.path.name.endswith(SUFFIX):
        raise UsageError(f"{_TITLES[peer]} cannot open a {SUFFIX} file. Give the ONNX model.")


def _measure_apart(job: TimingRequest) -> Measurement:
    done = subprocess.run(
        [sys.executable, "-P", "-m", measuring.__name__],
        input=json.dumps(asdict(job)),
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
        errors="backslashreplace",
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise UsageError(f"{_TITLES[job.system]} could not run the model: {cause}")
    return Measurement(**json.loads(done.stdout.splitlines()[-1]))


def _summarise(rounds: Sequence[Measurement]) -> _Summary:
    return _Summary(
        median(each.median_seconds for each in rounds),
        median(each.p90_seconds for each in rounds),
        sum(each.calls for each in rounds) / sum(each.total_seconds for each in rounds),
        median(each.start_seconds for each in rounds),
        max(each.peak_bytes for each in rounds),
    )


def _print_summaries(summaries: Mapping[str, _Summary], threads: int) -> None:
    columns = summaries.values()
    print_rows(
        [
            (f"{threads} thread{'s' * (threads > 1)}", *map(_TITLES.__getitem__, summaries)),
            ("Latency, median", *(duration(s.median_seconds) for s in columns)),
            ("Latency, 90th percentile", *(duration(s.p90_seconds) for s in columns)),
            ("Calls a second", *(f"{s.calls_per_second:,.1f}" for s in columns)),
            ("Warm start to first result", *(duration(s.start_seconds) for s in columns)),
            ("Peak memory of the process", *(byte_size(s.peak_bytes) for s in columns)),
        ]
    )
