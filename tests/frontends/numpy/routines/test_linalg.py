import math
import subprocess
import sys

import numpy as np
import pytest

import plait
from support.jitting import assert_alike, check


def factorise(a, b):
    solutions = np.linalg.solve(a, b), np.linalg.solve(a, b[0, :, 0])
    return *solutions, np.linalg.inv(a), np.linalg.det(a), np.linalg.cholesky(a @ a.mT)


@pytest.mark.parametrize(
    "n", [3, 7, *(pytest.param(n, marks=pytest.mark.conformance) for n in (1, 2, 6, 32, 79, 100))]
)
def test_stacks_of_each_size_agree(n, four_threads):
    rng, count = np.random.default_rng(n), 3 if n > 7 else 500
    orthogonal = np.linalg.qr(rng.normal(size=(count, n, n)))[0]
    a = orthogonal * rng.uniform(1, 2, (count, 1, n))
    a[0] = np.eye(n)[::-1]  # it needs pivots
    check(factorise, a, rng.normal(size=(count, n, 2)), tolerance=64, strict=True)


HARD = [
    np.zeros((3, 3)),
    np.arange(1.0, 10).reshape(3, 3),
    np.outer([0.1, 0.2, 0.7], [0.3, 0.9, 1.1]),
    np.diag([1e-300, 1, 1e300]),
    np.eye(3) * 1e-310,
    np.diag([1, np.nan, 1]),
    np.diag([1, np.inf, 1]),
    -np.eye(3),
]


@pytest.mark.parametrize(
    ("name", "n"), [("inv", 3), ("det", 3), ("cholesky", 3), ("inv", 9), ("cholesky", 9)]
)
def test_a_hard_small_matrix_gets_just_what_lapack_gives(name, n):
    function = getattr(np.linalg, name)

    def in_a_loop(stack, out):
        for i in range(len(stack)):
            out[i] = function(stack[i])

    jitted = plait.jit(in_a_loop, strict=True)
    for corner in HARD:
        matrix = np.eye(n)
        matrix[-3:, -3:] = corner
        try:
            with np.errstate(all="ignore"):
                expected = function(matrix[None])
        except np.linalg.LinAlgError as error:
            with pytest.raises(np.linalg.LinAlgError, match=str(error)):
                jitted(matrix[None], np.zeros((1, n, n)))
        else:
            jitted(matrix[None], out := np.zeros((1, n, n)))
            np.testing.assert_array_equal(out[0], np.broadcast_to(expected[0], (n, n)))


@pytest.mark.parametrize("n", [8, 20, 97])
def test_one_singular_matrix_fails_a_stack(n):
    jitted, stack = (
        plait.jit(lambda a, out: np.copyto(out, np.linalg.inv(a))),
        np.ones((40, 1, 1)) * np.eye(n),
    )
    jitted(stack, np.empty_like(stack))
    stack[-1] = 0
    with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
        jitted(stack, np.empty_like(stack))


def test_eigenvalues_are_real_where_numpys_are():
    def spectrum(a):
        values, vectors = np.linalg.eig(a)
        return values, vectors, np.abs(np.linalg.eigvals(a)).max()

    jitted = plait.jit(spectrum, strict=True)
    for matrix in ([[2.0, 1], [0, 3]], [[0.0, 1], [-1, 0]], [[1j, 0], [0, 1]]):
        check(jitted, np.array(matrix), tolerance=4)
    with pytest.raises(np.linalg.LinAlgError, match="infs or NaNs"):
        jitted(np.full((2, 2), np.nan))


@pytest.mark.conformance
def test_exponentials_agree():
    linalg, rng = pytest.importorskip("scipy.linalg"), np.random.default_rng(0)
    jitted = plait.jit(lambda a: linalg.expm(a), strict=True)
    cases = [rng.normal(size=(3, 3)) * scale for scale in (0, 1e-9, 0.3, 3, 20)]
    cases += [np.diag([-1e5, 0.1, 3]), np.array([[1, 1e8, 0], [0, -1, 2], [0, 0, -400]])]
    for matrix in [*cases, np.array([[-49.0, 24, 0], [-64, 31, 0], [1, 0, 2]])]:
        check(jitted, matrix, tolerance=2048)
    assert np.isnan(jitted(np.full((3, 3), np.nan))).all()


def test_scipys_failures_are_worded_as_its_own():
    linalg = pytest.importorskip("scipy.linalg")

    def factor(a, out):
        out[0] = 0  # so that Python cannot run the call again
        out[:] = linalg.solve_triangular(linalg.cholesky(a) - np.eye(2), out)

    jitted = plait.jit(factor, strict=True)
    for diagonal in ([2.0, -1], [4.0, 1], [np.inf, 1]):
        with pytest.raises(ValueError) as expected:
            factor(np.diag(diagonal), np.ones(2))
        with pytest.raises(ValueError) as actual:
            jitted(np.diag(diagonal), np.ones(2))
        assert repr(actual.value) == repr(expected.value)


@pytest.mark.conformance
def test_a_power_may_come_at_run_time():
    def powers(a):
        return [np.linalg.matrix_power(a, n) for n in range(-3, len(a) * 3)]

    check(powers, np.array([[0.5, 1], [-1, 0.25]]), tolerance=64, strict=True)


@pytest.mark.conformance
def test_lapack_has_room_at_the_bottom_of_a_recursion():
    def descend(a, depth):
        return descend(a, depth - 1) * 0.5 + 0.5 if depth else np.linalg.det(a)

    jitted = plait.jit(descend, strict=True, control="native", max_depth=10**7)
    assert [jitted(np.eye(1200), 15_000 * n) for n in range(1, 9)] == [1] * 8


def test_the_work_around_a_routine_runs_on_a_gpu(simulated_gpu):
    def smooth(a, x):
        return np.fft.irfft(np.fft.rfft(np.linalg.solve(a + np.eye(8), x * 2)) * 0.5) + math.erfc(
            x.mean() / 4
        )

    check(smooth, np.ones((8, 8)), np.arange(8.0), tolerance=64, strict=True, device="cuda")


def test_special_functions_obey_scipys_error_state():
    pytest.importorskip("scipy", "1.15")
    special = pytest.importorskip("scipy.special")
    jitted = plait.jit(lambda x: special.gammaincc(x, x), strict=True)
    assert_alike(jitted(-np.ones(2)), np.full(2, np.nan))
    with special.errstate(all="raise"), pytest.raises(plait.CompileError, match="errstate"):
        jitted(-np.ones(2))


def test_digamma_fuses_and_keeps_its_digits_at_its_root():
    special = pytest.importorskip("scipy.special")
    steps = np.geomspace(1e-17, 1, 200)
    x = np.concatenate([1.4616321449683622 + steps, 1.4616321449683622 - steps, steps**17])
    x = np.concatenate([x, 1 / steps**18, [0, -0.0, -1, -1e300, np.inf, -np.inf, np.nan]])
    jitted = plait.jit(lambda x: special.digamma(x) * 2, strict=True)
    np.testing.assert_allclose(jitted(x), special.digamma(x) * 2, 2e-15)
    assert "extern" not in str(plait.explain(jitted, x)).lower()
    x = np.linspace(-30.01, -0.01, len(x))  # near a pole, SciPy's own reflection loses digits
    reflected = special.digamma(1 - x) - np.pi / np.tan(np.pi * (x - np.round(x)))
    np.testing.assert_allclose(jitted(x), reflected * 2, 1e-14, 1e-14)


def test_a_long_row_is_partitioned_whatever_its_order():
    jitted = plait.jit(lambda x, k: np.argpartition(x, k), strict=True)
    rng, n = np.random.default_rng(0), 20_000
    for x in rng.random(n), np.arange(n) * -1.0, np.arange(n) % 3.0, np.zeros(n):
        for k in (0, n - 1, *rng.integers(n, size=150).tolist()):
            ordered = x[places := jitted(x, k)]
            assert ordered[: k + 1].max() == ordered[k] == ordered[k:].min()
            assert np.bincount(places).max() == 1


SCRIPT = """
import numpy as np, plait
from plait.kernelbuild.tally import Count, total
f = plait.jit(lambda a, rng: np.linalg.eigvalsh(a + rng.normal()), strict=True)
print(f(np.eye(2), np.random.default_rng(0)).tolist(), total(Count.GRAPHS_COMPILED))
"""


@pytest.mark.conformance
def test_a_cached_plan_finds_its_routines_in_a_new_process(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    first, second = (subprocess.check_output([sys.executable, script], text=True) for _ in range(2))
    expected = np.linalg.eigvalsh(np.eye(2) + np.random.default_rng(0).normal()).tolist()
    assert (first, second) == (f"{expected} 1\n", f"{expected} 0\n")


def test_one_quantile_of_a_long_row_agrees_with_numpy():
    def quantiles(x, q):
        methods = "linear", "higher", "nearest"
        return [np.quantile(x, q, 1, method=m) for m in methods], np.percentile(x[0], q * 100)

    rng, jitted = np.random.default_rng(0), plait.jit(quantiles, strict=True)
    x = rng.normal(size=(4, 3000)).round(2)
    x[1, 7], x[2, :900], x[3, 5:] = np.nan, -1.0, np.nan
    for rows in (x, rng.integers(-99, 99, (2, 3000), np.int16)):
        for q in (0.0, 1.0, 0.5, 0.29995, 0.9999):
            check(jitted, rows, q, tolerance=2)
