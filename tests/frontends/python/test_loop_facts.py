"""The ranges of a `while`'s ints remove checks, and only those that cannot fail."""

import numpy as np
import pytest

import plait
from plait.api.jit.tracing import Attempt, trace
from plait.frontends.calls.history import History
from plait.ops.sizing import RequireSize
from support.jitting import check_outcome


def rising(a, start):
    i, n, total = 0, len(a), 0.0
    while i < n and total < 100:
        total += a[i]
        if total > start:
            i += 1
        i += 1
    return total


def past_the_end(a, start):
    i, n, total = start, len(a), 0.0
    while i <= n and total < 20:
        total += a[i]
        i += 1
    return total


def falling(a, start):
    k, total = start, 0.0
    while k > -7 and total < 25:
        total += a[k]
        k -= 2
    return total


def both_ways(a, start):
    i, n, steps = 0, len(a), 0
    while i < n and steps < 9:
        steps += 1
        a[i] += steps
        i += 1
        if steps == start:
            i -= 4
    return i


def changed_by_its_test(a, start):
    k = start

    def jump():
        nonlocal k
        k -= 3
        return True

    while k > 0 and jump():
        a[k] += 1
    return k


@pytest.mark.parametrize(
    "function", [rising, past_the_end, falling, both_ways, changed_by_its_test]
)
def test_indices_still_wrap_and_fail(function):
    jitted = plait.jit(function, strict=True)
    for start in (-2, 1, 2, 4, 7):
        check_outcome(jitted, np.arange(1.0, 7.0), start)


def test_a_counter_that_is_in_range_is_not_checked():
    module = trace(rising, (np.ones(6), 2), {}, History(), True, Attempt(is_exact=True)).module
    assert not any(isinstance(node.op, RequireSize) for node in module.walk())
