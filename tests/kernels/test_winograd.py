"""Convolutions that the CPU runs by Winograd's method, against direct ones in float64."""

from dataclasses import replace

import numpy as np
import pytest

from plait.devices.cpu.device import CpuDevice
from plait.ops.contractions import Conv
from plait.ops.elementwise import ADD, MAXIMUM
from plait.ops.interpreter import interpret
from plait.ops.winograd import WinogradConv, WinogradInput
from support.graphs import (
    Sketch,
    assert_runs_as_interpreted,
    compiled,
    in_formats,
    launches,
    small_integers,
)
from support.kernels import K, M, N, on_each_host, rounding_inputs
from support.routines import HOSTS

CHANNELS, OUT = 67, 70


def layer(batch, space, window, padding, dilations=None):
    """A convolution with a bias and a ReLU: its graph, and a function that computes it in NumPy."""
    random = np.random.default_rng(0)
    weight, bias = random.integers(-2, 3, (OUT, CHANNELS, *window)), random.integers(-9, 9, OUT)
    bias = bias.reshape(OUT, *(1,) * len(window))
    b, ones = Sketch(), (1,) * len(window)
    dilations = dilations or ones
    y = b.emit(Conv(ones, dilations, padding), b.input(batch, CHANNELS, *space), b.constant(weight))

    def reference(x):
        padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding])
        axes = tuple(range(2, x.ndim))
        extents = [(size - 1) * step + 1 for size, step in zip(window, dilations, strict=True)]
        patches = np.lib.stride_tricks.sliding_window_view(padded, extents, axes)
        patches = patches[(..., *(slice(None, None, step) for step in dilations))]
        sums = np.tensordot(patches, weight, ([1, *range(x.ndim, patches.ndim)], [1, *axes]))
        return np.maximum(np.moveaxis(sums, -1, 1) + bias, 0)

    return b.finish([b.apply(MAXIMUM, b.apply(ADD, y, bias), 0)]), reference


def both_forms(graph, host=HOSTS["native"]):
    """With a cache that holds the weights, a layer is one kernel, and with a small one three."""
    for op, cache in ((WinogradConv, 4 << 20), (WinogradInput, 32 << 10)):
        device = CpuDevice(replace(host, level2_bytes=cache))
        formatted = in_formats(graph, device)
        assert any(isinstance(node.op, op) for node in formatted.nodes)
        yield formatted, compiled(graph, device)


def assert_outliers_stay_in_their_windows(executable, reference, x):
    """Each lies in the last channel, at a corner of the image and at a pixel within."""
    clean = reference(x)
    places = (-1, -1, *([0, n // 2] for n in x.shape[2:]))
    for outlier in (np.nan, -np.inf, -9999, 1e20):
        x[places] = outlier
        with np.errstate(invalid="ignore"):
            expected = reference(x)
        (actual,) = executable.run([x])
        is_reached = (expected != clean).any(1, keepdims=True)
        margins = 2e-5 * np.where(is_reached, abs(np.nan_to_num(outlier, neginf=0)), 0)
        assert np.isclose(actual, expected, 0, margins + 2e-5 * clean.max(initial=1), True).all()


def assert_tiled_and_close(graph, reference, calls=({},), host=HOSTS["native"]):
    for formatted, executable in both_forms(graph, host):
        for sizes in calls:
            inputs = rounding_inputs(graph, sizes)
            expected = reference(*inputs)
            for (actual,) in (executable.run(inputs), interpret(formatted, inputs)):
                assert actual.shape == expected.shape
                np.testing.assert_allclose(actual, expected, 0, 2e-5 * expected.max(initial=1))
        assert_outliers_stay_in_their_windows(executable, reference, *inputs)


@on_each_host
def test_one_compile_serves_images_that_end_in_part_of_a_tile(host):
    sizes = [(1, 1, 1), (2, 2, 3), (1, 8, 12), (3, 13, 6), (0, 5, 5), (1, 31, 29)]
    calls = [dict(zip("knm", call, strict=True)) for call in sizes]
    assert_tiled_and_close(*layer(K, (N, M), (3, 3), ((1, 1), (1, 1))), calls, host)


@pytest.mark.parametrize(
    ("space", "window", "padding"),
    [
        ((28, 28), (3, 3), ((0, 0), (0, 0))),
        ((23, 29), (3, 3), ((0, 3), (5, 0))),
        ((23, 29), (5, 5), ((2, 2), (2, 2))),
        ((23, 29), (1, 5), ((1, 0), (2, 2))),
        ((33, 29), (2, 3), ((1, 0), (1, 1))),
        ((301,), (5,), ((4, 0),)),
    ],
    ids=str,
)
def test_any_window_and_padding(space, window, padding):
    assert_tiled_and_close(*layer(2, space, window, padding))


def test_dilated_windows_interleave_their_tiles():
    calls = [{"n": 1}, {"n": 40}, {"n": 301}]
    assert_tiled_and_close(*layer(2, (N,), (5,), ((12, 12),), (6,)), calls)
    assert_tiled_and_close(*layer(2, (23, 29), (3, 3), ((2, 1), (0, 3)), (2, 3)))


@pytest.mark.parametrize("tap", [(0, 0), (1, 1), (2, 0)], ids=str)
def test_an_outlier_that_meets_only_weights_of_zero_changes_nothing(tap):
    weight = np.zeros((64, 64, 3, 3))
    weight[..., tap[0], tap[1]] = np.eye(64)
    b = Sketch()
    conv = Conv((1, 1), (1, 1), ((0, 0), (0, 0)))
    graph = b.finish([b.emit(conv, b.input(1, 64, 42, 42), b.constant(weight))])
    (x,) = rounding_inputs(graph)
    x[0, 5, ::7, ::7] = 1e9  # at every place within a tile
    expected = x[..., tap[0] :, tap[1] :][..., :40, :40]
    for _, executable in both_forms(graph):
        np.testing.assert_allclose(executable.run([x])[0], expected, 1e-6, 1e-4)


def test_ordinary_tiles_are_not_convolved_directly():
    """That would be exact on small integers."""
    graph, reference = layer(1, (42, 42), (3, 3), ((1, 1), (1, 1)))
    (x,) = small_integers(graph)
    for _, executable in both_forms(graph):
        is_rounded = (executable.run([x])[0] != reference(x)).any(1)[0]
        assert np.pad(is_rounded, (0, 2)).reshape(11, 4, 11, 4).any((1, 3)).all()


def test_exact_convolves_directly():
    graph, _ = layer(1, (28, 28), (3, 3), ((1, 1), (1, 1)))
    exact = compiled(graph, exact=True)
    assert len(launches(exact)) < len(launches(compiled(graph)))
    (x,) = small_integers(graph)
    assert_runs_as_interpreted(exact, graph, [x], tolerance=0)
