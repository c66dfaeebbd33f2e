"""Failure exits: a call that fails leaves the same exception and object state as in CPython.

Changes are applied from the plan's outputs, and a plan that fails has none. Python replays a call
with no effects. Any other is traced a second time if it must, and each check that follows a change
then takes the state along in its failing arm:

    self.count += 1             count = count + 1
    x[i] = 0             =>     if i >= n: raise_with(i, n, count)
                                x[i] = 0

That arm never comes back, so the loops around it are as fast as with a plain check.
"""

import copy
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, cast

import numpy as np

from plait.frontends.calls.guards import Restart
from plait.frontends.calls.results import Built, FixedObject, Output, PassedObject, Result
from plait.frontends.python.branching import guard
from plait.frontends.python.context import Context
from plait.frontends.python.messages import from_words
from plait.frontends.python.objects import Raised
from plait.frontends.python.returning import Returner
from plait.frontends.python.stand_ins import NoStandIn, StandIns, done_again, is_told_by_values
from plait.frontends.traced.faults import Cause, Fault, Handled
from plait.frontends.traced.trace import Trace, Unreachable
from plait.ir.compound import ANY, FLAG
from plait.ir.graph import Value
from plait.ir.sizes import Size, evaluate, symbols_of
from plait.ir.types import TensorType
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import HostCall, RaiseWith
from plait.records import dataclass
from plait.runtime.failures import SITE, described, unlocated
from plait.runtime.plan import Failure, FailureKind

_WORDS = (Output(0, int), Output(1, int))
_of_hosts = threading.local()  # host calls run on the caller's thread


@dataclass(frozen=True)
class Exit:
    """How to finish a call that has failed at one site. `result` builds the exception."""

    result: Result
    values: Sequence[Value] | None  # what a `RaiseWith` carries; otherwise there are two numbers
    is_statement: bool = False  # whether the program's own `raise` leads to it


class _NeedsValues(Exception):
    """The exception cannot be built from the arguments and the failure's two numbers."""


class Exits:
    """The outermost unwinder, for errors that no handler catches.

    If it `spills`, failures carry the values that they need. If not, it only finds out whether any
    would have to.
    """

    catches = False

    def __init__(self, context: Context, spills: bool) -> None:
        self.by_template: dict[str, Exit] = {}
        self.needs_spills = False
        self._context, self._trace, self._spills = context, context.trace, spills

    def needs_state(self) -> bool:
        return self._context.captures.has_changes() or bool(self._trace.handled)

    def diverts(self, fault: Fault) -> bool:
        if not (self._context.captures.has_changes() or self._is_chained(fault)):
            if _is_worded(self._trace, fault):
                return False
            try:
                self._exception(fault, None)
                return False
            except _NeedsValues:
                pass
        self.needs_spills = True
        return self._spills

    def noted(self, fault: Fault) -> str:
        if _is_worded(self._trace, fault) or self._is_chained(fault):
            return fault.template
        try:
            result = self._exception(fault, None)
        except _NeedsValues:
            return fault.template
        is_statement = isinstance(fault.exception, Raised) and self._context.is_in_program
        return self._add(fault, Exit(result, None, is_statement))

    def divert(self, fault: Fault) -> NoReturn:
        returner = Returner(self._context)
        self._raise(fault, returner, self._exception(fault, returner))

    def divert_unless(self, holds: Tracer, fault: Fault) -> None:
        guard(self._trace, holds, partial(self.divert, fault))

    def call_host(self, op: HostCall, inputs: Sequence[Tracer]) -> list[Tracer]:
        """A call that follows a change, or is in a handler, gives a flag in place of raising."""
        trace, needs_spills = self._trace, self.needs_state()
        self.needs_spills |= needs_spills
        if not (needs_spills and self._spills):
            return trace.in_order(op, *inputs)
        lengths = [0 if size == ANY else size for type in op.results for size in type.shape]
        function = partial(_catching, op.function, op.results)
        op = replace(op, function=function, results=(*op.results, FLAG))
        *outputs, returned = trace.in_order(op, trace.sizes(lengths, (len(lengths),)), *inputs)
        fault = Fault(FailureKind.VALUE, "a call into Python has raised")
        error = Built(_caught, ())
        guard(trace, returned, lambda: self._raise(fault, Returner(self._context), error))
        return outputs

    def _raise(self, fault: Fault, returner: Returner, exception: Result) -> NoReturn:
        trace, result = self._trace, returner.with_changes(self._chain(fault, returner, exception))
        template = self._add(fault, Exit(result, values := list(returner.outputs)))
        trace.in_order(RaiseWith(fault.kind, template), *(Tracer(trace, x) for x in values))
        raise Unreachable

    def _is_chained(self, fault: Fault) -> bool:
        return bool(self._trace.handled or fault.hides_context) and not fault.is_limit

    def _chain(self, fault: Fault, returner: Returner, exception: Result) -> Result:
        """The exception, with the one that is being handled as its context."""
        if not self._is_chained(fault):
            return exception
        trace, context = self._trace, cast(Result, FixedObject(None))
        if isinstance(handled := trace.handled, Handled):
            here = trace.origin, trace.operation, trace.handled
            earlier, trace.origin, trace.operation, trace.handled = handled
            is_same = isinstance(fault.exception, Raised) and fault.exception is earlier.exception
            if is_same:
                exception = self._chain(earlier, returner, exception)
            else:
                context = self._chain(earlier, returner, self._exception(earlier, returner))
            trace.origin, trace.operation, trace.handled = here
        elif handled:
            self._context.forms.chaining.add(handled)
            raise Restart
        return Built(partial(_chained, fault.hides_context), (exception, context))

    def _add(self, fault: Fault, exit: Exit) -> str:
        template = fault.template
        if exit.values is not None:  # its numbers are among those
            template = template.replace("{{", "").replace("}}", "").replace("{", "(")
            template = template.replace("}", ")")
        self.by_template[template := f"{template}{SITE}{len(self.by_template)}"] = exit
        return template

    def _exception(self, fault: Fault, returner: Returner | None) -> Result:
        """With no returner, it is made of the failure's two numbers."""
        trace, error = self._trace, fault.exception
        if isinstance(error, Raised):
            if returner:
                return Built(partial(_made, error.head), tuple(map(returner.result, error.items)))
            if make := from_words(error, len(fault.numbers)):
                return Built(partial(_made, make), _WORDS)
            raise _NeedsValues
        if isinstance(error, Exception):
            result = Built(copy.copy, (FixedObject(error),))
        else:
            failure = Failure(fault.kind, trace.origin.text, fault.template)
            terms = map(trace.number, fault.numbers) if returner else ()
            words = tuple(returner.output(x, int) for x in terms) if returner else _WORDS
            make = error or partial(described if fault.is_limit else unlocated, failure)
            result = Built(make, words)
        if trace.operation and _needs_operands(trace, fault) and not fault.is_limit:
            if returner is None:
                raise _NeedsValues
            return done_again(trace.operation, returner.result, result)
        if fault.cause is Cause.SIZES and trace.operation:
            size: Callable[[Size], Result] = partial(self._size, fault)
            size = returner.result if returner else size
            if issubclass(fault.type, TypeError | AttributeError):
                size = _any_size
            try:
                return done_again(trace.operation, StandIns(trace, size, fault).of, result)
            except NoStandIn:
                pass
        return result

    def _size(self, fault: Fault, size: Size) -> Result:
        """From one of the failure's numbers, or from the arguments."""
        if isinstance(size, int):
            return FixedObject(size)
        for number, word in zip(fault.numbers, _WORDS, strict=False):
            if not isinstance(number, Tracer) and number == size:
                return word
        names = [symbol.name for symbol in symbols_of(size)]
        sources = list(map(self._context.captures.boundary.source_of, names))
        parts = [Built(source[1], (PassedObject(source[0]),)) for source in sources if source]
        if len(parts) < len(names):
            raise _NeedsValues
        return Built(partial(_evaluated, size, names), tuple(parts))


def _is_worded(trace: Trace, fault: Fault) -> bool:
    """Whether the failure's own message is all of the exception."""
    is_plain = fault.cause is Cause.WORDED and fault.exception is None
    return is_plain and not _needs_operands(trace, fault)


def _needs_operands(trace: Trace, fault: Fault) -> bool:
    is_told = trace.operation is not None and is_told_by_values(trace.operation)
    return is_told or fault.cause is Cause.VALUES


def _any_size(size: Size) -> Result:
    return FixedObject(size if isinstance(size, int) else 2)


# What follows runs with the call.


def _catching(
    function: Callable[..., Sequence[Any]], types: Sequence[TensorType], lengths: Any, *args: Any
) -> list[Any]:
    try:
        return [*function(*args), np.array(True)]
    except BaseException as error:
        _of_hosts.error = error
    remaining = iter(lengths.tolist())
    blanks = (np.zeros([next(remaining) for _ in x.shape], x.dtype.numpy) for x in types)
    return [*blanks, np.array(False)]


def _caught() -> object:
    return vars(_of_hosts).pop("error")


def _chained(hides: bool, error: BaseException, context: BaseException | None) -> BaseException:
    """The context goes after any that the error has, and before the one that the caller handles."""
    error.__suppress_context__ |= hides
    if context is not None:
        last, outer = error, sys.exc_info()[1]
        while last.__context__ is not None and last.__context__ is not outer:
            last = last.__context__
        last.__context__, context.__context__ = context, context.__context__ or outer
    return error


def _made(make: Callable[..., BaseException], *args: object) -> BaseException:
    """What its constructor raises takes its place."""
    try:
        return make(*args)
    except Exception as error:
        return error


def _evaluated(size: Size, names: Sequence[str], *values: int) -> int:
    return evaluate(size, dict(zip(names, values, strict=True)))
