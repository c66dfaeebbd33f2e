"""Models on the test device: weights, replays, the pool, saved files and the tools."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from support.onnx_models import make_model, node

RNG = np.random.default_rng(2)
W = RNG.standard_normal((64, 64)).astype(np.float32) / 8
X = RNG.standard_normal((6, 64)).astype(np.float32)


def source():
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"], name="product"),
        helper.make_node("Softmax", ["h"], ["p"], name="softmax"),
        helper.make_node("MatMul", ["p", "w"], ["g"]),
        helper.make_node("Tanh", ["g"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 64]) for name in "xy")
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(W, "w")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def expected(x):
    e = np.exp(x @ W)
    return np.tanh(e / e.sum(axis=1, keepdims=True) @ W)


def close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-6)


def test_weights_are_uploaded_once_and_a_steady_call_allocates_nothing(gpu):
    model = plait.load(source(), device="cuda")
    model(x=X)
    assert gpu.bytes_to_device == W.nbytes + X.nbytes
    gpu.reset()
    for n in range(5):
        close(model(x=X + n)["y"], expected(X + n))
    assert (gpu.bytes_to_device, gpu.allocations) == (5 * X.nbytes, 0)


def test_a_segment_is_replayed_for_sizes_that_come_again(gpu):
    model = plait.load(source(), device="cuda")
    for rows in range(1, 7):
        close(model(x=X[:rows])["y"], expected(X[:rows]))
    assert gpu.captures == 0
    for n in range(4):
        for rows in (2, 5):
            close(model(x=X[:rows] + n)["y"], expected(X[:rows] + n))
    assert (gpu.captures, gpu.graph_launches) == (2, 8)


def test_no_replay_outlives_its_memory(gpu):
    model = plait.load(source(), device="cuda")
    for n in range(9):
        close(model(x=X + n)["y"], expected(X + n))
        if n % 3 == 2:
            plait.release_memory()


def test_dropping_a_model_frees_all_that_it_had_on_the_device(gpu):
    before = gpu.held(), gpu.live_modules, gpu.live_graphs
    model = plait.load(source(), device="cuda")
    for _ in range(3):
        model(x=X)
    assert gpu.live_graphs > before[2]
    del model
    assert (gpu.held(), gpu.live_modules, gpu.live_graphs) == before


def test_an_empty_input(gpu):
    assert plait.load(source(), device="cuda")(x=X[:0])["y"].shape == (0, 64)


def test_repeat_carries_its_state_on_the_device(gpu):
    model, states = plait.load(source(), device="cuda"), [X]
    for _ in range(5):
        states.append(expected(states[-1]))
    close(model.repeat(5, {"x": X}, carry={"x": "y"})["y"], states[-1])
    assert (gpu.bytes_to_device, gpu.bytes_to_host) == (W.nbytes + X.nbytes, X.nbytes)
    close(model.repeat(5, {"x": X}, carry={"x": "y"}, collect=["y"])["y"], states[1:])


def test_tensors_pass_through_a_model_without_leaving_the_device(gpu):
    model, x = plait.load(source(), device="cuda"), plait.tensor(X, "cuda")
    for _ in range(2):  # the second time, nothing compiles
        gpu.reset()
        y = model(x=model(x=x[1:])["y"][::2])["y"]
    assert (y.device, gpu.bytes_to_host) == ("cuda", 0)
    close(y.numpy(), expected(expected(X[1:])[::2]))


def test_a_model_and_a_tensor_on_different_devices(gpu):
    y = plait.load(source())(x=plait.tensor(X, "cuda"))["y"]
    z = plait.load(source(), device="cuda:1")(x=y)["y"]
    assert y.device == z.device == "cuda"
    close(z.numpy(), expected(expected(X)))


def test_the_cache_and_saved_files_serve_the_device(gpu, tmp_path):
    plait.load(source(), device="cuda").save(tmp_path / "m.plait")
    before = plait.stats().graphs_compiled
    for model in (plait.load(source(), device="cuda"), plait.load(tmp_path / "m.plait")):
        gpu.reset()
        close(model(x=X)["y"], expected(X))
        assert gpu.kernels_run > 0
    assert plait.stats().graphs_compiled == before
    close(plait.load(tmp_path / "m.plait", device="cpu")(x=X)["y"], expected(X))


def test_explain_and_profile(gpu, tmp_path):
    model = plait.load(source(), device="cuda")
    report = plait.explain(model, {"x": X})
    assert any("softmax" in origin for kernel in report.kernels for origin in kernel.origins)
    report.save(tmp_path / "report.html")
    assert "to the device" in (tmp_path / "report.html").read_text()
    with plait.profile() as profile:
        model(x=X)
    assert "softmax" in str(profile)


def test_an_input_may_be_a_list_of_tensors_beside_a_tensor(gpu):
    model = plait.load(
        make_model([node("Add", "x z", "y")], {"x": X, "z": X}, ["y"]), device="cuda"
    )
    x, rows = plait.tensor(X, "cuda"), [plait.tensor(row * 2, "cuda") for row in X]
    np.testing.assert_array_equal(model(x=x, z=rows)["y"].numpy(), X + X * 2)
    with pytest.raises(plait.InputError):
        model({"x": x, 1: x})
