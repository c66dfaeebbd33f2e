"""Attention skips the keys that a mask hides, unless they could change a result."""

import itertools

import numpy as np
import pytest

import plait
from plait.devices.cpu.device import CpuDevice
from plait.kernels.loops.flow import TRUE
from plait.kernels.schedules import attention as schedule
from plait.ops.contractions import MatMul
from plait.ops.elementwise import ADD, DIVIDE, EXP, LOG1P, MAXIMUM, MULTIPLY, SUBTRACT, TANH
from plait.ops.reductions import Reduce
from support.graphs import Sketch, assert_runs_as_interpreted, compiled, launches
from support.kernels import M, N, bits, on_each_host, rounding_inputs, run_on_threads
from support.onnx_models import make_model, node, run_compiled, run_onnxruntime

LOWEST = np.finfo(np.float32).min


@pytest.fixture
def unchecked(monkeypatch):
    """Kernels take any keys and values to be finite. A NaN among them then shows what is read."""
    monkeypatch.setattr(schedule, "are_bounded", lambda *_: TRUE)


def attention(weigh=lambda b, scores, mask: b.softmax(b.apply(ADD, scores, mask), 2)):
    b = Sketch()
    q, k, v, mask = b.input(3, N, 10), b.input(3, 10, M), b.input(3, M, 13), b.input(N, M)
    return b.finish([b.emit(MatMul(), weigh(b, b.emit(MatMul(), q, k), mask), v)])


def causal_inputs(graph, n, m, hidden=-np.inf):
    q, k, v, mask = rounding_inputs(graph, {"n": n, "m": m})
    mask[np.triu(np.ones((n, m), bool), 1 + max(m - n, 0))] = hidden
    return [q, k, v, mask]


def reference(q, k, v, mask):
    with np.errstate(invalid="ignore"):
        scores = (q @ k + mask).astype(np.float64)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@on_each_host
def test_any_mask_gives_what_the_ops_say(host):
    graph = attention()
    executable = compiled(graph, CpuDevice(host))
    assert len(launches(executable)) == 1
    for n, m in [(1, 1), (30, 7), (150, 150), (50, 331), (1100, 1100)]:
        for hidden in (-np.inf, LOWEST, -1e4):
            inputs = causal_inputs(graph, n, m, hidden)
            inputs[3][n // 3] = hidden  # a row that sees nothing
            inputs[3][n // 2, -1] = 0  # one that sees further than those after it
            inputs[3][n // 5, -1] = np.nan
            tolerance = 1e-2 if hidden == -1e4 else 2e-5  # scores near -1e4 have few bits
            np.testing.assert_allclose(executable.run(inputs)[0], reference(*inputs), 0, tolerance)


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST])
def test_hidden_values_are_not_multiplied(unchecked, hidden):
    graph = attention()
    inputs = causal_inputs(graph, 200, 200, hidden)
    expected = reference(*inputs)
    inputs[2][:, -1] = np.nan
    (y,) = compiled(graph, cache=False).run(inputs)
    np.testing.assert_allclose(y[:, :160], expected[:, :160], 0, 2e-5)
    assert np.isnan(y[:, -1]).all()


@pytest.mark.parametrize("n", [20, 100])
def test_what_is_not_finite_behind_the_mask_spreads_as_the_ops_say(n):
    graph = attention()
    executable = compiled(graph)
    for hidden, value in itertools.product([-np.inf, LOWEST], [np.nan, np.inf, -np.inf, 3e38]):
        for operand, place in ((1, (1, 4, -1)), (2, (1, -1, 4))):
            inputs = causal_inputs(graph, n, 100, hidden)
            inputs[3][:, 60:] = hidden
            inputs[operand][place] = value
            with np.errstate(all="ignore"):
                expected = reference(*inputs)
            np.testing.assert_allclose(executable.run(inputs)[0], expected, 0, 2e-5)


def test_a_huge_query_may_overflow_against_a_hidden_key():
    graph = attention()
    q, k, _, mask = inputs = causal_inputs(graph, 30, 200)
    q[1, 3, 0], k[:, 0], k[:, 0, -1], mask[:, 40:] = 1e35, 0, 1e6, -np.inf
    is_spoilt = np.isnan(compiled(graph).run(inputs)[0]).all(-1)
    assert np.argwhere(is_spoilt).tolist() == [[1, 3]]


def logarithm_before_the_mask(b, scores, mask):
    return b.softmax(b.apply(ADD, b.apply(LOG1P, scores), mask), 2)


def divided_by_zero(b, scores, mask):
    return b.apply(DIVIDE, b.softmax(b.apply(ADD, scores, mask), 2), 0)


@pytest.mark.parametrize("weigh", [logarithm_before_the_mask, divided_by_zero])
def test_a_nan_that_is_made_behind_the_mask_spreads_too(weigh):
    graph = attention(weigh)
    q, k, v, mask = inputs = causal_inputs(graph, 30, 200)
    q[:], k[:], k[..., -1], v[:], mask[:, :64], mask[:, 64:] = 1, 1, -1, 1, 0, -np.inf
    assert np.isnan(compiled(graph).run(inputs)[0]).all()


@pytest.mark.parametrize(
    ("seen", "hidden"), [(-1e38, 3e38), (-3e31, np.nextafter(-LOWEST, 0)), (-9e30, 3.4e38)]
)
def test_a_huge_score_may_outweigh_a_finite_mask(seen, hidden):
    graph = attention()
    q, k, v, mask = inputs = causal_inputs(graph, 30, 200, LOWEST)
    q[:], k[:], mask[:, :40], mask[:, 40:] = 1, 0, 0, LOWEST
    k[:, 0, :40], k[:, 0, -1] = seen, hidden
    np.testing.assert_allclose(compiled(graph).run(inputs)[0], reference(q, k, v, mask), 0, 2e-5)


def test_skipping_changes_no_bit():
    graph = attention()
    executable = compiled(graph)
    for n in (150, 1100):
        inputs = causal_inputs(graph, n, n)
        (skipping,) = executable.run(inputs)
        inputs[2][:, -1, 0] = np.nan
        np.testing.assert_array_equal(executable.run(inputs)[0][..., 1:], skipping[..., 1:])


def test_the_bits_do_not_depend_on_the_threads():
    graph = attention()
    executable, inputs = compiled(graph), causal_inputs(graph, 500, 500)
    assert bits(run_on_threads(executable, inputs, 1)) == bits(
        run_on_threads(executable, inputs, 3)
    )


def capped_after_the_mask(b, scores, mask):
    return b.softmax(b.apply(TANH, b.apply(ADD, scores, mask)), 2)


def smoothed(b, scores, mask):
    return b.apply(ADD, b.softmax(b.apply(ADD, scores, mask), 2), 0.01)


def scaled_by_a_count(b, scores, mask):
    scores = b.apply(ADD, scores, mask)
    powers = b.apply(EXP, b.apply(SUBTRACT, scores, b.emit(Reduce(MAXIMUM, (2,)), scores)))
    return b.apply(MULTIPLY, powers, b.emit(Reduce(ADD, (2,)), b.apply(ADD, powers, 0.01)))


@pytest.mark.parametrize("weigh", [capped_after_the_mask, smoothed, scaled_by_a_count])
def test_keys_that_still_count_are_not_skipped(weigh):
    graph = attention(weigh)
    assert_runs_as_interpreted(compiled(graph), graph, causal_inputs(graph, 150, 150), 1e-4)


def _standard():
    return [node("Attention", "q k v", "y", is_causal=1, q_num_heads=4, kv_num_heads=4)], {}


def _multi_head():
    attributes = {"num_heads": 4, "unidirectional": 1, "domain": "com.microsoft"}
    return [node("MultiHeadAttention", "q k v", "y", **attributes)], {}


def _grouped():
    attributes = {"num_heads": 4, "kv_num_heads": 4, "domain": "com.microsoft"}
    nodes = [node("GroupQueryAttention", "q k v _ _ last total", "y keys values", **attributes)]
    return nodes, {"last": np.int32([199]), "total": np.int32(200)}


def _exported():
    """As PyTorch spells it, with its guard against NaN."""
    nodes = [
        *(node("Reshape", f"{x} heads", f"{x}4") for x in "qkv"),
        node("Transpose", "q4", "qt", perm=[0, 2, 1, 3]),
        node("Transpose", "k4", "kt", perm=[0, 2, 3, 1]),
        node("Transpose", "v4", "vt", perm=[0, 2, 1, 3]),
        node("Shape", "q", "shape"),
        node("Gather", "shape one", "length"),
        node("Range", "zero length one", "columns"),
        node("Unsqueeze", "columns axes", "rows"),
        node("LessOrEqual", "columns rows", "seen"),
        node("Where", "seen nothing lowest", "mask"),
        node("MatMul", "qt kt", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("IsNaN", "weights", "bad"),
        node("Where", "bad nothing weights", "guarded"),
        node("MatMul", "guarded vt", "mixed"),
        node("Transpose", "mixed", "y", perm=[0, 2, 1, 3]),
    ]
    numbers = {"heads": [1, -1, 4, 16], "zero": 0, "one": 1, "axes": [1]}
    return nodes, {**numbers, "nothing": np.float32(0), "lowest": LOWEST}


@pytest.mark.parametrize("spelling", [_standard, _multi_head, _grouped, _exported])
def test_each_spelling_of_a_causal_mask_skips(unchecked, spelling):
    nodes, weights = spelling()
    model = make_model(nodes, dict.fromkeys("qkv", ("float32", [1, "n", 64])), ["y"], weights, 23)
    model.opset_import.add(domain="com.microsoft", version=1)
    arrays = np.random.default_rng(0).standard_normal((3, 1, 200, 64), np.float32)
    inputs = dict(zip("qkv", arrays, strict=True))
    (expected,) = run_onnxruntime(model, inputs)
    inputs["v"][:, -1] = np.nan
    np.testing.assert_allclose(run_compiled(model, inputs)[0][:, :160], expected[:, :160], 0, 2e-5)


def test_a_mask_written_in_numpy_skips(unchecked):
    def attend(q, k, v):
        place = np.arange(q.shape[1])
        scores = np.where(place > place[:, None], -np.inf, q @ k)
        powers = np.exp(scores - scores.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True) @ v

    q, k, v, _ = causal_inputs(attention(), 200, 200)
    expected = attend(q, k, v)
    v[:, -1] = np.nan
    actual = plait.jit(attend, cache=False)(q, k, v)
    np.testing.assert_allclose(actual[:, :160], expected[:, :160], 0, 2e-5)
