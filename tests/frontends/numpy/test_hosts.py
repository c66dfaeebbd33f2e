import functools
import random

import numpy as np
import pytest

import plait
from support.jitting import assert_alike, check
from support.numpy_cases import disagreement, inputs_for

LINES = [
    "np.linalg.inv(q) @ v",
    "np.linalg.solve(q, v) + v",
    "np.linalg.cholesky(q @ q.conj().T + np.eye(4))",
    "np.linalg.eigh(q + q.conj().T)[0]",
    "np.linalg.svd(a, full_matrices=False)[1]",
    "np.linalg.det(q[:k, :k])",
    "np.linalg.matrix_rank(q)",
    "np.linalg.norm(a, 2)",
    "np.fft.ifft(np.fft.fft(a) * v)",
    "np.fft.fft(w, 4 * k)",
    "np.fft.fftfreq(k + 3)",
    "np.percentile(np.abs(a), [10, 60], axis=1)",
    "np.union1d(v, w)",
    "np.delete(w, k)",
    "np.gradient(a, axis=0)",
    "np.pad(v, 2, 'mean')",
    "np.sort(a * 1j)",
    "np.put(w, [0, k], 1); w",
    "np.negative.at(w, i); w",
    "np.add.reduceat(w, [0, 3])",
    "w.real.round().argpartition(0)[:0]",
]


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_what_the_table_lacks_runs_on_the_host(dtype, is_symbolic):
    options = {"is_symbolic": is_symbolic, "strict": False, "epsilons": 256}
    found = (disagreement(line, inputs_for(line, np.dtype(dtype)), **options) for line in LINES)
    assert not (problems := list(filter(None, found))), "\n".join(problems)


def noisy(x, rng, n):
    for i in range(n):
        x += rng.normal(size=len(x)) * rng.random()
        print("step", i, x[0] > 0, x[:1].shape)
    rng.shuffle(x)
    own = np.random.default_rng(n)
    return own.integers(0, 10, (n, 2)), own.normal(), own.normal()


def test_draws_and_prints_happen_once_each_and_in_order(capsys):
    jitted, ours, theirs = plait.jit(noisy), np.random.default_rng(1), np.random.default_rng(1)
    x, y = np.zeros(5), np.zeros(5)
    with pytest.warns(plait.FallbackWarning, match="print") as warnings:
        results = [jitted(x, ours, 3), jitted(x, ours, 3)]
    printed = capsys.readouterr().out
    assert len(warnings) == 1
    assert_alike(results, [noisy(y, theirs, 3), noisy(y, theirs, 3)])
    assert_alike(x, y)
    assert printed == capsys.readouterr().out


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_generators_that_the_function_makes_are_its_own():
    def draws(n):
        old, new = np.random.default_rng(0), np.random.default_rng(1)
        total = random.Random(n).random() + np.random.RandomState(n).rand()
        for seed in range(n):
            total += old.random() - 2 * new.random()
            old, new = new, np.random.default_rng(seed)
        return total, old

    jitted = plait.jit(draws)
    for (total, generator), (expected, theirs) in [(jitted(n), draws(n)) for n in (40, 40, 7)]:
        assert (total, generator.random()) == (expected, theirs.random())


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("package", ["numpy", "scipy"])
def test_compiling_takes_no_draw_from_np_random(package):
    draw = np.random.normal if package == "numpy" else pytest.importorskip("scipy.stats").norm.rvs

    def draws(x):
        return x + np.random.ranf() + draw(size=2)

    np.random.seed(0)
    expected = draws(np.zeros(2))
    np.random.seed(0)
    assert_alike(plait.jit(draws)(np.zeros(2)), expected)


@pytest.fixture
def spied(monkeypatch):
    """`scipy.linalg.sinm`, and the list of its arguments so far."""
    linalg, seen = pytest.importorskip("scipy.linalg"), []

    @functools.wraps(real := linalg.sinm)
    def sinm(x):
        seen.append(x.copy())
        return real(x)

    return sinm, seen


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_library_sees_just_the_calls_that_the_plain_function_makes(spied, capsys):
    sinm, seen = spied

    def evolve(x, rng, n):
        for step in range(n):
            print(step)
            x += rng.normal(size=x.shape) + rng.dirichlet([1, 2])
            x[...] = sinm(x)
        return np.unwrap(sinm(x.T))

    outcomes = []
    for function in (evolve, plait.jit(evolve)):
        x, rng = np.eye(2), np.random.default_rng(0)
        result = function(x, rng, 3)
        outcomes.append([result, x, rng.random(), seen[:], capsys.readouterr().out])
        seen.clear()
    assert_alike(*outcomes)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_call_that_is_not_reached_is_not_made_until_it_is(spied):
    sinm, seen = spied
    jitted = plait.jit(lambda x, runs: sinm(x) if runs[0] else x * 2)
    check(jitted, np.eye(2), np.array([False]))
    assert not seen
    check(jitted, np.eye(2), np.array([True]))
    assert all(np.array_equal(x, np.eye(2)) for x in seen)


@pytest.mark.falls_back
def test_python_runs_a_function_whose_effects_may_come_before_an_unforeseen_type():
    def count_and_solve(counts, x):
        counts[0] += 1
        return np.emath.sqrt(x)

    jitted = plait.jit(count_and_solve)
    with pytest.warns(plait.FallbackWarning, match="depends on the data"):
        check(jitted, np.zeros(1), np.ones(2))
    check(jitted, np.zeros(1), -np.ones(2))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_effects_after_an_unforeseen_type_happen_once(capsys):
    def solve_and_count(counts, log, x):
        log.append(1)
        root = np.abs(np.emath.sqrt(x))
        counts += root
        print(counts)

    jitted = plait.jit(solve_and_count)
    for sign in (1, -1, 1):
        check(jitted, np.zeros(2), [], sign * np.ones(2))
        assert capsys.readouterr().out == "[1. 1.]\n" * 2


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_most_of_scipy_is_called_from_compiled_code():
    scipy = pytest.importorskip("scipy")
    from scipy import integrate, interpolate, stats

    def summary(x, y):
        area = integrate.simpson(y, x=x) + interpolate.splev(2.5, interpolate.splrep(x, y))
        return area, stats.skew(y), stats.describe(y).minmax, scipy.fft.dst(y, 4), stats.zscore(y)

    jitted = plait.jit(summary)
    for n in (7, 9, 12):
        check(jitted, np.arange(n, dtype=float), np.arange(n) ** 2.0)


def swing(angle, steps, limit):
    speed = 0.0
    for i in range(steps):
        speed -= 0.001 * angle
        angle += speed
        if angle > limit:
            print(i, np.array([angle, speed]).round(2), np.i0(np.arange(i % 3)))
    return angle


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("control", ["auto", "actors"])
def test_a_loop_that_may_call_python_stays_native(control, capsys):
    jitted = plait.jit(swing, control=control)
    check(jitted, -1.0, 120, 0.99)
    printed = capsys.readouterr().out.splitlines()
    assert printed and printed[: len(printed) // 2] == printed[len(printed) // 2 :]
    before = plait.stats().actor_messages
    check(jitted, -1.0, 10_000, 2.0)
    assert (plait.stats().actor_messages - before < 100) == (control == "auto")


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_an_error_of_a_call_in_a_native_loop_reaches_the_caller():
    def invert(out, x):
        for i in range(len(out)):
            out[i] = np.linalg.tensorinv(x - i, 1)[0, 0]

    out = np.zeros(4)
    with pytest.raises(np.linalg.LinAlgError):
        plait.jit(invert, control="native")(out, np.array([[2.0]]))
    assert out.tolist() == [0.5, 1, 0, 0]


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_python_takes_over_a_loop_that_mostly_calls_it():
    def unwrapped(x, n):
        total = 0.0
        for i in range(n):
            total += np.unwrap(x[i : i + 3])[0]
        return total

    def smooth(x, n):
        for i in range(n):
            x = np.tanh(x) + np.unwrap(x[i : i + 3])[0]
        return x

    for function, stays in ((unwrapped, False), (smooth, True)):
        jitted = plait.jit(function)
        check(jitted, np.linspace(0, 1, 50_000), 120, tolerance=1000)
        before = plait.stats().host_calls
        check(jitted, np.linspace(0, 1, 50_000), 120, tolerance=1000)
        assert plait.stats().host_calls - before == 120 * stays


def test_strict_refuses_a_host_call():
    with pytest.raises(plait.CompileError, match=r"test_hosts.py:\d+.*numpy.linalg.tensorinv"):
        plait.jit(lambda x: np.linalg.tensorinv(x, 1), strict=True)(np.eye(2))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_an_error_of_the_host_reaches_the_caller():
    invert = plait.jit(lambda x: np.linalg.tensorinv(x, 1))
    with pytest.raises(np.linalg.LinAlgError):
        invert(np.zeros((2, 2)))
    assert_alike(invert(np.eye(2)), np.eye(2))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_result_whose_dtype_depends_on_the_data_is_right():
    eigenvalues = plait.jit(lambda x: np.linalg.eigvals(x))
    check(eigenvalues, np.eye(2))
    check(eigenvalues, np.array([[0.0, 1], [-1, 0]]))
    root = plait.jit(lambda x: np.emath.sqrt(x))
    check(root, np.eye(2))
    check(root, np.array([[0.0, 1], [-1, 0]]))


@pytest.mark.parametrize("make", [np.asmatrix, np.ma.masked_invalid, np.rec.array])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.falls_back
def test_a_result_that_behaves_unlike_an_array_is_left_to_python(make):
    with pytest.warns(plait.FallbackWarning, match="is not compiled"):
        check(lambda x: make(x) * make(x), np.arange(4.0).reshape(2, 2))


PARTICULAR = {
    "a position": lambda a: np.partition(a[0], 20)[20],
    "positions in a list": lambda a: np.add.reduceat(a[0], [0, 2, 17]),
    "related lengths": lambda a: np.block([[a[1:, 1:], a[1:, :1]], [a[:1]]]),
    "a regular integer matrix": lambda a: np.linalg.inv(np.diag(a[0] + 1)),
    "ordered numbers": lambda a: np.random.default_rng(0).integers(a[0, 1], a[1, 0]),
}


@pytest.mark.parametrize("need", PARTICULAR)
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_call_with_particular_needs_serves_any_length(need):
    jitted = plait.jit(PARTICULAR[need])
    for n in (24, 27, 30):
        check(jitted, np.arange(n * n).reshape(n, n))
