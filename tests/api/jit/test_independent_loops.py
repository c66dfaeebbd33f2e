"""Loops that threads share, or that run in vectors, give what plain Python gives."""

import inspect
import math
import threading

import numpy as np
import pytest

import plait
from support.jitting import assert_alike, check
from support.random_nests import check_nest, eagerly, outcome

pytestmark = pytest.mark.usefixtures("four_threads")

RNG = np.random.default_rng(0)


def on_threads(jitted, make):
    """The outcome of the plain function, after checking that any number of threads gives it too."""
    expected = outcome(jitted.__wrapped__, make())
    for count in (1, 2, 4):
        plait.set_threads(count)
        assert_alike(outcome(jitted, make()), expected)
    return expected[0]


def nests(a, b, at, k):
    n, out = len(a), np.zeros(len(a))
    for i in range(1, n - 1):  # parallel
        out[i] = a[i - 1, 0] + a[i + 1, 0]
    for i in range(1, n):  # serial
        out[i] = out[i - 1] * 0.5 + 1
    for i in range(1, n - 1, 2):  # parallel
        out[i] = out[i - 1] + out[i + 1]
    for i in range(n):  # serial
        out[at[i]] += 1
    for i in range(n):  # parallel
        for j in range(n):
            b[i, at[j]] += a[i, j]
    for j in range(n):  # parallel
        for i in range(1, n):
            b[i, j] += b[i - 1, j] * 0.5
    for i in range(n):  # parallel
        for j in range(i, n):
            b[i, j] = b[j, i] = a[i, j] - a[j, i]
    for i in range(n):  # serial
        for j in range(n):
            b[i, j] = b[j, i] * 0.5
    for i in range(n):  # parallel
        for j in range(n):
            b[i, j] = min(b[i, j], b[i, k] + b[k, j])
    for i in range(n):  # parallel
        row = np.sort(a[i] * k)
        out[i] += row[1]
    counts = np.zeros(n, np.int64)
    for i in range(n):  # parallel
        counts[at[i]] += i
    for p in range(n * n):  # parallel
        b[p // n, p % n] += 1
    for i in range(n):  # parallel
        for q in range(k):
            if a[i, q] > 0.8:
                break
        out[i] += q
    for i in range(n):  # serial
        if out[i] > 1e9:
            break
        out[i] *= 2
    return out, counts


def test_explain_says_which_loops_are_shared_and_what_stops_the_others():
    lines, first = inspect.getsourcelines(nests)
    wanted = {first + n: "parallel" in line for n, line in enumerate(lines) if "# " in line}
    args = *RNG.random((2, 40, 40)), RNG.integers(40, size=40), 7
    with eagerly(uses_vectors=False):
        report = plait.explain(plait.jit(nests, cache=False), *args)
        check(nests, *args, cache=False)
    loops = {int(loop.origin.rpartition(":")[2]): loop for loop in report.loops}
    assert {line: loops[line].is_parallel for line in wanted} == wanted
    assert (
        f"another trip reads at test_independent_loops.py:{first + 5}" in loops[first + 4].threads
    )
    assert "may end early" in str(report)


def blur(image, kernel, out):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            for p in range(3):
                for q in range(3):
                    out[i, j] += image[i + p - 1, (j + q) % image.shape[1]] * kernel[p, q]


def test_a_nest_of_ordinary_size_gets_threads_and_an_outer_loop_gets_lanes():
    args = RNG.random((101, 130)), RNG.random((3, 3)), RNG.random((100, 130))
    rows, columns, *_ = plait.explain(plait.jit(blur), *args).loops
    assert rows.is_parallel and columns.lanes > 1
    check(blur, *args)


def reductions(x, whole):
    count, parity, total, least, at, found, last = 0, np.int64(0), 0.25, np.inf, -1, False, 0.0
    for i in range(len(x)):
        if x[i] > 0.5:
            count += 1
            total += math.sqrt(x[i])
        if x[i] < least:
            least, at = x[i], i
        if x[i] != x[i]:
            found = True
        parity ^= whole[i]
        last = x[i] * 2
    return count, parity, total, least, at, found, last


def test_reductions_keep_their_bits_and_the_earliest_of_equals():
    x, whole = (
        RNG.random(70_001).round(2) + RNG.random(70_001) * 1e-3,
        RNG.integers(99, size=70_001),
    )
    x[[9_000, 40_001, 69_999]], x[[0, 555]] = (0.0, -0.0, 0.0), np.nan
    with eagerly():
        jitted = plait.jit(reductions, cache=False)
        assert on_threads(jitted, lambda: (x, whole))[4] == 9_000


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_sum_of_python_ints_that_outgrows_64_bits_is_exact():
    def total(n, step):
        result = 0
        for i in range(n):
            result += step + i
        return result

    with eagerly():
        jitted = plait.jit(total, cache=False)
        for step in (2**40, 2**53, 2**61):
            assert jitted(5000, step) == total(5000, step)


def roots(x, at, out):
    for i in range(len(x)):
        out[i] += 1
        if x[i] > 5:
            raise KeyError(i)
        out[i] *= math.sqrt(x[at[i]])


@pytest.mark.parametrize("uses_vectors", [False, True])
def test_the_earliest_trip_fails_and_no_later_one_has_written(uses_vectors):
    def make(*changes):
        arrays = np.ones(3000), np.arange(3000), np.arange(3000.0)
        for which, trip, value in changes:
            arrays[which][trip] = value
        return arrays

    with eagerly(uses_vectors):
        jitted = plait.jit(roots, cache=False)
        assert on_threads(jitted, lambda: make((0, 77, 6), (0, 2900, 6))) == ("KeyError", "77")
        assert on_threads(jitted, lambda: make((1, 1500, 9999), (0, 1501, 6)))[0] == "IndexError"
        assert on_threads(jitted, lambda: make((0, 2999, -1)))[0] == "ValueError"


def test_a_loop_that_fails_keeps_what_another_thread_writes_to_other_elements():
    def fill(x, at, out):
        for i in range(1, len(x) - 1):
            for j in at:
                out[i, j] += 1
                total = 0.0
                for k in range(8000):
                    total += math.sin(x[i] + k)
                out[i, j] += 1 + 0 * total * math.sqrt(x[i])

    def count():
        while not is_done.is_set():
            for part in (out[0, ::2], out[:, 1], out[-1, ::2]):
                part += 1
            rounds.append(None)

    jitted, x, at, out = plait.jit(fill), np.ones(300), np.array([2, 0]), np.zeros((300, 3))
    assert plait.explain(jitted, x, at, out.copy()).loops[0].is_parallel
    jitted(x, at, out.copy())
    x[60], rounds, is_done = -1, [], threading.Event()
    (thread := threading.Thread(target=count)).start()
    try:
        with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
            jitted(x, at, out)
    finally:
        is_done.set()
        thread.join()
    assert (out[[0, -1]] == len(rounds)).all() and (out[:, 1] == len(rounds)).all()
    assert (out[1:60, ::2] == 2).all() and list(out[60, ::2]) == [0, 1]
    assert not out[61:-1, ::2].any()


def halvings(x):
    steps = np.zeros(len(x))
    for i in range(len(x)):
        value = x[i]
        if value < 0:
            raise KeyError(i)
        while value > 1:
            value /= 2
            steps[i] += 1
    return steps


@pytest.mark.parametrize("uses_vectors", [False, True])
def test_an_endless_trip_gives_way_to_an_earlier_failure_and_to_a_timeout(uses_vectors):
    x = np.full(4000, 9.0)
    x[10], x[11:] = -1, np.inf
    with eagerly(uses_vectors):
        jitted = plait.jit(halvings, cache=False, timeout=1)
        assert outcome(jitted, (x,))[0] == ("KeyError", "10")
        with pytest.raises(TimeoutError):
            jitted(abs(x))


def test_a_lane_that_never_ends_does_not_hide_the_error_of_an_earlier_one():
    def halved(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            value = x[i]
            while value > 1:
                value /= 2
            out[i] = math.sqrt(value)
        return out

    with eagerly():
        x = np.array([3.0, -1.0, *[np.inf] * 62])
        assert outcome(plait.jit(halved, cache=False, timeout=60), (x,))[0] == ("ValueError", "")


def shift(source, target, by):
    for i in range(len(target) - by):
        target[i] = source[i + by] * 0.5 + 1


def test_arguments_that_overlap_are_found_as_the_program_runs():
    def make(start, step, by):
        memory = np.arange(2000.0)
        return memory[500:1000], memory[start::step][:500], by

    with eagerly():
        jitted = plait.jit(shift, cache=False)
        for case in [(503, 1, 2), (503, 1, 3), (503, 1, 4), (990, 1, 2), (1200, -1, 2), (1, 2, 5)]:
            on_threads(jitted, lambda case=case: make(*case))


def scatter_and_sum(x, order, bins, prange=plait.prange):
    out, counts, total = np.zeros(len(x)), np.zeros(4), 0.0
    for i in prange(len(x)):
        out[order[i]] = x[i]
        for j in range(3):
            total += x[i] * j
    for i in prange(len(x)):
        counts[bins[i]] = counts[bins[i]] // 2 + i
    for i in prange(len(x)):
        counts[bins[i]] += 0.25
    for i in prange(1, len(x)):
        out[i] += out[i - 1]
    return out, counts, total


def test_prange_reorders_a_sum_alike_on_any_threads_and_is_not_believed_against_evidence():
    args = RNG.random(30_000), RNG.permutation(30_000), RNG.integers(4, size=30_000)
    jitted, results = plait.jit(scatter_and_sum), []
    loops = plait.explain(jitted, *args).loops
    assert [loop.is_parallel for loop in loops] == [True, False, False, True, False]
    for count in (1, 2, 4):
        plait.set_threads(count)
        results.append(jitted(*args))
    expected = scatter_and_sum(*args)
    assert_alike(results[0][:2], expected[:2])
    assert results[0][2] == results[1][2] == results[2][2] == pytest.approx(expected[2], rel=1e-12)
    assert plait.prange(1, 9, 2) == range(1, 9, 2)


def test_numbas_prange_and_scalar_types_compile():
    numba = pytest.importorskip("numba")

    def doubled(x):
        out = np.zeros(len(x), numba.float32)
        for i in numba.prange(len(x)):
            out[i] = numba.int32(x[i]) * 2
        return out

    x = RNG.random(100) * 9
    assert_alike(plait.jit(doubled, strict=True)(x), (x.astype("i4") * 2).astype("f4"))


def squares(x):
    total = 0.0
    for i in plait.prange(len(x)):
        total += x[i] * x[i]
    return total


def test_a_prange_runs_on_actors_under_a_memory_limit_and_under_grad():
    x = np.arange(50.0)
    check(squares, x, control="actors")
    check(squares, np.ones(100_000), memory_limit=2**20)
    assert_alike(plait.grad(squares)(x), 2 * x)


def test_a_prange_runs_beside_a_gpu(simulated_gpu):
    check(squares, np.arange(20.0), device="cuda")


@pytest.mark.parametrize("seed", range(10))
def test_random_nests_agree_with_python(seed, tmp_path):
    check_nest(seed, tmp_path)


@pytest.mark.conformance
@pytest.mark.parametrize("start", range(10, 90, 20))
def test_more_random_nests_agree_with_python(start, tmp_path):
    for seed in range(start, start + 20):
        check_nest(seed, tmp_path)


@pytest.mark.fuzz
@pytest.mark.parametrize("start", range(100, 2100, 20))
def test_many_random_nests_agree_with_python(start, tmp_path):
    for seed in range(start, start + 20):
        check_nest(seed, tmp_path, calls=3)
