"""A call with effects that fails leaves the plain function's exception, and its changes."""

import contextlib
import copy
import heapq
import io
import math
from types import SimpleNamespace

import numpy as np
import pytest

import plait
from support.jitting import assert_alike


def outcome(function, args):
    args = copy.deepcopy(args)
    try:
        ending = function(*args)
    except Exception as error:
        ending = type(error).__qualname__, type(error).__module__, error.args, vars(error)
    return ending, [vars(x) if isinstance(x, SimpleNamespace) else x for x in args]


def check_all(function, calls, **options):
    jitted = plait.jit(function, **options)
    for args in calls:
        assert_alike(outcome(jitted, args), outcome(function, args), where=repr(args))


def simulate(state, u, places, log):
    for step, place in enumerate(places):
        state.time += 0.5
        log["totals"].append(u.sum())
        log["frames"].append(u[: step + 1] * 2)
        for i in range(place):
            u[i] += 1
        state.last = u[places[: step + 1] * 2 - 2]
        state.rate = 6 // int(place)


def simulations():
    for places in ([1, 2, 1], [1, 2, 9, 1], [2, 0, 1], [1, 1, 4]):
        log = {"totals": [1.0], "frames": []}
        yield SimpleNamespace(time=0.0), np.zeros(4), np.array(places), log


@pytest.mark.parametrize("control", ["native", "actors"])
def test_changes_before_an_error_are_in_place(control):
    check_all(simulate, simulations(), control=control)


@pytest.mark.conformance
def test_they_are_in_place_on_a_device(simulated_gpu):
    check_all(simulate, simulations(), device="cuda")


def test_a_recursion_keeps_its_changes():
    def fill(out, visited, n):
        visited.append(n)
        out[n] = 1
        if n:
            fill(out, visited, n - 1)
            visited[0] += 1
            out[n - 1] = 6 // (n - 2)

    check_all(fill, [(np.zeros(4), [7], n) for n in (1, 3, 4)])


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_call_into_python_that_raises_keeps_them():
    class Full(io.StringIO):
        def write(self, text):
            if self.tell() > 3:
                raise OSError(28, "no room")
            return super().write(text)

    def report(shown, n):
        for i in range(n):
            shown.append(i)
            print(i)

    seen = []
    for function in (report, plait.jit(report)):
        with contextlib.redirect_stdout(Full()):
            seen.append(outcome(function, ([], 5)))
    assert seen[0] == seen[1]


class Diverged(Exception):
    def __init__(self, step, size, rest):
        super().__init__(f"diverged at {step}")
        self.size, self.rest = size, rest


def helper(a, b):
    return a + b


def stumble(out, case, n, x):
    out[0] += 1
    items, grid, few = [1, 2], np.zeros((2, 3)), out[: int(x) % 3]
    if case == 0:
        return grid[0, n], grid[:, [n, n + 1]]
    if case == 1:
        out[n : n + 2] = few
    if case == 2:
        return few.max(), few + out
    if case == 3:
        return items[n], items.pop(n - 1), (1, 2, 3)[n + 1], {1: 2}[int(x)]
    if case == 4:
        return 1 // n, 1 % (n - 1), divmod(x, n - 2), x / (n - 5)
    if case == 5:
        return math.sqrt(x), x**n, int(x * 1e308 * 10)
    if case == 6:
        first, second = few
        raise Diverged(n, first + second, out[1:])
    if case == 7:
        return helper(n) if n else (None if x else out)[0], pow(2, -1, n)
    if case == 8:
        np.zeros(2, np.int8)[0] = x * 100
        return np.zeros(n - 1), np.bincount(np.arange(n) - 1)
    if case == 9:
        for a, b in zip(out, few, strict=True):
            out[1] += a + b
    if case == 10:
        out[out > n] = few
        return heapq.heappop(items[:n]), min(items[n:]), items.index(n + 1)
    return None


@pytest.mark.conformance
def test_the_exception_is_pythons_own():
    numbers = [(0, 0.0), (1, -1.0), (2, 2.0), (5, 4.0), (-1, 0.0), (1, 1.0)]
    calls = [(np.arange(4.0), case, *pair) for case in range(11) for pair in numbers]
    with np.errstate(all="ignore"):
        check_all(stumble, calls)


@pytest.mark.falls_back
def test_a_wide_int_ahead_of_all_effects_is_pythons():
    def store(out, n):
        out[0] = n * n // 2**60

    with pytest.warns(plait.FallbackWarning, match="64 bits"):
        check_all(store, [(np.zeros(1), 2**40)])


def test_a_loop_that_threads_share_keeps_the_changes_before_it(four_threads):
    def spread(state, out, x, places):
        state.calls += 1
        for i in range(len(places)):
            out[i] = math.exp(x[places[i]])

    places = np.zeros(200_000, int)
    places[[150_000, 190_000]] = 7, 8
    state = SimpleNamespace(calls=0)
    with pytest.raises(IndexError, match=r"^index 7 is out of bounds for axis 0 with size 2$"):
        plait.jit(spread)(state, np.zeros(len(places)), np.ones(2), places)
    assert state.calls == 1


def test_a_loop_in_vectors_keeps_the_changes_before_it():
    def smooth(u, v, count, log):
        for _ in range(3):
            log.append(v[1])
            for i in range(1, count):
                v[i] = 0.5 * (u[i - 1] + u[i + 1])

    check_all(smooth, [(np.arange(99.0), np.ones(99), np.int64(n), []) for n in (98, 99)])


def test_nothing_to_stack_keeps_the_changes_before_it():
    def frames(x, log):
        x[1] = 1
        log.append(1)
        return join([x * i for i in range(int(x[0]))])

    for join in (np.stack, np.vstack):  # noqa: B007
        check_all(frames, [(np.full(2, n), []) for n in (0.0, 2.0)])


def test_a_ragged_list_raises_numpys_error_and_keeps_the_changes():
    def gather(x, sizes, log, how):
        x[0, 0] += 1
        blocks = [x[: sizes[i, 0], : sizes[i, 1]] * 2 for i in range(len(sizes))]
        log.append(1)
        if how == 0:
            return np.stack(blocks).sum()
        if how == 3:
            return np.array([[0.5 * j for j in range(n)] for n in sizes[:, 1]]).sum()
        return np.concatenate(blocks, -1).sum() if how == 1 else np.array(blocks).sum()

    shapes = [[2, 2], [2, 2], [2, 2]], [[2, 2], [2, 2], [2, 3]], [[2, 2], [1, 2], [2, 2]]
    calls = [(np.ones((3, 3)), np.array(x), [], np.int64(n)) for x in shapes for n in range(4)]
    check_all(gather, calls, strict=True)


def chain_of(function, *args):
    try:
        return function(*args)
    except Exception as raised:
        error, chain = raised, []
    while error:
        chain.append((type(error), error.args, error.__suppress_context__))
        error = error.__context__
    return chain


@pytest.mark.parametrize("has_effects", [False, True])
def test_an_error_in_a_handler_has_the_handled_one_as_its_context(has_effects):
    def give_up(n):
        raise RuntimeError(f"gave up at {n}")

    def recover(x, steps):
        n, how = int(steps[0]), int(steps[1])
        if has_effects:
            x[0] += 1
        try:
            found = x[n] + 6 // n
        except (IndexError, ZeroDivisionError):
            if how == 0:
                give_up(n)
            if how == 1:
                raise KeyError(n) from None
            try:
                found = x[how]
            finally:
                if how == 9:
                    raise ValueError("far out")
        return found + 1 // (how - 2)

    jitted = plait.jit(recover, strict=True)
    calls = [np.array([n, how]) for n in (0, 1, 7) for how in (0, 1, 2, 3, 8, 9)]

    def compare():
        for steps in calls:
            assert chain_of(jitted, np.ones(4), steps) == chain_of(recover, np.ones(4), steps)

    compare()
    try:
        raise OSError("the caller's")
    except OSError:
        compare()
