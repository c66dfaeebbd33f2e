"""Products of bytes and int4 or int8 weights, against NumPy and ONNX Runtime."""

import numpy as np
import pytest

import plait
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.host import detect_host
from plait.ir.types import DType
from plait.ops.contractions import MatMul
from plait.ops.elementwise import MULTIPLY, SUBTRACT, Cast
from plait.ops.interpreter import interpret
from plait.ops.weights import Dequantise
from support.graphs import Sketch, compiled, in_formats
from support.kernels import N, bits, fenced, on_each_host, run_on_threads
from support.onnx_models import make_model, node, run_onnxruntime


def weight_of(b, depth, columns, block, allows_bytes, width=4):
    """In the graph, and as an array."""
    random = np.random.default_rng(0)
    codes = random.integers(0, 1 << width, (columns, depth))
    zeros, scales = random.uniform(-1, [[[15]], [[1]]], (2, columns, depth // block)).astype("f")
    if (
        width == 8
    ):  # one zero point, scales that are stored as halves, and codes that could saturate
        zeros, scales, codes[:, :8] = np.full_like(zeros, 128), scales.astype(np.float16), 255
    packed = b.constant(codes[:, ::2] + 16 * codes[:, 1::2] if width == 4 else codes, DType.UINT8)
    value = b.emit(
        Dequantise(block, allows_bytes, width), packed, b.constant(zeros), b.constant(scales)
    )
    return value, ((codes - zeros.repeat(block, 1)) * scales.repeat(block, 1)).T


def rounded(x, block):
    blocks = x.reshape(-1, block)
    peaks = np.maximum(abs(blocks).max(1, keepdims=True), np.float32(1e-30))
    return (np.rint(blocks * (127 / peaks)) * peaks.astype(np.float64) / 127).reshape(x.shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, 0, 2e-6 * np.abs(expected).max(initial=0))


def uses_dots(executable):
    return any(name.startswith("to_bytes") for name in executable.plan.kernels)


@on_each_host
@pytest.mark.parametrize(
    ("depth", "columns", "block", "width"),
    [(1056, 67, 16, 4), (4096, 24, 256, 4), (1056, 67, 32, 8)],
)
def test_the_input_is_rounded_in_blocks(host, depth, columns, block, width):
    b = Sketch()
    weight, array = weight_of(b, depth, columns, block, allows_bytes=True, width=width)
    graph = b.finish([b.emit(MatMul(), b.input(N, depth), weight)])
    executable, formatted = compiled(graph, CpuDevice(host)), in_formats(graph, CpuDevice(host))
    assert uses_dots(executable) == bool(host.machine.dot_bytes)
    for rows in (0, 1, 2, 3, 4, 5, 6, 83):
        x = fenced(np.random.default_rng(rows).standard_normal((rows, depth), np.float32))
        x[:, :block] = 0
        expected = (rounded(x, block) if host.machine.dot_bytes else x) @ array
        for (y,) in (executable.run([x]), interpret(formatted, [x])):
            assert_close(y, expected)
    assert bits(run_on_threads(executable, [x], 1)) == bits(run_on_threads(executable, [x], 3))


def test_special_values_stay_in_their_rows():
    b = Sketch()
    weight, array = weight_of(b, 1024, 80, 32, allows_bytes=True)
    executable = compiled(b.finish([b.emit(MatMul(), b.input(6, 1024), weight)]))
    x = np.ones((6, 1024), np.float32)
    x[0, 5], x[1, 900], x[2], x[3] = np.nan, -np.inf, 1e-44, 1e30
    (y,) = executable.run([x])
    assert not np.isfinite(y[:2]).any()
    assert np.abs(y[2]).max() < 1e-38
    for row in range(3, 6):
        assert_close(y[row], x[row] @ array)


@on_each_host
@pytest.mark.parametrize(
    ("dtype", "zero"),
    [(DType.INT8, 0), (DType.UINT8, 3), (DType.UINT8, "given"), (DType.INT8, 200)],
)
def test_a_quantised_input_loses_nothing(host, dtype, zero):
    b = Sketch()
    weight, array = weight_of(b, 1056, 67, 32, allows_bytes=False, width=8 if zero == 3 else 4)
    codes, given = (b.emit(Cast(DType.INT32), b.input(*s, dtype=dtype)) for s in ((N, 1056), ()))
    centred = b.apply(SUBTRACT, codes, given if zero == "given" else zero)
    x = b.apply(MULTIPLY, b.emit(Cast(DType.FLOAT32), centred), 0.37)
    executable = compiled(b.finish([b.emit(MatMul(), x, weight)]), CpuDevice(host))
    assert uses_dots(executable) == (bool(host.machine.dot_bytes) and zero != 200)
    number = 251 if zero == "given" else zero
    for rows in (1, 23):
        codes = np.random.default_rng(rows).integers(0, 256, (rows, 1056)).astype(dtype.numpy)
        codes[1:2] = np.array(number).astype(dtype.numpy)
        (y,) = executable.run([codes, np.array(251).astype(dtype.numpy)])
        assert_close(y, (codes - np.float64(number)) * np.float32(0.37) @ array)
        assert zero == 200 or not y[1:2].any()


def layer(nodes, bits=4, depth=520, **attributes):
    random, blocks = np.random.default_rng(0), -(-depth // 32)
    weights = {
        "w": random.integers(0, 256, (300, blocks, 4 * bits), np.uint8),
        "scales": random.uniform(0.5, 1, (300, blocks)).astype(np.float32),
    }
    sizes = {"K": depth, "N": 300, "block_size": 32, "bits": bits, "domain": "com.microsoft"}
    product = node("MatMulNBits", "a w scales", "y", **sizes, **attributes)
    model = make_model([*nodes, product], {"x": ("float32", [2, "n", depth])}, ["y"], weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, {"x": random.standard_normal((2, 7, depth), np.float32)}


def run(model, inputs, **options):
    loaded = plait.load(model, cache=False, **options)
    return loaded(inputs)["y"], uses_dots(loaded._dispatcher.compiled.variants[0])


has_dots = pytest.mark.skipif(
    not detect_host().machine.dot_bytes, reason="this processor multiplies no bytes"
)
PLAIN = [node("Identity", "x", "a")]


@has_dots
@pytest.mark.parametrize("bits", [4, 8])
def test_only_the_lowest_accuracy_level_rounds(bits):
    (precise,) = run_onnxruntime(*layer(PLAIN, bits))
    for level, exact in [(0, False), (3, False), (4, True)]:
        assert_close(run(*layer(PLAIN, bits, accuracy_level=level), exact=exact)[0], precise)
    model, inputs = layer(PLAIN, bits, accuracy_level=4)
    (y, has_rounded), (theirs,) = run(model, inputs), run_onnxruntime(model, inputs)
    assert has_rounded
    assert np.std(y - precise) < 0.007 * np.std(precise)  # rounding to 1/127 gives 0.0055
    assert np.std(y - theirs) < 0.007 * np.std(precise)


@has_dots
def test_a_model_that_quantises_its_activations():
    nodes = [
        node("DynamicQuantizeLinear", "x", "q scale zero"),
        node("DequantizeLinear", "q scale zero", "a"),
    ]
    model, inputs = layer(nodes, depth=512)
    y, has_bytes = run(model, inputs)
    assert has_bytes
    assert_close(y, run_onnxruntime(model, inputs)[0])


@has_dots
@pytest.mark.parametrize("control", ["actors", "native"])
def test_a_model_in_a_loop_rounds_as_it_does_alone(control):
    def summed(model, x, count):
        total = model(x=x)["y"]
        for step in range(1, count):
            total = total + model(x=x + step)["y"]
        return total

    proto, inputs = layer(PLAIN, accuracy_level=4)
    arguments = plait.load(proto), inputs["x"], 3
    assert_close(plait.jit(summed, control=control)(*arguments), summed(*arguments))
