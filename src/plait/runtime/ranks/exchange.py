"""The semantics of each collective, independent of how its data travels."""

from enum import IntEnum
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait.errors import InputError
from plait.records import dataclass

Array: TypeAlias = NDArray[Any]


class CollectiveKind(IntEnum):
    SUM = 0
    PROD = 1
    MIN = 2
    MAX = 3
    GATHER = 4
    BROADCAST = 5


_UFUNCS: dict[CollectiveKind, np.ufunc] = {
    CollectiveKind.SUM: np.add,
    CollectiveKind.PROD: np.multiply,
    CollectiveKind.MIN: np.minimum,
    CollectiveKind.MAX: np.maximum,
}
_REDUCTIONS = {kind.name.lower(): kind for kind in _UFUNCS}


def reduction(op: object, dtype: np.dtype[Any]) -> CollectiveKind:
    if not isinstance(op, str) or op not in _REDUCTIONS:
        raise InputError(f"`op` must be one of {', '.join(map(repr, _REDUCTIONS))}, not {op!r}")
    if dtype.kind == "c" and op != "sum":
        raise InputError(f"`all_reduce` can only sum complex numbers, and `op` is {op!r}")
    return _REDUCTIONS[op]


@dataclass(eq=False)
class Exchange:
    """This rank's part in a collective. `data` is C-ordered, and nothing else writes to it."""

    kind: CollectiveKind
    data: Array
    root: int = 0  # of a broadcast; a sum in a backward pass has the number of its collective
    result: Array | None = None

    def __str__(self) -> str:
        call = f"all_reduce ({self.kind.name.lower()})"
        call = "all_gather" if self.kind is CollectiveKind.GATHER else call
        call = f"broadcast from rank {self.root}" if self.kind is CollectiveKind.BROADCAST else call
        if self.root and self.kind is not CollectiveKind.BROADCAST:
            call = f"the gradient of collective number {self.root},"
        return f"{call} of {self.data.dtype}{list(self.data.shape)}"

    def combined(self, parts: Array) -> Array:
        """The result, as a new array, from `parts` with a row for each rank, in rank order."""
        if self.kind is CollectiveKind.GATHER:
            return np.array(parts)
        if self.kind is CollectiveKind.BROADCAST:
            return np.array(parts[self.root])
        with np.errstate(all="ignore"):
            return np.array(reduce(_UFUNCS[self.kind], parts))
