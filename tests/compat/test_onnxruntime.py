"""Each test runs on ONNX Runtime as well, which shows that it expects the right behaviour."""

import queue
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import plait
import plait.compat.onnxruntime
from support.onnx_models import make_model, node

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.array([1, 2, 3], np.float32)
Y = X * W


@pytest.fixture(params=[plait.compat.onnxruntime, onnxruntime], ids=["plait", "onnxruntime"])
def ort(request):
    return request.param


@pytest.fixture
def errors(ort):
    return ort.capi.onnxruntime_pybind11_state


@pytest.fixture
def model():
    """`w` is an initializer that may be fed."""
    nodes = [node("Mul", "x w", "y"), node("ArgMax", "y", "best", axis=1, keepdims=0)]
    outputs = {"y": ("float32", ["batch", 3]), "best": ("int64", ["batch"])}
    model = make_model(nodes, {"x": ("float32", ["batch", 3]), "w": W}, outputs, {"w": W})
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


@pytest.fixture
def session(ort, model):
    return ort.InferenceSession(model.SerializeToString())


def described(arguments):
    return [(x.name, x.type, x.shape) for x in arguments]


def test_a_run_gives_all_outputs_or_those_named(session):
    for everything in (None, []):
        y, best = session.run(everything, {"x": X})
        np.testing.assert_array_equal(y, Y, strict=True)
        assert best.tolist() == [2, 2]
    assert [x.ndim for x in session.run(["best", "y", "best"], {"x": X})] == [1, 2, 1]


def test_a_feed_may_hold_lists_strided_arrays_and_values(ort, session):
    for x in (X.tolist(), np.asfortranarray(X), ort.OrtValue.ortvalue_from_numpy(X)):
        np.testing.assert_array_equal(session.run(["y"], {"x": x})[0], Y, strict=True)


def test_an_initializer_that_is_an_input_may_be_fed(session):
    assert described(session.get_overridable_initializers()) == [("w", "tensor(float)", [3])]
    for feed, wanted in (({"w": -W}, -Y), ({}, Y), ({"w": 2 * W}, 2 * Y)):
        np.testing.assert_array_equal(session.run(["y"], {"x": X, **feed})[0], wanted)


def test_before_ir_version_4_no_initializer_may_be_fed(ort, errors, model):
    model.ir_version = 3
    session = ort.InferenceSession(model.SerializeToString())
    assert session.get_overridable_initializers() == []
    with pytest.raises(errors.InvalidArgument, match="w"):
        session.run(None, {"x": X, "w": W})


def test_a_wrong_call_raises_the_same_type(session, errors):
    with pytest.raises(ValueError, match="missing"):
        session.run(None, {})
    for names, feed in [
        (None, {"x": X, "other": X}),
        (None, {"x": X.astype(np.float64)}),
        (None, {"x": X[0]}),
        (None, {"x": X.T}),
        (["other"], {"x": X}),
    ]:
        with pytest.raises(errors.InvalidArgument):
            session.run(names, feed)


def test_an_index_out_of_range_is_an_invalid_argument(ort, errors):
    model = make_model([node("Gather", "w i", "y")], {"i": ("int64", [1])}, ["y"], {"w": W})
    with pytest.raises(errors.InvalidArgument):
        ort.InferenceSession(model.SerializeToString()).run(None, {"i": [3]})


def test_a_wrong_file_raises_the_same_type(ort, errors, model, tmp_path):
    with pytest.raises(errors.NoSuchFile):
        ort.InferenceSession(tmp_path / "absent.onnx")
    for garbage in (b"no model at all", model.SerializeToString()[:50]):
        with pytest.raises(errors.InvalidProtobuf):
            ort.InferenceSession(garbage)
    with pytest.raises(TypeError):
        ort.InferenceSession(3)
    model.graph.node[0].attribute.append(helper.make_attribute("other", 1))
    with pytest.raises(errors.InvalidGraph):
        ort.InferenceSession(model.SerializeToString())


def test_stored_machine_code_is_never_run(ort, errors, model, tmp_path):
    plait.load(model).save(tmp_path / "model.plait")
    with pytest.raises(errors.InvalidProtobuf):
        ort.InferenceSession(str(tmp_path / "model.plait"))


def test_inputs_and_outputs_are_described(ort):
    inputs = {"x": ("float16", ["n", None, -1, "?", 2]), "one": ("?", [])}
    nodes = [node("Shape", "x", "shape"), node("SequenceConstruct", "one", "items")]
    model = make_model(nodes, inputs, {"shape": ("int64", None)})
    model.graph.output.append(helper.make_tensor_sequence_value_info("items", TensorProto.BOOL, []))
    item = helper.make_tensor_type_proto(TensorProto.DOUBLE, [4])
    model.graph.input.append(helper.make_value_info("maybe", helper.make_optional_type_proto(item)))
    session = ort.InferenceSession(model.SerializeToString())
    assert described(session.get_inputs()) == [
        ("x", "tensor(float16)", ["n", None, None, "?", 2]),
        ("one", "tensor(bool)", []),
        ("maybe", "optional(tensor(double))", [4]),
    ]
    assert described(session.get_outputs()) == [
        ("shape", "tensor(int64)", [5]),
        ("items", "seq(tensor(bool))", []),
    ]


def test_a_session_never_describes_a_model_that_overwrote_its_own(model, tmp_path):
    model.graph.doc_string = " " * (2 << 20)
    onnx.save(model, tmp_path / "model.onnx")
    session = plait.compat.onnxruntime.InferenceSession(tmp_path / "model.onnx")
    model.graph.input[0].name = "z"
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(plait.ModelError, match="has been overwritten"):
        session.get_inputs()


@pytest.mark.parametrize("padding", [0, 2 << 20])
def test_the_models_metadata_is_given(ort, model, padding, tmp_path):
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "about"
    model.graph.doc_string = "inner" + " " * padding
    helper.set_model_props(model, {"labels": "a\né"})
    onnx.save(model, tmp_path / "model.onnx")
    about = ort.InferenceSession(tmp_path / "model.onnx").get_modelmeta()
    assert (about.producer_name, about.domain, about.description) == (
        "maker",
        "org.example",
        "about",
    )
    assert (about.graph_name, about.graph_description.strip()) == ("graph", "inner")
    assert (about.version, about.custom_metadata_map) == (2**63 - 1, {"labels": "a\né"})


@pytest.mark.parametrize(("way", "key"), [("name", "batch"), ("denotation", "data_batch")])
def test_a_free_size_may_be_fixed(ort, errors, model, way, key):
    options = ort.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{way}")(key, 2)
    options.add_free_dimension_override_by_name("unused", 7)
    session = ort.InferenceSession(model.SerializeToString(), options)
    assert [x.shape for x in (*session.get_inputs(), *session.get_outputs())] == [
        [2, 3],
        [2, 3],
        [2],
    ]
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": X[:1]})


@pytest.mark.parametrize("way", ["folder", "files", "values"])
def test_a_model_in_bytes_may_be_given_its_external_weights(ort, model, way, tmp_path):
    path, options = tmp_path / "model.onnx", ort.SessionOptions()
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    data, value = bytearray(W.tobytes()), ort.OrtValue.ortvalue_from_numpy(W)
    if way == "folder":
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, str(tmp_path))
    elif way == "files":
        options.add_external_initializers_from_files_in_memory(["weights"], [data], [len(data)])
    else:
        options.add_external_initializers(["w"], [value])
    session = ort.InferenceSession(path.read_bytes(), options)
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], Y)


def test_the_optimised_model_can_be_loaded_again(ort, model, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "again.onnx")
    ort.InferenceSession(model.SerializeToString(), options)
    session = ort.InferenceSession(options.optimized_model_filepath)
    np.testing.assert_array_equal(session.run(["y"], {"x": X})[0], Y)


@pytest.mark.parametrize("data_name", ["copy.data", None])
def test_the_optimised_model_takes_its_external_weights_along(ort, data_name, tmp_path):
    weights = {"v": np.tile(W, (400, 1)), "w": np.tile(-W, (400, 1))}
    model = make_model([node("Sum", "x v v w", "y")], {"x": W}, {"y": weights["v"]}, weights)
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
    path, options = tmp_path / "old/model.onnx", ort.SessionOptions()
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    options.optimized_model_filepath = str(tmp_path / "new/model.onnx")
    if data_name:
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, data_name)
    elif ort is onnxruntime:
        pytest.skip("its copy names the old files, and loads only from their folder")
    ort.InferenceSession(path, options)
    shutil.rmtree(path.parent)
    (y,) = onnxruntime.InferenceSession(options.optimized_model_filepath).run(None, {"x": W})
    np.testing.assert_array_equal(y, 2 * weights["v"])


def test_a_session_has_the_private_fields_that_clients_read(ort, model, tmp_path):
    onnx.save(model, path := tmp_path / "model.onnx")
    session, held = ort.InferenceSession(path), ort.InferenceSession(path.read_bytes())
    assert (session._model_path, session._model_bytes) == (str(path), None)
    assert (held._model_path, held._model_bytes) == (None, path.read_bytes())
    assert session._providers == ["CPUExecutionProvider"]
    assert [x.name for x in (*session._inputs_meta, *session._outputs_meta)] == ["x", "y", "best"]


def test_a_reported_shape_is_the_callers_own(session):
    (x,) = session.get_inputs()
    x.shape[0] = 1
    assert x.shape == session.get_inputs()[0].shape == ["batch", 3]


def test_an_output_that_is_added_by_name_has_a_type(ort):
    nodes = [node("Greater", "x x", "mask"), node("SequenceConstruct", "x", "items")]
    session = ort.InferenceSession(
        make_model(nodes, {"x": X}, ["mask", "items"]).SerializeToString()
    )
    assert [x.type for x in session.get_outputs()] == ["tensor(bool)", "seq(tensor(float))"]


def test_none_in_a_feed_is_left_out(session):
    np.testing.assert_array_equal(session.run(["y"], {"x": X, "w": None, "other": None})[0], Y)


def test_an_input_that_is_declared_as_a_scalar_takes_any_shape(ort):
    model = make_model([node("Neg", "x", "y")], {"x": ("float32", [])}, ["y"])
    session = ort.InferenceSession(model.SerializeToString())
    for x in (W[:1], np.array(W[0]), X):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x, strict=True)


def test_a_seed_decides_what_later_sessions_draw(ort, monkeypatch):
    monkeypatch.setattr("plait.compat.onnxruntime.seeding._seed", None)
    nodes = [node("RandomNormalLike", "x", name) for name in "ab"]
    model = make_model(nodes, {"x": X}, ["a", "b"]).SerializeToString()

    def draws(seed):
        ort.set_seed(seed)
        session = ort.InferenceSession(model)
        assert [x.name for x in session.get_inputs()] == ["x"]
        return [y.tobytes() for _ in range(2) for y in session.run(None, {"x": X})]

    first = draws(5)
    assert first == draws(5)
    assert len({*first, *draws(50)}) == 8


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(name):
    def fields(options):
        values = {n: getattr(options, n) for n in dir(options) if not n.startswith("_")}
        return {n: getattr(v, "value", v) for n, v in values.items() if not callable(v)}

    assert fields(getattr(plait.compat.onnxruntime, name)()) == fields(getattr(onnxruntime, name)())


def test_options_keep_entries_and_refuse_misspelt_fields(ort, model):
    options = ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    kept = ort.InferenceSession(model.SerializeToString(), options).get_session_options()
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert kept.intra_op_num_threads == 1
    with pytest.raises(RuntimeError):
        options.get_session_config_entry("other")
    with pytest.raises(AttributeError):
        options.intra_threads = 1


def test_a_provider_that_is_absent_gives_way_to_the_cpu(ort, model):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(model.SerializeToString(), providers=providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert session.get_provider_options() == {"CPUExecutionProvider": {}}
    assert ort.get_device() == "CPU" and "CPUExecutionProvider" in ort.get_available_providers()


def test_a_terminated_run_fails(ort, errors, session):
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(errors.Fail, match="terminate"):
        session.run(None, {"x": X}, options)


def test_an_asynchronous_run_calls_back(ort, model):
    options, answers = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession(model.SerializeToString(), options)
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    (y,), data, error = answers.get(timeout=60)
    assert (y.tolist(), data, error) == (Y.tolist(), "mine", "")
    session.run_async(["y"], {"x": X[0]}, lambda *answer: answers.put(answer), None)
    outputs, _, error = answers.get(timeout=60)
    assert outputs == [] and "rank" in error


def test_a_value_shares_its_arrays_memory(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.device_name()) == (
        [2, 3],
        "tensor(float)",
        "cpu",
    )
    assert (value.element_type(), value.tensor_size_in_bytes()) == (TensorProto.FLOAT, 24)
    assert value.is_tensor() and value.has_value() and value.data_ptr() == array.ctypes.data
    value.update_inplace(Y)
    for view in (array, value.numpy(), np.asarray(value), np.from_dlpack(value)):
        np.testing.assert_array_equal(view, Y, strict=True)
    with pytest.raises(RuntimeError):
        value.update_inplace(W)
    for element_type in (np.int32, TensorProto.INT32):
        made = ort.OrtValue.ortvalue_from_shape_and_type([4], element_type).numpy()
        assert (made.shape, made.dtype) == ((4,), np.int32)


def test_a_run_takes_and_gives_values(ort, session):
    (y,) = session.run_with_ort_values(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    np.testing.assert_array_equal(y.numpy(), Y)


def test_bound_outputs_come_in_the_order_of_binding(session):
    binding, x = session.io_binding(), X.copy()
    binding.bind_cpu_input("x", x)
    binding.bind_output("best")
    binding.bind_output("y", "cpu")
    for _ in range(2):  # the second run sees the change in the bound array
        session.run_with_iobinding(binding)
        assert [value.shape() for value in binding.get_outputs()] == [[2], [2, 3]]
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[1], x * W)
        x += 1


def test_bound_buffers_are_read_and_written_in_place(ort, session):
    binding, y, best = session.io_binding(), np.zeros_like(X), np.zeros(2, np.int64)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("y", "cpu", 0, TensorProto.FLOAT, y.shape, y.ctypes.data)
    value = ort.OrtValue.ortvalue_from_numpy(best)
    binding.bind_ortvalue_output("best", value)
    session.run_with_iobinding(binding)
    assert (y.tolist(), best.tolist()) == (Y.tolist(), [2, 2])
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data

    binding.bind_cpu_input("x", X[:1])
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("other", X)


def test_after_install_imports_of_onnxruntime_give_plait(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    plait.load(tmp_path / "model.onnx")
    script = """
import importlib.util, sys
import plait.compat.onnxruntime as ours
ours.install()
ours.install()
import onnxruntime
import onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime is ours and importlib.util.find_spec("onnxruntime")
assert issubclass(InvalidArgument, sys.modules["plait"].InputError)
print(InferenceSession(sys.argv[1]).run(["y"], {"x": [[1, 1, 1]]})[0], "onnx" in sys.modules)
"""
    command = [sys.executable, "-W", "error", "-c", script, tmp_path / "model.onnx"]
    assert subprocess.check_output(command, text=True) == "[[1. 2. 3.]] False\n"


@pytest.mark.parametrize("is_late", [False, True])
def test_after_install_the_real_packages_tools_work_on_plait(is_late):
    script = f"""
import inspect, sys, warnings
import numpy as np
if {is_late}:
    import onnxruntime
import plait.compat.onnxruntime as ours
with warnings.catch_warnings(record=True) as caught:
    ours.install()
assert ["imported already" in str(warning.message) for warning in caught] == [True] * {is_late}
from onnxruntime import quantization
assert quantization is sys.modules["onnxruntime.quantization"]
assert quantization.calibrate.onnxruntime is ours
exec(compile("inspect.stack()", "unseen.py", "exec"))

from onnxruntime.capi._pybind_state import quantize_matmul_bnb4
codes, largest = np.zeros(8, np.uint8), np.zeros(1, np.float32)
quantize_matmul_bnb4(codes, np.full((16, 1), 3, np.float32), largest, 16, 1, 1, 16)
print(set(codes.tolist()), largest)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{255} [3.]\n"


def test_without_the_real_package_its_tools_are_absent():
    script = """
import sys
import plait.compat.onnxruntime as ours
sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
ours.install()
print(hasattr(ours, "quantization"), hasattr(ours.capi._pybind_state, "quantize_matmul_bnb4"))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False False\n"
