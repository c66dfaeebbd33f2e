"""Each function here must give what it gives in plain Python, or raise what it raises."""

import cmath
import dataclasses
import functools
import heapq
import itertools
import math
import operator
from typing import NamedTuple

import numpy as np
import pytest

import plait
from support.jitting import check, check_outcome

X = np.array([3.0, -1.5, 4.0, 0.5, -9.0, 2.5])
EMPTY = X[:0]
CASES = {}


def case(*calls, tolerance=0):
    def register(function):
        CASES[function.__name__] = (
            function,
            [c if type(c) is tuple else (c,) for c in calls],
            tolerance,
        )
        return function

    return register


# Branches and loops


@case(5, -5, 0, 200)
def early_returns(n):
    if n > 100:
        return None
    if n < 0:
        return -0.5
    elif n == 0:  # noqa: RET505
        return "zero"
    return n * 2, n > 3


@case(X, EMPTY, X.astype(np.float32), np.arange(4, dtype=np.uint8) + 200)
def zero_becomes_a_float(x):
    total = 0
    for item in x:
        total += item
    return total


@case((X, X.astype(np.float32), 0), (X, X.astype(np.float32), 2))
def a_python_number_stays_weak(x, narrow, n):
    scale, count, byte = 0.5, 0, 0
    for i in range(n):
        scale, count, byte = x[i], np.int64(i), np.uint8(i - 1 & 255)
    flags = (scale > -9) + (count >= 0)
    return narrow * scale, narrow[0] * -(scale * 2), divmod(count, 2), count / 2, flags, byte - 1


@case(0, 1, 5)
def int_stays_exact_until_it_meets_a_float(n):
    x = 3
    for i in range(n):
        x = x // 2 + (0.5 if i == 2 else 1)
    return x


@case((X, 4.0), (X, 7.0), (EMPTY, 1.0))
def loop_else(x, wanted):
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] == wanted:
            break
    else:
        i = -1
    return i


@case(0, 3, 12, 40)
def jumps_from_nested_loops(n):
    count = 0
    for i in range(n):
        j = 0
        while j < i:
            j += 1
            if (i + j) % 3 == 0:
                continue
            if j > 6:
                break
            if count > 300:
                return i, j
            count += j
        else:
            count += 1
            continue
        count -= 1
    return count, -1


@case(1, 27, 97)
def endless_loop(n):
    steps = 0
    while True:
        if n == 1:
            return steps
        n = 3 * n + 1 if n & 1 else n >> 1
        steps += 1


@case((0, 10, 3), (10, -4, -4), (5, 5, 1), (-7, 3, 2), (1, 2, 0))
def ranges(a, b, step):
    total = 0
    for i in range(a, b, step):
        total = total * 3 + i
    for i in reversed(range(a, b, 2)):
        total -= i * total % 7
    return total, len(range(a, b, step)), list(range(b, a, -1))


@case(0, 3)
def unbound_after_no_iterations(n):
    for i in range(n):
        last = i * 1.5
    return last, i


@case(X, EMPTY)
def none_until_found(x):
    best = None
    for i, item in enumerate(x, 1):
        if best is None or item > best[1]:
            best = i, item
    return best


@case((X, 0), (X, 3))
def number_becomes_an_array(x, n):
    total = 0
    for i in range(n):
        total = total + x * i
    return total


@case((X.astype(np.float32), 3))
def dtype_widens(x, n):
    for _ in range(n):
        x = x * np.float64(1.5)
    return x


@case((X, 3), (X, 4))
def buffers_swap(x, n):
    u, v = x.copy(), np.zeros_like(x)
    for _ in range(n):
        v[1:] = u[:-1] + 1
        u, v = v, u
    (u if n > 3 else v)[0] = 7
    return u, v


@case((1, 2, 3), (0, 0, 5), (3, 0.0, -1))
def short_circuits(a, b, c):
    return a and b, b or c, not a, a < b < c, b != 0 and a / b > 0, a if b else c, (d := a + c) * d


@case((X, X[::-1].copy()))
def iterators(x, y):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(y), strict=True)):
        total += i * a - b
    for row, scale in zip(x.reshape(2, 3), (1, 2.5)):  # noqa: B905
        first, *rest = row
        total += first * scale + sum(rest)
    return total, any(a > 3 for a in x), all(a > 0 for a in x), max(x, key=abs), min(a for a in y)


@case(np.arange(24.0).reshape(2, 3, 4))
def loops_that_need_their_counter(x):
    weights = [np.ones((4, 2)), np.ones((2, 5))]
    for i in range(len(weights)):
        x = x @ weights[i]
    for axis in reversed(range(2)):
        x = x.sum(axis=axis)
    return x


# Errors


class Diverged(Exception):
    def __init__(self, what, step):
        super().__init__(what, step)


@case(0, 1, 2, 3, 4, 5)
def raises(n):
    assert n != 1, "not one"
    if n == 2:
        raise Diverged("x", n)
    if n == 3:
        raise NotImplementedError
    if n == 4:
        return (1, 2)[n - 2]
    return 10 // n if n < 5 else None + 1


# Numbers


@case((7, 2), (-7, 2), (7, -2), (-(2**40), 3), (0, 5), (5, 0))
def integers(a, b):
    bits = a & b, a | b, a ^ b, ~a, -a, abs(a), a << 3, a >> abs(b), b << abs(b), a.bit_length()
    return (
        a + b,
        a - b,
        a * b,
        divmod(a, b),
        a / b,
        b**3,
        2**b,
        pow(b, 5, 7),
        min(a, b),
        max(a, b, 3),
        bits,
    )


@case((7.5, 2.0), (-7.5, 2.0), (2.5, -3.0), (1.0, 0.0), (0.0, -1.0), (1e200, 2.0), tolerance=4)
def floats(a, b):
    return a + b, a * 2, a / b, a // b, a % b, a**b, -a, abs(a), a <= b, round(a), a.is_integer()


@case(2.675, 0.125, -1.005, 2.5, 1e300, 250.0, math.nan, math.inf)
def conversions(x):
    return round(x, 2), round(x, -2), bool(x), complex(x, 1), int(x) if abs(x) != 1e300 else 0


@case(0.3, -0.3, 1.0, 800.0, tolerance=4)
def maths(x):
    return [
        math.sqrt(x),
        math.exp(x),
        math.log(x, 3),
        math.sin(x),
        math.atan2(x, 2),
        math.atanh(x),
        math.floor(x),
        math.ceil(x),
        math.hypot(x, 2, 3),
        math.erf(x),
        math.isnan(x),
        math.pi * x,
    ]


@case((12, 18), (5, 0), (20, 10))
def integer_maths(a, b):
    return (
        math.gcd(a, b),
        math.lcm(a, b),
        math.comb(a, b),
        math.factorial(a),
        math.isqrt(a),
        math.prod((a, b)),
    )


@case(np.array([1e16, 1.0, -1e16, 0.1, 0.2]), EMPTY)
def exact_sums(x):
    return math.fsum(x)


@case((0.3 + 0.4j, 20), (0.9 + 0.9j, 20), tolerance=64)
def complex_numbers(c, n):
    z = 0
    for i in range(n):
        z = z * z + c
        if abs(z) > 2:
            return i, z.real
    return n, z.imag


# Containers


@case(0, 1, 70)
def lists_grow(n):
    squares, pairs = [], [(0, 0.5)]
    for i in range(n):
        if i % 3:
            squares.append(i * i)
        pairs.append((i, pairs[-1][1] * 2))
    return squares, pairs, len(squares), squares[1:-1:2], np.array([0, *squares]), 4 in squares


@case(2, 30)
def lists_as_tables(n):
    before, now = [0] * (n + 1), [0] * (n + 1)
    before[0] = 1
    for _ in range(n):
        for j in range(n + 1):
            now[j] = before[j] + (before[j - 1] * 0.5 if j else 0)
        before, now = now, before
    return before[n], before[-2]


@case(1, 20)
def stacks_and_queues(n):
    queue, stack, total = [1], [n], 0
    for item in queue:
        if 2 * item < n:
            queue += [2 * item, 2 * item + 1]
    while stack:
        top = stack.pop()
        total += top
        if top > 1:
            stack.extend((top // 2, top // 3))
    return queue, total


@case((X, 1), (X, 12))
def lists_of_arrays(x, n):
    history = []
    for _ in range(n):
        x = x * 0.5 + 1
        history.append(x)
    rows = [[i * j for j in range(3)] for i in range(n)]
    return history, np.stack(history), history[n // 2], np.array(rows), rows


@case(([3, 1, 2], 1), ([3, 1, 2], 5))
def list_arguments_change(items, i):
    items.append(items[i] * 2)
    items[i] = 9
    items.insert(1, 4)
    return sorted(items, reverse=True), items.index(9), items


class Point(NamedTuple):
    x: float
    y: float = 1.0

    def dot(self, other):
        return self.x * other.x + self.y * other.y


@dataclasses.dataclass
class Body:
    place: np.ndarray
    mass: float = 2.0
    hits: list = dataclasses.field(default_factory=list)

    @property
    def weight(self):
        return self.mass * 10

    def push(self, by, *, times=1):
        for _ in range(times):
            self.place += by
            self.mass -= 0.25
        return self


@case((Point(1.5, 2.0), Body(X), {"n": 3, "rate": 0.5}))
def records(point, body, options):
    other = Body(body.place * 2).push(options["rate"], times=options.get("n", 1))
    for _ in range(options["n"]):
        point = Point(point.dot(Point(2.0)))._replace(y=body.push(1.0).weight)
        options["rate"] *= 2
    doubled = {name: value * 2 for name, value in options.items()}
    return point, other, dataclasses.replace(other, mass=1.0), doubled


# Functions


def _scaled(x, /, by=2, *more, offset=0.5, **named):
    return x * by + sum(more) + offset + len(named)


@case(3)
def arguments(n):
    return _scaled(n), _scaled(n, 3, *(4, 5), offset=n, a=1), functools.partial(_scaled, by=n)(2)


@case(0, 4)
def closures(n):
    total = 0

    def add(amount=1):
        nonlocal total
        total += amount

    add()
    add(10)
    for i in range(n):
        add(i)
    late = [lambda: i for i in range(3)]  # noqa: B023
    return (
        total,
        [f() for f in late],
        functools.reduce(operator.mul, map(abs, range(1, n)), 1),
    )


@case(0, 1, 2, 7)
def function_values(n):
    def adder(k):
        return lambda x: x + k

    steps = [adder(n), lambda x: x * 2, abs]
    chosen = adder(1) if n > 1 else adder(-n)
    for i in range(n):
        n = steps[i % 3](n)
    return chosen(n)


@case(0, 1, 15)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def _is_odd(n):
    return False if n == 0 else mutual_recursion(n - 1)


@case(0, 7, 10)
def mutual_recursion(n):
    return True if n == 0 else _is_odd(n - 1)


@case(X.copy(), EMPTY)
def sorts_views_in_place(a):
    if len(a) < 2:
        return
    p = 0
    for i in range(len(a) - 1):
        if a[i] < a[-1]:
            a[i], a[p] = a[p], a[i]
            p += 1
    a[p], a[-1] = a[-1], a[p]
    sorts_views_in_place(a[:p])
    sorts_views_in_place(a[p + 1 :])


@case(0, 4)
def recursion_with_state(n):
    moves, calls = [], 0

    def move(k, source, target):
        nonlocal calls
        calls += 1
        if k:
            move(k - 1, source, 3 - source - target)
            moves.append((source, target))
            move(k - 1, 3 - source - target, target)

    move(n, 0, 2)
    return moves, calls


def _integral(f, a, b, depth):
    middle = (a + b) / 2
    if depth == 0:
        return 0 if a == b else f(middle) * (b - a)
    return _integral(f, a, middle, depth - 1) + _integral(f, middle, b, depth - 1)


@case((X, 3))
def recursion_takes_functions(x, depth):
    return _integral(lambda t: t * x[0] + X[1], 0, 2.0, depth)


@case((np.arange(8.0),))
def recursion_returns_arrays(x):
    if x.shape[0] == 1:
        return x * 2
    even, odd = recursion_returns_arrays(x[::2]), recursion_returns_arrays(x[1::2])
    return np.concatenate([even + odd, even - odd])


@case((((1.0, 2), (X, (3, 4.5))),))
def walks_a_tree(tree):
    return sum(walks_a_tree(part) for part in tree) if isinstance(tree, tuple) else tree * 2


def _steps(start, stop):
    while start < stop:
        yield start
        start += start // 2 + 1
    yield from (100, 200)


@case(0, 9, 40)
def generators(n):
    total = 0
    for i, step in enumerate(_steps(1, n)):
        if step > 25:
            break
        for inner in _steps(0, step):
            total += i * inner
    return total, list(filter(None, (x % 3 for x in _steps(0, n)))), max(_steps(2, n)) + 1


@case(X)
def iterators_are_lazy(x):
    for i, item in enumerate(map(float, x)):
        x[(i + 1) % len(x)] += item
    return x


@case((X, 2))
def writes_follow_earlier_reads(x, n):
    before = x[::-1] * 0.5
    for i in range(n):
        x[i] += 1
    return before


@case(([1, 2], [3.5], 3))
def lists_extend(a, b, n):
    a.extend(b)
    grown = list(range(n))
    grown.extend(grown)
    grown.remove(1)
    del grown[0]
    return grown * 2, grown == a, grown > [0, 1], (5).bit_length(), np.float64(2.5).round()


@case((X.reshape(2, 3), 4), (X.reshape(2, 3), 0))
def other_iterators(x, n):
    total = 0
    for i, j in itertools.chain(
        itertools.product(range(n), (1, 2)), itertools.combinations(range(n), 2)
    ):
        total += i * 7 - j
    for index, item in np.ndenumerate(x):
        x[index] += item * index[1]
    for k in itertools.count(1):
        if k * k > total:
            break
    steps = [b - a for a, b in itertools.pairwise(itertools.accumulate(x[0]))]
    return total, k, steps, list(np.ndindex(n, 2)), bin(total).count("1")


@case(np.tile(X, 4), EMPTY)
def heaps(x):
    heap = [(float(item), i % 3) for i, item in enumerate(x)]
    heapq.heapify(heap)
    heapq.heappush(heap, (0.5, 1))
    return [heapq.heappop(heap) for _ in range(len(heap) // 2)], heap


@case(0.3, 7.5, -2.0, -2.5, 200.0, tolerance=64)
def special_functions(x):
    return math.erfc(x), math.gamma(x), math.lgamma(x), math.remainder(x, 5), cmath.exp(1j * x)


class Clock:
    rate = 2.0

    def __init__(self, time):
        self.time = time

    def __call__(self, step):
        self.time += step * self.rate

    @classmethod
    def started(cls):
        return cls(1)


class Alarm(Clock):
    def __init__(self, time):
        super().__init__(time + 1)
        self.rings = 0

    def __call__(self, step):
        super().__call__(step)
        self.rings += self.time > 5


@case(0, 6)
def classes(n):
    alarm = Alarm.started()
    for i in range(n):
        alarm(i)
    return alarm.time, alarm.rings


@case(1, 5)
def backtracking(n):
    def count(columns):
        if len(columns) == n:
            return 1
        found = 0
        for k in range(n):
            if all(k != c and abs(k - c) != len(columns) - i for i, c in enumerate(columns)):
                columns.append(k)
                found += count(columns)
                columns.pop()
        return found

    return count([])


@case(([X.reshape(3, 2), X.reshape(2, 3) / 4], X[:3], 3), tolerance=64)
def layers_in_a_list(weights, x, n):
    for _ in range(n):
        outputs = [x]
        for w in weights:
            outputs.append(np.tanh(outputs[-1] @ w))
        error = outputs[-1]
        for layer in range(len(weights) - 1, -1, -1):
            step, error = np.outer(outputs[layer], error), weights[layer] @ error
            weights[layer] -= 0.1 * step
    return error, x is x * 1, x is (x,)[0]


def _summed(f, n):
    return sum(f(i) for i in range(n))


def _composed(f, g):
    return lambda x: f(g(x))


@case(0, 4)
def a_function_is_used_within_itself(n):
    thrice = _composed(_composed(abs, lambda x: x - 3), _composed(float, operator.neg))
    return _summed(lambda i: _summed(lambda j: thrice(i * j), i), n)


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_python(name):
    function, calls, tolerance = CASES[name]
    jitted = plait.jit(function)
    for args in calls:
        check_outcome(jitted, *args, tolerance=tolerance)


def replaces_a_key(d, x):
    del d[2]
    d[2.0] = 2


def replaces_a_key_on_one_path(d, x):
    if x[0]:
        replaces_a_key(d, x)


@pytest.mark.parametrize("function", [replaces_a_key, replaces_a_key_on_one_path])
def test_a_key_that_is_inserted_again_has_its_new_type(function):
    jitted = plait.jit(function)
    for flag in (0, 1):
        check(jitted, {1: 1, 2: 2}, np.array([flag]))
