"""A node of each operator of ai.onnx.ml and of each on text, in each of its forms, with inputs."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, defs, helper

from support.onnx_models import make_model, node

RNG = np.random.default_rng(0)
ML = "ai.onnx.ml"
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def floats(*shape):
    return RNG.normal(0, 1, shape).astype(np.float32)


def listed(count):
    return floats(count).tolist()


def texts(*items):
    return np.array(items, object)


def one_node(op_type, arrays, outputs, opset=21, ml_opset=3, **attributes):
    """A model and its inputs. `outputs` are the dtypes of the results."""
    inputs = {f"x{n}": np.asarray(x) for n, x in enumerate(arrays)}
    results = {f"y{n}": (dtype, None) for n, dtype in enumerate(outputs)}
    domain = next((name for name in ("", ML) if defs.has(op_type, name)), "com.microsoft")
    step = node(op_type, " ".join(inputs), " ".join(results), domain=domain, **attributes)
    declared = {
        name: (x.dtype, [n if n <= 2 else None for n in x.shape]) for name, x in inputs.items()
    }
    model = make_model([step], declared, results, opset=opset)
    model.opset_import.append(helper.make_opsetid(ML, ml_opset))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


def case(op_type, arrays, outputs, **attributes):
    shown = [f"{x.dtype}{list(x.shape)}" for x in map(np.asarray, arrays)]
    shown += [f"{k}={v}" for k, v in attributes.items() if isinstance(v, int | str)]
    return pytest.param(op_type, arrays, outputs, attributes, id="-".join([op_type, *shown]))


ROWS = floats(40, 3)
STEPS = np.float32([*(ROWS * 2).round(), [np.nan, 0, 1], [1, np.nan, np.nan], [0, 0, 0]])
FORMS = [ROWS[0], ROWS[:0], ROWS.astype("f8"), STEPS[:9].astype("i8"), STEPS[:9].astype("i4")]
WORDS = texts("a", "zz", "b", "")


def labels(count, kind, name="classlabels_ints"):
    if kind is object:
        return {"classlabels_strings": list("dbca"[:count])}
    return {name: [7, 3, 5, 4][:count]}


def preprocessing():
    for x in (STEPS, *FORMS):
        yield case("Scaler", [x], ["f"], offset=listed(3), scale=listed(3))
        yield case("Scaler", [x], ["f"], offset=[0.5], scale=[3.0])
    for x in (STEPS, ROWS[0], *FORMS[2:]):
        yield case("FeatureVectorizer", [x, x], ["f"], inputdimensions=[2, 5])
    for x, norm in product((STEPS[:40], -abs(ROWS), ROWS * 0, *FORMS), ("MAX", "L1", "L2")):
        yield case("Normalizer", [x], ["f"], norm=norm)
    yield case("FeatureVectorizer", [floats(2, 2, 3), floats(2, 1)], ["f"], inputdimensions=[6, 1])
    yield case("Binarizer", [STEPS[:40]], ["f"], threshold=1.0)
    yield case("Binarizer", [ROWS[0]], ["f"])
    for x, fill, old in product((STEPS, STEPS[-2]), ([9.0], [7.0, 8.0, 9.0]), (np.nan, 1.0)):
        yield case("Imputer", [x], ["f"], imputed_value_floats=fill, replaced_value_float=old)
    yield case(
        "Imputer", [FORMS[3]], ["i8"], imputed_value_int64s=[7, 8, 9], replaced_value_int64=1
    )
    for x, at in product((ROWS, ROWS[0], floats(2, 4, 3), WORDS), ([2], [1, 0], [[2], [0]], 1)):
        yield case("ArrayFeatureExtractor", [x, at], [x.dtype])
    for x in (STEPS[:9] * 1.5, STEPS[0], FORMS[3], FORMS[3][None], FORMS[2]):
        yield case("OneHotEncoder", [x], ["f"], cats_int64s=[1, -1, 0])
    for x in (WORDS, WORDS.reshape(2, 2)):
        yield case("OneHotEncoder", [x], ["f"], cats_strings=["b", "a", ""])


def encoders():
    columns = {
        "strings": (WORDS.reshape(2, 2), ["a", "b", ""], "string", "?"),
        "int64s": (np.array([[1, 5, -2]]), [5, -2, 0], "int64", 77),
        "floats": (np.float32([0.1, np.nan, 3, 0]), [0.1, 0.0, 2.0], "float", 0.25),
    }
    for (k, (x, keys, _, _)), (v, (y, values, one, default)) in product(columns.items(), repeat=2):
        table = {f"keys_{k}": keys, f"values_{v}": values}
        yield case("LabelEncoder", [x], [y.dtype], **table)
        yield case("LabelEncoder", [x], [y.dtype], **table, **{f"default_{one}": default})
        yield case("LabelEncoder", [x], [y.dtype], **table, ml_opset=4)
    table = {"keys_floats": [np.nan, 3.0], "values_int64s": [1, 2]}
    yield case("LabelEncoder", [columns["floats"][0]], ["i8"], **table, ml_opset=4)
    tensors = {"keys_tensor": np.float64([0.1, 3]), "values_tensor": np.int64([4, 5])}
    tensors["default_tensor"] = np.int64([9])
    yield case("LabelEncoder", [np.float64([3, 0.1, 1])], ["i8"], **tensors, ml_opset=4)
    for x, y in ((WORDS, "i8"), (np.array([[1, 5, 0, -1]]), object)):
        yield case("LabelEncoder", [x], [y], classes_strings=["b", "a"], ml_opset=1)
        yield case("CategoryMapper", [x], [y], cats_strings=["b", "a"], cats_int64s=[5, 0])
        defaults = {"default_int64": 8, "default_string": "?"}
        yield case("CategoryMapper", [x], [y], cats_strings=["a"], cats_int64s=[1], **defaults)


def linear_models():
    for count, rows, kind in (
        (3, 3, "i8"),
        (3, 3, object),
        (2, 2, "i8"),
        (2, 1, "i8"),
        (2, 1, object),
    ):
        weights = {"coefficients": (floats(3 * rows) / 50).tolist(), "intercepts": [0.2] * rows}
        weights |= labels(count, kind)
        for transform in TRANSFORMS if rows > 1 else TRANSFORMS[:-1]:
            x = ROWS if transform == "PROBIT" else ROWS * 50
            yield case("LinearClassifier", [x], [kind, "f"], **weights, post_transform=transform)
    weights = {"coefficients": listed(9), "intercepts": listed(3), **labels(3, "i8")}
    for x in FORMS:
        yield case("LinearClassifier", [x], ["i8", "f"], **weights)
    for targets, transform in product((1, 2), TRANSFORMS):
        weights = {"coefficients": (floats(3 * targets) / 50).tolist(), "targets": targets}
        weights["intercepts"] = [0.2] * targets
        yield case("LinearRegressor", [ROWS], ["f"], **weights, post_transform=transform)
    for x in (ROWS, ROWS[0]):
        yield case("LinearRegressor", [x], ["f"], coefficients=listed(3))


def support_vector_machines():
    def machine(count, kind="i8", kernel="RBF", positive=False, calibrated=False):
        pairs, coefficients = count * (count - 1) // 2, floats((count - 1) * 2 * count)
        attributes = {"kernel_type": kernel, "kernel_params": [0.4, 0.3, 3.0], "rho": listed(pairs)}
        attributes |= {"vectors_per_class": [1, 3, 2, 2][:count], **labels(count, kind)}
        attributes["support_vectors"] = listed(6 * count)
        attributes["coefficients"] = (abs(coefficients) if positive else coefficients).tolist()
        if positive:
            attributes["rho"] = [-0.5] * pairs
        if calibrated:
            attributes |= {"prob_a": (-abs(floats(pairs)) - 1).tolist(), "prob_b": listed(pairs)}
        return attributes

    for count, kind, *flags in product((2, 3, 4), ("i8", object), (False, True), (False, True)):
        yield case("SVMClassifier", [ROWS], [kind, "f"], **machine(count, kind, "RBF", *flags))
    for count, transform, calibrated in product((2, 3), TRANSFORMS[1:], (False, True)):
        if calibrated or transform != "PROBIT":
            attributes = machine(count, calibrated=calibrated) | {"post_transform": transform}
            yield case("SVMClassifier", [ROWS], ["i8", "f"], **attributes)
    for x in FORMS:
        yield case("SVMClassifier", [x], ["i8", "f"], **machine(3))
    for count, rho, transform, positive in product((2, 3), (1, 3), TRANSFORMS[:3], (False, True)):
        attributes = {"rho": listed(rho), "post_transform": transform, **labels(count, "i8")}
        attributes["coefficients"] = (abs if positive else np.array)(floats(3 * count)).tolist()
        yield case("SVMClassifier", [ROWS], ["i8", "f"], **attributes, kernel_params=[0.0] * 3)
    for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID"):
        yield case("SVMClassifier", [ROWS], ["i8", "f"], **machine(3, kernel=kernel))
        attributes = {"kernel_type": kernel, "kernel_params": [0.4, 0.3, 2.0], "rho": [0.1]}
        yield case("SVMRegressor", [ROWS], ["f"], **attributes, coefficients=listed(3))
        attributes |= {"n_supports": 4, "support_vectors": listed(12), "coefficients": listed(4)}
        for x, one_class in ((ROWS, 0), (ROWS, 1), (ROWS[0], 0)):
            yield case("SVMRegressor", [x], ["f"], **attributes, one_class=one_class)
    yield case("SVMRegressor", [ROWS], ["f"], **attributes, post_transform="LOGISTIC")


def forest(prefix, targets, low=-1.0, high=1.0, every=True):
    """Three trees of 3 branches and 4 leaves. A leaf votes for all `targets`, or for one."""
    trees, nodes = np.divmod(np.arange(21), 7)
    is_leaf = nodes > 2
    votes = [
        (tree, leaf, target)
        for tree, leaf in zip(trees[is_leaf], nodes[is_leaf], strict=True)
        for target in (targets if every else [RNG.choice(targets)])
    ]
    columns = {
        "nodes_treeids": trees,
        "nodes_nodeids": nodes,
        "nodes_featureids": RNG.integers(0, 3, 21),
        "nodes_values": RNG.integers(-1, 2, 21).astype(float),
        "nodes_modes": np.where(is_leaf, "LEAF", RNG.choice(MODES, 21)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
        "nodes_missing_value_tracks_true": RNG.integers(0, 2, 21),
        f"{prefix}_weights": RNG.uniform(low, high, len(votes)),
    }
    for name, column in zip(("treeids", "nodeids", "ids"), np.transpose(votes), strict=True):
        columns[f"{prefix}_{name}"] = column
    return {name: column.tolist() for name, column in columns.items()}


def tree_ensembles():
    for aggregate, count, every in product(("SUM", "AVERAGE", "MIN", "MAX"), (1, 3), (True, False)):
        trees = forest("target", range(count), every=every) | {"aggregate_function": aggregate}
        for base in ({}, {"base_values": listed(count)} if every else {}):
            yield case("TreeEnsembleRegressor", [STEPS], ["f"], **trees, **base, n_targets=count)
    for count, transform in product((1, 3), TRANSFORMS):
        trees = forest("target", range(count), 0.02, 0.12) | {"post_transform": transform}
        yield case("TreeEnsembleRegressor", [STEPS], ["f"], **trees, n_targets=count)
    for x in FORMS[1:3]:
        yield case("TreeEnsembleRegressor", [x], ["f"], **forest("target", [0]), n_targets=1)
    for x in FORMS[1:]:
        trees = forest("class", range(3)) | labels(3, "i8", "classlabels_int64s")
        yield case("TreeEnsembleClassifier", [x], ["i8", "f"], **trees)
    trees = forest("target", [0]) | {"n_targets": 1, "base_values_as_tensor": np.float64([0.5])}
    trees["nodes_values_as_tensor"] = np.float64(trees.pop("nodes_values")) + 1e-12
    trees["target_weights_as_tensor"] = np.float64(trees.pop("target_weights"))
    yield case("TreeEnsembleRegressor", [STEPS.astype("f8")], ["f"], **trees)

    forms = [(3, [0, 1, 2], 0), (3, [0, 1, 2], 3), (2, [0], 0), (2, [0], 1), (2, [1], 0)]
    for (count, targets, bases), low, transform in product(forms, (-0.3, 0.02), TRANSFORMS[:-1]):
        kind = RNG.choice(["i8", object])
        trees = forest("class", targets, low, 0.3, every=bool(bases))
        trees |= labels(count, kind, "classlabels_int64s") | {"post_transform": transform}
        trees |= {"base_values": RNG.uniform(0, 0.1, bases).tolist()} if bases else {}
        yield case("TreeEnsembleClassifier", [STEPS], [kind, "f"], **trees)

    for aggregate, transform, count in product(range(4), (0, 3, 4), (1, 2)):
        dtype = RNG.choice(["f4", "f8"])
        is_leaf = [0, 1, 1] * 3
        trees = {
            "tree_roots": [0, 3, 6],
            "nodes_featureids": RNG.integers(0, 3, 9).tolist(),
            "nodes_modes": np.uint8([6, *RNG.integers(0, 6, 7), 6]),
            "nodes_splits": RNG.integers(-1, 2, 9).astype(dtype),
            "membership_values": np.array([1, -2, np.nan, 0, np.nan], dtype),
            "nodes_trueleafs": is_leaf,
            "nodes_falseleafs": is_leaf,
            "nodes_truenodeids": [1, 0, 2, 4, 4, 6, 7, 8, 10],
            "nodes_falsenodeids": [2, 1, 3, 5, 5, 7, 8, 9, 11],
            "nodes_missing_value_tracks_true": RNG.integers(0, 2, 9).tolist(),
            "leaf_targetids": RNG.integers(0, count, 12).tolist(),
            "leaf_weights": RNG.uniform(0.02, 0.12, 12).astype(dtype),
        }
        trees |= {"aggregate_function": aggregate, "post_transform": transform, "n_targets": count}
        if count == 1 or transform != 4:
            yield case("TreeEnsemble", [STEPS.astype(dtype)], [dtype], **trees, ml_opset=5)


def text_operators():
    lines = texts("The cat", " a  b ", "", "a,b,,c", "Été ß", "talks", "a\tb\nc")
    for x in (lines, lines[:6].reshape(2, 3), lines[:0]):
        for settings in (
            {},
            {"delimiter": ","},
            {"maxsplit": 1},
            {"delimiter": " ", "maxsplit": 1},
        ):
            yield case("StringSplit", [x[:6]], [object, "i8"], **settings)
        for pattern in (
            r"\w+ \w+",
            r"[a-z,]*",
            r"(?i)the.*",
            r"(?i).*\W",
            r"\PL*a\p{^L}.*",
            r"a\sb\sc",
            r"[[:alpha:]]+",
            r"\pL+ \pL",
            r"[^\W\d]+\S*$",
            r"\Qa,\E[\x{62}-c,]+\z",
        ):
            yield case("RegexFullMatch", [x], [bool], pattern=pattern)
        yield case("StringConcat", [x, texts("é ")], [object])
    words = texts("The", "cat", "the cat", "", "THE", "Été")
    for x, action, sensitive, stops in product(
        (words, words[None], words[:1]),
        ("NONE", "LOWER", "UPPER"),
        (0, 1),
        ({}, {"stopwords": ["The"]}),
    ):
        settings = {
            "case_change_action": action,
            "is_case_sensitive": sensitive,
            "locale": "C.UTF-8",
        }
        yield case("StringNormalizer", [x], [object], **settings, **stops)
    for x, mark, least in product((lines, lines[:6].reshape(2, 3), lines[2:3]), (0, 1), (1, 2)):
        settings = {"mark": mark, "mincharnum": least, "pad_value": "#"}
        for pattern in (r"[a-zA-Z0-9_]+", r"\b\w\w+\b", r"c|cat|\pL", "a*"):
            yield case("Tokenizer", [x], [object], **settings, tokenexp=pattern)
        for separators in ([" ", ",|,,c"], *[[""]] * (least == 1)):
            yield case("Tokenizer", [x], [object], **settings, separators=separators)
    ids = RNG.integers(0, 3, (4, 9))
    for x, mode, (least, most, skip) in product(
        (ids, ids[0].astype("i4"), texts(*"abc")[ids], ids[:, :1]),
        ("TF", "IDF", "TFIDF"),
        ((1, 1, 0), (1, 2, 0), (2, 3, 1), (1, 3, 2)),
    ):
        pool = [0, 2, 0, 1, 2, 2, 1, 0, 0, 1, 2]
        settings = (
            {"pool_strings": texts(*"abc")[pool].tolist()}
            if x.dtype == object
            else {"pool_int64s": pool}
        )
        settings |= {"min_gram_length": least, "max_gram_length": most, "max_skip_count": skip}
        settings |= {"ngram_counts": [0, 2, 8], "ngram_indexes": [1, 0, 2, 5, 3, 4], "mode": mode}
        yield case(
            "TfIdfVectorizer", [x], ["f"], **settings, **({"weights": listed(6)} if skip else {})
        )


def operators_on_strings():
    numbers = [0.1, 1, -0.0, 1e-7, 123456792, 1e20, 1 / 3, np.nan, np.inf, -np.inf]
    for x in (
        np.float32(numbers),
        np.float64(numbers),
        np.float16([0.1, 2]),
        [True, False],
        [-3, 2**62],
        np.uint8([200]),
    ):
        yield case("Cast", [x], [object], to=TensorProto.STRING)
    for x, dtype in (
        (texts("0.1", "1e3", "-INF", "NaN", "+INF", " 2"), "f4"),
        (texts("0.1", "1E-300"), "f8"),
        (texts("0.1", "7"), "f2"),
        (texts("-3", "4611686018427387905", "100.5"), "i8"),
        (texts("3", "200"), "u1"),
        (texts("0", "1", "2"), bool),
        (WORDS, object),
    ):
        yield case("Cast", [x], [dtype], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    yield case("CastLike", [np.float32(numbers), WORDS], [object])
    grid = texts(*"ab", "", "é ", *"ab").reshape(2, 3)
    yield case("Equal", [grid, texts("a")], [bool])
    yield case("Where", [[True, False, True], grid, texts("no")], [object])
    yield case("Identity", [grid], [object])
    yield case("Concat", [grid, grid], [object], axis=1)
    yield case("Reshape", [grid, [0, -1]], [object])
    yield case("Flatten", [grid], [object], axis=0)
    yield case("Transpose", [grid], [object])
    yield case("Squeeze", [grid[:1]], [object])
    yield case("Expand", [grid[:1], [2, 1]], [object])
    yield case("Tile", [grid, [2, 1]], [object])
    yield case("Slice", [grid, [-1], [-9], [1], [-2]], [object])
    yield case("Split", [grid], [object] * 2, axis=1, num_outputs=2)
    yield case("Gather", [grid, [[-1], [0]]], [object], axis=1)
    yield case("GatherElements", [grid, [[-1], [0]]], [object], axis=1)
    yield case("GatherND", [grid, [[1, 0]]], [object])
    yield case("ScatterND", [grid, [[1, 0]], texts("new")], [object])
    yield case("ScatterElements", [grid, [[1, 0]], texts("x", "yy")[None]], [object])
    yield case("Compress", [grid, [False, True]], [object], axis=1)
    yield case("ReverseSequence", [grid, [2, 1, 2]], [object])
    yield case("OneHot", [[0, 2], 3, texts("off", "on")], [object])
    yield case("Shape", [grid], ["i8"])
    yield case("Size", [grid], ["i8"])
    for order in (0, 1):
        yield case("Unique", [grid], [object, "i8", "i8", "i8"], sorted=order)


CASES = [
    *preprocessing(),
    *encoders(),
    *linear_models(),
    *support_vector_machines(),
    *tree_ensembles(),
    *text_operators(),
    *operators_on_strings(),
]
