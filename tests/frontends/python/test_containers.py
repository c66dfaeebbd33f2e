"""Dicts with keys from the data, sets, deques, nested lists and wide ints agree with CPython."""

import bisect
import heapq
import random
from collections import Counter, defaultdict, deque

import numpy as np
import pytest

import plait
from support.jitting import check

X = np.random.default_rng(0).integers(-20, 20, 300)
NUMBERS = (0, 1, 7, 300)
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def outcome(function, n):
    """`repr` shows the types and the order."""
    try:
        return repr(function(X.copy(), n, log := [])), log
    except Exception as error:
        return type(error).__name__, error.args, log


@program
def tallies(x, n, log):
    counts, places = {}, defaultdict(float)
    for i in range(n):
        counts[x[i]] = counts.get(x[i], 0) + 1
        places[int(x[i]) % 3, x[i] > 0] += 0.5
    best = max(counts.items(), key=lambda pair: pair[1]) if counts else None
    return counts, places, best, {k / 2: v for k, v in counts.items()}, counts[x[5]]


@program
def comes_and_goes(x, n, log):
    window, seen = {-100: 0}, set()
    for i in range(n):
        window[i << 32] = int(x[i])
        if i >= 9:
            seen.discard(window.pop((i - 9) << 32))
        seen.add(int(x[i]))
    for key in window:
        window[key] += 1
        if len(window) == 2:
            del window[key]
    return window, sorted(seen), 3 in seen


@program
def set_algebra(x, n, log):
    a, b = set(x[:n]), {0}
    b.update(range(n % 11))
    return (
        sorted(a & b),
        len(a | b),
        min(b - a, default=None),
        a <= b,
        a == b,
        Counter(x[:n]).most_common(2),
    )


@program
def returns_a_set(x, n, log):
    return {int(item) * 8 for item in x[:n]}


@program
def queues(x, n, log):
    queue, last = deque([(0, 0.5)]), deque(maxlen=3)
    for i in range(n):
        if x[i] > 0:
            queue.append((i, 1.5))
        elif x[i] > -10:
            queue.appendleft((-i, 2.5))
        else:
            last.append(queue.popleft()[0] if i % 2 else queue.pop()[0])
    queue.rotate(n)
    return queue, last, sum(last), queue[-1], last[0]


@program
def cell_lists(x, n, log):
    cells, groups = [[] for _ in range(n // 50 + 2)], defaultdict(list)
    first = cells[0]
    for i in range(n):
        cells[x[i] % len(cells)].append(i)
        groups[x[i] % 3].append(float(i))
    cells.append(first)
    if first:
        first.pop()
    return cells, groups, cells[0] is cells[-1], np.array(cells[1]).sum()


@program
def fills_a_table(x, n, log):
    size = n % 13
    table, same = [[0] * (size + 1) for _ in range(size + 1)], [[0, 1]] * (size + 1)
    for i in range(1, size + 1):
        for j in range(1, size + 1):
            table[i][j] = (
                table[i - 1][j - 1] + 1 if x[i] < x[j] else max(table[i - 1][j], table[i][j - 1])
            )
    same[size][0] = 5
    return table, same


@program
def keeps_order(x, n, log):
    ordered, heap = [0], [1, 2, 3]
    for i in range(n % 20):
        bisect.insort(ordered, int(x[i]))
        log.append(heapq.heappushpop(heap, int(x[i])))
    return ordered, heap, heapq.nlargest(2, ordered)


@program
def remembers(x, n, log):
    memo = {}

    def paths(a, b):
        if a == 0 or b == 0:
            return 1
        if (a, b) not in memo:
            memo[a, b] = paths(a - 1, b) + paths(a, b - 1)
        return memo[a, b]

    return paths(n % 17, n % 19), len(memo)


@pytest.mark.parametrize(
    "function",
    [pytest.param(x, marks=() if x in PROGRAMS[:2] else pytest.mark.conformance) for x in PROGRAMS],
    ids=lambda function: function.__name__,
)
def test_it_agrees_with_python(function):
    jitted = plait.jit(function, strict=True)
    for n in NUMBERS:
        assert outcome(jitted, n) == outcome(function, n)


def test_ints_pass_64_bits_on_the_way_to_a_remainder():
    def mixed(a, b, m):
        return (
            (a * b - a) % m,
            ((a << 13) ^ b * 0x9E3779B97F4A7C15) & 0xFFFFFFFF,
            (a * b + 1) % 2**63,
        )

    jitted, pick = plait.jit(mixed), random.Random(0)
    for _ in range(3000):
        a, b = (-pick.getrandbits(pick.randint(40, 63)) - 1 for _ in "ab")
        m = pick.choice((1, -1)) * (pick.getrandbits(pick.randint(33, 62)) + 2**31)
        assert jitted(a, -1 - b | 2**31, m) == mixed(a, -1 - b | 2**31, m)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: list(set(x)), "could tell its order"),
        (lambda x: set(x) | set(x + 1), "not in CPython's order"),
        (lambda x: len({k if k > 0 else 0.5: 1 for k in x}), "must be alike"),
    ],
)
def test_what_would_differ_is_refused(function, words):
    with pytest.raises(plait.CompileError, match=words):
        plait.jit(function, strict=True)(X)


@pytest.mark.falls_back
def test_python_tells_nans_apart():
    with pytest.warns(plait.FallbackWarning, match="NaN"):
        assert plait.jit(lambda x: len(set(x)))(np.array([np.nan, np.nan, 0.0, -0.0] * 20)) == 41


def test_sets_and_counters_change_in_place():
    def mixed(n):
        a, b, c = set(range(n)), set(range(3, n + 2)), set(range(0, n, 2))
        apart, tally = a ^ b, Counter(range(n))
        a -= c
        b &= c
        c |= c
        tally.subtract(range(2, n + 1))
        size = len(c)
        c.difference_update(c)
        return sorted(apart), sorted(a), sorted(b), size, len(c), tally

    check(mixed, 7, strict=True)
