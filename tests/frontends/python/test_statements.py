"""`try`, `with`, `match`, `iter` and `next` compile, and do what they do in CPython."""

import contextlib
import copy
import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest

import plait
from support.jitting import assert_alike

X = np.array([1.0, 0.0, -4.0, 9.0])
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def outcome(function, n):
    x, log = X.copy(), []
    try:
        return function(x, n, log), x, log
    except Exception as error:
        return type(error).__name__, error.args, x, log


@program
def catches_in_a_loop(x, n, log):
    total, misses = 0.0, 0
    for i in range(n + 3):
        try:
            root = math.sqrt(x[i])
            total += 1 / root
        except ZeroDivisionError:
            misses += 1
            continue
        except (ValueError, KeyError):
            x[i] = total
        except IndexError:
            break
        else:
            log.append(root)
        finally:
            log.append(float(i))
    return total, misses


def ratio(a, b):
    if b < 0:
        raise ValueError("negative", b)
    return a // b


@program
def catches_around_loops_and_calls(x, n, log):
    k = -1
    try:
        for k in range(3):
            while True:
                x[k] += sum(ratio(j, n - k) for j in range(3))
                if x[k] > 2:
                    break
                n -= 1
    except ValueError as error:
        log.append(error.args[1])
        return k
    except ZeroDivisionError as error:
        return f"{k}: {error}"
    return None


@program
def raises_again(x, n, log):
    try:
        try:
            x[:n] = x[1:3]
            return x[[n, 2 * n]]
        except IndexError:
            log.append(1)
            raise
        finally:
            x[0] = 7
            log.append(2)
    except ArithmeticError:
        log.append(3)


@program
def ends_a_loop_only_by_an_error(x, n, log):
    items = iter(x[n + int(x[1]) :])
    with contextlib.suppress(StopIteration):
        while True:
            log.append(next(items) + next(items, 0.5))
    return len(log)


class Scope:
    def __init__(self, log, forgives):
        self.log, self.forgives = log, forgives

    def __enter__(self):
        self.log.append(0)
        return 6

    def __exit__(self, kind, error, traceback):
        self.log.append(1 if kind is None else 2)
        return self.forgives and kind is ZeroDivisionError


@program
def manages_a_context(x, n, log):
    for k in range(2):
        with Scope(log, n > 0) as six, Scope(log, False):
            x[n] = six // (n - k)
            if n == 3:
                return k
    return -1


@dataclass
class Point:
    x: float
    y: int


@program
def matches(x, n, log):
    for subject in (n, (n, 1), [n] * n, Point(x[0], n), {"k": n}, None if n else 2.5):
        match subject:
            case 0 | 1:
                log.append(1)
            case int(k) if k > 2:
                log.append(k)
            case (0, b) | (b, 1):
                log.append(b + 10)
            case [_, *rest]:
                log.append(len(rest) + 20)
            case Point(_, y=2) | {"k": 3} | None:
                log.append(30)
            case Point(a, b):
                log.append(int(a) + b)
            case _:
                log.append(-1)


def noted(log, value):
    log.append(float(value))
    return value


@program
def iterators_take_turns(x, n, log):
    n += int(x[1])
    pairs = iter(range(n + 4))
    first = [a * b for a, b in zip(pairs, pairs)]  # noqa: B905
    positive = (noted(log, a) for a in x if a > 0)
    squares = map(lambda a: noted(log, a * a), x[:n])  # noqa: C417
    second = [a + b for a, b in zip(squares, positive)]  # noqa: B905
    rest = enumerate(reversed(x), 1)
    head = next(rest)
    found = next((k for k in itertools.count() if k * k > n), None)
    return first, second, list(positive), head, list(rest), found


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_it_agrees_with_python(function):
    jitted = plait.jit(function, strict=True)
    for n in (0, 1, 2, 3, 5):
        assert_alike(outcome(jitted, n), outcome(function, n), where=f"n={n}")


@pytest.mark.conformance
def test_an_error_is_caught_on_the_actors_and_on_a_device(simulated_gpu):
    for options in ({"control": "actors"}, {"device": "cuda"}):
        jitted = plait.jit(catches_in_a_loop, strict=True, **options)
        assert_alike(outcome(jitted, 2), outcome(catches_in_a_loop, 2))


def test_a_gradient_follows_the_handler():
    def loss(x, n):
        try:
            return (x * x).sum() * (1 / n)
        except ZeroDivisionError:
            return x.sum()

    gradient = plait.grad(loss)
    assert_alike([gradient(copy.copy(X), n) for n in (0, 2)], [np.ones(4), X])
