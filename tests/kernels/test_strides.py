"""Accesses with small strides, which are whole vectors and shuffles, and narrow groups."""

import numpy as np
import pytest

from plait.ir.types import DType
from plait.ops.assembling import Concat, Pad
from plait.ops.contractions import Conv
from plait.ops.elementwise import ADD, MAXIMUM
from plait.ops.reductions import Reduce
from plait.ops.views import Reshape, Slice, Transpose, Window
from support.graphs import Sketch
from support.kernels import M, N, assert_kernels_are_right, on_each_host

LENGTHS = [{"n": 2, "m": m} for m in (0, 1, 7, 16, 65, 1100)]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.conformance)


def stems(executable):
    return {kernel.rpartition("_")[0] for kernel in executable.plan.kernels}


@on_each_host
@pytest.mark.parametrize("dtype", [DType.FLOAT32, slow(DType.UINT8), slow(DType.BOOL)], ids=str)
def test_a_strided_load_reads_nothing_beyond_its_last_element(host, dtype):
    b, results = Sketch(), []
    for step in (2, 3, 4):
        x = b.input(N, step * M + 1, dtype=dtype)
        results.append(b.emit(Slice((0, 0), (N, M + 1), (1, step)), x))
    results.append(b.emit(Slice((0, M - 1), (N, M), (1, -1)), b.input(N, M, dtype=dtype)))
    assert_kernels_are_right(b.finish(results), host, LENGTHS)


@on_each_host
def test_a_few_streams_are_interleaved_in_registers(host):
    b = Sketch()
    pixels = b.emit(Transpose((0, 2, 1)), b.input(N, 3, M))
    padded = b.emit(Pad(((1, 0), (2, 1), (0, 0))), pixels, b.constant(7, DType.FLOAT32))
    pairs = b.emit(Concat(1), *(b.input(M, 1, dtype=DType.INT16) for _ in range(2)))
    assert stems(assert_kernels_are_right(b.finish([padded, pairs]), host, LENGTHS)) == {
        "interleave"
    }


@on_each_host
def test_channels_become_pixels_by_blocks(host):
    b = Sketch()
    phases = b.emit(Transpose((4, 0, 2, 1, 3)), b.input(N, M, 2, 2, 19))
    image = b.emit(Reshape((19, 2 * N, 2 * M)), phases)
    assert stems(assert_kernels_are_right(b.finish([image]), host, LENGTHS[:5])) == {"transpose"}


@on_each_host
@pytest.mark.parametrize("stride", [2, slow(1), slow(3)])
def test_padded_windows_slide_along_the_lanes(host, stride):
    b = Sketch()
    padded = b.emit(Pad(((0, 0), (2, 2))), b.input(N, M), b.constant(-9, DType.FLOAT32))
    windows = b.emit(Window((1,), (3,), (stride,), (1,)), padded)
    assert_kernels_are_right(b.finish([b.emit(Reduce(MAXIMUM, (2,)), windows)]), host, LENGTHS)


@on_each_host
@pytest.mark.parametrize(
    ("inputs", "outputs", "stride"), [(3, 4, 1), slow(1, 2, 1), slow(2, 2, 2), slow(8, 8, 1)]
)
def test_narrow_groups_share_a_register(host, inputs, outputs, stride):
    b, groups = Sketch(), 32 // outputs
    op = Conv((stride,) * 2, (1, 1), ((1, 1),) * 2, groups, channels_last=True)
    weight = b.constant(np.random.default_rng(0).integers(-2, 3, (3, 3, inputs, 32)), DType.FLOAT32)
    y = b.apply(ADD, b.emit(op, b.input(2, N, M, groups * inputs), weight), b.input(32))
    calls = [{"n": 3, "m": 21}, {"n": 1, "m": 1}]
    executable = assert_kernels_are_right(b.finish([y]), host, calls)
    assert (stems(executable) == {"sliding"}) == (outputs < host.machine.lanes(DType.FLOAT32))
