"""Gradient steps and whole derivatives, beside JAX and PyTorch, and the forward pass alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.agreement import TOLERANCE
from benchmarks.bench import THREADS, Bench, log
from benchmarks.programs import derivatives, training
from benchmarks.programs.differentiators import Differentiator
from benchmarks.systems import Arrays
from benchmarks.tables import Table, figure, milliseconds, ratio

PLAIT, FORWARD, JAX, TORCH = Differentiator
_ABSENT = "-"


@dataclass(frozen=True)
class _Workload:
    title: str
    path: str  # the name of the loss
    inputs: Arrays
    expected: Arrays
    tolerance: float = TOLERANCE


def _workloads(title: str, name: str, inputs: Arrays, oracle: Differentiator) -> dict:
    log.info("  %s", title)
    expected = oracle.open(name, THREADS)(inputs)
    return dict.fromkeys(Differentiator, _Workload(title, name, inputs, expected)) | {
        FORWARD: _Workload(title, name, inputs, {"0": expected["0"]})
    }


def steps(bench: Bench) -> Iterator[Table]:
    rows, rng = [], np.random.default_rng(0)
    for title, name, inputs, peers in (
        ("MLP 784-512-512-10, batch 128", "mlp", training.mlp_inputs(rng), (JAX, TORCH)),
        ("Adaptive solver, 514 trips", "adaptive", training.adaptive_inputs(), (TORCH,)),
    ):
        workloads = _workloads(title, name, inputs, TORCH)
        with bench.contest(seconds=6) as contest:
            for each in (PLAIT, FORWARD, *peers):
                contest.enter(each, each, workloads[each], THREADS, cache=bench.new_folder())
            timings = contest.run()
        gain = min(timings[peer] / timings[PLAIT] for peer in peers)
        times = {
            f"{each}, ms": milliseconds(timings[each]) if each in timings else _ABSENT
            for each in (PLAIT, JAX, TORCH)
        }
        cost = ratio(timings[PLAIT], timings[FORWARD])
        rows.append(
            {"Step": title, **times, "Gain on the faster": figure(gain), "Over forward": cost}
        )
    yield Table("gradients", rows)


def transformations(bench: Bench) -> Iterator[Table]:
    rows, rng = [], np.random.default_rng(0)
    for title, name in (
        ("Gaussian process, 400 points: gradient", "gaussian_process"),
        ("ODE, 500 steps: Jacobian", "ode_jacobian"),
        ("Cluster of 64 atoms: Hessian", "cluster_hessian"),
        ("MLP 64-128-128-10: 128 per-sample gradients", "per_sample"),
        ("Waves on 128 by 128, 500 steps: adjoint", "wave_adjoint"),
    ):
        workloads = _workloads(title, name, getattr(derivatives, f"{name}_inputs")(rng), JAX)
        with bench.contest(seconds=6) as contest:
            for each in (PLAIT, JAX, TORCH):
                contest.enter(each, each, workloads[each], THREADS, cache=bench.new_folder())
            timings = contest.run()
        gain = min(timings[peer] / timings[PLAIT] for peer in (JAX, TORCH))
        times = {f"{each}, ms": milliseconds(timings[each]) for each in (PLAIT, JAX, TORCH)}
        rows.append({"Derivative": title, **times, "Gain on the faster": figure(gain)})
    yield Table("transformations", rows)


def growth(bench: Bench) -> Iterator[Table]:
    """The array's length is the trip count too."""
    rows = []
    for length in (10**4, 10**5, 10**6):
        inputs = {"parameter": np.random.default_rng(0).random(length)}
        workloads = _workloads(f"Length {length:,}", "recurrence", inputs, PLAIT)
        with bench.contest(seconds=1) as contest:
            for each in (PLAIT, FORWARD):
                contest.enter(each, each, workloads[each], THREADS, cache=bench.new_folder())
            timings = contest.run()
            peak = contest.processes[PLAIT].counter("peak_bytes")
        rows.append(
            {
                "Length": f"{length:,}",
                "ns an element": figure(timings[PLAIT].seconds / length * 1e9),
                "Peak bytes an element": figure(peak / length),
                "Over forward": ratio(timings[PLAIT], timings[FORWARD]),
            }
        )
    yield Table("gradient-growth", rows)
