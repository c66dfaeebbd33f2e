"""Many threads at once, and none at all."""

import threading
import warnings

import pytest

from plait.frontends.quiet import no_warnings


@pytest.mark.parametrize("workers", ["0", "2"])
def test_eight_threads_share_a_model_and_a_function_from_their_first_calls(serve, workers):
    script = """
        from plait.kernelbuild.pool import Policy
        Policy.default = lambda: Policy(int(os.environ["PLAIT_BUILD_WORKERS"]), 1e-6)
        sys.setswitchinterval(1e-4)
        model, jitted = plait.load(path), plait.jit(settle)
        def work(number):
            for step in range(number, number + 40):
                size = 2 + step**3 % 3001
                check_model(model, size, broadcast=step % 3 == 0)
                check_function(jitted, size, (np.float32, np.float64)[step % 2])
        in_threads(*(lambda n=n: work(n) for n in range(8)))
        print(len(model._dispatcher.runners), plait.stats().live_bytes)
    """
    assert serve(script, PLAIT_BUILD_WORKERS=workers) == "2 0"


def test_eight_threads_each_make_the_first_use_of_the_package(serve):
    serve("""
        sys.setswitchinterval(1e-4)
        x = np.arange(4.0)
        def squares(x):
            return (x * x).sum()
        def expect(actual, expected):
            assert np.array_equal(actual, expected)
        in_threads(
            lambda: check_model(plait.load(path)),
            lambda: check_model(plait.load(path), broadcast=True),
            lambda: check_function(plait.jit(settle)),
            lambda: expect(plait.grad(squares)(x), 2 * x),
            lambda: expect((plait.tensor(x) + 1).numpy(), x + 1),
            lambda: expect(len(plait.explain(plait.jit(squares), x).kernels), 1),
            lambda: plait.set_threads(3),
            lambda: plait.stats(),
        )
    """)


def test_silencing_one_thread_hides_no_other_threads_warnings():
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        with no_warnings():
            warnings.warn("its own", stacklevel=1)
            thread = threading.Thread(target=warnings.warn, args=["another's"])
            thread.start()
            thread.join()
        assert warnings.filters == filters
    assert {str(w.message) for w in seen} == {"another's"}


def test_an_idle_process_wakes_no_thread(serve):
    """A thread that spins is running, and one that polls keeps giving up its core."""
    serve("""
        check_everything(path)
        plait.load(path).repeat(2, feed=[inputs(5000)] * 2)
        def others():
            tasks = [t for t in Path("/proc/self/task").iterdir() if t.name != str(os.getpid())]
            lines = [line for t in tasks for line in (t / "status").read_text().splitlines()]
            return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]
        assert len(others()) >= 4 * 3
        before = None
        while before != (before := others()) or any("running" in line for line in before):
            time.sleep(1.1)
    """)


@pytest.mark.parametrize(("quotas", "cores"), [([1, 7], 64), ([], 1)])
def test_a_process_with_one_cores_worth_starts_no_workers(serve, quotas, cores):
    script = f"""
        from plait.runtime import threads
        threads.cgroup_quotas = lambda root: iter({quotas})
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
        check_model(plait.load(path), 20_000)
        print(*(name.read_text() for name in Path("/proc/self/task").glob("*/comm")))
    """
    unset = dict.fromkeys(["PLAIT_THREADS", "OMP_NUM_THREADS", "PLAIT_BUILD_WORKERS"], "")
    assert "plait-worker" not in serve(script, **unset)
