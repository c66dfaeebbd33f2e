"""Products with weights that are stored as halves, int8 or int4."""

import numpy as np
import pytest

import plait
from plait.devices.cpu.device import CpuDevice
from plait.ir.types import DType
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import MAXIMUM
from plait.ops.interpreter import interpret
from plait.ops.views import Broadcast
from plait.ops.weights import Dequantise
from support.graphs import Sketch, compiled, in_formats, small_integers
from support.kernels import N, bits, fenced, on_each_host
from support.onnx_models import make_model, node


def quantised(b, depth, columns, block, bits=4):
    """The weight in the graph, and as an array."""
    random = np.random.default_rng(0)
    codes = random.integers(0, 1 << bits, (columns, depth))
    zeros = random.integers(0, 16, (columns, depth // block))
    scales = random.choice([0.5, -2, 1], zeros.shape)
    parts = (
        b.constant(codes[:, ::2] + 16 * codes[:, 1::2] if bits == 4 else codes, DType.UINT8),
        *map(b.constant, (zeros, scales)),
    )
    weight = (codes - zeros.repeat(block, 1)) * scales.repeat(block, 1)
    return b.emit(Dequantise(block, bits=bits), *parts), weight.T.astype(np.float32)


@on_each_host
@pytest.mark.parametrize(
    ("depth", "columns", "block", "bits"),
    [(1056, 67, 32, 4), (1056, 67, 8, 8), (3072, 24, 1024, 4), (80_000, 1, 16, 4)],
)
def test_the_weight_is_as_if_dequantised(host, depth, columns, block, bits):
    b = Sketch()
    weight, expected = quantised(b, depth, columns, block, bits)
    graph = b.finish([b.apply(MAXIMUM, b.emit(MatMul(), b.input(2, N, depth), weight), 0)])
    executable, formatted = compiled(graph, CpuDevice(host)), in_formats(graph, CpuDevice(host))
    for rows in (0, 1, 4, 83):
        (x,) = small_integers(graph, {"n": rows})
        for (y,) in (executable.run([x]), interpret(formatted, [x])):
            np.testing.assert_array_equal(y, np.maximum(x @ expected, 0), strict=True)


@on_each_host
@pytest.mark.parametrize("half", [DType.FLOAT16, DType.BFLOAT16], ids=str)
def test_halves_give_the_bits_that_float32_gives(host, half):
    random, b = np.random.default_rng(0), Sketch()
    matrix, filters = (
        random.standard_normal(shape).astype(half.numpy).astype(np.float32)
        for shape in ((1030, 67), (70, 128, 3, 3))
    )
    matrix[:3, 0] = np.inf, -0.0, 2.0**-24
    spoilt = matrix.copy()
    spoilt[-1, -1] = np.pi  # so this one stays in float32
    x, conv = b.input(N, 1030), Conv((2, 2), (1, 1), ((1, 1), (1, 1)))
    products = [b.emit(MatMul(), x, b.constant(w)) for w in (matrix, spoilt)]
    graph = b.finish([*products, b.emit(conv, b.input(1, 128, 3, N), b.constant(filters))])
    executable = compiled(graph, CpuDevice(host), exact=True)
    assert sorted(w.dtype.itemsize for w in executable.plan.weights) == [2, 2, 4]
    for rows in (1, 5, 83):
        inputs = [fenced(random.standard_normal(s, "f")) for s in ((rows, 1030), (1, 128, 3, rows))]
        narrow, wide, image = executable.run(inputs)
        assert bits([narrow[:, :-1]]) == bits([wide[:, :-1]])
        np.testing.assert_allclose(image, interpret(graph, inputs)[2], 0, 2e-4)


def test_the_weight_stays_small():
    b = Sketch()
    weight, expected = quantised(b, 1024, 128, 32)
    plan = compiled(b.finish([b.emit(MatMul(), b.input(N, 1024), weight)])).plan
    assert sum(array.nbytes for array in plan.weights) < expected.nbytes / 5


def test_a_weight_with_two_users_is_packed_once():
    b = Sketch()
    weight, expected = quantised(b, 1024, 128, 32)
    plan = compiled(b.finish([b.emit(MatMul(), b.input(n, 1024), weight) for n in (1, N)])).plan
    assert sum(array.nbytes for array in plan.weights) < expected.nbytes / 5


@pytest.mark.parametrize("left", ["one row", "uniform", "spread along the depth"])
def test_any_left_operand(left):
    b = Sketch()
    weight, expected = quantised(b, 2048, 67, 32)
    given = b.input(*((1, 2048) if left == "one row" else (3, 1)))
    source = b.constant([[2]]) if left == "uniform" else given
    shape = (given.shape[0], 2048)
    graph = b.finish([b.emit(MatMul(), b.emit(Broadcast(shape), source), weight)])
    (x,) = small_integers(graph, {})
    rows = np.broadcast_to(np.float32(2) if left == "uniform" else x, shape)
    np.testing.assert_array_equal(compiled(graph).run([x])[0], rows @ expected, strict=True)


@pytest.fixture(scope="module")
def layer():
    """A model whose weight is too large to be folded into floats, and that weight."""
    size, random = 384, np.random.default_rng(0)
    codes = random.integers(7, 10, (size, size), np.uint8)
    weights = {
        "w": (codes[:, ::2] + 16 * codes[:, 1::2]).reshape(size, -1, 16),
        "scales": np.ones((size, size // 32), np.float32),
    }
    sizes = {"K": size, "N": size, "block_size": 32}
    product = node("MatMulNBits", "x w scales", "y", domain="com.microsoft", **sizes)
    model = make_model([product], {"x": ("float32", ["n", size])}, ["y"], weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return plait.load(model), codes.T.astype(np.float32) - 8


@pytest.mark.parametrize("control", ["actors", "native"])
def test_a_model_before_and_in_a_loop(layer, control):
    def decode(model, x, count):
        x = model(x=x)["y"]
        for _ in range(count):
            x = model(x=x)["y"]
        return x

    (model, w), x = layer, np.ones((2, 384), np.float32)
    np.testing.assert_array_equal(plait.jit(decode, control=control)(model, x, 2), x @ w @ w @ w)


def test_a_gradient_through_the_weight(layer):
    (model, w), x = layer, np.ones((2, 384), np.float32)

    def loss(x, count):
        for _ in range(count):
            x = model(x=x)["y"]
        return x.sum()

    np.testing.assert_array_equal(plait.grad(loss)(x, 2), x @ w.T @ w.T)
