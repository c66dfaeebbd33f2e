"""`plait demo`: a transformer against the interpreter, and a jitted solver against NumPy."""

import time
from dataclasses import asdict, dataclass
from functools import partial
from statistics import median

import numpy as np

from plait.api.jit.function import jit
from plait.api.model import Model, load
from plait.api.stats import stats
from plait.cli.arguments import settle_threads
from plait.cli.encoder import HEADS, LAYERS, VOCABULARY, WIDTH, build_encoder
from plait.cli.measuring import relative_difference, time_calls
from plait.cli.solver import solve_poisson
from plait.cli.terminal import print_json, print_rows, with_progress
from plait.diagnostics.text import duration
from plait.errors import RunError
from plait.frontends.onnx.reader import read_model
from plait.frontends.onnx.translate import translate
from plait.ir.graph import Graph
from plait.ops.interpreter import interpret

_SHAPES = ((1, 16), (1, 128), (3, 67))
_TOLERANCE = 1e-4
_SECONDS_A_SHAPE = 0.2
_GRID = 32


@dataclass(frozen=True)
class _Trial:
    batch: int
    length: int
    kernel_launches: int
    seconds: float
    interpreter_seconds: float
    relative_error: float


@dataclass(frozen=True)
class _Solution:
    iterations: int
    compile_seconds: float
    seconds: float
    numpy_seconds: float
    relative_error: float


def run_demo(device: str, as_json: bool) -> None:
    threads = settle_threads()
    proto = build_encoder()
    nodes = len(proto.graph.node)
    if not as_json:
        print(f"A transformer encoder: {LAYERS} layers, width {WIDTH}, {HEADS} heads.", flush=True)
    start = time.perf_counter()
    model = load(proto, device=device, cache=False)
    seconds = time.perf_counter() - start
    # The oracle runs the graph as it was translated, before any pass.
    graph = translate(read_model(proto, None), {}, None, None).module.main
    trials = [_try_shape(model, graph, *shape) for shape in with_progress(_SHAPES, "Running")]
    totals = stats()
    if as_json:
        print_json(
            {
                "nodes": nodes,
                "graphs_compiled": totals.graphs_compiled,
                "kernels_built": totals.kernels_built,
                "compile_seconds": seconds,
                "threads": threads,
                "runs": [asdict(trial) for trial in trials],
                "solver": asdict(_try_solver(device)),
            }
        )
        return
    print(
        f"Compiled {nodes} ONNX nodes to {totals.kernels_built} kernels in {duration(seconds)}.\n"
    )
    heading = ("Batch x length", "Kernel launches", "Plait", "NumPy interpreter", "Relative error")
    print_rows([heading, *map(_row, trials)])
    print(
        f"\nA NumPy function under plait.jit: Poisson's equation on {_GRID} x {_GRID}.", flush=True
    )
    solution = _try_solver(device)
    print(f"Compiled it, with its `while` loop, in {duration(solution.compile_seconds)}.\n")
    times = map(duration, (solution.seconds, solution.numpy_seconds))
    row = (str(solution.iterations), *times, f"{solution.relative_error:.1e}")
    print_rows([("Iterations to converge", "Plait", "NumPy", "Relative error"), row])
    print(f"\nOK: every result agrees with NumPy's to {_TOLERANCE:.0e}. Threads: {threads}.")


def _try_solver(device: str) -> _Solution:
    arguments = np.random.default_rng(0).standard_normal((_GRID, _GRID)), 1e-9
    jitted = jit(solve_poisson, device=device, cache=False, strict=True)
    start = time.perf_counter()
    potential, iterations = jitted(*arguments)
    compile_seconds = time.perf_counter() - start
    expected, _ = solve_poisson(*arguments)
    if (error := relative_difference({"u": potential}, {"u": expected})) > _TOLERANCE:
        raise RunError(f"the solver's result is off by {error:.1e} of its magnitude")
    seconds, numpy_seconds = (
        median(time_calls(partial(function, *arguments), _SECONDS_A_SHAPE))
        for function in (jitted, solve_poisson)
    )
    return _Solution(iterations, compile_seconds, seconds, numpy_seconds, error)


def _try_shape(model: Model, graph: Graph, batch: int, length: int) -> _Trial:
    tokens = np.random.default_rng(length).integers(VOCABULARY, size=(batch, length))
    mask = (np.arange(length) < length - 5 * np.arange(batch)[:, None]).astype(np.int64)
    inputs = {"tokens": tokens, "mask": mask}
    before = stats().kernel_launches
    outputs = model(inputs)
    launches = stats().kernel_launches - before
    seconds = median(time_calls(lambda: model(inputs), _SECONDS_A_SHAPE))
    start = time.perf_counter()
    (expected,) = interpret(graph, [tokens, mask])
    interpreter_seconds = time.perf_counter() - start
    if (error := relative_difference(outputs, {"encoded": expected})) > _TOLERANCE:
        raise RunError(f"at {batch} x {length}, the result is off by {error:.1e} of its magnitude")
    return _Trial(batch, length, launches, seconds, interpreter_seconds, error)


def _row(trial: _Trial) -> tuple[str, ...]:
    return (
        f"{trial.batch} x {trial.length}",
        str(trial.kernel_launches),
        duration(trial.seconds),
        duration(trial.interpreter_seconds),
        f"{trial.relative_error:.1e}",
    )
