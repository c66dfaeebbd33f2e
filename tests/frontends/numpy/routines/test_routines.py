"""Lines over the inputs of `numpy_cases`, through the interpreter and then compiled."""

import builtins
import contextlib
import re

import numpy as np
import pytest

import plait
from plait.frontends.numpy.table import ROUTINE_FILES, ROUTINES, import_routines
from support.libraries_page import PAGE, page
from support.numpy_cases import as_function, assert_same, disagreement, in_numpy, inputs_for
from support.routine_lines import FAMILIES


@pytest.fixture
def lines(request, monkeypatch):
    if request.param.startswith("scipy"):
        pytest.importorskip("scipy", "1.15" if "special" in request.param else None)
        pytest.importorskip(request.param)
        monkeypatch.setattr(builtins, "scipy", __import__("scipy"), raising=False)
    return FAMILIES[request.param]


every_family = pytest.mark.parametrize("lines", FAMILIES, indirect=True)


def problems_of(lines, dtypes, **options):
    cases = ((line, inputs_for(line, np.dtype(dtype))) for line in lines for dtype in dtypes)
    return "\n".join(filter(None, (disagreement(*case, 1024, **options) for case in cases)))


def order_of(result):
    if isinstance(result, tuple | list):
        return list(map(order_of, result))
    if np.ndim(result) < 2 or not result.size:
        return None
    steps = [abs(step) for step, n in zip(result.strides, result.shape, strict=True) if n > 1]
    return np.argsort(steps, stable=True).tolist()


def test_the_manual_lists_the_tables():
    pytest.importorskip("scipy")
    assert PAGE.read_text() == page(), "run: PYTHONPATH=tests python -m support.libraries_page"


def test_every_entry_has_a_case():
    for package in ROUTINE_FILES:
        pytest.importorskip(package)
        import_routines(package)
    text = " ".join(line for lines in FAMILIES.values() for line in lines)
    names = {name.removeprefix("ndarray") for name, entry in ROUTINES.items() if entry.family}
    unused = {name for name in names if not re.search(rf"{name}\(", text)}
    assert unused == {"linalg.eig", "linalg.eigvals", "scipy.linalg.expm"}  # as in `test_linalg`


@every_family
def test_values_dtypes_shapes_and_errors_agree(lines):
    assert not (problems := problems_of(lines, "lfd")), problems


@pytest.mark.conformance
@every_family
def test_they_agree_for_complex_numbers_and_symbolic_lengths(lines):
    complex_lines = [line for line in lines if not line.endswith("# real")]
    problems = problems_of(complex_lines, "F") + problems_of(lines, "d", is_symbolic=True)
    assert not problems, problems


@pytest.mark.conformance
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@every_family
def test_compiled_code_agrees_on_arrays_in_fortran_order(lines, tmp_path):
    lines = [line.removesuffix("# real") for line in lines]
    inputs, expected = inputs_for(" ".join(lines), np.dtype(float)), {}
    inputs = {name: np.array(x, order="F") if np.ndim(x) else x for name, x in inputs.items()}
    for line in lines:
        with contextlib.suppress(IndexError, ValueError, TypeError, ArithmeticError):
            expected[line] = in_numpy(line, inputs)
    function = plait.jit(as_function(list(expected), list(inputs), tmp_path), strict=True)
    with np.errstate(all="ignore"):
        expected = dict(zip(expected, function.__wrapped__(*inputs.values()), strict=True))
    problems = []
    for line, actual in zip(expected, function(*inputs.values()), strict=True):
        try:
            assert_same(actual, expected[line], 1024)
            assert order_of(actual) == order_of(expected[line])
        except AssertionError as error:
            problems.append(f"{line}: {' '.join(str(error).split())}")
    assert not problems, "\n".join(problems)
