"""The gradient of each primitive, against finite differences. A family shares one compile."""

import math

import numpy as np
import pytest

import plait
from support.differences import assert_close, check_gradient, check_second_order, interpreted

X = np.random.default_rng(0).uniform(0.1, 0.9, (4, 6))
ROWS = np.array([3, -1, 0, 0, 2])
COLUMNS = np.array([5, 5, 1, 1, -6])


def weighed(*arrays):
    total = 0.0
    for array in arrays:
        flat = np.ravel(array)
        total = total + np.sum(np.sin(flat + np.arange(flat.size)))
    return total


def unary(x):
    return weighed(
        -x, abs(x - 0.5), np.sqrt(x), np.exp(x), np.expm1(x), np.log(x), np.log1p(x), np.tanh(x),
        np.sinh(x), np.cosh(x), np.arcsinh(x), np.arccosh(x + 1), np.arctanh(x), np.sin(x),
        np.cos(x), np.tan(x), np.arcsin(x), np.arccos(x), np.arctan(x), math.erf(x[0, 0]),
        math.erfc(x[0, 1]),
        x * np.floor(3 * x) + np.sign(x) + np.ceil(x) + np.round(x), 1 / (1 + np.exp(-x)),
    )  # fmt: skip


def binary(x):
    a, b = x[:2], x[2:]
    return weighed(
        a + b, a - b, a * b, a / b, a**b, (-a) ** 3, np.fmod(-3 * a, b), -3 * a % b,
        np.arctan2(a, -b), np.hypot(a, b), np.copysign(a, b - 0.5), np.maximum(a, b),
        np.minimum(a, b), np.where(a > b, a, 2 * b), np.clip(a, 0.3, b), np.logaddexp(a, b),
        abs((a + 1j * b) ** 2),
    )  # fmt: skip


def reductions(x):
    holed = x - x[1, 2] * (np.arange(6) == 2)  # with a zero, by which nothing may be divided
    return weighed(
        x.sum(0), x.max(1), x.min(), holed.prod(1), x.mean(), x.var(0), np.linalg.norm(x),
        np.cumsum(x, 1), np.cumprod(holed, 1), np.maximum.accumulate(x), np.sort(x), np.median(x),
    )  # fmt: skip


def products(x):
    cube = x.reshape(2, 3, 4)
    return weighed(
        x @ x.T, x @ x[0], x[:, 0] @ x, cube @ x, cube @ x.reshape(2, 4, 3), np.outer(x[0], x[1]),
        np.einsum("ijk,kl->li", cube, x), np.convolve(x[0], x[1, :3]),
    )  # fmt: skip


def reads(x):
    return weighed(
        x[1], x[1:, :-1], x[::-2, 1::3], x.T[2], x.reshape(3, 8)[1, 2:5], x[ROWS], x[:, COLUMNS],
        x[ROWS, COLUMNS], x[x > 0.5], np.take_along_axis(x, np.argsort(x, 0), 0), np.roll(x, 2),
        np.pad(x, 1, constant_values=0.5), np.concatenate([x, x[:1]]), np.tile(x, 2), np.diag(x),
        np.lib.stride_tricks.sliding_window_view(x, 3, axis=1), np.triu(x),
    )  # fmt: skip


def writes(x):
    a, b, c, d, e = x.copy(), x.copy(), x.copy(), x.copy(), x.copy()
    a[1:, ::2] = a[:-1, 1::2] ** 2
    a.T[0] *= x[0, 0]
    b[ROWS] = np.outer(x[0, :5], x[1])
    c[c > 0.5] *= 3
    np.add.at(d, (ROWS, COLUMNS), x[2, :5])
    np.subtract.at(d, ROWS, x[1])
    np.maximum.at(e, (ROWS, COLUMNS), x[1, :5] + 0.01)
    return weighed(a, b, c, d, e)


FAMILIES = [unary, binary, reductions, products, reads, writes]


@pytest.mark.parametrize("function", FAMILIES)
def test_gradients_agree_with_finite_differences(function):
    check_gradient(function, (X,))


@pytest.mark.parametrize("function", [binary, reductions, writes])
def test_second_derivatives_agree_with_finite_differences(function):
    check_second_order(function, (X,))


def test_sizes_may_be_symbolic():
    def stencil(x):
        return weighed(x[1:-1, 2:] * x[:-2, :-2], x[0] @ x.T, x[::2].max(0), x[-1, -1], x[ROWS])

    rng = np.random.default_rng(1)
    check_gradient(stencil, *((rng.random(shape),) for shape in [(4, 5), (6, 7), (5, 3)]))


def test_kinks_have_the_usual_subgradients():
    def kinks(x):
        return np.maximum(x[0], 0) + abs(x[1]) + x[2:4].max() + x[4] ** x[5] + np.hypot(x[6], 0)

    gradient = plait.grad(kinks)(np.array([0.0, 0, 1, 1, 0, 0, 0]))
    assert gradient.tolist() == [0.5, 0, 0.5, 0.5, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_gradient_has_the_dtype_of_its_argument(dtype):
    x = np.array([3, 1, 2], dtype)
    gradient = plait.grad(lambda x: np.sum(np.sort(x).astype(np.float64) * [1, 2, 4]))(x)
    assert gradient.dtype == dtype
    assert_close(gradient, [4, 1, 2])


def test_an_element_that_is_left_out_adds_no_nan():
    def loss(x):
        y, chosen = np.zeros_like(x), x > 0
        y[chosen] = np.sqrt(x[chosen])
        return np.sum(y + np.where(chosen, x * np.log(x), 0))

    assert_close(plait.grad(loss)(np.array([-1.0, 0, 1])), [0, 0, 1.5])


def test_an_element_that_is_not_used_adds_no_nan():
    def loss(x):
        ys = np.sqrt(x), np.log(x), 1 / x, x**-0.5, np.arcsin(x + 1), np.log(x) * x, np.log(x) ** x
        return (
            sum(y[1] for y in ys[:4])
            + sum(y[2:].sum() for y in ys[4:])
            + np.cumprod(1 / x[::-1])[0]
        )

    assert_close(plait.grad(loss)(np.array([0.0, 1])), [0, 0.5 + 1 - 1 - 0.5 - 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_function_that_saturates_has_the_derivative_zero(dtype):
    def loss(z):
        return np.sum(1 / (1 + np.exp(-z[0])) + z[1] / (1 + np.exp(-z[1])) + 1 / np.cosh(z[2]))

    z = np.tile(np.array([-1000, 0, 1000], dtype), (3, 1))
    assert plait.grad(loss)(z).tolist() == [[0, 0.25, 0], [0, 0.5, 1], [0, 0, 0]]


def test_a_distance_of_zero_spoils_no_other():
    def loss(p, w):
        steps = p[:, None] - p
        pairs = np.linalg.norm(steps, axis=-1)[np.triu_indices(len(p), 1)]
        return pairs.sum() + np.sqrt((steps**2).sum(-1)).sum() + np.linalg.norm(w) ** 2

    by_p, by_w = plait.grad(loss, (0, 1))(np.array([[0.0, 0], [3, 4]]), np.zeros(3))
    assert_close(by_p, 3 * np.array([[-0.6, -0.8], [0.6, 0.8]]))
    assert by_w.tolist() == [0, 0, 0]


def test_a_derivative_that_does_not_exist_is_not_hidden():
    gradient = plait.grad(lambda x: np.sum(np.sqrt(x) * [1, 1, 1, 0]))(
        np.array([0, -1, np.nan, -1])
    )
    np.testing.assert_array_equal(gradient, [np.inf, np.nan, np.nan, 0])


def test_a_cotangent_that_happens_to_be_zero_hides_nothing():
    def through_memory(x):
        roots, total = np.cbrt(x), 0.0
        for i in range(1, len(x)):
            total += roots[i] ** 3
        return total

    def slopes(x):
        return (
            plait.grad(lambda x: np.sum(np.cbrt(x) ** 3))(x),
            plait.grad(lambda x: np.sum(np.log(1 + np.exp(1000 - 1000 * x))))(x),
            plait.grad(lambda x: np.sum(np.log(1 / (1 + np.exp(1000 - 1000 * x)))))(x),
            plait.grad(lambda x: np.sum(1 / (np.exp(x) + 1 / x)))(x),
            plait.grad(through_memory)(x),
        )

    *others, looped = plait.jit(slopes, strict=True)(np.array([0.0, 0, 1]))
    assert np.isnan(others).tolist() == [[True, True, False]] * 4
    np.testing.assert_allclose(looped, [0, np.nan, 1])


def test_the_second_derivative_of_a_norm_at_zero_is_right_or_nan():
    def hessians(w):
        norm = np.linalg.norm
        return (
            plait.hessian(lambda w: norm(w) ** 2 + abs(w[0]) ** 2 + abs(w[1] * 1j) ** 2)(w),
            plait.hessian(lambda w: np.sin(norm(w)) ** 2)(w),
            plait.jacrev(plait.grad(lambda w: np.sin(norm(w)) ** 2))(w),
        )

    squared, *others = interpreted(hessians, np.zeros(2))
    assert_close(squared, 4 * np.eye(2))
    assert np.isnan(others).all()


def test_a_zero_cotangent_still_has_a_derivative():
    def error(x):
        return (x * np.exp(x - 1) - 1) ** 2

    assert_close(plait.value_and_grad(plait.grad(error))(1.0), [0, 8])


def test_a_smooth_function_has_no_kink_where_its_formula_changes():
    def softplus(x):
        return np.logaddexp(0, x)

    assert_close(plait.value_and_grad(plait.grad(softplus))(0.0), [0.5, 0.25])
    assert_close(plait.grad(lambda x: np.log10(x) + np.log2(x))(1.0), 1 / np.log([10, 2]) @ [1, 1])
