"""Faults: the exceptions that a traced program may raise at run time."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, NoReturn, Protocol, TypeAlias

from plait.frontends.traced.values import Abstract
from plait.ir.graph import Origin
from plait.ir.sizes import Size
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import HostCall
from plait.records import dataclass
from plait.runtime.failures import plain_parts, raising
from plait.runtime.plan import FailureKind

TOO_LARGE = "an int does not fit in 64 bits. Use floats, or NumPy's integers to wrap around."
NOT_REAL = "a negative float to a fractional power is not real. Make it complex first."
NAN_KEY = "a key is NaN, which only its identity tells from others"
NAN_ITEM = "two items are NaN, and only their identity tells whether they match"
NAN_ORDER = (
    "a NaN is being ordered, and where it goes depends on its identity or on CPython's algorithm. "
    "Leave it out first, or use `np.sort`."
)
CHANGED_KEYS = "the keys of a dict change in a loop over it"
SHRUNK_LIST = "a list shrinks in a loop over its reverse"
FULL_POOL = "nested lists have taken too much memory, which compiled code does not free"
EMPTY_MASK = "an empty mask does not fit this array, as NumPy allows"
NEED_REPLAY = (NAN_KEY, NAN_ITEM, CHANGED_KEYS, SHRUNK_LIST, FULL_POOL)
"""A function in which one of these may follow an effect is not compiled."""
AVOIDABLE = (NOT_REAL, EMPTY_MASK)
"""Where one of these may follow an effect, its line is traced again as code without it."""
LIMITS = (TOO_LARGE, NAN_ORDER, *AVOIDABLE, *NEED_REPLAY)
"""Python raises nothing where compiled code fails with one of these."""


class Cause(Enum):
    """What it takes to reproduce Python's own message for a fault."""

    WORDED = auto()  # the message is the one that Python gives
    SIZES = auto()  # the operation under way would raise for any operands of these types and sizes
    VALUES = auto()  # its message tells of more than those, so it needs the very operands


class PendingOperation(NamedTuple):
    """The call that is being traced. An operator is a function of the module `operator`."""

    function: Abstract
    args: Sequence[Abstract]
    kwargs: Mapping[str, Abstract]


@dataclass(frozen=True, eq=False)
class Fault:
    """An exception to raise at run time. `template` is formatted with at most two integers."""

    kind: FailureKind
    template: str
    numbers: tuple[Size | Tracer, ...] = ()
    cause: Cause = Cause.WORDED
    exception: Abstract = None
    """Where it is more than a message: the exception, or what makes it of the numbers."""
    hides_context: bool = False  # as `raise ... from` does

    @staticmethod
    def of(error: Exception, cause: Cause = Cause.WORDED) -> "Fault":
        """For an error that is known at compile time."""
        template = str(error).replace("{", "{{").replace("}", "}}")
        is_text = error.args == (str(error),) and not vars(error)
        exception = None if is_text else error.with_traceback(None)
        return Fault(*raising(type(error), template), (), cause, exception)

    @staticmethod
    def like(function: Callable[..., Any], *samples: object) -> "Fault":
        """The fault that `function(*samples)` raises in this version of Python."""
        try:
            function(*samples)
        except Exception as error:
            return Fault.of(error)
        raise AssertionError(f"{function} takes {samples}")

    @property
    def is_limit(self) -> bool:
        return self.template in LIMITS

    @property
    def type(self) -> type[BaseException]:
        return plain_parts(self.kind, self.template)[0]


class Handled(NamedTuple):
    """The exception that a handler is handling: the `__context__` of any that is raised there."""

    fault: Fault
    origin: Origin
    operation: PendingOperation | None
    outer: "Handling"


Handling: TypeAlias = Handled | Hashable
"""None outside of handlers. One that serves many checks at once gives its place in the source."""


class Unwinder(Protocol):
    """Routes a path that raises to its handler, or out of the call. The interpreter provides it."""

    catches: bool

    def needs_state(self) -> bool:
        """Whether any error here would have to take the present path's state along."""

    def diverts(self, fault: Fault) -> bool:
        """Whether raising it here takes more than to fail the call with two numbers."""

    def noted(self, fault: Fault) -> str:
        """The message template for a fault that is not diverted."""

    def divert(self, fault: Fault) -> NoReturn: ...

    def divert_unless(self, holds: Tracer, fault: Fault) -> None: ...

    def call_host(self, op: HostCall, inputs: Sequence[Tracer]) -> list[Tracer]: ...
