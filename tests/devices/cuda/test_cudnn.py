"""Convolutions by cuDNN agree with the interpreter, on engines that keep Plait's numerics."""

import numpy as np
import pytest

from plait.errors import DeviceError
from plait.ir.types import DType
from plait.ops.contractions import Conv
from plait.ops.elementwise import MAXIMUM
from support.kernels import M, N
from support.library_calls import OnGpu

SIZES = [{"n": 2, "m": 7}, {"n": 1, "m": 4}, {"n": 0, "m": 7}, {"n": 2, "m": 0}]
CALL, AFTER_A_PAD = ["convolution"], ["kernel", "convolution"]
SAME = Conv((1, 1), (1, 1), ((1, 1), (1, 1)))

# The op, the shapes of its input and of its weight, and the launches for float32.
CASES = {
    "same": (SAME, (N, 3, M, 5), (4, 3, 3, 3), CALL),
    "line": (Conv((2,), (1,), ((2, 2),)), (N, 2, M), (3, 2, 3), CALL),
    "volume": (
        Conv((1, 2, 1), (2, 1, 1), ((1, 1), (0, 0), (2, 2))),
        (N, 2, M, 5, 3),
        (2, 2, 2, 3, 1),
        CALL,
    ),
    "strided and dilated": (
        Conv((2, 3), (2, 1), ((0, 0), (1, 1))),
        (N, 2, M, 9),
        (3, 2, 2, 3),
        CALL,
    ),
    "groups": (Conv((1, 1), (1, 1), ((1, 1), (0, 0)), 2), (N, 4, M, 5), (6, 2, 3, 2), CALL),
    "depthwise": (Conv((1, 1), (1, 1), ((1, 1), (1, 1)), 4), (N, 4, M, 5), (4, 1, 3, 3), CALL),
    "uneven padding": (
        Conv((2, 1), (1, 1), ((0, 1), (1, 1))),
        (N, 2, M, 5),
        (3, 2, 3, 3),
        AFTER_A_PAD,
    ),
    "symbolic padding": (Conv((1,), (1,), ((M, M),)), (N, 2, M), (3, 2, 2), CALL),
    "channels last": (
        Conv((1, 1), (1, 1), ((1, 0), (1, 1)), 2, channels_last=True),
        (N, M, 5, 4),
        (3, 2, 2, 6),
        ["kernel", "kernel", "convolution", "kernel"],
    ),
}


def convolution(op=SAME, x=(1, 8, 6, 6), weight=(8, 8, 3, 3), dtype=DType.FLOAT32, **options):
    return OnGpu(lambda b: b.emit(op, *(b.input(*s, dtype=dtype) for s in (x, weight))), **options)


@pytest.mark.parametrize(("op", "x", "weight", "launches"), CASES.values(), ids=CASES)
def test_float32_is_convolved_with_channels_second(any_gpu, op, x, weight, launches):
    assert convolution(op, x, weight, exact=True).check(*SIZES).launches == launches


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_float16_is_convolved_with_channels_last(any_gpu, case):
    assert "convolution" in convolution(*case[:3], DType.FLOAT16).check(*SIZES).launches


@pytest.mark.parametrize("dtype", [DType.BFLOAT16, DType.FLOAT64], ids=str)
def test_the_other_floats_are_convolved(any_gpu, dtype):
    convolution(dtype=dtype, exact=True).check()


def test_what_cudnn_does_not_take_gets_a_generated_kernel(any_gpu):
    four_axes = Conv((1,) * 4, (1,) * 4, ((0, 1),) * 4)
    for program in (
        convolution(four_axes, (1, 2, 3, 2, 2, 3), (2, 2, 2, 1, 2, 2)),
        convolution(dtype=DType.INT32),
    ):
        assert "convolution" not in program.check().launches


def test_layouts_change_only_at_the_borders_and_weights_when_compiling(any_gpu):
    def build(b):
        x, random = b.input(N, 8, 4, 4, dtype=DType.FLOAT16), np.random.default_rng(0)
        for _ in range(2):
            weight = b.constant(random.integers(-1, 2, (8, 8, 3, 3)), DType.FLOAT16)
            x = b.apply(MAXIMUM, b.emit(SAME, x, weight), 0)
        return x

    assert OnGpu(build).check({"n": 2}).launches == ["kernel", "convolution"] * 2 + ["kernel"]


def test_float32_keeps_its_digits(any_gpu):
    pointwise = Conv((1, 1), (1, 1), ((0, 0), (0, 0)))
    shapes = (1, 64, 8, 8), (64, 64, 1, 1)
    inputs = [np.full(s, x, np.float32) for s, x in zip(shapes, (1 + 2**-14, 1), strict=True)]
    assert (convolution(pointwise, *shapes).run(inputs)[0] == 64 + 2**-8).all()


@pytest.mark.parametrize("odd", [np.nan, 1e20])
def test_one_odd_pixel_changes_only_the_outputs_whose_windows_hold_it(any_gpu, odd):
    shapes = (2, 32, 12, 12), (32, 32, 3, 3)
    x, weight = (np.ones(shape, np.float32) for shape in shapes)
    x[0, 0, 5, 5] = odd
    (y,) = convolution(SAME, *shapes).run([x, weight])
    assert (y[:, :, 1:-1, 1:-1] != 32 * 9).sum() == 32 * 9


@pytest.mark.parametrize(
    ("options", "on_tensor_cores"),
    [
        ({}, 0),
        ({"tf32": True}, 1),
        ({"dtype": DType.FLOAT16}, 1),
        ({"dtype": DType.FLOAT16, "x": (1, 3, 64, 64), "weight": (2, 3, 3, 3)}, 1),
        # With one channel, both layouts are the one that tensor cores read.
        ({"x": (1, 1, 1, 1), "weight": (1, 1, 1, 1)}, 0),
    ],
)
def test_the_options_choose_the_engine(simulated_gpu, options, on_tensor_cores):
    convolution(**options).check()
    assert simulated_gpu.convolutions == 1
    assert simulated_gpu.tensor_core_convolutions == on_tensor_cores


def test_a_shape_is_planned_once_and_freed_with_the_program(simulated_gpu):
    before = simulated_gpu.live_descriptors
    program = convolution().check({})
    simulated_gpu.reset()
    program.check({}, {})
    assert simulated_gpu.calls("cudnnBackendGetAttribute") == 0
    del program
    assert simulated_gpu.live_descriptors == before


def test_with_no_engine_left_the_error_has_the_shapes_and_the_reason(simulated_gpu):
    program = convolution(exact=True)
    simulated_gpu.fail("cudnnBackendExecute", 3000, after=1)
    message = r"convolve \[1, 8, 6, 6\] with \[8, 8, 3, 3\]: CUDNN_STATUS_NOT_SUPPORTED: details"
    with pytest.raises(DeviceError, match=message):
        program.check()
    program.check()
