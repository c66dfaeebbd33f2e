"""Futures: spawn and await, which let a call start early. `transforms/siblings.py` emits them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

from plait.ir.compound import TOKEN, FunctionType, Type
from plait.ir.fitting import all_fit
from plait.ir.graph import Control, Graph, require
from plait.ir.scopes import types_of
from plait.records import dataclass

FUTURE = FunctionType((), ())
"""Only its `Await` knows what a future gives."""


@dataclass(frozen=True, eq=False)
class Spawn(Control):
    """Gives a future, and lets an idle thread run `body`. It has no effect, except to fail."""

    body: Graph = field(repr=False)

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    def with_regions(self, regions: Sequence[Graph]) -> Spawn:
        return Spawn(regions[0])

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        parameters = types_of(self.body.parameters)
        require(all_fit(inputs, parameters), f"it takes {list(parameters)}, not {list(inputs)}")
        return (FUTURE,)


@dataclass(frozen=True)
class Await(Control):
    """`(future, *tokens)` gives the results of the body, or fails as that did.

    It runs the body now, if no thread has. A future goes to one such node, in its own graph.
    """

    results: tuple[Type, ...] = field(repr=False)

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        require(inputs[0] == FUTURE and set(inputs[1:]) == {TOKEN}, "it takes a future and tokens")
        return self.results
