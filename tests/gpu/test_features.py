"""Containers, records and library calls work beside a GPU, if need be by placement on the CPU."""

import heapq
from collections import Counter, deque

import numpy as np
import pytest

import plait
from support.jitting import check

pytestmark = pytest.mark.usefixtures("any_gpu")

RNG = np.random.default_rng(0)
X = RNG.random((6, 6)) + np.eye(6)
LOANS = np.array([("2024-01-05", 80), ("2024-03-01", 20)], [("due", "M8[D]"), ("amount", "f8")])


def searched(neighbours, x):
    depth, queue, heap = {0: 0}, deque([0]), []
    while queue:
        for other in neighbours[here := queue.popleft()]:
            if other not in depth:
                depth[other] = depth[here] + 1
                queue.append(other)
                heapq.heappush(heap, (x[other % 6].sum(), other))
    return depth, heap[0][1]


def counted(counts, x):
    for item in (x * 4).astype(int)[0]:
        try:
            counts[6 // int(item)] += 1
        except ZeroDivisionError:
            counts[-1] += 1


def overdue(loans, today):
    loans["amount"] *= 2
    return loans["amount"][today - loans["due"] > np.timedelta64(30, "D")]


def libraries(x):
    spectrum = np.fft.irfft(np.fft.rfft(x * 2), 6)
    noise = np.random.default_rng(1).normal(size=6)
    return np.linalg.solve(spectrum, noise), np.quantile(x, 0.3, 0), np.argsort(x[0])


def nested_loops(x):
    out = np.zeros(len(x))
    for i in plait.prange(len(x)):
        for j in range(i):
            out[i] += x[i, j]
    return out


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (searched, ([[(n + 1) % 9, n * 2 % 9] * 2 for n in range(9)], X)),
        (counted, (Counter({1: 1}), X)),
        (overdue, (LOANS, np.datetime64("2024-03-10"))),
        (libraries, (X,)),
        (nested_loops, (X,)),
    ],
)
def test_a_program_agrees_with_python(function, args):
    check(function, *args, tolerance=64, device="cuda", strict=True)


def test_the_derivatives_of_a_factorisation_agree_with_the_cpus():
    def loss(v):
        step = plait.checkpoint(np.tanh)
        return np.linalg.slogdet(np.linalg.cholesky(X @ X.T + np.diag(step(v) ** 2)))[1]

    def derivatives(v):
        return plait.hessian(loss)(v[0]), plait.vmap(plait.grad(loss))(v)

    pairs = zip(plait.jit(derivatives, device="cuda")(X), plait.jit(derivatives)(X), strict=True)
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, 1e-10, 1e-12)
