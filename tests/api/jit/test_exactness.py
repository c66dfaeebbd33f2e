"""Corners of Python that compiled code models by itself, with no help from CPython."""

import cmath
import itertools
import operator
import random
import types
from unittest import mock

import numpy as np
import pytest

import plait
from support.jitting import check, check_outcome, without_replay

X = np.arange(4.0)


def differences(x):
    d = np.empty(len(x))
    for i in range(len(x)):
        d[i] = x[i + 1] - x[i]
    return d


def test_a_loop_that_must_overrun_is_run():
    check_outcome(plait.jit(differences), np.arange(50.0))


def test_a_loop_that_never_ends_is_run():
    @plait.jit(timeout=0.05)
    def settle(x):
        done = False
        while not done:
            x = x / 2

    with pytest.raises(TimeoutError):
        settle(1.0)


def steps(u):
    while True:
        u += 1
        yield u.sum()


def zips_generators(u, n):
    first = [total for _, total in zip(range(n), steps(u))]  # noqa: B905
    second = list(map(operator.mul, steps(u), u[:n]))
    return first, second, sum(k * x for k, x in zip(itertools.count(1), u))


def test_a_generator_in_zip_takes_its_turn():
    jitted = plait.jit(zips_generators)
    for n in (3, 0):
        check(jitted, X, n)


def test_an_argument_that_a_branch_or_a_loop_hands_on_comes_back_itself():
    @plait.jit
    def choose(a, b, n):
        for _ in range(n):
            b = b + 1
        return a if a.sum() < b.sum() else b

    a, b = np.ones(2), np.zeros(2)
    assert choose(a, b, 5) is a
    assert choose(a, b, 0) is b
    assert not np.shares_memory(choose(a, b, 1), b)


def test_the_parts_of_a_complex_argument_are_views():
    z = np.array([1 + 2j, 3 + 4j])
    plait.jit(lambda z: z.imag[1:])(z)[:] = 0
    assert z.tolist() == [1 + 2j, 3]


def test_changes_to_containers_keep_those_made_meanwhile():
    def record(results, table, i):
        print(end="")
        results[i] = 9.0
        results.append(1.0)
        table["mine"] = i

    def meanwhile(text):
        results[0], table["theirs"] = -1.0, 0
        results.append(-2.0)

    results, table = [0.0, 0.0], {}
    stdout = types.SimpleNamespace(write=mock.Mock(side_effect=meanwhile))
    with pytest.warns(plait.FallbackWarning, match="print"), mock.patch("sys.stdout", stdout):
        plait.jit(record)(results, table, 1)
    assert results == [-1.0, 9.0, *[-2.0] * stdout.write.call_count, 1.0]
    assert table == {"theirs": 0, "mine": 1}


def test_appending_leaves_the_earlier_items_themselves():
    def extend(frames, n):
        for i in range(n):
            frames.append(np.full(2, i + 1.0))

    plait.jit(extend)(frames := [first := np.zeros(2)], 2)
    assert frames[0] is first and len(frames) == 3


def test_a_key_that_is_set_again_moves_to_the_end():
    def renew(table):
        table["a"] = table.pop("a")
        del table["c"]

    check(renew, {"a": 1, "b": 2, "c": 3})


def store(out, value):
    out[0] = value


@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.int64])
@pytest.mark.parametrize("kind", [float, np.float64])
def test_a_float_that_an_integer_array_cannot_hold_is_an_error(dtype, kind):
    jitted = plait.jit(store)
    for value in (3.7, -0.5, 255.9, 32768.0, -32768.5, 2.0**63, np.inf, np.nan):
        check_outcome(jitted, np.zeros(1, dtype), kind(value))


def test_an_int_is_compared_with_a_float_exactly():
    jitted = plait.jit(lambda n, x: (n > x, n == x, x >= n, x != n))
    for n in (2**53 + 1, 2**63 - 1, -(2**63), -(2**53) - 1):
        for x in (float(n), np.nan, 0.5):
            check(jitted, n, x)


def positive_mean(x):
    total, count = 0.0, 0
    for item in x:
        if item > 0:
            total, count = total + item, count + 1
    return total / count


def test_a_number_that_is_still_pythons_cannot_be_divided_by_zero():
    jitted = plait.jit(positive_mean)
    check_outcome(jitted, -X)
    check_outcome(jitted, X)


def test_bins_must_be_monotonic():
    check_outcome(plait.jit(lambda x, bins: np.digitize(x, bins)), X, np.array([0.0, 9, 3]))


def test_ints_are_divided_before_they_are_rounded():
    jitted, pick = plait.jit(lambda a, b: a / b), random.Random(0)
    for _ in range(2000):
        a, b = (pick.choice((1, -1)) * (pick.getrandbits(pick.randint(50, 63)) + 1) for _ in "ab")
        assert jitted(a, b) == a / b
    assert str(jitted(0, -(2**60))) == "-0.0"


def test_a_power_that_is_not_real_is_complex_after_an_effect():
    def roots(out, x, scale):
        out[0] = scale**0.5 + (x * x) ** 1.5
        return (x - float(out[1])) ** 0.5

    jitted = plait.jit(roots)
    for x in (4.0, -4.0):
        check(jitted, np.zeros(2), x, 9.0, tolerance=4)
    with pytest.raises(TypeError):
        jitted(np.zeros(2), 1.0, -9.0)


def test_a_power_raises_on_the_path_where_the_float_is_pythons():
    jitted = plait.jit(lambda x, y: (x[0] if x[1] else y) ** -3)
    for x, y in (([0.0, 1], 1.0), ([1.0, 0], 0.0), ([1.0, 0], 1e-200), ([1.0, 0], 2.0)):
        check_outcome(jitted, np.array(x), y)


@pytest.mark.parametrize("function", [cmath.exp, cmath.sin, cmath.tanh])
def test_cmath_raises(function):
    jitted = plait.jit(lambda z: function(z))
    for parts in itertools.product((1.0, 1000.0, np.inf, -np.inf, np.nan), repeat=2):
        try:
            function(complex(*parts))
        except (ValueError, OverflowError):
            check_outcome(jitted, complex(*parts))
        else:
            with without_replay():
                jitted(complex(*parts))


def test_a_string_shows_a_list_as_it_was():
    def describe(x, n):
        items = [n]
        text = f"{items} {x}"
        items.append(1)
        x[0] = 9
        return text

    check(describe, X, 2)
