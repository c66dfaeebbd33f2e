"""What the ranks run: `python programs.py NAME`. Each program checks its own results."""

import itertools
import signal
import sys
import time

import numpy as np
import pytest

import plait
from plait import distributed
from plait.distributed import all_gather, all_reduce, broadcast, rank, size

UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def same(found, expected):
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected, strict=True)


def shares(shape, dtype=float):
    """Every rank can make every rank's data."""
    rng = np.random.default_rng(0)
    made = rng.uniform(0, 3, (size(), *shape)) + 1j * rng.uniform(0, 3, (size(), *shape))
    return (made if np.dtype(dtype).kind == "c" else made.real - 0.3).astype(dtype)


def in_rank_order(op, rows):
    return np.array(UFUNCS[op].accumulate(rows, dtype=rows.dtype)[-1])


def everything(x, root):
    return all_reduce(x), all_gather(x), broadcast(x, root=root)


def values():
    compiled, last = plait.jit(everything, strict=True), size() - 1
    dtypes = [bool, np.int8, np.uint64, np.float16, np.float32, np.complex128]
    for dtype, shape in itertools.product(dtypes, [(), (0, 3), (5, 3), (23_003, 3)]):
        rows = shares(shape, dtype)
        own = np.array(rows[rank()], order="F")
        expected = in_rank_order("sum", rows), rows, np.array(rows[last])
        for function in (everything, compiled)[: 1 + (dtype in (bool, np.float32, np.complex128))]:
            for pair in zip(function(own, last), expected, strict=True):
                same(*pair)
        np.testing.assert_array_equal(own, rows[rank()])
    for op, length in itertools.product(UFUNCS, [4, 20_001]):
        rows = shares((length,))
        rows[last, 1] = np.nan
        for function in (all_reduce, plait.jit(lambda x, op: all_reduce(x, op))):
            same(function(rows[rank()], op), in_rank_order(op, rows))
    for kind, function in itertools.product([int, float, np.float32], [everything, compiled]):
        total, gathered, first = function(kind(rank() + 1), 0)
        same(total, kind(size() * (size() + 1) // 2))
        same(gathered, np.array([kind(n + 1) for n in range(size())]))
        same(first, kind(1))
    assert plait.jit(lambda: (plait.distributed.rank(), distributed.size()))() == (rank(), size())
    assert plait.stats().host_calls == 0


def least_squares(a, b, total):
    """Conjugate gradients on the normal equations."""
    x = np.zeros(a.shape[1])
    residual = total(a.T @ b)
    direction, steps = residual.copy(), 0
    while (before := residual @ residual) > 1e-20:
        product = total(a.T @ (a @ direction))
        length = before / (direction @ product)
        x += length * direction
        residual -= length * product
        direction = residual + (residual @ residual) / before * direction
        steps += 1
    return x, steps


def solver():
    rng = np.random.default_rng(1)
    a, b = rng.standard_normal((203, 12)), rng.standard_normal(203)
    expected, _ = least_squares(a, b, lambda x: x)
    own = slice(rank(), None, size())
    for control in ("auto", "actors", "native"):
        x, steps = plait.jit(least_squares, strict=True, control=control)(
            a[own], b[own], all_reduce
        )
        np.testing.assert_allclose(x, expected, atol=1e-10)
        assert steps > 5


def tree(x, depth):
    if depth == 0:
        return all_reduce(np.sin(x))
    return tree(x + 1, depth - 1) - 2 * tree(x * 0.5, depth - 1)


def order():
    """Sibling calls would otherwise run side by side, and ranks have different thread counts."""
    x = shares((30_000,))[rank()]
    found = plait.jit(tree, threads=1 + rank())(x, 4)
    np.testing.assert_allclose(found, tree(x, 4), atol=1e-9)


def mixed():
    """One rank has a batch of collectives ready, while the others make them one by one."""

    def many(x):
        return [all_reduce(x[: n + 1] * n) for n in range(40)]

    rows = shares((40,))
    found = (plait.jit(many) if rank() == 0 else many)(rows[rank()])
    for n, total in enumerate(found):
        same(total, in_rank_order("sum", rows[:, : n + 1] * n))


def merging():
    from plait.runtime.ranks import channel

    def many(x):
        return [all_reduce(x * n) for n in range(8)]

    many, batches, carry_out = plait.jit(many), [], channel.carry_out
    many(np.ones(3))
    channel.carry_out = lambda *given: batches.append(len(given[1])) or carry_out(*given)
    for _ in range(20):
        many(np.ones(3))
    assert sum(batches) == 160 and max(batches) == 8


def overlap():
    """Rank 1 holds back until rank 0 has written `done`, which comes after a pending all-reduce."""
    from mpi4py import MPI

    window = MPI.Win.Allocate_shared(8 * 1000 * (rank() == 0), comm=MPI.COMM_WORLD)
    done = np.frombuffer(window.Shared_query(0)[0])

    def step(x, done):
        total = all_reduce(x) + 1
        done[:] = np.exp(x)
        return total

    for threads in (1, 2):
        compiled, x = plait.jit(step, threads=threads), np.full(1000, rank() + 1.0)
        compiled(x, np.zeros(1000))
        if rank() == 0:
            done[:] = 0
        MPI.COMM_WORLD.Barrier()
        while rank() == 1 and not done.all():
            time.sleep(0.01)
        same(compiled(x, done if rank() == 0 else np.zeros(1000)), np.full(1000, 4.0))


def tensors():
    """Rank 1 joins only once rank 0 has issued the all-reduce, and an op that reads it."""
    from mpi4py import MPI

    if rank() == 1:
        MPI.COMM_WORLD.recv(source=0)
    doubled = all_reduce(plait.tensor([1.0, rank()])) * 2
    if rank() == 0:
        assert (plait.tensor([1.0]) + 1).item() == 2
        MPI.COMM_WORLD.send(None, dest=1)
    same(doubled.numpy(), np.array([4.0, 2.0]))


def loss(w, x, y):
    return np.mean((np.tanh(x @ w[0]) @ w[1] - y) ** 2)


def descent(w, x, y, mean):
    return [v - 0.1 * mean(g) for v, g in zip(w, plait.grad(loss)(w, x, y), strict=True)]


def training():
    rng = np.random.default_rng(2)
    first = [rng.standard_normal((6, 9)), rng.standard_normal(9)]
    xs, ys = rng.standard_normal((50, 8 * size(), 6)), rng.standard_normal((50, 8 * size()))
    alone = plait.jit(lambda w, x, y: descent(w, x, y, lambda g: g))
    together = plait.jit(lambda w, x, y: descent(w, x, y, lambda g: all_reduce(g) / size()))
    own = slice(rank(), None, size())
    expected = alone.repeat(50, first, feed=zip(xs, ys, strict=True))
    found = together.repeat(50, first, feed=zip(xs[:, own], ys[:, own], strict=True))
    for w, reference, start in zip(found, expected, first, strict=True):
        np.testing.assert_allclose(w, reference, atol=1e-12)
        assert np.abs(w - start).max() > 0.01


def through_each(x):
    y = all_reduce(x * x) + all_reduce(x, "max") * all_reduce(np.sin(x), "min")
    return np.sum(y * x + broadcast(x, size() - 1) ** 2 * (rank() + 1)) + np.prod(all_gather(x))


def through_a_loop(x):
    while all_reduce(x.sum()) < 30 * size():
        x = x + np.tanh(all_reduce(x) / 9) if all_reduce(x[0]) > 4 else x * 1.5
    return x @ x


def through_recursion(x):
    return np.sum(tree(x, 2) ** 2)


def through_a_gradient(x):
    return np.sum(plait.grad(through_each)(x) ** 2)


def gradients():
    rows, h = shares((2,)) + 0.5, 1e-6
    for function in (through_each, through_a_loop, through_recursion, through_a_gradient):
        # The second all-reduce does not depend on the gradient, and must still come after it.
        found, _ = plait.jit(lambda x, f: (plait.grad(f)(x), all_reduce(x)))(rows[rank()], function)
        for place in np.ndindex(rows.shape):
            change = np.zeros_like(rows)
            change[place] = h
            above, below = (all_reduce(function((rows + d)[rank()])) for d in (change, -change))
            if place[0] == rank():
                np.testing.assert_allclose(found[place[1]], (above - below) / (2 * h), rtol=1e-5)


class Narrow:
    """A communicator that takes only short messages, as one whose counts have 32 bits does."""

    def __init__(self, communicator, most):
        self.size, self._inner, self._most = communicator.size, communicator, most

    def __getattr__(self, name):
        def checked(*arguments):
            assert all(np.asarray(each).nbytes <= self._most for each in arguments)
            return getattr(self._inner, name)(*arguments)

        return checked


def pieces():
    from plait.runtime.ranks import transfers, world

    channel, transfers._MAX_MESSAGE_BYTES = world.world().channel, 100_000
    channel._communicator = Narrow(channel._communicator, transfers._MAX_MESSAGE_BYTES)
    rows = shares((23_003, 3))
    expected = in_rank_order("sum", rows), rows, rows[1]
    for found, wanted in zip(everything(rows[rank()], 1), expected, strict=True):
        same(found, wanted)


def lateness():
    """Rank 1 comes only once rank 0 has given up three times. They are still in step then."""
    from mpi4py import MPI

    from plait.runtime import StopToken

    def total(x):
        return all_reduce(x) + 1

    def interrupt(*_):
        raise KeyboardInterrupt

    patient, token, x = plait.jit(total), StopToken(), np.ones(3)
    patient(x)
    if rank() == 0:
        with pytest.raises(TimeoutError):
            plait.jit(total, timeout=0.05)(x)
        token.is_set = True
        with pytest.raises(plait.RunError, match="cancelled"):
            token.call(patient, x)
        signal.signal(signal.SIGALRM, interrupt)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            patient(x)
    MPI.COMM_WORLD.Barrier()
    for _ in range(3 * rank()):
        same(patient(x), x * 3)
    same(all_gather(rank()), np.arange(2))


def disagreement():
    with pytest.raises(plait.RunError, match=r"float64\[3\], but rank 1 called .* float64\[4\]"):
        plait.jit(lambda x: all_reduce(x))(np.ones(3 + rank()))
    with pytest.raises(plait.RunError, match="but rank 1 called"):
        all_reduce(1)


def lopsided_gradient():
    def own(x):
        return np.sum([all_reduce(x), all_reduce(x * x)][rank()])

    with pytest.raises(plait.RunError, match=r"number 1, .* rank 1 called .* number 2"):
        plait.grad(own)(np.ones(3))


def raising():
    if rank() == 1:
        raise KeyError("the cause")
    time.sleep(600)


def raising_at_once():
    import os

    if os.environ["PMI_RANK"] == "1":
        raise KeyError("the cause")
    all_reduce(1)


def exiting():
    if rank() == 1:
        sys.exit(0)
    all_reduce(np.ones(3))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("finished")
