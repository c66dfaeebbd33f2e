"""The statements that may catch an error: `try` and `with`."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from plait.errors import CompileError
from plait.frontends.python import operators
from plait.frontends.python.attributes import class_attribute
from plait.frontends.python.branching import choose
from plait.frontends.python.definitions import in_scope, is_errstate
from plait.frontends.python.handlers import Catcher, Clause
from plait.frontends.python.libraries import is_library
from plait.frontends.python.messages import exception_of
from plait.frontends.python.objects import Box, Compound, GuardedObject, Sentinel, type_name
from plait.frontends.traced.faults import Fault
from plait.frontends.traced.values import Abstract

if TYPE_CHECKING:
    from plait.frontends.python.statements import Statements

_Again = Callable[[], NoReturn]
_TRACEBACK = Compound("a traceback", ())


class TryStatement:
    """Traces one `try` or `with` statement, in the frame of `scope`."""

    def __init__(self, scope: Statements, node: ast.Try | ast.With) -> None:
        self._scope, self._node, self._trace = scope, node, scope.trace
        self._definition = scope.frame.code.definition
        self._live = self._definition.live_after[node]
        self._loops, self._pinned = list(scope.loops), scope.pinned

    def run(self) -> None:
        if isinstance(node := self._node, ast.With):
            self._with(node.items)
        elif node.finalbody:
            self._finally(node)
        else:
            self._except(node)

    def _catch(
        self, clauses: Sequence[Clause], block: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        scope, frame = self._scope, self._scope.frame
        if any(isinstance(x, ast.Yield | ast.YieldFrom) for x in in_scope([self._node])):
            raise CompileError("cannot compile a `yield` within a `try` or a `with`")

        def pinning() -> None:
            with scope.within(scope.loops, scope.pinned | self._definition.pinned[self._node]):
                block()

        Catcher(self._trace, clauses, frame).run(pinning, otherwise)

    # try

    def _except(self, node: ast.Try) -> None:
        scope = self._scope
        body = partial(scope.block, node.body, self._definition.live_after[node.body[-1]])
        otherwise = partial(scope.block, node.orelse, self._definition.live_after_clauses[node])
        self._catch([self._clause(node, x) for x in node.handlers], body, otherwise)

    def _clause(self, node: ast.Try, handler: ast.ExceptHandler) -> Clause:
        scope, trace, status = self._scope, self._trace, self._scope.frame.status
        live = self._definition.live_after_clauses[node]
        classes = self._classes(handler.type)
        raises_again = (isinstance(x, ast.Raise) and not x.exc for x in in_scope(handler.body))
        place = self._definition.name, handler.lineno, handler.col_offset
        if not (handler.name or any(raises_again) or place in scope.context.forms.chaining):

            def land() -> None:
                trace.store(status, Sentinel.NEXT)
                outer, trace.handled = trace.handled, place
                scope.block(handler.body, live)
                trace.handled = outer  # after an error, `attempt` does this

            return Clause(classes, _only_noted, land)

        def at_fault(fault: Fault, raise_again: _Again) -> tuple[Abstract]:
            error = exception_of(trace, fault)
            with scope.within(self._loops, self._pinned, (error, raise_again)):
                if handler.name:
                    scope.assign(ast.Name(handler.name), error)
                scope.block(handler.body, live)
                if handler.name and scope.slot(handler.name) in trace.state:
                    scope.assign(ast.Name(handler.name), Sentinel.UNBOUND)
            return (trace.load(status),)

        return Clause(classes, at_fault, partial(trace.store, status))

    def _classes(self, node: ast.expr | None) -> tuple[type, ...]:
        """Python evaluates this only after an error, so it must be a matter of names."""
        is_named = not node or not any(isinstance(x, ast.Call) for x in ast.walk(node))
        found = self._scope.evaluate(node) if node and is_named else BaseException
        classes = found if type(found) is tuple else (found,)
        if not (
            is_named and all(isinstance(x, type) and issubclass(x, BaseException) for x in classes)
        ):
            raise CompileError("cannot compile this `except`. Name the classes.")
        if any(
            x in (KeyboardInterrupt, MemoryError, RecursionError) or issubclass(x, Warning)
            for x in classes
        ):
            raise CompileError("compiled code cannot catch this error")
        return classes

    def _finally(self, node: ast.Try) -> None:
        scope = self._scope
        if _can_jump(node.finalbody):
            raise CompileError("cannot compile a jump out of `finally`")

        def clean_up() -> None:
            scope.block(node.finalbody, self._definition.live_after_clauses[node])

        def at_fault(fault: Fault, raise_again: _Again) -> NoReturn:
            with scope.within(self._loops, self._pinned, (None, raise_again)):
                clean_up()
            raise_again()

        live = self._definition.live_after_clauses[node]
        body = (
            partial(self._except, node) if node.handlers else partial(scope.block, node.body, live)
        )
        clause = Clause((BaseException,), at_fault, lambda: None)
        self._catch([clause], body, partial(self._on_every_path, clean_up))

    def _on_every_path(self, work: Callable[[], Abstract]) -> None:
        """Traces `work` even on the paths where a jump is under way."""
        trace, status = self._trace, self._scope.frame.status
        earlier = trace.load(status)
        trace.store(status, Sentinel.NEXT)
        work()
        trace.store(status, earlier)

    # with

    def _with(self, items: Sequence[ast.withitem]) -> None:
        scope, context, trace = self._scope, self._scope.context, self._trace
        if not items:
            return scope.block(self._node.body, self._live)
        item, body = items[0], partial(self._with, items[1:])
        call = item.context_expr if not item.optional_vars else None
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name | ast.Attribute):
            is_named = not any(isinstance(x, ast.Call) for x in ast.walk(call.func))
            maker = scope.evaluate(call.func) if is_named else None
            if maker is np.errstate and is_errstate(item) and self._only_silences(call):
                return body()
            if maker is contextlib.suppress:
                classes = self._classes(ast.Tuple(call.args, ast.Load()))
                clause = Clause(classes, _only_noted, self._go_on)
                return self._catch([clause], body, lambda: None)
        manager = scope.evaluate(item.context_expr)
        if not isinstance(manager, Box | GuardedObject) or is_library(manager.type):
            raise CompileError(
                f"cannot compile `with` on a {type_name(manager)}. Put it around the compiled call."
            )
        enter, leave = (class_attribute(context, manager, x) for x in ("__enter__", "__exit__"))
        value = context.call(enter)

        def block() -> None:
            if item.optional_vars:
                scope.assign(item.optional_vars, value)
            body()

        def at_fault(fault: Fault, raise_again: _Again) -> tuple[()]:
            answer = context.call(leave, fault.type, exception_of(trace, fault), _TRACEBACK)
            choose(trace, operators.truth(context, answer), lambda: None, raise_again)
            return ()

        clause = Clause((BaseException,), at_fault, self._go_on)
        return self._catch([clause], block, lambda: context.call(leave, None, None, None))

    def _only_silences(self, call: ast.Call) -> bool:
        """Compiled arithmetic never warns, so it has no use for `np.errstate`."""
        return all(self._scope.evaluate(x.value) in ("ignore", "warn") for x in call.keywords)

    def _go_on(self) -> None:
        self._trace.store(self._scope.frame.status, Sentinel.NEXT)


def _only_noted(fault: Fault, raise_again: _Again) -> tuple[()]:
    exception_of(None, fault)
    return ()


def _can_jump(block: Sequence[ast.stmt]) -> bool:
    loops = (x for x in in_scope(block) if isinstance(x, ast.For | ast.While))
    inner = {x for loop in loops for x in in_scope(loop.body) if not isinstance(x, ast.Return)}
    jumps = (x for x in in_scope(block) if isinstance(x, ast.Return | ast.Break | ast.Continue))
    return any(x not in inner for x in jumps)
