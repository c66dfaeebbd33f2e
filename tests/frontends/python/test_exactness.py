"""Corners of Python in which the plain reading of an operation is not what CPython does."""

import heapq
import itertools
import math
import warnings

import numpy as np
import pytest

import plait
from plait.api.jit.tracing import Attempt, trace
from plait.frontends.calls.history import History
from support.jitting import assert_alike, check

pytestmark = pytest.mark.filterwarnings("ignore:.*makes calls that run in Python")


def traced(function, *args):
    return trace(function, args, {}, History(), True, Attempt(is_exact=True))


def removed(items, x):
    items.remove(x)
    return len(items)


SEARCHES = {
    "in": lambda items, x: x in items,
    "count": lambda items, x: items.count(x),
    "index": lambda items, x: items.index(x),
    "remove": removed,
    "equal": lambda items, x: items == [1.0, x],
    "nested": lambda items, x: (x, 1) in [(item, 1) for item in items],
    "order": lambda items, x: (items[1], 1) < (x, 2),
    "alias": lambda items, x: [(y := x * 2), 1.0].count(float(y)),
}


@pytest.mark.falls_back
@pytest.mark.parametrize("name", SEARCHES)
def test_a_nan_is_found_by_its_identity(name):
    plain = SEARCHES[name]
    jitted = plait.jit(plain, strict=True)
    for x in (2.0, math.nan):
        assert_alike(jitted([1.0, x], x), plain([1.0, x], x))


@pytest.mark.falls_back
def test_a_nan_is_found_after_an_effect():
    def repeats(x, out):
        seen, last = [], x[0]
        for i in range(len(x)):
            out[i] = last in seen
            seen.append(last)

    check(repeats, np.full(3, np.nan), np.zeros(3))


def test_new_floats_are_searched_for_and_ordered_after_an_effect():
    def firsts(x, out):
        seen, heap = [], []
        for i, v in enumerate(x):
            if v not in seen and (v * 2, i) not in heap:
                seen.append(v)
                out[i] = 1
            heapq.heappush(heap, (v + 1, i))
        return heap[0]

    check(firsts, np.array([2, np.nan, 2, np.nan, 1]), np.zeros(5), strict=True)


def shared_in_a_loop(x, out):
    heap, t = [], x[0]
    for i in range(len(x)):
        out[i] = 1
        heapq.heappush(heap, (t, -i))
    return [i for _, i in heap]


def pushed_again(x, out):
    heap = [(x[0], 0)]
    for i in range(1, len(x)):
        out[i] = 1
        heapq.heappush(heap, (x[i], i))
        heapq.heappush(heap, (heap[0][0], -i))
    return [i for _, i in heap]


def pushed_twice(x, out):
    heap = []
    for i, t in enumerate(x):
        out[i] = 1
        heapq.heappush(heap, (t, i))
        heapq.heappush(heap, (t, -i - 1))
    return [i for _, i in heap]


def chosen(x, out):
    heap = []
    for i, t in enumerate(x):
        out[i] = 1
        heapq.heappush(heap, (t, i))
        heapq.heappush(heap, (min(t, x[0] + 1), -i - 1))
    return [i for _, i in heap]


def constant(x, out):
    out[0] = 1
    return [i for _, i in sorted([(math.nan, -i) for i in range(len(x))])]


def same_tuple(x, out):
    out[0] = 1
    pairs = [(x[0], 1)] * len(x)
    return pairs[0] <= pairs[1], pairs[0] < pairs[1], (pairs[0], 1) < (pairs[1], 2)


@pytest.mark.parametrize(
    "function", [shared_in_a_loop, pushed_again, pushed_twice, chosen, constant, same_tuple]
)
def test_tuples_that_share_a_nan_are_refused_after_an_effect(function):
    jitted = plait.jit(function, strict=True)
    with pytest.raises(ValueError, match="a NaN is being ordered"):
        jitted(np.full(5, np.nan), np.zeros(5))
    if function is not constant:
        check(jitted, np.array([3.0, 1, 1, 4, 2]), np.zeros(5))


@pytest.mark.falls_back
def test_the_callers_tuples_may_share_a_nan():
    def least(pairs):
        return min(pairs)[1]

    for count in (3, 300):
        check(least, [(math.nan, -i) for i in range(count)])


class Job:
    def __init__(self, due):
        self.due = due

    def __lt__(self, other):
        return self.due < other.due


SORTS = {
    "floats": lambda x: sorted(x.tolist()),
    "tuples": lambda x: sorted([(v + 1, i) for i, v in enumerate(x)], reverse=True),
    "keys": lambda x: sorted(range(len(x)), key=lambda i: x[i]),
    "smallest": lambda x: heapq.nsmallest(2, x.tolist()),
    "objects": lambda x: sorted(range(len(x)), key=lambda i: Job(x[i])),
}


@pytest.mark.falls_back
@pytest.mark.parametrize("name", SORTS)
def test_a_nan_is_sorted_as_by_cpython(name):
    for x in ([2, 3, 1], [2, np.nan, 1], [np.nan, 1, np.nan]):
        check(SORTS[name], np.array(x, float))


def test_a_heap_of_new_distances_is_compiled_after_an_effect():
    def shortest(weights, distances):
        heap, best = [(0.0, 0)], {0: 0.0}
        while heap:
            distance, node = heapq.heappop(heap)
            distances[node] = min(distance, distances[node])
            for other in range(len(weights)):
                through = distance + weights[node, other]
                if other not in best or through < best[other]:
                    best[other] = through
                    heapq.heappush(heap, (through, other))

    weights = np.random.default_rng(0).random((6, 6))
    check(shortest, weights, np.full(6, np.inf), strict=True)


def test_an_array_is_found_by_its_identity():
    def marked(a, b):
        a[0] = 5
        return a in [a, b], [a, b] == [a, b], (b, a).index(b)

    check(marked, np.zeros(3), np.ones(3), strict=True)


def test_an_empty_mask_of_another_length_picks_nothing_after_an_effect():
    def picked(v, m):
        v[0] += 1
        v[v[v > 5] > 0] = -1
        return m[:, v[v > 0] > 1], m[m[m[:, 0] > 0] > 2]

    jitted = plait.jit(picked, strict=True)
    check(jitted, -np.arange(1.0, 4), -np.ones((2, 3)))
    check(jitted, np.arange(1.0, 4), np.arange(1.0, 7).reshape(2, 3))
    with pytest.raises(IndexError, match="size of axis is 3 but size of corresponding boolean"):
        jitted(np.array([1.0, 7, 1]), np.ones((2, 3)))


def merge_sort(items):
    if len(items) < 2:
        return items
    a, b, merged = merge_sort(items[: len(items) // 2]), merge_sort(items[len(items) // 2 :]), []
    i = j = 0
    while i < len(a) or j < len(b):
        takes_a = j == len(b) or (i < len(a) and a[i] <= b[j])
        merged.append(a[i] if takes_a else b[j])
        i, j = i + takes_a, j + (not takes_a)
    return merged


def test_a_recursion_over_the_callers_list_is_one_function_with_no_pool():
    items, one = np.random.default_rng(0).random(50).tolist(), [1.0]
    module = traced(merge_sort, items).module
    assert len(module.functions) == 2
    assert not any("nested lists" in getattr(node.op, "template", "") for node in module.walk())
    jitted = plait.jit(merge_sort, strict=True)
    assert jitted(items) == sorted(items) and jitted(one) is one


def fibonacci(log):
    a, b = 0, 1
    while True:
        log.append(a)
        yield a
        a, b = b, a + b


def zigzag(x, *, limit=9):
    yield -1.0
    for v in x:
        if v < 0:
            continue
        yield float(v)
        if v > limit:
            break
        yield from (0.5, 0.25)
    yield -2.0


def test_generator_functions_take_turns():
    def turns(x):
        log = []
        for k, (a, b) in enumerate(zip(fibonacci(log), zigzag(x))):  # noqa: B905
            x[-1] += a * b  # which the second then reads
            log.append(-k)
        both = zigzag(x)
        return log, list(zip(both, both, itertools.count(3)))

    check(turns, np.array([1.0, -2, 3, 4]), strict=True)


def test_a_call_of_unsure_type_in_a_branch_compiles_ahead_of_an_effect():
    def roots(p, out):
        if p[0] != 0:
            out[0] = np.abs(np.roots(p)).max()

    jitted = plait.jit(roots)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*is not compiled")
        for p in ([0.0, 1, 1], [1.0, -3, 2], [1.0, 0, 4]):
            check(jitted, np.array(p), np.zeros(1), tolerance=4)


def test_a_sum_of_nothing_stays_one_of_pythons_numbers():
    def shifted(v, by):
        total = sum(v[n] for n in range(len(v)))
        return total + by, by - total, total < by, total / by

    jitted = plait.jit(shifted, strict=True)
    for length in (2, 3, 0):
        check(jitted, np.ones(length), 0.5)
    with pytest.raises(ZeroDivisionError):
        jitted(np.ones(0), 0.0)


def test_a_view_of_a_dict_sees_its_changes():
    def totals(x):
        d, seen = {"a": x, "b": x + 1}, []
        values = d.values()
        for value in values:
            d["b"] = d["b"] * 10
            seen.append(value)
        d["c"] = x
        return seen, len(values), sum(values), next(iter(values)), "c" in d.keys()  # noqa: SIM118

    check(totals, np.ones(2), strict=True)


def test_a_loop_that_adds_a_known_key_to_its_dict_raises():
    def grow(x):
        d = {1: x}
        for key, value in d.items():
            d[key + 1] = value

    with pytest.raises(RuntimeError, match="changed size"):
        plait.jit(grow, strict=True)(1.0)


@pytest.mark.parametrize("control", ["actors", "auto"])
def test_nothing_that_can_fail_runs_ahead_of_an_earlier_check(control):
    def chooses(v, n):
        v += 1
        return (1, 2)[n]

    def replaces(v, n):
        parts = [np.zeros(j) for j in range(n)]
        v += 1
        parts[7] = v.copy()
        return parts

    for function in (chooses, replaces):
        with pytest.raises(IndexError) as caught:
            plait.jit(function, control=control, strict=True)(v := np.zeros(2), 5)
        assert type(caught.value) is IndexError and v[0] == 1


def test_a_known_product_beyond_64_bits_is_reduced_like_any_other():
    def hashed(v, k):
        v += 1
        return (len(v) * 6364136223846793005 + k) % 1000003, len(v) * 2**62 % 7

    check(hashed, np.ones(4), 3, strict=True)


def test_a_handler_that_rebinds_a_container_loses_no_write_to_it():
    def counted(n, key, items):
        d = {j: j for j in range(n)}
        try:
            d[key] += 10
            d[items[key]] = 7
        except LookupError as error:  # noqa: F841
            d = d.copy()
        return d

    def moved(n, key, items):
        out, rest = [0], list(range(n))
        try:
            out.append(rest.pop(key))
        except IndexError as error:  # noqa: F841
            out = [-1]
        return out

    for function in (counted, moved):
        jitted = plait.jit(function, strict=True)
        for key in (1, 4, 9):
            check(jitted, 5, key, [1, 0, 2])
