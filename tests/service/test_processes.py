"""Forks and exits, whatever other threads are doing."""

import pytest

COMPILING = """
    import itertools
    sizes = itertools.count(1)
    def compile_more():
        size = next(sizes)
        check_model(plait.load(path, dims={"batch": size}, cache=False), size)
        check_function(plait.jit(settle, cache=False), size)
"""


def test_a_fork_while_other_threads_call(serve):
    serve("""
        model, jitted = plait.load(path), plait.jit(settle, control="actors")
        given, x = inputs(5000), np.ones(1 << 20, np.float32)
        latest = plait.tensor(x)
        def issue():
            global latest
            latest = plait.tensor(x) + 1
        calls = [
            lambda: check_model(model, 5000),
            lambda: check_function(jitted, 50_000),
            lambda: model.repeat(3, feed=[given] * 3),
        ]
        for has_run in list(map(for_ever, [*calls, issue])):
            has_run.wait()
        for _ in range(10):
            in_child(lambda: [latest.numpy(), *(call() for call in calls)])
    """)


def test_a_fork_while_another_thread_imports_the_compiler(serve):
    serve("""
        has_begun, package = threading.Event(), os.path.dirname(plait.__file__)
        def stall_once(event, arguments):
            if event == "exec" and arguments[0].co_filename.startswith(package):
                if not has_begun.is_set():
                    has_begun.set()
                    time.sleep(0.2)
        sys.addaudithook(stall_once)
        for task in (
            lambda: check_model(plait.load(path, cache=False)),
            lambda: check_function(plait.jit(settle, cache=False)),
        ):
            has_begun.clear()
            in_threads(task, lambda: (has_begun.wait(), in_child(task)))
    """)


def test_a_fork_while_another_thread_is_in_llvm(serve):
    serve(f"""{COMPILING}
    for_ever(compile_more)
    for _ in range(2):
        wait_until(lambda: is_anyone_in("_lib_fn_wrapper.__call__"))
        in_child(check_everything, path)
    """)


def test_a_fork_does_not_wait_for_the_users_code_in_a_compilation(serve):
    serve("""
        import logging
        has_begun, may_end, jitted = threading.Event(), threading.Event(), plait.jit(settle)
        def stall_once(record):
            if not has_begun.is_set():
                has_begun.set()
                may_end.wait()
        logging.getLogger("plait.jit").setLevel(logging.DEBUG)
        logging.getLogger("plait.jit").addFilter(stall_once)
        def call():
            check_function(jitted)
        in_threads(call, lambda: (has_begun.wait(), in_child(call), may_end.set()))
    """)


def test_a_fork_while_another_thread_computes_a_cached_property(serve):
    serve("""
        from plait.runtime import executable
        model, as_flow = plait.load(path), executable.as_flow
        has_begun, may_end = threading.Event(), threading.Event()
        def slowly(plan):
            executable.as_flow = as_flow
            has_begun.set()
            may_end.wait()
            return as_flow(plan)
        executable.as_flow = slowly
        def repeat():
            model.repeat(2, inputs(3))
        in_threads(repeat, lambda: (has_begun.wait(), in_child(repeat), may_end.set()))
    """)


def test_a_child_that_lives_on_does_not_hold_up_the_start_of_a_build_worker(serve):
    serve("""
        import subprocess
        from plait.devices.cpu.device import CpuDevice
        from plait.kernelbuild.process import WorkerProcess
        is_starting, has_started = threading.Event(), threading.Event()
        fork_exec = subprocess._fork_exec
        def slowly(*arguments):
            is_starting.set()
            time.sleep(0.2)
            return fork_exec(*arguments)
        subprocess._fork_exec = slowly
        def start():
            worker = WorkerProcess(CpuDevice().toolchain)
            has_started.set()
            worker.kill()
            worker.reap()
        def fork():
            near, far = os.pipe()
            is_starting.wait()
            if (child := os.fork()) == 0:
                os.close(far)
                os._exit(len(os.read(near, 1)))
            has_started.wait()
            os.close(far)
            os.waitpid(child, 0)
        in_threads(start, fork)
    """)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_takes_models_and_jitted_functions(serve, method):
    serve(f"""
        import multiprocessing
        if __name__ == "__main__":
            model, jitted = plait.load(path), plait.jit(settle)
            check_model(model, 20_000)
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.starmap(check_model, [(model, 20_000), (model, 5, True)])
                pool.starmap(check_function, [(jitted, 5), (jitted, 7, np.float32)])
                pool.close()
                pool.join()
    """)


def test_an_exit_while_daemon_threads_call(serve):
    serve("""
        import itertools
        warnings.simplefilter("ignore", plait.FallbackWarning)
        def endless(x):
            while x[0] > 0:
                x = x * 1
            return x
        def through_python(x):
            while x[0, 0] > 0:
                x = np.linalg.tensorinv(x, 1)
            return x
        model, given, x = plait.load(path), inputs(500), np.ones(1 << 20, np.float32)
        native, actors = (plait.jit(endless, control=c) for c in ("native", "actors"))
        host, limited = plait.jit(through_python), plait.load(path, memory_limit=1)
        native(-x[:9]), actors(-x[:9]), host(-np.eye(2))
        def refused():
            try:
                limited(given)
            except MemoryError:
                pass
        for_ever(lambda: native(x[:9]))
        for_ever(lambda: actors(x[:9]))
        for_ever(lambda: host(np.eye(2)))
        for_ever(lambda: model.repeat(1 << 60, given))
        for_ever(lambda: model.repeat(1 << 60, feed=itertools.repeat(given)))
        for task in (lambda: model(given), lambda: (plait.tensor(x) + 1).numpy(), refused):
            for_ever(task).wait()
    """)


def test_an_exit_while_daemon_threads_run_python_beneath_the_core(serve):
    serve("""
        import logging
        from plait.runtime import failures
        arrivals = threading.Semaphore(0)
        def stall(*_):
            arrivals.release()
            while True:
                time.sleep(0.0001)
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)  # in mid-shutdown, so that each thread asks for the GIL
        slow, limited = Slow(), plait.load(path, memory_limit=1)
        failures.error_for = stall
        logging.getLogger("plait.jit").setLevel(logging.DEBUG)
        logging.getLogger("plait.jit").addFilter(stall)
        for task in (
            lambda: limited(inputs(3)),
            lambda: limited.repeat(2, inputs(3)),
            lambda: check_function(plait.jit(settle)),
            lambda: plait.tensor(np.ones(3)) + 1,
        ):
            for_ever(task)
            arrivals.acquire()
        sys.modules["slow"] = slow
        del slow
    """)


def test_an_exit_while_a_daemon_thread_is_in_llvm(serve):
    serve("""
        from plait.devices.cpu.device import CpuDevice
        routine = "define i32 @f%d(i32 %%a) {\\n%%b = udiv i32 %%a, 7\\nret i32 %%b\\n}\\n"
        for_ever(lambda: CpuDevice().toolchain.build("".join(routine % n for n in range(2000))))
        wait_until(lambda: is_anyone_in("emit_object"))
    """)


def test_an_exit_while_build_workers_run_leaves_none(serve):
    serve(f"""{COMPILING}
    from plait.kernelbuild.pool import Policy
    Policy.default = lambda: Policy(2, seconds_per_worker=1e-6)
    for_ever(compile_more)
    wait_until(lambda: is_anyone_in("Pool.drain"))
    """)


def test_threads_go_on_serving_after_the_main_one_has_returned(serve):
    output = serve("""
        def late():
            threading.main_thread().join()
            check_everything(path)
            plait.load(path).repeat(2, feed=[inputs(3)] * 2)
            print("served")
        threading.Thread(target=late).start()
    """)
    assert output == "served"


def test_an_exit_handler_can_wait_for_a_thread_that_compiles(serve):
    output = serve("""
        import atexit
        may_start, has_ended = threading.Event(), threading.Event()
        atexit.register(lambda: (may_start.set(), print(has_ended.wait())))
        model = plait.load(path)
        def late():
            may_start.wait()
            check_model(model, broadcast=True)
            has_ended.set()
        threading.Thread(target=late, daemon=True).start()
    """)
    assert output == "True"
