"""Static ownership within a super-kernel, which elides most reference counting.

A value is owned, and then released after its last use, or borrowed from an enclosing graph that
outlives this one. Its last use may take it over instead. So a loop changes no reference count for
what it only reads, or carries from trip to trip.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from plait.ir.compound import ANY, carried_shape
from plait.ir.graph import Value
from plait.ir.sizes import Symbol, as_atom
from plait.kernels.loops.code import Operand
from plait.kernels.regions.frame import StackFrame
from plait.kernels.regions.sizes import Sizes
from plait.kernels.regions.values import Held, Tensor, drop, lanes_of, share


class PassedValue(NamedTuple):
    """An argument, either moved to its receiver or borrowed."""

    value: Held
    is_owned: bool = True


class Ownership:
    """The environment of one graph: its values and sizes, their uses left, and which it owns."""

    def __init__(
        self,
        frame: StackFrame,
        symbols: Mapping[Symbol, Operand],
        depth: Operand,
        uses: Iterable[Value],
    ) -> None:
        """`uses` has a value once for each time that it is an input or a result."""
        self.frame, self.builder = frame, frame.builder
        self.sizes = Sizes(frame, dict(symbols))
        self.depth = depth
        """How many more calls may be nested."""
        self._uses = Counter(uses)
        self._values: dict[Value, Held] = {}
        self._owned: set[Value] = set()

    def inner(self, uses: Iterable[Value]) -> Ownership:
        return Ownership(self.frame, self.sizes.symbols, self.depth, uses)

    def define(self, values: Sequence[Value], passed: Iterable[PassedValue]) -> None:
        for value, (held, is_owned) in zip(values, passed, strict=True):
            for axis, size in enumerate(carried_shape(value.any_type)):
                if size != ANY and isinstance(symbol := as_atom(size), Symbol):
                    self.sizes.symbols.setdefault(symbol, cast(Tensor, held).shape[axis])
            self._values[value] = held
            if is_owned:
                self._owned.add(value)
                self._drop_if_dead(value)

    def borrow(self, value: Value) -> Held:
        return self._values[value]

    def lanes(self, value: Value) -> Operand:
        return lanes_of(self.frame, self._values[value], value.type)

    def hand_on(self, value: Value) -> PassedValue:
        """Moves the value if this is the last use of an owned one, and otherwise lends it."""
        is_last = value in self._owned and self._uses[value] == 1
        if is_last:
            self._owned.remove(value)
        return PassedValue(self._values[value], is_last)

    def take(self, value: Value) -> Held:
        """An owned reference: moved at the last use, and otherwise retained."""
        held, is_owned = self.hand_on(value)
        return held if is_owned else share(self.frame, held)

    def take_all(self, values: Sequence[Value]) -> list[Held]:
        """Takes each of `values`, and ends that use of it."""
        taken = [self.take(value) for value in values]
        self.end_use(values)
        return taken

    def end_use(self, values: Iterable[Value]) -> None:
        for value in values:
            self._uses[value] -= 1
            self._drop_if_dead(value)

    def _drop_if_dead(self, value: Value) -> None:
        if not self._uses[value] and value in self._owned:
            self._owned.remove(value)
            drop(self.frame, self._values[value])
