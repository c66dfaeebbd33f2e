"""Compiled programs on actors: their memory and their limits."""

import gc
import signal
import threading

import numpy as np
import pytest

import plait
from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.loader import load
from plait.ir.compound import INTEGER
from plait.ir.sizes import symbol
from plait.ir.types import DType, TensorType
from plait.ops.effects import HostCall
from plait.ops.hosts import host_functions
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.options import Options
from plait.runtime import flow
from support.scripts import Function, program

VECTOR = TensorType(DType.INT64, (symbol("n"),))


@pytest.fixture(autouse=True)
def four_threads(four_threads):
    gc.collect()  # or the outputs of earlier tests might be freed during this one


def on_actors(body, *types, functions=(), has_effects=False, **options):
    module = program(body, *types, functions=functions, has_effects=has_effects)
    settings = Options(control="actors", **options)
    return load(compile_module(module, CpuDevice(), settings), settings, host_functions(module))


def call(executable, *inputs):
    return [result.tolist() for result in executable.run(list(map(np.array, inputs)))]


@Function()
def depth(s, n):
    return s.choose(n > 0, lambda s: [n], lambda s: [s.call(depth, n - 1)[0] + 1])


@Function()
def countdown(s, n):
    return s.choose(n > 0, lambda s: [n], lambda s: s.call(countdown, n - 1))


@Function()
def fibonacci(s, n):
    def both(s):
        return [s.call(fibonacci, n - 1)[0] + s.call(fibonacci, n - 2)[0]]

    return s.choose(n > 1, lambda s: [n], both)


def calling(function, **options):
    return on_actors(lambda s, n: s.call(function, n), INTEGER, functions=[function], **options)


def summing(**options):
    return on_actors(lambda s, n: s.count(0, n, lambda s, i, x: [x + i], 0), INTEGER, **options)


def test_messages_grow_with_the_trip_count():
    executable, counts = summing(), []
    for trips in (10, 20, 30):
        before = plait.stats().actor_messages
        assert call(executable, trips) == [sum(range(trips))]
        counts.append(plait.stats().actor_messages - before)
    assert counts[2] - counts[1] == counts[1] - counts[0] > 10


def probe(s, seen):
    s.effect(HostCall("probe", lambda: seen.append(plait.stats().live_bytes) or (), ()))


def test_many_trips_use_the_memory_of_few():
    seen = []

    def main(s, n):
        def trip(s, i, x):
            s.choose(i > n - 2, lambda s: [], lambda s: probe(s, seen))
            return [x + i]

        return s.count(0, n, trip, 0)

    executable = on_actors(main, INTEGER, has_effects=True, threads=1)
    for trips in (10, 10_000):
        assert call(executable, trips) == [sum(range(trips))]
    assert seen[0] == seen[1]


def test_a_call_at_the_end_of_a_branch_is_a_tail_call():
    modes = [
        actor.mode
        for function in calling(countdown).plan.functions
        for actor in function.actors
        if isinstance(actor, flow.GatherActor)
    ]
    assert set(modes) == {flow.Gathering.TAIL_CALL}


@pytest.mark.parametrize("threads", [1, 4])
def test_deep_and_wide_recursion(threads):
    before = plait.stats().live_bytes
    assert call(calling(depth, threads=threads), 50_000) == [50_000]
    assert call(calling(fibonacci, threads=threads), 20) == [6765]
    assert plait.stats().live_bytes == before


@pytest.mark.parametrize("function", [depth, countdown, fibonacci])
def test_every_call_counts_toward_max_depth(function):
    executable, before = calling(function, max_depth=10), plait.stats().live_bytes
    deepest = 10 if function is fibonacci else 9
    for too_deep in (deepest + 1, 2**62):
        with pytest.raises(RecursionError, match=r"more than 10 deep.*max_depth") as caught:
            call(executable, too_deep)
        assert isinstance(caught.value, plait.RunError)
        assert plait.stats().live_bytes == before
    assert call(executable, deepest) == call(calling(function), deepest)


def test_trips_and_branches_do_not_count_toward_max_depth():
    assert call(summing(max_depth=1), 100) == [4950]


@pytest.mark.parametrize("make", [summing, lambda **options: calling(fibonacci, **options)])
def test_endless_work_stops_at_its_timeout(make):
    executable, before = make(timeout=0.05, max_depth=10**9), plait.stats().live_bytes
    with pytest.raises(TimeoutError, match=r"`timeout` of 0\.05 s") as caught:
        call(executable, 2**62 if make is summing else 80)
    assert isinstance(caught.value, plait.RunError)
    assert plait.stats().live_bytes == before


@pytest.mark.parametrize("make", [summing, lambda: calling(fibonacci)])
def test_endless_work_stops_at_ctrl_c(make):
    executable, before = make(), plait.stats().live_bytes
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGALRM])
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call(executable, 2**62 if make is summing else 80)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert plait.stats().live_bytes == before
    assert call(executable, 1) in ([0], [1])


def test_an_update_in_a_branch_waits_for_an_earlier_read_and_so_copies_nothing():
    """The read comes first in the program, but is the last to get its inputs."""

    def main(s, x):
        def trip(s, i, x, total):
            (place,) = s.count(0, i, lambda s, _, k: [k + 1], 0)
            total += s.emit(DynamicSlice((), ()), x, place)
            return [
                *s.choose(
                    i < 0, lambda s: [s.emit(DynamicUpdateSlice(()), x, i, i)], lambda s: [x]
                ),
                total,
            ]

        return s.count(0, x.length, trip, x, 0)

    executable = on_actors(main, VECTOR)
    assert call(executable, [7] * 5) == [[0, 1, 2, 3, 4], 35]
    (loop,) = [f for f in executable.plan.functions if f.name == "main/loop1"]
    writers = {slot: n for n, actor in enumerate(loop.actors) for slot in actor.outputs}
    x = loop.actors[0].outputs[1]
    *_, read, update = [n for n, actor in enumerate(loop.actors) if x in actor.inputs]
    assert read not in map(writers.get, loop.actors[update].inputs)
    assert (read, update) in loop.control_arrows


def test_a_ref_is_written_in_place_and_its_source_is_left_alone():
    seen = []

    def main(s, x):
        ref = s.ref(x)
        s.count(0, 5, lambda s, i: s.write(ref, i, s.read(ref, i) + i) or probe(s, seen))
        return [s.contents(ref)]

    x, before = np.full(100_000, 7), plait.stats().live_bytes
    (result,) = on_actors(main, VECTOR, has_effects=True).run([x])
    assert (result[:6].tolist(), x[1]) == ([7, 8, 9, 10, 11, 7], 7)
    assert max(seen) - before < 1.5 * x.nbytes
