"""Mistakes that other compilers have shipped, as NumPy functions. NumPy itself is the oracle."""

import numpy as np
import pytest

import plait
from support.jitting import assert_alike, check

NAN, INF = np.nan, np.inf


def tiled(values, dtype=np.float32):
    """Long enough to reach both vector and tail code."""
    return np.resize(np.array(values, dtype), 67)


def scaled_in_a_loop(x):
    for _ in range(len(x) // 20):
        x = x * 3.0
    return x


def shifted(a):
    a = a.copy()
    a[1:] = a[:-1]
    return a


ROWS = [
    (lambda x: x * 0, tiled([NAN, INF, 2, -2])),
    (lambda x: np.log(np.exp(x)), tiled([0, 89, -110])),
    (lambda x: x.astype(np.int32).astype(bool), tiled([-0.2, 0.2])),
    (lambda x: np.maximum(x[1:], x[:-1]), tiled([NAN, 1, 2])),
    (lambda x: np.argmax(x), tiled([2, NAN, 7])),
    (lambda x: np.argmax((x + 1).T), np.array([[0, 1, 2], [9, 4, 5]], np.float32)),
    (lambda x: x[:-1] // x[1:], tiled([-(2**31), -1], np.int32)),
    (lambda x: (x[:-1] // x[1:], x[:-1] % x[1:]), tiled([2, 0, 5, 0, 8, -3, -7, 2], np.int64)),
    (lambda x: x[1:] + x[:-1], tiled([200, 100], np.uint8)),
    (lambda x: np.round(x), tiled([0.5, 1.5, 2.5, -0.5])),
    (scaled_in_a_loop, tiled([1, 0.1])),
    (lambda x: (x - x.mean()) / x.std(), np.array([40000, 40001, 40002, 40003], np.float32)),
    (lambda x: x @ x.T, np.zeros((4, 0), np.float32)),
    (shifted, np.arange(67)),
]


@pytest.mark.parametrize("fuse", [True, False])
def test_rows_as_inputs(fuse):
    functions, inputs = zip(*ROWS, strict=True)

    def every(inputs):
        return [function(x) for function, x in zip(functions, inputs, strict=True)]

    check(every, inputs, fuse=fuse)


def test_rows_as_constants():
    rows = [(function, x.tolist(), x.dtype, x.shape) for function, x in ROWS]

    def every():
        return [f(np.array(values, dtype).reshape(shape)) for f, values, dtype, shape in rows]

    check(every)


def test_an_inner_function_adds_to_a_nonlocal():
    def outer(first, second):
        total = 0

        def add(amount):
            nonlocal total
            total += amount

        add(first)
        add(second)
        return total

    assert_alike(plait.jit(outer)(1, 10), 11)


def test_a_result_never_shares_memory_with_an_argument_or_another_result():
    x = np.ones(67)
    results = plait.jit(lambda x: (x * 1, x + 0, x.copy(), x * 1, np.ones(67), np.ones(67)))(x)
    for n, result in enumerate(results):
        result[:] = n + 2
    assert [array[0] for array in (x, *results)] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("control", ["actors", "native"])
def test_aliasing_that_is_decided_at_run_time(control):
    def swap_and_choose(u, v, trips, choice):
        for i in range(trips):
            u[i] = v[i - 1] + 1
            u, v = v, u
        (u if choice else v)[0] = -1
        return u.sum()

    jitted = plait.jit(swap_and_choose, control=control)
    for trips, choice in ((0, True), (3, True), (4, False)):
        check(jitted, np.zeros(67), np.ones(67), trips, choice)
    x = np.zeros(67)
    check(jitted, x, x, 5, True)


def test_effects_are_neither_merged_nor_dropped():
    def draws(rng, x):
        assert x.min() > 0
        return rng.normal(), rng.normal()

    jitted = plait.jit(draws)
    ours = jitted(np.random.default_rng(0), np.ones(3))
    assert_alike(ours, draws(np.random.default_rng(0), np.ones(3)))
    with pytest.raises(AssertionError):
        jitted(np.random.default_rng(0), np.zeros(3))


def test_an_index_out_of_bounds_raises_and_writes_nothing():
    @plait.jit
    def mark(x, indices):
        x[indices] = 1

    x = np.zeros(5)
    with pytest.raises(IndexError):
        mark(x, np.array([0, 5]))
    with pytest.raises(IndexError):
        mark(x, 5)
    assert not x.any()


def test_a_slice_with_extreme_bounds():
    check(lambda x, end: x[-1:end:-1] + 0, np.arange(4), -(2**63))


def first_picked(x, indices):
    return x[indices][:1]


def first_picked_in_a_loop(x, indices):
    total = 0.0
    while total < 3:
        total += x[indices][0]
        x = x + 1
    return total


@pytest.mark.parametrize("function", [first_picked, first_picked_in_a_loop])
@pytest.mark.parametrize("length", [3, 67])
def test_a_bad_index_raises_though_its_element_is_not_used(function, length):
    with pytest.raises(IndexError):
        plait.jit(function)(np.ones(5), np.array([0] * (length - 1) + [9]))
