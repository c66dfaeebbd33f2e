"""What cannot be compiled is refused with its line. What a program raises reaches the caller."""

import inspect
import pickle
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import plait
from support.jitting import check, without_replay

X = np.arange(4.0)


def rank_grows(x, n):
    for _ in range(n):  # here
        x = x[None]
    return x


def catches(x, n):
    try:  # here
        return 1 / n
    finally:
        return 0.0  # noqa: B012, SIM107


def counts_in_a_dict(x, n, counts={"none": None}):  # noqa: B006
    for item in x:
        counts[item] = n  # here
    return counts


def tuple_of_unknown_length(x, n):
    return tuple(item for item in x if item > n)  # here


def changes_a_row_of_a_long_list(x, n):
    rows = [{0: 0} for _ in range(n)]
    rows[n // 2][0] = 1  # here
    return rows


def uses_an_iterator_twice(x, n):
    pairs = zip(x, x, strict=True)
    for _ in range(n):
        for a, b in pairs:  # here
            x[0] += a * b


def returns_a_closure(x, n):
    return lambda: x + n


def changes_its_own_list_recursively(x, n, items=None):
    items = [] if items is None else items
    items.append(n)
    if n:
        changes_its_own_list_recursively(x, n - 1, items[:])  # here


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (rank_grows, "`x` has another type on every pass.*an array of rank"),
        (catches, "a jump out of `finally`"),
        (counts_in_a_dict, "a dict or a set of the caller.s"),
        (tuple_of_unknown_length, "known only as the program runs"),
        (changes_a_row_of_a_long_list, "Keep the numbers in an array"),
        (uses_an_iterator_twice, "may have been used before"),
    ],
)
def test_a_refusal_shows_the_line(function, words):
    lines, first = inspect.getsourcelines(function)
    (number,) = (first + n for n, line in enumerate(lines) if line.endswith("# here\n"))
    with pytest.raises(plait.CompileError, match=f"^test_errors.py:{number}: .*{words}") as caught:
        plait.jit(function, strict=True)(X.copy(), 3)
    assert str(caught.value).endswith(lines[number - first].strip())


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (returns_a_closure, "cannot outlive the call"),
        (changes_its_own_list_recursively, "changes a list"),
    ],
)
def test_a_refusal_names_the_cause(function, words):
    with pytest.raises(plait.CompileError, match=words):
        plait.jit(function, strict=True)(X.copy(), 3)


def test_a_message_has_the_values_of_the_run():
    @plait.jit
    def solve(x, limit):
        for step in range(limit):
            x = x * 3
            if x > 100:
                raise ArithmeticError(f"{{diverged}} at step {step}: {x:.1f}")
        assert x > 0, "x is {0}"
        return x

    with pytest.raises(ArithmeticError, match=r"^\{diverged\} at step 3: 121\.5$") as caught:
        solve(1.5, 9)
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    located = r"^test_errors\.py:\d+: \{diverged\} at step 3"
    with pytest.raises(ArithmeticError, match=located), without_replay():
        solve(1.5, 9)
    with pytest.raises(AssertionError, match=r"x is \{0\}"):
        solve(-1.5, 9)
    assert solve(1.5, 2) == 13.5


@pytest.mark.parametrize(
    ("function", "fitting", "overflowing"),
    [
        (lambda a, b: a + b, (2**63 - 2, 1), (2**63 - 1, 1)),
        (lambda a, b: a - b, (-(2**63) + 1, 1), (-(2**63), 1)),
        (lambda a, b: a * b, (-(2**62), 2), (2**62, 2)),
        (lambda a, b: a // b, (-(2**63) + 1, -1), (-(2**63), -1)),
        (lambda a, b: a << b, (-1, 63), (1, 63)),
        (lambda a, b: a**b, (3, 39), (3, 40)),
        (lambda a, b: abs(a) if b else 0, (-(2**63), 0), (-(2**63), 1)),
        (lambda a, b: a + 1 if b else a, (2**63 - 1, 0), (2**63 - 1, 1)),
        (lambda a, b: int(a * 2.0) + b, (2**61, 0), (2**62, 0)),
    ],
)
@pytest.mark.falls_back
def test_ints_never_wrap_around(function, fitting, overflowing):
    jitted = plait.jit(function)
    assert jitted(*fitting) == function(*fitting)
    with pytest.raises(OverflowError, match=r"test_errors\.py"), without_replay():
        jitted(*overflowing)
    with pytest.warns(plait.FallbackWarning, match="64 bits"):
        assert jitted(*overflowing) == function(*overflowing)


@pytest.mark.parametrize(
    ("operation", "n"),
    [
        (lambda a, flag: a * a, 10**10),
        (lambda a, flag: a + 1, 2**63 - 1),
        (lambda a, flag: -2 - a, 2**63 - 1),
        (lambda a, flag: -a, -(2**63)),
        (lambda a, flag: abs(a), -(2**63)),
        (lambda a, flag: a // -1, -(2**63)),
        (lambda a, flag: round(a, 1) * a, 10**10),
        (lambda a, flag: a**3, 10**10),
        (lambda a, flag: a << 40, 10**10),
        (lambda a, flag: a * (True if flag else 10**10), 10**10),
    ],
)
@pytest.mark.falls_back
def test_an_int_wraps_around_only_on_the_path_where_it_is_numpys(operation, n):
    def program(x, n):
        return operation(x[1] if x[0] else n, x[0])

    jitted = plait.jit(program)
    check(jitted, np.array([1, n]), n)
    with without_replay():
        check(jitted, np.array([0, n]), 5)
    with pytest.warns(plait.FallbackWarning, match="64 bits"):
        result = jitted(np.array([0, n]), n)
    assert (type(result), result) == (int, program(np.array([0, n]), n))


def test_a_raised_error_can_go_to_another_process():
    with pytest.raises(KeyError) as caught, without_replay():
        plait.jit(lambda n: {1: 2}[n + n // 2**40])(2**41)
    again = pickle.loads(pickle.dumps(caught.value))
    assert (type(again), again.args) == (type(caught.value), caught.value.args)


def test_recursion_that_never_ends_raises():
    def deeper(n):
        return deeper(n + 1) + 1

    with pytest.raises(RecursionError):
        plait.jit(deeper)(0)


@pytest.mark.parametrize(
    "edited",
    [
        "def f(x):\n    for i in range(3):\n        x += i\n    return x * 3\n",
        "def f(x):\n    for i in range(3):\n        x += i\n        return x * 2\n",
        "def f(x:\n",
    ],
)
def test_a_file_that_changed_after_import_is_refused(tmp_path, edited):
    path = tmp_path / "module.py"
    path.write_text("def f(x):\n    for i in range(3):\n        x += i\n    return x * 2\n")
    f = runpy.run_path(str(path))["f"]
    path.write_text(edited)
    with pytest.raises(plait.CompileError, match="import it again"):
        plait.jit(f, strict=True)(1)


def test_an_edit_hides_no_function_that_can_be_had(tmp_path):
    path, text = tmp_path / "module.py", "def f(x):\n    return (lambda y: y * 2)(x)\n"
    path.write_text(text)
    moved = runpy.run_path(str(path))["f"]
    path.write_text(f"import os\n\n{text}")
    assert plait.jit(moved, strict=True)(4) == 8
    path.write_text(text.replace("2", "30"))
    jitted = plait.jit(runpy.run_path(str(path))["f"], strict=True)
    path.write_text("def f(x:")
    assert jitted(4) == 120


@pytest.mark.parametrize("is_typed", [False, True])
def test_a_function_compiles_from_a_command_or_the_prompt(is_typed, monkeypatch):
    lines = ["x = 1", "def typed(x):", f"    return x + {is_typed}", "y = 2"]
    history = SimpleNamespace(
        get_current_history_length=lambda: 4, get_history_item=lambda n: ["", *lines][n]
    )
    monkeypatch.setitem(sys.modules, "readline", history)
    monkeypatch.setattr(sys, "argv", ["-c", "argument"])
    monkeypatch.setattr(sys, "orig_argv", ["python", "-c", "\n".join(lines), "argument"])
    text = "\n".join(lines[1:3] if is_typed else lines)
    exec(compile(text, "<stdin>" if is_typed else "<string>", "exec"), names := {})
    assert plait.jit(names["typed"], strict=True)(1) == 1 + is_typed


def test_a_function_without_source_is_refused():
    with pytest.raises(plait.CompileError, match=r"source of .* cannot be found"):
        plait.jit(eval("lambda x: x + 1"), strict=True)(1)


def test_lambdas_on_one_line_are_told_apart():
    pair = lambda x: x + 1, lambda x: (lambda y: y * 2)(x) + 5
    assert [plait.jit(f)(3) for f in pair] == [4, 11]


def test_print_formats_the_values_of_the_run(capsys):
    def report(x, n):
        for i in range(n):
            print(f"step {i}: {x[i]:.2f}", "%d!" % i, i, sep="|")  # noqa: UP031

    with pytest.warns(plait.FallbackWarning, match="print"):
        plait.jit(report)(X, 2)
    assert capsys.readouterr().out == "step 0: 0.00|0!|0\nstep 1: 1.00|1!|1\n"
