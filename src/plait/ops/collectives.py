"""Collective ops, such as all-reduce. Their tokens give all ranks of a job the same order."""

from collections.abc import Sequence

from plait.ir.compound import INTEGER, Type
from plait.ir.graph import IllTyped
from plait.ir.types import TensorType
from plait.ops.effects import Effect, HostCall
from plait.records import dataclass
from plait.runtime.ranks.exchange import CollectiveKind


@dataclass(frozen=True)
class Collective(Effect):
    """`(token, x, root)` combines the `x` of all ranks, as an `Exchange` with that root does."""

    kind: CollectiveKind
    rank: int
    ranks: int

    def infer_rest(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        match inputs:
            case [TensorType() as x, root] if root == INTEGER:
                return (
                    x.with_shape((self.ranks, *x.shape))
                    if self.kind is CollectiveKind.GATHER
                    else x,
                )
        raise IllTyped(f"it takes a tensor and an integer, not {list(inputs)}")


@dataclass(frozen=True, eq=False)
class HalfCollective(HostCall):
    """One half of an asynchronous collective: its start or, if it `waits`, its completion."""

    waits: bool
