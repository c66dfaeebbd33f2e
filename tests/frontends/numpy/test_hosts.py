import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait.frontends.numpy import probing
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
@pytest.mark.parametrize("package", ["numpy", pytest.param("scipy", marks=pytest.mark.falls_back)])
def test_compiling_takes_no_draw_from_np_random(package):
    draw = np.random.normal if package == "numpy" else pytest.importorskip("scipy.stats").norm.rvs

    def draws(x):
        return x + np.random.ranf() + draw(size=2)

    np.random.seed(0)
    expected = draws(np.zeros(2))
    np.random.seed(0)
    assert_alike(plait.jit(draws)(np.zeros(2)), expected)


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("name", ["numpy.linalg.cond", "scipy.linalg.sinm"])
def test_compiling_undoes_no_draw_of_another_thread(name, monkeypatch):
    package, _, name = name.rpartition(".")
    function, drawn = getattr(pytest.importorskip(package), name), []

    def beside_a_draw(*args, attempt=probing._try):
        drawn.append(other.submit(np.random.random).result())
        return attempt(*args)

    monkeypatch.setattr(probing, "_try", beside_a_draw)
    with ThreadPoolExecutor(1) as other:
        other.submit(np.random.seed, 0).result()
        jitted = plait.jit(lambda x, runs: function(x) if runs[0] else x)
        jitted(np.eye(2), np.zeros(1, bool))
    drawn.append(np.random.random())
    assert len(drawn) > 1 and drawn == list(np.random.RandomState(0).random(len(drawn)))


def test_strict_refuses_a_host_call():
    with pytest.raises(plait.CompileError, match=r"test_hosts.py:\d+.*numpy.linalg.tensorinv"):
        plait.jit(lambda x: np.linalg.tensorinv(x, 1), strict=True)(np.eye(2))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_an_error_of_the_host_reaches_the_caller():
    invert = plait.jit(lambda x: np.linalg.tensorinv(x, 1))
    with pytest.raises(np.linalg.LinAlgError):
        invert(np.zeros((2, 2)))
    assert_alike(invert(np.eye(2)), np.eye(2))


@pytest.mark.falls_back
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
def test_samples_are_found_for_a_call_with_particular_needs(need):
    jitted = plait.jit(PARTICULAR[need])
    for n in (24, 27, 30):
        check(jitted, np.arange(n * n).reshape(n, n))
