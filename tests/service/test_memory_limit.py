"""`memory_limit` bounds what one call holds at once, wherever the call keeps it."""

import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait
from support.dense import Dense, counting
from support.jitting import check
from support.onnx_models import make_model, node

LIMIT = 1 << 20

pytestmark = pytest.mark.usefixtures("four_threads")  # since each thread's scratch counts

either_control = pytest.mark.parametrize("control", ["actors", "native"])


def refusal(call, *args, limit=LIMIT, **kwargs):
    """The bytes that the call says it needs. It must give back all that it took."""
    gc.collect()
    with counting() as change, pytest.raises(MemoryError) as caught:
        call(*args, **kwargs)
    assert isinstance(caught.value, plait.RunError)
    assert change["live_bytes"] == 0
    pattern = rf"needs at least ([\d,]+) bytes at once, and its `memory_limit` is {limit:,}\b"
    needed = int(re.search(pattern, str(caught.value))[1].replace(",", ""))
    assert needed > limit
    return needed


def test_a_straight_model_says_exactly_what_it_needs():
    dense = Dense()
    inputs = dense.inputs(20_000)
    model = plait.load(dense.proto(), memory_limit=LIMIT)
    needed = refusal(model, inputs)
    dense.check(model)
    assert needed >= 2 * inputs["shift"].nbytes
    dense.check(plait.load(dense.proto(), memory_limit=needed), 20_000)
    tighter = plait.load(dense.proto(), memory_limit=needed - 1)
    assert refusal(tighter, inputs, limit=needed - 1) == needed


def test_inputs_and_weights_do_not_count():
    dense = Dense(rows=40_000)
    assert min(dense.weight.nbytes, dense.inputs(8)["x"].nbytes) > LIMIT
    limited, free = (plait.load(dense.proto(), memory_limit=limit) for limit in (LIMIT, None))
    assert_array_equal(limited(dense.inputs(8))["y"], free(dense.inputs(8))["y"])


def test_each_call_has_a_limit_of_its_own():
    jitted = plait.jit(relax, memory_limit=LIMIT, control="actors")
    x = np.ones(LIMIT // 32)
    with ThreadPoolExecutor(8) as pool:
        held = list(pool.map(lambda _: jitted(x, 50), range(32)))
    assert_array_equal(held, [relax(x, 50)] * 32)


def test_a_saved_limit_applies_unless_overridden_and_needs_no_new_code(tmp_path):
    dense, path = Dense(), tmp_path / "model.plait"
    plait.load(dense.proto(), memory_limit=LIMIT).save(path)
    with counting() as change:
        refusal(plait.load(path), dense.inputs(20_000))
        dense.check(plait.load(path, memory_limit=None), 20_000)
        dense.check(plait.load(dense.proto(), memory_limit=LIMIT << 4), 20_000)
    assert change["graphs_compiled"] == 0


def relax(x, steps):
    for _ in range(steps):
        x = (x + x[::-1]) / 2
    return x


def gather_rows(x, count):
    rows = []
    for n in range(count):
        rows.append(x + n)
    return rows[count // 2].sum()


def gather_numbers(x, count):
    numbers = []
    for n in range(count):
        numbers.append(x[0] + n)
    return numbers[count // 2]


def double(x, count):
    while len(x) < count:
        x = np.concatenate([x, x])
    return x.sum()


def descend(x, depth):
    if depth == 0:
        return x[0]
    return (descend(x, depth - 1) * 3 + depth) % 1000


@either_control
@pytest.mark.parametrize("function", [gather_rows, gather_numbers, double, descend])
def test_what_control_flow_piles_up_counts(function, control):
    jitted = plait.jit(function, memory_limit=LIMIT, control=control, max_depth=10**7)
    x = np.arange(64.0)
    assert refusal(jitted, x, 10**6) < 3 * LIMIT
    check(jitted, x, 100)


@either_control
@pytest.mark.parametrize("length", [3, LIMIT // 32])
def test_what_a_loop_frees_does_not_count(length, control):
    check(relax, np.arange(float(length)), 20_000 // int(length**0.3), **limited(control))


def limited(control):
    return {"memory_limit": LIMIT, "control": control}


def two_phases(x, y, count):
    return gather_rows(x, count) + gather_rows(y, count)


def test_blocks_that_a_super_kernel_keeps_for_reuse_give_way():
    x, y = np.ones(1000), np.ones(1001)
    check(two_phases, x, y, LIMIT * 2 // 3 // x.nbytes, threads=1, **limited("native"))


def through_python(x, steps):
    for _ in range(steps):
        x = np.linalg.tensorinv(x, 1)
    return x


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_what_passes_through_python_counts_only_meanwhile():
    jitted = plait.jit(through_python, memory_limit=LIMIT)
    check(jitted, np.eye(64), 200)
    refusal(jitted, np.eye(400), 2)


def counter():
    row = ("float32", ["n"])
    model = make_model([node("Add", "state x", "next")], {"state": row, "x": row}, {"next": row})
    return plait.load(model, memory_limit=LIMIT)


@pytest.mark.parametrize(("length", "count"), [(4, 20_000), (LIMIT // 16, 50)])
def test_a_repeat_counts_neither_its_feed_nor_its_past_steps(length, count):
    x = np.ones(length, np.float32)
    feed = ({"x": x} for _ in range(count))
    result = counter().repeat(count, {"state": x}, {"state": "next"}, feed)
    assert_array_equal(result["next"], x * (count + 1))


def test_a_repeat_counts_what_it_collects():
    x, model = np.ones(1000, np.float32), counter()
    arguments = {"inputs": {"state": x, "x": x}, "carry": {"state": "next"}, "collect": ["next"]}
    assert refusal(model.repeat, 1000, **arguments) > 1000 * x.nbytes
    assert model.repeat(100, **arguments)["next"][-1, 0] == 101


def test_a_repeat_counts_a_state_that_grows_however_much_was_fed():
    inputs = {"state": ("float32", ["n"]), "x": ("float32", ["m"])}
    model = make_model([node("Concat", "state x", "next", axis=0)], inputs, ["next"])
    model, x = plait.load(model, memory_limit=LIMIT), np.ones(100, np.float32)
    feed = ({"x": x} for _ in range(10_000))
    assert refusal(model.repeat, 10_000, {"state": x}, {"state": "next"}, feed) < LIMIT * 1.01


def test_a_repeated_function_is_one_call():
    step = plait.jit(lambda x: np.concatenate([x, x]), memory_limit=LIMIT)
    refusal(step.repeat, 30, np.ones(2))
    assert_array_equal(step.repeat(3, np.ones(2)), np.ones(16))


@pytest.mark.parametrize("limit", [0, -1, 1.5, True, "1G"])
def test_a_bad_limit_is_named(limit):
    with pytest.raises(ValueError, match="`memory_limit` must be a positive int"):
        plait.jit(relax, memory_limit=limit)
