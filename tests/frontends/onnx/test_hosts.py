"""Operators that run in Python, and strings."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from support.onnx_cases import assert_close
from support.onnx_models import make_graph, make_model, node, run_onnxruntime

TEXT = (object, ["n"])
ignoring_the_warning = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")


def test_operators_without_kernels_run_on_the_host_with_one_warning():
    pool = {"pool_int64s": [1, 2], "ngram_counts": [0], "ngram_indexes": [0, 1], "mode": "TF"}
    pool |= {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    nodes = [
        node("TfIdfVectorizer", "x", "b", **pool),
        node("Cast", "b", "n", to=TensorProto.INT64),
    ]
    nodes.append(node("TfIdfVectorizer", "n", "y", **pool))
    proto = make_model(nodes, {"x": ("int64", ["n", 2])}, ["y"])
    inputs = {"x": np.int64([[1, 1], [3, 2]])}
    for _ in ("compiled", "from the cache"):
        with pytest.warns(plait.FallbackWarning, match=r"'b' .TfIdf.*'y' .TfIdf") as caught:
            model = plait.load(proto)
        before = plait.stats().host_calls
        assert_close(list(model(inputs).values()), run_onnxruntime(proto, inputs))
        assert (len(caught), plait.stats().host_calls - before) == (1, 2)
    with pytest.raises(plait.CompileError, match=r"Vectorizer, which runs only in Python.*2 uses"):
        plait.load(proto, strict=True)


def test_a_classifier_gives_its_labels_and_scores():
    attributes = {"classlabels_strings": ["cat", "dog", "eel"], "intercepts": [0.0, 0.5, 0.0]}
    attributes |= {"coefficients": [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], "post_transform": "SOFTMAX"}
    operator = node("LinearClassifier", "x", "label score", domain="ai.onnx.ml", **attributes)
    zipped = node("ZipMap", "score", "y", domain="ai.onnx.ml", classlabels_strings=[*"cde"])
    proto = make_model([operator, zipped], {"x": ("float32", ["n", 2])}, {"label": TEXT, "y": None})
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    inputs = {"x": np.float32([[3, 1], [0, 2], [-4, -4]])}
    labels, scores = run_onnxruntime(proto, inputs)
    for _ in ("compiled", "from the cache"):
        results = plait.load(proto, strict=True)(inputs)
        assert_close(results["label"], labels)
        assert results["y"] == [pytest.approx(row, 1e-5) for row in scores]


@ignoring_the_warning
def test_strings_pass_between_host_calls_and_kernels_decide_which():
    nodes = [
        node("ArgMax", "scores", "best", keepdims=0, axis=1),
        node("Gather", "names best", "t"),
    ]
    nodes.append(node("StringConcat", "x t", "y"))
    names = np.array(["", "é\N{SNOWMAN}", "a b"], object)
    inputs = {"x": TEXT, "scores": ("float32", ["n", 3])}
    model = plait.load(make_model(nodes, inputs, {"y": TEXT}, {"names": names}, opset=20))
    before = plait.stats().graphs_compiled
    for x in (["", "long " * 40, b"bytes"], np.array(["a", "b", "c"])):
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in x]
        y = model(x=x, scores=np.eye(3, dtype=np.float32))["y"]
        assert_close(y, np.array(texts, object) + names)
    assert model(x=[], scores=np.zeros((0, 3), np.float32))["y"].shape == (0,)
    assert plait.stats().graphs_compiled == before


@ignoring_the_warning
@pytest.mark.parametrize("x", [[1], [None], [["a"]], np.zeros((1, 2), np.uint8), [b"\xff"]])
def test_an_input_that_is_not_such_strings_is_refused(x):
    model = plait.load(make_model([node("Identity", "x", "y")], {"x": TEXT}, {"y": TEXT}))
    with pytest.raises(plait.InputError, match="input 'x' must"):
        model(x=x)


@ignoring_the_warning
def test_numbers_are_cast_to_strings_and_back():
    nodes = [node("Cast", "x", "t", to=TensorProto.STRING), node("Cast", "t", "y", to=1)]
    proto = make_model(nodes, {"x": ("float32", ["n"])}, ["y"])
    assert plait.load(proto)(x=[0.5, -np.inf])["y"].tolist() == [0.5, -np.inf]
    with pytest.raises(plait.CompileError, match="strings, which only Python handles"):
        plait.load(proto, strict=True)


def test_strings_that_would_be_taken_for_bytes_are_refused():
    with pytest.raises(plait.ModelError, match="'y' must be declared as strings"):
        plait.load(make_model([node("Identity", "x", "y")], {"x": TEXT}, ["y"]))
    branch = make_graph([node("Identity", "x", "t")], {}, {"t": TEXT})
    choice = node("If", "c", "y", then_branch=branch, else_branch=branch)
    with pytest.raises(plait.CompileError, match="strings cannot leave a branch"):
        plait.load(make_model([choice], {"x": TEXT, "c": ("bool", [1, 1])}, {"y": TEXT}))
