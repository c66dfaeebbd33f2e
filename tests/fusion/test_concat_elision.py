"""Concatenations that their parts are written into, against ONNX Runtime and the interpreter."""

from dataclasses import replace

import numpy as np
import pytest

import plait
from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.loader import load
from plait.fusion.concat_elision import join_in_place
from plait.fusion.engine import fuse, split
from plait.ir.graph import Module
from plait.kernelbuild.manager import BuildManager
from plait.ops.assembling import Concat
from plait.ops.contractions import MatMul
from plait.ops.elementwise import ADD, MAXIMUM, MINIMUM, MULTIPLY
from plait.ops.interpreter import interpret
from plait.ops.views import Reshape
from plait.options import Options
from plait.partition.segment import partition
from plait.scheduling.schedule import schedule
from support.graphs import Sketch, assert_runs_as_interpreted, compiled, launches, small_integers
from support.kernels import N, assert_kernels_are_right, on_each_host, run_on_threads
from support.onnx_models import make_model, node, run_onnxruntime


class Net:
    """Its values are named `name:channels`."""

    def __init__(self):
        self.nodes, self.weights, self.random = [], {}, np.random.default_rng(0)

    def add(self, op, inputs, channels=None, **attributes):
        name = f"v{len(self.nodes)}:{channels or inputs.split()[0].split(':')[1]}"
        self.nodes.append(node(op, inputs, name, name=name, **attributes))
        return name

    def conv(self, x, channels, size=1, groups=1):
        name, shape = f"w{len(self.nodes)}", (channels, int(x.split(":")[1]) // groups, size, size)
        weight = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        self.weights[name] = weight.astype(np.float32)
        y = self.add("Conv", f"{x} {name}", channels, pads=[size // 2] * 4, group=groups)
        return self.add("Relu", y)

    def join(self, *parts):
        return self.add("Concat", " ".join(parts), sum(int(x.split(":")[1]) for x in parts), axis=1)


def inception(n, x):
    pooled = n.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    deep = n.conv(n.conv(x, 24), 40, 3)
    return n.join(n.conv(x, 20), deep, n.conv(x, 32, 3, groups=32), pooled)


def dense_block(n, x):
    parts = [x, n.conv(x, 16, 3)]
    for _ in range(3):
        parts.append(n.conv(n.join(*parts), 16, 3))
    return n.join(*parts)


def nested(n, x):
    for _ in range(3):
        x = n.join(x, n.conv(x, 16, 3))
    return x


def u_net(n, x):
    low = n.conv(n.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 48, 3)
    n.weights["twice"] = np.float32([1, 1, 2, 2])
    return n.join(x, n.conv(n.add("Resize", f"{low} _ twice"), 32, 3))


def yolo(n, x):
    parts = [n.conv(x, 32), n.conv(x, 32)]
    for _ in range(2):
        parts.append(n.add("Add", f"{parts[-1]} {n.conv(n.conv(parts[-1], 32, 3), 32, 3)}"))
    return n.join(*parts)


def network(block, shape):
    n = Net()
    y = n.conv(block(n, n.conv("x:8", 32)), 8)
    return make_model(n.nodes, {"x:8": ("float32", shape)}, [y], n.weights), n


@pytest.mark.parametrize(
    ("block", "shape"),
    [
        *((block, [1, 8, 28, 26]) for block in (inception, dense_block, yolo)),
        *((block, ["batch", 8, 4, 6]) for block in (inception, nested, u_net)),
    ],
)
def test_a_block_copies_nothing(block, shape):
    model, net = network(block, shape)
    x = net.random.standard_normal([3 if n == "batch" else n for n in shape], np.float32)
    loaded = plait.load(model)
    (y,), (expected,) = loaded({"x:8": x}).values(), run_onnxruntime(model, {"x:8": x})
    np.testing.assert_allclose(y, expected, 0, 1e-4)
    (variant,) = loaded._dispatcher.compiled.variants
    origins = [text for launch in launches(variant) for text in launch.origins]
    assert any("Conv" in text for text in origins)
    assert not any("Concat" in text for text in origins)


def product(b, x, columns):
    weight = np.random.default_rng(columns).integers(-1, 2, (x.shape[-1], columns))
    return b.emit(MatMul(), x, b.constant(weight))


def awkward():
    """Parts that are a parameter, a result, computed, repeated, and read by others."""
    b = Sketch()
    x = b.input(N, 9)
    first, second, result = (product(b, x, columns) for columns in (17, 70, 8))
    third, fourth = product(b, first, 11), product(b, second, 12)
    parts = x, first, result, second, b.apply(MULTIPLY, x, 2), third, first, fourth
    return b.finish([b.emit(Concat(1), *parts), result, b.apply(ADD, third, 1)])


def reshaped():
    b = Sketch()
    x, y = b.input(N, 9), b.input(5, 9)
    flat = [b.emit(Reshape((v.shape[0] * 6,)), product(b, v, 6)) for v in (x, y)]
    stacked = [b.emit(Reshape((N, 1, 10)), product(b, product(b, x, n), 10)) for n in (3, 4)]
    return b.finish([b.emit(Concat(0), *flat), b.emit(Concat(1), *stacked)])


@on_each_host
@pytest.mark.parametrize(("make", "joins"), [(awkward, 1), (reshaped, 2)])
def test_any_parts(host, make, joins):
    graph = make()
    assert len(join_in_place(fuse(graph, CpuDevice.fuse_patterns)).joins) == joins
    assert_kernels_are_right(graph, host, [{"n": n} for n in (0, 1, 67)])


@pytest.mark.parametrize("seed", range(6))
def test_random_branches_share_no_slot_too_early(seed):
    random, b = np.random.default_rng(seed), Sketch()
    values = [b.input(300, 16)]
    for step in range(18):
        picked = [values[n] for n in random.integers(max(len(values) - 5, 0), len(values), 3)]
        if step % 3 == 2:
            values.append(b.emit(Concat(1), *picked[: random.integers(2, 4)]))
        y = product(b, values[-1] if step % 3 == 2 else picked[0], int(random.integers(8, 40)))
        values.append(b.apply(MINIMUM, b.apply(MAXIMUM, y, -3), 3))
    graph = b.finish(values[-3:])
    executable, inputs = compiled(graph), small_integers(graph)
    for threads in (1, 4, 4, 4):
        results = run_on_threads(executable, inputs, threads)
        for actual, expected in zip(results, interpret(graph, inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(("width", "joins"), [(16, 0), (64, 1)])
def test_narrow_parts_of_a_large_tensor_are_copied(width, joins):
    b = Sketch()
    parts = (product(b, b.input(100_000, 9), width) for _ in range(2))
    fused = fuse(b.finish([b.emit(Concat(1), *parts)]), CpuDevice.fuse_patterns)
    assert len(join_in_place(fused).joins) == joins


def test_the_tuner_tries_kernels_in_place():
    graph = awkward()
    plan = compile_module(Module({"main": graph}), CpuDevice(), Options(tune=True), {"n": 30})
    assert_runs_as_interpreted(load(plan, Options()), graph, small_integers(graph, {"n": 30}))


def test_the_parts_of_an_area_that_fails_to_build_stay_in_place():
    b = Sketch()
    x = b.input(N, 9)
    graph = b.finish([b.emit(Concat(1), *(b.apply(ADD, product(b, x, n), 1) for n in (8, 9)))])
    segment = partition(join_in_place(fuse(graph, CpuDevice.fuse_patterns)))
    segment = replace(segment, areas=tuple(part for area in segment.areas for part in split(area)))
    with BuildManager(CpuDevice(), cache=False) as manager:
        built = manager.build(segment, {})
    executable = load(schedule(built.segment, built.kernels, built.objects, ()), Options())
    assert len(launches(executable)) == 4
    assert_runs_as_interpreted(executable, graph, small_integers(graph, {"n": 30}))
