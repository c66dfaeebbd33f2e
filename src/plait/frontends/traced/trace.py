"""The trace: the graph under construction, and the abstract state of the current path."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, cast

from plait.errors import CompileError
from plait.frontends.traced.faults import (
    TOO_LARGE,
    Cause,
    Fault,
    Handling,
    PendingOperation,
    Unwinder,
)
from plait.frontends.traced.identities import FloatIdentities
from plait.frontends.traced.values import Abstract
from plait.ir.assumptions import Assumptions
from plait.ir.compound import TOKEN, fresh_symbol
from plait.ir.graph import Control, Graph, Node, Origin, Value
from plait.ir.nesting import Region
from plait.ir.sizes import LARGEST, Bound, Expr, Size, of_atom
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.control import If
from plait.ops.effects import HostCall, NewToken, Raise
from plait.ops.sizing import BindSize, RequireSize
from plait.ops.sources import SizeValues, constant_of
from plait.runtime.plan import FailureKind

SMALLEST = -LARGEST - 1
MAX_STATEMENTS = 8_000
RUNS_ONCE = "runs once"
"""In the memo of the regions that no loop or function of the module encloses."""


class Budget:
    """A limit on the statements that all traces of one call may interpret."""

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
    """A mutable location in the abstract state, such as a variable. A join merges its values."""

    __slots__ = ("name",)

    def __init__(self, name: str = "") -> None:
        self.name = name  # as the user would write it


class Unreachable(Exception):
    """The path ends here: the program has raised."""


class Trace(TracingBuilder):
    """A tracing builder with an abstract state, an effect token and run-time checks."""

    call: Callable[[Abstract, Sequence[Abstract]], Abstract]
    """Calls a function of the user's. The interpreter provides it."""
    assume_not_negative: Callable[[Tracer], bool]
    """Whether a float is never negative, if need be by a guard. The interpreter provides it."""

    def __init__(
        self, assumptions: Assumptions, strict: bool = False, budget: Budget | None = None
    ) -> None:
        super().__init__(assumptions)
        self.strict = strict
        self.budget = budget  # there is one only if Python can stand in for compiled code
        self.unwinder: Unwinder | None = None
        self.operation: PendingOperation | None = None  # the innermost one that is under way
        self.handled: Handling = None
        self.chained_raise: Origin | None = None  # where only a replay can chain exceptions
        self.own_region = self.region  # the innermost that the interpreter opened, not a composite
        self.after_effects: Collection[str] = ()  # origins from which no call can be replayed
        self.thrown = Slot()  # None, or the error that is on its way to a handler
        self.guards: list[Any] = []  # the branches whose passing arm is still being traced
        self.written: dict[Slot, None] = {}  # the caller's slots that some path assigns to
        self.settings: set[Slot] = set()  # of the caller's, and fit to tell a loop to stop
        self.dialect: Any = None  # what the NumPy front end keeps
        self.regions = [self.region]  # those that are open, from the outermost
        self.state: dict[Slot, Abstract] = {}
        self.initial: dict[Slot, Abstract] = {}  # what the call brings, as far as it has been read
        self.initial[self.thrown] = None
        self.touched: dict[Slot, None] = {}
        self.requirements: dict[Node, Fault] = {}  # those with no numbers
        self.identities = FloatIdentities()
        self.region.memo[RUNS_ONCE] = True
        self.token = self.hold(NewToken())

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        outer = self.regions
        self.reopen([*outer, region])
        try:
            yield
        finally:
            self.reopen(outer)

    def reopen(self, regions: list[Region]) -> None:
        """Makes these the regions that are open."""
        self.regions, self.region, self._nodes = regions, regions[-1], regions[-1].nodes

    @property
    def is_catching(self) -> bool:
        """Whether this is within a `try` or a `with`."""
        return self.unwinder is not None and self.unwinder.catches

    @property
    def is_context_free(self) -> bool:
        """Whether a call is traced here as it would be anywhere, so that one body can serve all."""
        return not (self.open_gradients or (self.unwinder and self.unwinder.needs_state()))

    def load(self, slot: Slot) -> Abstract:
        self.touched[slot] = None
        return self.state[slot] if slot in self.state else self.initial[slot]

    def store(self, slot: Slot, value: Abstract) -> None:
        self.touched[slot] = None
        self.state[slot] = value

    def effect(self, op: Control, *inputs: Tracer) -> list[Tracer]:
        """Emits an op that takes and gives a token. Gives its other outputs."""
        if self.unwinder and isinstance(op, HostCall):
            return self.unwinder.call_host(op, inputs)
        return self.in_order(op, *inputs)

    def in_order(self, op: Control, *inputs: Tracer) -> list[Tracer]:
        """As `effect`, but bypasses the unwinder, which itself uses this."""
        self.token, *outputs = self.control(op, self.token, *inputs)
        return outputs

    def refuse(self, kind: FailureKind, template: str, *numbers: Size | Tracer) -> NoReturn:
        """Makes the program raise. `template` is Python's message, with at most two integers."""
        self.fail(Fault(kind, template, numbers))

    def require(
        self, holds: Tracer, kind: FailureKind, template: str, *numbers: Size | Tracer
    ) -> None:
        """Makes the program raise unless a flag is true."""
        self.fail_unless(holds, Fault(kind, template, numbers))

    def fail(self, fault: Fault) -> NoReturn:
        if self.unwinder and self.unwinder.diverts(fault):
            self.unwinder.divert(fault)
        self.effect(Raise(fault.kind, self._template(fault)), *map(self.number, fault.numbers))
        raise Unreachable

    def fail_unless(self, holds: Tracer, fault: Fault) -> bool:
        """Raises at run time unless `holds`. Returns whether it emitted a plain check.

        That check is then the node of `token`.
        """
        if (known := constant_of(holds.value)) is not None and known:
            return False
        if (key := ("required", holds.value)) in self.region.memo:
            return False
        is_diverted = self._diverted(lambda: holds, fault)
        if not is_diverted:
            self.emit_check(holds, replace(fault, template=self._template(fault)))
        self.region.memo[key] = None
        return not is_diverted

    def emit_check(self, holds: Tracer, fault: Fault) -> None:
        inputs = [self.token.value, *(self.number(number).value for number in fault.numbers)]
        failing, passing = (tuple(Value(x.any_type) for x in inputs) for _ in range(2))
        raising = Node(Raise(fault.kind, fault.template), failing, TOKEN, self.origin)
        op = If((Graph(failing, (raising,), raising.outputs), Graph(passing, (), passing[:1])))
        node = Node(op, (holds.value, *inputs), TOKEN, self.origin)
        self.token = Tracer(self, self.keep(node))
        if not fault.numbers:
            self.requirements[node] = fault

    def check(self, size: Size, template: str, numbers: tuple[Size, Size]) -> None:
        if self.unwinder:
            self.fail_if_negative(size, Fault(FailureKind.VALUE, template, numbers, Cause.SIZES))
        else:
            super().check(size, template, numbers)

    def fail_if_negative(self, margin: Size, fault: Fault) -> None:
        """Raises at run time if `margin` is negative. The fault's numbers must be two sizes."""
        is_diverted = self._diverted(lambda: self.sizes([margin], ()) >= 0, fault)
        template = fault.template if is_diverted else self._template(fault)
        # Passes rely on this op, so it stays even where it can no longer fail.
        op = RequireSize(margin, template, cast(tuple[Size, Size], fault.numbers), fault.kind)
        if self.region is self.own_region or not self.unwinder:
            self.effect(op)
        else:
            self.control(op)

    def _diverted(self, holds: Callable[[], Tracer], fault: Fault) -> bool:
        if not (self.unwinder and self.unwinder.diverts(fault)):
            return False
        self.unwinder.divert_unless(holds(), fault)
        return True

    def _template(self, fault: Fault) -> str:
        return self.unwinder.noted(fault) if self.unwinder else fault.template

    def integer(self, size: Size) -> Tracer:
        """A Python int as an int64 scalar."""
        if not isinstance(size, Expr):
            if not SMALLEST <= size <= LARGEST:
                raise OverflowError(TOO_LARGE)
            return self.constant(size, DType.INT64)
        if (key := ("term", size)) not in self.region.memo:
            self.equate(size, self.sizes([size], ()))
        return cast(Tracer, self.region.memo[key])

    def size(self, term: Tracer, low: Bound = SMALLEST, high: Bound = LARGEST) -> Size:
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

    def bounded(self, term: Tracer, low: Bound, high: Bound) -> Expr:
        """A new symbol for an int64 scalar, even if that has one already."""
        low, high = max(low, SMALLEST), min(high, LARGEST)
        self.control(BindSize(symbol := fresh_symbol(low, max(low, high))), term)
        self.equate(size := of_atom(symbol), term)
        return size

    def equate(self, size: Expr, term: Tracer) -> None:
        """Notes that an int64 scalar has the value `size`."""
        self.region.memo["term", size] = term
        self.region.memo["size", term.value] = size

    def fixed(self, size: Size) -> int:
        """Specialises on a Python int. Raises `Undecidable` if it depends on the data."""
        return self.assumptions.fix(size) if isinstance(size, Expr) else size

    def number(self, number: Size | Tracer) -> Tracer:
        return number.cast(DType.INT64) if isinstance(number, Tracer) else self.integer(number)
