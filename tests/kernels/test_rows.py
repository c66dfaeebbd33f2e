"""Reductions, gathers and transposes."""

import itertools
import math

import numpy as np
import pytest

from plait.devices.cpu.device import CpuDevice
from plait.ir.graph import Origin
from plait.ir.types import DType
from plait.ops.assembling import Gather, GatherElements, Pad
from plait.ops.elementwise import ADD, MAXIMUM, MINIMUM, MULTIPLY, NEGATIVE, Cast
from plait.ops.reductions import Reduce
from plait.ops.views import Transpose
from support.graphs import Sketch, compiled
from support.kernels import M, N, assert_kernels_are_right, on_each_host
from support.routines import HOSTS

MATRICES = [{"n": n, "m": m} for n, m in itertools.product([0, 1, 7, 16, 67], repeat=2)]
along_each_axis = pytest.mark.parametrize("axis", [0, 1])


@pytest.mark.parametrize("dtype", [d for d in DType if d.kind in MAXIMUM.kinds], ids=str)
def test_every_dtype_is_reduced_along_any_axes(dtype):
    b = Sketch()
    x = b.input(N, M, dtype=dtype)
    combiners = [MAXIMUM, MINIMUM] + [ADD] * (dtype is not DType.BOOL)
    combiners += [MULTIPLY] * dtype.is_integer
    axes = itertools.cycle([(1,), (0,), (0, 1)])
    graph = b.finish([b.emit(Reduce(combiner, next(axes)), x) for combiner in combiners])
    assert_kernels_are_right(graph, HOSTS["native"], MATRICES)


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, N), (1,)), ((N, 9), (0,)), ((N, 2, 3), (0, 2)), ((N, 3), (0, 1))]
)
def test_a_long_sum_is_taken_in_blocks(shape, axes):
    b = Sketch()
    executable = compiled(b.finish([b.emit(Reduce(ADD, axes), b.input(*shape))]))
    x = np.full([300_007 if size == N else size for size in shape], 0.1, np.float32)
    count = math.prod(x.shape[axis] for axis in axes)
    np.testing.assert_allclose(executable.run([x])[0], count / 10, rtol=5e-6)


@along_each_axis
def test_float16_is_summed_in_float32(axis):
    b = Sketch()
    graph = b.finish([b.emit(Reduce(ADD, (axis,)), b.input(N, M, dtype=DType.FLOAT16))])
    x = np.tile(np.array([60000, 60000, 1, -60000, -60000], np.float16), (9, 25))
    (y,) = compiled(graph).run([np.ascontiguousarray(x if axis else x.T)])
    np.testing.assert_array_equal(y.ravel(), np.full(9, 25, np.float16), strict=True)


@along_each_axis
@pytest.mark.parametrize("combiner", [ADD, MAXIMUM, MINIMUM], ids=str)
def test_a_nan_is_found_in_every_lane_and_in_the_tail(combiner, axis):
    b = Sketch()
    executable = compiled(b.finish([b.emit(Reduce(combiner, (axis,)), b.input(N, M))]))
    x = np.where(np.eye(68, 67), np.float32("nan"), np.float32(1))
    (y,) = executable.run([np.ascontiguousarray(x if axis else x.T)])
    assert np.isnan(y.ravel()).tolist() == [True] * 67 + [False]


@on_each_host
@along_each_axis
def test_softmax_serves_any_size(axis, host):
    b = Sketch()
    assert_kernels_are_right(b.finish([b.softmax(b.input(N, M), axis)]), host, MATRICES, 1e-6)


GATHERS = {
    "rows": (Gather(0), (5, 19), (67,)),
    "columns": (Gather(1), (3, 5), (67,)),
    "elements": (GatherElements(1), (2, 5), (2, 67)),
}


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", GATHERS)
def test_a_bad_index_is_named_wherever_it_is_and_the_next_call_works(name, fuse):
    op, data, positions = GATHERS[name]
    b = Sketch()
    b.origin = Origin("the lookup")
    picked = b.emit(op, b.input(*data), b.input(*positions, dtype=DType.INT64))
    b.origin = Origin("the sum")
    executable = compiled(b.finish([b.emit(Reduce(ADD, (op.axis,)), picked)]), fuse=fuse)
    x = np.arange(math.prod(data), dtype=np.float32).reshape(data)
    good = np.random.default_rng(0).integers(-5, 5, positions)
    take = np.take if isinstance(op, Gather) else np.take_along_axis
    for place, index in itertools.product([0, 33, -1], [5, -6, 2**32, 2**63 - 1, -(2**63)]):
        bad = good.copy()
        bad.flat[place] = index
        with pytest.raises(IndexError, match=f"the lookup: index {index} .* length 5"):
            executable.run([x, bad])
        expected = take(x, good, op.axis).sum(op.axis, keepdims=True)
        np.testing.assert_array_equal(executable.run([x, good])[0], expected)


@on_each_host
def test_lanes_in_the_tail_or_the_padding_check_no_index(host):
    b = Sketch()
    # A lane that loads no index holds 0, which this makes a bad one.
    indices = b.apply(ADD, b.apply(NEGATIVE, b.input(N, dtype=DType.INT64)), 1000)
    picked = b.emit(Gather(0), b.input(M), indices)
    graph = b.finish([b.emit(Pad(((3, 5),)), picked, b.constant(7))])
    executable = compiled(graph, CpuDevice(host))
    for count, table in [(0, []), (1, [4]), (11, [4, 5, 6])]:
        (y,) = executable.run([np.full(count, 1000), np.array(table, np.float32)])
        assert y.tolist() == [7] * 3 + [4] * count + [7] * 5


@on_each_host
@pytest.mark.parametrize("dtype", [DType.BOOL, DType.FLOAT16, DType.FLOAT32, DType.INT64], ids=str)
def test_a_matrix_of_any_size_is_transposed(dtype, host):
    b = Sketch()
    graph = b.finish([b.emit(Transpose((1, 0)), b.input(N, M, dtype=dtype))])
    assert_kernels_are_right(graph, host, MATRICES)


@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3)))[1:], ids=str)
def test_transposed_and_plain_inputs_of_two_dtypes_meet(permutation):
    b = Sketch()
    narrow = b.emit(Transpose(permutation), b.input(N, 17, M, dtype=DType.INT8))
    y = b.apply(ADD, b.emit(Cast(DType.FLOAT32), narrow), b.input(*narrow.shape))
    assert_kernels_are_right(b.finish([y, narrow]), HOSTS["native"], MATRICES)


@pytest.mark.parametrize("shape", [(2, 1031, 19), (2, 19, 1031), (1, N, 40)], ids=str)
def test_a_long_transposition_goes_in_chunks(shape):
    b = Sketch()
    graph = b.finish([b.emit(Transpose((0, 2, 1)), b.input(*shape))])
    assert_kernels_are_right(graph, HOSTS["native"], [{"n": n} for n in (0, 1, 257, 1031)])
