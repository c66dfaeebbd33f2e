"""Where compiled code could differ from the plain function, Python runs it."""

import array
import collections
import functools
import itertools
import math
import subprocess
import sys
import types
import warnings
import weakref
from unittest import mock

import numpy as np
import pytest

import plait
from plait.api.jit import compiling
from plait.frontends.traced import trace
from plait.ops.reductions import Reduce
from support.jitting import assert_alike, check

pytestmark = [pytest.mark.falls_back, pytest.mark.filterwarnings("ignore::plait.FallbackWarning")]

X = np.arange(4.0)


def ratio(a, b):
    class Zero:
        value = 0.0

    return a / b if b else Zero.value


def launches(call):
    before = plait.stats().kernel_launches
    call()
    return plait.stats().kernel_launches - before


# Refusals


def test_one_warning_gives_the_line_and_the_reason_and_names_the_caller():
    jitted = plait.jit(ratio)
    with pytest.warns(
        plait.FallbackWarning, match=r"test_fallback.py:\d+: .*class statement"
    ) as caught:
        assert [jitted(1.0, 0.0), jitted(1.0, 2.0), jitted(1, 4)] == [0.0, 0.5, 0.25]
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(plait.CompileError, match="class statement"):
        plait.jit(ratio, strict=True)(1.0, 2.0)


def test_a_refusal_is_remembered_and_leaves_other_calls_compiled():
    jitted = plait.jit(lambda x: (x * 2).sum())
    with mock.patch.object(compiling, "trace", wraps=compiling.trace) as traced:
        for n in range(1, 5):
            assert jitted(np.ma.array(np.ones(n))) == 2 * n
        assert traced.call_count == 1
    assert launches(lambda: check(jitted, X))


def test_a_bug_of_the_compiler_is_not_taken_for_an_error_of_the_program(monkeypatch):
    monkeypatch.setattr(Reduce, "infer", lambda *args: {}["planted"])
    with pytest.raises(plait.CompileError, match="KeyError") as caught:
        plait.jit(lambda x: x.sum(), strict=True)(X)
    assert isinstance(caught.value.__cause__, KeyError)
    assert plait.jit(lambda x: x.sum())(X) == 6


def test_tracing_has_a_budget(monkeypatch):
    monkeypatch.setattr(trace, "MAX_STATEMENTS", 50)
    with pytest.warns(plait.FallbackWarning, match="over 50 statements"):
        check(lambda n: sum(p[0] for p in itertools.permutations(range(5))) + n, 1)


def test_a_function_that_keeps_compiling_stops():
    jitted = plait.jit(lambda name: len(name))
    jitted._max_variants = 3
    assert [jitted("a" * n) for n in range(6)] == list(range(6))
    assert len(jitted._variants) == 3
    total = plait.jit(lambda rows: len(rows))
    assert [total([()] * n) for n in range(40, 46)] == list(range(40, 46))
    assert len(total._variants) == 2


def test_a_function_needs_no_source():
    assert plait.jit(eval("lambda x: x + 1"))(1) == 2


def test_a_scripts_function_pickles_by_name_and_by_value(tmp_path):
    (path := tmp_path / "script.py").write_text(
        "import pickle, plait\n"
        "@plait.jit\n"
        "def double(x):\n"
        "    return x * 2\n"
        "assert pickle.loads(pickle.dumps(double)) is double\n"
        "rebuild, parts = double.__reduce__()\n"
        "del double  # as in a worker, to which cloudpickle sends the function's code\n"
        "assert rebuild(*parts).__qualname__ == 'double'\n"
    )
    subprocess.run([sys.executable, path], check=True)


def test_tensors_on_a_device_reach_python_through_the_host(simulated_gpu):
    @plait.jit(device="cuda")
    def halve(x):
        x[0] = len({float(item) for item in x})
        return x / 2

    for _ in range(2):
        x = plait.tensor(X, "cuda")
        assert_alike(halve(x).numpy(), np.array([2, 0.5, 1, 1.5]))
        assert x.numpy()[0] == 4


# Objects


class Clamped:
    def __setattr__(self, name, value):
        super().__setattr__(name, min(value, 1.0))


class Lazy:
    data = 0.0

    @functools.cached_property
    def twice(self):
        return 2 * self.data


class Shy:
    def __add__(self, other):
        return NotImplemented


class Span(collections.namedtuple("Span", "low high")):
    def __new__(cls, low, high):
        return super().__new__(cls, min(low, high), max(low, high))


def stored(thing):
    thing.data = 5.0
    return thing.data, getattr(thing, "twice", None)


def doubled_in_place(buffer):
    np.asarray(buffer)[:] *= 2


def joined(seen, new):
    seen |= new


def twice(function, *args, change=lambda *args: None):
    first = function(*args)
    change(*args)
    return repr((first, function(*args), [getattr(x, "__dict__", x) for x in args]))


def with_cache(jit):
    rng = np.random.default_rng(0)
    weight = functools.cache(lambda n: rng.normal())
    return twice(jit(lambda n: weight(n)), 1)


def with_a_patch(jit):
    root = jit(lambda x: math.sqrt(x))
    first = root(4.0)
    with mock.patch("math.sqrt", lambda x: -1.0):
        return first, root(4.0)


def with_a_bound_method(jit):
    matrix, apply = np.eye(4), jit(lambda f: f(X))
    first = apply(matrix.dot).tolist()
    matrix *= 3
    return first, apply(matrix.dot).tolist()


def with_a_shared_generator(jit):
    draw, rng = jit(lambda rng: np.random.default_rng(rng).normal()), np.random.default_rng(0)
    return draw(rng), draw(rng)


def with_keywords(jit):
    names = jit(lambda **given: list(given))
    return names(a=1, b=2), names(b=2, a=1)


SCENARIOS = {
    "an array-like is read at each call": lambda jit: twice(
        jit(lambda q: np.mean(q)), collections.deque([1.0]), change=lambda q: q.append(5.0)
    ),
    "an array-like is written": lambda jit: twice(jit(doubled_in_place), array.array("d", [1])),
    "an empty object is false": lambda jit: jit(lambda q: 1 if q else 0)(collections.deque()),
    "a set changes in place": lambda jit: twice(jit(joined), {1}, {2}),
    "a set stays one": lambda jit: type(jit(lambda: {1, 2})()),
    "keys compare as sets": lambda jit: jit(lambda a, b: a.keys() == b.keys())(
        {"w": 1, "b": 2}, {"b": 3, "w": 4}
    ),
    "__setattr__ runs": lambda jit: jit(stored)(Clamped()),
    "a cached property runs in its turn": lambda jit: twice(jit(stored), Lazy()),
    "__new__ runs": lambda jit: jit(lambda a, b: Span(a, b).low)(5.0, 1.0),
    "NotImplemented passes the turn": lambda jit: jit(lambda a, b: a + b)(
        Shy(), type("Eager", (), {"__radd__": lambda a, b: 7})()
    ),
    "bytes are viewed as they lie": lambda jit: jit(lambda x: x.view(np.int16)[0])(
        np.array([1], ">u2")
    ),
    "a cache is kept": with_cache,
    "a patch is seen": with_a_patch,
    "a bound method reads its array": with_a_bound_method,
    "a generator is shared": with_a_shared_generator,
    "keywords keep their order": with_keywords,
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_objects_behave_as_in_python(name):
    assert SCENARIOS[name](plait.jit) == SCENARIOS[name](lambda function: function)


def test_compiling_calls_nothing_that_has_an_effect(tmp_path):
    path = str(tmp_path / "kept.npy")

    def maybe_reset(reset):
        if reset > 0:
            np.lib.format.open_memmap(path, "w+", np.float64, (3,))

    np.save(path, X)
    plait.jit(maybe_reset)(0)
    assert_alike(np.load(path), X)


def test_floating_point_errors_are_raised_where_that_is_asked_for():
    invert = plait.jit(lambda x: 1 / x)
    assert invert(X)[0] == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        invert(X)
    assert launches(lambda: invert(X))


def test_a_loop_that_waits_for_another_thread_is_left_to_python():
    def serve(job, x):
        while not job.stop:
            x = math.cos(x)
        return x

    with pytest.raises(plait.CompileError, match="another thread"):
        plait.jit(serve, strict=True)(types.SimpleNamespace(stop=True), 0.0)


def flat_of_transposed(x):
    y = x.T * 2
    y.ravel()[1] = -1
    return y


def flat_of_argument(x):
    x.T.reshape(-1)[1] = -1


def flat_of_result(x):
    y = x * 2
    y.reshape(-1)[1] = -1
    return y


def contiguous(x):
    np.ascontiguousarray(x)[0] = -1


@pytest.mark.parametrize(
    "function", [flat_of_transposed, flat_of_argument, flat_of_result, contiguous]
)
def test_memory_order_decides_between_a_view_and_a_copy(function):
    jitted = plait.jit(function)
    for order in "CF":
        check(jitted, np.array(np.arange(6.0).reshape(2, 3), order=order))


# Errors


class Diverged(Exception):
    def __init__(self, step):
        super().__init__(f"at step {step}")
        self.step = step


def test_a_failed_call_leaves_pythons_exception_and_its_changes():
    def walk(x, history):
        for i in range(9):
            history.append(float(x[i]))

    history = []
    with pytest.raises(IndexError) as caught:
        plait.jit(walk, strict=True)(X, history)
    with pytest.raises(IndexError) as expected:
        walk(X, [])
    assert (caught.type, caught.value.args) == (IndexError, expected.value.args)
    assert history == list(X)


def test_a_raise_after_a_write_runs_the_constructor():
    def grow(x):
        for step in range(9):
            x += 1
            if x[0] > 2:
                raise Diverged(step)

    with pytest.raises(Diverged) as caught:
        plait.jit(grow, strict=True)(x := X.copy())
    assert (caught.value.args, caught.value.step) == (("at step 2",), 2)
    assert_alike(x, X + 3)


def test_a_raise_does_not_tear_an_object():
    def advance(state):
        while True:
            state.time += 1
            state.u += 1
            if state.u[0] > 2:
                raise SystemExit(3)

    with pytest.raises(SystemExit) as caught:
        plait.jit(advance)(state := types.SimpleNamespace(time=0, u=np.zeros(1)))
    assert (caught.value.code, state.time, state.u[0]) == (3, 3, 3)


# The loops of a function that Python runs


def smoothed(x, steps):
    for _ in range(steps):
        for i in range(1, len(x)):
            x[i] = (x[i] + x[i - 1]) / 2


def loops_in_itself(x, limit):
    names, total = len({str(limit)}), 0.0
    for i in range(len(x)):
        total += x[i]
        if total > limit:
            return i, names
        last = x[i]
    return total, last


def loops_in_a_callee(x, limit):
    return [*{limit}], smoothed(x, 3)


def loops_within_a_refused_loop(x, limit):
    seen, total = set(), 0.0
    for row in range(3):
        seen.add(str(row) + str(limit))
        for i in range(len(x)):
            total += x[i] * row
        else:
            total -= limit
    return total, seen


@pytest.mark.parametrize(
    "function", [loops_in_itself, loops_in_a_callee, loops_within_a_refused_loop]
)
def test_loops_are_still_compiled(function):
    jitted = plait.jit(function)
    for limit in (2, 99):
        ours, theirs = X.copy(), X.copy()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            before = plait.stats().kernel_launches
            assert jitted(ours, limit) == function(theirs, limit)
        assert plait.stats().kernel_launches > before
        assert len(caught) == (limit == 2)
        assert_alike(ours, theirs)


def last_of(x):
    assert [*{0}]
    for item in x:
        last = item
    return last


def test_a_variable_that_a_compiled_loop_leaves_unbound_stays_so():
    jitted = plait.jit(last_of)
    assert launches(lambda: check(jitted, X))
    with pytest.raises(UnboundLocalError):
        jitted(X[:0])


def collects_views(x):
    views = []
    for i in range(len(x)):
        views.append(x[i:])
    views[0][0] = len([*set(x)])


def narrows(x):
    for _ in range(len(x) // 2):
        x = x[1:]
    x[0] = -len([*set(x)])


def names_one_array_twice(x):
    a, b = x * 2, x * 3
    for _ in range(len(x)):
        a = b = a + b
    a[0] = -len([*set(x)])
    return b


@pytest.mark.parametrize("function", [collects_views, narrows, names_one_array_twice])
def test_what_a_loop_leaves_aliases_as_in_python(function):
    check(function, X)


def test_a_generator_sees_what_a_later_loop_sets():
    def scaled(x):
        scale = len({0})
        pending = iter(n * scale for n in range(3))
        for item in x:
            scale += item
        return list(pending)

    check(scaled, X)


def weighted(x, weight=1):
    total = 0.0
    for item in x:
        total += item * weight
    return total


def test_a_rewritten_callee_follows_its_defaults(monkeypatch):
    def caller(x):
        return weighted(x), len([*set(x)])

    check(jitted := plait.jit(caller), X)
    monkeypatch.setattr(weighted, "__defaults__", (2,))
    check(jitted, X)


def test_an_object_is_freed_in_its_turn_after_a_loop():
    def is_freed(x):
        reference = weakref.ref(scratch := set(x))
        for i in range(len(x)):
            x[i] += 1
        del scratch
        return reference() is None

    check(is_freed, X)


def fill(x, count, log):
    for i in range(count):
        log.append(i)
        x[i] = 1


def fill_nine(x, count, log):
    for i in range(9):
        log.append(i)
        x[i] = 1


@pytest.mark.parametrize("callee", [0, 1])
def test_a_loop_that_fails_keeps_its_changes_to_objects(callee):
    def logged(x):
        log = []
        try:
            fill_nine(x, 9, log) if callee else fill(x, 9, log)
        except IndexError:
            return log

    check(logged, X)


def test_a_loop_that_writes_to_the_functions_own_array_is_replayed():
    def hashed(n):
        code, counts = len({n}), np.zeros(7)
        for i in range(n):
            code = code * 31 + i
            counts[code % 7] += 1
        return code, counts

    jitted = plait.jit(hashed)
    assert launches(lambda: check(jitted, 5))
    check(jitted, 50)
    check(plait.jit(hashed), 50)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_failed_call_with_tensors_on_a_device_keeps_its_changes(simulated_gpu, device):
    def note(x, log):
        log.append(len([*set(x)]))
        raise Diverged(1)

    with pytest.raises(Diverged):
        plait.jit(note, device=device)(plait.tensor(X, "cuda"), log := [])
    assert log == [4]


def test_a_call_with_tensors_on_a_device_is_replayed(simulated_gpu):
    def power(x, log, n):
        result = 1
        for i in range(n):
            result *= int(x[3]) << 30
            log.append(i + int(x[i]))
        return result

    jitted, x = plait.jit(power, device="cuda"), plait.tensor(X, "cuda")
    assert jitted(x, [], 4) == power(X, [], 4)
    with pytest.raises(IndexError):
        jitted(x, log := [], 5)
    assert log == [0, 2, 4, 6]


def test_what_a_loop_leaves_is_in_numpys_memory_order():
    def doubled(x):
        for _ in range(len(x)):
            x = x * 2
        x.reshape(-1)[1] = -1
        return x, {0}

    jitted, x = plait.jit(doubled), np.arange(6.0).reshape(2, 3)
    assert launches(lambda: check(jitted, x))
    check(jitted, np.asfortranarray(x))


def test_a_refused_function_follows_its_defaults():
    def total(x, weight=1):
        result = len([*set(x)])
        for item in x:
            result += item * weight
        return result

    check(jitted := plait.jit(total), X)
    total.__defaults__ = (2,)
    check(jitted, X)


def _callers_variable(name):
    return sys._getframe(1).f_locals[name]


def test_a_callee_finds_the_variables_that_a_loop_has_set():
    def last_square(x):
        for i in range(len(x)):
            square = x[i] ** 2  # noqa: F841
        return _callers_variable("square"), _callers_variable("i")

    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(last_square)(np.arange(4.0)) == (9.0, 3)
