"""float16 and bfloat16 models keep float32 between operators, and round at casts and outputs."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from plait.diagnostics.check import Finding, check
from plait.frontends.onnx.reader import read_model
from plait.frontends.onnx.translate import translate
from plait.ops.contractions import Conv, MatMul
from plait.ops.interpreter import interpret
from plait.transforms.half_products import half_products
from plait.transforms.simplify import simplify
from support.onnx_models import make_graph, make_model, node, run_compiled

X = np.float16([[300, -20, 5, 80], [1e-4, 2e-4, -1e-4, 0]])
WIDE = X.astype(np.float64)
NORMALISED = WIDE / np.sqrt(np.mean(WIDE**2, -1, keepdims=True))


def rms_norm(*between):
    """`between` leads from `squares` to `moved`."""
    nodes = [
        node("Pow", "x two", "squares"),
        *(between or [node("Identity", "squares", "moved")]),
        node("ReduceMean", "moved last", "mean"),
        node("Sqrt", "mean", "root"),
        node("Div", "x root", "y"),
    ]
    weights = {"two": np.float16(2), "last": [-1], "order": [3, 1, 0, 2], "yes": True}
    return make_model(nodes, {"x": X}, ["y"], weights)


@pytest.mark.parametrize(
    "between",
    [
        [],
        [node("Cast", "squares", "moved", to=TensorProto.FLOAT16)],
        [node("Gather", "squares order", "picked", axis=1), node("Where", "yes picked x", "moved")],
        [node("Concat", "squares squares", "moved", axis=1)],
    ],
    ids=["nothing", "idle cast", "choices", "concatenation"],
)
def test_squares_neither_overflow_nor_underflow(between):
    (y,) = run_compiled(rms_norm(*between), {"x": X})
    np.testing.assert_array_equal(y, NORMALISED.astype(np.float16), strict=True)


def test_a_cast_to_float16_and_an_output_round():
    nodes = [
        node("Mul", "x x", "squares"),
        node("Cast", "squares", "wide", to=TensorProto.FLOAT),
        node("Cast", "wide", "narrow", to=TensorProto.FLOAT16),
        node("Sqrt", "squares", "kept"),
        node("Sqrt", "narrow", "lost"),
    ]
    x = np.float16([300, 3])
    model = make_model(nodes, {"x": x}, ["squares", "wide", "kept", "lost"])
    results = [y.tolist() for y in run_compiled(model, {"x": x})]
    assert results == [[np.inf, 9], [90000, 9], [300, 3], [np.inf, 3]]


def test_bfloat16_keeps_its_low_bits_through_a_product_and_into_a_branch():
    x, like = np.array([[256, 1]], ml_dtypes.bfloat16), (ml_dtypes.bfloat16, [1, 2])
    arms = {
        name: make_graph([node(op, "sums x", name)], {}, {name: like})
        for name, op in (("then_branch", "Sub"), ("else_branch", "Add"))
    }
    nodes = [node("MatMul", "x ones", "sums"), node("If", "flag", "y", **arms)]
    inputs = {"x": x, "flag": np.array(True)}
    model = make_model(nodes, inputs, ["y"], {"ones": np.ones((2, 2), x.dtype)})
    assert run_compiled(model, inputs)[0].tolist() == [[1, 256]]


def test_under_jit_a_model_keeps_float32_and_numpy_does_not():
    model = plait.load(rms_norm(), cache=False)
    by_model, by_numpy = plait.jit(lambda x: (model(x=x)["y"], np.sqrt(x * x)))(X)
    np.testing.assert_array_equal(by_model, NORMALISED.astype(np.float16), strict=True)
    assert by_numpy[0].tolist() == [np.inf, 20, 5, 80]


def test_a_gpu_keeps_float32_too_and_check_knows_how_its_products_round(any_gpu):
    (y,) = run_compiled(rms_norm(), {"x": X}, device="cuda")
    np.testing.assert_array_equal(y, NORMALISED.astype(np.float16), strict=True)
    nodes = [node("MatMul", "x w", "sums"), node("Cast", "sums", "y", to=TensorProto.FLOAT)]
    weight = np.random.default_rng(0).normal(size=(4, 9)).astype(np.float16)
    model = make_model(nodes, {"x": X}, ["y"], {"w": weight})
    for exact, finding in ((False, Finding.ROUNDING), (True, Finding.AGREES)):
        loaded = plait.load(model, device="cuda", exact=exact, cache=False)
        assert check(loaded, {"x": X}).finding is finding


def test_a_device_may_run_just_the_products_in_half_precision():
    nodes = [
        node("Conv", "x filter bias", "convolved"),
        node("Mul", "convolved convolved", "squares"),
        node("Sqrt", "squares", "sizes"),
        node("Transpose", "sizes", "rows", perm=[0, 2, 1]),
        node("MatMul", "rows weight", "y"),
    ]
    x, bias = np.float16([[[100, -200], [300, 50]]]), np.float16([1, -2])
    filter, weight = np.float16([[[1], [2]], [[-1], [1]]]), np.float16([[1, 0.5], [-1, 2]])
    model = make_model(nodes, {"x": x}, ["y"], {"filter": filter, "bias": bias, "weight": weight})
    module = translate(read_model(model.SerializeToString(), None), {}, None, [x]).module
    graph = half_products(simplify(module.main))
    products = [step for step in graph.nodes if isinstance(step.op, MatMul | Conv)]
    assert [[x.dtype.is_half for x in step.inputs] for step in products] == [[True, True]] * 2
    expected = abs(filter[..., 0] @ x[0] + bias[:, None]).T @ weight
    np.testing.assert_array_equal(interpret(graph, [x])[0], expected[None], strict=True)


@pytest.mark.parametrize("factor", ["x", "squares"])
def test_check_names_a_product_that_overflows_on_a_gpu(any_gpu, factor):
    nodes = [
        node("Mul", "x x", "squares"),
        node("MatMul", f"{factor} w", "sums"),
        node("Sqrt", "sums", "y"),
    ]
    weight = np.full((4, 3), 300 if factor == "x" else 0.25, np.float16)
    model = make_model(nodes, {"x": X}, ["y"], {"w": weight})
    verdict = check(plait.load(model, device="cuda", cache=False), {"x": X})
    assert (verdict.finding, verdict.node) == (Finding.RANGE, "node 'sums' (MatMul)")
    assert check(plait.load(model, device="cuda", exact=True, cache=False), {"x": X}).is_good


@pytest.mark.parametrize(("op", "domain"), [("Gemm", ""), ("FusedMatMul", "com.microsoft")])
def test_a_gpu_applies_alpha_before_it_rounds(any_gpu, op, domain):
    x = np.full((2, 4), 256, np.float16)
    product = helper.make_node(op, ["x", "x"], ["y"], domain=domain, alpha=1 / 8, transB=1)
    model = make_model([product], {"x": x}, ["y"])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    assert run_compiled(model, {"x": x}, device="cuda")[0].tolist() == [[32768] * 2] * 2


def test_check_knows_that_a_gpu_rounds_the_sum_with_a_bias(any_gpu):
    x, weight = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float16)
    nodes = [node("MatMul", "x w", "sums"), node("Add", "sums b", "z"), node("Softmax", "z", "y")]
    model = make_model(nodes, {"x": x}, ["y"], {"w": weight, "b": np.full(8, 1000, np.float16)})
    verdict = check(plait.load(model, device="cuda", cache=False), {"x": x})
    assert verdict.finding is Finding.ROUNDING
