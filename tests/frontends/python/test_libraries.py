"""Functions of NumPy and of the standard library that are compiled in."""

import bisect
import copy
import itertools
import math
import statistics

import numpy as np
import pytest

import plait
from support.jitting import check, check_outcome


@np.vectorize
def ramp(t, slope=2):
    return slope * t if t > 0.5 else 0


ERF = np.vectorize(math.erf, otypes=[np.float32])
POLYNOMIAL = np.vectorize(lambda p, t: p[0] * t + p[1], excluded=[0])
MIDDLE = np.vectorize(lambda t: statistics.median([t, 0.5, 1.5]))


def captured_vectorized(x):
    return ramp(x), ramp(x[:, None], slope=x[:2]), ERF(x), ERF(0.5)


def made_vectorized(x):
    @np.vectorize(otypes=[np.float32, bool])
    def both(t, k):
        return t * k, t > k

    return both(x, 1), np.vectorize(lambda t: t if t > 1 else 0, "d")(x)


def pieces(x):
    return (
        np.piecewise(x, [x < 0.5, x > 2], [lambda t: -t, 7, np.square]),
        np.piecewise(x, [x > 9], [lambda t, k: t.max() * k, lambda t, k: t * k], 3),
        np.piecewise(np.ones(2), np.arange(2) > 0, [5]),
        np.piecewise(np.outer(x, x), [x > 1, x < 1], [np.negative, 4]),
        np.piecewise(x.sum(), [x.sum() > 1], [1, np.negative]),
    )


def collected(x):
    squares = np.fromiter((t * t for t in x if t > 1), float)
    return squares, np.fromiter(itertools.count(2), np.int8, len(x)), np.fromiter(x, int, count=3)


def copies(x):
    a, b, rows = copy.copy(x), copy.deepcopy(x), [x]
    numbers = [(n, t) for n, t in enumerate(x)]
    more, table = copy.deepcopy(numbers), copy.deepcopy({"size": len(x)})
    a[:1], b[1:] = 7, 8
    more.append((0, x.sum()))
    copy.copy(rows)[0][-1:] = 9
    return a, b, numbers, more, table, copy.deepcopy(len(x))


def bisected(x):
    ordered = np.sort(x.round())
    places = [
        (bisect.bisect(ordered, t), bisect.bisect_left(ordered, t, 1), bisect.bisect([0, 1, 2], t))
        for t in x.round()
    ]
    return places, bisect.bisect_left(ordered, 2, key=lambda t: 2 * t)


def arranged(x):
    return (
        list(itertools.permutations(x, 2)),
        list(itertools.permutations(range(3))),
        list(itertools.combinations_with_replacement(range(len(x)), 2)),
    )


@pytest.mark.parametrize(
    "function",
    [captured_vectorized, made_vectorized, pieces, collected, copies, bisected, arranged],
)
def test_it_is_compiled_and_agrees_with_python(function):
    jitted = plait.jit(function, strict=True)
    for x in ([0.25, 1.75, 2.5], [2.25, 0.25, 1.25, 0.75, 3.5], [1.5, 0.0], []):
        check_outcome(jitted, np.array(x), tolerance=4)


@pytest.mark.falls_back
def test_a_vectorized_function_that_does_not_compile_runs_in_python():
    with pytest.warns(plait.FallbackWarning):
        check(lambda x: POLYNOMIAL([2, 1], x) + MIDDLE(x), np.arange(3.0))


def test_a_deep_copy_of_what_may_be_shared_is_refused():
    with pytest.raises(plait.CompileError, match="one by one"):
        plait.jit(lambda x: copy.deepcopy([x, x]), strict=True)(np.ones(2))


def test_other_options_of_vectorize_are_refused():
    with pytest.raises(plait.CompileError, match="no option but"):
        plait.jit(lambda x: np.vectorize(np.sum, signature="(n)->()")(x), strict=True)(np.eye(2))
