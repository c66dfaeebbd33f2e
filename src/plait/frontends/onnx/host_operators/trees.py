"""The tree ensembles of ai.onnx.ml. All samples descend all trees together, a level at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.onnx.host_operators.definitions import (
    ML,
    HostKernel,
    HostOperators,
    HostType,
    column,
    samples,
)
from plait.frontends.onnx.host_operators.linear_models import classifier_types
from plait.frontends.onnx.host_operators.scores import (
    TRANSFORMS,
    both_classes,
    check_transform,
    transformed,
)
from plait.frontends.onnx.registry import Ints, choose
from plait.ir.types import Array

operators = HostOperators()

# Both are in the order of the numbers that TreeEnsemble gives them.
_AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}
_COMPARISONS = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_MEMBER, _LEAF = 6, 7
_MODES = {name: n for n, name in enumerate(_COMPARISONS)} | {"LEAF": _LEAF}
_MOST_PATHS = 1 << 18  # that are followed at once


@dataclass(frozen=True)
class _Forest:
    """Arrays with an element for each node, and then for each vote, which a leaf casts."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    children: Array  # [false or true, node]
    takes_missing: Array  # whether NaN takes the true branch
    voters: Array  # in ascending order
    targets: Array
    weights: Array
    members: Mapping[int, Array] = field(default_factory=dict)

    def scores(self, x: Array, count: int, aggregate: str) -> tuple[Array, Array]:
        """For each sample and each of `count` targets: its score, and whether it got a vote."""
        x = samples(x).astype(np.float64 if x.dtype == np.float64 else np.float32, copy=False)
        combine = _AGGREGATES[aggregate]
        scores = np.full((len(x), count), 0.0 if combine is np.add else np.nan)
        is_voted = np.zeros(scores.shape, bool)
        step = max(_MOST_PATHS // max(len(self.roots), 1), 1)
        for start in range(0, len(x), step):
            rows = np.arange(start, min(start + step, len(x))).repeat(len(self.roots))
            leaves = self._leaves(x, rows, np.resize(self.roots, len(rows)))
            first, end = self.voters.searchsorted(leaves), self.voters.searchsorted(leaves, "right")
            counts = end - first
            votes = np.arange(counts.sum()) + (end - counts.cumsum()).repeat(counts)
            places = rows.repeat(counts), self.targets[votes]
            combine.at(scores, places, self.weights[votes])
            is_voted[places] = True
        scores /= len(self.roots) if aggregate == "AVERAGE" else 1
        return np.where(is_voted, scores, 0), is_voted

    def _leaves(self, x: Array, rows: Array, nodes: Array) -> Array:
        """Where each of the `rows` of `x` ends, from the corresponding node."""
        paths = np.arange(len(nodes))
        for _ in range(len(self.modes) + 1):
            paths = paths[self.modes[nodes[paths]] != _LEAF]
            if not len(paths):
                return nodes
            at = nodes[paths]
            values, modes = x[rows[paths], self.features[at]], self.modes[at]
            thresholds = self.thresholds[at].astype(x.dtype)
            is_true = np.isnan(values) & self.takes_missing[at]
            for mode, compare in enumerate(_COMPARISONS.values()):
                is_true |= (modes == mode) & compare(values, thresholds)
            for node in np.unique(at[modes == _MEMBER]):
                is_true[at == node] |= np.isin(values[at == node], self.members[node])
            nodes[paths] = self.children[is_true.astype(int), at]
        raise ValueError("one of its trees has a cycle")


def _numbers(attributes: Mapping[str, Any], name: str) -> Array:
    return np.ravel(attributes.get(f"{name}_as_tensor", attributes.get(name, ()))).astype(float)


def _missing_flags(attributes: Mapping[str, Any], count: int) -> Array:
    flags = np.array(attributes.get("nodes_missing_value_tracks_true", ()), bool)
    return np.pad(flags, (0, count - len(flags)))


def _forest_by_ids(attributes: Mapping[str, Any], votes: str) -> _Forest:
    """Before opset 5, a node is known by its tree and its id. A tree's first node is its root."""
    trees = attributes["nodes_treeids"]
    places = {key: n for n, key in enumerate(zip(trees, attributes["nodes_nodeids"], strict=True))}
    modes = [choose("a node's mode", mode, _MODES) for mode in attributes["nodes_modes"]]
    children = [
        [
            0 if mode == _LEAF else places[tree, child]
            for tree, child, mode in zip(trees, attributes[name], modes, strict=True)
        ]
        for name in ("nodes_falsenodeids", "nodes_truenodeids")
    ]
    leaves = zip(attributes[f"{votes}_treeids"], attributes[f"{votes}_nodeids"], strict=True)
    voters = np.array([places[leaf] for leaf in leaves])
    order = voters.argsort(stable=True)
    return _Forest(
        np.unique(trees, return_index=True)[1],
        np.array(modes),
        np.array(attributes["nodes_featureids"]),
        _numbers(attributes, "nodes_values"),
        np.array(children),
        _missing_flags(attributes, len(modes)),
        voters[order],
        np.array(attributes[f"{votes}_ids"])[order],
        _numbers(attributes, f"{votes}_weights")[order],
    )


@operators.add(f"{ML}.TreeEnsembleRegressor")
def _regressor(
    *,
    n_targets: int,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **attributes: Any,
) -> HostKernel:
    check_transform(post_transform)
    choose("aggregate_function", aggregate_function, _AGGREGATES)
    forest, base = _forest_by_ids(attributes, "target"), _numbers(attributes, "base_values")

    def run(x: Array) -> list[Array]:
        scores, _ = forest.scores(x, n_targets, aggregate_function)
        return [transformed(scores + base if len(base) else scores, post_transform)]

    return HostKernel(run, lambda x: [HostType(np.float32, (x.rows, n_targets))])


@operators.add(f"{ML}.TreeEnsembleClassifier")
def _classifier(
    *,
    classlabels_int64s: Ints = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> HostKernel:
    labels = column(classlabels_strings, classlabels_int64s)
    forest, base = _forest_by_ids(attributes, "class"), _numbers(attributes, "base_values")
    if len(labels) == 2 and len(set(forest.targets)) == 1:
        return _binary_classifier(forest, labels, base, post_transform)
    check_transform(post_transform)

    def run(x: Array) -> list[Array]:
        scores, is_voted = forest.scores(x, len(labels), "SUM")
        scores[:, : len(base)] += base
        is_voted[:, : len(base)] = True
        best = np.where(is_voted, scores, -np.inf).argmax(1)
        return [labels[best], transformed(scores, post_transform)]

    return HostKernel(run, classifier_types(labels, len(labels)))


def _binary_classifier(forest: _Forest, labels: Array, base: Array, transform: str) -> HostKernel:
    """All votes go to one score, which speaks for the second class whatever its column.

    It is a probability if no weight is negative, and otherwise a margin.
    """
    is_second, is_probability = forest.targets[0] == 1, forest.weights.min() >= 0
    check_transform(transform, has_one_score_for_two=not is_second)
    if len(base) > (0 if is_second else 1):
        raise CompileError("its base_values are ambiguous, since only one class gets votes")

    def run(x: Array) -> list[Array]:
        scores, _ = forest.scores(x, 2, "SUM")
        score = scores.sum(1, keepdims=True) + base.sum()
        scores = (
            transformed(scores, transform)
            if is_second
            else both_classes(score, transform, is_probability=is_probability)
        )
        return [labels[(score[:, 0] > 0.5 * is_probability).astype(int)], scores]

    return HostKernel(run, classifier_types(labels, 2))


@operators.add(f"{ML}.TreeEnsemble")
def _ensemble(
    *,
    n_targets: int,
    nodes_modes: Array,
    leaf_weights: Array,
    aggregate_function: int = 1,
    post_transform: int = 0,
    **attributes: Any,
) -> HostKernel:
    """Its leaves are listed apart, and here they follow the branches."""
    aggregate = dict(enumerate(_AGGREGATES))[aggregate_function]
    transform = dict(enumerate(TRANSFORMS))[post_transform]
    branches, leaves = len(nodes_modes), len(leaf_weights)
    if nodes_modes.max() > _MEMBER:
        raise ValueError(f"a node cannot have the mode {nodes_modes.max()}")
    children = [
        np.add(
            attributes[f"nodes_{side}nodeids"],
            np.array(attributes[f"nodes_{side}leafs"]) * branches,
        )
        for side in ("false", "true")
    ]
    members = _numbers(attributes, "membership_values")
    sets = np.split(members, np.flatnonzero(np.isnan(members)))
    forest = _Forest(
        np.array(attributes["tree_roots"]),
        np.append(nodes_modes, np.full(leaves, _LEAF)),
        np.array(attributes["nodes_featureids"]),
        _numbers(attributes, "nodes_splits"),
        np.array(children),
        _missing_flags(attributes, branches),
        branches + np.arange(leaves),
        np.array(attributes["leaf_targetids"]),
        leaf_weights.astype(float),
        dict(zip(np.flatnonzero(nodes_modes == _MEMBER).tolist(), sets, strict=False)),
    )
    return HostKernel(
        lambda x: [transformed(forest.scores(x, n_targets, aggregate)[0], transform)],
        lambda x: [HostType(x.dtype, (x.rows, n_targets))],
    )
