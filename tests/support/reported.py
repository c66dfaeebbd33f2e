"""Small programs for the tests of reports, profiles and checks."""

import math

import numpy as np

from support.onnx_models import make_graph, make_model, node

HOSTILE = (
    "</script><img src=x onerror=alert(1)>",
    "\"'&amp;${x}<!--",
    "[red]a[/b]\x1b[2J\u202e\n../../x",
)
_RANDOM = np.random.default_rng(0)
WEIGHTS = {
    "w": _RANDOM.standard_normal((64, 128), np.float32) / 8,
    "b": _RANDOM.standard_normal(128, np.float32),
    "v": _RANDOM.standard_normal((128, 32), np.float32) / 8,
}


def features(rows=16):
    return {"x": np.random.default_rng(1).standard_normal((rows, 64), np.float32)}


def classifier():
    """Three kernels: `hidden`, `bias` and `squash`; `scores`; and `chances`."""
    nodes = [
        node("MatMul", "x w", "hidden"),
        node("Add", "hidden b", "bias"),
        node("Tanh", "bias", "squash"),
        node("MatMul", "squash v", "scores"),
        node("Softmax", "scores", "chances"),
    ]
    return make_model(nodes, {"x": ("float32", ["rows", 64])}, ["chances"], WEIGHTS)


def looping():
    """`trips` times, `x = tanh(x @ w) @ w.T`, in the loop `looped`."""
    steps = [
        node("MatMul", "state w", "wide"),
        node("Tanh", "wide", "squash"),
        node("MatMul", "squash back", "next"),
        node("Identity", "go", "more"),
    ]
    taken = {"trip": ("int64", []), "go": ("bool", []), "state": None}
    body = make_graph(steps, taken, ["more", "next"])
    inputs = {"x": ("float32", [16, 64]), "trips": ("int64", [])}
    weights = {"w": WEIGHTS["w"], "back": WEIGHTS["w"].T}
    return make_model([node("Loop", "trips _ x", "looped", body=body)], inputs, ["looped"], weights)


def hostile():
    """Its nodes, tensors and sizes have the names in `HOSTILE`."""
    first, second, third = HOSTILE
    nodes = [node("Sqrt", "x", "y", name=first), node("Softmax", "y", "z", name=third)]
    nodes[0].input[0], nodes[1].output[0] = second, third
    return make_model(nodes, {second: ("float32", [third, 8])}, [third])


def area_under(low, high, tolerance):
    middle = (low + high) / 2
    ends, centre = (math.sin(low) + math.sin(high)) / 2, math.sin(middle)
    if abs(ends - centre) < tolerance:
        return centre * (high - low)
    return area_under(low, middle, tolerance) + area_under(middle, high, tolerance)


def jacobi(u, steps):
    for _ in range(steps):
        sums = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] = 0.25 * sums
    return np.linalg.det(u[1:5, 1:5])


def smoothed(matrix, x):
    for _ in range(3):
        x = np.tanh(np.linalg.tensorsolve(matrix, x))
    matrix[0, 0] = x[0]
    return x
