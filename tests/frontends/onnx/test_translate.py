"""What a translation assumes, folds and refuses."""

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper

from plait.errors import CompileError, InputError, ModelError
from plait.frontends.onnx import translate as translate_module
from plait.frontends.onnx.reader import read_model
from plait.frontends.onnx.translate import translate
from plait.ir.assumptions import NeedsExample
from plait.ir.sizes import bounds, opaque_atoms
from plait.ops.sources import SizeValues
from plait.transforms.simplify import simplify
from support.onnx_models import accepts, make_graph, make_model, node, run_onnxruntime

INTEGERS = {"zero": [0], "one": [1], "two": [2], "minus": [-1], "first": 0, "second": 1}


def floats(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def model_of(nodes, weights=None, opset=18, **shapes):
    """A model with float32 inputs of the given shapes, and the output "y"."""
    inputs = {name: s if isinstance(s, tuple) else ("float32", s) for name, s in shapes.items()}
    return make_model(nodes, inputs, ["y"], {**INTEGERS, **(weights or {})}, opset)


def module_of(model, *example, dims=None):
    return translate(read_model(model, None), dims or {}, None, example or None).module


def ops_of(module):
    return [type(node.op).__name__ for node in simplify(module.main).nodes]


def assert_agrees(run, model, **inputs):
    for got, wanted in zip(run(model, inputs), run_onnxruntime(model, inputs), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)


ADDING = model_of([node("Add", "a b", "y", name="sum")], a=["n", "m"], b=[None, "m"])


@pytest.mark.parametrize("example", [(), (1, 1), (0, 5), (4, 1)])
def test_sizes_that_meet_are_one_symbol_whatever_the_example(example):
    module = module_of(ADDING, *([floats(*example)] * 2 if example else []))
    a, b = module.main.parameters
    assert a.shape == b.shape
    assert accepts(module, [floats(7, 9)] * 2)
    assert ops_of(module) == ["Elementwise"]


def test_a_one_that_broadcasts_makes_a_variant(run):
    a, b = floats(4, 1), floats(1, 3)
    assert not accepts(module_of(ADDING), [a, b])
    assert accepts(module_of(ADDING, a, b), [floats(9, 1), floats(1, 8)])
    assert_agrees(run, ADDING, a=a, b=b)


def test_one_name_may_stand_for_sizes_that_differ(run):
    model = model_of([node("Concat", "a b", "y", axis=0)], a=["n"], b=["n"])
    assert_agrees(run, model, a=floats(2), b=floats(3))


def test_shapes_that_do_not_fit_are_named_with_their_node():
    message = r"node 'sum' \(Add\): the shapes \[2, 3\] and \[4, 3\] do not broadcast"
    with pytest.raises(InputError, match=message):
        module_of(ADDING, floats(2, 3), floats(4, 3))


def test_declared_and_pinned_sizes_are_enforced():
    assert module_of(ADDING, dims={"n": 2}).main.results[0].shape[0] == 2
    with pytest.raises(
        InputError, match=r"'a' has the shape \[3, 3\], but the model takes \[2, 'm"
    ):
        module_of(ADDING, floats(3, 3), floats(3, 3), dims={"n": 2})
    with pytest.raises(InputError, match="no input has a size named 'k'"):
        module_of(ADDING, dims={"k": 2})


def test_a_model_that_no_call_fits_is_invalid():
    with pytest.raises(ModelError, match=r"cannot multiply the matrices float32\[2, 3\] and"):
        module_of(model_of([node("MatMul", "a a", "y")], a=[2, 3]))
    with pytest.raises(ModelError, match="add needs inputs of one type"):
        module_of(model_of([node("Add", "a one", "y")], a=["n"]))


def test_a_wrong_guess_without_an_example_asks_for_one(run):
    nodes = [
        node("Add", "x five", "a"),
        node("Add", "x three", "b"),
        node("Concat", "a b", "y", axis=0),
    ]
    model = model_of(nodes, {"five": floats(5), "three": floats(3)}, x=["n"])
    with pytest.raises(NeedsExample):
        module_of(model)
    assert_agrees(run, model, x=floats(1))


def test_an_unknown_rank_takes_an_example():
    model = model_of([node("Softmax", "x", "y")], x=("float32", None))
    with pytest.raises(NeedsExample, match="the rank of the input 'x'"):
        module_of(model)
    assert accepts(module_of(model, floats(1, 1)), [floats(5, 6)])


def test_slicing_a_table_bounds_the_size():
    nodes = [
        node("Shape", "x", "n"),
        node("Slice", "table zero n", "part"),
        node("Add", "x part", "y"),
    ]
    model = model_of(nodes, {"table": floats(512)}, x=["n"])
    module = module_of(model)
    assert module.main.results[0].shape == module.main.parameters[0].shape
    assert (bounds(module.main.results[0].shape[0]), module.guards) == ((0, 512), ())
    with pytest.raises(InputError, match=r"\[513\] and \[512\] do not broadcast"):
        module_of(model, floats(513))


def test_a_deep_stack_of_windows_takes_two_passes_and_keeps_shapes_plain(monkeypatch):
    nodes = [node("Conv", f"x{n or ''} w", f"x{n + 1}") for n in range(30)]
    model = model_of([*nodes, node("Relu", "x30", "y")], {"w": floats(1, 1, 3)}, x=[1, 1, "n"])
    passes, composer = [], translate_module.TracingBuilder
    monkeypatch.setattr(
        translate_module, "TracingBuilder", lambda a: passes.append(a) or composer(a)
    )
    graph = module_of(model).main
    assert len(passes) == 2
    assert graph.results[0].shape[2] == graph.parameters[0].shape[2] - 60
    with pytest.raises(InputError, match=r"float32\[1, 1, 2\] is too small"):
        module_of(model, floats(1, 1, 60))


def test_shape_arithmetic_leaves_no_nodes(run):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "narrow", to=TensorProto.INT32),
        node("Slice", "narrow zero one", "batch32"),
        node("Cast", "batch32", "batch", to=TensorProto.INT64),
        node("Gather", "shape second", "scalar"),
        node("Unsqueeze", "scalar zero", "length"),
        node("Mul", "length two", "doubled"),
        node("Div", "doubled two", "halved"),
        node("Concat", "batch halved two minus", "target", axis=0),
        node("Reshape", "x target", "heads"),
        node("Concat", "two minus minus minus minus", "wish", axis=0),
        node("Shape", "wish", "rank"),
        node("ConstantOfShape", "rank", "ones", value=np.array([1])),
        node("Equal", "wish minus", "kept"),
        node("Where", "kept ones wish", "expanded"),
        node("Expand", "heads expanded", "y"),
    ]
    model = model_of(nodes, x=["batch", "length", 6])
    module = module_of(model)
    assert ops_of(module) == ["Reshape", "Broadcast"]
    assert module.main.results[0].shape == (2, *module.main.parameters[0].shape[:2], 2, 3)
    assert module.guards == ()
    assert_agrees(run, model, x=floats(2, 5, 6))


def test_a_size_used_as_data_is_not_specialised_on(run):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape second", "length"),
        node("Equal", "length second", "is_one"),
        node("Cast", "length", "scale", to=TensorProto.FLOAT),
        node("Where", "is_one x scale", "y"),
    ]
    model = model_of(nodes, x=["n", "m"])
    module = module_of(model)
    assert accepts(module, [floats(2, 1)]) and accepts(module, [floats(2, 5)])
    sources = [n.op for n in simplify(module.main).nodes if isinstance(n.op, SizeValues)]
    assert sources == [SizeValues((module.main.parameters[0].shape[1],), ())]
    assert_agrees(run, model, x=floats(2, 1))
    assert_agrees(run, model, x=floats(2, 5))


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.float32])
def test_counting_to_a_size_stays_symbolic(run, dtype):
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        node("Size", "x", "n"),
        node("Cast", "n", "end", to=code),
        node("Range", "a end d", "y"),
    ]
    model = model_of(nodes, {"a": dtype(0), "d": dtype(1)}, x=["n"])
    graph = module_of(model).main
    assert graph.results[0].shape == graph.parameters[0].shape
    assert_agrees(run, model, x=floats(5))


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Identity"])
def test_sizes_computed_in_floats_stay_symbolic(run, rounding):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real", to=TensorProto.FLOAT),
        node("Mul", "real three", "tripled"),
        node("Div", "tripled four", "part"),
        node(rounding, "part", "rounded"),
        node("Cast", "rounded", "end", to=TensorProto.INT64),
        node("Slice", "x zero end", "y"),
    ]
    model = model_of(nodes, {"three": np.float32(3), "four": np.float32(4)}, x=["n"])
    module = module_of(model)
    for length in (5, 8, 11):
        assert accepts(module, [floats(length)])
        assert_agrees(run, model, x=floats(length))


def test_sizes_that_are_equal_only_by_a_guard_meet(run):
    nodes = [node("Concat", "past new", "all", axis=0), node("Mul", "all mask", "y")]
    model = model_of(nodes, past=["p"], new=["n"], mask=["total"])
    module = module_of(model)
    assert accepts(module, [floats(0), floats(3), floats(3)])
    assert not accepts(module, [floats(2), floats(3), floats(4)])
    assert_agrees(run, model, past=floats(2), new=floats(3), mask=floats(5))
    assert_agrees(run, model, past=floats(2), new=floats(3), mask=floats(1))


def test_a_computed_zero_copies_the_axis_as_a_written_one_does(run):
    nodes = [
        node("Shape", "like", "n"),
        node("Concat", "n minus", "s", axis=0),
        node("Reshape", "x s", "y"),
    ]
    model = model_of(nodes, x=[3, 4], like=["n"])
    assert_agrees(run, model, x=floats(3, 4), like=floats(6))
    assert_agrees(run, model, x=floats(3, 4), like=floats(0))


def test_a_split_into_halves_has_plain_sizes_where_it_can():
    nodes = [node("Concat", "x x", "both", axis=0), node("Split", "both", "a y", num_outputs=2)]
    (size,) = module_of(model_of(nodes, x=["n"])).main.results[0].shape
    assert not list(opaque_atoms(size))


def test_an_input_that_decides_an_axis_is_pinned():
    model = read_model(
        model_of([node("ReduceSum", "x at", "y")], x=["n", "m"], at=("int64", [1])), None
    )
    with pytest.raises(NeedsExample, match="the value of the input 'at'"):
        translate(model, {}, None, None)
    translation = translate(model, {}, None, [floats(2, 3), np.array([-1])])
    assert {n: array.tolist() for n, array in translation.pinned.items()} == {1: [-1]}
    assert accepts(translation.module, [floats(5, 6), np.array([-1])])


def test_an_axis_that_depends_on_data_is_refused():
    nodes = [node("ReduceSum", "mask zero", "n", keepdims=0), node("Squeeze", "mask n", "y")]
    with pytest.raises(CompileError, match=r"'y' .Squeeze.: it needs a size at compile time"):
        module_of(model_of(nodes, mask=("int64", ["n", 1])))


def test_only_the_branch_that_sizes_choose_is_translated(run):
    squeezed = make_graph([node("Squeeze", "x zero", "a")], {}, ["a"])
    kept = make_graph([node("Mul", "x outer", "b")], {}, ["b"])
    nodes = [
        node("Shape", "x", "n", end=1),
        node("Equal", "n one", "is_one"),
        node("If", "is_one", "y", then_branch=squeezed, else_branch=kept),
    ]
    model = model_of(nodes, {"outer": floats(3)}, x=["n", 3])
    module = module_of(model)
    assert accepts(module, [floats(4, 3)]) and not accepts(module, [floats(1, 3)])
    assert run(model, {"x": floats(1, 3)})[0].shape == (3,)
    np.testing.assert_array_equal(run(model, {"x": floats(4, 3)})[0], floats(4, 3) * floats(3))


def test_a_function_gets_its_callers_attributes_and_inputs(run):
    leaky = node("LeakyRelu", "a", "b")
    leaky.attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT))
    leaky.attribute[0].ref_attr_name = "slope"
    function = helper.make_function(
        "local",
        "Leak",
        ["a", "floor"],
        ["c"],
        [leaky, node("Clip", "b floor", "c")],
        [helper.make_opsetid("", 18)],
        attribute_protos=[helper.make_attribute("slope", 0.5)],
    )
    calls = [
        node("Leak", "x", "a", domain="local"),
        node("Leak", "a low", "y", domain="local", slope=2.0),
    ]
    model = model_of(calls, {"low": np.float32(-3)}, x=[3])
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert run(model, {"x": np.float32([-8, -2, 1])})[0].tolist() == [-3, -2, 1]


def test_all_that_is_unsupported_is_listed_at_once():
    nodes = [
        node("Unheard", "x", "a", name="first\x1b[2J"),
        node("Unheard", "a", "b"),
        node("Mystery", "b", "c", domain="com.example"),
        node("Cast", "c", "y", to=TensorProto.COMPLEX64),
        node("Nowhere", "x", "other"),
        node("Neg", "x", "fine"),
    ]
    model = read_model(make_model(nodes, {"x": ("float32", None)}, ["y", "other", "fine"]), None)
    with pytest.raises(CompileError) as caught:
        translate(model, {}, ["y"], None)
    assert str(caught.value).splitlines()[1:] == [
        "  the dtype complex64: 1 use, node 'y' (Cast)",
        r"  the operator Unheard: 2 uses, such as node 'first\x1b[2J' (Unheard)",
        "  the operator com.example.Mystery: 1 use, node 'c' (Mystery)",
    ]
    assert len(translate(model, {}, ["fine"], [floats(2)]).module.main.nodes) == 1


@pytest.mark.parametrize(("opset", "reason"), [(6, "from opset 7"), (99, "up to opset")])
def test_an_opset_whose_meaning_may_differ_is_refused(opset, reason):
    with pytest.raises(CompileError, match=f"Add at opset {opset} .it is supported {reason}"):
        module_of(model_of([node("Add", "x x", "y")], opset=opset, x=[2]))


@pytest.mark.parametrize(
    ("opset", "operator"),
    [
        (9, node("Slice", "x", "y", starts=[1], ends=[-1], axes=[2])),
        (9, node("Upsample", "x scales", "y", mode="linear")),
        (10, node("Resize", "x scales", "y")),
        (10, node("Clip", "x", "y", min=-0.5)),
        (10, node("Pad", "x", "y", pads=[0, 0, 1, 2, 0, 0, 0, 1], value=3.0)),
        (11, node("Softmax", "x", "y")),
        (11, node("LogSoftmax", "x", "y", axis=-2)),
        (11, node("Hardmax", "x", "y")),
        (11, node("Split", "x", "a y", axis=-1, split=[1, 4])),
        (11, node("Squeeze", "x", "y")),
        (11, node("Unsqueeze", "x", "y", axes=[-1, 0])),
        (11, node("ReduceSum", "x", "y", axes=[1, -1], keepdims=0)),
        (11, node("Resize", "x none scales", "y")),
        (11, node("Dropout", "x", "y", ratio=0.5)),
        (13, node("Softmax", "x", "y")),
        (13, node("ReduceMean", "x", "y", axes=[2])),
    ],
    ids=lambda value: getattr(value, "op_type", value),
)
def test_each_opset_keeps_its_own_meaning(run, opset, operator):
    weights = {"scales": np.float32([1, 1, 2, 0.5 if opset == 10 else 1.5]), "none": floats(0)}
    model = model_of([operator], weights, opset, x=["n", 3, "h", "w"])
    assert_agrees(run, model, x=floats(1, 3, 4, 5))


def test_a_point_is_checked_against_each_of_its_axes(run):
    model = model_of([node("GatherND", "x points", "y")], x=[3, 4], points=("int64", ["n", 2]))
    assert_agrees(run, model, x=floats(3, 4), points=np.array([[-1, -4], [0, 3]]))
    with pytest.raises(IndexError, match="index 4 is out of range for an axis of length 4"):
        run(model, {"x": floats(3, 4), "points": np.array([[0, 4]])})
