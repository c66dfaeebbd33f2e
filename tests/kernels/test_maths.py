"""The accuracy of the vector maths functions, against wider arithmetic."""

import ctypes

import numpy as np
import pytest

from plait.ops import elementwise as ops
from plait.ops import special
from support.routines import HOSTS, run_elementwise
from support.ulps import ORACLES, arguments, power_arguments, ulp_errors

in_both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
for_every_function = pytest.mark.parametrize("op", ORACLES, ids=repr)


def run_everywhere(op, *inputs):
    """A row for each host."""
    return np.stack([run_elementwise(op, inputs, inputs[0].dtype, 16, h) for h in HOSTS.values()])


def assert_same_bits(actual, expected):
    """Every NaN counts as the same."""
    np.testing.assert_array_equal(actual, np.broadcast_to(expected, actual.shape))
    assert (np.isnan(actual) | (np.signbit(actual) == np.signbit(expected))).all()


@for_every_function
@in_both_precisions
def test_a_function_is_within_4_ulp(op, dtype):
    x = arguments(dtype, 6000)
    assert ulp_errors(run_everywhere(op, x), ORACLES[op], x).max() <= 4


@in_both_precisions
def test_erfc_is_within_4_ulp(dtype):
    wide = ctypes.CDLL("libm.so.6").erfcl
    wide.argtypes, wide.restype = [ctypes.c_longdouble], type("Raw", (ctypes.c_longdouble,), {})

    def oracle(x):
        return np.frombuffer(b"".join(bytes(wide(float(item))) for item in x), np.longdouble)

    x = np.concatenate([arguments(dtype, 3000), np.linspace(-1, 28, 20_000, dtype=dtype)])
    assert ulp_errors(run_everywhere(special.ERFC, x), oracle, x).max() <= 4


@in_both_precisions
def test_power_is_within_4_ulp(dtype):
    x, y = power_arguments(dtype, 6000)
    assert ulp_errors(run_everywhere(ops.POWER, x, y), np.power, x, y).max() <= 4


@pytest.mark.parametrize("op", [ops.ATAN2, ops.HYPOT], ids=repr)
@in_both_precisions
def test_a_function_of_two_arguments_is_within_4_ulp(op, dtype):
    x = arguments(dtype, 6000)
    y = np.random.default_rng(0).permutation(x)
    assert ulp_errors(run_everywhere(op, x, y), op.reference, x, y).max() <= 4


@in_both_precisions
@pytest.mark.parametrize("exponent", [3, 4, -2, -0.5, 2.5])
def test_power_by_a_constant_is_within_4_ulp(dtype, exponent):
    x, y = arguments(dtype, 6000), dtype(exponent)
    actual = run_elementwise(ops.POWER, [x, y], dtype)
    assert ulp_errors(actual, np.power, x, np.full_like(x, y)).max() <= 4


@for_every_function
@in_both_precisions
def test_special_values_are_exact(op, dtype):
    least = np.finfo(dtype).smallest_subnormal
    x = np.array(
        [0, -0.0, np.inf, -np.inf, np.nan, -np.nan, least, -least, 1, -1, 1e30, -1e30], dtype
    )
    with np.errstate(all="ignore"):
        expected = ORACLES[op](x.astype(np.longdouble)).astype(dtype)
    special = (
        ~np.isfinite(x)
        | (x == 0)
        | ~np.isfinite(expected)
        | np.isin(abs(expected), [0, least, 0.5, 1])
    )
    assert_same_bits(run_everywhere(op, x[special]), expected[special])


@in_both_precisions
def test_power_is_exact_for_special_values_and_small_whole_numbers(dtype):
    values = np.array([0, 0.5, 1, 2, 3, np.finfo(dtype).max, np.inf, np.nan], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([values, -values])] * 2))
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(np.longdouble), y).astype(dtype)
    special = ~np.isfinite(expected) | np.isin(abs(expected), [0, 0.125, 0.25, 0.5, 1, 2, 4, 8])
    assert_same_bits(run_everywhere(ops.POWER, x[special], y[special]), expected[special])


@pytest.mark.parametrize("op", [ops.TANH, ops.ERF, ops.LOGISTIC, ops.SIN, ops.COS], ids=repr)
@in_both_precisions
def test_a_bounded_function_never_passes_1(op, dtype):
    assert abs(run_everywhere(op, np.linspace(-42, 42, 400_000, dtype=dtype))).max() <= 1


@for_every_function
@in_both_precisions
def test_a_result_depends_on_neither_width_nor_neighbours(op, dtype):
    x = np.random.default_rng(1).permutation(arguments(dtype, 300))
    alone = run_elementwise(op, [x], dtype, lanes=1)
    assert_same_bits(run_elementwise(op, [x], dtype, lanes=40), alone)


@in_both_precisions
@pytest.mark.parametrize("op", [ops.ATAN2, ops.HYPOT], ids=repr)
def test_a_function_of_a_point_is_within_4_ulp(op, dtype):
    x, random = arguments(dtype, 6000), np.random.default_rng(0)
    with np.errstate(over="ignore"):
        nearby = x * random.normal(size=x.shape).astype(dtype)
    for y in (nearby, random.permutation(x)):
        assert ulp_errors(run_everywhere(op, x, y), op.reference, x, y).max() <= 4
