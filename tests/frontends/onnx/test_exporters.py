"""Models as exporters really write them."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import plait
from support.onnx_cases import assert_close
from support.onnx_models import make_graph, make_model, node, run_onnxruntime

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def relu(declared_input, declared_output=None):
    return make_model([node("Relu", "x", "y")], {"x": declared_input}, {"y": declared_output})


@pytest.mark.parametrize(
    "shape", [None, [-1, -1], ["?", "?"], ["", None], ["n", "n"], ["a+1", "2*b"]]
)
def test_an_unknown_size_may_be_spelled_in_any_way(shape):
    model = plait.load(relu(("float32", shape)), strict=True)
    for x in (X, X[:1, :1], X.T):
        assert_close(model(x=x)["y"], x)


@pytest.mark.parametrize("like", [("float32", [7, 7]), ("float32", [-1]), ("float32", [])])
def test_shapes_declared_for_outputs_and_inner_values_may_be_wrong(like):
    model = make_model([node("Neg", "x", "t"), node("Neg", "t", "y")], {"x": X}, {"y": like})
    model.graph.value_info.append(helper.make_tensor_value_info("t", TensorProto.FLOAT, [1, 9]))
    assert_close(plait.load(model, strict=True)(x=X)["y"], X)


def test_one_name_may_be_reused_for_sizes_of_several_inputs():
    declared = {"a": ("float32", ["n", 3]), "b": ("float32", ["n", 3])}
    model = plait.load(make_model([node("Concat", "a b", "y", axis=0)], declared, ["y"]))
    before = plait.stats().graphs_compiled
    for rows in ((2, 2), (2, 1), (1, 2), (0, 1)):
        a, b = (X[:count] for count in rows)
        assert_close(model(a=a, b=b)["y"], np.concatenate([a, b]))
    assert plait.stats().graphs_compiled <= before + 1


def test_initializers_may_be_listed_as_inputs_and_as_outputs():
    model = make_model([node("Add", "x w", "y")], {"w": X, "x": X}, ["y", "w", "x"], {"w": -X})
    assert_close(list(plait.load(model)(x=X).values()), [0 * X, -X, X])


def squeezed_if_one():
    """What PyTorch writes for `x.squeeze(1)` where the size of that axis is not known."""
    branches = {
        "then_branch": make_graph([node("Squeeze", "x one", "a")], {}, {"a": ("float32", None)}),
        "else_branch": make_graph([node("Identity", "x", "b")], {}, {"b": ("float32", None)}),
    }
    return [
        node("Shape", "x", "shape"),
        node("Gather", "shape one", "size"),
        node("Equal", "size one", "is_one"),
        node("If", "is_one", "y", **branches),
    ]


@pytest.mark.parametrize("columns", [(1, 3), (3, 1)])
def test_an_if_on_a_size_may_choose_between_ranks(columns):
    declared = {"x": ("float32", ["rows", "columns"])}
    proto = make_model(squeezed_if_one(), declared, ["y"], {"one": [1]})
    model = plait.load(proto, strict=True, cache=False)
    for count in columns:
        x = X[:, :count].copy()
        assert_close([model(x=x)["y"]], run_onnxruntime(proto, {"x": x}))


@pytest.mark.parametrize("axes", ["", "zero"])
def test_a_loop_may_slice_between_offsets_that_it_slices_out(run, axes):
    """As PyTorch writes nn.EmbeddingBag."""
    steps = [node("Unsqueeze", "trip zero", "at"), node("Add", "at one", "next")]
    steps += [node("Add", "next one", "after"), node("Identity", "go", "more")]
    steps += [node("Slice", "offsets at next", "start"), node("Slice", "offsets next after", "end")]
    steps += [node("Slice", f"rows start end {axes}", "bag"), node("ReduceSum", "bag zero", "sum")]
    body = make_graph(steps, {"trip": ("int64", []), "go": ("bool", [])}, ["more", "sum"])
    inputs = {"rows": X.T, "offsets": np.array([0, 2, 2, 3]), "count": np.array(3)}
    weights = {"zero": [0], "one": [1]}
    proto = make_model([node("Loop", "count _", "y", body=body)], inputs, ["y"], weights)
    assert_close(run(proto, inputs), [np.float32([[[1, 7]], [[0, 0]], [[2, 5]]])])


def test_a_size_that_the_data_decides_is_not_squeezed_silently():
    """As PyTorch writes `x.nonzero().squeeze()`."""
    nodes = [node("NonZero", "x", "at"), node("Squeeze", "at", "y")]
    model = plait.load(make_model(nodes, {"x": ("float32", ["n"])}, ["y"]))
    assert_close(model(x=[3, 0, 2])["y"], np.array([0, 2]))
    assert model(x=[0, 0])["y"].shape == (0,)
    with pytest.raises(plait.RunError, match="changes the rank"):
        model(x=[0, 2])


def test_a_newer_ir_version_and_unused_domains_do_not_matter():
    model = relu(X)
    model.ir_version = onnx.IR_VERSION + 5
    model.opset_import.extend(helper.make_opsetid(name, 99) for name in ("ai.onnx.ml", "org.other"))
    unknown_field = b"\xf8\x07\x01"
    assert_close(plait.load(model.SerializeToString() + unknown_field, strict=True)(x=X)["y"], X)


@pytest.mark.models  # for the time and the memory that it takes
def test_an_external_weight_may_be_larger_than_2_gib(tmp_path):
    rows, width = 1 << 19, 1025
    table = TensorProto(name="table", dims=[rows, width], data_type=TensorProto.FLOAT)
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="data")
    model = make_model([node("Gather", "table i", "y")], {"i": ("int64", [2])}, ["y"])
    model.graph.initializer.append(table)
    onnx.save(model, tmp_path / "model.onnx")
    last = np.arange(width, dtype=np.float32)
    with open(tmp_path / "data", "wb") as file:  # the zeros before it take no room on the disk
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())
    outputs = plait.load(tmp_path / "model.onnx", strict=True, cache=False)(i=[0, rows - 1])
    assert_close(outputs["y"], np.stack([0 * last, last]))
