"""Loop outlining: rewrites a function that CPython will run, to offer its loops to the compiler.

    for i in range(n):              if (outcome := loop(locals())) is None:
        total += x[i]         =>        for i in range(n): total += x[i]
                                    else:
                                        (total,) = outcome[0]

`loop` calls a new function that holds only the loop. If it declines, the original runs, and offers
its inner loops in turn. The user's functions that it calls by name are rewritten in the same way.
"""

import ast
import copy
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from types import CellType, CodeType, FunctionType
from typing import Any, TypeAlias

from plait.errors import CompileError
from plait.frontends.python.definitions import Definition, assigned, in_scope, is_errstate
from plait.frontends.python.frames import may_read_frames
from plait.frontends.python.libraries import is_installed, is_library
from plait.frontends.python.source import FUTURE_FLAGS, define, definition_of
from plait.frontends.quiet import no_warnings

Offer: TypeAlias = Callable[[dict[str, Any]], Any]
"""Takes a function's locals. Gives None, `(variables,)`, or `(None, result)` for a `return`."""
MakeOffer: TypeAlias = Callable[[FunctionType, Sequence[str], Sequence[str], set[str], bool], Offer]
"""Takes a loop's function, its parameters that must be bound, the rest, the variables that hold
only arrays which the function has made, and whether the loop is nested."""

_PREFIX = "_plait_"
_OUTCOME = f"{_PREFIX}outcome"
_REFLECTIVE = {"locals", "vars", "dir", "eval", "exec", "super", "__class__", "breakpoint"}
_OF_FRAMES = {"_getframe", "currentframe", "stack"}
_CONSUMERS = {"all", "any", "dict", "join", "list", "max", "min", "set", "sorted", "sum", "tuple"}
_MAKERS = {"arange", "array", "copy", "empty", "eye", "full", "linspace", "ones", "zeros"}
_REPLACEABLE = ("__code__", "__defaults__", "__kwdefaults__")
_MAX_CALLEES = 64


class Unbound(Enum):
    """Stands for the value of a variable that a loop may leave without one."""

    VALUE = 0


def outlined(function: Any, make_offer: MakeOffer) -> Any:
    """An equivalent function that offers its loops, or `function` itself if it has none."""
    return _rewritten(function, make_offer, {})


def _rewritten(function: Any, make_offer: MakeOffer, seen: dict[FunctionType, Any]) -> Any:
    if not isinstance(function, FunctionType) or len(seen) == _MAX_CALLEES:
        return function
    if function not in seen:
        seen[function] = function  # for a call that comes back to it
        try:
            definition = definition_of(function)
        except CompileError:
            return function
        if _can_be_rewritten(definition):
            seen[function] = _Outliner(function, definition, make_offer, seen).run()
    return seen[function]


def _can_be_rewritten(definition: Definition) -> bool:
    """Not if it looks at its own frame, or has names that its class would mangle."""
    for node in ast.walk(definition.node):
        name = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", "")
        is_private = name and name.startswith("__") and not name.endswith("__")
        is_frame = name in _OF_FRAMES and "np" not in ast.unparse(node)
        if is_private or is_frame or (name in _REFLECTIVE and isinstance(node, ast.Name)):
            return False
    return isinstance(definition.node, ast.FunctionDef)


class _Outliner:
    def __init__(
        self,
        function: FunctionType,
        definition: Definition,
        make_offer: MakeOffer,
        seen: dict[FunctionType, Any],
    ) -> None:
        self._function, self._definition = function, definition
        self._make_offer, self._seen = make_offer, seen
        code = function.__code__
        self._locals = {*code.co_varnames, *code.co_cellvars}
        self._cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        self._count = len(self._cells)
        nodes = list(ast.walk(definition.node))
        outer = (ast.Global, ast.Nonlocal)
        self._declarations = [x for x in in_scope(definition.body) if isinstance(x, outer)]
        self._own = _own_arrays(definition) & self._locals
        self._read_later = definition.shared | _read_lazily(nodes)
        self._may_be_watched = may_read_frames(function, definition)
        self._set_by_closures = {n for x in nodes if isinstance(x, ast.Nonlocal) for n in x.names}

    def run(self) -> FunctionType:
        node, function = copy.copy(self._definition.node), self._function
        assert isinstance(node, ast.FunctionDef)
        node.body = self._block(node.body, False)
        node = copy.deepcopy(node)
        for call in [x for x in in_scope(node.body) if isinstance(x, ast.Call)]:
            call.func = self._callee(call.func)
        if len(self._cells) == self._count:
            return function
        new = self._made(node)
        new.__defaults__, new.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return new

    def _block(self, block: Sequence[ast.stmt], is_nested: bool) -> list[ast.stmt]:
        """No loop in a `try` is offered: a handler could see the variables that it was setting."""
        statements: list[ast.stmt] = []
        for original in block:
            new: Any = copy.copy(original)
            is_loop = isinstance(original, ast.For | ast.While)
            if is_loop or isinstance(original, ast.If):
                new.body = self._block(new.body, is_nested or is_loop)
                new.orelse = self._block(new.orelse, is_nested)
            elif isinstance(original, ast.With) and all(map(is_errstate, original.items)):
                new.body = self._block(new.body, is_nested)
            if isinstance(original, ast.For | ast.While) and self._can_be_outlined(original):
                new = self._offered(original, new, is_nested)
            statements.append(new)
        return statements

    def _can_be_outlined(self, loop: ast.For | ast.While) -> bool:
        refused = ast.Yield | ast.YieldFrom | ast.Try | ast.Global | ast.Nonlocal | ast.Delete
        jumps_out = any(isinstance(x, ast.Break | ast.Continue) for x in in_scope(loop.orelse))
        shares = (self._read_later & {*assigned([loop])}) or (
            self._set_by_closures & self._locals & _names(loop)
        )
        return not (jumps_out or shares or any(isinstance(x, refused) for x in ast.walk(loop)))

    def _offered(self, loop: ast.For | ast.While, plain: ast.stmt, is_nested: bool) -> ast.stmt:
        live = self._locals if self._may_be_watched else self._definition.live_after[loop]
        live = live & self._locals
        outputs = [name for name in assigned([loop]) if name in live]
        alone = Definition(self._around(loop, (), ()), self._definition.path, ())
        needed = sorted(alone.live_at_start & self._locals)
        optional = [name for name in outputs if name not in needed]
        node = self._around(loop, [*needed, *optional], outputs)
        function = self._made(node)
        define(function, Definition(node, self._definition.path, self._definition.lines))
        offer = self._held(self._make_offer(function, needed, optional, self._own, is_nested))
        lines = [
            f"if ({_OUTCOME} := {offer}({self._held(locals)}())) is None: pass",
            f"elif {_OUTCOME}[0] is None: return {_OUTCOME}[1]",
            "else:",
            f"    ({_listed(outputs)}), {_OUTCOME} = {_OUTCOME}[0], None",
            *(f"    if {name} is {self._held(Unbound.VALUE)}: del {name}" for name in optional),
        ]
        statement: Any = _parsed("\n".join(lines), loop)
        statement.body = [plain]
        return statement  # type: ignore[no-any-return]

    def _around(
        self, loop: ast.stmt, parameters: Sequence[str], outputs: Sequence[str]
    ) -> ast.FunctionDef:
        """A function that holds only the loop."""
        text = f"def {_PREFIX}loop_{len(self._cells)}({_listed(parameters)}):"
        node: Any = _parsed(f"{text} return (({_listed(outputs)}),)", loop)
        body = copy.deepcopy(loop)
        for inner in in_scope([body]):
            if isinstance(inner, ast.Return):
                items = [ast.Constant(None), inner.value or ast.Constant(None)]
                inner.value = ast.Tuple(items, ast.Load())
        node.body[:0] = [*self._declarations, body]
        return ast.fix_missing_locations(node)  # type: ignore[no-any-return]

    def _callee(self, node: ast.expr) -> ast.expr:
        """The rewritten function, for as long as the name means the one that it was made of."""
        if not isinstance(node, ast.Name) or node.id in self._locals | self._cells.keys():
            return node
        name, old = node.id, self._function.__globals__.get(node.id)
        if not isinstance(old, FunctionType) or is_library(old):
            return node
        is_own = old.__globals__ is self._function.__globals__
        if not is_own and is_installed(old.__code__.co_filename):
            return node
        if (new := _rewritten(old, self._make_offer, self._seen)) is old:
            return node
        parts = (f"{name}.{x} is {self._held(getattr(old, x))}" for x in _REPLACEABLE)
        test = " and ".join([f"{name} is {self._held(old)}", *parts])
        statement: Any = _parsed(f"{self._held(new)} if {test} else {name}", node)
        return statement.value  # type: ignore[no-any-return]

    def _held(self, value: object) -> str:
        """A name for an object, in the closure of the new function."""
        self._cells[name := f"{_PREFIX}{len(self._cells)}"] = CellType(value)
        return name

    def _made(self, node: ast.FunctionDef) -> FunctionType:
        """With the globals and the closure of the original."""
        original, inner = self._function, copy.copy(node)
        inner.decorator_list = []
        maker: Any = _parsed(f"def make({_listed(list(self._cells))}): pass", node)
        maker.body = [inner]
        if node.name not in self._cells:  # or its own name would become a variable of `make`
            maker.body.insert(0, _parsed(f"global {node.name}", node))
        flags = original.__code__.co_flags & FUTURE_FLAGS
        with no_warnings():
            module = ast.Module([maker], [])
            code = compile(module, original.__code__.co_filename, "exec", flags, dont_inherit=True)
        code = next(x for x in _inner_codes(next(_inner_codes(code))) if x.co_name == node.name)
        code = code.replace(co_qualname=original.__code__.co_qualname)
        cells = tuple(self._cells[name] for name in code.co_freevars)
        return FunctionType(code, original.__globals__, original.__name__, None, cells)


def _read_lazily(nodes: Sequence[ast.AST]) -> set[str]:
    """The names in generator expressions that may outlive their statement, as in `iter(...)`."""
    calls = (x for x in nodes if isinstance(x, ast.Call) and _last_name(x.func) in _CONSUMERS)
    used_up = {argument for call in calls for argument in call.args}
    kept = (x for x in nodes if isinstance(x, ast.GeneratorExp) and x not in used_up)
    return {name for generator in kept for name in _names(generator)}


def _own_arrays(definition: Definition) -> set[str]:
    """The variables that are only ever given a new array, going by the spelling."""
    nodes = list(in_scope(definition.body))
    new: set[ast.expr] = {x.target for x in nodes if isinstance(x, ast.AugAssign)}
    for node in nodes:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = list(zip(targets, values, strict=False))
            case ast.Assign([target], value):
                pairs = [(target, value)]
            case _:
                continue
        calls = ((x, call.func) for x, call in pairs if isinstance(call, ast.Call))
        new |= {x for x, maker in calls if _last_name(maker).removesuffix("_like") in _MAKERS}
    stores = [x for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
    others = {x.id for x in stores if x not in new}
    return {x.id for x in stores} - others - {*definition.signature.parameters}


def _last_name(node: ast.expr) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _inner_codes(code: CodeType) -> Iterator[CodeType]:
    return (constant for constant in code.co_consts if isinstance(constant, CodeType))


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _listed(names: Sequence[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _parsed(text: str, place: ast.AST) -> ast.stmt:
    """A statement, all of which lies where `place` does."""
    (statement,) = ast.parse(text).body
    for node in ast.walk(statement):
        ast.copy_location(node, place)
    return statement
