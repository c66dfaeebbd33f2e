"""Ops that make sizes at run time, and check them."""

from collections.abc import Sequence

from plait.ir.compound import INTEGER, TOKEN, Type
from plait.ir.graph import Control, require
from plait.ir.sizes import Size, Symbol
from plait.records import dataclass
from plait.runtime.plan import FailureKind


@dataclass(frozen=True)
class BindSize(Control):
    """Binds `symbol` to the value of a rank-0 int64 tensor, from here on. It has no output.

    Whoever emits it makes sure that the value is within the symbol's bounds.
    """

    symbol: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.symbol,)

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        require(list(inputs) == [INTEGER], f"it takes one integer, not {list(inputs)}")
        return ()


@dataclass(frozen=True)
class RequireSize(Control):
    """A run-time assertion that `size >= 0`. The later nodes of its graph may rely on that.

    `template` is formatted with `numbers`. It may take a token, and then waits for it.
    """

    size: Size
    template: str
    numbers: tuple[Size, Size] = (0, 0)
    kind: FailureKind = FailureKind.VALUE

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        require(list(inputs) in ([], [TOKEN]), "it takes at most a token")
        return (TOKEN,)
