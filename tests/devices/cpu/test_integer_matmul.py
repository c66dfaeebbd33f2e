"""Integer products on bytes and on int16 are exact, even at the ends of their ranges."""

import numpy as np
import pytest

from plait.devices.cpu.device import CpuDevice
from plait.ir.types import DType
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import SUBTRACT, Cast
from plait.ops.interpreter import interpret
from support.foreign_hosts import CORTEX_A72, HASWELL, ICE_LAKE, NEOVERSE
from support.graphs import Sketch, compiled, in_formats
from support.kernels import fenced, on_each_host

PRODUCTS = {
    "matrix": (MatMul(), (13, 1540), (1540, 23)),
    "batch": (MatMul(), (2, 5, 8), (2, 8, 40)),
    "even depth": (MatMul(), (3, 6), (6, 9)),
    "odd depth": (MatMul(), (3, 7), (7, 9)),
    "one column": (MatMul(), (3, 8), (8, 1)),
    "groups": (Conv((1,), (1,), ((0, 0),), groups=2), (2, 16, 9), (10, 8, 3)),
    "three channels": (Conv((2, 2), (1, 1), ((3, 2), (1, 3))), (1, 3, 9, 8), (20, 3, 5, 5)),
    "depthwise": (Conv((1, 2), (1, 1), ((1, 1), (1, 1)), groups=24), (1, 24, 5, 19), (24, 1, 3, 3)),
    "padded": (Conv((2, 1), (1, 1), ((1, 1), (1, 1))), (1, 12, 6, 5), (18, 12, 3, 3)),
}


def extremes(random, low, high, shape, dtype):
    return random.choice([low, high, high, (low + high) // 2], shape).astype(dtype)


def quantised(name, dtype, limit):
    op, left, right = PRODUCTS[name]
    b, wide = Sketch(), Cast(DType.INT32)
    x, zero = (b.emit(wide, b.input(*shape, dtype=dtype)) for shape in (left, ()))
    weight = extremes(np.random.default_rng(0), -limit, limit - 1, right, np.int32)
    return b.finish([b.emit(op, b.apply(SUBTRACT, x, zero), b.constant(weight, DType.INT32))])


@on_each_host
@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(("dtype", "limit"), [(DType.UINT8, 64), (DType.INT8, 128)], ids=str)
def test_no_sum_saturates(host, name, dtype, limit):
    graph, limits = quantised(name, dtype, limit), np.iinfo(dtype.numpy)
    executable, shape = compiled(graph, CpuDevice(host)), graph.parameters[0].shape
    x = fenced(extremes(np.random.default_rng(1), limits.min, limits.max, shape, dtype.numpy))
    for zero in (limits.min, 3, limits.max):
        inputs = [x, np.array(zero, dtype.numpy)]
        np.testing.assert_array_equal(executable.run(inputs), interpret(graph, inputs), strict=True)


@pytest.mark.parametrize(
    ("host", "dtype", "limit", "expected"),
    [
        (HASWELL, DType.UINT8, 64, DType.UINT8),
        (HASWELL, DType.UINT8, 128, DType.INT16),
        (ICE_LAKE, DType.INT8, 128, DType.UINT8),
        (ICE_LAKE, DType.UINT8, 256, DType.INT16),
        (NEOVERSE, DType.UINT8, 128, DType.INT8),
        (CORTEX_A72, DType.UINT8, 128, DType.INT16),
        (HASWELL, DType.INT16, 128, DType.INT32),
        (HASWELL, DType.UINT8, 40_000, DType.INT32),
    ],
)
def test_the_narrowest_exact_type_is_chosen(host, dtype, limit, expected):
    graph = quantised("matrix", dtype, limit)
    narrowed = in_formats(graph, CpuDevice(host))
    (product,) = (node for node in narrowed.nodes if isinstance(node.op, MatMul))
    assert product.inputs[0].dtype is expected
    random = np.random.default_rng(1)
    inputs = [random.integers(-128, 256, x.shape).astype(dtype.numpy) for x in graph.parameters]
    np.testing.assert_array_equal(interpret(narrowed, inputs), interpret(graph, inputs))
