"""The derivatives of the native routines, against finite differences of NumPy and SciPy."""

import runpy

import numpy as np
import pytest
from scipy import sparse, special

import plait
from support.differences import assert_close, differences, interpreted

SOURCE = """import math
import numpy as np
import scipy.fft
from numpy import fft, linalg as la
from scipy import linalg as sl, special as sp
def weigh(y):
    if isinstance(y, (tuple, list)):
        return sum([weigh(item) for item in y])
    y = np.ravel(y) + 0j
    return np.sum(np.sin(y.real + y.imag / 2 + np.arange(y.size)))
def loss(x):
    z = x[:49] {imaginary}
    a, t, b, v = z[:16].reshape(4, 4), z[16:36].reshape(5, 4), z[36:44].reshape(4, 2), z[44:48]
    big, stack = z.reshape(7, 7) + 9 * np.eye(7), z[:18].reshape(2, 3, 3) + 4 * np.eye(3)
    p = a + 6 * np.eye(4)
    return weigh({line})
"""

LINES = [
    "la.solve(a, b), la.solve(big, z[:7]), la.solve(stack, b[:3]), la.inv(stack)",
    "la.det(a), la.slogdet(stack), la.matrix_power(p, -2)",
    "la.cholesky(p), la.cholesky(stack, upper=True), la.cholesky(big)",
    "la.eigh(a), la.eigh(stack, 'U'), la.eigvalsh(a)",
    "la.svdvals(t), la.svd(t.T)[1], la.pinv(t), la.pinv(t.T), la.lstsq(t, z[:5])",
    "la.qr(t), la.qr(t.T), la.qr(stack, 'r')",
    "[sl.solve_triangular(p, b, n, n < 2, n == 1) for n in (0, 1, 2)]",
    "sl.cho_factor(p)[0], sl.cho_solve(sl.cho_factor(big, True), z[:7]), sl.cholesky(p)",
    "sl.lu_factor(a)[0], [sl.lu_solve(sl.lu_factor(a), b, n) for n in (0, 2)]",
    "sl.expm(3 * a), sl.solve_banded((2, 1), a, b), sl.solve_banded((1, 1), a[:3], v)",
    "fft.fft(z, 32), fft.ifft(t, 7, 0, 'ortho'), fft.irfft(z, 64), fft.irfft(t, 5), fft.fft2(a)",
]
REAL_LINES = [
    "la.svd(a), la.svd(t, False), la.svd(t.T, False), la.lstsq(t.T, b)[0]",
    "fft.rfft(z, 64), fft.rfft(t, axis=0), scipy.fft.rfft2(t)",
    "np.partition(z, 7)[7], np.quantile(t, [0.3, 0.9], axis=0), np.nanmedian(z), np.cov(t)",
    "sp.gammaln(3 * v), sp.digamma(3 * v), sp.gamma(v), math.lgamma(x[0]), sp.betaln(v**2, 2 + v)",
    "sp.erfinv(np.tanh(v)), sp.ndtri(sp.expit(v)), sp.log_ndtr(v), sp.i0(v), sp.j1(v), sp.dawsn(v)",
    "sp.logsumexp(a, 0), sp.softmax(v), sp.log_expit(v), sp.xlogy(v, 3 + v), sp.logit(sp.ndtr(v))",
]
CASES = [(line, "") for line in [*LINES, *REAL_LINES, "la.eigvals(a + 0j)"]]
CASES += [pytest.param(line, "+ 1j * x[49:]", marks=pytest.mark.conformance) for line in LINES]
X, U, V = np.random.default_rng(0).uniform(-1, 1, (3, 98))


def load(folder, line, imaginary=""):
    (path := folder / "loss.py").write_text(SOURCE.format(line=f"({line})", imaginary=imaginary))
    return runpy.run_path(str(path))["loss"]


@pytest.mark.parametrize(("line", "imaginary"), CASES)
def test_both_modes_agree_with_finite_differences(line, imaginary, tmp_path):
    loss = load(tmp_path, line, imaginary)

    def slopes(x, u):
        return plait.grad(loss)(x) @ u, plait.jacfwd(lambda s: loss(x + s @ u[None]))(np.zeros(1))

    reverse, forward = interpreted(slopes, X, U)
    assert_close(reverse, differences(lambda s: loss(X + s * U), 0.0), 1e-6)
    assert_close(forward[0], reverse, 1e-10)


@pytest.mark.fuzz
@pytest.mark.parametrize("line", LINES + REAL_LINES)
def test_second_derivatives_agree_with_finite_differences(line, tmp_path):
    loss = load(tmp_path, line)

    def on_plane(s, x, u, v):
        return loss(x + s[0] * u + s[1] * v)

    def hessians(*args):
        return plait.hessian(on_plane)(*args), plait.jacrev(plait.jacfwd(on_plane))(*args)

    first, second = interpreted(hessians, np.zeros(2), X, U, V)
    corners = [a * b * loss(X + (a * U + b * V) * 1e-5) for a in (1, -1) for b in (1, -1)]
    assert_close(first[0, 1], sum(corners) / 4e-10, 1e-3)
    assert_close(first, second, 1e-9)


def test_a_gaussian_process_has_a_gradient_and_a_hessian():
    def likelihood(scales, x, y):
        kernel = np.exp(scales[0] - (x[:, None] - x) ** 2 * scales[1]) + np.eye(len(x))
        factor = np.linalg.cholesky(kernel)
        return np.sum(np.linalg.solve(factor, y) ** 2) / 2 + np.sum(np.log(np.diag(factor)))

    args = np.array([0.2, 3.0]), X[:9], U[:9]
    assert_close(plait.grad(likelihood)(*args), differences(likelihood, *args))
    assert_close(plait.hessian(likelihood)(*args), differences(plait.grad(likelihood), *args))


@pytest.mark.parametrize("shape", [(67, 67), (2, 131, 131)])
def test_a_large_cholesky_factor_has_a_derivative(shape):
    def loss(a):
        return np.sum(np.sin(np.linalg.cholesky(a + 99 * np.eye(shape[-1]))))

    a, u = np.random.default_rng(0).normal(size=(2, *shape))
    (slope,) = interpreted(lambda a: plait.grad(loss)(a), a)
    assert_close(np.vdot(slope, u), differences(lambda s: loss(a + s * u), 0.0))


def test_degenerate_matrices_have_the_derivatives_that_exist():
    def slopes(singular, one):
        return (
            plait.grad(np.linalg.det)(singular),
            plait.grad(lambda a: np.sum(np.linalg.eigh(a)[0] ** 2))(one),
            plait.grad(lambda a: np.linalg.svd(a)[1].sum())(one),
            plait.grad(lambda a: np.trace(np.linalg.pinv(a)))(one),
        )

    one = np.eye(2)
    expected = [[[4, -2], [-2, 1]], 2 * one, one, -one]
    assert_close(interpreted(slopes, np.array([[1.0, 2], [2, 4]]), one), expected)


def test_det_has_a_slope_at_graded_and_defective_singular_matrices():
    a = np.array([[1e9, 2e9, 0], [3e-3, 1e-3, 0], [0, 0, 0]])
    defective = np.array([[1.0, 0, 0], [-1, 1, 1], [1, -1, -1]])
    slope = plait.grad(lambda a: np.linalg.det(a).sum())
    (found,) = interpreted(lambda a: slope(a), np.stack([a, a.T, defective, np.eye(3)]))
    assert_close(found[:2] / 1e6, [np.diag([0, 0, -5])] * 2, 1e-9)
    assert_close(found[2:], [[[0, 0, 0], [0, -1, 1], [0, -1, 1]], np.eye(3)], 1e-12)


@pytest.mark.parametrize(
    ("vectors", "values", "used", "free"),
    [
        (lambda a: np.linalg.eigh(a)[1], [1.0, 3, 3], 0, 1),
        (lambda a: np.linalg.svd(a)[2].T, [3.0, 1, 1], 0, 2),
        (lambda a: np.linalg.svd(a[:, :2], False)[0], [3.0, 0, 0], 0, 1),
    ],
)
def test_a_vector_without_a_slope_spoils_no_other(vectors, values, used, free):
    def loss(a, column):
        return (vectors(a)[:, column] @ X[:3]) ** 2

    def slopes(a):
        return plait.grad(loss)(a, used), plait.grad(loss)(a, free), plait.jacfwd(loss)(a, free)

    found, *missing = interpreted(slopes, np.diag(values))
    assert_close(found, differences(loss, np.diag(values), used))
    assert all(np.isnan(x).any() for x in missing)


def test_a_median_shares_its_slope_between_equal_middles():
    (slope,) = interpreted(lambda x: plait.grad(np.nanmedian)(x), np.array([1, 2, np.nan, 2, 4]))
    assert_close(slope, [0, 0.5, 0, 0.5, 0])


def test_log_ndtr_has_a_curvature_in_both_tails():
    x = np.array([-50.0, -1, 0, 1, 50])
    (found,) = interpreted(lambda x: plait.hessian(lambda x: special.log_ndtr(x).sum())(x), x)
    slope = np.exp(-x * x / 2 - special.log_ndtr(x)) / np.sqrt(2 * np.pi)
    assert_close(found, np.diag(-slope * (x + slope)), 1e-8)


@pytest.mark.parametrize(("f", "exact"), [(special.j1, special.jvp), (special.i1, special.ivp)])
def test_a_bessel_function_has_higher_derivatives_near_zero(f, exact):
    x, third = np.array([0, 1e-9, 0.99, -3]), plait.grad(plait.grad(plait.grad(lambda x: f(x))))
    assert_close(interpreted(lambda x: plait.vmap(third)(x), x)[0], exact(1, x, 3), 1e-12)


def test_second_derivatives_hold_at_singular_points():
    def by_cofactors(a):
        return np.sum(a[:, 0] * np.cross(a[:, 1], a[:, 2]))

    def curvatures(a, x):
        found = (plait.hessian(f)(a) for f in (lambda a: np.linalg.det(a).sum(), by_cofactors))
        return *found, plait.vmap(plait.grad(plait.grad(np.sinc)))(x)

    matrices = [
        np.arange(1.0, 10).reshape(3, 3) / 10,
        np.diag([1.0, 1], 1),
        np.eye(3),
        0 * np.eye(3),
    ]
    found, expected, of_sinc = interpreted(curvatures, np.stack(matrices), np.array([0, 1e-9, 1]))
    assert_close(found, expected, 1e-12)
    assert_close(of_sinc, [-(np.pi**2) / 3, -(np.pi**2) / 3, 2], 1e-12)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_a_sparse_product_has_both_derivatives(kind):
    dense = np.where(X[:12] > 0, X[:12], 0).reshape(3, 4)
    x = U[:8].reshape(4, 2)

    def both(matrix, x):
        return [f(lambda x: np.sin(matrix @ x).sum(1))(x) for f in (plait.jacfwd, plait.jacrev)]

    expected = np.moveaxis(differences(lambda x: np.sin(dense @ x).sum(1), x), 2, 0)
    assert_close(plait.jit(both, strict=True)(kind(dense), x), [expected] * 2)


def test_a_draw_is_a_constant_and_happens_once_for_each_item():
    def sample(p, rng):
        return rng.normal(p[0], p[1], 3)

    def both(p, rng):
        return plait.jacobian(sample)(p, rng), plait.vmap(lambda s: s * rng.random())(p)

    plain = np.random.default_rng(0)
    matrix, scaled = plait.jit(both, strict=True)(np.array([1.0, 2]), np.random.default_rng(0))
    assert_close(matrix.T, [np.ones(3), plain.standard_normal(3)])
    assert_close(scaled, plain.random(2) * [1, 2])


@pytest.mark.parametrize(
    "line",
    [
        "la.eig(a + 0j)[1]",
        "la.svd(t)[0]",
        "la.qr(t, 'complete')",
        "sp.airy(v)",
        "np.random.default_rng(0).gamma(v**2)",
    ],
)
def test_what_has_no_rule_is_refused_with_its_line(line, tmp_path):
    for transform in (plait.grad, plait.jacfwd):
        with pytest.raises(plait.CompileError, match=r"loss.py:16.*no derivative"):
            transform(load(tmp_path, line))(X)
