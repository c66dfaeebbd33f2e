"""Positions and lengths that a rounding in float32 would move by one."""

import numpy as np
import pytest

import plait
from support.nearest import COORDINATES, ROUNDINGS, resized
from support.onnx_cases import assert_close
from support.onnx_models import make_model, node, run_compiled, run_onnxruntime

LENGTHS = [(20, 6), (30, 9), (36, 21), (14, 2), (7, 39), (7, 19), (26, 28), (38, 12), (14, 38)]


@pytest.mark.parametrize("transformation", COORDINATES)
def test_the_nearest_neighbour_at_a_ratio_of_lengths_is_exact(transformation):
    settings = {"coordinate_transformation_mode": transformation}
    nodes = [node("Shape", "like", "sizes")]
    nodes += [node("Resize", "x _ _ sizes", way, nearest_mode=way, **settings) for way in ROUNDINGS]
    inputs = {"x": ("float32", ["old"]), "like": ("float32", ["new"])}
    model = plait.load(make_model(nodes, inputs, list(ROUNDINGS), opset=19))
    for old, new in LENGTHS:
        x = np.arange(old, dtype=np.float32)
        for way, y in model(x=x, like=np.zeros(new, np.float32)).items():
            assert_close(y, resized(x, [new], transformation, way))


@pytest.mark.parametrize("scale", [0.3, 0.6, 1.2])
def test_a_scale_that_float32_only_approximates_still_has_ties(scale):
    nodes = [node("Resize", "x _ scales", "y", nearest_mode="round_prefer_ceil")]
    inputs = {"x": np.arange(27, dtype=np.float32)}
    model = make_model(nodes, inputs, ["y"], {"scales": np.float32([scale])})
    assert_close(run_compiled(model, inputs), run_onnxruntime(model, inputs))


def test_a_range_of_floats_has_the_length_that_float64_gives():
    scalars = {name: ("float32", []) for name in ("a", "b", "d")}
    counting = node("Range", "start limit step", "y")
    copies = [node("Abs", *pair) for pair in zip(scalars, counting.input, strict=True)]
    by_data = plait.load(make_model([*copies, counting], scalars, ["y"]))
    for ends in np.float32([[0, 0.3, 0.1], [0.1, 1, 0.3], [0.3, 0.9, 0.2], [1, 1.3, 0.01]]):
        wanted = np.arange(*ends.tolist()).astype(np.float32)
        constant = make_model([counting], {}, ["y"], dict(zip(counting.input, ends, strict=True)))
        assert_close(run_compiled(constant, {}), [wanted])
        assert_close(by_data(dict(zip(scalars, ends, strict=True)))["y"], wanted)
