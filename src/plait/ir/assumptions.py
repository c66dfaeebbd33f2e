"""Shape assumptions: facts about symbolic sizes that cannot be proved, and so become guards.

A translator often needs such a fact: that two sizes are equal, or that a slice is in range. It
states the outcome that it would prefer. With an example call it gets the outcome that the example
has, so every assumption holds for the example. With none, it gets its preference.

An assumption that unifies two symbols, fixes one or narrows its bounds refines that symbol. Sizes
that were made earlier are then stale, and `current` rewrites them. The translator finishes its
pass, which finds the other assumptions, and translates again until `restart` says that nothing
changed. Every other assumption is a guard.

Nothing can be assumed of a run-time size: one that depends on more than the inputs' shapes. A
requirement on it becomes a check in the program, and a question about it raises `Undecidable`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Protocol

from plait.errors import CompileError
from plait.ir.graph import IllTyped
from plait.ir.nesting import Region
from plait.ir.sizes import (
    LARGEST,
    Operator,
    Size,
    Symbol,
    as_atom,
    evaluate,
    is_nonnegative,
    maximum,
    of_atom,
    opaque_atoms,
    split_by,
    substitute,
    symbols_of,
    terms_of,
)

LARGEST_AXIS = 2**31 - 1
_LONGEST_FORMULA = 8
_LONGEST_CHAIN = 4
_MAX_BOUNDS = 3


class NeedsExample(Exception):
    """Translation needs an example call, because a rank, an axis or a shape depends on it."""


class ShapeError(IllTyped):
    """Shapes do not fit together, which may be the fault of the call."""


class Undecidable(CompileError):
    """Something that must be known at compile time depends on the data."""


class ProgramUnderConstruction(Protocol):
    """The builder, as `Assumptions` sees it: where run-time checks and new symbols are emitted."""

    region: Region

    def check(self, size: Size, template: str, numbers: tuple[Size, Size]) -> None:
        """Make it fail here if `size` is negative."""

    def named(self, size: Size) -> Size:
        """A symbol for `size`, which is not negative."""


class Assumptions:
    """The shape environment of one translation: its symbols, their example values, its guards."""

    def __init__(self) -> None:
        self.program: ProgramUnderConstruction | None = None
        self._guards_refusals = False
        self.any_made = False
        self._example: dict[str, int] = {}
        self._names: set[str] = set()
        self._better: dict[Symbol, Size] = {}  # each value is current
        self._guards: dict[Size, None] = {}
        self.is_stale = False

    def new_size(self, name: str, example: int | None = None) -> Size:
        """A symbol for an axis of an input. Either all have an example, or none does."""
        name = f"size {name}" if name.startswith("#") else name  # as the program's own do
        while name in self._names:
            name += "'"
        self._names.add(name)
        if example is not None:
            self._example[name] = example
        return of_atom(Symbol(name, 0, max(LARGEST_AXIS, example or 0)))

    @property
    def guards(self) -> tuple[Size, ...]:
        return tuple(self._guards)

    @property
    def may_be_at_fault(self) -> bool:
        """Whether a `ShapeError` may be due to an assumption, and not to the call or program."""
        return self.any_made and not self._example

    @contextmanager
    def guarding_refusals(self) -> Iterator[None]:
        """Where the example refutes an assumption, guard on its opposite.

        This is for code that survives a `ShapeError`, such as a branch that may never be taken.
        """
        outer, self._guards_refusals = self._guards_refusals, True
        try:
            yield
        finally:
            self._guards_refusals = outer

    def restart(self) -> bool:
        """Whether sizes have gone stale. If so, begins a new pass."""
        stale, self.is_stale = self.is_stale, False
        if stale:
            self._guards.clear()
        return stale

    def current(self, size: Size) -> Size:
        return substitute(size, self._better)

    def show(self, shape: Sequence[Size]) -> str:
        """A shape for a message: in the example's numbers, where there is one."""
        sizes = [self.current(size) for size in shape]
        if self._example:
            sizes = [n if self.is_run_time(n) else evaluate(n, self._example) for n in sizes]
        return f"[{', '.join('?' if self.is_run_time(n) else str(n) for n in sizes)}]"

    def is_run_time(self, *sizes: Size) -> bool:
        """Whether any depends on more than the shapes of the inputs."""
        return any(symbol.name not in self._names for size in sizes for symbol in symbols_of(size))

    def is_known(self, size: Size) -> bool:
        """Whether `size >= 0` follows from the bounds, or a short chain of guards and checks."""
        size = self.current(size)
        if isinstance(size, int):
            return size >= 0
        facts = (*self._guards, *(self.program.region.facts if self.program else ()))
        related = (fact for fact in facts if symbols_of(fact) == size.symbols)
        if is_nonnegative(size) or any(is_nonnegative(size - fact) for fact in related):
            return True
        return self.is_run_time(size) and _follows(size, facts, _LONGEST_CHAIN)

    def are_equal(self, a: Size, b: Size) -> bool:
        """Whether `a == b` is known."""
        return a == b or (self.is_known(a - b) and self.is_known(b - a))

    def assume(self, size: Size) -> bool:
        """Assume `size >= 0`, unless that is false. Returns whether it now holds."""
        size = self.current(size)
        if self.is_known(size):
            return True
        if self.is_known(-size - 1):
            return False
        if self.is_run_time(size):
            self.check(size, "a size that depends on the data is out of range by {}", (-size, 0))
            return True
        if self._example and evaluate(size, self._example) < 0:
            return self._guards_refusals and not self.assume(-size - 1)
        self.any_made = True
        if not self._narrow(size):
            self._guards[size] = None
        return True

    def decide(self, size: Size) -> bool:
        """Assume `size >= 0` or, failing that, its opposite. Returns which."""
        if self.is_run_time(size) and not (self.is_known(size) or self.is_known(-size - 1)):
            raise Undecidable("what it does depends on a size that is known only as it runs")
        return self.assume(size) or not self.assume(-size - 1)

    def at_least_zero(self, size: Size) -> Size:
        if not (self.program and self.is_run_time(size)):
            return size if self.decide(size) else 0
        size = size if self.is_known(size) else maximum(size, 0)
        # Formulas that are built from each other would grow without bound.
        is_long = sum(1 for _ in opaque_atoms(size)) > _LONGEST_FORMULA
        return self.program.named(size) if is_long else size

    def check(self, size: Size, template: str, numbers: tuple[Size, Size]) -> None:
        """Make the program fail here unless `size >= 0`."""
        assert self.program
        if not self.is_known(size):
            self.program.check(size, template, numbers)
            self.program.region.facts.append(size)

    def assume_equal(self, a: Size, b: Size) -> bool:
        """Assume `a == b`, unless that is false. Returns whether it now holds."""
        if a == b:
            return True
        difference = self.current(a - b)
        if isinstance(difference, int):
            return difference == 0
        if self.is_known(difference - 1) or self.is_known(-difference - 1):
            return False
        if self.is_run_time(difference) and self.program:
            if not self.are_equal(a, b):
                self.check(-distance(a, b), "the sizes {} and {} should be equal", (a, b))
                self.program.region.facts += (difference, -difference)
            return True
        if self._example and evaluate(difference, self._example):
            return self._guards_refusals and not self.assume(distance(difference, 0) - 1)
        match terms_of(difference):
            case (((Symbol() as x,), c), ((Symbol() as y,), d)) if c == -d:
                merged = _bounded(x.name, max(x.low, y.low), min(x.high, y.high))
                self._replace({x: merged, y: merged})
                return True
        return self.assume(difference) and self.assume(-difference)

    def decide_equal(self, a: Size, b: Size) -> bool:
        """Assume `a != b` or, failing that, `a == b`. Returns whether they are equal."""
        difference = self.current(a - b)
        if self.are_equal(difference, 0):
            return True
        if self.is_run_time(difference):
            return not (self.is_known(difference - 1) or self.decide(distance(a, b) - 1))
        return not self.assume(distance(difference, 0) - 1) and self.assume_equal(a, b)

    def fix(self, size: Size) -> int:
        """Specialise on the value that `size` has in the example."""
        size = self.current(size)
        if isinstance(size, int):
            return size
        if self.is_run_time(size):
            raise Undecidable("it needs a size at compile time that is known only as it runs")
        if not self._example:
            raise NeedsExample(f"the size {size} must be known at compile time")
        value = evaluate(size, self._example)
        if abs(value) > LARGEST:
            raise ShapeError("a size overflows 64 bits with these shapes")
        self.assume_equal(size, value)
        return value

    def _narrow(self, size: Size) -> bool:
        """Make `size >= 0` provable by narrowing its one symbol, if that excludes little else."""
        if len(symbols_of(size)) != 1:
            return False
        (old,) = symbols_of(size)
        values = range(int(old.low), int(old.high) + 1)

        def holds(value: int) -> bool:
            return evaluate(size, {old.name: value}) >= 0

        if _is_periodic(size) or holds(values[0]) == holds(values[-1]):
            return False
        before, edge = 0, values[-1] - values[0]  # `bisect` takes no range so long
        while edge - before > 1:
            middle = (before + edge) // 2
            is_past = holds(values[middle]) != holds(values[0])
            before, edge = (before, middle) if is_past else (middle, edge)
        kept = values[:edge] if holds(values[0]) else values[edge:]
        new = _bounded(old.name, kept[0], kept[-1])
        if self._example.get(old.name, kept[0]) not in kept:
            return False
        if not is_nonnegative(substitute(size, {old: new})):
            return False
        self._replace({old: new})
        return True

    def _replace(self, symbols: dict[Symbol, Size]) -> None:
        symbols = {old: new for old, new in symbols.items() if old != as_atom(new)}
        self._better = {old: substitute(new, symbols) for old, new in self._better.items()}
        self._better |= symbols
        self._guards = {substitute(guard, symbols): None for guard in self._guards}
        self.any_made = self.is_stale = True


def distance(a: Size, b: Size) -> Size:
    return maximum(a - b, b - a)


def _follows(size: Size, facts: Sequence[Size], steps: int) -> bool:
    """Proves `size >= 0` by transitivity: `j < i` and `i < n` give `j < n`.

    Each step replaces the youngest symbol by the bound that one of `facts` gives it.
    """
    if isinstance(size, int) or not steps:
        return is_nonnegative(size)
    youngest = _youngest(size)
    slope = (split_by(size, youngest) or (0,))[0]
    if not isinstance(slope, int) or not slope:
        return is_nonnegative(size)
    bounding = (
        fact
        for fact in facts
        if youngest in symbols_of(fact)
        and _youngest(fact) == youngest
        and (split_by(fact, youngest) or (0,))[0] == (1 if slope > 0 else -1)
    )
    rests = (size - abs(slope) * fact for fact in islice(bounding, _MAX_BOUNDS))
    return is_nonnegative(size) or any(_follows(rest, facts, steps - 1) for rest in rests)


def _youngest(size: Size) -> Symbol:
    """The symbol bound last. Run-time symbols are numbered in order, after those of the inputs."""
    return max(symbols_of(size), key=lambda symbol: (symbol.name.startswith("#"), symbol.name))


def _bounded(name: str, low: float, high: float) -> Size:
    return int(low) if low == high else of_atom(Symbol(name, low, high))


def _is_periodic(size: Size) -> bool:
    """Whether `size` may rise and fall, as a remainder does."""
    varying = [(monomial, c) for monomial, c in terms_of(size) if monomial]
    return len({c > 0 for _, c in varying}) > 1 or any(
        atom.operator is Operator.REMAINDER for atom in opaque_atoms(size)
    )
