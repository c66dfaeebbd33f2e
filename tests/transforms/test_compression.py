"""The options `weights` and `precision`."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest

import plait
from plait.cli.arguments import ModelFile
from plait.cli.check import check_model
from plait.devices.cpu.host import detect_host
from support.onnx_models import make_model, node

SIZE = 320
RANDOM = np.random.default_rng(0)
TABLE, MATRIX = RANDOM.standard_normal((2, SIZE, SIZE), np.float32)
TABLE[0], TABLE[1], MATRIX[:32] = 0, 3, 0
IDS = np.arange(40)


def proto(matrix=MATRIX):
    nodes = [node("Gather", "table ids", "x"), node("MatMul", "x w", "y")]
    return make_model(nodes, {"ids": IDS}, ["x", "y"], {"table": TABLE, "w": matrix})


def error(actual, expected):
    return np.std(actual - expected) / np.std(expected)


@pytest.mark.parametrize(
    ("weights", "most_bytes", "most_error"),
    [("float16", 2, 3e-4), ("bfloat16", 2, 2e-3), ("int8", 1.25, 6e-3), ("int4", 0.75, 8e-2)],
)
def test_each_format_has_its_size_and_its_error(weights, most_bytes, most_error):
    model = plait.load(proto(), weights=weights)
    stored = sum(w.nbytes for w in model._dispatcher.compiled.variants[0].plan.weights)
    assert stored <= 2 * most_bytes * SIZE**2
    x, y = model(ids=IDS).values()
    assert 0 < error(x, TABLE[IDS]) < most_error and not x[0].any()
    assert error(y, TABLE[IDS] @ MATRIX) < 2 * most_error


@pytest.mark.parametrize(("weights", "number"), [("float16", 1e5), ("int4", np.inf)])
def test_a_weight_that_does_not_fit_is_left_alone(weights, number):
    matrix = MATRIX.copy()
    matrix[40, 0] = number
    x, y = plait.load(proto(matrix), weights=weights)(ids=IDS).values()
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, x @ matrix, 1e-5, 1e-4)


def test_precision_rounds_both_operands_where_the_processor_multiplies_bfloat16():
    dtype = ml_dtypes.bfloat16 if detect_host().has_bfloat16_dot else np.float32
    left, right = (x.astype(dtype).astype(np.float64) for x in (TABLE[IDS], MATRIX))
    y = plait.load(proto(), precision="bfloat16")(ids=IDS)["y"]
    np.testing.assert_allclose(y, left @ right, 0, 1e-4)


@pytest.mark.conformance
def test_a_gpu_and_a_jitted_loop_take_the_option(simulated_gpu):
    def twice(x, count):
        for _ in range(count):
            x = np.tanh(x @ MATRIX / 16)
        return x

    y = plait.load(proto(), device="cuda", weights="int8")(ids=IDS)["y"]
    assert 1e-4 < error(y, TABLE[IDS] @ MATRIX) < 1e-2
    for control in ("actors", "native"):
        actual = plait.jit(twice, weights="int8", control=control)(TABLE[:3], 2)
        assert error(actual, twice(TABLE[:3], 2)) < 3e-2


def test_unknown_choices_are_refused():
    for options in (
        {"weights": "int3"},
        {"precision": 16},
        {"precision": "bfloat16", "exact": True},
    ):
        with pytest.raises(ValueError, match=next(iter(options))):
            plait.load(proto(), **options)


def test_check_gives_the_cost_of_each_option(tmp_path, capsys):
    onnx.save(proto(), path := tmp_path / "model.onnx")
    file = ModelFile(path, None, None, False, "int8", "bfloat16")
    assert check_model(file, [f"ids={IDS.tolist()}"], as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["finding"] == "agrees" and len(report["costs"]) == 3
    assert 1e-3 < report["costs"]["weights=int8"]["y"] < 2e-2
    assert report["costs"]["precision=bfloat16"]["x"] == 0
