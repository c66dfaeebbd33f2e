"""`Compute`: the op that outlining wraps around each straight line of tensor ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace

from plait.ir.compound import TOKEN, RefType, Type
from plait.ir.graph import Control, Graph, require
from plait.ir.scopes import types_of
from plait.records import dataclass


@dataclass(frozen=True, eq=False)
class Compute(Control):
    """Runs a straight line of tensor ops. It is what fusion and kernels see.

    The first inputs are the body's arguments, and a ref among them stands for its contents. Any
    further inputs are tokens to wait for. The outputs are the body's results, then a token if
    there is a ref.

    A body that `overwrites` ends in an `Overwrite`, which gives its first argument's memory.
    If that is a ref, the only output is the token. If it is a tensor that something else still
    holds, or a weight or an input of the call, it is copied first.
    """

    body: Graph = field(repr=False)
    overwrites: bool = False
    is_offloaded: bool = field(default=False, repr=False)  # whether an accelerator runs it

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_regions(self, regions: Sequence[Graph]) -> Compute:
        return replace(self, body=regions[0])

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        parameters = types_of(self.body.parameters)
        seen = tuple(type.contents if isinstance(type, RefType) else type for type in inputs)
        expected = parameters + (TOKEN,) * (len(inputs) - len(parameters))
        require(seen == expected, f"it takes {list(parameters)}, not {list(inputs)}")
        if not any(isinstance(type, RefType) for type in inputs):
            return types_of(self.body.results)
        writes_ref = self.overwrites and isinstance(inputs[0], RefType)
        return (TOKEN,) if writes_ref else (*types_of(self.body.results), TOKEN)
