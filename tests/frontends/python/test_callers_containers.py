"""Containers that the caller passes, which cross the border as columns."""

import copy
import heapq
import logging
from collections import Counter, defaultdict, deque, namedtuple

import numpy as np
import pytest

import plait
from plait.api.jit import trials
from support.jitting import assert_alike, check

Edge = namedtuple("Edge", "to weight")


def graph(n):
    return [[Edge((i * 7 + k) % n, 1.0 + k) for k in range(i % 4)] for i in range(n)]


def distances(edges, source):
    best, heap = {source: 0.0}, [(0.0, source)]
    while heap:
        far, here = heapq.heappop(heap)
        for edge in edges[here]:
            if far + edge.weight < best.get(edge.to, np.inf):
                best[edge.to] = far + edge.weight
                heapq.heappush(heap, (far + edge.weight, edge.to))
    return best


def weighted(pairs):
    return sum(a * b for a, (b, is_used) in pairs if is_used), pairs[-1]


def tally(counts, keys):
    for key in keys:
        counts[key] = counts.get(key, 0) + 1
    return len(counts)


def churn(table, keys):
    for key in keys:
        if key in table:
            table[key + 1] = table.pop(key) * 2


def group(groups, keys):
    for key in keys:
        groups[key % 50].append(key)


def sweep(grid):
    for i in range(1, len(grid)):
        for j in range(len(grid[i])):
            grid[i][j] += grid[i - 1][j] * 0.5
        grid[i - 1].append(-0.0)


def visit(seen, keys):
    for key in keys:
        seen.add(key * 37)
    return sum(key in seen for key in range(99))


def keys(n):
    return [i * i % 71 for i in range(n)]


def many(kind, n):
    return kind({i * 3: i for i in range(n)})


CASES = {
    "lists of named tuples": (distances, lambda n: (graph(n), 3)),
    "a dict of lists": (distances, lambda n: (dict(enumerate(graph(n))), 3)),
    "nested tuples": (weighted, lambda n: ([(np.float32(i), (i, i % 3 > 0)) for i in range(n)],)),
    "a dict that grows": (tally, lambda n: (many(dict, n), keys(40))),
    "a counter": (tally, lambda n: (many(Counter, n), keys(40))),
    "a dict that loses keys": (churn, lambda n: (many(dict, n), keys(40))),
    "a defaultdict": (group, lambda n: (defaultdict(list, {i: [i] for i in range(n)}), keys(40))),
    "rows that change": (sweep, lambda n: ([[i + 0.0, 1.0] for i in range(n)],)),
    "a set that grows": (visit, lambda n: (set(range(0, 5 * n, 5)), keys(40))),
    "a loop over a set": (lambda s: [a - b for a, b in s], lambda n: ({(i, 7) for i in range(n)},)),
    "a frozenset": (lambda s, k: k * 0.5 in s, lambda n: (frozenset(np.arange(n) / 1), n)),
    "a deque": (lambda q: (sum(q), q[-2], q.maxlen), lambda n: (deque(range(n), 200),)),
    "three levels": (lambda x: x[-1][1][0], lambda n: ([[[i], [i + 1, 2]] for i in range(n)],)),
}


def ordered(value):
    """With the order of each set and each deque in sight."""
    return [list(x) if isinstance(x, set | frozenset | deque) else x for x in value]


@pytest.mark.parametrize("name", CASES)
def test_one_variant_serves_every_length(name):
    function, make = CASES[name]
    jitted = plait.jit(function, strict=True)
    for n in (40, 77, 300, 5):
        ours, theirs = make(n), make(n)
        assert_alike(ordered([jitted(*ours), *ours]), ordered([function(*theirs), *theirs]))
    assert len(jitted._variants) == 1


def test_an_empty_container_is_filled():
    jitted, counts = plait.jit(tally, strict=True), {}
    assert [jitted(counts, keys(n)) for n in (40, 40, 90)] == [36, 36, 36]
    assert list(counts.items()) == list(Counter(keys(40) * 2 + keys(90)).items())
    check(group, defaultdict(list), keys(40), strict=True)
    check(group, [[] for _ in range(50)], keys(40), strict=True)
    assert plait.jit(visit, strict=True)(seen := set(), keys(40)) == 3
    assert list(seen) == list({key * 37 for key in keys(40)})


def test_rows_keep_their_identity():
    @plait.jit(strict=True)
    def longest(rows):
        rows[0], rows[-1] = rows[-1], rows[0]
        rows[1].append(9)
        return max(rows, key=len), rows[1] is rows[2], rows[:2]

    shared = [1, 2]
    rows = [[0], shared, shared, *([n] for n in range(40))]
    first, last = rows[0], rows[-1]
    found, is_same, start = longest(rows)
    assert found is shared is start[1] and is_same and shared == [1, 2, 9]
    assert rows[0] is last is start[0] and rows[-1] is first


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_row_with_another_name_sees_its_changes():
    def extend(rows, row, others):
        row.append(1)
        rows[2][0] = 5
        return sum(len(x) + x[0] for x in rows) + others[2][0]

    jitted = plait.jit(extend)
    for shares in (None, "row", "others", None):
        rows, others = ([[n] * 40 for n in range(40)] for _ in range(2))
        args = (
            rows,
            rows[1] if shares == "row" else [0] * 40,
            rows if shares == "others" else others,
        )
        ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
        assert (jitted(*ours), ours) == (extend(*theirs), theirs)


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("odd", [(1, 2, 3), (2**70, 1), (True, 1), (1.0, 1), [1, 2], None])
def test_an_item_of_another_kind_is_never_converted(odd):
    jitted, pairs = plait.jit(lambda pairs: pairs[-1]), [(n, n) for n in range(40)]
    assert jitted(pairs) == (39, 39)
    assert repr(jitted([*pairs, odd])) == repr(odd)


def test_changes_before_an_error_reach_the_caller():
    def fill(grid, table, out):
        for i in range(len(grid)):
            grid[i][0] = table[i] = -1
            out[i] = 1

    ours, theirs = ([[[n] for n in range(40)], many(dict, 40), np.zeros(5)] for _ in range(2))
    for function, args in ((plait.jit(fill, strict=True), ours), (fill, theirs)):
        with pytest.raises(IndexError):
            function(*args)
    assert_alike(ours, theirs)


def test_a_change_from_elsewhere_during_the_call_stays(monkeypatch):
    def bump(grid, table, key):
        print(end="")
        grid[key][0] += 1
        table[key + 1000] = 0

    def meanwhile(text):
        grid[1][0], table[3], table[-1] = 7, 7, 7

    grid, table = [[0, 0] for _ in range(40)], many(dict, 40)
    monkeypatch.setattr("sys.stdout.write", meanwhile)
    with pytest.warns(plait.FallbackWarning):
        plait.jit(bump)(grid, table, 2)
    assert (grid[1], grid[2], table[3], table[-1], table[1002]) == ([7, 0], [1, 0], 7, 7, 0)


@pytest.mark.parametrize(
    ("function", "container"),
    [
        (lambda q: q.append(1), deque([1])),
        (lambda s: s.discard(3), set(range(40))),
        (lambda s: [s.add(x) for x in s], set(range(40))),
        (lambda d: d[1.0], Counter({np.nan: 1})),
    ],
)
def test_what_cannot_be_exact_is_refused(function, container):
    with pytest.raises(plait.CompileError):
        plait.jit(function, strict=True)(container)


def test_what_needs_each_item_at_compile_time_still_compiles():
    def slope(layers):
        return plait.grad(lambda xs: sum(a * b for a, b in xs))(layers)[-1]

    assert plait.jit(slope, strict=True)([(1.0, n + 0.0) for n in range(34)]) == (33, 1)


@pytest.mark.parametrize(("margin", "stays"), [(0, False), (np.inf, True)])
def test_a_trial_leaves_the_call_to_the_faster(margin, stays, monkeypatch, caplog):
    for name, value in {"_MARGIN": margin, "_MIN_SECONDS": 0, "_MAX_WORK": np.inf}.items():
        monkeypatch.setattr(trials, name, value)
    jitted, counts = plait.jit(tally), many(dict, 40)
    with caplog.at_level(logging.DEBUG, "plait.jit"):
        for _ in range(30):
            jitted(counts, (1, 3))
    assert (counts[1], counts[3]) == (30, 31)
    assert (len(jitted._variants), "mostly passes containers" in caplog.text) == (stays, not stays)
