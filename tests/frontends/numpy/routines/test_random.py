import copy
import random
import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait.frontends.numpy.routines.distributions import METHODS
from plait.runtime.generators import lend
from support.jitting import assert_alike, check
from support.numpy_cases import load


def lines(text):
    return [case.strip() for row in text.strip().splitlines() for case in row.split(" | ")]


SHARED = lines("""
random() | random(3) | standard_normal((2, k)) | standard_normal() | standard_normal(20000)
standard_exponential(2) | normal() | normal(v, 2, (2, 3)) | normal(scale=v) | normal(size=())
exponential(2) | uniform(-1, v) | gamma(v, 2) | triangular(0, 1, 3) | standard_gamma(0.3, 40)
beta(v, 0.7, (9, 3)) | chisquare(3) | f(3, 5) | standard_t(4, k) | standard_cauchy()
lognormal(1, v) | pareto(2) | weibull(v) | power(3) | rayleigh() | dirichlet(v, k)
dirichlet(v / 40, 9) | multivariate_normal(v, np.diag(v)) | binomial([0, 9, 900], v / 3, (50, 3))
geometric(v / 3, (9, 3)) | laplace() | gumbel(1, 2) | logistic(v) | poisson(30.0) | poisson(v)
permutation(k + 5) | permutation(m) | choice(7) | choice(v) | choice(v, (2, 2))
choice(3, 9, p=v / v.sum()) | random(0) | choice([2, 4], p=[0.2, 0.8]) | choice(9, k, replace=False)
choice(20000, 600, False) | shuffle(m) | wald(1, v, (9, 3)) | logseries(v / 2.6, (30, 3))
vonmises(-k, [0, 1e-6, 0.3, 2, 1e7], (9, 5)) | noncentral_chisquare(v, [[0], [1], [40]])
noncentral_f(v, 4, 1) | multinomial(9, v / 4, k) | multinomial(900, [0.4, 0.6], 20)
negative_binomial(v, [[0.3], [0.01], [1]]) | zipf(1 + v / 9, (30, 3))
""")
NEW = SHARED + lines("""
random(3, np.float32) | standard_normal(dtype=np.float32) | standard_exponential(3, method="inv")
multivariate_normal(v, np.diag(v), 2, method="cholesky")
dirichlet([0.01, 0, 0.05, 0, 0], 5) | dirichlet([0, 0])
binomial(100, 0.4, 9) | binomial([3, 9], 0.5) | integers(k) | standard_normal(out=v * 2)
standard_exponential(out=v * 2)
integers(2**63) | integers(-5, 2**40, 3) | integers(0, 3, 9, np.uint8, True) | integers([1, 2], 9)
integers(0, 0, 0) | integers(2, size=9, dtype=bool) | integers(9, dtype=int)
integers(k, [7, 8], dtype=np.int32) | permutation(m, 1) | choice(m, 2, axis=1) | choice(m)
choice(20000, 5, False, shuffle=False)
""")
OLD = SHARED + lines("""
rand() | rand(2, k) | randn() | randn(3) | random_sample() | randint(k) | randint(-3, 900, 4)
randint([1, 2], 9) | randint(0, 5, 7, np.int16) | seed(k) | randn()
""")
IS_NEW_NUMPY = np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0"
IN_PYTHON = ("binomial", "multinomial") if IS_NEW_NUMPY else ()
OLD = [case for case in OLD if not case.startswith(IN_PYTHON)]
PYTHONS = lines("""
random() | uniform(1, k) | gauss(1, 2) | gauss() | normalvariate(0, v[0]) | expovariate(2)
randrange(k) | randrange(-4, 2**40) | randint(1, 6) | getrandbits(7) | getrandbits(50) | choice(v)
choice([(1, 2), (3, 4)]) | choice(range(5)) | shuffle(m[:, 0]) | sample(range(11 * k), 5)
sample([1.5, 2.5, 4.0], 2) | sample(range(85), 6) | sample(range(86), 21) | seed(-k) | random()
seed(2**40) | gauss()
""")
KINDS = {
    "new": (NEW, np.random.default_rng),
    "old": (OLD, np.random.RandomState),
    "python": (PYTHONS, random.Random),
}


def state_of(generator):
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if isinstance(generator, random.Random):
        return generator.getstate()
    return [np.array(part).tolist() for part in generator.get_state()]


def arguments():
    return 2, np.array([0.5, 1.0, 2.5]), np.arange(12).reshape(4, 3)


def test_every_method_has_a_case():
    for kind, cases in ((np.random.Generator, NEW), (np.random.RandomState, OLD)):
        assert set(METHODS[kind]) == {"binomial", "multinomial", *(x.split("(")[0] for x in cases)}


@pytest.mark.parametrize("kind", KINDS)
def test_draws_and_states_are_exact(kind, tmp_path):
    cases, make = KINDS[kind]
    body = "".join(f"        rng.{case},\n" for case in cases)
    text = f"import numpy as np\ndef draws(rng, k, v, m):\n    return (\n{body}m)\n"
    plain = load(text, tmp_path).draws
    jitted = plait.jit(plain, strict=True)
    generators = [make(seed) for seed in range(20)]
    if kind == "new":
        kinds = (np.random.MT19937, np.random.Philox, np.random.SFC64, np.random.PCG64DXSM)
        generators += (np.random.Generator(bits(1)) for bits in kinds)
    for ours in generators:
        theirs = copy.deepcopy(ours)
        pairs = zip(jitted(ours, *arguments()), plain(theirs, *arguments()), strict=True)
        for case, pair in zip([*cases, "m"], pairs, strict=True):
            assert_alike(*pair, where=case)
        assert state_of(ours) == state_of(theirs)
    assert len(jitted._variants) == 1


BAD = {
    "new": lines("""
normal(0, -k) | random(-k) | normal(0, -v) | beta(0, 1) | uniform(k, 0) | uniform(0, k * np.inf)
poisson(-k) | poisson(v * np.nan) | poisson(1e30 * k) | binomial(-k, 0.5) | binomial(3, k)
binomial(3, v) | geometric(0 * k) | logseries(k) | dirichlet(-v) | negative_binomial(k, 1e-30)
negative_binomial(-k, 0.5) | multinomial(k, v) | multinomial(k, v[::-1] / 3 * [1, 1, 0])
zipf(1 / k) | triangular(k, 1, 3) | integers(-k) | integers(5, k)
integers(300 * k, dtype=np.uint8) | choice(-k) | choice(v, p=v) | choice(v, p=-v)
choice(k, 3, False)
"""),
    "old": lines("""
randint(k, k) | seed(-k) | choice(v, p=v) | choice(k, 3, False) | choice(v[:0]) | logseries(k)
negative_binomial(-k, 0.5) | negative_binomial(1, v) | multinomial(k, v[::-1] / 3 * [1, 1, 0])
"""),
    "python": lines("randrange(-k) | sample(range(k), 3) | randint(5, k) | choice(v[:0])"),
}
BAD["old"] = [case for case in BAD["old"] if not case.startswith(IN_PYTHON)]


@pytest.mark.parametrize("kind", KINDS)
def test_errors_are_the_libraries_and_leave_the_same_state(kind, tmp_path):
    body = "".join(f"    if n == {n}:\n        rng.{x}\n" for n, x in enumerate(BAD[kind]))
    text = f"import numpy as np\ndef draws(rng, n, k, v, m):\n    rng.random()\n{body}"
    plain = load(text, tmp_path).draws
    jitted = plait.jit(plain, strict=True, control="native")
    for n, case in enumerate(BAD[kind]):
        ours, theirs = KINDS[kind][1](0), KINDS[kind][1](0)
        with pytest.raises(Exception) as expected:
            plain(theirs, n, *arguments())
        with pytest.raises(expected.type) as actual:
            jitted(ours, n, *arguments())
        assert repr(actual.value) == repr(expected.value), case
        assert state_of(ours) == state_of(theirs), case


def descend(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.normal()
    return descend(rng, depth - 1) - descend(rng, depth - 1)


def own_generators(n):
    old, new = np.random.default_rng(0), np.random.default_rng([1, 2])
    legacy, python = np.random.RandomState(n), random.Random(n)
    total = python.gauss(0, 1) + legacy.randn() + descend(old, 3)
    for seed in range(n):
        total += old.random() - 2 * new.integers(9, dtype=np.int32) + python.random()
        old, new = new, np.random.default_rng(seed << 30)
    return total, old, legacy, python


def global_generators(rng, n):
    np.random.seed(n)
    total = descend(np.random.default_rng(rng), 4)
    for _ in range(n):
        if np.random.rand() < 0.5:
            total += np.random.normal() + random.gauss(0, 1) * random.random() + np.random.ranf()
    return total


@pytest.mark.parametrize(
    "options", [{"control": "actors"}, {"control": "native"}, {"device": "cuda"}]
)
def test_draws_follow_loops_branches_and_recursions(options, request):
    if "device" in options:
        request.getfixturevalue("simulated_gpu")
    jitted = plait.jit(own_generators, strict=True, **options)
    for n in (700, 700, 3):
        (total, *ours), (expected, *theirs) = jitted(n), own_generators(n)
        assert (total, *map(state_of, ours)) == (expected, *map(state_of, theirs))
        assert ours[0].bit_generator.seed_seq.entropy == theirs[0].bit_generator.seed_seq.entropy
    outcomes = []
    for function in (plait.jit(global_generators, strict=True, **options), global_generators):
        random.seed(1)
        total = function(rng := np.random.default_rng(2), 41)
        outcomes.append((total, rng.random(), np.random.randn(), random.gauss(0, 1)))
    assert outcomes[0] == outcomes[1]


def test_a_matrix_that_is_no_covariance_warns_just_when_it_is_met():
    def walk(rng, covariance):
        x = np.zeros(2)
        for _ in range(50):
            x = rng.multivariate_normal(x, covariance)
        return x

    jitted, good = plait.jit(walk, strict=True), np.array([[2.0, 1], [1, 3]])
    with warnings.catch_warnings(action="error"):
        assert_alike(*(f(np.random.default_rng(0), good) for f in (jitted, walk)), 64)
    with pytest.warns(RuntimeWarning, match="positive-semidefinite") as caught:
        jitted(np.random.default_rng(0), -good)
    assert len(caught) == 50


def test_trips_that_have_a_generator_each_share_threads(four_threads):
    def ensemble(out, shared):
        for seed in range(len(out)):
            rng = np.random.default_rng(seed)
            for _ in range(500):
                out[seed] += np.linalg.solve(np.eye(2) + rng.random() / 2, np.ones(2))[0]
        for n in range(len(out)):
            for _ in range(500):
                out[n] += shared.random()

    jitted, ours, theirs = plait.jit(ensemble, strict=True), np.zeros(200), np.zeros(200)
    jitted(ours, np.random.default_rng(0))
    ensemble(theirs[:20], rng := np.random.default_rng(0))
    assert_alike(ours[:20], theirs[:20], 64)
    verdicts = re.findall(r"threads(?: and vectors)?: (\w+)", str(plait.explain(jitted, ours, rng)))
    assert (verdicts[0], verdicts[2]) == ("yes", "no")


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_call_that_has_drawn_is_not_replayed_for_a_large_int():
    def scaled(rng, before, after):
        first = before * 4 + np.random.default_rng(0).random()
        return first, rng.random(), after * 4

    jitted, ours, theirs = plait.jit(scaled), random.Random(0), random.Random(0)
    assert jitted(ours, 2**62, 1) == scaled(theirs, 2**62, 1)
    with pytest.raises(OverflowError):
        jitted(ours, 1, 2**62)
    theirs.random()
    assert ours.getstate() == theirs.getstate()


def test_a_list_is_shuffled_in_place():
    def tour(cities, n):
        own, order = random.Random(n), list(range(n))
        own.shuffle(order)
        own.shuffle(cities)
        i, j = own.sample(range(n), 2)
        return order, i, j

    check(tour, [1.0, 2.0, 3.0, 4.0], 30, strict=True)


def test_a_generator_with_no_seed_differs_in_each_call():
    jitted = plait.jit(
        lambda: (np.random.default_rng().random(), random.Random().random()), strict=True
    )
    assert len({*jitted(), *jitted()}) == 4


def test_a_generator_that_a_gpus_result_chose_keeps_its_state(simulated_gpu):
    def chosen(x):
        rng = np.random.default_rng(1) if (x * 2).sum() > 0 else np.random.default_rng(2)
        first = x + rng.random()
        rng = rng if first.sum() > 0 else np.random.default_rng(3)
        return first, rng.random(), rng.random()

    check(chosen, np.ones(9), strict=True, device="cuda")


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_python_draws_between_the_native_draws():
    def mixed(rng, same):
        own = np.random.default_rng(3)
        first = rng.random(), own.random(), random.gauss(0, 1)
        second = same.hypergeometric(5, 5, 3), own.hypergeometric(5, 5, 3), random.betavariate(1, 2)
        return first, second, same.random(), own.random(), random.gauss(0, 1)

    outcomes = []
    for function in (plait.jit(mixed), mixed):
        random.seed(0)
        bits = np.random.PCG64(0)
        outcomes.append(function(np.random.Generator(bits), np.random.Generator(bits)))
    assert_alike(*outcomes)


def test_threads_that_share_generators_lose_and_repeat_no_draw():
    def fill(first, second, out):
        for i in range(len(out)):
            out[i] = first.random() + 0 * second.random()

    jitted, rngs = plait.jit(fill, strict=True), [np.random.default_rng(n) for n in range(2)]
    jitted(*copy.deepcopy(rngs), np.empty(20_000))
    jobs = [(jitted, rngs), (jitted, rngs[::-1]), (fill, rngs)] * 2
    threads = [threading.Thread(target=f, args=(*x, np.empty(20_000))) for f, x in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for seed, rng in enumerate(rngs):
        assert rng.random() == np.random.default_rng(seed).random(120_001)[-1]


@pytest.mark.parametrize("control", ["native", "actors"])
def test_a_python_thread_that_shares_a_random_loses_and_repeats_no_draw(control):
    def fill(rng, out):
        for i in range(len(out)):
            out[i] = rng.random()

    def plainly():
        while not is_over:
            theirs.append(rng.random())

    jitted, rng = plait.jit(fill, strict=True, control=control), random.Random(0)
    ours, theirs, is_over = np.empty((4, 200_000 if control == "native" else 50_000)), [], False
    jitted(random.Random(), ours[0])
    (thread := threading.Thread(target=plainly)).start()
    try:
        for row in ours:
            jitted(rng, row)
    finally:
        is_over = True
        thread.join()
    drawn, alone = np.sort([*ours.flat, *theirs]), random.Random(0)
    assert np.array_equal(drawn, np.sort([alone.random() for _ in drawn]))
    assert rng.getstate() == alone.getstate()


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    "fill",
    [
        lambda rng, x: rng.random(out=x),
        lambda rng, x: rng.random(out=x[::2] if x[0] == 0 else x[:3]),
        lambda rng, x: rng.standard_gamma(2.0, None, np.float64, x),
        lambda rng, x: np.dot(np.eye(6), x + 1, out=x),
    ],
)
def test_an_out_must_be_contiguous_where_numpy_says_so(fill):
    jitted = plait.jit(fill)
    assert_alike(*(f(np.random.default_rng(0), np.ones(6)) for f in (jitted, fill)))
    for out in np.zeros(12)[::2], np.zeros(6, ">f8"):
        with pytest.raises(ValueError, match="output array"):
            jitted(np.random.default_rng(0), out)


def test_the_end_of_a_call_keeps_what_python_did_to_the_spare_normal_number():
    ours, theirs = random.Random(0), random.Random(0)
    for change in [random.Random.gauss] * 3 + [lambda rng, *_: rng.seed(1)]:
        table = lend(ours)
        change(ours, 0, 1)  # as another thread may
        del table
        change(theirs, 0, 1)
        assert ours.getstate() == theirs.getstate()


def test_a_gradient_passes_through_a_shift_and_a_scale():
    def loss(x, rng):
        return rng.normal(x[0], x[1], 5).sum()

    found = plait.grad(loss)(np.array([1.0, 2.0]), np.random.default_rng(0))
    assert_alike(found, np.array([5, np.random.default_rng(0).normal(size=5).sum()]), 4)
    with pytest.raises(plait.CompileError, match=r"test_random.py:\d+.*random_beta"):
        plait.grad(lambda x, rng: rng.beta(x[0], 1))(np.ones(1), np.random.default_rng(0))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_a_call_into_python_finds_the_generator_unlocked(monkeypatch):
    def fill(rng, x):
        rng.standard_gamma(2.0, None, np.float64, x)  # it is lent, and then draws in Python
        print(end="")

    def note(text):
        with ThreadPoolExecutor(1) as pool:
            free.append(pool.submit(lambda: lock.acquire(False) and not lock.release()).result())

    rng, free = np.random.default_rng(0), []
    lock = rng.bit_generator.lock
    monkeypatch.setattr("sys.stdout.write", note)
    plait.jit(fill)(rng, np.ones(3))
    assert free and all(free)
