import _thread
import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from plait.api.jit import compiling
from support.jitting import assert_alike


@plait.jit
def follow(state, x):
    return {"mean": 0.5 * state["mean"] + x, "last": x}


def test_steps_with_no_feed_run_in_one_launch():
    step = plait.jit(lambda state: (state[1], state[0] * 0.5 + 1))
    expected = start = (np.zeros(3), np.ones(3))
    for _ in range(101):
        expected = step.__wrapped__(expected)
    before = plait.stats().kernel_launches
    assert_alike(step.repeat(101, start), expected)
    assert plait.stats().kernel_launches - before < 10


def test_the_last_pair_is_the_result_with_has_aux():
    step = plait.jit(lambda n, add=1: (n + add, n * n))
    assert step.repeat(1, 3, has_aux=True) == (4, 9)
    assert step.repeat(4, 3, has_aux=True) == (7, 36)
    assert step.repeat(2, 3, feed=[(10,), (20,)], has_aux=True) == (33, 169)


def test_it_takes_count_items_and_copies_each():
    def refilled(buffer):
        for n in range(10):
            buffer[:] = n
            yield (buffer,)

    feed = refilled(np.zeros(2))
    state = follow.repeat(3, {"mean": np.zeros(2), "last": np.zeros(2)}, feed=feed)
    assert next(feed)[0][0] == 3
    assert_alike(state, {"mean": np.full(2, 2.5), "last": np.full(2, 2.0)})


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_generator_in_an_item_goes_on_drawing(kind):
    def step(total, xp, first, more):
        return xp.sin(total) + first.random() - 2 * more["rng"].random()

    def items():
        return [(np, kind(0), {"rng": kind(1)})] * 4

    expected, jitted = np.float64(0), plait.jit(step)
    for item in items():
        expected = step(expected, *item)
    assert jitted.repeat(4, np.float64(0), feed=items()) == pytest.approx(expected)
    assert len(jitted._variants) == 1


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tensors_are_copied_on_their_device(device, simulated_gpu):
    @plait.jit(device=device)
    def step(total, x):
        total += x
        return total

    def refilled():
        for n in range(30):
            buffer[:] = n
            yield (buffer,)

    buffer, total = (plait.tensor(np.zeros(4096, np.float32), device) for _ in range(2))
    step.repeat(30, total, feed=refilled())
    before = simulated_gpu.bytes_to_host
    step.repeat(30, total, feed=refilled())
    assert simulated_gpu.bytes_to_host - before < buffer.nbytes
    np.testing.assert_array_equal(total.numpy(), 2 * sum(range(30)))


def test_a_bad_count_or_feed_is_named():
    state = {"mean": np.zeros(2), "last": np.zeros(2)}
    with pytest.raises(ValueError, match="`count` must be from 1"):
        follow.repeat(0, state)
    with pytest.raises(plait.RunError, match=r"ended early \(after 1 step of 2\)"):
        follow.repeat(2, state, feed=[(np.ones(2),)])
    with pytest.raises(plait.InputError, match="must be a tuple"):
        follow.repeat(1, state, feed=[np.ones(2)])


def churn(x, trips):
    for _ in range(trips):
        x = 0.9 * x + np.sin(x)
    return x


def slow_step(state, x, trips):
    return {"sum": state["sum"] + x.sum() * churn(1.0, trips), "last": x}


START, TRIPS = {"sum": np.float64(0), "last": np.zeros(2)}, 200_000


def slow_feed(then=()):
    for _ in range(4):
        yield np.ones(2), TRIPS
    yield from then


def test_the_feed_and_the_steps_take_turns():
    settings, written, seen = {"rate": 0.0}, np.zeros(1), []

    @plait.jit
    def step(total, trips):
        written[0] += 1
        return total + settings["rate"] + 0 * churn(1.0, trips)

    def feed():
        for n in range(20):
            settings["rate"] = n + 1.0
            seen.append(written[0])
            time.sleep(0.001)
            yield (TRIPS,)

    assert step.repeat(20, 0.0, feed=feed()) == 210
    assert seen == list(range(20))


def test_an_item_may_need_another_variant():
    items = [(np.ones((2, 3), np.float32), 5), (np.ones(4), 5)]
    state = plait.jit(slow_step).repeat(6, START, feed=slow_feed(items))
    assert_alike(state["last"], np.ones(4))


def test_failures_say_how_many_steps_ran():
    def failing():
        yield np.ones(2), TRIPS
        raise OSError("no disk")

    step = plait.jit(slow_step)
    with pytest.raises(plait.RunError, match=r"no disk.*\(after 5 steps of 9\)") as caught:
        step.repeat(9, START, feed=slow_feed(failing()))
    assert isinstance(caught.value.__cause__, OSError)
    with pytest.raises(plait.RunError, match=r"ended early \(after 4 steps of 9\)"):
        step.repeat(9, START, feed=slow_feed())
    indexing = plait.jit(lambda state, x, trips: churn(state, trips) + x[1])
    with pytest.raises(IndexError, match=r"\(after 4 steps\)"):
        indexing.repeat(2**62, 1.0, feed=slow_feed(itertools.repeat((np.ones(1), 1))))


@pytest.mark.parametrize("trips", [1, 2**62], ids=["endless steps", "an endless step"])
def test_the_timeout_and_ctrl_c_stop_it(trips):
    def feed(action):
        action()
        yield from itertools.repeat((np.ones(2), trips))

    step = plait.jit(slow_step, timeout=0.2)
    step(START, np.ones(2), 1), step(START, np.ones(2), TRIPS)
    with pytest.raises(TimeoutError, match=r"`timeout` of 0.2 s \(after \d+ step"):
        step.repeat(2**62, START, feed=feed(lambda: None))
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        plait.jit(slow_step).repeat(2**62, START, feed=feed(timer.start))
    timer.join()


def test_the_timeout_does_not_reach_the_calls_that_follow():
    step = plait.jit(slow_step, timeout=0.05)
    with pytest.raises(TimeoutError):
        step.repeat(2**62, START, feed=itertools.repeat((np.ones(2), 1)))
    assert plait.jit(churn)(1.0, 50 * TRIPS) == pytest.approx(churn(1.0, 100))


def test_time_spent_compiling_does_not_count_toward_the_timeout(monkeypatch):
    def slowly(*args, make=compiling.make_variant):
        time.sleep(0.6)
        return make(*args)

    monkeypatch.setattr(compiling, "make_variant", slowly)
    step = plait.jit(lambda n, add: n + add, timeout=0.5)
    with ThreadPoolExecutor(2) as pool:  # one of them only waits for the other's variant
        runs = [pool.submit(step.repeat, 2, 0, feed=[(1,), (2,)]) for _ in range(2)]
    assert [run.result() for run in runs] == [3, 3]
