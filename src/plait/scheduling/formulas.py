"""Compiles symbolic sizes to straight-line integer code for the runtime, with CSE."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from plait.ir.sizes import (
    LARGEST,
    Atom,
    Opaque,
    Operator,
    Size,
    Symbol,
    as_atom,
    of_atom,
    terms_of,
)
from plait.ir.types import Shape
from plait.runtime.plan import Formula, SizeCode, SizeStep

_CODES = {
    Operator.QUOTIENT: SizeCode.FLOOR_DIVIDE,
    Operator.REMAINDER: SizeCode.MODULO,
    Operator.MINIMUM: SizeCode.MINIMUM,
    Operator.MAXIMUM: SizeCode.MAXIMUM,
}


class _Bounded(NamedTuple):
    formula: Formula
    magnitude: int
    may_be_negative: bool


class Formulas:
    """The builder of one plan's size computations. A formula is the position of a step.

    Each symbol is read from the first axis of `input_shapes` that is that symbol. One that no axis
    has is added to `passed`, and is read from an int64 scalar that follows those inputs.
    """

    def __init__(self, input_shapes: Sequence[Shape]) -> None:
        self._positions: dict[SizeStep, Formula] = {}
        self._exact: dict[Size, Formula] = {}
        self._estimates: dict[Size, _Bounded] = {}
        self._symbols: dict[Symbol, Formula] = {}
        self._input_count = len(input_shapes)
        self.passed: list[Symbol] = []
        for position, shape in enumerate(input_shapes):
            for axis, size in enumerate(shape):
                if isinstance(atom := as_atom(size), Symbol) and atom not in self._symbols:
                    self._symbols[atom] = self._step(SizeCode.INPUT, position, axis)

    @property
    def steps(self) -> tuple[SizeStep, ...]:
        return tuple(self._positions)

    def exact(self, size: Size) -> Formula:
        """The formula for `size`. A call in which it overflows fails."""
        if size not in self._exact:
            terms = []
            for monomial, coefficient in terms_of(size) or [((), 0)]:
                # The coefficient is last, so that the multiples of one product share it.
                factors = [self._atom(atom) for atom in monomial]
                if coefficient != 1 or not factors:
                    factors.append(self._constant(coefficient))
                terms.append(self._fold(SizeCode.MULTIPLY, factors))
            self._exact[size] = self._fold(SizeCode.ADD, terms)
        return self._exact[size]

    def estimate(self, size: Size) -> Formula:
        """A saturating formula, which is exact while each product of symbols is below 2**31."""
        return self._estimate(size).formula

    def largest(self, sizes: Iterable[Size]) -> Formula:
        distinct = dict.fromkeys(sizes)
        number = max((size for size in distinct if isinstance(size, int)), default=0)
        rivals = [size for size in distinct if not isinstance(size, int) or size == number]
        return self._fold(SizeCode.MAXIMUM, map(self.exact, rivals))

    def guards(self, sizes: Iterable[Size]) -> tuple[Formula, ...]:
        """All that a call must keep at 0 or more: `sizes`, and the bounds of the symbols."""
        return tuple(dict.fromkeys(map(self.exact, (*self.symbol_guards(), *sizes))))

    def symbol_guards(self) -> list[Size]:
        """Sizes that are all at least 0 exactly when each symbol is within its bounds."""
        guards = []
        for symbol in self._symbols:
            if symbol.low > 0:
                guards.append(of_atom(symbol) - int(symbol.low))
            if symbol.high < LARGEST:
                guards.append(int(symbol.high) - of_atom(symbol))
        return guards

    def _symbol(self, symbol: Symbol) -> Formula:
        if symbol not in self._symbols:
            self._symbols[symbol] = self._step(SizeCode.VALUE, self._input_count + len(self.passed))
            self.passed.append(symbol)
        return self._symbols[symbol]

    def _step(self, code: SizeCode, a: int, b: int = 0) -> Formula:
        return self._positions.setdefault(SizeStep(code, a, b), len(self._positions))

    def _fold(self, code: SizeCode, formulas: Iterable[Formula]) -> Formula:
        return reduce(lambda a, b: self._step(code, a, b), formulas)

    def _constant(self, number: int) -> Formula:
        if -LARGEST - 1 <= number <= LARGEST:
            return self._step(SizeCode.CONSTANT, number)
        # It cannot be a step, so compute it: the call then fails as any other that overflows.
        high, low = map(self._constant, divmod(number, 2**32))
        shifted = self._step(SizeCode.MULTIPLY, high, self._constant(2**32))
        return self._step(SizeCode.ADD, shifted, low)

    def _atom(self, atom: Atom) -> Formula:
        if isinstance(atom, Symbol):
            return self._symbol(atom)
        assert isinstance(atom, Opaque)
        return self._step(_CODES[atom.operator], self.exact(atom.left), self.exact(atom.right))

    def _estimate(self, size: Size) -> _Bounded:
        if size not in self._estimates:
            terms = []
            for monomial, coefficient in terms_of(size) or [((), 0)]:
                number = max(-LARGEST, min(coefficient, LARGEST))
                term = _Bounded(self._constant(number), abs(number), number < 0)
                if monomial:
                    whole = reduce(self._saturating_product, map(self._estimate_atom, monomial))
                    term = whole if number == 1 else self._scaled(whole, term)
                terms.append(term)
            self._estimates[size] = reduce(self._saturating_sum, terms)
        return self._estimates[size]

    def _estimate_atom(self, atom: Atom) -> _Bounded:
        if isinstance(atom, Symbol):
            return _Bounded(self._symbol(atom), LARGEST, atom.low < 0)
        assert isinstance(atom, Opaque)
        a, b = self._estimate(atom.left), self._estimate(atom.right)
        return self._combine(_CODES[atom.operator], a, b, max(a.magnitude, b.magnitude))

    def _saturating_product(self, a: _Bounded, b: _Bounded) -> _Bounded:
        small, large = sorted((a, b), key=lambda factor: factor.magnitude)
        if small.magnitude * large.magnitude > LARGEST:
            small = self._clamp(small, 2**31)
        return self._scaled(large, small)

    def _scaled(self, size: _Bounded, factor: _Bounded) -> _Bounded:
        """A product in which only `size` saturates."""
        size = self._clamp(size, LARGEST // max(factor.magnitude, 1))
        return self._combine(SizeCode.MULTIPLY, factor, size, factor.magnitude * size.magnitude)

    def _saturating_sum(self, a: _Bounded, b: _Bounded) -> _Bounded:
        if a.magnitude + b.magnitude > LARGEST:
            a, b = self._clamp(a, LARGEST // 2), self._clamp(b, LARGEST // 2)
        return self._combine(SizeCode.ADD, a, b, a.magnitude + b.magnitude)

    def _combine(self, code: SizeCode, a: _Bounded, b: _Bounded, magnitude: int) -> _Bounded:
        formula = self._step(code, a.formula, b.formula)
        return _Bounded(formula, magnitude, a.may_be_negative or b.may_be_negative)

    def _clamp(self, size: _Bounded, limit: int) -> _Bounded:
        if size.magnitude <= limit:
            return size
        formula = self._step(SizeCode.MINIMUM, size.formula, self._constant(limit))
        if size.may_be_negative:
            formula = self._step(SizeCode.MAXIMUM, formula, self._constant(-limit))
        return _Bounded(formula, limit, size.may_be_negative)
