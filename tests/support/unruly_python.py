"""Seeded random Python functions that misbehave, and the calls to try them on.

They overrun arrays, meet empty inputs and wrong shapes, write through views in any memory order,
change the caller's containers and objects, run hooks and generators, print, draw and raise. All
floats are small whole numbers, so that no sum rounds. A program uses at most one family of
containers, which keeps it quick to compile.
"""

import collections
import contextlib
import io
import random
import re
from typing import NamedTuple

import numpy as np

PRELUDE = """\
import bisect
import collections
import contextlib
import heapq
import itertools
import numpy as np

ROW = np.dtype([("id", "i4"), ("x", "f8"), ("at", "M8[s]")], align=True)
EPOCH, HOUR = np.datetime64("2000-02-28T22"), np.timedelta64(1, "h")

class Stop(Exception):
    def __init__(self, step):
        super().__init__(f"stopped at {step}")
        self.step = step

class Noting:
    def __init__(self, items, forgives):
        self.items, self.forgives = items, forgives

    def __enter__(self):
        self.items.append(1)

    def __exit__(self, kind, error, traceback):
        self.items.append(0 if kind is None else 2)
        return self.forgives and kind is ValueError

def ticks(v):
    k = 0
    while True:
        k += 1
        yield k + len(v)

"""

# `I` stands for an int, `X` for a float, `V` for a vector and `M` for a matrix.
_PARTS = {
    "I": [
        *("n", "k", "k", "1", "2", "-1", "len(v)", "len(items)", "box.count", "table['a']"),
        *("(I + I)", "(I - 1)", "(I % 3)", "(7 // I)", "min(I, I)", "items[I]", "int(X)"),
        *("(1 if queue else 0)", "(7 % I)", "(1, 2)[I]", "items.index(I)", "min(items[I:])"),
        *("next(numbers)", "next(numbers, 1)", "next((j for j in items if j > I), 0)"),
    ],
    "X": [
        *("x", "x", "2.0", "float(I)", "V[I]", "V.sum()", "M[I, I]", "M.sum()", "(X - X)"),
        *("max(X, X)", "V.max()", "sum(a * b for a, b in zip(V, ticks(v)))"),
    ],
    "V": [
        *("v", "v", "w", "w", "V[::-1]", "V[1:]", "V[:I]", "(V + X)", "(V - V)", "M[I]"),
        *("M[:, I]", "M.ravel()", "M.reshape(-1)", "V[V > 0]", "(V if I > 1 else V)", "V.copy()"),
        *("V[[I, 0]]", "V[I:]", "np.zeros(I)", "np.concatenate([V, M[I]])"),
    ],
    "M": [
        *("m", "m", "t", "t", "M.T", "(M + 1)", "M.copy()", "M[::-1]", "M[:, [1, 0]]"),
        *("np.ascontiguousarray(M)", "np.ones((2, 3), order='F')"),
    ],
}
_ASSIGNMENTS = [
    "k = I % 5",
    "x = X % 9",
    "w = V",
    "t = M",
    "w = w + 1",
    "x, y = V",
    "x += V.sum() % 4",
]
_CHANGES = [
    *("items.append(I)", "items[I] = I", "items.pop()", "table['a'] = I", "table['b'] = X"),
    *("box.count += 1", "box.count = I", "box.data = V", "table.pop('a')"),
    *("items.remove(I)", "del items[I]", "log.append(V.copy())", "log.append((I, X))"),
]
_EFFECTS = [
    *("V[I] = X % 7", "V[:] = 3", "M[I] = X % 7", "w += 1", "print(I, len(V))"),
    *(
        "k = int(rng.integers(4))",
        "k = int(rng.integers(I))",
        "V[I:] = V",
        "V[V > 0] = V",
        "w -= V",
    ),
]
_RAISES = [
    "raise Stop(I)",
    "raise ValueError(f'bad {k}')",
    "return w",
    "return t, k",
    "raise Stop(w)",
]
_TESTS = ["I > I", "X > 1", "I in items", "len(V)", "V.any()"]
_LOOPS = [
    *("for i in range(I):", "for i in range(len(v)):", "for i in range(len(w) + 1):"),
    *("for i, y in zip(itertools.count(), v):", "for i in numbers:"),
]


class _Family(NamedTuple):
    """A kind of container: the ways to make it, the statements on it, and what is returned."""

    makers: list[str]
    statements: list[str]
    result: str


def _dicts(key, *makers):
    statements = [
        *("d[K] += 1", "d[K] = I", "d[K] = I", "k = d.pop(K) % 5", "k = d.get(K, 3) % 5"),
        *("del d[K]", "k = d.setdefault(K, I) % 5", "k += K in d", "k = d.pop(K, 2) % 5"),
        *("k = sum(d.values()) % 4", "d.update([(K, I), (K, k)])", "k = len(d)", "d.clear()"),
        *("for key in d: d[key] += 1", "for key, c in d.items(): d[K] = c", "d = d.copy()"),
    ]
    return _Family(
        [x.replace("K", key) for x in makers], [x.replace("K", key) for x in statements], "d"
    )


_FAMILIES = [
    _dicts("I", "d = collections.defaultdict(int)", "d = {j: 1 for j in range(n)}"),
    _dicts("(I, I > 0)", "d = collections.defaultdict(int)", "d = {(len(v), True): 1}"),
    _dicts("float(X)", "d = collections.Counter()", "d = dict(zip(v.tolist(), range(n)))"),
    _Family(
        ["tally = collections.Counter(items)", "tally = collections.Counter(range(n))"],
        [
            *("tally[I] += 1", "tally[I] -= I", "k = tally[I] % 5", "del tally[I]"),
            *("tally.update(items)", "tally.update((I, I))", "k = tally.total() % 5"),
            *("k = tally.most_common(I)[0][1] % 5", "k = max(tally, key=tally.get) % 5"),
        ],
        "tally",
    ),
    _Family(
        ["seen = set()", "seen = set(range(n))", "seen = {j % 3 for j in items}"],
        [
            *("seen.add(I)", "seen.add(I)", "seen.remove(I)", "seen.discard(I)", "k += I in seen"),
            *("seen |= {I, k}", "seen = seen & set(items)", "k = len(seen - {I, k})"),
            *("k = min(seen) % 5", "k += seen <= set(items)", "seen.update(range(I))"),
        ],
        "sorted(seen)",
    ),
    _Family(
        ["line = collections.deque([1], n + 2)", "line = collections.deque(range(n))"],
        [
            *("line.append(I)", "line.appendleft(I)", "k = line.popleft() % 5", "line.rotate(I)"),
            *("line[I] = line.pop()", "line.extend(items)", "line.extendleft((I, k))"),
            *("k = sum(line) % 5", "k += I in line", "for j in line: line[0] += j"),
        ],
        "line",
    ),
    _Family(
        ["heap = []", "heap = [(j % 3, -1.0 * j) for j in range(n)]"],
        [
            *("heapq.heappush(heap, (I, float(X)))", "heapq.heappush(heap, (I, float(X)))"),
            *("k = heapq.heappop(heap)[0] % 5", "heapq.heapreplace(heap, (I, 2.0))"),
            *("k = heapq.heappushpop(heap, (I, 0.0))[0] % 5", "heapq.heapify(heap)"),
            *("heap = heapq.nsmallest(I, heap)", "k = sum(heapq.nlargest(I, items)) % 5"),
        ],
        "heap",
    ),
    _Family(
        ["ranks = list(range(n))", "ranks = [0, 2, 2]"],
        [
            *("bisect.insort(ranks, I)", "bisect.insort_left(ranks, I, I)", "ranks.pop(I)"),
            *("k = bisect.bisect(ranks, X)", "k = bisect.bisect_left(ranks, I, I, I)"),
            *("k = bisect.bisect_right(V, X)", "k = bisect.bisect(ranks, I, key=lambda j: j // 2)"),
        ],
        "ranks",
    ),
    _Family(
        ["grid = [[0] * j for j in range(n)]", "grid = [[k]] * n"],
        [
            *("grid[I].append(I)", "grid[I][I] = I", "grid[I] = grid[I]"),
            *("k = grid[I].pop() % 5", "grid.append(grid[I][1:])", "grid.append([])"),
        ],
        "grid",
    ),
    _Family(
        ["groups = collections.defaultdict(list)"],
        ["groups[I].append(I)", "k = len(groups[I])", "k = groups[I].pop() % 5"],
        "groups",
    ),
    _Family(
        ["parts = [v[j:] + 1 for j in range(n)]", "parts = [np.zeros(j) for j in range(n)]"],
        [
            *("parts.append(V + 1)", "parts[I] = V.copy()", "x = parts[I].sum() % 9"),
            *("k = len(parts.pop())", "w = np.concatenate(parts)", "parts[I][I] = X % 7"),
        ],
        "parts",
    ),
    _Family(
        ["h = n + 88172645463325252"],
        [
            *("k = (I * 6364136223846793005 + k) % 1000003 % 5", "h = h * h % (2**61 - 1)"),
            *("h = (h * 6364136223846793005 + I) & (2**63 - 1)", "k = pow(h, 5, 7 + I) % 5"),
        ],
        "h",
    ),
    _Family(
        ["rows = np.zeros(n + 1, ROW)", "rows = np.zeros(3, ROW).view(np.recarray)"],
        [
            *("rows[I]['id'] = I", "rows[I]['x'] += X % 7", "rows['x'] = V", "rows[I] = rows[I]"),
            *("k = int(rows[I]['id']) % 5", "rows = rows[rows['id'] < I]", "rows = rows[::-1]"),
            *("rows[I] = (I, 2.0, EPOCH)", "rows['at'] += I * HOUR", "x = rows['x'].sum() % 9"),
            "for row in rows: row['id'] += I",
        ],
        "rows",
    ),
    _Family(
        ["dates = EPOCH + np.arange(n + 1) * HOUR", "dates = np.full(2, EPOCH)"],
        [
            *("dates[I] += I * HOUR", "dates[I] = 'NaT'", "dates = np.sort(dates)"),
            *("k = int((dates[I] - EPOCH) // HOUR) % 5", "k = int(dates.argmax())"),
            *("dates = dates[dates > EPOCH + I * HOUR]", "dates[I:] = dates.max()"),
            "k += int(dates[I].astype('M8[D]') > EPOCH)",
        ],
        "dates",
    ),
    _dicts("I", "d = box.book"),
    _Family(
        ["grid = box.lanes"],
        [
            *("grid[I].append(I)", "grid[I][I] = I", "grid[I] = grid[I]", "k = sum(grid[I]) % 5"),
            *("k = grid[I].pop() % 5", "grid.append(grid[I][1:])", "grid[I].sort()", "grid.pop()"),
        ],
        "grid[1]",
    ),
    _Family(
        ["pairs, marks = box.pairs, box.marks"],
        [
            *("k, x = pairs[I]", "pairs[I] = (I, 2.0)", "pairs.append((I, float(X)))"),
            *("k = sum(a for a, _ in pairs if a in marks) % 5", "marks.add(I)", "k += I in marks"),
        ],
        "pairs",
    ),
]
_CLAUSES = [
    *(["except IndexError:"], ["except (ValueError, ArithmeticError):", "else:"], ["finally:"]),
    *(["except LookupError as e:", "except ZeroDivisionError:", "finally:"], ["except Exception:"]),
]
_MANAGERS = ["with contextlib.suppress(IndexError):", "with Noting(items, I > 0):"]
_CASES = ["case 0, k:", "case (1 | 2, _):", "case a, b if a < b:", "case [int(), *_] if k:"]
_BODIES = ["x += v[i] % 3", "x += w[i + 1] % 3", "k = (k + i) % 5"]


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.family = self.random.choice(_FAMILIES) if self.random.random() < 0.6 else None
        self.has_effects = self.random.random() < 0.5

    def filled(self, template, depth=2):
        def part(match):
            choices = _PARTS[match[0]] if depth else _PARTS[match[0]][:4]
            return self.filled(self.random.choice(choices), max(depth - 1, 0))

        return re.sub(r"(?<!')\b[IXVM]\b", part, template)

    def line(self, templates):
        return self.filled(self.random.choice(templates))

    def block(self, depth, count):
        lines = []
        for _ in range(count):
            draw = self.random.random() if depth < 2 else 1
            if self.family and self.random.random() < 0.5:
                lines.append(self.line(self.family.statements))
            elif draw < 0.15:
                jump = ["    " + self.line(_RAISES)] if self.random.random() < 0.4 else []
                lines += [f"if {self.line(_TESTS)}:", *self.block(depth + 1, 1), *jump]
            elif draw < 0.3:
                lines += [self.line(_LOOPS), f"    {self.line(_BODIES)}", *self.block(depth + 1, 1)]
            elif draw < 0.38:
                lines += ["try:", *self.block(depth + 1, 2)]
                for clause in self.random.choice(_CLAUSES):
                    lines += [clause, *self.block(depth + 1, 1)]
                    lines += ["    raise"] if "Exception" in clause else []
            elif draw < 0.4:
                lines += [self.line(_MANAGERS), *self.block(depth + 1, 2)]
            elif draw < 0.42:
                lines += [self.line(["match I, I:"])]
                for case in self.random.sample(_CASES, 2):
                    lines += [f"    {line}" for line in (case, *self.block(depth + 1, 1))]
            else:
                lines.append(
                    self.line(_ASSIGNMENTS * 2 + _CHANGES + _EFFECTS * 2 * self.has_effects)
                )
        return [f"    {line}" for line in lines]


def random_program(seed):
    """The text of a module with the function `program`."""
    writer = _Writer(seed)
    family = writer.family
    lines = [
        "def program(n, v, m, items, table, box, queue, rng):",
        "    k, x, w, t, log = 0, 1.0, v, m, box.log",
        "    numbers = iter((2, 0, 1))",
        *([f"    {writer.line(family.makers)}"] if family else []),
        *writer.block(0, writer.random.randint(2, 5)),
        "    return k, x, w, t" + (f", {family.result}" if family else ""),
    ]
    return PRELUDE + "\n".join([*lines, ""])


class Plain:
    def __init__(self):
        self.count, self.data, self.log = 1, None, []
        self.book, self.marks = dict.fromkeys(range(1, 70, 2), 1), set(range(1, 70, 2))
        self.lanes, self.pairs = [[2, 1][: j % 3] for j in range(33)], [(3, 0.0), (1, 2.0)] * 17


class Clamped(Plain):
    def __setattr__(self, name, value):
        super().__setattr__(name, min(value, 2) if name == "count" else value)


def random_arguments(seed, is_unusual):
    pick = random.Random(seed).choice
    v = np.arange(8.0)[:: pick([1, 1, -2])][: pick([4, 4, 1, 0])] - 1
    m = np.array(np.arange(6.0).reshape(2, 3), order=pick("CCF"))
    box, queue = (Clamped(), collections.deque()) if is_unusual else (Plain(), [0])
    return pick([0, 1, 2, 5]), v, m, [1, 0, 2], {"a": 1}, box, queue, np.random.default_rng(0)


def observed(function, args):
    """The exception of a call, and all else that its caller can see."""
    _, v, m, items, table, box, _, rng = args
    error = result = None
    with contextlib.redirect_stdout(io.StringIO()) as output, np.errstate(all="ignore"):
        try:
            result = function(*args)
        except Exception as raised:
            error = raised
    given = [*(result if isinstance(result, tuple) else [result]), box.data]
    identities = [[x is v, x is m] for x in given]
    return error, [
        result,
        v,
        m,
        items,
        table,
        vars(box),
        identities,
        output.getvalue(),
        rng.random(),
    ]
