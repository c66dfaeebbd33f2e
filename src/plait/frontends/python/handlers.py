"""Exception handling: lowers an error within a `try` or a `with` to a branch.

A check knows the class of its error, so the clause that takes it is chosen while tracing. The check
becomes a branch: one arm sets `Trace.thrown`, and the other holds the rest of the block.

    try:                            if n != 0: y = x / n; thrown = None
        y = x / n            =>     else: thrown = clause 0
    except ZeroDivisionError:       if thrown is clause 0: y = 0.0
        y = 0.0

A clause that needs the exception itself, such as a `finally`, is traced in the failing arm.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

from plait.errors import CompileError
from plait.frontends.python.branching import Thrown, attempt, branch, guard
from plait.frontends.python.context import Frame
from plait.frontends.python.objects import Caught, TaggedUnion
from plait.frontends.traced.faults import Fault, Handled
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import HostCall
from plait.records import dataclass


@dataclass(frozen=True)
class Clause:
    """A handler for some exception classes.

    `at_fault` is traced where the error arises. It raises again, or gives the items of a `Caught`.
    """

    classes: tuple[type, ...]
    at_fault: Callable[[Fault, Callable[[], NoReturn]], tuple[Abstract, ...]]
    land: Callable[..., None]  # runs after the block, with those items


class Catcher:
    """The unwinder of one block. Its clauses set the frame's status themselves."""

    catches = True

    def __init__(self, trace: Trace, clauses: Sequence[Clause], frame: Frame) -> None:
        self._trace, self._clauses, self._outer = trace, clauses, trace.unwinder
        self.kept = {*trace.state, *frame.scope.values(), frame.result, trace.thrown}
        self.kept.remove(frame.status)

    def run(self, block: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Traces the block, and then the clause that has caught its error, or else `otherwise`."""
        trace = self._trace
        trace.unwinder = self
        try:
            attempt(trace, block)
        finally:
            trace.unwinder = self._outer

        def land(thrown: Caught | None) -> None:
            if thrown and thrown.head[0] is not self:
                trace.store(trace.thrown, thrown)
                raise Thrown
            trace.store(trace.thrown, None)
            if thrown:
                self._clauses[thrown.head[1]].land(*thrown.items)
            else:
                otherwise()

        if isinstance(thrown := trace.state.get(trace.thrown), TaggedUnion):
            branch(trace, thrown.tag, [partial(land, x) for x in thrown.options])
        else:
            land(thrown)

    def needs_state(self) -> bool:
        return True

    def diverts(self, fault: Fault) -> bool:
        return self._clause(fault) is not None or bool(self._outer and self._outer.diverts(fault))

    def noted(self, fault: Fault) -> str:
        return self._outer.noted(fault) if self._outer else fault.template

    def divert(self, fault: Fault) -> NoReturn:
        trace, inner = self._trace, self._trace.unwinder
        if (number := self._clause(fault)) is None:
            assert self._outer
            self._outer.divert(fault)
        handled = Handled(fault, trace.origin, trace.operation, trace.handled)

        def raise_again() -> NoReturn:
            _, trace.origin, trace.operation, trace.handled = handled
            trace.fail(fault)

        def handle() -> NoReturn:
            trace.handled = handled
            items = self._clauses[number].at_fault(fault, raise_again)
            trace.store(trace.thrown, Caught((self, number), items))
            raise Thrown

        trace.unwinder = self._outer
        try:
            attempt(trace, handle)  # the clause's own errors are not for this block
        finally:
            trace.unwinder = inner
        raise Thrown

    def divert_unless(self, holds: Tracer, fault: Fault) -> None:
        guard(self._trace, holds, lambda: self.divert(fault))

    def call_host(self, op: HostCall, inputs: Sequence[Tracer]) -> list[Tracer]:
        raise CompileError("cannot compile a call that runs in Python within a `try` or a `with`")

    def _clause(self, fault: Fault) -> int | None:
        """Python would not have raised at a limit of compiled code, so nothing catches that."""
        found = (n for n, x in enumerate(self._clauses) if issubclass(fault.type, x.classes))
        return None if fault.is_limit else next(found, None)
