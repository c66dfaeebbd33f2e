"""Symbolic integers, used for shapes and for indices alike.

A `Size` is an `int`, or an `Expr`: a polynomial with integer coefficients in canonical form, so
`==` is equality of polynomials. Its variables are atoms: bounded symbols, and the quotients,
remainders, minima and maxima that could not be simplified away.

    >>> n = symbol("n")
    >>> (6 * n + 7) // 3
    2*n + 2

Division floors, as Python's does. Its result is unspecified where the divisor is 0, which lets
`(n * m) // n` be `m`. Order is partial: `is_nonnegative` and `at_most` say what can be proved.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import Enum
from functools import lru_cache
from typing import NoReturn, TypeAlias

from plait.errors import CompileError
from plait.ir.limits import MAX_SIZE_CHARACTERS, MAX_SIZE_FACTORS

Bound: TypeAlias = int | float  # a float only when infinite
Monomial: TypeAlias = "tuple[Atom, ...]"  # sorted by key, with repeats for powers

LARGEST = 2**63 - 1


class Atom:
    """A variable of a polynomial. Atoms with equal keys are the same atom."""

    __slots__ = ("high", "key", "low", "symbols")
    key: str
    low: Bound
    high: Bound
    symbols: frozenset[Symbol]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Symbol(Atom):
    """An unknown in `[low, high]`. An index is also below its `limit`, which may be symbolic."""

    __slots__ = ("limit", "name")

    def __init__(self, name: str, low: Bound, high: Bound, limit: Size | None = None) -> None:
        self.name, self.low, self.high, self.limit = name, low, high, limit
        self.key = f"{name!r}[{low},{high if limit is None else '<' + _key(limit)}]"
        self.symbols = frozenset([self])

    def __reduce__(self) -> tuple[type[Symbol], tuple[str, Bound, Bound, Size | None]]:
        # The default would hash the symbol, as a member of its own set, before it has a key.
        return Symbol, (self.name, self.low, self.high, self.limit)

    def __repr__(self) -> str:
        return self.name


class Operator(Enum):
    QUOTIENT = "div"
    REMAINDER = "mod"
    MINIMUM = "min"
    MAXIMUM = "max"


class Opaque(Atom):
    """An operation that a polynomial cannot express."""

    __slots__ = ("left", "operator", "right")

    def __init__(self, operator: Operator, left: Size, right: Size) -> None:
        self.operator, self.left, self.right = operator, left, right
        self.key = f"{operator.value}({_key(left)},{_key(right)})"
        if len(self.key) > MAX_SIZE_CHARACTERS:
            _refuse_formula()
        self.symbols = symbols_of(left) | symbols_of(right)
        self.low, self.high = _opaque_bounds(operator, bounds(left), bounds(right))

    def __repr__(self) -> str:
        return f"{self.operator.value}({self.left}, {self.right})"


class Expr:
    """A polynomial that is not a constant. Make one with `symbol` and arithmetic."""

    __slots__ = ("key", "symbols", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        parts = []
        symbols: frozenset[Symbol] = frozenset()
        for monomial, coefficient in terms:
            part = str(coefficient)
            for atom in monomial:
                part += "*" + atom.key
                symbols |= atom.symbols
            parts.append(part)
        self.key, self.symbols = "+".join(parts), symbols

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __bool__(self) -> bool:
        raise TypeError(f"whether the size {self} is zero is not known at compile time")

    def __add__(self, other: Size) -> Size:
        if isinstance(other, Expr):
            return _collect(self.terms + other.terms)
        if other == 0:
            return self
        terms = self.terms
        if not terms[-1][0]:  # the constant term is the last
            terms, other = terms[:-1], terms[-1][1] + other
        return Expr((*terms, ((), other)) if other else terms)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Expr):
            if other in (0, 1):
                return self if other else 0
            return Expr(tuple([(monomial, c * other) for monomial, c in self.terms]))
        if (
            len(self.key) * len(other.terms) + len(other.key) * len(self.terms)
            > MAX_SIZE_CHARACTERS
            or len(self.terms[0][0]) + len(other.terms[0][0]) > MAX_SIZE_FACTORS
        ):
            _refuse_formula()
        return _collect(
            (tuple(sorted(m + n, key=_key)) if n else m, c * d)
            for m, c in self.terms
            for n, d in other.terms
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return _remainder(other, self)

    def __repr__(self) -> str:
        parts = []
        for monomial, coefficient in self.terms:
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            sign = "-" if coefficient < 0 else "+"
            parts.append(f"{sign} {'*'.join([*factors, *map(repr, monomial)])}")
        return " ".join(parts).removeprefix("+ ")


Size: TypeAlias = int | Expr


def symbol(name: str, low: Bound = 0, high: Bound = LARGEST) -> Expr:
    return of_atom(Symbol(name, low, high))


def index_symbol(name: str, limit: Size) -> Expr:
    """An index that runs over `range(limit)`."""
    return of_atom(Symbol(name, 0, max(bounds(limit)[1] - 1, 0), limit))


def of_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def as_atom(size: Size) -> Atom | None:
    """The atom that `size` consists of, if it is no more than that."""
    if not isinstance(size, Expr) or len(size.terms) > 1:
        return None
    monomial, coefficient = size.terms[0]
    return monomial[0] if coefficient == 1 == len(monomial) else None


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Expr):
        return size.terms
    return (((), size),) if size else ()


def from_term(monomial: Monomial, coefficient: int) -> Size:
    return _collect([(monomial, coefficient)])


def symbols_of(size: Size) -> frozenset[Symbol]:
    return size.symbols if isinstance(size, Expr) else frozenset()


def opaque_atoms(size: Size) -> Iterator[Opaque]:
    """Every opaque atom in `size`, inner ones first."""
    for monomial, _ in terms_of(size):
        for atom in monomial:
            if isinstance(atom, Opaque):
                yield from opaque_atoms(atom.left)
                yield from opaque_atoms(atom.right)
                yield atom


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def total(sizes: Iterable[Size]) -> Size:
    return _collect(term for size in sizes for term in terms_of(size))


def ceil_divide(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def minimum(a: Size, b: Size) -> Size:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else of_atom(Opaque(Operator.MINIMUM, *sorted((a, b), key=_key)))


def maximum(a: Size, b: Size) -> Size:
    if at_most(b, a):
        return a
    return b if at_most(a, b) else of_atom(Opaque(Operator.MAXIMUM, *sorted((a, b), key=_key)))


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace symbols, and simplify again."""
    if isinstance(size, int) or size.symbols.isdisjoint(values):
        return size

    def replace(atom: Atom) -> Size:
        if atom.symbols.isdisjoint(values):
            return of_atom(atom)
        if isinstance(atom, Symbol):
            return values[atom]
        assert isinstance(atom, Opaque)
        combine = _OPERATIONS[atom.operator]
        return combine(substitute(atom.left, values), substitute(atom.right, values))

    return total(c * product(map(replace, monomial)) for monomial, c in size.terms)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    """The value of `size`, given that of each of its symbols by name."""
    result = substitute(size, {s: values[s.name] for s in symbols_of(size)})
    assert isinstance(result, int)
    return result


def nominal(size: Size) -> int:
    """A guess at `size` for cost models, which takes every symbol to be 64."""
    return evaluate(size, {unknown.name: 64 for unknown in symbols_of(size)})


def bounds(size: Size) -> tuple[Bound, Bound]:
    """An interval that holds every value of `size`."""
    low: Bound = 0
    high: Bound = 0
    for monomial, coefficient in terms_of(size):
        least: Bound = coefficient
        most: Bound = coefficient
        for atom in monomial:
            corners = [
                x * y if x and y else 0 for x in (least, most) for y in (atom.low, atom.high)
            ]
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def at_most(a: Size, b: Size) -> bool:
    """Whether `a <= b` can be proved."""
    return a <= b if isinstance(a, int) and isinstance(b, int) else _prove_at_most(a, b)


@lru_cache(maxsize=1 << 14)
def _prove_at_most(a: Size, b: Size) -> bool:
    return is_nonnegative(b - a)


def is_nonnegative(size: Size) -> bool:
    """Whether `size >= 0` can be proved."""
    return size >= 0 if isinstance(size, int) else _prove_nonnegative(size, 4)


def split_by(size: Size, atom: Atom) -> tuple[Size, Size] | None:
    """`(slope, rest)` with `size == slope * atom + rest`, unless `size` has a power of `atom`."""
    slope, rest = [], []
    for monomial, coefficient in terms_of(size):
        if monomial.count(atom) > 1:
            return None
        if atom in monomial:
            slope.append((tuple(a for a in monomial if a != atom), coefficient))
        else:
            rest.append((monomial, coefficient))
    return _collect(slope), _collect(rest)


@lru_cache(maxsize=1 << 14)
def _prove_nonnegative(size: Size, depth: int) -> bool:
    low, high = bounds(size)
    if low >= 0 or high < 0 or depth == 0:
        return low >= 0
    # Replace one atom by a symbolic bound on the side that can only make `size` smaller.
    for atom in dict.fromkeys(a for monomial, _ in terms_of(size) for a in monomial):
        below, above = _symbolic_bounds(atom)
        if not (below or above) or (parts := split_by(size, atom)) is None:
            continue
        slope, rest = parts
        least, most = bounds(slope)
        for bound in below if least >= 0 else above if most <= 0 else ():
            if _prove_nonnegative(slope * bound + rest, depth - isinstance(atom, Opaque)):
                return True
        if isinstance(atom, Opaque) and _prove_through_quotient(atom, slope, rest, depth - 1):
            return True
        if isinstance(atom, Symbol) and (least >= 0 or most <= 0):
            return False  # an index reaches both of its bounds, so no other order does better
    return False


def _symbolic_bounds(atom: Atom) -> tuple[list[Size], list[Size]]:
    if isinstance(atom, Symbol):
        return ([], []) if atom.limit is None else ([0], [atom.limit - 1])
    assert isinstance(atom, Opaque)
    below: list[Size] = [atom.low] if isinstance(atom.low, int) else []
    if atom.operator is Operator.MINIMUM:
        return below, [atom.left, atom.right]
    if atom.operator is Operator.MAXIMUM:
        return [atom.left, atom.right], []
    if atom.operator is Operator.REMAINDER and bounds(atom.right)[0] >= 0:
        return below, [atom.right - 1]
    return below, []


def _prove_through_quotient(atom: Opaque, slope: Size, rest: Size, depth: int) -> bool:
    """Prove `slope * (x // d) + rest >= 0` from `x - d < d * (x // d) <= x`."""
    if atom.operator is not Operator.QUOTIENT or not isinstance(slope, int):
        return False
    x, d = atom.left, atom.right
    if bounds(d)[0] < 0:
        return False
    scaled = slope * (x - d + 1 if slope > 0 else x) + d * rest  # at most d times the size
    return _prove_nonnegative(scaled + d - 1, depth)


def split_multiples(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`(q, r)` with `size == q * divisor + r`, where `r` is what does not evidently divide."""
    if size == divisor:
        return 1, 0
    terms = terms_of(divisor)
    lead, scale = max(terms, key=lambda term: len(term[0]))
    quotient = []
    for monomial, coefficient in terms_of(size):
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                break
            rest.remove(atom)
        else:
            if coefficient % scale == 0 or not monomial:
                quotient.append((tuple(rest), coefficient // scale))
    q = _collect(quotient)
    r = size - q * divisor
    return (q, r) if len(terms_of(r)) <= len(terms_of(size)) else (0, size)


def _common_factor(size: Size, divisor: Size) -> tuple[Size, Size, Size] | None:
    """`(g, a, r)` with `size == g * a + r` and `0 <= r < g`, for a factor `g` of `divisor`."""
    if len(terms_of(divisor)) != 1:
        return None
    ((lead, scale),) = terms_of(divisor)
    factors = {
        from_term(tuple(a for a in dict.fromkeys(lead) if a in monomial), math.gcd(scale, c)): None
        for monomial, c in terms_of(size)
    }
    for factor in factors:
        if factor != 1 and factor != divisor and bounds(factor)[0] >= 0:
            a, r = split_multiples(size, factor)
            if _is_below(r, factor):
                return factor, a, r
    return None


def _is_below(size: Size, limit: Size) -> bool:
    return size == 0 or (is_nonnegative(size) and at_most(size + 1, limit))


@lru_cache(maxsize=1 << 14)
def _quotient(size: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor
    if isinstance(divisor, int) and divisor < 0:
        return _quotient(-size, -divisor)
    if _is_below(size, divisor):
        return 0
    whole, rest = split_multiples(size, divisor)
    if _is_below(rest, divisor):
        return whole
    if bounds(divisor)[0] >= 0:
        if found := _common_factor(rest, divisor):
            return whole + found[1] // (divisor // found[0])
        inner = as_atom(rest)
        if isinstance(inner, Opaque) and inner.operator is Operator.QUOTIENT:
            return whole + inner.left // (inner.right * divisor)
    return whole + of_atom(Opaque(Operator.QUOTIENT, rest, divisor))


@lru_cache(maxsize=1 << 14)
def _remainder(size: Size, divisor: Size) -> Size:
    if divisor == 0:
        return 0
    if isinstance(size, int) and isinstance(divisor, int):
        return size % divisor
    if _is_below(size, divisor):
        return size
    _, rest = split_multiples(size, divisor)
    if _is_below(rest, divisor):
        return rest
    if bounds(divisor)[0] >= 0 and (found := _common_factor(rest, divisor)):
        factor, multiple, small = found
        return factor * (multiple % (divisor // factor)) + small
    return of_atom(Opaque(Operator.REMAINDER, rest, divisor))


_OPERATIONS: dict[Operator, Callable[[Size, Size], Size]] = {
    Operator.QUOTIENT: _quotient,
    Operator.REMAINDER: _remainder,
    Operator.MINIMUM: minimum,
    Operator.MAXIMUM: maximum,
}


def _opaque_bounds(
    operator: Operator, a: tuple[Bound, Bound], b: tuple[Bound, Bound]
) -> tuple[Bound, Bound]:
    if operator is Operator.MINIMUM:
        return min(a[0], b[0]), min(a[1], b[1])
    if operator is Operator.MAXIMUM:
        return max(a[0], b[0]), max(a[1], b[1])
    if operator is Operator.REMAINDER:
        most = max(b[1] - 1, 0)
        return min(b[0] + 1, 0), min(most, a[1]) if a[0] >= 0 and b[0] >= 0 else most
    if b[0] < 0:
        return -max(map(abs, a)), max(map(abs, a))
    if b[0] == b[1] != 0:
        low, high = (x if isinstance(x, float) else x // b[0] for x in a)
        return low, high
    return min(a[0], 0), max(a[1], 0)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [term for term in sums.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), [atom.key for atom in term[0]]))
    elif not kept or not kept[0][0]:
        return sums.get((), 0)
    return Expr(tuple(kept))


def _refuse_formula() -> NoReturn:
    raise CompileError(
        "the formula of a size has grown past the limit. Pin the inputs' sizes, as with `dims`"
    )


def _key(item: Size | Atom) -> str:
    return str(item) if isinstance(item, int) else item.key
