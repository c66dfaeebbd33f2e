import os
import threading
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import plait
from plait.api.model import count_variants
from support.dense import counting
from support.onnx_models import make_model, node


def identity(dtype, shape=None):
    shape = ["n"] if shape is None else shape
    return plait.load(make_model([node("Identity", "x", "y")], {"x": (dtype, shape)}, ["y"]))


def test_outputs_come_by_name_in_the_order_of_the_graph(dense):
    model = plait.load(dense.proto())
    assert list(model(dense.inputs())) == ["y", "product"]
    dense.check(model)


def test_inputs_may_be_keywords_any_mapping_or_both(dense):
    model = plait.load(dense.proto())
    dense.check(lambda inputs: model(**inputs))
    dense.check(lambda inputs: model(MappingProxyType(inputs)))
    dense.check(lambda inputs: model({"shift": inputs["shift"]}, x=inputs["x"]))


@pytest.mark.parametrize("name", ["self", "inputs", "named", "class", "input.1", "a/b:0", "名"])
def test_an_input_may_have_any_name(name):
    model = plait.load(make_model([node("Neg", name, "y")], {name: ("int32", [2])}, ["y"]))
    x = np.array([1, -2], np.int32)
    assert_array_equal(model(**{name: x})["y"], -x)
    assert_array_equal(model({name: x})["y"], -x)


def test_a_model_with_no_inputs_is_called_with_none():
    model = plait.load(make_model([node("Neg", "w", "y")], {}, ["y"], {"w": np.int64([3])}))
    model()["y"][0] = 7
    assert_array_equal(model()["y"], [-3])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1, 2], "float32"),
        ([0.1, float("inf"), float("nan")], "float32"),
        ((1.0, -2.0), "int8"),
        ([2**53 + 1, 1.0], "int64"),
        ([2**64 - 1, 0], "uint64"),
        ([2**70], "float64"),
        ([1, 0, True], "bool"),
        ([np.float64(0.5), np.int8(1)], "float16"),
        (range(3), "int32"),
        ([], "int64"),
    ],
)
def test_python_numbers_take_the_declared_dtype(value, dtype):
    assert_array_equal(identity(dtype)(x=value)["y"], np.array(value, dtype), strict=True)


@pytest.mark.parametrize("value", [3, 3.0, np.int64(3), np.array(3, np.float32)])
def test_a_scalar_is_an_array_of_rank_zero(value):
    assert_array_equal(identity("float32", [])(x=value)["y"], np.float32(3), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype", "cause"),
    [
        ([1.5], "int64", "1.5, which is not a valid int64"),
        ([256], "uint8", "256, which is not a valid uint8"),
        ([-1], "uint64", "-1, which is not a valid uint64"),
        ([2**63], "int64", "not a valid int64"),
        ([2**70], "int64", "not a valid int64"),
        ([float("nan")], "int32", "not a valid int32"),
        ([2], "bool", "2, which is not a valid bool"),
        ([1e39], "float32", r"1e\+39, which is not a valid float32"),
        ([1j], "float32", "not a real number"),
        (["1"], "float32", "'1', which is not a real number"),
        ([1, None], "float32", "None, which is not a real number"),
        ([[1], [2, 3]], "float32", "rows differ in length"),
        (None, "float32", "not NoneType"),
        ("x.npy", "float32", "not str"),
        (np.zeros(2), "float32", r'dtype float32, not float64.*\.astype\("float32"\)'),
        (np.zeros(2, np.int32), "int64", "dtype int64, not int32"),
    ],
)
def test_a_value_that_would_change_is_refused(value, dtype, cause):
    with pytest.raises(plait.InputError, match=f"input 'x'.*{cause}"):
        identity(dtype)(x=value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, x, s: m(x=x), r"missing input 'shift' \(float32\[batch, 16\]\)"),
        (lambda m, x, s: m(), "missing inputs 'x' .*, 'shift'"),
        (lambda m, x, s: m(x=x, shfit=s), r"no input 'shfit' \(did you mean 'shift'\?\)"),
        (lambda m, x, s: m(x=x, shift=s, mask=s), "no input 'mask'. Its inputs are 'x', 'shift'"),
        (lambda m, x, s: m({0: x, 1: s}), "no input 0, 1"),
        (lambda m, x, s: m(x), "passed by name"),
        (lambda m, x, s: m([x, s]), "passed by name"),
        (lambda m, x, s: m({"x": x, "shift": s}, x=x), "'x' is given both"),
        (lambda m, x, s: m(x=x[0], shift=s), r"'x'.*\[24\]: its rank is 1, not 2"),
        (lambda m, x, s: m(x=x[:, 1:], shift=s), "'x'.*axis 1 has length 23, not 24"),
        (lambda m, x, s: m(x=x, shift=s[:2]), "Add"),
    ],
)
def test_a_wrong_call_gets_one_clear_error_and_compiles_nothing(dense, call, message):
    model = plait.load(dense.proto())
    with counting() as change, pytest.raises(plait.InputError, match=message):
        call(model, *dense.inputs().values())
    assert change["graphs_compiled"] == 0
    dense.check(model)


def test_an_index_out_of_range_raises_and_the_next_call_works():
    table = np.arange(5, dtype=np.float32)
    nodes = [node("Gather", "table i", "y", name="lookup")]
    model = plait.load(make_model(nodes, {"i": ("int64", ["n"])}, ["y"], {"table": table}))
    with pytest.raises(IndexError, match=r"lookup.*5") as caught:
        model(i=[0, 5])
    assert isinstance(caught.value, plait.RunError)
    assert_array_equal(model(i=[4, -5])["y"], [4, 0])


def test_one_compile_serves_every_batch_and_every_layout(dense):
    model = plait.load(dense.proto())
    with counting() as change:
        for batch in (0, 1, 2, 67):
            dense.check(model, batch)
        dense.check(lambda inputs: model({k: np.asfortranarray(v) for k, v in inputs.items()}))
    assert (change["graphs_compiled"], change["kernels_built"]) == (0, 0)
    assert change["kernel_launches"] > 0


def test_a_broken_assumption_compiles_one_more_variant_for_all_its_sizes(dense):
    model = plait.load(dense.proto())
    with counting() as change:
        for batch in (3, 5, 2):
            dense.check(model, batch, broadcast=True)
            dense.check(model, batch)
    assert change["graphs_compiled"] == 1


def test_an_input_that_decides_an_axis_is_specialised_on():
    inputs = {"x": ("int32", ["a", "b"]), "axes": ("int64", [1])}
    model = plait.load(make_model([node("ReduceSum", "x axes", "y", keepdims=0)], inputs, ["y"]))
    x, axes = np.arange(6, dtype=np.int32).reshape(2, 3), np.zeros(1, np.int64)
    with counting() as change:
        for axes[0] in (0, 1, 0, 1):  # the model must not rely on the caller's array
            assert_array_equal(model(x=x, axes=axes)["y"], x.sum(axes[0]))
    assert change["graphs_compiled"] == 2


def test_the_oldest_variants_are_dropped_while_other_threads_call(monkeypatch, caplog):
    monkeypatch.setattr("plait.api.program.MAX_LIVE_VARIANTS", 3)
    inputs = {"x": ("int32", ["n"]), "step": ("int64", [1])}
    nodes = [node("Slice", "x start end _ step", "part"), node("Neg", "part", "y")]
    model = plait.load(make_model(nodes, inputs, ["y"], {"start": [0], "end": [99]}))
    x = np.arange(24, dtype=np.int32)

    def check(step):
        assert_array_equal(model(x=x, step=[step])["y"], -x[::step])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(check, (1, 2, 3, 4, 6, 8, 12, 24) * 2))
    assert count_variants(model) == len(model._dispatcher.compiled.variants) == 3
    assert caplog.text.count("the oldest are dropped") == 1


def test_an_input_of_unknown_rank_takes_any():
    model = plait.load(make_model([node("Neg", "x", "y")], {"x": ("float32", None)}, ["y"]))
    for shape in ((), (3,), (2, 3, 4)):
        x = np.ones(shape, np.float32)
        assert_array_equal(model(x=x)["y"], -x, strict=True)


def test_threads_that_make_their_first_calls_at_once_compile_once(dense):
    model = plait.load(dense.proto(), cache=False)
    barrier = threading.Barrier(8)

    def work(number):
        barrier.wait()
        for step in range(20):
            dense.check(model, 2 + number + step, broadcast=(number + step) % 3 != 0)

    with counting() as change, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert change["graphs_compiled"] == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_calls_and_compiles(large, write):
    model = plait.load(write(large.proto()))
    large.check(model)
    if (child := os.fork()) == 0:
        try:
            large.check(model, broadcast=True)
            os._exit(0)
        finally:
            os._exit(1)
    large.check(model, broadcast=True)
    assert os.waitpid(child, 0)[1] == 0


def test_live_bytes_follow_the_outputs_that_are_held(dense):
    model = plait.load(dense.proto())
    with counting() as change:
        outputs = model(dense.inputs(1000))
    assert change["live_bytes"] >= sum(array.nbytes for array in outputs.values())
    with counting() as released:
        del outputs
        plait.release_memory()
    assert released["live_bytes"] <= -change["live_bytes"]
