"""Each program's inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from benchmarks.containers import inputs as containers
from benchmarks.library.inputs import PROGRAMS


class Group(Enum):
    """A kind of program. The value is the module of `benchmarks` that has its sources."""

    ARRAYS = "programs.plain"
    LOOPS = "programs.kernels"
    LIBRARIES = "library.plain"
    CONTAINERS = "containers.plain"


@dataclass(frozen=True)
class Case:
    title: str
    make: Callable[[np.random.Generator], tuple]
    calls: int = 1  # in one timed run, where one alone is shorter than reading the clock
    overwrites: bool = False  # whether its first argument must be put back before each run
    is_straight: bool = False  # whether it has no loop, so that Inductor makes one graph of it
    without: tuple[str, ...] = ()  # the packages that cannot express it
    calls_python: bool = False
    group: Group = Group.ARRAYS


def _floats(rng, *shapes):
    return tuple(rng.standard_normal(shape, np.float32) for shape in shapes)


def _definite(rng, n):
    a = rng.standard_normal((n, n))
    return a @ a.T / n + 0.05 * np.eye(n)


def _plane(n):
    return np.linspace(-2, 0.6, n) + 1j * np.linspace(-1.3, 1.3, n)[:, None]


def _clusters(rng):
    points = rng.standard_normal((20_000, 4))
    return points, points[:8].copy(), 10


_ROWS = (2048, 1024)

CASES = {
    "gelu": Case("Bias and GELU, 2048x1024", lambda r: _floats(r, _ROWS, 1024), is_straight=True),
    "softmax": Case("Row softmax, 2048x1024", lambda r: _floats(r, _ROWS), is_straight=True),
    "layer_norm": Case(
        "Layer norm, 2048x1024", lambda r: _floats(r, _ROWS, 1024, 1024), is_straight=True
    ),
    "distances": Case(
        "Pairwise distances, 1000x3", lambda r: (r.random((1000, 3)),), is_straight=True
    ),
    "small_call": Case(
        "`x * 2 + 1` on 8 floats, 1,000 calls", lambda r: (r.random(8),), 1000, is_straight=True
    ),
    "conjugate_gradients": Case(
        "Conjugate gradients, n = 64", lambda r: (_definite(r, 64), r.random(64))
    ),
    "runge_kutta": Case("RK4, Lorenz, 10,000 steps", lambda r: (r.random(3), 0.001, 10_000)),
    "fibonacci": Case("Recursive `fib(27)`", lambda r: (27,), without=("jax",)),
    "jacobi": Case(
        "Jacobi in place, 512², 50 sweeps", lambda r: (r.random((512, 512)), 50), overwrites=True
    ),
    "mandelbrot": Case("Mandelbrot with masks, 400², 40 steps", lambda r: (_plane(400), 40)),
    "n_body": Case(
        "N-body, 500 bodies, 10 steps",
        lambda r: (*r.standard_normal((2, 500, 3)), r.random(500), 0.001, 10),
    ),
    "k_means": Case("k-means, 20,000x4, 8 centres, 10 rounds", _clusters),
    "cholesky": Case("Cholesky by rows, n = 200", lambda r: (_definite(r, 200),)),
    "edit_distance": Case("Edit distance, 500x500", lambda r: tuple(r.integers(4, size=(2, 500)))),
    "saxpy": Case(
        "Saxpy as a loop, 1,000,000", lambda r: (np.float32(2.5), *_floats(r, *[10**6] * 3))
    ),
    "scalar_stencil": Case("Stencil as loops, 512²", lambda r: tuple(r.random((2, 512, 512)))),
    "quadrature": Case("Adaptive quadrature", lambda r: (0.01, 1.0, 1e-11), without=("jax",)),
}


def _graph(rng, nodes, degree):
    """In compressed rows, each of which is sorted."""
    counts = rng.integers(1, 2 * degree, nodes)
    rows = np.repeat(np.arange(nodes), counts)
    columns = rng.integers(0, nodes, len(rows))
    return np.concatenate([[0], np.cumsum(counts)]), columns[np.lexsort((columns, rows))]


def _weighted_graph(rng):
    starts, sources = _graph(rng, 50_000, 12)
    return starts, sources, rng.random(len(sources)) / 12, 10


def _systems(rng, n=200, systems=2000):
    return rng.random(n), 3 + rng.random((n, systems)), rng.random(n), rng.random((n, systems))


def _kernel(title, make):
    return Case(title, make, without=("numpy", "jax"), group=Group.LOOPS)


CASES |= {
    "gravity": _kernel(
        "Gravity, 2,000 bodies", lambda r: (r.normal(size=(2000, 3)), r.random(2000))
    ),
    "pair_count": _kernel("Close pairs, 4,000 points", lambda r: (r.random((4000, 2)), 0.1)),
    "nearest_centre": _kernel(
        "Nearest of 32 centres, 30,000x8", lambda r: (r.random((30_000, 8)), r.random((32, 8)))
    ),
    "escape_times": _kernel("Mandelbrot by loops, 400², 100 steps", lambda r: (400, 400, 100)),
    "gemm": _kernel("GEMM by loops, n = 250", lambda r: tuple(r.random((3, 250, 250)))),
    "covariance": _kernel("Covariance by loops, 400x250", lambda r: (r.random((400, 250)),)),
    "elimination": _kernel("LU by loops, n = 400", lambda r: (_definite(r, 400),)),
    "heat_3d": _kernel("Heat in 3-D, 64³, 20 steps", lambda r: (r.random((64, 64, 64)), 20)),
    "tridiagonal_columns": _kernel("2,000 tridiagonal systems, n = 200", _systems),
    "fir_filter": _kernel(
        "FIR, 300,000 samples, 63 taps", lambda r: (r.random(300_000), r.random(63))
    ),
    "periodogram": _kernel(
        "Periodogram, 1,000x800", lambda r: (100 * r.random(1000), r.random(1000), r.random(800))
    ),
    "kernel_density": _kernel(
        "Kernel density, 2,000x1,000", lambda r: (r.normal(size=2000), r.normal(size=1000), 0.3)
    ),
    "log_likelihood": _kernel(
        "Log likelihood, 1,000,000",
        lambda r: (r.normal(size=10**6), r.random(10**6).round(), 0.7, 0.1),
    ),
    "option_prices": _kernel(
        "Black-Scholes, 300,000", lambda r: (*(0.5 + r.random((3, 300_000))), 0.02, 0.3)
    ),
    "rolling_median": _kernel("Rolling median, 50,000x21", lambda r: (r.random(50_000), 21)),
    "blur_by_loops": _kernel(
        "Blur by loops, 768², 7x7", lambda r: (r.random((768, 768)), r.random((7, 7)))
    ),
    "sobel": _kernel("Sobel, 1,000²", lambda r: (r.random((1000, 1000)),)),
    "bilateral": _kernel("Bilateral filter, 256², 5x5", lambda r: (r.random((256, 256)), 2, 0.3)),
    "periodic_diffusion": _kernel(
        "Periodic diffusion, 400², 20 steps", lambda r: (r.random((400, 400)), 20)
    ),
    "page_rank": _kernel("PageRank, 50,000 nodes, 10 rounds", _weighted_graph),
    "shortest_paths": _kernel("Floyd-Warshall, n = 250", lambda r: (r.random((250, 250)),)),
    "triangles": _kernel("Triangles, 5,000 nodes", lambda r: _graph(r, 5000, 12)),
}


def _ocean(rng, shape=(200, 200, 25)):
    field, mask = rng.random((*shape, 3)), rng.random(shape).round()
    return field, mask, 1 + rng.random(shape[-1]), np.zeros((*shape, 2, 2))


CASES |= {
    "pendulum_with_warning": Case(
        "Pendulum with a `print`, 500,000 steps",
        lambda r: (0.1, 500_000),
        without=("jax",),
        calls_python=True,
    ),
    "lasso_on_fortran_columns": Case(
        "Lasso on Fortran columns, 1,000x200",
        lambda r: (np.asfortranarray(r.normal(size=(1000, 200))), r.normal(size=1000), 100),
    ),
    "ranks": Case("Ranks, 500,000", lambda r: (r.random(500_000),)),
    "even_histogram": Case("Histogram, 8,000,000", lambda r: (r.normal(size=8_000_000),)),
    "life": Case(
        "Life by `np.roll`, 512², 40 steps", lambda r: (r.integers(0, 2, (512, 512), np.uint8), 40)
    ),
    "long_formula": Case(
        "A formula of 450 ops, 1,000,000", lambda r: tuple(r.random((2, 10**6))), without=("numba",)
    ),
    "fluxes": Case("Fluxes of a 4-D field, 200x200x25", _ocean, without=("numba",)),
    "few_rows": Case(
        "8x30,000 times 30,000x2,000", lambda r: _floats(r, (8, 30_000), (30_000, 2000))
    ),
}
CASES |= {
    name: Case(title, make, without=(without,), group=Group.LIBRARIES)
    for name, (title, make, without) in PROGRAMS.items()
}
CASES |= {
    name: Case(title, make, without=("jax",), group=Group.CONTAINERS)
    for name, (title, make) in containers.PROGRAMS.items()
}
