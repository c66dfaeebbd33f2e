"""A process that serves for long does not grow.

Plait's own counters must be exact. Resident memory is compared with what a leak would have added.
"""

import pytest


def test_memory_is_flat_over_100_000_calls_with_varying_shapes(serve):
    serve("""
        forgo_huge_pages()
        model, given, x = plait.load(path), inputs(400), np.arange(3000.0) % 9
        native, actors = (plait.jit(settle, control=c) for c in ("native", "actors"))
        def call(rounds, seed):
            for n in np.random.default_rng(seed).integers(2, 400, rounds).tolist():
                model(x=given["x"][:n], shift=given["shift"][:n])
                native(x[: 7 * n], 3)
                actors(x[: 5 * n], 3)
                try:
                    model(x=given["x"][:n], shift=given["x"][:n]) if n < 6 else None
                except plait.InputError:
                    pass
            gc.collect()
            counts = plait.stats().graphs_compiled, plait.stats().live_bytes
            return resident_bytes(), sys.getallocatedblocks(), *counts
        before, after = call(3000, 0), call(34_000, 1)
        assert after[2:] == (before[2], 0)
        assert after[1] - before[1] < 1000, (before, after)
        assert after[0] - before[0] < 100_000 * 32, (before, after)
    """)


@pytest.mark.parametrize(
    "task",
    [
        "check_model(plait.load(path))",
        "check_model(plait.load(saved))",
        "check_model(plait.load(path, cache=False))",
        "check_function(plait.jit(settle))",
    ],
)
def test_memory_is_flat_over_loading_and_dropping_200_times(serve, task):
    script = f"""
        forgo_huge_pages()
        plait.load(path).save(saved := path.with_suffix(".plait"))
        def cycle(count):
            for n in range(count):
                {task}
                gc.collect()
            maps = Path("/proc/self/maps").read_text().splitlines()
            code = [line for line in maps if line.split()[1:5:3] == ["r-xp", "0"]]
            return resident_bytes(), len(code), len(os.listdir("/proc/self/fd"))
        cycle(1)
        gc.freeze()
        before, after = cycle(48), cycle(208)
        assert after[1:] == before[1:], (before, after)
        assert after[0] - before[0] < 208 * 4096, (before, after)
    """
    serve(script, PLAIT_VERIFY="0")


def test_optimising_in_this_process_leaves_no_passes_behind(serve):
    serve("""
        forgo_huge_pages()
        from plait.devices.cpu.host import detect_host
        from plait.devices.cpu.toolchain import OPTIMIZE_FULLY, LlvmToolchain
        toolchain = LlvmToolchain(detect_host())
        def build(count):
            for _ in range(count):
                toolchain.build(OPTIMIZE_FULLY + "\\ndefine void @f() {ret void}")
            return resident_bytes()
        before, after = build(20), build(100)
        assert after - before < 100 * 8192, (before, after)
    """)


def test_memory_falls_again_after_one_huge_request(serve):
    serve("""
        def pile_up(x, count):
            rows = []
            for n in range(count):
                rows.append(x + n)
            return rows[count // 2].sum()
        def descend(x, depth):
            return x[0] if depth == 0 else (descend(x, depth - 1) * 3 + depth) % 1000
        def widen(x, length):
            x = np.arange(length) * x[0]
            while x[-1] > length / 16:
                x = (x + x[::-1]) / 4
            return x[0]
        HUGE = 256 << 20
        model, x = plait.load(path), np.ones(512)
        def run_model(rows):
            model({name: np.ones((rows, a.shape[1]), a.dtype) for name, a in inputs(1).items()})
        requests = [("model", run_model, HUGE // 128)]
        for control in ("native", "actors"):
            sizes = {pile_up: HUGE // x.nbytes, descend: 500_000, widen: HUGE // 16}
            for function, size in sizes.items():
                jitted = plait.jit(function, control=control, max_depth=10**6)
                requests.append((control, lambda n, jitted=jitted: jitted(x, n), size))
        for name, request, size in requests:
            plait.release_memory()
            for usual in range(3, 50):
                request(usual)
            before = resident_bytes()
            request(size)
            assert resident_bytes() - before < HUGE // 4, (name, size, resident_bytes() - before)
            plait.release_memory()
            assert resident_bytes() - before < HUGE // 32, (name, size, resident_bytes() - before)
    """)


def test_a_failed_allocation_raises_and_the_next_call_works(serve):
    serve("""
        import resource
        def outer(x):
            return x[:, None] * x
        def double(x, count):
            while len(x) < count:
                x = np.concatenate([x, x])
            return x.sum()
        def pile_up(x, count):
            rows = []
            for n in range(count):
                rows.append(x + n)
            return rows[count // 2].sum()
        model, x, product = plait.load(path), np.ones(256), plait.jit(outer)
        requests = [
            lambda n: product(np.ones(min(n, 1 << 20))),
            lambda n: model.repeat(n, inputs(3), collect=["y"])["y"],
        ]
        for control in ("native", "actors"):
            for function in (double, pile_up):
                requests.append(lambda n, f=plait.jit(function, control=control): f(x, n))
        check_model(model, 20_000)
        expected = [(request(600), request(700))[1].sum() for request in requests]
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (128 << 20), resource.RLIM_INFINITY))
        compiled = plait.stats().graphs_compiled
        for request, result in zip(requests, expected):
            try:
                request(1 << 30)
            except MemoryError as error:
                assert isinstance(error, plait.RunError) and "could not allocate" in str(error)
            else:
                raise AssertionError("it fitted")
            assert plait.stats().live_bytes == 0
            assert request(700).sum() == result
        assert plait.stats().graphs_compiled == compiled, "the compiler was under the cap too"
    """)


def test_the_stack_of_a_recursion_takes_addresses_as_it_deepens(serve):
    serve("""
        import resource
        def chain(n):
            return n if n == 0 else n % (chain(n - 1) + 2)
        def addresses():
            return int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        jitted, before = plait.jit(chain, control="native", max_depth=10**9), addresses()
        assert [jitted(n) for n in (20, 30)] == [chain(20), chain(30)]
        assert addresses() - before < 512 << 20
        expected = 0
        for n in range(1, 1_000_001):
            expected = n % (expected + 2)
        resource.setrlimit(resource.RLIMIT_AS, (addresses() + (256 << 20), resource.RLIM_INFINITY))
        try:
            jitted(10**8)
        except MemoryError as error:
            assert "could not allocate 67,108,864 bytes" in str(error), error
        else:
            raise AssertionError("it fitted")
        assert jitted(1_000_000) == expected
    """)
