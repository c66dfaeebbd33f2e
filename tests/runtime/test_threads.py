"""The pool, its parallel loop, and its life in a process."""

import ctypes.util
import itertools
import os
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from plait import runtime
from plait.options import Options
from plait.runtime.threads import cgroup_quotas
from support.hand_plans import HEAVY, PlanBuilder, two_steps

PATIENCE = 20  # seconds; reached only if the runtime is broken

PRELUDE = """
import os, signal, threading, time
from pathlib import Path
import numpy as np
from plait import runtime
from support.hand_plans import HEAVY, PlanBuilder, two_steps

def workers():
    tasks = Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "plait-worker\\n"]
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run_python(code, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_THREADS")}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def output_of(code, **variables):
    result = run_python(code, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("tasks", [1, 2, 3, 5, 64, 1001, 2**30 + 1, 2**63 - 1])
def test_every_task_runs_once_in_a_few_chunks(tasks):
    chunks = []
    builder = PlanBuilder()
    builder.actor(builder.call(lambda *args: chunks.append(args[3:]), tasks=tasks, cost=HEAVY))
    builder.executable().run([np.arange(1)])
    chunks.sort()
    assert (chunks[0][0], chunks[-1][1]) == (0, tasks)
    assert all(begin < end for begin, end in chunks)
    assert all(left[1] == right[0] for left, right in itertools.pairwise(chunks))
    assert len(chunks) <= 4 * 7


def test_each_thread_starts_on_the_same_share_with_its_own_scratch():
    barrier = threading.Barrier(4, timeout=PATIENCE)
    starts = {}

    def kernel(context, buffers, scalars, begin, end):
        if threading.get_ident() not in starts:
            starts[threading.get_ident()] = (begin, context.scratch)
            barrier.wait()

    builder = PlanBuilder()
    builder.actor(builder.call(kernel, tasks=400, cost=HEAVY, scratch=10_000))
    executable = builder.executable()
    shares = []
    for _ in range(10):
        starts.clear()
        executable.run([np.arange(1)])
        shares.append({thread: begin for thread, (begin, _) in starts.items()})
        assert min(np.diff(sorted(scratch for _, scratch in starts.values()))) >= 10_000
    assert sorted(shares[0].values()) == [0, 100, 200, 300]
    assert shares[0][threading.get_ident()] == 0
    assert shares == [shares[0]] * 10


def test_the_share_of_a_stalled_thread_is_stolen():
    rest_done = threading.Event()
    finished, waits = [], []

    def kernel(context, buffers, scalars, begin, end):
        finished.append(end - begin)
        if sum(finished) == 400:
            rest_done.set()
        if begin == 0:
            waits.append(rest_done.wait(PATIENCE))

    builder = PlanBuilder()
    builder.actor(builder.call(kernel, tasks=400, cost=HEAVY))
    builder.executable().run([np.arange(1)])
    assert waits == [True]


@pytest.mark.parametrize("cap", [1, 2, 3])
def test_a_call_honours_its_cap_on_threads(cap):
    running, counts = set(), []

    def kernel(*_):
        running.add(threading.get_ident())
        time.sleep(0.0005)
        counts.append(len(running))
        running.remove(threading.get_ident())

    builder = PlanBuilder()
    for tasks in (1, 1, 1, 1, 64, 64):
        builder.actor(builder.call(kernel, tasks=tasks, cost=HEAVY))
    builder.executable(cap).run([np.arange(1)])
    assert max(counts) <= cap


def test_concurrent_calls_get_serial_results_while_the_pool_is_resized():
    executable = two_steps(HEAVY).executable()

    def calls(seed):
        for n in np.random.default_rng(seed).integers(0, 5000, 200):
            x = np.arange(n) + seed
            np.testing.assert_array_equal(executable.run([x])[0], 13 * x + 5)
            if n % 40 == 0:
                runtime.set_threads(1 + seed * 3)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(calls, range(8)))


@on_linux
def test_the_pool_is_lazy_resizes_and_sleeps_when_idle():
    code = """
        runtime.set_threads(3)
        two_steps().executable().run([np.arange(100)])
        print(len(workers()))
        executable = two_steps(HEAVY).executable()
        for count in (3, 5):
            runtime.set_threads(count)
            executable.run([np.arange(100)])
            time.sleep(0.1)
            print(len(workers()))
        def states():
            return {(task / "stat").read_text().split()[2] for task in workers()}
        while states() != {"S"}:
            time.sleep(0.01)
    """
    assert output_of(code).split() == ["0", "2", "4"]


@on_linux
def test_a_child_of_fork_gets_its_own_pool_even_in_mid_call():
    code = """
        executable, x = two_steps(HEAVY).executable(), np.arange(1000)
        def forever():
            while True:
                executable.run([x])
        threading.Thread(target=forever, daemon=True).start()
        for _ in range(10):
            time.sleep(0.002)
            if os.fork() == 0:
                right = (executable.run([x])[0] == 13 * x + 5).all() and len(workers()) == 2
                os._exit(0 if right else 1)
            print(os.wait()[1], end="", flush=True)
    """
    assert output_of(code, PLAIT_THREADS="3") == "0" * 10


def test_the_process_exits_cleanly_with_calls_in_flight():
    code = """
        executable, x = two_steps(HEAVY).executable(), np.arange(100_000)
        def forever(run=executable.run, inputs=(x,)):
            while True:
                run(inputs)
        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.05)
    """
    result = run_python(code, PLAIT_THREADS="4")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("threads", [1, 4])
def test_a_timeout_stops_one_long_launch(threads):
    done = []

    def work(_, __, ___, begin, end):
        done.append(end - begin)
        threading.Event().wait(0.001)

    builder = PlanBuilder()
    builder.actor(builder.call(work, tasks=10**6, cost=10**15))
    options = Options(threads=threads, timeout=0.05)
    with pytest.raises(TimeoutError):
        runtime.Executable(builder.plan(), builder.entries, builder, options).run([np.arange(1)])
    assert sum(done) < 10**6


def test_ctrl_c_stops_a_long_call():
    code = """
        builder = PlanBuilder()
        builder.actor(*[builder.mix(builder.x, builder.x, builder.slot(), cost=HEAVY)] * 50_000)
        executable, x = builder.executable(), np.arange(2_000_000)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            executable.run([x])
        except KeyboardInterrupt:
            print(runtime.counters().kernel_launches < 50_000, runtime.counters().live_bytes)
        print(executable.run([x[:0]]))
    """
    assert output_of(code) == "True 0\n[]"


@pytest.mark.parametrize(
    ("variables", "count"),
    [({"PLAIT_THREADS": "3", "OMP_NUM_THREADS": "5"}, "3"), ({"OMP_NUM_THREADS": "5,2"}, "5")],
)
def test_the_environment_sets_the_default_count(variables, count):
    assert output_of("print(runtime.thread_count())", **variables) == count


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
@pytest.mark.skipif(not ctypes.util.find_library("gomp"), reason="needs GCC's OpenMP runtime")
@pytest.mark.parametrize("given", [1, 2])
def test_the_pool_has_the_cores_of_the_process_when_openmp_binds_the_caller(given):
    code = f"""
        import ctypes
        cores = set(sorted(os.sched_getaffinity(0))[-{given}:])
        os.sched_setaffinity(0, cores)
        ctypes.CDLL("libgomp.so.1")
        print(len(os.sched_getaffinity(0)), runtime.thread_count())
        runtime.set_threads(3)
        builder = PlanBuilder()
        builder.actor(builder.mix(builder.x, builder.x, builder.slot(), cost=HEAVY))
        builder.executable().run([np.arange(1000)])
        print([os.sched_getaffinity(int(task.name)) == cores for task in workers()])
    """
    count = min([given, *cgroup_quotas(Path("/"))])
    assert output_of(code, OMP_PROC_BIND="true") == f"1 {count}\n[True, True]"


@on_linux
def test_affinity_sets_the_default_count():
    code = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(runtime.thread_count())
    """
    assert output_of(code, OMP_NUM_THREADS="junk") == "1"


@pytest.mark.parametrize("text", ["0", "two"])
def test_a_bad_count_in_the_environment_is_named(text):
    result = run_python("runtime.thread_count()", PLAIT_THREADS=text)
    assert f"PLAIT_THREADS must be a whole number from 1 to 512, not '{text}'" in result.stderr


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**30, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_a_bad_count_is_refused(count, error):
    with pytest.raises(error, match="thread count"):
        runtime.set_threads(count)


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ("0::/outside", {"cpu.max": "50000 100000"}, [1]),
        ("2:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "400", "cpu/cpu.cfs_period_us": "100"}, [4]),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_cgroup_quotas_are_read_up_the_hierarchy(tmp_path, membership, files, quotas):
    files = {Path("sys/fs/cgroup", name): text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": f"3:memory:/\n{membership}", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path)) == quotas
