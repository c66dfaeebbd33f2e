"""The tree ensembles of ai.onnx.ml."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from plait.errors import CompileError
from plait.frontends.onnx.ml.definitions import ML, column, constant_like, samples
from plait.frontends.onnx.ml.scores import (
    TRANSFORMS,
    best_label,
    both_classes,
    label_at,
    transformed,
)
from plait.frontends.onnx.registry import Ints, Operators, choose
from plait.ir.graph import require
from plait.ir.types import Array, DType
from plait.ops.composites.forests import Forest, NodeTest, forest_scores
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.tracer import Tracer, where
from plait.ops.elementwise import ADD, MAXIMUM, MINIMUM

operators = Operators()

# Both are in the order of the numbers that TreeEnsemble gives them.
_AGGREGATES = {"AVERAGE": ADD, "SUM": ADD, "MIN": MINIMUM, "MAX": MAXIMUM}
_MODES = {
    "BRANCH_LEQ": NodeTest.LESS_EQUAL,
    "BRANCH_LT": NodeTest.LESS,
    "BRANCH_GTE": NodeTest.GREATER_EQUAL,
    "BRANCH_GT": NodeTest.GREATER,
    "BRANCH_EQ": NodeTest.EQUAL,
    "BRANCH_NEQ": NodeTest.NOT_EQUAL,
    "LEAF": NodeTest.LEAF,
}


def _list(
    attributes: Mapping[str, Any], name: str, length: int | None = None, dtype: DTypeLike = np.int64
) -> Array:
    values = np.asarray(
        attributes.get(f"{name}_as_tensor", attributes.get(name, ())), dtype
    ).ravel()
    require(length in (None, len(values)), f"{name} has {len(values)} elements, and not {length}")
    return values


def _missing_flags(attributes: Mapping[str, Any], count: int) -> Array:
    flags = _list(attributes, "nodes_missing_value_tracks_true", dtype=bool)[:count]
    return np.pad(flags, (0, count - len(flags)))


def _forest_by_ids(attributes: Mapping[str, Any], votes: str) -> Forest:
    """Before opset 5, a node is known by its tree and its id. A tree's first node is its root."""
    modes = attributes.get("nodes_modes", ())
    for mode in set(modes):
        choose("a node's mode", mode, _MODES)
    require(len(modes) > 0, "it has no nodes")
    tests = np.fromiter(map(_MODES.__getitem__, modes), np.int64, count := len(modes))
    trees, ids = (_list(attributes, name, count) for name in ("nodes_treeids", "nodes_nodeids"))
    order = np.lexsort((ids, trees))
    keys = trees[order] << 32 | ids[order]
    require(bool((keys[1:] > keys[:-1]).all()), "the ids of its nodes are not distinct and small")

    def places(in_trees: Array, of_ids: Array) -> Array:
        found: Array = order[keys[:-1].searchsorted(in_trees << 32 | of_ids)]
        is_found = (trees[found] == in_trees) & (ids[found] == of_ids)
        require(bool(is_found.all()), "it refers to a node that it does not have")
        return found

    children = [
        places(trees, np.where(tests == NodeTest.LEAF, ids, _list(attributes, name, count)))
        for name in ("nodes_falsenodeids", "nodes_truenodeids")
    ]
    targets = _list(attributes, f"{votes}_ids")
    voters = (_list(attributes, f"{votes}_{kind}ids", len(targets)) for kind in ("tree", "node"))
    return Forest(
        np.unique(trees, return_index=True)[1],
        tests,
        _list(attributes, "nodes_featureids", count),
        _list(attributes, "nodes_values", count, float),
        np.array(children),
        _missing_flags(attributes, count),
        places(*voters),
        targets,
        _list(attributes, f"{votes}_weights", len(targets), float),
    )


def _aggregated(x: Tracer, forest: Forest, count: int, aggregate: str) -> Tracer:
    combiner = choose("aggregate_function", aggregate, _AGGREGATES)
    scores, _ = forest_scores(samples(x), forest, count, combiner)
    return scores / len(forest.roots) if aggregate == "AVERAGE" else scores


@operators.add(f"{ML}.TreeEnsembleRegressor", 1)
def _regressor(
    x: Tracer,
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> Tracer:
    """With one target, ONNX Runtime counts a leaf's first vote alone, and skl2onnx relies on it."""
    forest = _forest_by_ids(attributes, "target")
    if n_targets == 1:
        voters, firsts = np.unique(forest.voters, return_index=True)
        targets, weights = forest.targets[firsts], forest.weights[firsts]
        forest = replace(forest, voters=voters, targets=targets, weights=weights)
    scores = _aggregated(x, forest, n_targets, aggregate_function)
    if len(base := _list(attributes, "base_values", dtype=float)):
        require(len(base) in (1, n_targets), f"it has {len(base)} base_values")
        scores += constant_like(scores, base)
    return transformed(scores.cast(DType.FLOAT32), post_transform)


@operators.add(f"{ML}.TreeEnsembleClassifier", 1)
def _classifier(
    x: Tracer,
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> list[Tracer]:
    """Labels come from the scores as float32, so votes of 1/n that should tie do."""
    labels = column(classlabels_strings, classlabels_int64s)
    forest, base = (
        _forest_by_ids(attributes, "class"),
        _list(attributes, "base_values", dtype=float),
    )
    if len(labels) == 2 and len(np.unique(forest.targets)) == 1:
        return _binary_classifier(samples(x), forest, labels, base, post_transform)
    require(len(base) <= len(labels), f"it has {len(base)} base_values for {len(labels)} classes")
    scores, is_voted = forest_scores(samples(x), forest, len(labels), ADD)
    if len(base):
        scores += constant_like(scores, np.pad(base, (0, len(labels) - len(base))))
        is_voted |= x.composer.constant(np.arange(len(labels)) < len(base))
    scores = scores.cast(DType.FLOAT32)
    eligible = scores if len(base) == len(labels) else where(is_voted, scores, -np.inf)
    return [best_label(labels, eligible), transformed(scores, post_transform)]


def _binary_classifier(
    x: Tracer, forest: Forest, labels: Array, base: Array, transform: str
) -> list[Tracer]:
    """All votes go to one score, which speaks for the second class whatever its column.

    It is a probability if no weight is negative, and otherwise a margin.
    """
    is_second, is_probability = bool(forest.targets[0]), bool(forest.weights.min() >= 0)
    if len(base) > (0 if is_second else 1):
        raise CompileError("its base_values are ambiguous, since only one class gets votes")
    sums, _ = forest_scores(x, forest, 2 if is_second else 1, ADD)
    score = (reduce_sum(sums, [1] * is_second) + base.sum()).cast(DType.FLOAT32)
    label = label_at(labels, score > 0.5 * is_probability)
    if is_second:
        return [label, transformed(sums.cast(DType.FLOAT32), transform)]
    return [label, both_classes(score, transform, is_probability=is_probability)]


@operators.add(f"{ML}.TreeEnsemble", 5)
def _ensemble(
    x: Tracer,
    *,
    n_targets: int,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attributes: Any,
) -> Tracer:
    """Its leaves are listed apart, and here they follow the branches."""
    require(0 <= aggregate_function < len(_AGGREGATES), "its aggregate_function is unknown")
    require(0 <= post_transform < len(TRANSFORMS), "its post_transform is unknown")
    tests, targets = _list(attributes, "nodes_modes"), _list(attributes, "leaf_targetids")
    branches, leaves = len(tests), len(targets)
    require(bool(((tests >= 0) & (tests <= NodeTest.MEMBER)).all()), "a node's mode is unknown")

    def children(side: str) -> Array:
        ids = _list(attributes, f"nodes_{side}nodeids", branches)
        is_leaf = _list(attributes, f"nodes_{side}leafs", branches, bool)
        is_there = (ids >= 0) & (ids < np.where(is_leaf, leaves, branches))
        require(bool(is_there.all()), "it refers to a node that it does not have")
        return np.pad(ids + is_leaf * branches, (0, leaves))

    members = _list(attributes, "membership_values", dtype=float)
    sets = np.split(members, np.flatnonzero(np.isnan(members)))
    testers = np.flatnonzero(tests == NodeTest.MEMBER).tolist()
    require(len(sets) >= len(testers), f"it needs {len(testers)} sets of membership_values")
    forest = Forest(
        _list(attributes, "tree_roots"),
        np.append(tests, np.full(leaves, NodeTest.LEAF)),
        np.pad(_list(attributes, "nodes_featureids", branches), (0, leaves)),
        np.pad(_list(attributes, "nodes_splits", branches, float), (0, leaves)),
        np.array([children("false"), children("true")]),
        _missing_flags(attributes, branches + leaves),
        branches + np.arange(leaves),
        targets,
        _list(attributes, "leaf_weights", leaves, float),
        dict(zip(testers, sets, strict=False)),
    )
    scores = _aggregated(x, forest, n_targets, list(_AGGREGATES)[aggregate_function])
    dtype = x.widened().dtype if x.dtype.is_float else DType.FLOAT32
    return transformed(scores.cast(dtype), list(TRANSFORMS)[post_transform]).cast(x.dtype)
