"""Seeded random loop nests, and their comparison with plain Python.

A nest writes matrices `a` and `b` and vectors `u` and `v`, which may be its own or the caller's,
and which may overlap. It reads `c`, `w` and the indices `at`. About half of its loops are
independent. Its arithmetic is exactly rounded, so every bit must agree.
"""

import importlib.util
import random
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

import plait
from plait.runtime import set_threads, thread_count
from plait.transforms.loops import costs, scheduling
from support.jitting import assert_alike

MARGIN = 3
"""The arrays are this much longer than `n` and `m`."""


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []  # from the outermost, each with the axis whose length it runs to
        self.floats, self.integers = [], []
        self.names = 0
        self.wildness = self.pick(0, 0, 0.05, 0.15, 0.4)  # how often an access breaks the pattern
        self.may_fail = self.chance(0.35)
        self.reductions = self.random.sample(range(11), self.pick(0, 0, 1, 2, 3))

    def pick(self, *choices):
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    # Expressions

    def own(self, axis):
        """The index at which the nest writes."""
        return next((name for name, its in self.counters if its == axis), self.pick("0", "k"))

    def index(self, axis):
        i = self.pick(self.own(axis), self.own(axis), self.pick(*self.counters)[0])
        length = "nm"[axis]
        choices = [i, i, f"{i} + 1", f"{i} - 1", f"{i} + k", f"{i} - k", f"{length} - 1 - {i}"]
        choices += [f"({i} + 1) % {length}", f"min({i} + 2, {length} - 1)", f"max({i} - 2, 0)"]
        choices += [f"{i} // 2", f"at[{i}]", "k", "1", *self.integers]
        return self.pick(*choices, *([f"2 * {i}", f"{i} + 4"] * self.may_fail))

    def element(self, names, is_plain):
        name, index = self.pick(*names), self.own if is_plain else self.index
        if name in "abc":
            return f"{name}[{index(0)}, {index(1)}]"
        return f"{name}[{index(self.counters[0][1])}]"

    def target(self):
        return self.element(
            "aabuv" if len(self.counters) > 1 else "auv", not self.chance(self.wildness)
        )

    def number(self, depth=2):
        if depth == 0 or self.chance(0.2):
            return self.pick(
                lambda: self.element("ccw", self.chance(0.4)),
                lambda: self.element("ccw", self.chance(0.4)),
                self.target,
                lambda: self.pick("x", "0.5", self.pick(*self.counters)[0] + " * 0.25"),
                lambda: self.pick(*self.floats, "x"),
            )
        a, b = self.number(depth - 1), self.number(depth - 1)
        choices = [f"({a} {op} {b})" for op in "+-*+*"]
        choices += [f"{a} / (1.5 + abs({b}))", f"math.sqrt(abs({a}))", f"max({a}, {b})"]
        choices += [lambda: f"({a} if {self.test(0)} else {b})"]
        return self.pick(*choices, *([f"math.sqrt({a} + 2.9)"] * self.may_fail))

    def test(self, depth=1):
        i = self.pick(*self.counters)[0]
        return self.pick(
            lambda: f"{self.number(depth)} {self.pick('<', '>', '<=')} {self.number(0)}",
            lambda: f"{self.number(depth)} > 0.3",
            f"{i} {self.pick('% 3 == 1', '> k', '!= 7', '< 20')}",
            f"0 <= {i} - k < 18",
            "k > 1",
        )

    # Statements

    def block(self, depth, count):
        known = len(self.floats), len(self.integers)
        lines = [line for _ in range(count) for line in self.statement(depth)]
        del self.floats[known[0] :], self.integers[known[1] :]
        return ["    " + line for line in lines]

    def statement(self, depth):
        simple = [self.store, self.store, self.store, self.temporary, self.rare]
        simple += [self.reduction] * 3 * bool(self.reductions)
        compound = [self.branch, self.inner_sum, self.descent]
        compound += [self.loop] * (4 if len(self.counters) < 2 else 0)
        return self.random.choice(simple + compound * (depth > 0))(depth)

    def store(self, depth):
        return [f"{self.target()} {self.pick('=', '=', '+=')} {self.number()}"]

    def temporary(self, depth):
        if self.chance(0.25):
            line = f"{(name := self.name('p'))} = {self.index(self.pick(0, 1))}"
            self.integers.append(name)
        else:
            line = f"{(name := self.name('t'))} = {self.number()}"
            self.floats.append(name)
        return [line]

    def rare(self, depth):
        row, column, t = self.own(0), self.own(1), self.name("t")
        choices = [
            [f"a[{row}, 1:3] = c[{self.index(0)}, :2] * {self.number(0)}"],
            [f"b[{row}] = c[{self.index(0)}] + b[{row}]"],
            [f"b[:, {column}] *= 0.5"],
            [f"{t} = w[:4].copy()", f"{t}[k] = {self.number(1)}", f"{self.target()} = {t}[1]"],
            [f"{t} = c[{row}, :3] - w[:3]", f"{self.target()} = ({t} * {t}).max()"],
            [f"{self.target()} = fold({self.number(1)}, 2)"],
            [f"a[{row}, {column}] = min(a[{row}, {column}], a[{row}, k] + a[k, {column}])"],
            [
                "for q in range(3):",
                "    for r in range(k, 6):",
                f"        u[{row}] += c[{row}, r] * c[q, r]",
            ],
            [f"{self.target()} = w[2 * {row}] - w[{self.pick(2, 3, 4)} * ({column} // 2)]"],
            [f"{self.target()} = TABLE[{column} % 4] * c[:3, :4].T.copy()[k, 1]"],
            [f"if {self.test()}: continue"],
            [f"if {self.number(0)} > 2.5: break"],
        ]
        failing = [[f"if {self.number(1)} > 2.8: raise KeyError({self.counters[0][0]})"]]
        return self.pick(*choices, *(failing * 3 * self.may_fail))

    def reduction(self, depth):
        value, i = self.number(1), self.pick(*self.counters)[0]
        return [
            ["count += 1"],
            [f"whole += at[{i}] * {i}"],
            [f"total += {value}"],
            [f"least = min(least, {value})"],
            [f"if {value} > most:", f"    most, where = {value}, {i}"],
            [f"if {self.test()}: found = True"],
            [f"last = {value}"],
            [f"longest = max(longest, {i} * 7 % 11)"],
            [f"bins[at[{i}] % 20] += {self.pick(1, i)}"],
            [
                f"for q in range({self.pick('k', 2)}):",
                f"    kept = {value} + q",
                f"{self.target()} = kept",
            ],
            [f"total = total * 0.5 + {value}", f"{self.target()} = total + count"],
        ][self.pick(*self.reductions)]

    def branch(self, depth):
        lines = [f"if {self.test()}:", *self.block(depth - 1, self.pick(1, 2))]
        return [*lines, "else:", *self.block(depth - 1, 1)] if self.chance(0.4) else lines

    def inner_sum(self, depth):
        t, q, outer = self.name("t"), self.name("q"), self.pick(*self.counters)[0]
        ends = self.pick(
            "3", "k + 1", "5", f"{outer} % 4", f"at[{outer}] % 5", f"{outer}, {outer} + 2"
        )
        lines = [f"{t} = {self.number(0)}", f"for {q} in range({ends}):"]
        self.counters.append((q, 2))
        lines.append(f"    {self.pick(t, t, self.target)} += {self.number(1)}")
        self.counters.pop()
        self.floats.append(t)
        return lines

    def descent(self, depth):
        t, p = self.name("t"), self.name("p")
        lines = [f"{t}, {p} = {self.number(1)}, 0", f"while abs({t}) > 0.1 and {p} < 5:"]
        self.floats.append(t)
        self.integers.append(p)
        return [*lines, f"    {t} *= 0.6", f"    {p} += 1"]

    def loop(self, depth):
        axis = 1 - self.counters[0][1] if self.counters else self.pick(0, 0, 1)
        name, length = self.name("ij"[axis]), "nm"[axis]
        choices = [length] * 5 + [
            f"1, {length}",
            f"k, {length}",
            f"0, {length}, 2",
            f"{length} - 1, -1, -1",
        ]
        for outer, _ in self.counters[:1]:
            choices += [f"{outer} + 1, {length}", f"min({outer}, {length})"]
        ends = self.pick(*choices)
        self.counters.append((name, axis))
        body = self.block(depth - 1, self.pick(1, 2, 2, 3))
        self.counters.pop()
        return [f"for {name} in range({ends}):", *body]


def random_nest(seed):
    """The text of a module whose function is `program`."""
    writer = _Writer(seed)
    own = [f"{name} = {name}.copy()" for name in "abuv" if seed % 3 == 0 or writer.chance(0.2)]
    lines = [
        *own,
        f"n, m = c.shape[0] - {MARGIN}, c.shape[1] - {MARGIN}",
        "count, whole, total, least, most, where = 0, 1, 0.5, 9.0, -np.inf, -1",
        "found, last, longest, kept, bins = False, 0.0, 2, 0.0, np.ones(20, np.int32)",
        *writer.loop(3),
        "return a, b, u, v, count, whole, total, least, most, where, found, last, longest, bins",
    ]
    return _PREAMBLE + "".join(f"    {line}\n" for line in lines)


_PREAMBLE = """\
import math

import numpy as np

TABLE = (0.5, -1.0, 2.0, 4.0)


def fold(x, depth):
    return x if depth == 0 else fold(x * 0.5, depth - 1) + 1.0


def program(a, b, c, u, v, w, at, k, x):
"""


def arguments(seed, call):
    """Each time new arrays, which overlap in the same way."""
    rng = np.random.default_rng([seed, call])
    n, m = (int(size) + MARGIN for size in rng.choice([19, 24, 33, 41], 2))
    longest = max(n, m) + MARGIN
    a, b, c = (rng.normal(size=(n + 1, m)) for _ in range(3))
    u, v, w = (rng.normal(size=2 * longest) for _ in range(3))
    at = rng.integers(-2, min(n, m) - 1, longest)
    at[rng.integers(longest)] += 100 * (rng.random() < 0.15)
    matrices, vectors = [a[:n], b[:n], c[:n]], [u[:longest], v[:longest], w]
    match rng.integers(8) if call else None:
        case 0:
            matrices[1] = matrices[0]
        case 1:
            matrices[2] = a[1:]
        case 2:
            vectors[1:] = u[1 : longest + 1], v
        case 3:
            vectors = [u[::2], u[1::2], v[::-1]]
        case 4:
            vectors[2], matrices[2] = u, matrices[1]
    return *matrices, *vectors, at, int(rng.integers(4)), float(rng.normal())


@contextmanager
def eagerly(uses_vectors=True):
    """Within it, threads share every loop that they may, however small, and lanes do too."""
    ticks = costs.Cost.ticks.fget
    with ExitStack() as stack:
        stack.enter_context(
            mock.patch.object(costs.Cost, "ticks", property(lambda x: 4000 * ticks(x)))
        )
        stack.enter_context(mock.patch.object(scheduling, "_GAIN", 1000 * uses_vectors))
        stack.enter_context(mock.patch.object(scheduling, "_TERMS_PER_TRIP", 0))
        stack.callback(set_threads, thread_count())
        yield


def outcome(function, args):
    """The result, or the type of the error and what tells its trip. And the arguments after it."""
    try:
        with np.errstate(all="ignore"):
            return function(*args), args
    except (ArithmeticError, LookupError, ValueError) as error:
        kinds = (KeyError, IndexError, OverflowError, ZeroDivisionError, ValueError)
        kind = next(kind for kind in kinds if isinstance(error, kind))
        return (kind.__name__, str(error.args[0]) if kind is KeyError else ""), args


def check_nest(seed, folder, calls=2, threads=(1, 2, 4)):
    (path := folder / f"nest_{seed}.py").write_text(source := random_nest(seed))
    specification = importlib.util.spec_from_file_location(path.stem, path)
    specification.loader.exec_module(module := importlib.util.module_from_spec(specification))
    jitted = plait.jit(module.program, strict=True, cache=False)
    with eagerly(uses_vectors=seed % 5 != 0):
        for call in range(calls):
            expected = outcome(module.program, arguments(seed, call))
            for count in threads:
                set_threads(count)
                actual = outcome(jitted, arguments(seed, call))
                assert_alike(actual, expected, where=f"{source}\ncall {call} on {count} threads: ")
