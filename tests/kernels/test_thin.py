"""Attention for few queries, which reads its keys and values in place."""

import pytest

from plait.ir.types import DType
from plait.ops.contractions import MatMul
from plait.ops.elementwise import MULTIPLY, Cast
from plait.ops.views import Broadcast, Reshape, Transpose
from support.graphs import Sketch, launches
from support.kernels import M, N, assert_kernels_are_right, on_each_host


@on_each_host
@pytest.mark.parametrize(
    ("group", "size", "dtype"),
    [
        (3, 24, DType.FLOAT16),
        pytest.param(7, 128, DType.FLOAT32, marks=pytest.mark.conformance),
        pytest.param(10, 5, DType.FLOAT32, marks=pytest.mark.conformance),
    ],
)
def test_heads_that_share_a_cache(host, group, size, dtype):
    b = Sketch()

    def cache():
        shared = b.emit(Broadcast((2, 2, group, M, size)), b.input(2, 2, 1, M, size, dtype=dtype))
        return b.emit(Cast(DType.FLOAT32), b.emit(Reshape((2, 2 * group, M, size)), shared))

    keys = b.apply(MULTIPLY, b.emit(Transpose((0, 1, 3, 2)), cache()), 0.25)
    scores = b.emit(MatMul(), b.input(2, 2 * group, N, size), keys)
    graph = b.finish([b.emit(MatMul(), b.softmax(scores, 3), cache())])
    calls = [{"n": n, "m": m} for n, m in ((1, 1), (1, 133), (3, 17), (4, 70), (0, 5), (2, 0))]
    executable = assert_kernels_are_right(graph, host, calls, tolerance=1e-5)
    assert len(launches(executable)) == 1
