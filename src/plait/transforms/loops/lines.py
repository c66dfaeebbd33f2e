"""Stride analysis for the vectoriser: how an integer changes from one lane, or trip, to the next.

n*i + 2*j, in the lanes of j        has the slope 2
min(j + 1, n - 1)                   has the slope 1, if n - j - 2 is not negative
"""

from collections.abc import Sequence
from typing import NamedTuple

from plait.ir.graph import Node
from plait.ir.sizes import (
    Opaque,
    Operator,
    Size,
    Symbol,
    opaque_atoms,
    split_by,
    substitute,
    symbols_of,
)
from plait.transforms.loops.forms import Forms
from plait.transforms.loops.influence import Influence

_LONG_PERIOD = 32
_MAX_SHUFFLED_STRIDE = 4
"""Elements that lie so near are loaded with those between them, and picked out in registers."""


class Line(NamedTuple):
    """An integer that grows by `slope` from lane to lane, if no margin is negative in any lane.

    The margins are linear too. They say that no index wraps around, and that none is clamped.
    """

    size: Size
    slope: Size
    margins: tuple[Size, ...] = ()

    @property
    def is_near(self) -> bool:
        return self.slope in range(2, _MAX_SHUFFLED_STRIDE + 1) and not self.margins


class Lines:
    """Finds the `Line` of each integer in one loop that is affine in the lane."""

    def __init__(self, forms: Forms, loop: Node, varying: Influence, nodes: Sequence[Node]) -> None:
        """`nodes` are all those of the loop's body, in order."""
        self._forms, self._loop, self._varying = forms, loop, varying
        self.moving = {name for value, name in forms.names.items() if value in varying}
        self.slopes: dict[Symbol, Size] = {forms.counters[loop].symbol: 1}
        """Of the counters."""
        for counter in filter(None, map(forms.counters.get, nodes)):
            if (line := self.line(counter.start)) and not line.margins:
                self.slopes[counter.symbol] = line.slope

    def varies(self, size: Size) -> bool:
        return any(s in self.moving or s in self._varying for s in symbols_of(size))

    def line(self, size: Size) -> Line | None:
        margins: list[Size] = []
        while self.varies(size) and (step := self._straightened(size)):
            size = step[0]
            margins += step[1]
        inner = [self.line(margin) for margin in margins]
        if (slope := self.slope(size)) is None or not all(inner):
            return None
        parts = (part for line in filter(None, inner) for part in (line.size, *line.margins))
        return Line(size, slope, tuple(dict.fromkeys(parts)))

    def slope(self, size: Size) -> Size | None:
        """If the size is linear in the lane just as it is."""
        slope: Size = 0
        if any(self.varies(atom.left) or self.varies(atom.right) for atom in opaque_atoms(size)):
            return None
        for symbol in symbols_of(size):
            if symbol in self.moving or symbol in self._varying:
                parts = split_by(size, symbol)
                if symbol not in self.slopes or parts is None or self.varies(parts[0]):
                    return None
                slope += parts[0] * self.slopes[symbol]
        return slope

    def _straightened(self, size: Size) -> tuple[Size, list[Size]] | None:
        """With one wrap, clamp or remainder taken to do nothing, and when that is so."""
        for symbol in self._forms.locals_of(size, self._loop):
            wrap = self._forms.wraps.get(symbol)
            if wrap and symbol in self.moving and not self.varies(wrap.wrapped - wrap.plain):
                return substitute(size, {symbol: wrap.plain}), [wrap.plain]
        for atom in reversed(list(opaque_atoms(size))):
            if (parts := split_by(size, atom)) and parts[0] != 0 and (plain := self._plain(atom)):
                return parts[0] * plain[0] + parts[1], plain[1]
        return None

    def _plain(self, atom: Opaque) -> tuple[Size, list[Size]] | None:
        moving, fixed = atom.left, atom.right
        if atom.operator in (Operator.MINIMUM, Operator.MAXIMUM) and self.varies(fixed):
            moving, fixed = fixed, moving
        if self.varies(fixed) or not self.varies(moving) or atom.operator is Operator.QUOTIENT:
            return None
        if atom.operator is Operator.REMAINDER:
            is_long = not isinstance(fixed, int) or fixed >= _LONG_PERIOD
            return (moving, [moving, fixed - 1 - moving]) if is_long else None
        return moving, [fixed - moving if atom.operator is Operator.MINIMUM else moving - fixed]
