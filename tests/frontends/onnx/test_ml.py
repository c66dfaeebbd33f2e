"""Compiled ai.onnx.ml: large and awkward forests, strings, and what converters write."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import plait
from plait.devices.cpu.device import CpuDevice
from plait.frontends.onnx.reader import read_model
from plait.frontends.onnx.translate import translate
from plait.ops.trees import DescendTrees
from support.graphs import compiled
from support.host_cases import ML, MODES, one_node, texts
from support.kernels import on_each_host
from support.onnx_cases import assert_close
from support.onnx_models import make_model, node, run_onnxruntime

TINY = np.finfo(np.float32).smallest_subnormal
EDGES = np.float32([0, -0.0, TINY, -TINY, 1, np.nextafter(np.float32(1), 2), -1, np.inf, -np.inf])


def grown(rng, trees, branches, targets_of, prefix="target", chain=False, modes=MODES):
    """Random trees of up to so many branches, whose thresholds are the edges of floats."""
    nodes, votes = [], []
    for tree in range(trees):
        children, leaves = {}, [0]
        for n in range(rng.integers(branches + 1)):
            parent = leaves.pop(-1 if chain else rng.integers(len(leaves)))
            children[parent] = rng.permutation([2 * n + 1, 2 * n + 2]).tolist()
            leaves += children[parent]
        for n in range(2 * len(children) + 1):
            mode = str(rng.choice(modes)) if n in children else "LEAF"
            test = mode, int(rng.integers(5)), float(rng.choice(EDGES)), int(rng.integers(2))
            nodes.append((tree, n, *test, *children.get(n, (0, 0))))
        votes += [(tree, n, k, rng.uniform(-1, 1)) for n in leaves for k in targets_of(tree)]
    names = "treeids nodeids modes featureids values missing_value_tracks_true"
    names = [f"nodes_{name}" for name in f"{names} truenodeids falsenodeids".split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


@pytest.mark.parametrize(
    ("trees", "branches", "targets", "targets_of", "chain", "dtype"),
    [
        (37, 40, 1, lambda tree: [0], False, "f4"),
        (3, 60, 5, lambda tree: range(5), True, "f4"),
        (31, 9, 3, lambda tree: [tree % 3], False, "f8"),
    ],
    ids=["bushy", "chains", "a class for each tree"],
)
def test_a_forest_agrees_at_every_edge(trees, branches, targets, targets_of, chain, dtype):
    rng = np.random.default_rng(trees)
    forest = grown(rng, trees, branches, targets_of, chain=chain)
    x = rng.choice([*EDGES, np.nan, -np.nan, 0.5], (1100, 5)).astype(dtype)
    proto, _ = one_node("TreeEnsembleRegressor", [x], ["f"], **forest, n_targets=targets)
    model = plait.load(proto, strict=True, cache=False)
    for rows in (1, 19, 1100):
        inputs = {"x0": x[:rows]}
        assert_close(list(model(inputs).values()), run_onnxruntime(proto, inputs), atol=1e-5)


def test_a_leaf_votes_once_for_a_single_target():
    """skl2onnx repeats the vote for each class where it asks for the number of a leaf."""
    rng = np.random.default_rng(0)
    forest, x = grown(rng, 3, 6, lambda tree: [0, 0, 0]), rng.choice(EDGES, (9, 5))
    proto, _ = one_node("TreeEnsembleRegressor", [x], ["f"], **forest, n_targets=1)
    results = plait.load(proto, strict=True, cache=False)(x0=x)
    assert_close(list(results.values()), run_onnxruntime(proto, {"x0": x}), atol=1e-5)


def test_a_kernel_chooses_between_strings():
    inputs = [np.array([[True], [False]]), texts("a", "longer", ""), texts("missing")]
    proto, given = one_node("Where", inputs, [object])
    (result,) = plait.load(proto, strict=True, cache=False)(given).values()
    assert result.tolist() == [["a", "longer", ""], ["missing"] * 3]


def test_a_float64_threshold_is_not_rounded_to_the_input():
    """scikit-learn's lie between two float32, and rounding one up would swallow its neighbour."""
    relations = {"LEQ": np.less_equal, "LT": np.less, "GTE": np.greater_equal, "GT": np.greater}
    relations |= {"EQ": np.equal, "NEQ": np.not_equal}
    thresholds = np.array([0.1, 0.7, -0.1, 1, 0, 1e-60, -1e-60, 1e300, -1e300])
    stumps = [(name, threshold) for name in relations for threshold in thresholds]
    trees = np.arange(len(stumps))
    forest = {
        "nodes_treeids": trees.repeat(3).tolist(),
        "nodes_nodeids": [0, 1, 2] * len(stumps),
        "nodes_modes": [x for name, _ in stumps for x in (f"BRANCH_{name}", "LEAF", "LEAF")],
        "nodes_featureids": [0, 0, 0] * len(stumps),
        "nodes_values_as_tensor": numpy_helper.from_array(np.repeat([t for _, t in stumps], 3)),
        "nodes_truenodeids": [1, 0, 0] * len(stumps),
        "nodes_falsenodeids": [2, 0, 0] * len(stumps),
        "target_treeids": trees.tolist(),
        "target_nodeids": [1] * len(stumps),
        "target_ids": trees.tolist(),
        "target_weights": [1.0] * len(stumps),
    }
    x = np.float32([0.1, 0.7, -0.1, np.finfo(np.float32).max, *EDGES])[:, None]
    proto, _ = one_node("TreeEnsembleRegressor", [x], ["f"], **forest, n_targets=len(stumps))
    (scores,) = plait.load(proto, strict=True, cache=False)(x0=x).values()
    expected = np.hstack([relations[name](x.astype(np.float64), t) for name, t in stumps])
    np.testing.assert_array_equal(scores, expected)


@on_each_host
@pytest.mark.parametrize(
    ("dtype", "aggregate"),
    [("f4", "SUM"), pytest.param("f8", "MAX", marks=pytest.mark.conformance)],
)
def test_small_trees_give_the_same_bits_for_any_number_of_rows(host, dtype, aggregate):
    rng = np.random.default_rng(1)
    forest = grown(rng, 60, 31, lambda tree: [tree % 3], modes=MODES[:4])
    x = rng.choice([*EDGES, np.nan, 0.5], (77, 5)).astype(dtype)
    proto, inputs = one_node(
        "TreeEnsembleRegressor", [x], ["f"], **forest, n_targets=3, aggregate_function=aggregate
    )
    graph = translate(read_model(proto.SerializeToString(), None), {}, None, [x]).module.main
    (descent,) = (node for node in graph.nodes if isinstance(node.op, DescendTrees))
    assert descent.inputs[4].shape[1] > 24
    executable = compiled(graph, CpuDevice(host))
    (together,) = executable.run([x])
    assert_close([together], run_onnxruntime(proto, inputs), atol=1e-5)
    assert together.tobytes() == b"".join(executable.run([row[None]])[0].tobytes() for row in x)


@pytest.mark.parametrize("trees", [10, 50, 100])
def test_a_tied_vote_goes_to_the_first_class_as_in_scikit_learn(trees):
    forest = {"nodes_treeids": range(trees), "nodes_modes": ["LEAF"] * trees}
    for name in ("nodeids", "featureids", "truenodeids", "falsenodeids"):
        forest[f"nodes_{name}"] = [0] * trees
    forest |= {"nodes_values": [0.0] * trees, "class_weights": [1 / trees, 0.0] * (trees // 2)}
    forest |= {"class_treeids": range(trees), "class_nodeids": [0] * trees}
    forest |= {"class_ids": [0] * trees, "classlabels_strings": ["no", "yes"]}
    x = np.zeros((1, 1), np.float32)
    proto, inputs = one_node("TreeEnsembleClassifier", [x], [object, "f"], **forest)
    label, scores = plait.load(proto, strict=True)(inputs).values()
    assert (label.tolist(), scores.tolist()) == (["no"], [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nodes_truenodeids": 99}, "a node that it does not have"),
        ({"nodes_featureids": 5}, "lacks the feature 5"),
        ({"nodes_featureids": -1}, "out of range"),
        ({"target_ids": 1}, "not all votes are for its 1 targets"),
        ({"nodes_nodeids": 0}, "not distinct"),
    ],
)
def test_a_forest_that_points_elsewhere_is_refused(change, cause):
    forest = grown(np.random.default_rng(0), 3, 9, lambda tree: [0])
    forest |= {name: [value] * len(forest[name]) for name, value in change.items()}
    x = np.zeros((1, 5), np.float32)
    proto, inputs = one_node("TreeEnsembleRegressor", [x], ["f"], **forest, n_targets=1)
    with pytest.raises(plait.PlaitError, match=cause):
        plait.load(proto, cache=False)(inputs)


def test_columns_of_strings_are_encoded_by_kernels():
    keys = ["", "a", "ab", "é\N{SNOWMAN}", "longest"]
    nodes = [
        node("Concat", "x y", "both", axis=1),
        node("ArrayFeatureExtractor", "both order", "picked", domain=ML),
        node("OneHotEncoder", "picked", "hot", domain=ML, cats_strings=keys),
    ]
    declared = {"x": (object, ["n", 2]), "y": (object, ["n", 1])}
    outputs = {"hot": ("f4", None), "picked": (object, None)}
    proto = make_model(nodes, declared, outputs, {"order": [2, 0]})
    proto.opset_import.append(helper.make_opsetid(ML, 3))
    model, rng = plait.load(proto, strict=True), np.random.default_rng(0)
    for words in (texts("a", "b", ""), texts(*keys, "longes", "longest!", "longest" * 9, "ba")):
        inputs = {"x": rng.choice(words, (40, 2)), "y": rng.choice(words[:4], (40, 1))}
        assert_close(list(model(inputs).values()), run_onnxruntime(proto, inputs))


@pytest.mark.models
@pytest.mark.filterwarnings("ignore")
def test_models_from_scikit_learn_and_lightgbm_agree(subtests):
    lightgbm, skl2onnx, tools = map(pytest.importorskip, ("lightgbm", "skl2onnx", "onnxmltools"))
    from sklearn import ensemble, impute, linear_model, pipeline, preprocessing, svm

    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 6)).astype(np.float32)
    x[:, 5] = rng.integers(0, 9, len(x))
    names = texts(*"abcd")[(x[:, :4] + x[:, 5:] % 3 * [1, 0, 0, 0]).argmax(1)]
    gaps = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    prepared = impute.SimpleImputer(), preprocessing.StandardScaler()
    boosted = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    for estimator, rows, y in (
        (ensemble.RandomForestClassifier(20, random_state=0), x, names),
        (ensemble.GradientBoostingClassifier(n_estimators=20), x, (names == "a") * 1),
        (pipeline.make_pipeline(*prepared, linear_model.LogisticRegression()), gaps, names),
        (svm.SVC(), x, names),
        (boosted, gaps, names),
    ):
        if estimator is boosted:
            estimator.fit(rows[:600], y[:600], categorical_feature=[5])
            types = [("X", tools.convert.common.data_types.FloatTensorType([None, 6]))]
            proto = tools.convert_lightgbm(estimator, initial_types=types)
        else:
            proto = skl2onnx.to_onnx(estimator.fit(rows[:600], y[:600]), x[:1], target_opset=17)
        with subtests.test(type(estimator).__name__):
            label, scores = plait.load(proto, strict=True)(X=rows[600:]).values()
            their_label, their_scores = run_onnxruntime(proto, {"X": rows[600:]})
            assert label.tolist() == their_label.tolist()
            for row, theirs in zip(scores, their_scores, strict=True):
                assert row == pytest.approx(theirs, abs=1e-4)
