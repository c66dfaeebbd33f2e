"""The abstract interpreter of statements.

`break`, `continue` and `return` only set the frame's status, and later statements run where that is
still `NEXT`. A variable leaves the state once it is dead, so that no join has to carry it.
"""

import ast
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import NoReturn, TypeAlias

from plait.errors import CompileError
from plait.frontends.python import operators
from plait.frontends.python.arithmetic import as_value
from plait.frontends.python.attributes import get_attribute, set_attribute
from plait.frontends.python.branching import Truth, choose, goes_on, narrowed, proceed
from plait.frontends.python.context import Consumer, Context, Frame
from plait.frontends.python.definitions import Names, always_jumps, assigned
from plait.frontends.python.expressions import OPERATORS, Expressions
from plait.frontends.python.iteration import for_each
from plait.frontends.python.libraries import is_library_module
from plait.frontends.python.loop_facts import WhileFacts
from plait.frontends.python.looping import Loop, run_loop
from plait.frontends.python.messages import raise_error
from plait.frontends.python.objects import Box, Raised, Sentinel, TaggedUnion
from plait.frontends.python.patterns import matches
from plait.frontends.python.try_statements import TryStatement
from plait.frontends.traced.trace import Slot
from plait.frontends.traced.values import Abstract
from plait.ir.graph import Origin

_Handling: TypeAlias = tuple[Abstract, Callable[[], NoReturn]]
"""The exception that is being handled, and what raises it again."""

_NOTHING: Names = frozenset()
_REMEDIES: dict[type, str] = {
    ast.ClassDef: "a class statement. Define the class outside the function.",
}

_MAX_SHIFTS = 4
_SLIGHT_BUILTINS = ("abs", "len", "max", "min", "range")
_MAX_SHIFTED_STATEMENTS = 12


class Statements(Expressions):
    """Interprets the body of one function, in one frame."""

    def __init__(self, context: Context, frame: Frame) -> None:
        super().__init__(context, frame)
        self._definition = frame.code.definition
        self.loops: list[ast.stmt] = []
        self.pinned = _NOTHING  # the variables that a handler may read
        self._handling: _Handling | None = None
        own = (frame.scope[name] for name in self._definition.variables)
        self._mortal = [slot for slot in own if not isinstance(slot, Box)]

    def run(self) -> Abstract:
        """Runs the body, and gives what it returns."""
        trace, frame = self.trace, self.frame
        trace.store(frame.status, Sentinel.NEXT)
        self.locate(self._definition.node)
        self.block([*self._definition.body, ast.Return(None)], _NOTHING)
        self._keep(_NOTHING)
        del trace.state[frame.status]
        return trace.state.pop(frame.result)

    def locate(self, node: ast.stmt | ast.expr) -> None:
        if self.frame.code.owner and hasattr(node, "lineno"):
            self.trace.origin = origin = Origin(f"{self._definition.file}:{node.lineno}")
            self.context.lines[origin] = self._definition.lines[node.lineno - 1]

    @contextmanager
    def within(
        self, loops: list[ast.stmt], pinned: Names, handling: _Handling | None = None
    ) -> Iterator[None]:
        """A handler may be traced where its error arises, but belongs to the place of its `try`."""
        outer = self.loops, self.pinned, self._handling
        self.loops, self.pinned, self._handling = loops, pinned, handling or self._handling
        try:
            yield
        finally:
            self.loops, self.pinned, self._handling = outer

    def block(self, block: Sequence[ast.stmt], live: Names) -> None:
        """`live` is what may be read after it."""
        trace, status = self.trace, self.frame.status
        for n, statement in enumerate(block):
            if (going := goes_on(trace, status)) is not True:
                if going is not False:
                    proceed(trace, status, partial(self.block, block[n:], live), self._leave)
                return
            self.locate(statement)
            trace.operation = None
            if trace.budget:
                trace.budget.spend()
            if isinstance(statement, ast.If):
                arms = statement.body, statement.orelse
                if any(map(always_jumps, arms)):  # then the rest needs no second test
                    rest = ([*arm, *block[n + 1 :]] for arm in arms)
                    self._branch(statement.test, *rest, live=live)
                    return
                self._branch(statement.test, *arms, live=self._definition.live_after[statement])
            else:
                self._statement(statement)
        if goes_on(trace, status) is True:
            self._keep(live)

    def _branch(self, test: ast.expr, *arms: Sequence[ast.stmt], live: Names) -> None:
        def run(arm: Sequence[ast.stmt], holds: bool) -> None:
            self._learn(test, holds)
            self.block(arm, live)

        choose(
            self.trace, self.test(test), partial(run, arms[0], True), partial(run, arms[1], False)
        )

    def _learn(self, test: ast.expr, holds: bool) -> None:
        """Narrows the type of a variable that `test` compares with None."""
        match test:
            case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as op], [ast.Constant(None)]):
                slot = self.frame.scope.get(name)
                value = self.trace.state[slot] if slot else None
                if slot and isinstance(value, TaggedUnion):
                    is_none = holds == isinstance(op, ast.Is)
                    left = [x for x in value.options if (x is None) == is_none]
                    if len(left) == 1:
                        self.trace.store(slot, left[0])

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                result = self.evaluate(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AugAssign():
                self._update(node)
            case ast.AnnAssign(target, _, value) if value:
                self.assign(target, self.evaluate(value))
            case ast.Expr(ast.Yield(value)):
                self._yield(value and self.evaluate(value))
            case ast.Expr(ast.YieldFrom(value)):
                consumer = Consumer(self._yield, self.frame.status)
                for_each(self.context, self.evaluate(value), consumer)
            case ast.Expr(value):
                self.evaluate(value)
            case ast.Return(value):
                self.trace.store(self.frame.result, value and self.evaluate(value))
                self._jump(Sentinel.RETURN)
            case ast.Break():
                self._jump(Sentinel.BREAK)
            case ast.Continue():
                self._jump(Sentinel.CONTINUE)
            case ast.For() | ast.While():
                self._loop(node)
            case ast.Raise(error, cause) if error:
                exception = self.evaluate(error)
                if cause and self.evaluate(cause) is not None:
                    self.trace.chained_raise = self.trace.origin
                self._raise(exception, is_whole=not cause)
            case ast.Assert(test, message) if __debug__:
                choose(self.trace, self.test(test), lambda: None, partial(self._fail, message))
            case ast.FunctionDef(name=name, decorator_list=decorators):
                wrappers, function = list(map(self.evaluate, decorators)), self.closure(node)
                for wrapper in reversed(wrappers):
                    function = self.context.call(wrapper, function)
                self.assign(ast.Name(name), function)
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case ast.Raise(None) if self._handling:
                self._handling[1]()
            case ast.Try() | ast.With():
                TryStatement(self, node).run()
            case ast.Match(subject, cases):
                self._match(self.evaluate(subject), cases, self._definition.live_after[node])
            case ast.Import() | ast.ImportFrom(level=0):
                self._import(node)
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign() | ast.Assert():
                pass
            case _:
                what = _REMEDIES.get(type(node), "this statement. Move it out of the function.")
                raise CompileError(f"cannot compile {what}")

    def _update(self, node: ast.AugAssign) -> None:
        context, target = self.context, node.target

        def changed(old: Abstract) -> Abstract:
            op = OPERATORS[type(node.op)]
            return operators.in_place(context, op, old, self.evaluate(node.value))

        if isinstance(target, ast.Name):
            self.assign(target, changed(self.read(target.id)))
        elif isinstance(target, ast.Attribute):
            owner, name = self.evaluate(target.value), target.attr
            old = get_attribute(context, owner, name)
            if (new := changed(old)) is not old:
                set_attribute(context, owner, name, new)
        else:
            container, index = self.evaluate(target.value), self.evaluate(target.slice)
            old = operators.get_item(context, container, index)
            operators.set_item(context, container, index, changed(old))

    def _fail(self, message: ast.expr | None) -> None:
        args = (self.evaluate(message),) if message else ()
        self._raise(Raised(AssertionError, args))

    def _raise(self, exception: Abstract, is_whole: bool = True) -> NoReturn:
        if is_whole and self._handling and exception is self._handling[0]:
            self._handling[1]()
        # Only a replay gives an exception its cause.
        self.context.is_in_program = bool(self.frame.code.owner) and is_whole
        raise_error(self.trace, exception, hides_context=not is_whole)

    def _delete(self, target: ast.expr) -> None:
        match target:
            case ast.Name(name):
                self.read(name)
                self.assign(target, Sentinel.UNBOUND)
            case ast.Subscript(container, index):
                operators.delete_item(self.context, self.evaluate(container), self.evaluate(index))
            case _:
                raise CompileError(
                    "cannot compile this `del`. Delete names or items, one at a time."
                )

    def _match(self, subject: Abstract, cases: Sequence[ast.match_case], live: Names) -> None:
        if not cases:
            return
        trace, (case, *rest) = self.trace, cases
        holds = matches(self, case.pattern, subject)
        if guard := case.guard:
            found = choose(trace, holds, lambda: as_value(self.test(guard)), lambda: False)
            holds = operators.truth(self.context, found)
        arms = partial(self.block, case.body, live), partial(self._match, subject, rest, live)
        choose(trace, holds, *arms)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            path = alias.name if isinstance(node, ast.Import) else node.module or ""
            if path not in sys.modules and not is_library_module(path):
                raise CompileError(f"importing `{path}` runs its code. Import it beforehand.")
            name, value = alias.name, None
            if isinstance(node, ast.ImportFrom):
                module: ModuleType = __import__(node.module or "", fromlist=[name])
                value = get_attribute(self.context, module, name)
            else:
                value = importlib.import_module(name) if alias.asname else __import__(name)
            self.assign(ast.Name(alias.asname or name.partition(".")[0]), value)

    # Jumps

    def _jump(self, marker: Sentinel) -> None:
        self.trace.store(self.frame.status, marker)
        self._leave()

    def _yield(self, value: Abstract) -> None:
        """Runs the body of the loop that wants it, and ends if that loop does."""
        trace, consumer, origin = self.trace, self.frame.consumer, self.trace.origin
        assert consumer
        trace.store(consumer.status, Sentinel.NEXT)
        consumer.body(value)
        trace.origin = origin
        stop = partial(self._statement, ast.Return(None))
        choose(trace, goes_on(trace, consumer.status), lambda: None, stop)

    def _leave(self) -> None:
        """Keeps only what is live where the jump that is under way may end."""
        status = self.trace.load(self.frame.status)
        markers = status.options if isinstance(status, TaggedUnion) else (status,)
        live = _NOTHING
        if Sentinel.BREAK in markers:
            live |= self._definition.live_after[self.loops[-1]]
        if Sentinel.CONTINUE in markers:
            live |= self._definition.live_at_top[self.loops[-1]]
        self._keep(live)

    def _keep(self, live: Names) -> None:
        for slot in self._mortal:
            if slot.name not in live and slot.name not in self.pinned:
                self.trace.state.pop(slot, None)

    def _land(self, marker: Sentinel) -> None:
        trace, status = self.trace, self.frame.status
        landed = narrowed(trace, trace.load(status), lambda x: Sentinel.NEXT if x is marker else x)
        trace.store(status, landed)

    # Loops

    def _loop(self, node: ast.For | ast.While) -> None:
        trace, status, top = self.trace, self.frame.status, self._definition.live_at_top[node]
        variables = self._changing(node, top)

        def body() -> None:
            self.loops.append(node)
            try:
                self.block(node.body, top)
            finally:
                self.loops.pop()
            self._land(Sentinel.CONTINUE)
            self.locate(node)

        if isinstance(node, ast.For):

            def consume(item: Abstract) -> None:
                self.assign(node.target, item)
                body()

            iterable = self.evaluate(node.iter)
            self._keep(top)
            unrolled = _MAX_SHIFTS if _shifts_slices(node) else 0
            for_each(self.context, iterable, Consumer(consume, status, variables, unrolled))
        else:

            def local(name: str) -> Abstract:
                is_own = name in self._definition.variables and name not in self._definition.shared
                return trace.state.get(self.slot(name)) if is_own else None

            def tested_body() -> None:
                trace.region.facts += facts.at_top()
                body()

            def step() -> Truth:
                proceed(trace, status, tested_body)
                if isinstance(node.test, ast.Constant):
                    return go
                again = proceed(
                    trace, status, lambda: as_value(self.test(node.test)), lambda: False
                )
                return operators.truth(self.context, again)

            self._keep(top)
            go, facts = self.test(node.test), WhileFacts(node, local)
            run_loop(trace, Loop(step, status, variables, 0, is_while=True), go)
        if node.orelse:
            otherwise = partial(self.block, node.orelse, self._definition.live_after[node])
            proceed(trace, status, otherwise, partial(self._land, Sentinel.BREAK))
        else:
            self._land(Sentinel.BREAK)

    def _changing(self, node: ast.For | ast.While, top: Names) -> list[Slot]:
        scope = self.frame.scope
        return [scope[name] for name in assigned(node.body) if name in top and name in scope]


def _shifts_slices(loop: ast.For, depth: int = 2) -> bool:
    """Whether it is a small stencil, as in `out += x[i : i + n]`. Unrolled, its slices fuse."""
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    ends = (x for node in nodes if isinstance(node, ast.Slice) for x in ast.walk(node))
    counters = {x.id for x in ast.walk(loop.target) if isinstance(x, ast.Name)}
    inner = (x for x in nodes if isinstance(x, ast.For | ast.While))
    callees = (ast.unparse(x.func) for x in nodes if isinstance(x, ast.Call))
    return (
        sum(isinstance(x, ast.stmt) for x in nodes) <= _MAX_SHIFTED_STATEMENTS
        and all(name.startswith("np.") or name in _SLIGHT_BUILTINS for name in callees)
        and any(isinstance(x, ast.Name) and x.id in counters for x in ends)
        and all(
            depth > 1 and isinstance(x, ast.For) and _shifts_slices(x, depth - 1) for x in inner
        )
    )
