"""The decorator, and how calls find their variants."""

import copy
import gc
import inspect
import logging
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

import plait
from support.jitting import assert_alike, check

SCALE = 2.0
TABLE = np.arange(4.0)


@plait.jit
def affine(x, factor=2, *, shift=1):
    """Scales and shifts."""
    return x * factor + shift


def halved(x):
    return x / 2


def count_compiles(jitted, calls):
    for args in calls:
        check(jitted, *args, tolerance=8)
    return len(jitted._variants)


def test_it_looks_like_the_plain_function():
    assert (affine.__name__, affine.__doc__) == ("affine", "Scales and shifts.")
    assert list(inspect.signature(affine).parameters) == ["x", "factor", "shift"]
    x = np.arange(3.0)
    assert_alike(affine(x), x * 2 + 1)
    assert_alike(affine(shift=0.5, x=x), x * 2 + 0.5)
    assert_alike(affine(factor=0.5, x=x), x * 0.5 + 1)
    with pytest.raises(TypeError, match=r"affine.*'x'"):
        affine()


def test_bad_uses_of_the_decorator_are_named():
    with pytest.raises(TypeError, match="unknown option `nopython`"):
        plait.jit(nopython=True)
    with pytest.raises(TypeError, match="takes a function"):
        plait.jit("float64(float64)")
    with pytest.raises(plait.DeviceError):
        plait.jit(device="abacus")


def test_arguments_that_cannot_be_compiled_are_named():
    strict = plait.jit(affine, strict=True)
    with pytest.raises(plait.InputError, match="`x` is a MaskedArray"):
        strict(np.ma.array([1.0]))
    with pytest.raises(plait.CompileError, match="`x` has the dtype <U1"):
        strict(np.array(["a"]))
    endless = []
    endless.append(endless)
    with pytest.raises(plait.InputError, match="`x` is nested too deeply"):
        strict(endless)


def test_a_method_reads_its_object_at_each_call():
    @dataclass
    class Spring:
        stiffness: float

        @plait.jit
        def force(self, x):
            return -self.stiffness * x

    x, spring = np.arange(3.0), Spring(2.0)
    assert_alike(spring.force(x), -2 * x)
    spring.stiffness = 3.0
    assert_alike(spring.force(x), -3 * x)
    assert_alike(Spring(4.0).force(x), -4 * x)
    assert len(Spring.force._variants) == 1


def test_a_thousand_lengths_cause_few_compiles():
    jitted = plait.jit(lambda x, y: (x * y - x.sum())[1:])
    calls = ((np.arange(n, dtype=float), np.ones(n)) for n in [7, *range(1000)])
    assert count_compiles(jitted, calls) <= 4


def test_a_thousand_scalars_cause_few_compiles():
    jitted = plait.jit(lambda x, a, n: x * a + n if n % 3 else x - a)
    assert count_compiles(jitted, ((np.ones(3), n / 7, n) for n in range(-500, 500))) <= 4


def test_a_new_lambda_with_the_same_code_compiles_nothing():
    jitted, x = plait.jit(lambda f, x: f(f(x))), np.ones(3)
    for step in (1.0, 2.0, 3.0):
        assert_alike(jitted((lambda d: lambda v: v + d)(step), x), x + 2 * step)
    assert len(jitted._variants) == 1


def test_scalars_keep_their_types():
    jitted = plait.jit(lambda x: (x, x + x))
    for x in (True, 1, -1, 1.0, -0.0, 1 + 2j, np.float32(1), np.int8(100), np.complex64(1j)):
        check(jitted, x)


def test_captured_values_are_never_stale(monkeypatch):
    jitted, x = plait.jit(lambda x: halved(x) * SCALE + TABLE), np.ones(4)
    for scale in (0.0, -0.0, 3.0, 4.0, 5.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        monkeypatch.setitem(globals(), "TABLE", TABLE * -0.0 if scale == 0 else TABLE + 1)
        check(jitted, x)
    assert len(jitted._variants) == 2
    TABLE[0] = 9
    check(jitted, x)
    monkeypatch.setitem(globals(), "halved", lambda x: x / 3)
    check(jitted, x)


def test_the_log_says_why_each_variant_was_made(caplog):
    jitted = plait.jit(lambda x, y: x + y)
    with caplog.at_level(logging.DEBUG, "plait"):
        for x, y in ((8, 8), (9, 9), (9, 1)):
            jitted(np.ones(x), np.ones(y))
        jitted(np.ones(8, np.float32), np.ones(8))
    first, longer, broadcast, narrower = (m for m in caplog.messages if m.startswith("compiling"))
    assert "first call" in first
    assert "`x` was float64[8], and is now float64[9]" in longer
    assert "`y` was float64[?], and is now float64[1]" in broadcast
    assert "is now float32[8]" in narrower


def test_threads_that_call_at_once_share_one_variant():
    jitted, x = plait.jit(halved), np.arange(100.0)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: jitted(x + n), range(40)))
    assert_alike(results, [(x + n) / 2 for n in range(40)])
    assert len(jitted._variants) == 1


def test_a_recursive_function_and_its_arguments_can_be_collected():
    def make():
        @plait.jit
        def total(x, n):
            return x[n] + total(x, n - 1) if n else x[0]

        return total

    jitted, x = make(), np.arange(5.0)
    assert jitted(x, 4) == 10
    watched = weakref.ref(jitted), weakref.ref(x)
    del x
    gc.collect()
    assert watched[1]() is None
    del jitted
    gc.collect()
    assert watched[0]() is None


def test_it_pickles_by_name_or_else_with_its_options():
    assert pickle.loads(pickle.dumps(affine)) is affine is copy.deepcopy(affine)
    twin = pickle.loads(pickle.dumps(plait.jit(halved, timeout=30)))
    assert twin._request.options.timeout == 30
    check(twin, np.ones(2))


def test_the_variable_that_disables_it_runs_plain_python(monkeypatch):
    monkeypatch.setenv("PLAIT_DISABLE_JIT", "1")
    jitted = plait.jit(lambda text: text.upper() + "!")
    assert jitted.repeat(2, "a") == "A!!"
    assert jitted("a") == "A!"
    assert not jitted._variants


def test_a_timeout_ends_an_endless_loop():
    @plait.jit(timeout=0.05)
    def spin(x):
        while x > 0:
            x = x * 0.5 + 1
        return x

    with pytest.raises(TimeoutError):
        spin(1.0)
    assert spin(-1.0) == -1.0


def test_compiling_does_not_depend_on_the_trip_count():
    def sums(trips):
        def total(x):
            for i in range(trips):
                x = x * 0.5 + i
            return x

        jitted = plait.jit(total)
        check(jitted, 1.0)
        return sum(map(len, jitted._variants[0].executable.plan.objects))

    assert sums(100_000) < 1.2 * sums(100)


def test_writing_elements_in_a_loop_copies_nothing():
    @plait.jit
    def fill(a):
        for i in range(1, len(a)):
            a[i] = a[i - 1] + 1

    a = np.zeros(max(plait.stats().peak_bytes // 4, 1 << 20))
    fill(a)
    assert a[-1] == len(a) - 1
    assert plait.stats().peak_bytes < a.nbytes


def test_a_long_list_of_numbers_is_one_vector():
    def total(items):
        items.append(items[0])
        return sum(item * item for item in items), np.array(items)

    jitted = plait.jit(total)
    assert count_compiles(jitted, (([float(i) for i in range(n)],) for n in range(900, 920))) == 2
    check(jitted, list(range(900)))
    check(jitted, [*range(40), 0.5])


def test_one_object_passed_twice_is_not_taken_for_two():
    is_one, x = plait.jit(lambda a, b: a is b), np.ones(2)
    assert [is_one(x, x.copy()), is_one(x, x), is_one(x, x[:])] == [False, True, False]

    @plait.jit(strict=True)
    def store(a, b):
        a[0] = 5
        return b[0]

    items = [1]
    assert store([1], items) == 1
    with pytest.raises(plait.CompileError, match="another name"):
        store(items, items)


def test_a_native_loop_between_host_calls_updates_its_array_in_place():
    @plait.jit
    def fill(n):
        a = np.zeros(n)
        for row in range(3):
            print(end="")
            for i in range(row, 100):
                a[i] += 1
        return a

    length = max(plait.stats().peak_bytes // 4, 1 << 20)
    with pytest.warns(plait.FallbackWarning):
        a = fill(length)
    assert a.sum() == 297
    assert plait.stats().peak_bytes < 1.5 * a.nbytes


def test_only_the_numbers_that_decide_a_rank_or_an_axis_are_specialised_on():
    jitted = plait.jit(lambda x, axis, keep, n: x.sum(axis=axis, keepdims=keep) + n)
    x = np.arange(6.0).reshape(2, 3)
    assert count_compiles(jitted, ((x, -1, True, -n) for n in range(1, 9))) == 1
    count_compiles(jitted, [(x, -2, True, -1), (x, -1, False, -1), (x, np.int64(0), False, 1)])
