"""The range test: reduces an inequality over all trips of a nest to a loop-invariant condition.

It eliminates a variable at a time, the innermost first, by putting in the bound that is worst for
the claim. That is Blume and Eigenmann's range test, and it needs no linearity in the sizes.

    n*i + j + 1 <= length, for j < n and i < m        holds if        length - m*n >= 0
"""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import NamedTuple, TypeAlias

from plait.ir.sizes import (
    Atom,
    Expr,
    Opaque,
    Operator,
    Size,
    Symbol,
    as_atom,
    from_term,
    is_nonnegative,
    split_by,
    split_multiples,
    symbols_of,
    terms_of,
    total,
)

_MAX_STEPS = 400


class Junction(NamedTuple):
    """The conjunction of `parts` if it `needs_all`, and otherwise their disjunction."""

    needs_all: bool
    parts: tuple["Condition", ...]


Condition: TypeAlias = bool | Expr | Junction
"""An `Expr` holds if it is not negative."""


class VariableRange(NamedTuple):
    """The range of a loop variable. Bounds are inclusive, and None is no bound.

    They mention only variables of lower rank.
    """

    rank: float
    low: Size | None
    high: Size | None


Ranges: TypeAlias = Mapping[Symbol, VariableRange]


def all_of(conditions: Iterable[Condition]) -> Condition:
    return _joined(True, conditions)


def any_of(conditions: Iterable[Condition]) -> Condition:
    return _joined(False, conditions)


def _joined(needs_all: bool, conditions: Iterable[Condition]) -> Condition:
    """It looks at no more of `conditions` than it must."""
    parts: dict[Condition, None] = {}
    for part in conditions:
        if isinstance(part, Junction) and part.needs_all == needs_all:
            parts.update(dict.fromkeys(part.parts))
        elif not isinstance(part, bool):
            parts[part] = None
        elif part != needs_all:
            return part
    return Junction(needs_all, tuple(parts)) if len(parts) > 1 else next(iter(parts), needs_all)


def margins_in(condition: Condition) -> Iterator[Expr]:
    if isinstance(condition, Junction):
        for part in condition.parts:
            yield from margins_in(part)
    elif isinstance(condition, Expr):
        yield condition


def conjuncts(size: Size) -> Iterator[Size]:
    """Plainer sizes, none of which is negative exactly if `size` is not."""
    for monomial, coefficient in terms_of(size):
        atom = monomial[0] if len(monomial) == 1 else None
        if isinstance(atom, Opaque) and atom.operator is _EXTREMES[coefficient < 0]:
            rest = size - from_term(monomial, coefficient)
            for side in (atom.left, atom.right):
                yield from conjuncts(coefficient * side + rest)
            return
    yield size


_EXTREMES = Operator.MINIMUM, Operator.MAXIMUM


def value_of(size: Size, values: Mapping[Symbol, int]) -> int:
    def of(atom: Atom) -> int:
        if isinstance(atom, Symbol):
            return values[atom]
        assert isinstance(atom, Opaque)
        a, b = value_of(atom.left, values), value_of(atom.right, values)
        if atom.operator in _EXTREMES:
            return min(a, b) if atom.operator is Operator.MINIMUM else max(a, b)
        return divmod(a, b or 1)[atom.operator is Operator.REMAINDER]

    return sum(c * prod(map(of, monomial)) for monomial, c in terms_of(size))


class Prover:
    """Finds sufficient conditions for claims over `ranges`. Out of steps, it gives False."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges, self._steps = ranges, _MAX_STEPS

    def nonnegative(self, size: Size) -> Condition:
        self._steps -= 1
        if isinstance(size, int) or self._steps < 0:
            return isinstance(size, int) and size >= 0
        if not (variables := self._variables(size)):
            return is_nonnegative(size) or (not is_nonnegative(-size - 1) and size)
        latest = variables[-1]
        atoms = (atom for monomial, _ in size.terms for atom in monomial if latest in atom.symbols)
        atom = max(atoms, key=lambda atom: isinstance(atom, Opaque))
        if (parts := split_by(size, atom)) is None:
            return False
        if isinstance(atom, Opaque):
            return self._without_opaque(atom, *parts)
        return self._between(*self._ranges[latest][1:], *parts)

    def nonzero(self, size: Size) -> Condition:
        return any_of(self._ways_to_be_nonzero(size))

    def _ways_to_be_nonzero(self, size: Size) -> Iterator[Condition]:
        yield self.nonnegative(size - 1)
        yield self.nonnegative(-size - 1)
        # An offset is a number in mixed radix, so it is enough that one digit is not 0.
        for radix in self._radices(size) if self._steps > 0 else ():
            if isinstance(radix, int):  # each coefficient goes to the nearest multiple
                terms = terms_of(size)
                high = total(from_term(m, (2 * c + radix - 1) // (2 * radix)) for m, c in terms)
            else:
                high, _ = split_multiples(size, radix)
            if high != 0:
                yield all_of(self._digits_differ(radix, high, size - radix * high))

    def _digits_differ(self, radix: Size, high: Size, low: Size) -> Iterator[Condition]:
        yield self.nonnegative(radix - 1 - low)
        yield self.nonnegative(radix - 1 + low)
        yield any_of(map(self.nonzero, (high, low)))

    def _radices(self, size: Size) -> list[Size]:
        found: dict[Size, None] = {}
        for variable in self._variables(size):
            slope, _ = split_by(size, variable) or (0, 0)
            if slope not in (-1, 0, 1) and not self._variables(slope):
                found[slope if _looks_positive(slope) else -slope] = None
        return sorted(found, key=lambda radix: -radix if isinstance(radix, int) else 0)

    def _variables(self, size: Size) -> list[Symbol]:
        found = (symbol for symbol in symbols_of(size) if symbol in self._ranges)
        return sorted(found, key=lambda symbol: self._ranges[symbol].rank)

    def _between(self, low: Size | None, high: Size | None, slope: Size, rest: Size) -> Condition:
        """That `slope * x + rest` is not negative for any x between the bounds."""

        def at(end: Size | None) -> Condition:
            return end is not None and self.nonnegative(slope * end + rest)

        if is_nonnegative(slope):
            return at(low)
        if is_nonnegative(-slope):
            return at(high)
        if self._variables(slope):
            return all_of(map(at, (low, high)))
        # A stride is most often positive, and to allow for both signs would double the test.
        rises = _looks_positive(slope)
        return all_of((self.nonnegative(slope if rises else -slope), at(low if rises else high)))

    def _without_opaque(self, atom: Opaque, slope: Size, rest: Size) -> Condition:
        left, right = atom.left, atom.right
        if atom.operator in _EXTREMES:
            one_will_do = is_nonnegative(slope if atom.operator is Operator.MAXIMUM else -slope)
            return _joined(
                not one_will_do, (self.nonnegative(slope * x + rest) for x in (left, right))
            )
        if atom.operator is Operator.REMAINDER:
            return all_of((self.nonnegative(right - 1), self._between(0, right - 1, slope, rest)))
        if not isinstance(right, int):
            return False
        # left - right < right * atom <= left
        scaled = self._between(left - right + 1, left, slope, right * rest + right - 1)
        return right > 0 and scaled


def _looks_positive(size: Size) -> bool:
    return terms_of(size)[0][1] > 0


def bare_symbol(size: Size) -> Symbol | None:
    atom = as_atom(size)
    return atom if isinstance(atom, Symbol) else None
