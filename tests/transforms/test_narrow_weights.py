"""Weights that a program widens stay narrow, and keep every bit."""

import ml_dtypes
import numpy as np
import pytest

import plait
from plait.ir.types import DType
from plait.ops.assembling import Gather
from plait.ops.contractions import MatMul
from plait.ops.elementwise import MULTIPLY, SUBTRACT, Cast
from plait.ops.interpreter import interpret
from plait.ops.sources import Constant
from plait.ops.views import Reshape, Transpose
from plait.transforms.narrow_weights import keep_weights_narrow
from plait.transforms.simplify import simplify
from support.graphs import Sketch
from support.kernels import bits
from support.onnx_models import make_model, node, run_onnxruntime

SIZE = 288
FLOAT = Cast(DType.FLOAT32)


def integers(b, low, high, dtype, *shape):
    return b.constant(np.random.default_rng(high).integers(low, high, shape), dtype)


def floats(b, *shape):
    return b.constant(np.random.default_rng(0).normal(size=shape))


def halves(b):
    return b.emit(
        FLOAT, b.constant(np.random.default_rng(0).normal(size=(SIZE, SIZE)), DType.BFLOAT16)
    )


def by_row(b, dtype=DType.INT8, low=-128, high=128):
    codes = b.emit(FLOAT, integers(b, low, high, dtype, SIZE, SIZE))
    return b.apply(MULTIPLY, codes, floats(b, SIZE, 1))


def integer_zeros(b):
    codes, zeros = (integers(b, 0, 256, DType.INT32, SIZE, n) for n in (SIZE, 1))
    return b.apply(MULTIPLY, b.emit(FLOAT, b.apply(SUBTRACT, codes, zeros)), 0.37)


def in_blocks(b, block=32):
    codes = b.emit(FLOAT, integers(b, 0, 16, DType.UINT8, SIZE, SIZE // block, block))
    each = floats(b, SIZE, SIZE // block, 1)
    return b.emit(Reshape((SIZE, SIZE)), b.apply(MULTIPLY, b.apply(SUBTRACT, codes, each), each))


WEIGHTS = {  # each with the most bytes that an element may take
    "halves": (halves, 2),
    "int8": (by_row, 1.3),
    "signed int4": (lambda b: by_row(b, low=-8, high=8), 0.8),
    "integer zero points": (integer_zeros, 1.3),
    "blocks with fractional zero points": (in_blocks, 0.8),
    "too many bits": (lambda b: by_row(b, DType.INT16, high=999), 4),
    "blocks too short": (lambda b: in_blocks(b, 4), 4),
}


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("use", ["product", "table"])
def test_the_weight_stays_narrow_and_exact(name, use):
    b, (make, most) = Sketch(), WEIGHTS[name]
    if use == "product":
        given, x = np.eye(SIZE, dtype=np.float32), b.input(SIZE, SIZE)
        graph = b.finish([b.emit(MatMul(), x, b.emit(Transpose((1, 0)), make(b)))])
    else:
        given, x = np.arange(-SIZE, SIZE).reshape(2, -1), b.input(2, SIZE, dtype=DType.INT64)
        graph = b.finish([b.emit(Gather(0), make(b), x)])
    kept = simplify(keep_weights_narrow(graph))
    stored = sum(x.op.array.nbytes for x in kept.nodes if isinstance(x.op, Constant))
    assert stored <= most * SIZE**2 + 64
    assert bits(interpret(kept, [given])) == bits(interpret(graph, [given]))


def stored_bytes(model):
    return sum(w.nbytes for w in model._dispatcher.compiled.variants[0].plan.weights)


def test_an_onnx_model_with_int4_in_blocks_and_a_float32_table_of_halves():
    random = np.random.default_rng(0)
    weights = {
        "table": random.normal(size=(SIZE, SIZE)).astype(np.float16).astype(np.float32),
        "q": random.integers(-8, 8, (SIZE, SIZE)).astype(ml_dtypes.int4),
        "scales": random.uniform(0.5, 1, (SIZE // 32, SIZE)).astype(np.float32),
    }
    nodes = [
        node("Gather", "table ids", "x"),
        node("DequantizeLinear", "q scales", "w", axis=0, block_size=32),
        node("MatMul", "x w", "y"),
    ]
    inputs = {"ids": np.array([[5, -1, 0]])}
    model = plait.load(make_model(nodes, inputs, ["y"], weights, opset=21))
    matrix = weights["q"].astype(np.float64) * weights["scales"].repeat(32, 0)
    np.testing.assert_allclose(
        model(inputs)["y"], weights["table"][inputs["ids"]] @ matrix, 0, 2e-4
    )
    assert stored_bytes(model) < 2.8 * SIZE**2


def test_a_float16_model_whose_table_is_its_last_weight():
    random = np.random.default_rng(0)
    weights = {"w": (random.normal(size=(SIZE, SIZE)) / 16).astype(np.float16)}
    inputs = {"ids": np.array([0, -1, 77])}
    nodes = [node("Gather", "w ids", "x"), node("Gemm", "x w", "y", transB=1)]
    proto = make_model(nodes, inputs, ["y"], weights)
    model = plait.load(proto)
    np.testing.assert_allclose(model(inputs)["y"], run_onnxruntime(proto, inputs)[0], 0, 4e-3)
    assert stored_bytes(model) < 2.3 * SIZE**2


def test_a_gpu_keeps_float16_weights_as_halves(simulated_gpu):
    weights = {"w": np.eye(SIZE, k=1, dtype=np.float16)}
    inputs = {"x": np.arange(SIZE, dtype=np.float16)[None]}
    model = plait.load(
        make_model([node("MatMul", "x w", "y")], inputs, ["y"], weights), device="cuda"
    )
    np.testing.assert_array_equal(model(inputs)["y"], inputs["x"] @ weights["w"], strict=True)
    assert stored_bytes(model) == 2 * SIZE**2
