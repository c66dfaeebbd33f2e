"""Ensembles of decision trees, laid out as the tables of `DescendTrees`.

Trees are data and not code, so one small kernel serves a forest of any size. Each sample's floats
become integer keys in the same order, once. Every kind of test is then `key > threshold`:

    x <= t        key(x) > key(t), with the children swapped
    x == t        key(x) > key(t) - 1, and then key(x) > key(t)
    x in {a, b}   a binary search among such thresholds

NaN gets the greatest key. A feature for which some node sends NaN the other way has a second
column of keys, in which NaN is least.
"""

from collections.abc import Mapping
from dataclasses import field
from enum import IntEnum

import numpy as np

from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.types import Array, DType
from plait.ops.composites.indexing import take
from plait.ops.composites.shaping import narrow
from plait.ops.composites.tracer import Tracer, elementwise, where
from plait.ops.elementwise import ADD, MINIMUM, XOR, Elementwise
from plait.ops.trees import BRANCH, FIELDS, PATHS, SMALL_LEAVES, DescendTrees, neutral_vote
from plait.records import dataclass

_MAX_VOTES = 1 << 30  # in the table that has a row for each leaf


class NodeTest(IntEnum):
    """The comparison that a node makes between a feature and its threshold."""

    LESS_EQUAL = 0
    LESS = 1
    GREATER_EQUAL = 2
    GREATER = 3
    EQUAL = 4
    NOT_EQUAL = 5
    MEMBER = 6
    LEAF = 7


@dataclass(frozen=True)
class Forest:
    """A tree ensemble as a struct of arrays: first by node, then by vote, which a leaf casts."""

    roots: Array
    tests: Array  # of `NodeTest`
    features: Array
    thresholds: Array
    children: Array  # [false or true, node]
    takes_missing: Array  # whether NaN passes the test, whatever that is
    voters: Array
    targets: Array
    weights: Array
    members: Mapping[int, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class _Splits:
    """The nodes of a forest as comparisons of keys. Those that it had come first."""

    is_leaf: Array
    columns: Array  # twice the feature, plus 1 where NaN is least
    thresholds: Array
    children: Array  # [not above or above, node]


def forest_scores(
    x: Tracer, forest: Forest, count: int, combiner: Elementwise
) -> tuple[Tracer, Tracer]:
    """For each row of `x` and each of `count` targets: its score, and whether it got a vote.

    A score is the sum, the minimum or the maximum of the votes in float64, or 0 if there are none.
    """
    x = x if x.dtype is DType.FLOAT64 else x.cast(DType.FLOAT32)
    roots, targets = forest.roots, forest.targets
    require(len(roots) > 0 and _are_below(roots, len(forest.tests)), "its roots are not its nodes")
    require(count > 0 and _are_below(targets, count), f"not all votes are for its {count} targets")
    features = forest.features[forest.tests != NodeTest.LEAF]
    require(_are_below(features, 2**31), "a node tests a feature whose number is out of range")
    if not x.assumptions.assume(x.shape[1] - 1 - (last := int(features.max(initial=0)))):
        raise ShapeError(f"{x} lacks the feature {last}, which a tree tests")

    splits = _as_splits(forest, x.dtype.numpy)
    heights, lowest, highest = _summarise(forest, splits)
    # In boosting, each tree votes for one class. Then a leaf needs one vote, and not a row of them.
    is_single = bool((lowest[roots] >= highest[roots]).all())
    firsts = highest[roots].clip(0) * is_single
    slots, groups = _grouped(roots, heights[roots], firsts)
    columns, records = _records(splits, slots.ravel())
    votes = _votes(forest, splits.is_leaf, 1 if is_single else count, combiner)

    small = _as_bitvectors(records, slots.size, votes, int(heights[roots].max()))
    tables = map(x.composer.constant, (records, groups, votes, *small))
    keys = _keys(narrow(x, 1, 0, last + 1), columns)
    scores = keys.apply(DescendTrees(combiner, count, slots.shape[1]), *tables)
    neutral = np.float64(neutral_vote(combiner)).view(np.int64).item()
    is_voted = ~scores.bitcast(DType.INT64).equals(neutral)
    return scores + 0.0 if combiner is ADD else where(is_voted, scores, 0), is_voted


def _are_below(numbers: Array, limit: int) -> bool:
    return bool(((numbers >= 0) & (numbers < limit)).all())


def _keys(x: Tracer, columns: Array) -> Tracer:
    dtype, constant = DType.INT64 if x.dtype is DType.FLOAT64 else DType.INT32, x.composer.constant
    limits = np.iinfo(dtype.numpy)
    if not np.array_equal(columns // 2, np.arange(x.assumptions.fix(x.shape[1]))):
        x = take(x, constant(columns // 2), 1)
    bits = x.bitcast(dtype)
    keys = where(bits < 0, elementwise(XOR, bits, limits.max), bits)
    keys = where(x.is_nan(), constant(np.where(columns % 2, limits.min, limits.max), dtype), keys)
    return elementwise(XOR, keys, limits.min).bitcast(DType[f"U{dtype.name}"])


def _key_range(values: Array, dtype: np.dtype[np.generic]) -> tuple[Array, Array]:
    """For each value: the last key below it, and the last that is not above it.

    Zero has two keys, and a value that `dtype` cannot hold has none.
    """
    with np.errstate(over="ignore"):
        nearest = values.astype(dtype)
    bits = nearest.view(f"i{dtype.itemsize}")
    keys = np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    before, last = np.where(nearest == 0, -2, keys - 1), np.where(nearest == 0, 0, keys)
    return np.where(nearest < values, last, before), np.where(nearest > values, before, last)


def _as_splits(forest: Forest, dtype: np.dtype[np.generic]) -> _Splits:
    tests = forest.tests
    before, last = _key_range(forest.thresholds, dtype)
    (bottom, _), (_, top) = _key_range(np.array([-np.inf, np.inf]), dtype)
    passes_below = tests <= NodeTest.LESS
    thresholds = np.where(
        (tests == NodeTest.LESS) | (tests == NodeTest.GREATER_EQUAL), before, last
    )
    thresholds = np.where(
        np.isnan(forest.thresholds), np.where(passes_below, bottom, top), thresholds
    )
    children = np.where(passes_below, forest.children[::-1], forest.children)
    columns = 2 * forest.features + (passes_below == forest.takes_missing)
    added: list[tuple[int, int, int, int]] = []

    def search(column: int, edges: list[int], outcomes: list[int]) -> tuple[int, int, int, int]:
        """The node that picks `outcomes[n]`, where n is how many `edges` the key is above."""
        middle, sides = len(edges) // 2, []
        for part in (slice(0, middle), slice(middle + 1, len(edges))):
            if edges[part]:
                added.append(search(column, edges[part], outcomes[part.start : part.stop + 1]))
            sides.append(len(tests) + len(added) - 1 if edges[part] else outcomes[part.start])
        return column, edges[middle], sides[0], sides[1]

    for node in np.flatnonzero((tests >= NodeTest.EQUAL) & (tests <= NodeTest.MEMBER)).tolist():
        values = forest.members.get(node, forest.thresholds[node : node + 1])
        edges = np.unique(np.transpose(_key_range(values[values == values], dtype)), axis=0).ravel()
        false, true = forest.children[:, node].tolist()
        outside, inside = (true, false) if tests[node] == NodeTest.NOT_EQUAL else (false, true)
        outcomes = [*[outside, inside] * (len(edges) // 2), outside]
        missing = true if forest.takes_missing[node] else outside
        if missing != outside or not len(edges):
            edges, outcomes = np.append(edges, top), [*outcomes, missing]
        root = search(2 * int(forest.features[node]), edges.tolist(), outcomes)
        columns[node], thresholds[node], children[:, node] = root[0], root[1], root[2:]
    more = np.array(added, np.int64).reshape(-1, 4).T
    return _Splits(
        np.pad(tests == NodeTest.LEAF, (0, len(added))),
        np.append(columns, more[0]),
        np.append(thresholds, more[1]).astype(last.dtype),
        np.hstack([children, more[2:]]),
    )


def _summarise(forest: Forest, splits: _Splits) -> tuple[Array, Array, Array]:
    """For each node: its height, and the lowest and highest target that a leaf below votes for."""
    is_branch, children, count = ~splits.is_leaf, splits.children, len(splits.is_leaf)
    parents = np.bincount(children[:, is_branch].ravel(), minlength=count)
    levels, level = [], np.flatnonzero((parents == 0) & is_branch)
    while len(level):  # a node joins once all of its parents have, since subtrees may be shared
        levels.append(level)
        below, times = np.unique(children[:, level], return_counts=True)
        parents[below] -= times
        level = below[(parents[below] == 0) & is_branch[below]]
    require(sum(map(len, levels)) == is_branch.sum(), "one of its trees has a cycle")
    heights, lowest, highest = (np.full(count, n) for n in (0, np.iinfo(np.int64).max, -1))
    np.minimum.at(lowest, forest.voters, forest.targets)
    np.maximum.at(highest, forest.voters, forest.targets)
    for level in reversed(levels):
        below = children[:, level]
        heights[level] = heights[below].max(0) + 1
        lowest[level], highest[level] = lowest[below].min(0), highest[below].max(0)
    return heights, lowest, highest


def _grouped(roots: Array, heights: Array, firsts: Array) -> tuple[Array, Array]:
    """Groups trees that vote for the same targets and are about as high.

    Gives the roots of each group, with -1 for a gap, and the table of groups.
    """
    order = np.lexsort((heights, firsts))
    runs = np.split(order, np.flatnonzero(np.diff(firsts[order])) + 1)
    together = min(PATHS, -(-len(roots) // len(runs)))
    padded = [np.pad(run, (-len(run) % together, 0), constant_values=-1) for run in runs]
    trees = np.concatenate(padded).reshape(-1, together)
    tallest = trees[:, -1]
    return np.where(trees < 0, -1, roots[trees]), np.stack([heights[tallest], firsts[tallest]], 1)


def _records(splits: _Splits, roots: Array) -> tuple[Array, Array]:
    """The columns of keys that are needed, and the records. Each branch owns those of its children.

    Leaves are numbered from 1. A root of -1 is the leaf 0, which casts no vote.
    """
    is_branch, unsigned = ~splits.is_leaf, np.dtype(f"u{splits.thresholds.itemsize}")
    nodes = np.append(roots, splits.children[:, is_branch].T)
    require(len(FIELDS) * len(nodes) < BRANCH, "its trees have too many nodes")
    columns = np.unique(splits.columns[is_branch]) if is_branch.any() else np.array([0])
    ends, limits = splits.is_leaf[nodes] | (nodes < 0), np.iinfo(splits.thresholds.dtype)
    fields = (
        np.where(ends, limits.max, splits.thresholds[nodes]) ^ limits.min,
        np.where(ends, 0, columns.searchsorted(splits.columns[nodes])),
        np.where(ends, np.arange(len(nodes)), len(roots) + 2 * (is_branch.cumsum()[nodes] - 1)),
        np.where(ends, splits.is_leaf.cumsum()[nodes] * (nodes >= 0), BRANCH),
    )
    return columns, np.stack(fields, 1, dtype=unsigned, casting="unsafe").ravel()


def _as_bitvectors(records: Array, trees: int, votes: Array, height: int) -> list[Array]:
    """The `tests` and the `exits`, if all trees are small and each leaf has a single vote."""
    thresholds, columns, nexts, leaves = records.reshape(-1, len(FIELDS)).T
    if votes.shape[1] > 1 or height >= SMALL_LEAVES or len(nexts) > 2 * SMALL_LEAVES * trees:
        return []
    nexts, is_branch, counts = (
        nexts.astype(np.int64),
        leaves == BRANCH,
        np.ones(len(nexts), np.int64),
    )
    for _ in range(height):
        counts = np.where(is_branch, counts[nexts] + counts[nexts + is_branch], 1)
    if (most := counts[:trees].max()) > SMALL_LEAVES:
        return []
    tests = np.zeros((trees, max(most - 1, 1), 3), records.dtype)
    tests[:, :, 0] = np.iinfo(records.dtype).max  # no key is above it
    exits = np.zeros((trees, SMALL_LEAVES), votes.dtype)
    tree, at, first = np.arange(trees), np.arange(trees), np.zeros(trees, np.int64)
    while len(at):  # `first` is the number, in its tree, of the first leaf below `at`
        ends = ~is_branch[at]
        exits[tree[ends], first[ends]] = votes[leaves[at[ends]], 0]
        tree, at, first = tree[~ends], at[~ends], first[~ends]
        middle = first + counts[nexts[at]]
        possible = (1 << SMALL_LEAVES) - 1 - ((1 << middle) - (1 << first))
        for n, values in enumerate((thresholds[at], columns[at], possible)):
            tests[tree, middle - 1, n] = values
        tree, at = np.tile(tree, 2), np.append(nexts[at], nexts[at] + 1)
        first = np.append(first, middle)
    return [tests, exits]


def _votes(forest: Forest, is_leaf: Array, width: int, combiner: Elementwise) -> Array:
    """A row for each leaf. No cast vote is the neutral one, so a score shows if it got any."""
    rows, neutral = int(is_leaf.sum()) + 1, neutral_vote(combiner)
    require(rows * width <= _MAX_VOTES, f"its {rows - 1} leaves are too many for {width} targets")
    is_cast = is_leaf[forest.voters]
    weights = forest.weights[is_cast] + 0.0
    if combiner is not ADD:
        weights[weights == neutral] = np.nextafter(neutral, 0)
    votes = np.full((rows, width), neutral)
    places = is_leaf.cumsum()[forest.voters[is_cast]], forest.targets[is_cast] % width
    with np.errstate(all="ignore"):
        {ADD: np.add, MINIMUM: np.fmin}.get(combiner, np.fmax).at(votes, places, weights)
        narrowed = votes.astype(np.float32)
    return narrowed if np.array_equal(narrowed, votes) else votes
