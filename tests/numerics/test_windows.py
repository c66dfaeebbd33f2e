"""A NaN or an infinity reaches just the outputs whose windows hold it."""

import numpy as np
import pytest

import plait
from support.onnx_models import make_model, node, run_compiled


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_tap_that_overhangs_the_signal_adds_nothing(dtype):
    def slide(a, v):
        return np.convolve(a, v), np.convolve(v, a, "same"), np.correlate(a, v, "same")

    jitted = plait.jit(slide)
    for length, width in ((40, 19), (7, 4), (5, 5)):
        a, v = np.arange(1, length + 1).astype(dtype), np.arange(2, width + 2).astype(dtype)
        for place in (0, -1):
            spoilt = np.where(np.arange(width) == place % width, np.nan, v)
            for actual, expected in zip(jitted(a, spoilt), slide(a, spoilt), strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("window", "strides", "dilations", "groups"),
    [
        ((3, 3), (2, 2), (1, 1), 1),
        ((5, 1), (3, 2), (1, 1), 2),
        ((3, 4), (1, 2), (2, 3), 1),
        ((3, 2), (4, 2), (6, 1), 2),
    ],
    ids=str,
)
def test_a_transposed_convolution_multiplies_by_no_inserted_zero(
    window, strides, dilations, groups
):
    random = np.random.default_rng(0)
    x = random.integers(1, 9, (2, 4, 5, 6)).astype(np.float32)
    weight = random.integers(1, 9, (4, 3, *window)).astype(np.float32)
    x[0, 0, 2, 2], x[1, 3, 4, 0] = np.nan, np.inf
    axes = zip(x.shape[2:], window, strides, dilations, strict=True)
    expected = np.zeros((2, 3 * groups, *((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes)))
    for channel, out, i, j in np.ndindex(weight.shape):
        plane = expected[:, channel * groups // 4 * 3 + out, i * dilations[0] :, j * dilations[1] :]
        places = plane[:, :: strides[0], :: strides[1]][:, :5, :6]
        places += x[:, channel] * weight[channel, out, i, j]
    step = node("ConvTranspose", "x w", "y", strides=strides, dilations=dilations, group=groups)
    model = make_model([step], {"x": ("float32", ["n", 4, "height", 6])}, ["y"], {"w": weight})
    np.testing.assert_array_equal(run_compiled(model, {"x": x})[0], expected)
