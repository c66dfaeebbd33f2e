"""Forms of operators that have a faster translation of their own, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

import plait
from support.onnx_cases import assert_close
from support.onnx_models import make_model, node, run_compiled, run_onnxruntime

RNG = np.random.default_rng(0)
IMAGE = RNG.standard_normal((2, 3, 12, 20), np.float32)
HUGE = {"kernel_shape": [99, 99], "strides": [99, 99], "ceil_mode": 1}
WIDE = {"kernel_shape": [7, 9], "pads": [3, 4, 2, 1]}


def columns(*shape):
    return RNG.standard_normal(shape, np.float32)


CASES = {
    "a maximum by axes": ("MaxPool", IMAGE, [], WIDE),
    "an average by axes": ("AveragePool", IMAGE, [], WIDE | {"strides": [1, 2]}),
    "a window beyond the image": ("AveragePool", IMAGE, [], HUGE | {"pads": [1, 0, 0, 2]}),
    "one window along one axis": ("MaxPool", IMAGE, [], {"kernel_shape": [12, 3]}),
    "a wide filter": (
        "Resize",
        IMAGE,
        [None, None, [2, 3, 3, 2]],
        {"mode": "cubic", "antialias": 1},
    ),
    "tiles": ("Col2Im", columns(2, 12, 6), [[5, 9], [2, 3]], {"strides": [2, 3]}),
    "shifted tiles": (
        "Col2Im",
        columns(1, 24, 20),
        [[7, 9], [3, 4]],
        {"strides": [1, 2], "dilations": [2, 1], "pads": [1, 2, 1, 0]},
    ),
    "padding beyond the image": ("Col2Im", columns(1, 9, 16), [[2, 2], [3, 3]], {"pads": [2] * 4}),
    "many boxes": (
        "NonMaxSuppression",
        abs(columns(2, 300, 4)),
        [columns(2, 3, 300), [99], np.float32([0.3]), np.float32([-1])],
        {},
    ),
    "no candidate": (
        "NonMaxSuppression",
        columns(1, 9, 4),
        [columns(1, 2, 9), [5], np.float32([0.3]), np.float32([99])],
        {},
    ),
    "a grid": ("AffineGrid", columns(2, 3, 4), [[2, 1, 2, 4, 5]], {"align_corners": 1}),
    **{
        mode: ("Pad", IMAGE, [[0, 0, 11, 0, 0, 1, 2, 19]], {"mode": mode})
        for mode in ("reflect", "edge", "wrap")
    },
}


def assert_agrees(run, op_type, x, constants, attributes):
    weights = {f"c{n}": c for n, c in enumerate(constants) if c is not None}
    names = ["x", *("_" if c is None else f"c{n}" for n, c in enumerate(constants))]
    step = node(op_type, " ".join(names), "y", **attributes)
    model = make_model([step], {"x": x}, ["y"], weights, opset=20)
    assert_close(run(model, {"x": x}), run_onnxruntime(model, {"x": x}), atol=1e-5)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_form_agrees(case):
    assert_agrees(run_compiled, *case)


@pytest.mark.conformance
def test_the_forms_agree_on_a_gpu(simulated_gpu):
    for case in CASES.values():
        assert_agrees(partial(run_compiled, device="cuda"), *case)


def test_a_window_far_larger_than_the_image_visits_only_the_image():
    proto = make_model([node("MaxPool", "x", "y", **HUGE)], {"x": ("f4", [2, 3, "h", "w"])}, ["y"])
    model = plait.load(proto, cache=False)
    for x in (IMAGE, columns(2, 3, 100, 5)):
        assert_close([model(x=x)["y"]], run_onnxruntime(proto, {"x": x}))
    assert sum(kernel.flops for kernel in plait.explain(model, x=IMAGE).kernels) <= IMAGE.size


@pytest.mark.conformance
def test_a_volume_is_convolved_by_winograd_s_method():
    weights = {"w": columns(32, 32, 3, 3, 3) / 30}
    x = columns(1, 32, 9, 10, 11)
    x[0, 3, 4, 5, 6] = np.nan
    proto = make_model([node("Conv", "x w", "y", pads=[1] * 6)], {"x": x}, ["y"], weights)
    model = plait.load(proto, cache=False)
    assert_close([model(x=x)["y"]], run_onnxruntime(proto, {"x": x}), atol=2e-5)


def test_the_remainder_of_floats_is_exact():
    scales = np.float32(2) ** RNG.integers(-30, 30, (2, 4000), dtype=np.int8)
    x, y = columns(2, 4000) * scales
    x[:64] = y[:64] * np.float32(2**24 - 3)
    x[64:2000] = np.nextafter(y[64:2000] * RNG.integers(0, 9999, 1936).astype("f4"), 0)
    proto = make_model([node("Mod", "x y", "z", fmod=1)], {"x": x, "y": y}, ["z"])
    assert plait.load(proto)(x=x, y=y)["z"].tobytes() == np.fmod(x, y).tobytes()
