"""Matrix products and direct convolutions. On small integers every order of summing is exact."""

import itertools

import numpy as np
import pytest

from plait.ir.types import DType
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import ADD, MAXIMUM
from plait.ops.views import Transpose
from support.graphs import Sketch, compiled
from support.kernels import SMALL_CACHES, K, M, N, assert_kernels_are_right, on_each_host
from support.routines import HOSTS

with_each_right_operand = pytest.mark.parametrize(
    "is_weight", [True, False], ids=["weight", "data"]
)


def right_operand(b, shape, is_weight, dtype=DType.FLOAT32):
    if is_weight:
        return b.constant(np.random.default_rng(1).integers(-2, 3, shape), dtype)
    return b.input(*shape, dtype=dtype)


def with_epilogue(b, y):
    """A residual and an activation. The product is a result too."""
    return b.finish([b.apply(MAXIMUM, b.apply(ADD, y, b.input(*y.shape, dtype=y.dtype)), 0), y])


@on_each_host
def test_one_kernel_multiplies_matrices_of_any_size(host):
    b = Sketch()
    graph = with_epilogue(b, b.emit(MatMul(), b.input(N, K), b.input(K, M)))
    sizes = itertools.product([0, 1, 7, 149], [0, 1, 5, 1531], [0, 1, 16, 67])
    assert_kernels_are_right(graph, host, [dict(zip("nkm", s, strict=True)) for s in sizes])


@on_each_host
@pytest.mark.parametrize(("depth", "columns"), [(1, 2), (3, 1), (37, 23), (1531, 67)])
def test_a_packed_weight_meets_any_number_of_rows(host, depth, columns):
    b = Sketch()
    y = b.emit(MatMul(), b.input(N, depth), right_operand(b, (depth, columns), True))
    assert_kernels_are_right(with_epilogue(b, y), host, [{"n": n} for n in (*range(14), 293)])


@with_each_right_operand
@pytest.mark.parametrize("batch", [(), (2, 3)], ids=["shared", "one each"])
def test_a_batch_of_products_reads_a_transposed_operand(is_weight, batch):
    b = Sketch()
    swap = Transpose((*range(len(batch)), len(batch) + 1, len(batch)))
    right = b.emit(swap, right_operand(b, (*batch, 19, 150), is_weight))
    graph = with_epilogue(b, b.emit(MatMul(), b.input(2, 3, N, 150), right))
    assert_kernels_are_right(graph, SMALL_CACHES, [{"n": 1}, {"n": 11}])


@with_each_right_operand
@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.kind in "iuf"], ids=str)
def test_every_dtype_is_multiplied(dtype, is_weight):
    b = Sketch()
    y = b.emit(MatMul(), b.input(7, 67, dtype=dtype), right_operand(b, (67, 19), is_weight, dtype))
    assert_kernels_are_right(b.finish([y]), HOSTS["native"])


@pytest.mark.parametrize("columns", [1, 19])
def test_float16_is_summed_in_float32(columns):
    b = Sketch()
    left, right = (b.input(*shape, dtype=DType.FLOAT16) for shape in ((3, 5000), (5000, columns)))
    executable = compiled(b.finish([b.emit(MatMul(), left, right)]))
    (y,) = executable.run([np.ones(x.shape, np.float16) for x in (left, right)])
    # In float16, 2048 + 1 is 2048.
    np.testing.assert_array_equal(y, np.full((3, columns), 5000, np.float16), strict=True)


@pytest.mark.parametrize("columns", [1, 2])
def test_a_long_product_is_summed_in_blocks(columns):
    b = Sketch()
    executable = compiled(b.finish([b.emit(MatMul(), b.input(2, K), b.input(K, columns))]))
    depth = 1 << 20
    (y,) = executable.run([np.full((2, depth), 0.1, "f"), np.ones((depth, columns), "f")])
    np.testing.assert_allclose(y, depth / 10, rtol=1e-4)  # one running sum is 1% off


@with_each_right_operand
def test_a_nan_reaches_only_its_own_row(is_weight):
    b = Sketch()
    graph = b.finish([b.emit(MatMul(), b.input(11, 5), right_operand(b, (5, 19), is_weight))])
    inputs = [np.ones(x.shape, "f") for x in graph.parameters]
    inputs[0][7, 0] = np.nan
    (y,) = compiled(graph).run(inputs)
    np.testing.assert_array_equal(np.isnan(y), np.indices(y.shape)[0] == 7)


def convolution(channels, out, window, stride=1, dilation=1, padding=(1, 1), groups=1):
    rank = len(window)
    op = Conv((stride,) * rank, (dilation,) * rank, (padding,) * rank, groups)
    return op, (K, channels, *(N, M, 4)[:rank]), (out, channels // groups, *window)


CONVOLUTIONS = {
    "pointwise": convolution(13, 21, (1, 1), padding=(0, 0)),
    "strided": convolution(9, 35, (3, 3), stride=2),
    "stem": convolution(3, 16, (7, 7), stride=2, padding=(3, 3)),
    "dilated": convolution(9, 5, (3, 2), dilation=3, padding=(4, 0)),
    "wholly in the padding": convolution(9, 5, (1, 2), padding=(3, 2)),
    "groups": convolution(27, 57, (2, 3), groups=3),
    "depthwise": convolution(19, 19, (3, 3), groups=19),
    "depthwise, two each": convolution(5, 10, (5, 5), stride=2, padding=(2, 2), groups=5),
    "one output": convolution(9, 1, (3, 3)),
    "deep": convolution(301, 19, (3,), stride=2),
    "many taps": convolution(8, 4, (9, 9), padding=(4, 4)),
    "volume": convolution(8, 6, (2, 3, 3)),
}
IMAGES = [{"k": 2, "n": 13, "m": 7}, {"k": 1, "n": 3, "m": 1}, {"k": 0, "n": 5, "m": 5}]


@with_each_right_operand
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_one_compile_convolves_images_of_any_size(name, is_weight):
    op, image, weight = CONVOLUTIONS[name]
    b = Sketch()
    y = b.emit(op, b.input(*image), right_operand(b, weight, is_weight))
    for host in (HOSTS["native"], SMALL_CACHES):
        assert_kernels_are_right(with_epilogue(b, y), host, IMAGES)


@on_each_host
@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.FLOAT64, DType.INT32], ids=str)
def test_other_dtypes_are_convolved(dtype, host):
    op, image, weight = CONVOLUTIONS["groups"]
    b = Sketch()
    y = b.emit(op, b.input(*image, dtype=dtype), right_operand(b, weight, True, dtype))
    assert_kernels_are_right(b.finish([y]), host, IMAGES)


@pytest.mark.parametrize("columns", [64, 77])
def test_a_large_operand_that_many_rows_meet_is_packed_once(columns):
    b = Sketch()
    y = b.emit(MatMul(), b.input(2, 150, 130), b.emit(Transpose((1, 0)), b.input(columns, 130)))
    executable = assert_kernels_are_right(with_epilogue(b, y), SMALL_CACHES)
    assert len(executable.plan.kernels) == 2


@with_each_right_operand
@pytest.mark.parametrize(
    "form",
    [
        convolution(13, 21, (1, 1), padding=(0, 0)),
        convolution(1, 37, (10,), stride=2, padding=(4, 1)),
        convolution(2, 19, (3, 2), dilation=2, padding=(0, 3)),
    ],
    ids=["pointwise", "strided", "dilated"],
)
def test_a_lone_convolution_with_small_patches_keeps_its_channels_first(form, is_weight):
    op, (_, channels, *space), weight = form
    b = Sketch()
    x = b.input(1, channels, *([301] if len(space) == 1 else [13, 11]))
    y = b.emit(op, x, right_operand(b, weight, is_weight))
    executable = assert_kernels_are_right(with_epilogue(b, y), HOSTS["native"])
    assert len(executable.plan.kernels) <= 2
