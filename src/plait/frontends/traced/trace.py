"""The program that is being traced, and the state of the path that the tracing follows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias, cast

from plait.errors import CompileError
from plait.frontends.traced.values import Abstract
from plait.ir.assumptions import Assumptions
from plait.ir.compound import TOKEN, fresh_symbol
from plait.ir.graph import Control, Graph, Node, Value
from plait.ir.nesting import Region
from plait.ir.sizes import LARGEST, Bound, Expr, Size, of_atom
from plait.ir.types import DType
from plait.ops.composites.terms import Composer, Term
from plait.ops.control import If
from plait.ops.effects import NewToken, Raise
from plait.ops.sizing import BindSize
from plait.ops.sources import SizeValues, constant_of
from plait.runtime.plan import FailureKind

SMALLEST = -LARGEST - 1
MAX_STATEMENTS = 8_000

Exceptions: TypeAlias = dict[tuple[str, str], Callable[[int, int], BaseException] | None]
"""By the origin and the template of a `raise`, what makes its exception from its two numbers."""


class Budget:
    """Counts the statements that all passes over one call trace."""

    def __init__(self) -> None:
        self.spent = 0

    @property
    def is_exhausted(self) -> bool:
        return self.spent > MAX_STATEMENTS

    def spend(self) -> None:
        self.spent += 1
        if self.is_exhausted:
            raise CompileError(
                f"compiling this traces over {MAX_STATEMENTS:,} statements. Loop over arrays, "
                "and not over long tuples or nested containers."
            )


class Slot:
    """A place in the state. Where paths meet, so do the values that they left in it."""

    __slots__ = ("name",)

    def __init__(self, name: str = "") -> None:
        self.name = name  # as the user would write it


class Unreachable(Exception):
    """The path ends here: the program has raised."""


class Trace(Composer):
    call: Callable[[Abstract, Sequence[Abstract]], Abstract]
    """Calls a function of the user's. The interpreter provides it."""

    def __init__(
        self, assumptions: Assumptions, strict: bool = False, budget: Budget | None = None
    ) -> None:
        super().__init__(assumptions)
        self.strict = strict
        self.budget = budget  # there is one only if Python can stand in for compiled code
        self.exceptions: Exceptions = {}
        self.settings: set[Slot] = set()  # of the caller's, and fit to tell a loop to stop
        self.dialect: Any = None  # what the NumPy front end keeps
        self.regions = [self.region]  # those that are open, from the outermost
        self.state: dict[Slot, Abstract] = {}
        self.initial: dict[Slot, Abstract] = {}  # what the call brings, as far as it has been read
        self.touched: dict[Slot, None] = {}
        self.requirements: dict[Node, tuple[FailureKind, str]] = {}  # those with no numbers
        self.token = self.hold(NewToken())

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        self.regions.append(region)
        try:
            with super().inside(region):
                yield
        finally:
            self.regions.pop()

    def load(self, slot: Slot) -> Abstract:
        self.touched[slot] = None
        return self.state[slot] if slot in self.state else self.initial[slot]

    def store(self, slot: Slot, value: Abstract) -> None:
        self.touched[slot] = None
        self.state[slot] = value

    def effect(self, op: Control, *inputs: Term) -> list[Term]:
        """Emits an op that takes and gives a token. Gives its other outputs."""
        self.token, *outputs = self.control(op, self.token, *inputs)
        return outputs

    def refuse(self, kind: FailureKind, template: str, *numbers: Size | Term) -> NoReturn:
        """Makes the program raise. `template` is formatted with at most two integers."""
        self.effect(Raise(kind, template), *map(self._number, numbers))
        raise Unreachable

    def require(self, holds: Term, kind: FailureKind, template: str, *numbers: Size | Term) -> None:
        """Makes the program raise unless a flag is true."""
        if (known := constant_of(holds.value)) is not None and known:
            return
        if (key := ("required", holds.value)) in self.region.memo:
            return
        self.region.memo[key] = None
        inputs = [self.token.value, *(self._number(number).value for number in numbers)]
        failing, passing = (tuple(Value(x.any_type) for x in inputs) for _ in range(2))
        raising = Node(Raise(kind, template), failing, TOKEN, self.origin)
        op = If((Graph(failing, (raising,), raising.outputs), Graph(passing, (), passing[:1])))
        node = Node(op, (holds.value, *inputs), TOKEN, self.origin)
        self.token = Term(self, self.keep(node))
        if not numbers:
            self.requirements[node] = kind, template

    def integer(self, size: Size) -> Term:
        """A Python int as an int64 scalar."""
        if not isinstance(size, Expr):
            if not SMALLEST <= size <= LARGEST:
                raise OverflowError(f"{size} does not fit in the 64 bits of a compiled int")
            return self.constant(size, DType.INT64)
        if (key := ("term", size)) not in self.region.memo:
            self.equate(size, self.sizes([size], ()))
        return cast(Term, self.region.memo[key])

    def size(self, term: Term, low: Bound = SMALLEST, high: Bound = LARGEST) -> Size:
        """An integer scalar as a Python int. The caller knows that it is within the bounds."""
        if (known := constant_of(term.value)) is not None:
            return int(known)
        if isinstance(op := term.value.op, SizeValues):
            return op.values[0]
        if (key := ("size", term.value)) not in self.region.memo:
            if term.dtype is not DType.INT64:
                bits = 1 if term.dtype is DType.BOOL else 8 * term.dtype.bytes
                least = -(1 << bits - 1) if term.dtype.is_signed else 0 if bits < 64 else low
                low, high = max(low, least), min(high, (1 << bits - term.dtype.is_signed) - 1)
            self.region.memo[key] = self.bounded(term.cast(DType.INT64), low, high)
        return cast(Size, self.region.memo[key])

    def bounded(self, term: Term, low: Bound, high: Bound) -> Expr:
        """A new symbol for an int64 scalar, even if that has one already."""
        low, high = max(low, SMALLEST), min(high, LARGEST)
        self.control(BindSize(symbol := fresh_symbol(low, max(low, high))), term)
        self.equate(size := of_atom(symbol), term)
        return size

    def equate(self, size: Expr, term: Term) -> None:
        """Notes that an int64 scalar has the value `size`."""
        self.region.memo["term", size] = term
        self.region.memo["size", term.value] = size

    def fixed(self, size: Size) -> int:
        """Specialises on a Python int. Raises `Undecidable` if it depends on the data."""
        return self.assumptions.fix(size) if isinstance(size, Expr) else size

    def _number(self, number: Size | Term) -> Term:
        return number.cast(DType.INT64) if isinstance(number, Term) else self.integer(number)
