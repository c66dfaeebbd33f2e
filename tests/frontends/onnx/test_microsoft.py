"""The com.microsoft operators, against ONNX Runtime, which defines them."""

import numpy as np
import pytest

import plait
from support.microsoft_cases import (
    BATCH,
    CASES,
    HEADS,
    PADDING,
    SIZE,
    TABLES,
    TOKENS,
    VECTORS,
    WIDTH,
    codes,
    floats,
    grouped,
    ints,
    one_node,
    tokens,
)
from support.onnx_cases import assert_close
from support.onnx_models import run_compiled, run_onnxruntime


@pytest.fixture(autouse=True)
def same_draws(monkeypatch):
    """A test's data must not depend on which tests its process ran before."""
    monkeypatch.setattr("support.microsoft_cases.RNG", np.random.default_rng(1))


@pytest.mark.parametrize(("op_type", "arrays", "settings"), CASES)
def test_an_operator_agrees_with_onnx_runtime(run, op_type, arrays, settings):
    model, inputs = one_node(op_type, arrays, **settings)
    assert_close(run(model, inputs), run_onnxruntime(model, inputs), 1e-4, 1e-5)


@pytest.mark.conformance
@pytest.mark.parametrize(
    "label",
    ["QAttention-past", "QEmbedLayerNormalization-all", "MatMulBnb4-1-21", "QLinearWhere-plain"],
)
def test_a_quantised_operator_runs_on_a_gpu(simulated_gpu, label):
    op_type, arrays, settings = next(case.values for case in CASES if case.id == label)
    model, inputs = one_node(op_type, arrays, **settings)
    got = run_compiled(model, inputs, device="cuda")
    assert_close(got, run_onnxruntime(model, inputs), 1e-4, 1e-5)


def test_one_compile_serves_a_prompt_and_every_step_after_it():
    op_type, arrays, settings = grouped("", 5, 0, [5, 5], *TABLES, do_rotary=1).values
    proto, inputs = one_node(op_type, arrays, constants=[7, 8], **settings)
    for info in proto.graph.input[:3]:
        info.type.tensor_type.shape.dim[2].dim_value = inputs[info.name].shape[2]
    model = plait.load(proto, strict=True, cache=False)
    before = plait.stats().graphs_compiled
    for total in range(6, 10):
        outputs = list(model(inputs).values())
        assert_close(outputs, run_onnxruntime(proto, inputs), 1e-4, 1e-5)
        step = {name: tokens(1, inputs[name].shape[2]) for name in ("x0", "x1", "x2")}
        lengths = {"x5": ints([total - 1] * BATCH), "x6": ints(total)}
        inputs = step | lengths | {"x3": outputs[1], "x4": outputs[2]}
    assert plait.stats().graphs_compiled == before


def test_a_prompt_may_be_padded_on_the_right(run):
    op_type, arrays, settings = grouped("", 5, 0, [5, 3], *TABLES, do_rotary=1).values
    model, inputs = one_node(op_type, arrays, **settings)
    (got, *_), (wanted, *_) = run(model, inputs), run_onnxruntime(model, inputs)
    assert_close(got[PADDING == 1], wanted[PADDING == 1], 1e-4, 1e-5)
    assert np.isfinite(got).all()


@pytest.mark.parametrize("last", [-1, 7])
def test_a_row_that_ends_outside_the_cache_is_refused(last):
    op_type, arrays, settings = grouped("", 1, 6, [7, 7]).values
    model, inputs = one_node(op_type, arrays, **settings)
    with pytest.raises(IndexError):
        run_compiled(model, inputs | {"x5": ints([6, last])})


def test_a_feature_that_has_no_translation_is_named():
    op_type, arrays, settings = grouped("", 1, 6, [7, 7], qk_output=1).values
    with pytest.raises(plait.CompileError, match="qk_output"):
        plait.load(one_node(op_type, arrays, **settings)[0])


@pytest.mark.parametrize(
    ("arrays", "settings", "cause"),
    [
        ([tokens(), None], {"num_heads": 2}, "lacks the input 'weights'"),
        ([tokens(), floats(WIDTH, 12)], {"num_heads": "two"}, "'num_heads' must be int"),
        ([tokens(), floats(WIDTH, 12)], {}, "num_heads"),
        ([tokens(), floats(WIDTH, 12)], {"num_heads": 0}, "into 0 equal parts"),
    ],
)
def test_a_malformed_node_is_named(arrays, settings, cause):
    with pytest.raises(plait.PlaitError, match=cause):
        run_compiled(*one_node("Attention", arrays, **settings))


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_of_few_bits_stay_packed(bits):
    packed, scales = codes(512, 8, 16 * bits), floats(512, 8)
    settings = {"K": 1024, "N": 512, "bits": bits, "block_size": 128, "constants": [1, 2, 3]}
    arrays = tokens(1, 1024), packed, scales, codes(512, bits)
    model, inputs = one_node("MatMulNBits", arrays, **settings)
    compiled = plait.load(model, strict=True, cache=False)
    (wanted,) = run_onnxruntime(model, inputs)
    assert_close(compiled(inputs)["y0"], wanted, atol=1e-5 * np.abs(wanted).max())
    (variant,) = compiled._dispatcher.compiled.variants
    assert (
        sum(weight.nbytes for weight in variant.plan.weights) < 1.25 * max(bits, 4) * 512 * 1024 / 8
    )


@pytest.mark.parametrize(
    "op_type",
    [
        "Attention",
        "GroupQueryAttention",
        "MatMulNBits",
        "RotaryEmbedding",
        "SkipLayerNormalization",
    ],
)
def test_float16_is_computed_in_float32(op_type):
    _, arrays, settings = next(case.values for case in CASES if case.values[0] == op_type)

    def model_in(*dtypes):
        converted = list(arrays)
        for dtype in dtypes:
            converted = [
                x.astype(dtype) if x is not None and x.dtype.kind == "f" else x for x in converted
            ]
        return one_node(op_type, converted, **settings)

    got, wanted = run_compiled(*model_in("f2"))[0], run_onnxruntime(*model_in("f2", "f4"))[0]
    assert_close(got, wanted.astype(np.float16))


def test_operators_that_onnx_runtime_runs_only_on_gpus_equal_their_parts(run):
    def result(runner, op_type, *arrays, **settings):
        return runner(*one_node(op_type, arrays, **settings))[0]

    x, weights, bias = tokens(), floats(WIDTH, WIDTH), VECTORS[0]
    wanted = result(run_onnxruntime, "FastGelu", x @ weights, bias)
    assert_close(result(run, "GemmFastGelu", x, weights, bias), wanted, atol=1e-5)

    values, gates = np.split(x + bias, 2, -1)
    assert_close(
        result(run, "BiasSplitGelu", x, bias), values * result(run_onnxruntime, "Gelu", gates)
    )

    parts = tokens(), tokens(), tokens()
    packed = np.stack([part.reshape(BATCH, TOKENS, HEADS, SIZE) for part in parts], 3)
    wanted = result(run_onnxruntime, "MultiHeadAttention", *parts, num_heads=HEADS)
    for arrays in ([packed], [parts[0], packed[:, :, :, 1:].copy()]):
        assert_close(result(run, "MultiHeadAttention", *arrays, num_heads=HEADS), wanted)
