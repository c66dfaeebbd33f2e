"""Formatted strings with run-time values, for `raise`, `assert` and `print`."""

import re
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn

import numpy as np

from plait.errors import CompileError
from plait.frontends.python.objects import (
    Compound,
    Raised,
    TaggedUnion,
    Text,
    Untold,
    is_static,
    type_of,
)
from plait.frontends.python.promotion import blended
from plait.frontends.traced.faults import Cause, Fault
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, Scalar
from plait.ir.sizes import Expr
from plait.ir.types import DType
from plait.ops.composites.tracer import Tracer
from plait.records import dataclass
from plait.runtime.failures import plain_parts, raising

_MAX_NUMBERS = 2
_NUMBER = Compound("a number", ())
_HOLE = re.compile("\0([^\0]*)\0")


def rendered(value: Abstract, fill: Callable[[Abstract], Any]) -> Any:
    """The plain value, with whatever `fill` gives for each piece that is not known."""
    if is_static(value):
        return value
    if isinstance(value, Text):
        method, template = value.head
        return method(template, *(rendered(item, fill) for item in value.items))
    return tuple(rendered(x, fill) for x in value) if isinstance(value, tuple) else fill(value)


def unknowns(value: Abstract) -> Sequence[Abstract]:
    """What `rendered` asks for, in its order."""
    if is_static(value):
        return []
    if isinstance(value, Text | tuple):
        items = value.items if isinstance(value, Text) else value
        return [unknown for item in items for unknown in unknowns(item)]
    return [value]


class _Hole:
    """Formats as a marked field of a template, or as "?" if an error cannot carry the value."""

    def __init__(self, position: int | None = None, is_float: bool = False) -> None:
        self._position, self._prefix = position, "~" if is_float else ""

    def __format__(self, spec: str) -> str:
        if self._position is None:
            return "?"
        format(0.0 if self._prefix else 0, spec)  # raises now if it ever would
        return f"\0{self._position}:{self._prefix}{spec}\0"

    def __repr__(self) -> str:
        return format(self)


def raise_error(trace: Trace, error: Abstract, hides_context: bool = False) -> NoReturn:
    if isinstance(error, type) and issubclass(error, BaseException):
        error = Raised(error, ())
    if not isinstance(error, Raised):
        raise CompileError(f"cannot raise a {type_of(error).__name__} that was not made here")
    arguments_of(error)
    numbers: list[Tracer] = []

    def hole(value: Abstract) -> _Hole:
        value = blended(trace, value) if isinstance(value, TaggedUnion) and value.blend else value
        if len(numbers) == _MAX_NUMBERS or not isinstance(value, Expr | Scalar):
            return _Hole()
        term = trace.integer(value) if isinstance(value, Expr) else value.term
        is_float = term.dtype.is_float
        numbers.append(term.cast(DType.FLOAT64).bitcast(DType.INT64) if is_float else term)
        return _Hole(len(numbers) - 1, is_float)

    message = error.items[0] if len(error.items) == 1 else error.items or error.head.__name__
    try:
        text = str(rendered(message, hole))
    except TypeError:  # `%d` takes only a number
        text = message.head[1] if isinstance(message, Text) else error.head.__name__
    pieces = _HOLE.split(text)
    fields = {str(n) for n in range(len(numbers))}
    template = "".join(
        f"{{{piece}}}"
        if n % 2 and piece[:1] in fields and piece[1:2] == ":" and "{" not in piece
        else piece.replace("{", "{{").replace("}", "}}")
        for n, piece in enumerate(pieces)
    )
    kind, template = raising(error.head, template)
    trace.fail(Fault(kind, template, tuple(numbers), Cause.WORDED, error, hides_context))


def exception_of(trace: Trace | None, fault: Fault) -> Raised:
    """What a handler sees of an error."""
    kind, error = fault.type, fault.exception
    makers = (getattr(kind, name) for name in ("__new__", "__init__"))
    if isinstance(error, Raised) and any(isinstance(x, FunctionType) for x in makers):
        raise CompileError(f"cannot compile catching a {kind.__name__}, which has a constructor")
    if isinstance(error, Raised):
        return error
    if fault.cause is Cause.SIZES and issubclass(kind, TypeError | AttributeError):
        # It may be a use that no rule has foreseen, and a handler would hide that.
        raise CompileError(f"cannot compile catching this {kind.__name__}")
    if trace is None or fault.cause is not Cause.WORDED or callable(error):
        return Untold(kind, ())
    if error is not None:
        return Raised(kind, error.args)
    numbers = tuple(trace.size(x) if isinstance(x, Tracer) else x for x in fault.numbers)
    _, template = plain_parts(fault.kind, fault.template)
    return Raised(kind, (Text((str.format, template), numbers) if numbers else template.format(),))


def arguments_of(error: Raised) -> tuple[Abstract, ...]:
    if isinstance(error, Untold):
        raise CompileError(f"cannot compile the message of this {error.head.__name__}")
    return error.items


def as_text(value: Abstract) -> Abstract:
    """An exception as `str` shows it. Anything else as it is."""
    if not isinstance(value, Raised) or value.head.__str__ is not BaseException.__str__:
        return value
    items = arguments_of(value)
    return Text((str.format, "{}"), (items[0] if len(items) == 1 else items or "",))


def from_words(error: Raised, count: int) -> Callable[..., BaseException] | None:
    """A constructor of the exception from its failure's `count` numbers, if those suffice."""
    holes = unknowns(error.items)
    types = [type_of(x) for x in holes if isinstance(x, Expr | Scalar)]
    is_whole = len(types) == len(holes) == count and all(np.dtype(x).kind in "bif" for x in types)
    return _Maker(error.head, _frozen(error.items), types) if is_whole else None


def _frozen(value: Abstract) -> Abstract:
    """The value without its tracers, which would keep the whole trace alive."""
    if is_static(value):
        return value
    if isinstance(value, Text):
        return Text(value.head, _frozen(value.items))
    return tuple(map(_frozen, value)) if isinstance(value, tuple) else _NUMBER


@dataclass(frozen=True, eq=False)
class _Maker:
    kind: type[BaseException]
    args: tuple[Abstract, ...]
    types: Sequence[type]

    def __call__(self, *words: int) -> BaseException:
        numbers = (
            kind(np.int64(word).view(np.float64) if np.dtype(kind).kind == "f" else word)
            for kind, word in zip(self.types, words, strict=False)
        )
        return self.kind(*rendered(self.args, lambda _: next(numbers)))
