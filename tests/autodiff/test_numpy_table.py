"""Every line of NumPy that the table is tested with has the right gradient, or a clear refusal.

The interpreter runs the differentiated graph, which is quicker than compiling hundreds of them.
"""

import math
import re

import numpy as np
import pytest

import plait
from plait.api.jit.tracing import trace
from plait.frontends.calls.history import History
from plait.ir.verifier import verify
from plait.ops.interpreter import interpret
from plait.transforms.autodiff.expand import differentiate
from support import numpy_lines
from support.numpy_cases import INTEGERS, SHAPES, load

FAMILIES = numpy_lines.ANY | {"real": numpy_lines.REAL}
REFUSED = r"frexp|ldexp|nextafter|spacing|\.view\("
SOURCE = """import numpy as np
def weigh(y):
    if isinstance(y, (tuple, list)):
        return sum([weigh(item) for item in y])
    y = np.ravel(y) + 0j
    return np.sum((y.real + y.imag / 2) * np.cos(np.arange(y.size)))
def loss(x):
    i, m = np.array([2, 0, -1, 2]), np.arange(12).reshape(3, 4) % 5 < 2
    {statements}
    return weigh({result}) + 0.0
"""


def loss_of(line, folder):
    """A function of one vector, which the line's arrays are cut from, and the vector's length."""
    statements, length = [f"{name} = {value}" for name, value in INTEGERS.items()], 1
    for name, shape in SHAPES.items():
        if re.search(rf"\b{name}\b", line):
            start, length = length, length + math.prod(shape)
            statements.append(f"{name} = x[{start}:{length}].reshape({shape}).copy()")
    *rest, result = line.split("; ")
    text = SOURCE.format(statements="; ".join(statements + rest), result=result)
    return load(text, folder).loss, length


def disagreement(line, folder, derivative):
    loss, length = loss_of(line, folder)
    x, direction = np.random.default_rng(0).uniform(0.2, 3, (2, length))
    step, tolerance = (1e-2, 1e-3) if "np.complex64" in line else (1e-7, 1e-5)  # it rounds coarsely
    try:
        expected = (loss(x + step * direction) - loss(x - step * direction)) / (2 * step)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None
    if length == 1 or not np.isfinite(expected):
        return None
    try:
        module = differentiate(trace(derivative(loss).__wrapped__, [x], {}, History(), True).module)
    except plait.CompileError as error:
        return None if re.search(REFUSED, line) else f"{line}: {error}"
    verify(module)
    actual = interpret(module, [x])[0] @ direction
    is_close = np.isclose(actual, expected, tolerance, tolerance)
    return None if is_close else f"{line}: {actual} != {expected}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("mode", [plait.grad, pytest.param(plait.jacfwd, marks=pytest.mark.fuzz)])
def test_gradients_agree_with_finite_differences(mode, family, tmp_path):
    problems = [found for line in FAMILIES[family] if (found := disagreement(line, tmp_path, mode))]
    assert not problems, "\n".join(problems)
