import copy
import operator
import os
import pickle
import sys
import threading
from array import array as buffer

import numpy as np
import pytest

import plait
from plait.api.eager import stream

LARGE = 300_000


def same(tensor, expected):
    assert type(tensor) is plait.Tensor
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


@pytest.fixture
def gate():
    """No queued op runs until this is set. Whoever drains the stream must be let through."""
    event = threading.Event()
    stream.submit(lambda: event.wait(60), lambda _: None, "")
    yield event
    event.set()


def test_a_tensor_is_a_copy_and_its_array_is_not():
    array = np.arange(4.0)
    t = plait.tensor(array)
    array[0] = 9
    t.numpy()[1], np.asarray(t)[2], np.from_dlpack(t)[3] = 5, 6, 7
    np.array(t)[0] = 8
    same(t, [0.0, 5, 6, 7])
    assert (t.device, t.shape, t.dtype, len(t)) == ("cpu", (4,), np.float64, 4)
    assert t.to("cpu") is t.wait() is t


@pytest.mark.parametrize("name", ["sub", "truediv", "pow", "matmul", "lt", "mod", "isub"])
def test_an_operator_takes_any_operand_on_either_side(name):
    function, a, b = getattr(operator, name), np.float32([2, 4]), np.float32([8, 1])
    for other in [b, b.tolist(), *([] if name == "matmul" else [2, 2.0, np.float64(2)])]:
        same(function(plait.tensor(a), other), function(a.copy(), other))
        if name != "isub":
            same(function(other, plait.tensor(a)), function(other, a))
    with pytest.raises(TypeError):
        function(plait.tensor(a), object())


def test_views_alias_and_run_nothing():
    t, before = plait.tensor(np.zeros((2, 6))), plait.stats()
    view = np.swapaxes(t.reshape(3, 4)[1:, ::2].T, 0, 1)
    assert plait.stats() == before
    alias = view
    view += 1
    assert view is alias
    same(t, np.array([[0.0, 0, 0, 0, 1, 0], [1, 0, 1, 0, 1, 0]]))


def test_an_element_or_a_sum_is_a_value_as_in_numpy():
    t = plait.tensor([1.0, 2.0])
    first, total = t[0], t.sum()
    kept = total
    total += 1
    t[0] = 7
    assert (float(first), float(kept), f"{total:.1f}") == (1, 3, "4.0")


@pytest.mark.parametrize(
    "through",
    [plait.distributed.all_reduce, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))],
)
def test_a_scalar_stays_a_value(through):
    kept = total = through(plait.tensor([1, 2]).sum())
    total += 1
    total /= 8
    assert (kept.item(), total.item()) == (3, 0.5)
    with pytest.raises(TypeError, match="does not support item assignment"):
        total[...] = 0


def test_out_gives_back_what_it_was_given():
    t, array = plait.tensor([1.0, 2.0]), np.zeros(2)
    assert np.add(t, t, out=array) is array
    assert np.multiply(array, 2, out=t) is t
    same(t, [4.0, 8.0])


def test_a_thousand_sizes_build_each_op_once():
    def work(x):
        x[1:] = np.exp(-x[:-1]) * len(x)
        return (x @ x) + x.max()

    work(plait.tensor(np.ones(7, np.float32)))
    before = plait.stats()
    for length in range(3, 1003):
        found = work(plait.tensor(np.ones(length, np.float32)))
        np.testing.assert_allclose(found, work(np.ones(length, np.float32)), rtol=1e-5)
    after = plait.stats()
    assert after.graphs_compiled == before.graphs_compiled
    assert after.cache_hits == before.cache_hits


def test_a_small_cached_op_runs_no_python():
    t, calls = plait.tensor([1.0]), []

    def work():
        return np.exp(2.0 - t * t).sum()

    work()
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name))
    work()
    sys.setprofile(None)
    assert set(calls) <= {"work", "test_a_small_cached_op_runs_no_python"}


def test_a_large_op_returns_before_it_runs_and_a_write_waits_for_its_readers(gate):
    t = plait.tensor(np.ones(LARGE))
    plait.tensor(t)
    total = (t * 2).sum()
    assert total._event is not None
    threading.Timer(0.2, gate.set).start()
    t[::2] = 0
    assert (total.item(), t.sum().item()) == (2 * LARGE, LARGE / 2)


def test_changing_an_array_afterwards_changes_no_result(gate):
    t, row, whole, items = (
        plait.tensor(np.ones((LARGE, 2))),
        np.ones(2),
        np.ones((LARGE, 2)),
        [1, 1],
    )
    results = [t + row, t + whole, t + items]
    row[:], whole[:], items[0] = 9, 9, 9
    gate.set()
    for result in results:
        same(result, np.full((LARGE, 2), 2.0))


@pytest.mark.parametrize(
    "share",
    [
        lambda t: (t, t.numpy()),
        lambda t: (t, np.from_dlpack(t[::-1])),
        lambda t: (np.broadcast_arrays(t[None], array := np.ones(LARGE))[1][0], array),
    ],
)
def test_nor_does_changing_memory_that_a_tensor_shares(share, request):
    t, array = share(plait.tensor(np.ones(LARGE)))
    gate = request.getfixturevalue("gate")
    result = t + 1
    array[:] = 9
    gate.set()
    same(result, np.full(LARGE, 2.0))


def test_an_index_that_is_not_computed_yet_gives_a_view():
    t, place = plait.tensor(np.zeros((2, 2))), plait.tensor(np.arange(LARGE) == 1)
    array, row = t.numpy(), t[np.argmax(place * 2)]
    row += 1
    np.testing.assert_array_equal(array, [[0, 0], [1, 1]])


def test_such_a_view_is_known_to_be_shared(request):
    t = plait.tensor(np.ones((2, LARGE)))
    row, array = t[t[0].argmax()], t.numpy()
    gate = request.getfixturevalue("gate")
    result = row + 1
    array[:] = 9
    gate.set()
    same(result, np.full(LARGE, 2.0))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.falls_back
def test_nor_does_changing_another_kind_of_buffer(gate):
    row = buffer("d", [1, 1])
    result = np.add(plait.tensor(np.ones((LARGE, 2))), row)
    row[0] = 9
    gate.set()
    same(result, np.full((LARGE, 2), 2.0))


@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
@pytest.mark.parametrize(
    "keep",
    [
        lambda t, kept: plait.jit(lambda x, kept: kept.append(x))(t, kept),
        lambda t, kept: np.apply_along_axis(lambda x: kept.append(x) or 0, 0, t),
    ],
)
def test_nor_does_changing_an_array_that_python_code_kept(keep, request):
    keep(t := plait.tensor(np.ones(LARGE)), kept := [])
    gate = request.getfixturevalue("gate")
    result = t + 1
    kept[0][:] = 9
    gate.set()
    same(result, np.full(LARGE, 2.0))


def test_an_error_comes_at_the_next_wait_with_its_op_and_line():
    t = plait.tensor(np.ones(LARGE))
    line, bad = sys._getframe().f_lineno, np.take(t, [LARGE])
    later = bad + 1
    for each in (later, bad):
        with pytest.raises(IndexError, match=rf"take: .* \(issued at .*test_tensors.py:{line}\)$"):
            each.wait()
    t + np.ones(3)
    with pytest.raises(ValueError, match="add: the shapes"):
        (t * 2).wait()
    same(t * 2, np.full(LARGE, 2.0))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_fork_has_a_stream_of_its_own():
    t = plait.tensor(np.ones(LARGE)) * 2
    if (child := os.fork()) == 0:
        os._exit(int((t * 3)[0].item()))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 6


def test_a_function_with_no_translation_warns_at_the_users_line():
    with pytest.warns(
        plait.FallbackWarning, match="`tensorinv` has no native translation"
    ) as caught:
        same(np.linalg.tensorinv(plait.tensor(np.eye(2) * 2), 1), np.eye(2) / 2)
    assert caught[0].filename == __file__


def test_tensors_pass_through_a_jitted_function():
    scale = plait.tensor([2.0])

    @plait.jit
    def step(state, plain):
        state["x"][0] = 5
        return state["x"], state["x"][1:], (state["x"] * scale).sum(), plain, len(plain)

    plain = np.zeros(2)
    for _ in range(2):
        t = plait.tensor(np.ones(LARGE)) + 1
        whole, view, total, passed, length = step({"x": t}, plain)
        assert whole is t and passed is plain and length == 2
        same(total, np.float64(4 * LARGE + 6))
        view[0] = 8
        same(t[:3], [5.0, 8, 2])
    same(plait.grad(lambda x: x @ x)(plait.tensor([1.0, 2.0])), [2.0, 4.0])


def test_tensors_pass_through_a_model():
    from onnx.parser import parse_model

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    model, t = plait.load(parse_model(text)), plait.tensor(np.float32([1, 2]))
    for _ in range(2):
        same(model(x=t)["y"], np.float32([-1, -2]))
    same(model.repeat(2, {"x": t}, carry={"x": "y"})["y"], np.float32([1, 2]))


def test_a_tensor_copies_pickles_and_prints():
    t = plait.tensor(np.int8([1, 2]))
    for other in (copy.copy(t), copy.deepcopy(t), pickle.loads(pickle.dumps(t))):
        other[0] = 5
        same(other, np.int8([5, 2]))
    assert t.tobytes(order="F") == b"\1\2"
    assert repr(t) == "plait.tensor([1, 2], dtype=int8)"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a"],), "and not <U1"),
        ((np.ma.masked_array([1], [True]),), "has no mask"),
        (([1], "tpu"), "there is no device 'tpu'"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.tensor(*arguments)
