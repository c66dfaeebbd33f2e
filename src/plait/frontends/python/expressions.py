"""Evaluates expressions, and assigns to targets."""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from plait.errors import CompileError
from plait.frontends.python import making, modular, operators, sequences
from plait.frontends.python.arithmetic import Operator, as_value, fail_unless
from plait.frontends.python.attributes import get_attribute, inherited, set_attribute
from plait.frontends.python.branching import Truth, choose, dispatch
from plait.frontends.python.bridge import entries
from plait.frontends.python.columns import StructOfArrays
from plait.frontends.python.context import Consumer, Context, Frame
from plait.frontends.python.definitions import Function, assigned
from plait.frontends.python.formatting import as_now
from plait.frontends.python.iteration import endless, for_each, known_items, lazy
from plait.frontends.python.looping import FEW
from plait.frontends.python.messages import as_text
from plait.frontends.python.objects import (
    Box,
    Closure,
    Fields,
    Generating,
    Members,
    Sentinel,
    TaggedUnion,
    Text,
    has_known_keys,
    is_array,
    is_collection,
    is_dict,
    is_list,
    is_number,
    is_static,
    new_list,
    type_name,
    type_of,
    write,
)
from plait.frontends.python.prelude import collections, containers, iterables
from plait.frontends.python.promotion import blended
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.faults import Fault
from plait.frontends.traced.trace import Slot
from plait.frontends.traced.values import Abstract

OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}

_STOPS = "cannot compile `next` with no default within a generator"


class Expressions:
    """The abstract interpreter of expressions, in one frame."""

    def __init__(self, context: Context, frame: Frame) -> None:
        self.context, self.trace, self.frame = context, context.trace, frame

    def evaluate(self, node: ast.expr) -> Abstract:
        value = self._value(node)
        may_be_new = isinstance(
            node, ast.List | ast.ListComp | ast.BinOp | ast.Call | ast.Subscript
        )
        return (
            making.settled(self.context, value, node)
            if may_be_new and self.frame.code.owner
            else value
        )

    def _value(self, node: ast.expr) -> Abstract:
        context, evaluate = self.context, self.evaluate
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.read(name)
            case ast.Subscript(value, index):
                return operators.get_item(context, evaluate(value), evaluate(index))
            case ast.BinOp() if modular.may_be_wide(node):
                return modular.reduced(context, node, evaluate)
            case ast.BinOp(left, op, right):
                return operators.binary(
                    context, OPERATORS[type(op)], evaluate(left), evaluate(right)
                )
            case ast.Call():
                return self._call(node)
            case ast.Attribute(ast.Call(ast.Name("super"), []), name):
                this = self.read(next(iter(self.frame.code.definition.signature.parameters)))
                return inherited(context, this, self.read("__class__"), name)
            case ast.Attribute(value, name):
                return get_attribute(context, evaluate(value), name)
            case ast.Tuple(items):
                return tuple(self._spread(items))
            case ast.Slice(lower, upper, step):
                return slice(*(x and evaluate(x) for x in (lower, upper, step)))
            case ast.UnaryOp(ast.Not()):
                return as_value(self.test(node))
            case ast.UnaryOp(op, operand):
                return operators.unary(context, OPERATORS[type(op)], evaluate(operand))
            case ast.Compare(left, ops, comparators):
                return self._chain(evaluate(left), list(zip(ops, comparators, strict=True)))
            case ast.BoolOp(op, values):
                return self._short_circuit(isinstance(op, ast.And), values, evaluate)
            case ast.IfExp(test, body, orelse):
                arms = partial(evaluate, body), partial(evaluate, orelse)
                return choose(self.trace, self.test(test), *arms)
            case ast.NamedExpr(target, value):
                self.assign(target, result := evaluate(value))
                return result
            case ast.Lambda():
                return self.closure(node)
            case ast.JoinedStr(pieces):
                return self._text(pieces)
        return self._collection(node)

    def test(self, node: ast.expr) -> Truth:
        """The truth of an expression, without the value that `and` or `or` would give."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return operators.negated(self.test(operand))
            case ast.BoolOp(op, values):
                is_and = isinstance(op, ast.And)
                value = self._short_circuit(is_and, values, lambda x: as_value(self.test(x)))
            case _:
                value = self.evaluate(node)
        return operators.truth(self.context, value)

    def slot(self, name: str) -> Slot:
        scope, owner = self.frame.scope, self.frame.code.owner
        if name in scope:
            return scope[name]
        assert owner
        return self.context.captures.variable(owner, name)

    def read(self, name: str) -> Abstract:
        trace = self.trace
        if name not in self.frame.scope and not self.frame.code.owner:
            return self.frame.code.names.get(name, getattr(builtins, name, None))
        slot = self.slot(name)
        if slot not in trace.state and slot not in trace.initial:
            raise CompileError(
                f"a generator reads `{name}` after its function has moved on. Use a list."
            )
        value = trace.load(slot)
        if value is Sentinel.UNBOUND:
            raise self._unbound(name)
        if isinstance(value, TaggedUnion) and any(x is Sentinel.UNBOUND for x in value.options):
            bound = [x for x in value.options if x is not Sentinel.UNBOUND]
            if len(bound) > 1:
                return dispatch(trace, value, partial(_bound_value, self._unbound(name)))
            is_bound = value.is_among(lambda option: option is not Sentinel.UNBOUND)
            fail_unless(trace, is_bound, Fault.of(self._unbound(name)))
            return bound[0]
        return value

    def _unbound(self, name: str) -> NameError:
        code, rest = self.frame.code, f"variable '{name}' where it is not associated with a value"
        self.trace.operation = None
        if name in code.definition.variables:
            return UnboundLocalError(f"cannot access local {rest}")
        outer = self.context.captures.object(code.owner).__code__.co_freevars if code.owner else ()
        if name in self.frame.scope or name in outer:
            return NameError(f"cannot access free {rest} in enclosing scope")
        return NameError(f"name '{name}' is not defined")

    def assign(self, target: ast.expr, value: Abstract) -> None:
        context = self.context
        match target:
            case ast.Name(name):
                write(self.trace, self.slot(name), value)
            case ast.Subscript(container, index):
                operators.set_item(context, self.evaluate(container), self.evaluate(index), value)
            case ast.Attribute(owner, name):
                set_attribute(context, self.evaluate(owner), name, value)
            case ast.Tuple(targets) | ast.List(targets):
                for inner, item in zip(targets, self._unpacked(value, targets), strict=True):
                    self.assign(inner.value if isinstance(inner, ast.Starred) else inner, item)

    def closure(self, node: Function) -> Closure:
        code, scope = self.frame.code, self.frame.scope
        definition = code.definition.inner(node)
        free = sorted(definition.mentioned.difference(definition.variables))
        cells = Fields.of({name: scope[name] for name in free if name in scope})
        defaults = Fields.of({name: self.evaluate(x) for name, x in definition.defaults.items()})
        return Closure(replace(code, definition=definition), (cells, defaults))

    def _call(self, node: ast.Call) -> Abstract:
        if self.frame.consumer and may_stop(node):
            raise CompileError(_STOPS)
        function, args = self.evaluate(node.func), self._spread(node.args)
        kwargs: dict[str, Abstract] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            more = {keyword.arg: value} if keyword.arg else self._entries(value)
            if twice := next((name for name in more if name in kwargs), None):
                raise TypeError(f"got multiple values for keyword argument '{twice}'")
            kwargs |= more
        self.context.site = node
        if self.frame.code.owner and _infers_dtype(function, args, kwargs):
            return self._array_of(args[0], partial(self.context.invoke, function, args, kwargs))
        return self.context.invoke(function, args, kwargs)

    def _array_of(self, items: Abstract, convert: Callable[[], Abstract]) -> Abstract:
        """With no item to go by, NumPy makes a vector of floats."""
        content = sequences.content_of(self.trace, items)
        if not isinstance(content, StructOfArrays) or content.has_only_floats:
            return convert()
        has_items = operators.truth(self.context, items)
        return choose(self.trace, has_items, convert, partial(self.context.call, np.zeros, 0))

    def _entries(self, value: Abstract) -> dict[Any, Abstract]:
        if not is_dict(value):
            raise CompileError(f"`**` needs a dict here, not a {type_of(value).__name__}")
        return entries(self.trace, value)

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Abstract]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += known_items(self.context, self.evaluate(node.value))
            else:
                values.append(self.evaluate(node))
        return values

    def _unpacked(self, value: Abstract, targets: Sequence[ast.expr]) -> Sequence[Abstract]:
        trace, context, count = self.trace, self.context, len(targets)
        if isinstance(value, TaggedUnion):
            return tuple(dispatch(trace, value, lambda x: tuple(self._unpacked(x, targets))))
        if stars := [n for n, x in enumerate(targets) if isinstance(x, ast.Starred)]:
            items = known_items(context, value)
            if (end := len(items) - (count - stars[0] - 1)) < stars[0]:
                raise ValueError(
                    f"not enough values to unpack (expected at least {count - 1}, got {len(items)})"
                )
            return [*items[: stars[0]], new_list(trace, items[stars[0] : end]), *items[end:]]
        if is_array(value):
            sequences.require_count(trace, operators.length(context, value), count)
            return [operators.get_item(context, value, n) for n in range(count)]
        if value is None or is_number(value):
            raise TypeError(f"cannot unpack non-iterable {type_name(value)} object")
        is_sequence = is_list(value) or isinstance(value, tuple)
        sequence = value if is_sequence else context.call(iterables.to_list, value)
        return sequences.unpacked(trace, sequence, count)

    def _chain(self, left: Abstract, links: Sequence[tuple[ast.cmpop, ast.expr]]) -> Abstract:
        context, (op, node) = self.context, links[0]
        right = self.evaluate(node)
        if isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            if isinstance(op, ast.Is | ast.IsNot):
                holds = operators.is_same(context, left, right)
            else:
                holds = operators.truth(context, operators.contains(context, right, left))
            result = as_value(
                holds if isinstance(op, ast.Is | ast.In) else operators.negated(holds)
            )
        else:
            result = operators.binary(context, OPERATORS[type(op)], left, right)
        if len(links) == 1:
            return result
        rest = partial(self._chain, right, links[1:])
        return choose(self.trace, operators.truth(context, result), rest, lambda: result)

    def _short_circuit(
        self, is_and: bool, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Abstract]
    ) -> Abstract:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        rest = partial(self._short_circuit, is_and, nodes[1:], evaluate)
        arms = (rest, lambda: first) if is_and else (lambda: first, rest)
        return choose(self.trace, operators.truth(self.context, first), *arms)

    def _text(self, pieces: Sequence[ast.expr]) -> Abstract:
        template, values = "", []
        for piece in pieces:
            if not isinstance(piece, ast.FormattedValue):
                template += self.evaluate(piece).replace("{", "{{").replace("}", "}}")
                continue
            value = as_now(self.context, self.evaluate(piece.value))
            value = as_text(value) if piece.conversion in (-1, ord("s")) else value
            values.append(blended(self.trace, value) if getattr(value, "blend", None) else value)
            template += "{" + (f"!{chr(piece.conversion)}" if piece.conversion >= 0 else "")
            template += ":{}}" if piece.format_spec else "}"
            values += [self.evaluate(piece.format_spec)] if piece.format_spec else []
        if is_static(tuple(values)):
            return evaluated(template.format, *values)
        return Text((str.format, template), tuple(values))

    def _collection(self, node: ast.expr) -> Abstract:
        trace, context = self.trace, self.context
        match node:
            case ast.List(items):
                box = new_list(trace, [])
                for item in items:
                    if isinstance(item, ast.Starred):
                        context.call(containers.extend, box, self.evaluate(item.value))
                    else:
                        sequences.push(trace, box, self.evaluate(item))
                return box
            case ast.Set(items):
                return self._set(self._spread(items))
            case ast.SetComp(element, clauses):
                box = making.new_table(context, set)
                add = partial(context.call, collections.add, box)
                self._drain(self._generator(element, clauses), add)
                return box
            case ast.Dict(keys, values):
                box = making.new_dict(context)
                for key, value in zip(keys, values, strict=True):
                    pairs = (
                        [(self.evaluate(key), self.evaluate(value))]
                        if key
                        else self._entries(self.evaluate(value)).items()
                    )
                    for pair in pairs:
                        operators.set_item(context, box, *pair)
                return box
            case ast.GeneratorExp(element, clauses):
                if any(map(may_stop, ast.walk(node))):
                    raise CompileError(_STOPS)
                return self._generator(element, clauses)
            case ast.ListComp(element, clauses):
                box = new_list(trace, [])
                self._drain(self._generator(element, clauses), partial(sequences.push, trace, box))
                return box
            case ast.DictComp(key, value, clauses):
                box = making.new_dict(context)
                made = self._generator(ast.Tuple([key, value], ast.Load()), clauses)
                self._drain(made, lambda pair: operators.set_item(context, box, *pair))
                return box
        raise CompileError(
            f"cannot compile this {type(node).__name__} expression. Use lists and loops."
        )

    def _set(self, keys: Sequence[Abstract]) -> Abstract:
        context, site = self.context, f"set at {self.trace.origin.text}"
        if is_static(tuple(keys)) and site not in context.forms.general:
            return Members(evaluated(frozenset, keys), (site,))
        context.reorders_sets |= is_static(tuple(keys)) and len(keys) > 2  # as CPython folds them
        box = making.new_table(context, set)
        for key in keys:
            context.call(collections.add, box, key)
        return box

    def _drain(self, iterable: Abstract, body: Callable[[Abstract], None]) -> None:
        for_each(self.context, iterable, Consumer(body, endless(self.trace), most_unrolled=FEW))

    def _generator(self, element: ast.expr, clauses: Sequence[ast.comprehension]) -> Abstract:
        first = self.evaluate(clauses[0].iter)
        is_set = isinstance(first, Box) and first.type in (set, frozenset)
        if has_known_keys(first) or (is_collection(first) and not is_set):
            first = self.context.call(iter, first)  # which notices a change from here on
        feed = partial(self._generate, element, clauses)
        return lazy(self.trace, Generating(feed, has_one_loop=len(clauses) == 1), first)

    def _generate(
        self,
        element: ast.expr,
        clauses: Sequence[ast.comprehension],
        consumer: Consumer,
        iterable: Abstract,
    ) -> None:
        trace, (clause, *rest) = self.trace, clauses
        shared = self.frame.code.definition.shared
        own = {n: Box(CellType, n) if n in shared else Slot(n) for n in assigned([clause.target])}
        inner = Expressions(self.context, replace(self.frame, scope=self.frame.scope | own))

        def passed(tests: Sequence[ast.expr]) -> None:
            if tests:
                choose(trace, inner.test(tests[0]), partial(passed, tests[1:]), lambda: None)
            elif rest:
                inner._generate(element, rest, consumer, inner.evaluate(rest[0].iter))
            else:
                consumer.body(inner.evaluate(element))

        def body(item: Abstract) -> None:
            inner.assign(clause.target, item)
            passed(clause.ifs)
            for slot in own.values():
                if not isinstance(slot, Box):
                    del trace.state[slot]

        for_each(self.context, iterable, replace(consumer, body=body, most_unrolled=FEW))


def _infers_dtype(function: Abstract, args: Sequence[Abstract], kwargs: dict[str, Any]) -> bool:
    converts = function is np.array or function is np.asarray
    return converts and len(args) == 1 and is_list(args[0]) and "dtype" not in kwargs


def may_stop(node: ast.AST) -> bool:
    """A generator would turn its `StopIteration` into another error."""
    match node:
        case ast.Call(ast.Name("next"), [_]):
            return True
    return False


def _bound_value(error: Exception, value: Abstract) -> Abstract:
    if value is Sentinel.UNBOUND:
        raise error
    return value
