"""Structured arrays, `datetime64` and `timedelta64`, compared with NumPy."""

import re

import numpy as np
import pytest

import plait
from support import encoded_lines as lines
from support.numpy_cases import load

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def described(value, arguments=()):
    """All that a caller can see of a value: also its strides, and the memory that it shares."""
    if isinstance(value, tuple | list):
        return [type(value), *(described(item, arguments) for item in value)]
    if not isinstance(value, np.ndarray | np.void):
        return repr(value)
    array = np.asarray(value)
    strides = [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    arrays = (x for x in arguments if isinstance(x, np.ndarray))
    aliases = [(value is x, np.shares_memory(array, x)) for x in arrays]
    return type(value), repr(array.dtype), array.shape, repr(array.tolist()), strides, aliases


def outcome(function, *args):
    return described(function(*args), args), described(args)


def assert_agrees(jitted, make_arguments):
    assert outcome(jitted, *make_arguments()) == outcome(jitted.__wrapped__, *make_arguments())


def function_of(cases, folder):
    """One function for all the lines, and the names of its arguments. Each line has its own."""
    text, calls, names = "import numpy as np\nfrom support.encoded_lines import POINT\n", [], []
    for number, line in enumerate(cases):
        used = [name for name in lines.inputs() if re.search(rf"\b{name}\b", line)]
        *statements, result = line.split("; ")
        body = "".join(f"    {statement}\n" for statement in (*statements, f"return {result}"))
        text += f"def case{number}({', '.join(used)}):\n{body}"
        calls.append(f"case{number}(*given[{len(names)}:{len(names) + len(used)}])")
        names += used
    return load(f"{text}def cases(*given):\n    return [{', '.join(calls)}]\n", folder).cases, names


@pytest.mark.parametrize(
    ("cases", "dtype"),
    [
        (lines.RECORDS[::2], lines.ALIGNED),
        (lines.RECORDS[1::2], lines.PACKED),
        (lines.TIMES, lines.ALIGNED),
        pytest.param(lines.RECORDS[1::2], lines.ALIGNED, marks=pytest.mark.fuzz),
        pytest.param(lines.RECORDS[::2], lines.PACKED, marks=pytest.mark.fuzz),
    ],
)
def test_lines_agree_with_numpy(cases, dtype, tmp_path):
    function, names = function_of(cases, tmp_path)
    ours, theirs = (
        outcome(f, *(lines.inputs(dtype)[name] for name in names))
        for f in (plait.jit(function, strict=True), function)
    )
    pairs = zip(cases, ours[0][1:], theirs[0][1:], strict=True)
    assert [line for line, actual, expected in pairs if actual != expected] == []
    assert ours[1] == theirs[1]


@pytest.mark.parametrize("line", lines.REFUSED)
def test_what_has_no_rule_is_refused(line, tmp_path):
    function, names = function_of([line], tmp_path)
    with pytest.raises(plait.CompileError):
        plait.jit(function, strict=True)(*map(lines.inputs().get, names))


def test_a_record_that_a_loop_chooses_is_a_view():
    @plait.jit(strict=True)
    def step(particles, dt):
        best = particles[0]
        for p in particles:
            p.x += p.v[1] * dt
            if p.id > best.id:
                best = p
        best.flag = not best.flag
        return best

    assert_agrees(step, lambda: (lines.inputs(lines.PACKED)["r"], 0.5))
    assert_agrees(step, lambda: (lines.inputs()["r"][::-2], 0.5))


def test_a_call_with_other_units_or_fields_compiles_again():
    first = plait.jit(lambda x, span: x[0] + span, strict=True)
    for unit, other in ("ss", "Ds", "sD"):
        assert_agrees(first, lambda: (np.ones(1, f"M8[{unit}]"), np.timedelta64(3, other)))  # noqa: B023
    field = plait.jit(lambda p: (p, p["x"]), strict=True)
    points = np.arange(4.0).view(lines.POINT)
    swapped = points.view([("y", "f8"), ("x", "f8")])
    for value in (points, swapped, points.view((np.record, lines.POINT)), points[1], swapped[1]):
        assert_agrees(field, lambda: (value,))  # noqa: B023


def test_the_calendar_agrees_with_numpy():
    @plait.jit(strict=True)
    def converted(days, months):
        return days.astype("M8[M]"), days.astype("M8[Y]"), months.astype("M8[D]")

    far = np.random.default_rng(0).integers(-(2**50), 2**50, 1000)
    ticks = np.concatenate([np.arange(-150_000, 150_000), far])
    arguments = ticks.view("M8[D]"), ticks.view("M8[M]")
    for pair in zip(converted(*arguments), converted.__wrapped__(*arguments), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.falls_back
def test_a_written_field_that_is_also_an_argument_is_left_to_python():
    def shift(records, ids):
        records["id"] += 1
        return ids[0]

    a = lines.inputs()["a"]
    with pytest.warns(plait.FallbackWarning):
        assert plait.jit(shift)(a, a["id"]) == 4
