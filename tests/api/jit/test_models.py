"""Loaded models, called inside jitted functions."""

import numpy as np
import pytest

import plait
from support.jitting import check
from support.onnx_models import make_model, node


@pytest.fixture(scope="module")
def layer():
    nodes = [node("MatMul", "x w", "product"), node("Tanh", "product", "y")]
    weight = np.random.default_rng(0).standard_normal((8, 8), np.float32) / 4
    return plait.load(make_model(nodes, {"x": ("float32", ["n", 8])}, ["y"], {"w": weight}))


def test_a_model_is_compiled_into_a_loop(layer):
    def settle(x):
        steps = 0
        while np.abs(x).max() > 0.01:
            x = layer({"x": x})["y"] * 0.5 + layer(x=x[::-1])["y"] * 0.1
            steps += 1
        return x, steps

    jitted = plait.jit(settle, strict=True)
    for rows in (3, 5, 9):
        check(jitted, np.ones((rows, 8), np.float32), tolerance=100)
    assert len(jitted._variants) == 2


def test_another_model_as_an_argument_gives_its_own_result(layer):
    other = plait.load(make_model([node("Neg", "x", "y")], {"x": ("float32", ["n", 8])}, ["y"]))
    jitted, x = plait.jit(lambda model, x: model(x=x)["y"] + 1), np.ones((2, 8), np.float32)
    for model in (layer, other):
        np.testing.assert_allclose(jitted(model, x), model(x=x)["y"] + 1, 1e-6)


def test_a_wrong_input_is_named_with_the_line(layer):
    jitted = plait.jit(lambda x: layer(x=x), strict=True)
    for x in (np.ones((2, 8)), np.ones((2, 7), np.float32), np.ones(8, np.float32)):
        with pytest.raises(plait.InputError, match=r"test_models.py:\d+.*must be float32\[n, 8\]"):
            jitted(x)
    with pytest.raises(plait.InputError, match="'y'"):
        plait.jit(lambda x: layer(y=x), strict=True)(np.ones((2, 8), np.float32))
