"""Results lie in memory as NumPy's do: in the same order, and sharing it with the same arrays."""

import itertools

import numpy as np
import pytest

import plait
from support import random_views
from support.jitting import assert_alike
from support.numpy_cases import as_function, inputs_for

LINES = (
    """
t * 2 | t + a | np.sin(t) | t.T[::-1, :, ::2] + 1 | np.where(t > 0, t, a) | np.clip(t, 0, a)
t.round(1) | t.round() | np.nan_to_num(t) | t == None | t.sum(0) | t.std(-1, keepdims=True)
t.argmax(0) | np.median(t, 1) | np.add.reduce(t) | t.cumsum(2) | np.linalg.norm(t, axis=1)
np.sort(t) | np.roll(t, 1, 1) | np.roll(t, 1) | np.pad(t, 1) | np.diff(t, axis=0) | np.tile(a, 1)
np.take(t, i, 2) | np.triu(t) | np.concatenate([t, t], 1) | np.stack([a, b], 1) | np.vstack([a, b])
np.array([a, b]) | t[[0, 1]] | t[:, :, i] | t[:, i[:, None], i] | t[:, m] | t.copy() | np.copy(t)
t.copy("A") | t.astype(np.float32) | np.asarray(t, order="F") | np.zeros_like(t) | t * 1j
np.zeros((2, 3, 4), order="F") | np.add(t, 1, order="F") | np.copy(np.broadcast_to(v, (3, 4)))
np.lib.stride_tricks.sliding_window_view(a, 2, 0) * 2 | t.diagonal(0, 1, 2) + 1 | t @ q
t.reshape(2, 3, 2, 2) + 1 | t.reshape(6, 4, order="A") | t.ravel("K") | t.flatten("A")
np.einsum("xy,yu->ux", a, q) | np.add.outer(a, b) | np.argwhere(t)
""".strip()
    .replace("\n", " | ")
    .split(" | ")
)


def laid_out(array, order):
    if np.ndim(array) < 2:
        return array
    order = [axis for axis in order if axis < array.ndim]
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def order_of(array):
    steps = [abs(step) for step, n in zip(array.strides, array.shape, strict=True) if n > 1]
    return np.argsort(steps, stable=True).tolist()


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0)])
def test_new_arrays_get_numpys_order(order, tmp_path):
    inputs = inputs_for(" ".join(LINES), np.dtype(float))
    inputs = {name: laid_out(x, order) for name, x in inputs.items()}
    function = as_function(LINES, list(inputs), tmp_path)
    results = plait.jit(function, strict=True)(*inputs.values())
    for line, actual, expected in zip(LINES, results, function(*inputs.values()), strict=True):
        assert_alike(actual, expected, 16, line)
        assert order_of(actual) == order_of(expected), line


def test_each_order_of_an_argument_gets_code_of_its_own():
    double = plait.jit(lambda x: x * 2)
    cube = np.arange(24.0).reshape(2, 3, 4)
    for order in [*itertools.permutations(range(3))] * 2:
        for x in (laid_out(cube, order), laid_out(cube, order)[:, ::-1]):
            assert_alike(double(x), x * 2)
            assert double(x).strides == (x * 2).strides
    assert len(double._variants) == 6


def test_a_loop_that_changes_the_order_gives_that_of_its_last_trip():
    def iterate(x, q, n):
        for _ in range(n):
            x = q @ x
        return x

    jitted, x = plait.jit(iterate), np.asfortranarray(np.arange(9.0).reshape(3, 3))
    assert jitted(x, np.eye(3), 0) is x
    assert jitted(x, np.eye(3), 2).flags.c_contiguous


def nearest(points, target):
    best = points[0]
    for point in points:
        if abs(point - target).sum() < abs(best - target).sum():
            best = point
    return best, best[1:].real


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("order", "CF")
def test_a_row_that_a_loop_chose_is_a_view_of_the_argument(order, dtype):
    points = np.arange(12).reshape(4, 3).astype(dtype, order)
    row, tail = plait.jit(nearest)(points, np.array([6.0, 7, 8]))
    row[0], tail[0] = -1, -2
    assert points[2].tolist() == [-1, -2, 8]


def test_results_are_one_array_just_when_they_are_in_python():
    def descend(start, steps):
        x = best = start + 0
        path = []
        for step in steps:
            if step:
                x = x + step
            if x.sum() <= best.sum():
                best = x
            path.append(x)
        return x, best, path

    jitted = plait.jit(descend)
    for steps in ([-1, 0, 2], [1, -3, 0]):
        calls = (function(np.zeros(3), np.array(steps)) for function in (jitted, descend))
        ours, theirs = ([x, best, *path] for x, best, path in calls)
        assert_alike(ours, theirs)
        assert [[a is b for a in ours] for b in ours] == [[a is b for a in theirs] for b in theirs]


def test_overlapping_parts_of_an_array_that_is_gone_still_overlap():
    def ends(x, flags):
        y = x * 1j
        head, tail = (y[:-1], y[1:]) if flags[0] else (y[:2] * 1, y[::-1])
        return head, tail

    head, tail = plait.jit(ends)(np.arange(4.0), np.array([True]))
    head[1] = 9
    assert tail.tolist() == [9, 2j, 3j]


def test_the_parts_of_complex_arrays_share_their_memory():
    def evolve(z, turns):
        parts = []
        for turn in turns:
            parts.append(z.real)
            z = z * turn
            parts.append(z.imag)
        w = z + 1
        return parts, z, w, w.imag

    jitted, args = plait.jit(evolve), (np.array([1 + 2j, 3 + 4j]), np.array([1j, 2j]))
    assert_alike(results := jitted(*args), evolve(*args))
    parts, z, w, imaginary = results
    parts[0][1], parts[-1][0], imaginary[0] = 7, 8, 9
    assert (args[0][1], z[0].imag, w[0].imag) == (7 + 4j, 8, 9)


def test_a_reshape_is_a_view_for_just_the_lengths_that_make_it_one():
    jitted = plait.jit(lambda x, rows: (x.T.reshape(rows, -1), x.T.ravel()))
    for shape, rows in [((2, 3), 2), ((4, 6), 2), ((4, 6), 6), ((6, 1), 2), ((8, 6), 3)]:
        x = np.zeros(shape)
        for ours, theirs in zip(jitted(x, rows), jitted.__wrapped__(x, rows), strict=True):
            assert (ours.shape, np.shares_memory(ours, x)) == (
                theirs.shape,
                np.shares_memory(theirs, x),
            )


def through(x, depth):
    return x if depth == 0 else through(x[1:], depth - 1)


def test_a_recursion_hands_on_a_view():
    x = np.arange(5.0)
    plait.jit(through)(x, 3)[0] = -1
    assert x.tolist() == [0, 1, 2, -1, 4]
    assert plait.jit(through)(x, 0) is x


@pytest.mark.falls_back
@pytest.mark.parametrize(
    ("seeds", "lengths"),
    [([*range(5, 10), 311], (3,)), pytest.param(range(1000), (3, 4), marks=pytest.mark.fuzz)],
)
def test_random_programs_over_views_and_orders(seeds, lengths, tmp_path):
    outcomes = [random_views.compare(seed, tmp_path, lengths) for seed in seeds]
    assert not (problems := [problem for problem, _ in outcomes if problem]), "\n".join(problems)
    assert sum(reason is None for _, reason in outcomes) >= 0.8 * len(seeds)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_the_order_a_sees_the_gaps_of_an_array_that_a_branch_chose():
    def read(x, flags):
        y = x * 2
        return (y[:2] if flags[0] else y[:2] + 1).ravel("A")

    x = np.asfortranarray(np.arange(12.0).reshape(4, 3))
    for flags in ([True], [False]):
        assert_alike(plait.jit(read)(x, np.array(flags)), read(x, flags))
