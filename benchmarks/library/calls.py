"""One large call of each family of library routines, and loops that mix kernels with the BLAS."""

import numpy as np
from scipy import fft, linalg, sparse, special


def _square(n):
    return lambda rng: (rng.normal(size=(n, n)),)


def _definite(n):
    return lambda rng: (np.cov(rng.normal(size=(n, 2 * n))),)


def _numbers(*shape):
    return lambda rng: (rng.uniform(0.1, 9, shape),)


def _waves(*shape):
    return lambda rng: (rng.normal(size=shape) + 1j * rng.normal(size=shape),)


def _sparse(rng, n=200_000):
    places = np.repeat(np.arange(n), 10), rng.integers(0, n, 10 * n)
    return sparse.csr_array((rng.random(10 * n), places), (n, n)), rng.random(n)


# Each call's title, the call, and what makes its arguments.
CALLS = (
    ("`rng.normal`, 1,000,000", lambda rng: rng.normal(size=10**6), lambda rng: (rng,)),
    ("`rng.gamma`, 500,000", lambda rng: rng.gamma(2.5, size=500_000), lambda rng: (rng,)),
    ("`solve`, order 800", lambda a: np.linalg.solve(a, a[0]), _square(800)),
    ("`inv`, 5,000 of order 8", lambda a: np.linalg.inv(a), _numbers(5000, 8, 8)),
    ("`cholesky`, order 800", lambda a: np.linalg.cholesky(a), _definite(800)),
    ("`eigh`, order 300", lambda a: np.linalg.eigh(a)[0], _definite(300)),
    ("`svd`, order 250", lambda a: np.linalg.svd(a)[1], _square(250)),
    ("`scipy.linalg.lu_factor`, order 800", lambda a: linalg.lu_factor(a)[0], _square(800)),
    ("`scipy.linalg.expm`, order 300", lambda a: linalg.expm(a), _definite(300)),
    ("`fft`, 262,144", lambda x: np.fft.fft(x), _waves(2**18)),
    ("`fft`, 100,003, a prime", lambda x: np.fft.fft(x), _waves(100_003)),
    ("`scipy.fft.rfft2`, 1024x1024", lambda x: fft.rfft2(x), _numbers(1024, 1024)),
    ("`scipy.special.digamma`, 1,000,000", lambda x: special.digamma(x), _numbers(10**6)),
    ("`scipy.special.j0`, 500,000", lambda x: special.j0(x), _numbers(500_000)),
    ("CSR times a vector, 2,000,000 entries", lambda a, x: a @ x, _sparse),
    ("`percentile`, 1,000,000", lambda x: np.percentile(x, 90), _numbers(10**6)),
    ("`argpartition`, 1,000,000", lambda x: np.argpartition(x, 10**5)[10**5], _numbers(10**6)),
    ("`unique`, 1,000,000", lambda x: np.unique(x), _numbers(10**6)),
)


def kernel(a):
    """A positive definite matrix from any other, by work that Plait shares among its threads."""
    x = np.diag(a)
    return np.exp(-np.abs(x[:, None] - x)) * np.cos(x[:, None] - x) + np.eye(len(x))


def factor(a):
    return np.linalg.cholesky(a)


def square(a):
    return a @ a


# Each title, the step that follows `kernel`, whether Plait compiles it, and the matrix's order.
ALTERNATIONS = (
    ("A kernel and `cholesky`, both compiled", factor, True, 800),
    ("A compiled kernel and NumPy's `@`", square, False, 500),
)
