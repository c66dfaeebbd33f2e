"""The primitive that evaluates an ensemble of decision trees."""

from collections.abc import Sequence

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.types import Array, DType, TensorType
from plait.ops.elementwise import ADD, MINIMUM, Elementwise
from plait.records import dataclass

FIELDS = THRESHOLD, COLUMN, NEXT, LEAF = range(4)
"""The integers in the record of a node."""

BRANCH = 1 << 31
SMALL_LEAVES = 32
PATHS = 8
"""The most trees in a group. Their loads overlap, and their positions fit in registers."""


@dataclass(frozen=True)
class DescendTrees(Op):
    """`(keys, records, groups, votes)` combines, for each row of keys, a leaf of every tree.

    `records` is a vector that has the `FIELDS` of each node in turn, and starts with the roots. A
    step from a record leads to number `NEXT`, or to the one after that if the row's
    key in `COLUMN` is above `THRESHOLD`. A leaf leads to itself, and its `LEAF` is a row of
    `votes`. That of a branch is `BRANCH`.

    The trees come in groups of `together`. `groups` has for each the steps that reach all of its
    leaves, and the first of the `targets` that its votes go to. Whoever emits it makes sure that
    these tables point nowhere else. The result is float64, and starts from `neutral_vote`.

    Two more inputs may give the same trees again, if none has over `SMALL_LEAVES` leaves. They only
    save work. `tests` is `[tree, branch, 3]`: a threshold, a column, and a bit for each leaf that
    is still possible if the key is above. The first leaf that no test rules out is the one reached,
    and `exits` is `[tree, leaf]`, with its vote. This is the QuickScorer of Lucchese and others.
    """

    pattern = Pattern.OPAQUE
    combiner: Elementwise
    targets: int
    together: int

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        keys, records, groups, votes, *_ = inputs
        is_valid = [x.rank for x in inputs] in ([2, 1, 2, 2], [2, 1, 2, 2, 3, 2]) and groups.shape[
            1
        ] == 2
        is_valid &= keys.dtype is records.dtype and keys.dtype in (DType.UINT32, DType.UINT64)
        is_valid &= isinstance(keys.shape[1], int) and 0 < self.together <= PATHS
        require(is_valid and votes.dtype.is_float, f"{list(inputs)} are not keys and trees")
        return TensorType(DType.FLOAT64, (keys.shape[0], self.targets))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        keys, records, groups, votes, *_ = inputs
        combine = {ADD: np.add, MINIMUM: np.fmin}.get(self.combiner, np.fmax)
        scores = np.full((len(keys), self.targets), neutral_vote(self.combiner))
        for tree, (steps, first) in enumerate(groups.repeat(self.together, 0)):
            at = np.full(len(keys), tree * len(FIELDS))
            for _ in range(steps):
                key = keys[np.arange(len(keys)), records[at + COLUMN]]
                number = records[at + NEXT] + (key > records[at + THRESHOLD])
                at = number.astype(np.int64) * len(FIELDS)
            part = scores[:, first : first + votes.shape[1]]
            combine(part, votes[records[at + LEAF]], out=part)
        return scores


def neutral_vote(combiner: Elementwise) -> float:
    """It changes no score, not even the sign of a zero."""
    return {ADD: -0.0, MINIMUM: np.inf}.get(combiner, -np.inf)
