"""Each program's title, its inputs, and the packages that cannot run it."""

import numpy as np


def _tracking(rng):
    motion = np.eye(4) + 0.1 * np.eye(4, k=2)
    return rng.normal(size=(5000, 2)), motion, np.eye(2, 4), 0.01 * np.eye(4), np.eye(2)


def _ripple(rng):
    angles = np.arange(256) * 2 * np.pi / 256
    return np.cos(angles) * (1 + np.sin(angles)), 1500


def _poisson(rng, n=128):
    from scipy import sparse

    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return sparse.csr_array(sparse.kronsum(line, line)), rng.random(n * n), 200


def _beacons(rng):
    beacons, places = rng.normal(0, 10, (5, 3)), rng.normal(size=(2000, 1, 3))
    return beacons, np.linalg.norm(places - beacons, axis=2)


def _options(rng, n=50_000):
    return rng.uniform(0.15, 0.25, n), rng.uniform(0.9, 1.1, n)


def _humps(rng):
    return (rng.normal(size=(2500, 8)) + 3 * np.arange(8)).ravel(), 3.2 * np.arange(8), 20


PROGRAMS = {
    "metropolis": ("Metropolis, 60,000 steps", lambda r: (r, r.normal(1, 2, 50), 60_000), "jax"),
    "kalman": ("Kalman filter, 5,000 steps", _tracking, ""),
    "kuramoto_sivashinsky": ("Kuramoto-Sivashinsky, 256 points, 1,500 steps", _ripple, "numba"),
    "rolling_nanstd": ("Rolling `nanstd`, 6,000", lambda r: (r.normal(size=6000), 600), ""),
    "particle_filter": (
        "Particle filter, 1,000 particles, 300 steps",
        lambda r: (r, r.normal(size=300), 1000),
        "jax",
    ),
    "gaussian_process": (
        "Gaussian process, 60 points, 300 scales",
        lambda r: (r.random(60), r.normal(size=60), np.linspace(0.05, 1, 300)),
        "",
    ),
    "bootstrap": ("Bootstrap of a median, 500x2,000", lambda r: (r, r.random(500), 2000), "jax"),
    "sparse_gradients": ("Sparse conjugate gradients, 128², 200 steps", _poisson, "jax"),
    "trilateration": ("Gauss-Newton, 2,000 positions", _beacons, ""),
    "epidemic": ("Gillespie, 300 outbreaks", lambda r: (r, 1000, 300), "jax"),
    "split_step": (
        "Split-step Fourier, 1,024 points, 500 steps",
        lambda r: (2 / np.cosh(np.linspace(-20, 20, 1024)) + 0j, 500),
        "numba",
    ),
    "mixture": ("Mixture of 8 normals, 20,000 points, 20 rounds", _humps, ""),
    "implied_volatility": ("Implied volatility, 50,000 options", _options, ""),
}
