"""What is past a limit is refused, under a cap on memory and CPU time. What is at one runs."""

import cProfile
import pstats

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import plait
from plait.ir.limits import MAX_AXES, MAX_NESTING, MAX_NODES
from support.capped import Trial, outcomes
from support.onnx_models import make_graph, make_model, node

X = {"x": ("float32", ["n"])}
ONES = np.ones(3, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def nested_branches(depth):
    """Built in place, since protobuf cannot copy what is very deep."""
    model = make_model([], {**X, "c": ("bool", [])}, ["y0"])
    graph = model.graph
    for n in range(depth):
        other = make_graph([node("Abs", "x", f"other{n}")], {}, [f"other{n}"])
        graph.node.append(node("If", "c", f"y{n}", else_branch=other))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name=f"y{n + 1}")
    graph.node.append(node("Neg", "x", f"y{depth}"))
    return model


def nested_loops(depth, grows=False):
    model = make_model([], {"x0": X["x"], "k": ("int64", [])}, ["y0"])
    graph = model.graph
    for n in range(depth):
        graph.node.append(node("Loop", f"k _ x{n}", f"y{n}"))
        graph = graph.node[0].attribute.add(name="body", type=onnx.AttributeProto.GRAPH).g
        graph.input.extend(onnx.ValueInfoProto(name=x) for x in (f"i{n}", f"c{n}", f"x{n + 1}"))
        graph.output.extend(onnx.ValueInfoProto(name=x) for x in (f"c{n}", f"y{n + 1}"))
    last = f"y{depth}"
    step = node("Concat", f"x{depth} x0", last, axis=0) if grows else node("Neg", f"x{depth}", last)
    graph.node.append(step)
    return model


def nested_functions(depth, calls=1):
    """Each function calls the next that many times."""
    model = make_model([node("F0", "x", "y", domain="local")], X, ["y"])
    model.opset_import.add(domain="local", version=1)
    for n in range(depth):
        op_type, domain = (f"F{n + 1}", "local") if n < depth - 1 else ("Neg", "")
        body = [node(op_type, f"v{k}", f"v{k + 1}", domain=domain) for k in range(calls)]
        ends = ["v0"], [f"v{calls}"]
        model.functions.append(
            helper.make_function("local", f"F{n}", *ends, body, model.opset_import)
        )
    return model


def chain(length, link, first=None, weights=None):
    """`link` gives the nodes that lead from one name to the next."""
    nodes = [node(first or "Identity", "x", "v0")]
    nodes += (step for n in range(length) for step in link(n, f"v{n}", f"v{n + 1}"))
    return make_model(nodes, X, [f"v{length}"], weights)


def with_many_nodes():
    """A repeated field may come in pieces, so this takes no Python loop."""
    model = make_model([node("Neg", "x", "y")], X, ["y"])
    piece = onnx.GraphProto(node=[node("Neg", "x", "z")]).SerializeToString()
    model.graph.MergeFromString(piece * MAX_NODES)
    return model


def with_weight_of_shape(shape):
    model = make_model([], {}, ["w"], {"w": np.float32([])})
    model.graph.initializer[0].dims[:] = shape
    return model


def with_sparse_weight(length):
    model = make_model([], {}, ["w"])
    parts = numpy_helper.from_array(ONES[:1], "w"), numpy_helper.from_array(ints(0))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [length]))
    return model


def negating(shape):
    return make_model([node("Neg", "x", "y")], {"x": ("float32", shape)}, ["y"])


def filling(shape, *rest):
    nodes = [node("ConstantOfShape", "shape", "a", value=ints(1)), *rest]
    return make_model(nodes, X, nodes[-1].output, {"shape": ints(*shape)})


def unsqueezing(rank):
    return make_model([node("Unsqueeze", "x axes", "y")], X, ["y"], {"axes": np.arange(rank - 1)})


def padding_every_axis(rank):
    nodes = [node("Pad", "x pads", "a"), node("Size", "a", "y")]
    return make_model(nodes, {"x": ("float32", [None] * rank)}, ["y"], {"pads": [1] * 2 * rank})


def squaring(n, a, b):
    """The last link makes a shape of it. As mere data it would wrap around."""
    return [node("Mul", f"{a} {a}", b) if n < 59 else node("ConstantOfShape", a, b)]


def doubling_the_formula(_, a, b):
    return [node("Mod", f"{a} seven", f"{b}'"), node("Add", f"{a} {b}'", b)]


DEEP, NODES = f"nested more than {MAX_NESTING} deep", "more than 1,000,000 nodes"
AXES, ELEMENTS = f"axes, and the limit is {MAX_AXES}", "the limit is 2**56 elements"
FORMULA = "the formula of a size has grown past the limit"
EXCESSIVE = {
    "branches": (lambda: nested_branches(MAX_NESTING + 1), DEEP),
    "branches that protobuf refuses": (lambda: nested_branches(200), DEEP),
    "functions": (lambda: nested_functions(MAX_NESTING + 1), DEEP),
    "thousands of functions": (lambda: nested_functions(5000), DEEP),
    "loops whose sizes change": (lambda: nested_loops(25, grows=True), "over 1000 translations"),
    "nodes": (with_many_nodes, NODES),
    "functions that multiply": (lambda: nested_functions(25, calls=3), NODES),
    "the rank of an input": (lambda: negating([1] * (MAX_AXES + 1)), AXES),
    "the rank of a weight": (lambda: with_weight_of_shape([0] * 1000), AXES),
    "the rank of a result": (lambda: unsqueezing(MAX_AXES + 1), AXES),
    "the elements of an input": (lambda: negating([2**62, 8]), ELEMENTS),
    "the elements of a weight": (lambda: with_weight_of_shape([2**32, 2**32]), ELEMENTS),
    "the elements of a result": (lambda: filling([2**40, 2**40, 0]), ELEMENTS),
    "elements that are never stored": (
        lambda: filling([2**32, 2**32], node("ReduceSum", "a", "y")),
        ELEMENTS,
    ),
    "a symbolic size": (
        lambda: chain(100, lambda _, a, b: [node("Concat", f"{a} {a}", b, axis=0)]),
        ELEMENTS,
    ),
    "a stride": (
        lambda: make_model(
            [node("MaxPool", "x", "y", kernel_shape=[2], strides=[2**63 - 1])],
            {"x": ONES[None, None]},
            ["y"],
        ),
        "below 2**31",
    ),
    "a sparse weight": (lambda: with_sparse_weight(2**36), "over 2 GiB when made dense"),
    "a long shape": (lambda: filling([2**30], node("Reshape", "x a", "y")), "too long to hold"),
    "a size's degree": (lambda: chain(60, squaring, "Shape"), FORMULA),
    "a size's terms": (lambda: padding_every_axis(30), FORMULA),
    "a size's depth": (lambda: chain(60, doubling_the_formula, "Shape", {"seven": [7]}), FORMULA),
}


@pytest.fixture(scope="module")
def refusals():
    trials = [Trial(make().SerializeToString()) for make, _ in EXCESSIVE.values()]
    return dict(zip(EXCESSIVE, outcomes(trials, seconds=30), strict=True))


@pytest.mark.parametrize("name", EXCESSIVE)
def test_what_is_past_a_limit_is_refused_at_load(refusals, name):
    kind, message = refusals[name]
    cause = EXCESSIVE[name][1]
    assert kind == ("CompileError" if cause == FORMULA else "ModelError"), message
    assert cause in message


@pytest.mark.parametrize(
    ("model", "inputs", "shape"),
    [
        (nested_branches(MAX_NESTING), {"x": ONES, "c": True}, [3]),
        (nested_loops(MAX_NESTING), {"x0": ONES, "k": 1}, [3]),
        (nested_loops(9, grows=True), {"x0": -ONES, "k": 0}, [3]),
        (nested_functions(MAX_NESTING), {"x": ONES}, [3]),
        (unsqueezing(MAX_AXES), {"x": -ONES}, [1] * (MAX_AXES - 1) + [3]),
        (
            make_model([node("Mul", "x w", "y")], X, ["y"], {"w": -ONES.reshape([1] * 63 + [3])}),
            {"x": ONES},
            [1] * (MAX_AXES - 1) + [3],
        ),
    ],
    ids=[
        "branches",
        "loops",
        "loops whose sizes change",
        "functions",
        "rank",
        "the rank of a weight",
    ],
)
def test_what_is_at_a_limit_runs(model, inputs, shape):
    (y,) = plait.load(model)(inputs).values()
    assert (list(y.shape), y.ravel().tolist()) == (shape, [-1, -1, -1])


def test_pinned_sizes_have_the_same_limit():
    with pytest.raises(plait.InputError, match=r"with these `dims`.*2\*\*56 elements"):
        plait.load(negating(["n", "n"]), dims={"n": 2**32})


def test_a_vast_step_towards_a_size_is_not_computed_at_load():
    nodes = [
        node("Range", "zero end one", "a"),
        node("ReduceMin", "a", "b"),
        node("Tile", "x b", "y"),
    ]
    model = make_model(nodes, X, ["y"], {"zero": 0, "end": 2**40, "one": 1})
    assert outcomes([Trial(model.SerializeToString())], seconds=30)[0].kind == "ran"


OVERFLOWING = {
    "Expand": ([node("Expand", "x s", "a"), node("ReduceSum", "a", "y")], 3, [2**32, 2**32, 1]),
    "Size": ([node("Expand", "x s", "a"), node("Size", "a", "y")], 3, [2**32, 2**32, 1]),
    "Reshape": ([node("Reshape", "x s", "y")], 0, [2**32, 2**32]),
    "Tile": ([node("Tile", "x s", "y")], 4, [2**62 + 1]),
    "Pad": ([node("Pad", "x s", "y")], 3, [2**63 - 1, 2**63 - 1]),
    "bytes": ([node("Expand", "x s", "y")], 1, [2**62 + 1]),
}
"""Each of these sizes would wrap around to a small one."""


@pytest.mark.parametrize("control", [None, "actors", "native"])
@pytest.mark.parametrize("name", OVERFLOWING)
def test_a_size_that_overflows_as_the_model_runs_is_an_error(name, control):
    nodes, length, sizes = OVERFLOWING[name]
    inputs = {"x": np.ones(length, np.float32), "s": ints(*sizes)}
    if control:
        body = make_graph(nodes, {"i": None, "go": None}, ["go", "y"])
        nodes, inputs = [node("Loop", "k _", "all", body=body)], {**inputs, "k": np.array(1)}
    proto = make_model(nodes, {**inputs, **X}, nodes[-1].output)
    with pytest.raises(OverflowError, match="overflows 64 bits"):
        plait.load(proto, control=control or "auto", timeout=60)(inputs)


def test_a_concatenation_of_a_thousand_parts_compiles():
    nodes = [node("Neg", "x", "a"), node("Concat", "x a a " * 333 + "x", "y", axis=0)]
    y = plait.load(make_model(nodes, {"x": ONES[:2]}, ["y"]))(x=[1, 2])["y"]
    assert y.tolist() == [1, 2, -1, -2, -1, -2] * 333 + [1, 2]


def adding(n, a, b):
    return [node("Abs", a, b) if n % 2 else node("Add", f"{a} one", b)]


def multiplying(n, a, b):
    return [node("Relu", a, b) if n % 2 else node("MatMul", f"{a} eye", b)]


def with_residuals(_, a, b):
    return [node("Add", f"{a} x", b)]


WEIGHTS = {"one": np.float32(1), "eye": np.eye(3, dtype=np.float32)}


@pytest.mark.conformance  # it is too long for every run
def test_a_chain_of_100_000_nodes_compiles(monkeypatch):
    monkeypatch.delenv("PLAIT_VERIFY")
    (y,) = plait.load(chain(100_000, adding, weights=WEIGHTS), cache=False)(x=ONES).values()
    assert y.tolist() == [50_001] * 3


@pytest.mark.parametrize("link", [adding, multiplying, with_residuals])
def test_the_work_of_compiling_is_linear_in_the_length_of_a_chain(link, monkeypatch):
    monkeypatch.setenv("PLAIT_BUILD_WORKERS", "0")

    def calls_for(length):
        source = chain(length, link, weights=WEIGHTS).SerializeToString()
        with cProfile.Profile() as profile:
            plait.load(source, cache=False)
        return pstats.Stats(profile).total_calls

    calls_for(2)  # imports the compiler
    assert calls_for(1000) < 4.4 * calls_for(250)
