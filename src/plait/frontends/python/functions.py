"""Calls of Python functions: inlined by default, and otherwise made functions of the module.

A recursive call makes its callee a function of the module, unless its arguments are structurally
smaller than before: a tree of tuples is walked at compile time. So does a call of a callee that
`Inlining` has found too large to copy again.
"""

from collections.abc import Callable
from functools import partial
from inspect import Parameter
from itertools import takewhile
from types import CellType, FunctionType

from plait.errors import CompileError
from plait.frontends.python.attributes import get_attribute
from plait.frontends.python.bridge import entries
from plait.frontends.python.context import (
    Arguments,
    Consumer,
    Context,
    Frame,
    FunctionCode,
    Keywords,
)
from plait.frontends.python.definitions import Definition
from plait.frontends.python.expressions import Expressions
from plait.frontends.python.iteration import lazy
from plait.frontends.python.looping import undone_on_error
from plait.frontends.python.objects import (
    Box,
    Closure,
    Fields,
    GuardedObject,
    Sentinel,
    is_array,
    is_number,
    new_box,
    walk,
)
from plait.frontends.python.recursion import FunctionInstance
from plait.frontends.python.source import definition_of
from plait.frontends.python.statements import Statements
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.trace import Slot
from plait.frontends.traced.values import Abstract
from plait.ir.graph import Graph
from plait.records import dataclass

_DEEPEST_OBJECT = 40
_DEEPEST_GENERATOR = 4
_MAX_SPECIALISED = 2  # instances of one callee that keep the constants among their arguments


class _Recursion(Exception):
    def __init__(self, activation: "_Activation") -> None:
        self.activation = activation


@dataclass(eq=False)
class _Activation:
    code: FunctionCode
    callables: tuple[object, ...]
    structure: tuple[int, ...]
    site: object
    instance: FunctionInstance | None = None
    statements: int = 0  # its own, and those inlined in it
    calls_outer: bool = False  # whether it leads to a recursive call of one of its callers


class Functions:
    """The interpreter's call stack, and the graphs of the callees that are not inlined."""

    def __init__(self, context: Context) -> None:
        self.graphs: dict[str, Graph] = {}
        self._context = context
        self._stack: list[_Activation] = []
        self._generating: list[Definition] = []
        self._shared: list[_Activation] = []  # those that have ended, and whose instances can serve

    def call(
        self,
        code: FunctionCode,
        function: Closure | GuardedObject | None,
        args: Arguments,
        kwargs: Keywords,
    ) -> Abstract:
        trace = self._context.trace
        cells = function.items[0] if isinstance(function, Closure) else Fields((), ())
        inputs = (cells, self._bound(code, function, args, kwargs))
        if code.definition.is_generator:
            return lazy(trace, partial(self._generate, code), inputs)
        # A derivative rule that calls its own function does so for one order less: that ends.
        callables = (*_callables(inputs), trace.open_gradients, trace.open_rules)
        activation = _Activation(code, callables, self._structure(inputs), self._context.site)
        earlier = next((x for x in reversed(self._stack) if self._is_same(x, activation)), None)
        if earlier and not activation.structure < earlier.structure:
            if not earlier.instance:
                raise _Recursion(earlier)
            for inner in self._stack[self._stack.index(earlier) + 1 :]:
                inner.calls_outer = True
            return earlier.instance.call_again(inputs)
        origin = trace.origin
        self._stack.append(activation)
        try:
            is_shared = code.definition in self._context.inlining.shared and trace.is_context_free
            result = (self._call_shared if is_shared else self._inline)(activation, inputs)
        finally:
            self._stack.pop()
        trace.origin = origin
        return result

    def _inline(self, activation: _Activation, inputs: tuple[Fields, Fields]) -> Abstract:
        trace, code, origin = self._context.trace, activation.code, self._context.trace.origin
        try:
            with undone_on_error(trace, _Recursion):
                result = self._run(code, inputs)
        except _Recursion as recursion:
            if recursion.activation is not activation:
                raise
            trace.origin = origin
            call = self._call_shared if trace.is_context_free else self._instantiate
            return call(activation, inputs)
        statements = activation.statements + code.definition.statements
        if len(self._stack) > 1:
            self._stack[-2].statements += statements
        if code.owner and trace.is_context_free:
            path = takewhile(lambda x: not x.instance, reversed(self._stack))
            self._context.inlining.note_copy(
                code.definition, (*(x.site for x in path),), statements
            )
        return result

    def _call_shared(self, activation: _Activation, inputs: tuple[Fields, Fields]) -> Abstract:
        others = [x.instance for x in self._shared if x.instance and self._is_same(x, activation)]
        for instance in others:
            if instance.accepts(inputs):
                return instance.call_finished(inputs)
        is_large = activation.code.definition in self._context.inlining.shared
        result = self._instantiate(activation, inputs, is_large and len(others) >= _MAX_SPECIALISED)
        if not activation.calls_outer:  # whose signature may still change
            self._shared.append(activation)
        return result

    def _instantiate(
        self, activation: _Activation, inputs: tuple[Fields, Fields], is_general: bool = False
    ) -> Abstract:
        code, trace = activation.code, self._context.trace
        run = partial(self._run, code)
        activation.instance = FunctionInstance(
            trace, code.definition.name, self.graphs, run, is_general
        )
        handled, trace.handled = trace.handled, None  # its body cannot see the handler's values
        try:
            return activation.instance.call(inputs)
        finally:
            trace.handled = handled
            trace.chained_raise = trace.origin if handled else trace.chained_raise

    def _generate(
        self, code: FunctionCode, consumer: Consumer, inputs: tuple[Fields, Fields]
    ) -> None:
        if code.owner and self._generating.count(code.definition) == _DEEPEST_GENERATOR:
            raise CompileError(
                f"the generator `{code.definition.name}` calls itself. Return a list."
            )
        origin = self._context.trace.origin
        self._generating.append(code.definition)
        try:
            self._run(code, inputs, consumer)
        finally:
            self._generating.pop()
        self._context.trace.origin = origin

    def _run(
        self, code: FunctionCode, inputs: tuple[Fields, Fields], consumer: Consumer | None = None
    ) -> Abstract:
        trace, definition = self._context.trace, code.definition
        scope: dict[str, Slot] = inputs[0].entries
        given = inputs[1].entries
        for name in definition.variables:
            scope[name] = Box(CellType, name) if name in definition.shared else Slot(name)
            value, parameter = (
                given.get(name, Sentinel.UNBOUND),
                definition.signature.parameters.get(name),
            )
            is_keywords = parameter and parameter.kind is Parameter.VAR_KEYWORD
            trace.store(scope[name], new_box(trace, dict, value) if is_keywords else value)
        return Statements(self._context, Frame(code, scope, Slot(), Slot(), consumer)).run()

    def _bound(
        self,
        code: FunctionCode,
        function: Closure | GuardedObject | None,
        args: Arguments,
        kwargs: Keywords,
    ) -> Fields:
        definition = code.definition
        try:
            given = definition.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            if not code.owner:  # the builtin itself may take more
                raise CompileError(f"cannot compile this call: {error}") from None
            self._context.trace.operation = None
            evaluated(self._hollow(code), *(None for _ in args), **dict.fromkeys(kwargs))
            raise TypeError(f"{definition.name}(): {error}") from None
        values = {}
        for name, parameter in definition.signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                values[name] = Fields.of(given.get(name, {}))
            elif name in given or parameter.kind is Parameter.VAR_POSITIONAL:
                values[name] = given.get(name, ())
            else:
                values[name] = self._default(code, function, parameter)
        return Fields.of(values)

    def _hollow(self, code: FunctionCode) -> Callable[..., None]:
        """An empty function that rejects the same arguments with the same `TypeError`."""
        assert code.owner
        definition, owner = code.definition, self._context.captures.object(code.owner)
        function: FunctionType = eval(f"lambda {str(definition.signature)[1:-1]}: None")
        inner = f".<locals>.{definition.name}" if definition_of(owner) is not definition else ""
        function.__qualname__ = owner.__qualname__ + inner
        return function

    def _default(
        self, code: FunctionCode, function: Closure | GuardedObject | None, parameter: Parameter
    ) -> Abstract:
        context, name, defaults = self._context, parameter.name, code.definition.defaults
        if isinstance(function, Closure):
            return function.items[1].entries[name]
        if function is None:
            return Expressions(context, Frame(code, {}, Slot(), Slot())).evaluate(defaults[name])
        if parameter.kind is Parameter.KEYWORD_ONLY:
            return entries(context.trace, get_attribute(context, function, "__kwdefaults__"))[name]
        return get_attribute(context, function, "__defaults__")[list(defaults).index(name)]

    def _structure(self, inputs: Abstract) -> tuple[int, ...]:
        """A well-founded measure of the arguments: inlining ends if it falls at every call.

        A list or a dict of the caller's counts for more than a new one. So a call that does not
        pass it on is inlined, and the recursion below never holds a copy of it.
        """
        state, count, depth = self._context.trace, 0, 0
        pending, seen = [inputs], set()
        while pending:
            for value in walk(pending.pop()):
                if isinstance(value, Box) and value not in seen:
                    seen.add(value)
                    depth += value.given is not None
                    if value.type is not CellType:
                        pending.append(state.state.get(value, state.initial.get(value)))
                elif isinstance(value, GuardedObject) and not callable(
                    self._context.captures.object(value.given)
                ):
                    depth += max(_DEEPEST_OBJECT - value.given.place.name.count("."), 1)
                count += (
                    value.ndim + 1
                    if is_array(value)
                    else not is_number(value) and value is not None
                )
        return count, depth

    def _is_same(self, earlier: _Activation, later: _Activation) -> bool:
        """Calls of one definition differ if they close over other variables, or take other code."""
        a, b = earlier.code, later.code
        if earlier.callables != later.callables:
            return False
        if a.definition is not b.definition or not (a.owner and b.owner):
            return False
        first, second = map(self._context.captures.object, (a.owner, b.owner))
        if a.owner is not b.owner and first is second and first.__closure__:
            for owner in (a.owner, b.owner):
                self._context.captures.boundary.fix(owner)
        return bool(first is second)


def _callables(inputs: tuple[Fields, Fields]) -> tuple[object, ...]:
    """The cells of a function, and the code of the functions among its arguments."""
    cells, arguments = inputs
    codes = (
        x.head.definition if isinstance(x, Closure) else x.given.place
        for x in walk(arguments)
        if isinstance(x, Closure) or (isinstance(x, GuardedObject) and x.type is FunctionType)
    )
    return (*cells.items, frozenset(codes))
