"""Host operators and ai.onnx.ml, against ONNX Runtime, or the specification where those differ."""

from functools import partial

import numpy as np
import pytest

import plait
from plait.frontends.onnx.support import EXPANDED, OPERATORS
from support.host_cases import CASES, ML, STEPS, forest, one_node, texts
from support.onnx_cases import assert_close
from support.onnx_models import run_compiled, run_interpreted, run_onnxruntime
from support.operator_page import schemas, status

pytestmark = pytest.mark.filterwarnings("ignore::plait.FallbackWarning")

OP_TYPES = sorted({case.values[0] for case in CASES})
SIDES = np.float32([[-1], [1]])


def result(op_type, arrays, outputs, **attributes):
    return run_compiled(*one_node(op_type, arrays, outputs, **attributes))


def assert_cases_agree(op_type, subtests, run_of):
    cases = [case for case in CASES if case.values[0] == op_type]
    for n, case in enumerate(cases):
        _, arrays, outputs, attributes = case.values
        model, inputs = one_node(op_type, arrays, outputs, **attributes)
        has_text = any(np.dtype(x) == "O" for x in (*outputs, *(x.dtype for x in inputs.values())))
        if run := run_of(n, has_text):
            with subtests.test(case.id):
                assert_close(run(model, inputs), run_onnxruntime(model, inputs), 1e-4, 1e-5)


@pytest.mark.parametrize("op_type", OP_TYPES)
def test_an_operator_agrees_with_onnx_runtime(op_type, subtests):
    def run_of(n, has_text):
        if f"{ML}.{op_type}" not in OPERATORS or n % 8 == 0:
            return run_compiled
        return None if has_text else run_interpreted

    assert_cases_agree(op_type, subtests, run_of)


@pytest.mark.conformance
@pytest.mark.parametrize("op_type", [name for name in OP_TYPES if f"{ML}.{name}" in OPERATORS])
def test_every_case_of_classical_learning_compiles(op_type, subtests):
    assert_cases_agree(op_type, subtests, lambda *_: partial(run_compiled, strict=True))


def test_every_host_operator_that_onnx_runtime_has_is_compared():
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    hosted = {
        name.rpartition(".")[2]
        for name, versions in schemas().items()
        if name not in {*OPERATORS, *EXPANDED} and status(name, versions)[0] == "host"
    }
    theirs = {kernel.op_name for kernel in get_all_opkernel_def()}
    assert hosted & theirs <= {*OP_TYPES}


def test_trees_run_on_the_cpu_beside_a_gpu(simulated_gpu):
    model, inputs = one_node(
        "TreeEnsembleRegressor", [STEPS], ["f"], **forest("target", [0]), n_targets=1
    )
    assert_close(run_compiled(model, inputs, device="cuda"), run_onnxruntime(model, inputs))


def stump(prefix, ids, weights):
    """One tree, whose leaves 1 and 2 are for samples below and above 0."""
    return {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.0] * 3,
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{prefix}_treeids": [0] * len(ids),
        f"{prefix}_nodeids": [1, 2] * (len(ids) // 2),
        f"{prefix}_ids": ids,
        f"{prefix}_weights": weights,
    }


def test_two_classes_that_both_get_votes_are_like_any_number():
    tree = stump("class", [0, 0, 1, 1], [0.5, 0.1, 0.2, 0.7]) | {"base_values": [1.0, 1.25]}
    got = result("TreeEnsembleClassifier", [SIDES], ["i8", "f"], **tree, classlabels_int64s=[7, 3])
    assert_close(got, [np.array([7, 3]), np.float32([[1.5, 1.45], [1.1, 1.95]])])


def test_a_target_that_gets_no_vote_has_its_base_value():
    tree = stump("target", [0, 1], [0.5, 0.25]) | {"base_values": [1.0, 2.0], "n_targets": 2}
    got = result("TreeEnsembleRegressor", [SIDES], ["f"], **tree)
    assert_close(got, [np.float32([[1.5, 2], [1, 2.25]])])


@pytest.mark.parametrize(("transform", "rest"), [(1, 1 / (1 + np.e)), (2, 0.5)])
def test_the_transforms_of_tree_ensemble_are_numbered_as_specified(transform, rest):
    tree = {"tree_roots": [0], "nodes_featureids": [0], "nodes_modes": np.uint8([0])}
    tree |= {"nodes_trueleafs": [1], "nodes_falseleafs": [1], "nodes_splits": np.float32([0])}
    tree |= {"nodes_truenodeids": [0], "nodes_falsenodeids": [1], "post_transform": transform}
    tree |= {"leaf_targetids": [0, 1], "leaf_weights": np.float32([1, 1]), "n_targets": 2}
    most = 1 / (1 + 1 / np.e)
    got = result("TreeEnsemble", [SIDES], ["f"], **tree, ml_opset=5)
    assert_close(got, [np.float32([[most, rest], [rest, most]])])


def test_the_last_of_repeated_keys_stands():
    table = {"keys_int64s": [3, 3], "values_int64s": [1, 2]}
    assert result("LabelEncoder", [[3]], ["i8"], **table, ml_opset=4)[0].tolist() == [2]


def test_any_whitespace_splits_a_string():
    parts, counts = result("StringSplit", [texts("a\tb\n c")], [object, "i8"])
    assert (parts.tolist(), counts.tolist()) == ([["a", "b", "c"]], [3])


def test_weights_of_n_grams_are_in_the_order_of_the_pool():
    settings = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "mode": "TFIDF"}
    settings |= {"pool_int64s": [5, 6], "ngram_counts": [0], "ngram_indexes": [1, 0]}
    (got,) = result("TfIdfVectorizer", [[5, 6, 5]], ["f"], **settings, weights=[10.0, 1.0])
    assert got.tolist() == [1, 20]


@pytest.mark.parametrize(
    ("op_type", "x", "attributes", "cause"),
    [
        ("RegexFullMatch", texts("a"), {"pattern": r"\p{Greek}"}, "not a general category"),
        ("StringNormalizer", texts("I"), {"locale": "tr_TR"}, "dotless i"),
        ("Scaler", SIDES, {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "not one for each"),
        ("OneHotEncoder", [4], {"cats_int64s": [1], "zeros": 0}, "not among its categories"),
        ("LinearRegressor", SIDES, {"coefficients": [1.0], "targets": 2}, "not make 2 rows"),
        (
            "TreeEnsembleRegressor",
            SIDES,
            stump("target", [0, 0], [1.0, 1.0]) | {"nodes_truenodeids": [0] * 3, "n_targets": 1},
            "has a cycle",
        ),
    ],
)
def test_what_has_no_right_answer_is_refused(op_type, x, attributes, cause):
    dtype = {"RegexFullMatch": bool, "StringNormalizer": object}.get(op_type, "f")
    with pytest.raises(plait.PlaitError, match=cause):
        result(op_type, [x], [dtype], **attributes)
