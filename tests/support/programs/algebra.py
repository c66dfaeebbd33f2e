"""Dense and sparse linear algebra."""

import numpy as np

from support.programs.registry import definite, program


@program(lambda rng, n: (definite(rng, 3 * n),))
def cholesky_in_place(a):
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])


@program(lambda rng, n: (definite(rng, 3 * n), rng.random(3 * n)))
def crout_and_substitution(a, b):
    n = len(b)
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]
    x = np.zeros_like(b)
    for i in range(n):
        x[i] = b[i] - a[i, :i] @ x[:i]
    for i in reversed(range(n)):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


@program(lambda rng, n: (rng.normal(size=(3 * n, 3 * n)),))
def pivoted_elimination(matrix):
    a = matrix.copy()
    order = np.arange(len(a))
    for k in range(len(a) - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            a[[k, pivot]] = a[[pivot, k]]
            order[k], order[pivot] = order[pivot], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.tril(a, -1) + np.eye(len(a)), np.triu(a), order


@program(lambda rng, n: (rng.normal(size=(4 * n, 3 * n)),))
def gram_schmidt(a):
    q = np.zeros_like(a)
    r = np.zeros((a.shape[1], a.shape[1]), dtype=a.dtype)
    for k in range(a.shape[1]):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= r[k, j] * q[:, k]
    return q, r


@program(lambda rng, n: (1.5, 1.2, rng.random((2 * n, 2 * n)), rng.random((2 * n, n))))
def symmetric_rank_update(alpha, beta, c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= beta
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]


@program(lambda rng, n: (np.float64(0.5), rng.random((16 * n, 16 * n)), *rng.random((4, 16 * n))))
def rank_two_then_products(alpha, a, u, v, x, y):
    a += np.outer(u, v) + np.outer(v, u)
    x += alpha * y @ a
    return (alpha * a @ x) @ a


@program(lambda rng, n: (rng.random((n, n, 2 * n)), *rng.random((2, 2 * n, 2 * n))))
def tensor_contractions(t, a, b):
    rows, columns, depth = t.shape
    t[:] = np.reshape(np.reshape(t, (rows, columns, 1, depth)) @ a, (rows, columns, depth))
    return np.einsum("ijk,kl->il", t, b), np.tensordot(t, a @ b, axes=(2, 0))


@program(lambda rng, n: (rng.random((5 * n, 4 * n)),))
def correlation_by_rows(data):
    count, width = data.shape
    spread = np.std(data, axis=0)
    spread[spread <= 0.28] = 1.0
    data -= data.mean(axis=0)
    data /= np.sqrt(count) * spread
    result = np.eye(width, dtype=data.dtype)
    for i in range(width - 1):
        result[i + 1 :, i] = result[i, i + 1 :] = data[:, i] @ data[:, i + 1 :]
    return result


@program(lambda rng, n: (0.8 ** np.arange(1, 10 * n) * rng.uniform(0.99, 1),))
def levinson(r):
    y = np.empty_like(r)
    reflection, error = -r[0], 1.0
    y[0] = reflection
    for k in range(1, r.size):
        error *= 1.0 - reflection**2
        reflection = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / error
        y[:k] += reflection * y[:k][::-1]
        y[k] = reflection
    return y


def _sparse(rng, n):
    rows, columns = np.nonzero(rng.random((n, n)) < 8 / n)
    starts = np.searchsorted(rows, np.arange(n + 1))
    return starts.astype(np.uint32), columns.astype(np.uint32), rng.random(len(rows)), rng.random(n)


@program(lambda rng, n: _sparse(rng, 20 * n))
def compressed_rows_product(starts, columns, values, x):
    y = np.empty(starts.size - 1, values.dtype)
    for row in range(y.size):
        span = slice(starts[row], starts[row + 1])
        y[row] = values[span] @ x[columns[span]]
    return y


@program(lambda rng, n: (*rng.integers(20 * n, size=(2, 200 * n)), 20 * n))
def page_rank(sources, targets, pages, damping=0.85):
    degree = np.maximum(np.bincount(sources, minlength=pages), 1)
    rank = np.full(pages, 1 / pages)
    for sweep in range(100):
        new = np.full(pages, (1 - damping) / pages)
        np.add.at(new, targets, damping * (rank / degree)[sources])
        if np.abs(new - rank).max() < 1e-9:
            return new, sweep
        rank = new
    raise RuntimeError("no convergence")


@program(lambda rng, n: (rng.random((3, n, n)), np.exp(1j * np.arange(6.0)) * 0.9))
def resolvent_integral(blocks, points):
    size = blocks.shape[1]
    total = np.zeros((size, size), dtype=np.complex128)
    for z in points:
        pencil = np.zeros((size, size), dtype=np.complex128)
        for power in range(len(blocks)):
            pencil += np.power(z, power - 0.5) * blocks[power]
        inverse = np.linalg.inv(pencil)
        if abs(z) < 1.0:
            inverse[:] = -inverse
        total += z * inverse
    return total
