"""Models on a GPU, against ONNX Runtime."""

import numpy as np
import pytest

import plait
from plait.cli.encoder import VOCABULARY, build_encoder
from support.onnx_models import make_model, node, run_onnxruntime

pytestmark = pytest.mark.usefixtures("any_gpu")


def assert_agrees(model, source, inputs, tolerance=1e-4):
    for actual, expected in zip(
        model(inputs).values(), run_onnxruntime(source, inputs), strict=True
    ):
        margin = tolerance * np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, 0, margin, strict=True)


def test_an_encoder_at_sizes_that_change_and_come_again():
    source, random = build_encoder(), np.random.default_rng(0)
    model = plait.load(source, device="cuda", strict=True)
    for shape in [(2, 5), (1, 3)] * 3:  # run, captured, and replayed
        mask = np.ones(shape, np.int64)
        mask[0, -1] = 0
        assert_agrees(
            model, source, {"tokens": random.integers(0, VOCABULARY, shape), "mask": mask}
        )


def residual_network(dtype):
    random = np.random.default_rng(0)
    shapes = {"stem": (8, 3, 5, 5), "bias": (8,), "each": (8, 1, 3, 3), "mix": (8, 8, 1, 1)}
    shapes |= {"dense": (10, 8), "offset": (10,)}
    nodes = [
        node("Conv", "x stem bias", "a", strides=[2, 2], auto_pad="SAME_UPPER"),
        node("Relu", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "c each", "d", group=8, pads=[1, 1, 1, 1]),
        node("Conv", "d mix bias", "e"),
        node("Add", "c e", "f"),
        node("GlobalAveragePool", "f", "g"),
        node("Flatten", "g", "h"),
        node("Gemm", "h dense offset", "y", transB=1),
    ]
    weights = {name: random.normal(0, 0.3, shape).astype(dtype) for name, shape in shapes.items()}
    return make_model(nodes, {"x": (dtype, ["n", 3, "height", 16])}, ["y"], weights)


@pytest.mark.parametrize(
    ("dtype", "tf32", "tolerance"),
    [("float32", False, 1e-4), ("float32", True, 1e-2), ("float16", False, 1e-2)],
)
def test_a_convolutional_network(dtype, tf32, tolerance):
    source, random = residual_network(dtype), np.random.default_rng(1)
    model = plait.load(source, device="cuda", strict=True, tf32=tf32)
    for shape in [(2, 3, 16, 16), (1, 3, 13, 16)] * 3:
        assert_agrees(model, source, {"x": random.normal(size=shape).astype(dtype)}, tolerance)


def test_a_saved_model_runs_without_compiling(tmp_path):
    source = residual_network("float32")
    plait.load(source, device="cuda").save(tmp_path / "model.plait")
    before = plait.stats().graphs_compiled
    assert_agrees(plait.load(tmp_path / "model.plait"), source, {"x": np.ones((1, 3, 8, 16), "f")})
    assert plait.stats().graphs_compiled == before


def test_hundreds_of_siblings_fit_the_parameters_of_a_kernel():
    names = [f"{letter}{n}" for n in range(200) for letter in "ab"]
    nodes = [node("Where", f"c a{n} b{n}", f"y{n}") for n in range(200)]
    types = {"c": ("bool", [5])} | dict.fromkeys(names, ("float32", [5]))
    source = make_model(nodes, types, [f"y{n}" for n in range(200)])
    inputs = {name: np.arange(5, dtype="f") + n for n, name in enumerate(names)}
    assert_agrees(plait.load(source, device="cuda"), source, inputs | {"c": np.arange(5) > 2})


def test_a_concatenation_of_more_parts_than_a_kernel_has_parameters():
    inputs = {f"x{n}": np.full(2, n, "f") for n in range(4200)}
    types = dict.fromkeys(inputs, ("float32", [2]))
    source = make_model([node("Concat", " ".join(inputs), "y", axis=0)], types, ["y"])
    assert_agrees(plait.load(source, device="cuda"), source, inputs)


def test_a_product_reads_the_matrix_that_a_scan_has_come_to():
    x, matrices = np.eye(4, dtype="f"), np.random.default_rng(0).random((5, 4, 4), "f")
    step = make_model([node("MatMul", "matrix old", "new")], {"old": x, "matrix": x}, ["new"])
    scan = node("Scan", "x matrices", "y", body=step.graph, num_scan_inputs=1)
    inputs = {"x": x, "matrices": matrices}
    source = make_model([scan], inputs, ["y"])
    assert_agrees(plait.load(source, device="cuda"), source, inputs)
