"""Compares gradients with finite differences of the plain function, in float64."""

import copy

import numpy as np

import plait
from plait.api.jit.tracing import trace
from plait.frontends.calls.history import History
from plait.ir.verifier import verify
from plait.ops.interpreter import interpret
from plait.transforms.autodiff.expand import differentiate

_STEP = 2e-5


def differences(function, x, *rest):
    """Central, and of fourth order. `function` may return an array, whose axes then come last."""
    x = np.asarray(x, np.float64)
    rows = []
    for index in np.ndindex(x.shape):
        values = []
        for steps in (2, 1, -1, -2):
            moved = x.copy()
            moved[index] += steps * _STEP
            values.append(
                np.array(function(moved if x.ndim else float(moved), *copy.deepcopy(rest)))
            )
        rows.append((8 * (values[1] - values[2]) - values[0] + values[3]) / (12 * _STEP))
    return np.reshape(rows, x.shape + np.shape(rows[0]))


def assert_close(actual, expected, tolerance=1e-7):
    scale = max(np.abs(expected).max(initial=0), 1)
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, equal_nan=False)


def interpreted(function, *args):
    """The arrays that a function of arrays returns. This is quicker than compiling it."""
    traced = trace(function, args, {}, History(), True)
    verify(module := differentiate(traced.module))
    given = {place.name: value for place, value in traced.boundary.objects.items()}
    return interpret(module, [np.asarray(given[x.name]) for x in module.main.parameters])


def check_gradient(function, *calls, **options):
    """Each call is a tuple of arguments. The gradient is by the first."""
    compiled = plait.jit(plait.value_and_grad(function), **options)
    for args in calls:
        value, gradient = compiled(*copy.deepcopy(args))
        assert_close(value, function(*copy.deepcopy(args)), 1e-12)
        assert_close(gradient, differences(function, *args))


def check_second_order(function, *calls, **options):
    """The Hessian times a vector, against differences of the first gradient."""
    gradient = plait.grad(function)

    def along(x, direction, *rest):
        return np.sum(gradient(x, *rest) * direction)

    compiled = plait.jit(plait.grad(along), **options)
    for x, *rest in calls:
        direction = np.cos(np.arange(np.size(x))).reshape(np.shape(x))
        assert_close(compiled(x, direction, *rest), differences(along, x, direction, *rest))
