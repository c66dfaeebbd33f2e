"""Reductions and scans."""

from collections.abc import Sequence

import numpy as np

from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.types import Array, DType, TensorType
from plait.ops.elementwise import ADD, MAXIMUM, MINIMUM, MULTIPLY, Elementwise
from plait.records import dataclass


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces along the sorted `axes`, in any order, and keeps them with length 1.

    The combiner is ADD, MULTIPLY, MAXIMUM or MINIMUM. float16 accumulates in float32.
    """

    pattern = Pattern.REDUCE
    combiner: Elementwise
    axes: tuple[int, ...]

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        require(self.combiner in (ADD, MULTIPLY, MAXIMUM, MINIMUM), "not a combiner")
        self.combiner.infer([x, x])
        if list(self.axes) != [axis for axis in range(x.rank) if axis in self.axes]:
            require(False, f"cannot reduce {x} along axes {list(self.axes)}")
        return x.with_shape(tuple(1 if a in self.axes else n for a, n in enumerate(x.shape)))

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        (x,) = inputs
        function = self.combiner.reference
        assert isinstance(function, np.ufunc)
        # NumPy sums pairwise along the last axis only, so an oracle needs the wider type.
        wide = np.float64 if DType.of(x.dtype).is_float else x.dtype
        start = identity(self.combiner, DType.of(x.dtype))
        result = function.reduce(x, self.axes, wide, keepdims=True, initial=start)
        return np.asarray(result, x.dtype)


@dataclass(frozen=True)
class Scan(Op):
    """An inclusive scan along the middle of three axes, in order, as NumPy's `accumulate`."""

    pattern = Pattern.OPAQUE
    combiner: Elementwise

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        (x,) = inputs
        require(x.rank == 3 and self.combiner.infer([x, x]) == x, f"cannot scan {x}")
        return x

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        result = np.array(inputs[0])
        if isinstance(function := self.combiner.reference, np.ufunc):
            return function.accumulate(result, 1, result.dtype)
        for n in range(1, result.shape[1]):
            result[:, n] = self.combiner.evaluate([result[:, n - 1], result[:, n]], resolve)
        return result


def identity(combiner: Elementwise, dtype: DType) -> float:
    """The identity element of a reduction."""
    if combiner in (ADD, MULTIPLY):
        return int(combiner == MULTIPLY)
    if dtype is DType.BOOL:
        return combiner == MINIMUM
    if dtype.is_float:
        return -np.inf if combiner == MAXIMUM else np.inf
    limits = np.iinfo(dtype.numpy)
    return int(limits.min if combiner == MAXIMUM else limits.max)
