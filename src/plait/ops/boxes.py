"""The primitive of non-maximum suppression."""

from collections.abc import Sequence

import numpy as np

from plait.ir.compound import INTEGER
from plait.ir.graph import Op, Pattern, Resolve, require
from plait.ir.types import Array, DType, TensorType
from plait.records import dataclass


@dataclass(frozen=True)
class SuppressBoxes(Op):
    """Greedy NMS. `(edges, order, is_candidate, threshold, most)` gives a mask of the boxes kept.

    `edges` is `[image, box, 4]`, with the two low edges first. `order` is `[image, class, rank]`,
    and whoever emits it makes sure that it indexes boxes. In that order, a candidate is kept unless
    its intersection over union with one that was kept is above `threshold`, or `most` were kept.
    """

    pattern = Pattern.OPAQUE

    def infer(self, inputs: Sequence[TensorType]) -> TensorType:
        edges, order, is_candidate, threshold, most = inputs
        is_valid = edges.rank == order.rank == 3 and edges.shape[::2] == (order.shape[0], 4)
        is_valid &= edges.dtype in (DType.FLOAT32, DType.FLOAT64) and order.dtype is DType.INT64
        is_valid &= is_candidate == TensorType(DType.BOOL, order.shape) and most == INTEGER
        require(is_valid and threshold == edges.with_shape(()), f"{list(inputs)} are not boxes")
        return is_candidate

    def evaluate(self, inputs: Sequence[Array], resolve: Resolve) -> Array:
        edges, order, is_candidate, threshold, most = inputs

        def area(low: Array, high: Array) -> Array:
            return np.asarray(np.maximum(high - low, 0).prod(-1))

        is_kept = np.zeros(order.shape, bool)
        for row in np.ndindex(order.shape[:2]):
            low, high = np.split(edges[row[0], order[row]], 2, 1)
            is_left, areas = is_candidate[row].copy(), area(low, high)
            for _ in range(min(int(most), len(is_left))):
                if not is_left[best := is_left.argmax()]:
                    break
                shared = area(np.maximum(low, low[best]), np.minimum(high, high[best]))
                is_left &= ~(shared / (areas + areas[best] - shared) > threshold)
                is_kept[row][best], is_left[best] = True, False
        return is_kept
