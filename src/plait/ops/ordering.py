"""Sorting, binary search and histogram primitives."""

from collections.abc import Sequence

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.sizes import Size
from plait.ir.types import Array, DType, TensorType
from plait.records import dataclass


@dataclass(frozen=True)
class Sort(Op):
    """A sort or a top k: the `count` least elements in each row of a matrix, in rising order.

    A row has at least that many. They are int32, int64, or float64 with no NaN, whose two zeros may
    come in any order. With `positions`, it gives where int64 ones are, the earlier of two equal
    ones first. Other dtypes and orders are mapped onto these keys by elementwise ops.
    """

    pattern = Pattern.OPAQUE
    count: Size
    positions: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        dtypes = (DType.INT64,) if self.positions else (DType.INT32, DType.INT64, DType.FLOAT64)
        require(x.rank == 2 and x.dtype in dtypes, f"{x} is not a matrix of keys")
        return x.with_shape((x.shape[0], self.count))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        ordered = (np.argsort if self.positions else np.sort)(inputs[0], kind="stable")
        return ordered[:, : resolve(self.count)]


@dataclass(frozen=True)
class SearchSorted(Op):
    """NumPy's `searchsorted`, of one vector in another. NaN follows every number."""

    pattern = Pattern.OPAQUE
    right: bool

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        ordered, values = inputs
        is_valid = ordered.rank == values.rank == 1 and ordered.dtype is values.dtype
        require(is_valid, f"cannot search {ordered} for {values}")
        return TensorType(DType.INT64, values.shape)

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        return np.searchsorted(inputs[0], inputs[1], "right" if self.right else "left")


@dataclass(frozen=True)
class BinCount(Op):
    """A histogram of a vector of int32. Numbers outside `range(bins)` are ignored.

    The result has a row for each of `parts` runs of the vector, so that threads can share the work.
    """

    pattern = Pattern.OPAQUE
    bins: int
    parts: int

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        require(x.rank == 1 and x.dtype is DType.INT32, f"cannot count {x}")
        return TensorType(DType.INT64, (self.parts, self.bins))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        (x,) = inputs
        length = -(-len(x) // self.parts)
        runs = (x[n * length : (n + 1) * length] for n in range(self.parts))
        return np.array([np.bincount(y[(y >= 0) & (y < self.bins)], None, self.bins) for y in runs])
