"""The patterns of a `match` statement."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial

from plait.errors import CompileError
from plait.frontends.python import operators
from plait.frontends.python.arithmetic import compare
from plait.frontends.python.attributes import get_attribute
from plait.frontends.python.branching import Truth, choose, dispatch
from plait.frontends.python.expressions import Expressions
from plait.frontends.python.objects import (
    Box,
    GuardedObject,
    Range,
    TaggedUnion,
    is_dict,
    is_list,
    type_of,
)
from plait.frontends.python.prelude import iterables
from plait.frontends.traced.values import Abstract

_MATCH_THEMSELVES = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


def matches(scope: Expressions, pattern: ast.pattern, subject: Abstract) -> Truth:
    """Binds the pattern's names, if it matches."""
    found = _Matcher(scope).bindings(pattern, subject)

    def bind(bindings: Abstract) -> bool:
        for name, value in bindings or ():
            scope.assign(ast.Name(name), value)
        return bindings is not None

    return operators.truth(scope.context, operators.for_each_type(scope.context, bind, found))


class _Matcher:
    def __init__(self, scope: Expressions) -> None:
        self._scope, self._context, self._trace = scope, scope.context, scope.trace

    def bindings(self, pattern: ast.pattern, subject: Abstract) -> Abstract:
        """A tuple of pairs of a name and its value, or None."""
        context = self._context
        match pattern:
            case ast.MatchAs(inner, name):
                own = ((name, subject),) if name else ()
                return self._then(self.bindings(inner, subject), lambda: own) if inner else own
            case ast.MatchOr([first, *rest]):
                others = partial(self.bindings, ast.MatchOr(rest), subject) if rest else type(None)
                return self._each(
                    self.bindings(first, subject), lambda x: others() if x is None else x
                )
            case ast.MatchValue(value):
                is_equal = operators.binary(
                    context, operator.eq, subject, self._scope.evaluate(value)
                )
                return self._if(operators.truth(context, is_equal), tuple)
            case ast.MatchSingleton(constant):
                return self._if(operators.is_same(context, subject, constant), tuple)
        if isinstance(subject, TaggedUnion):
            return dispatch(self._trace, subject, partial(self.bindings, pattern))
        if isinstance(pattern, ast.MatchClass):
            return self._instance(pattern, subject)
        is_builtin = is_list(subject) or is_dict(subject)
        if (
            isinstance(subject, Box | GuardedObject)
            and not is_builtin
            and hasattr(type_of(subject), "__len__")
        ):
            raise CompileError(f"cannot compile this pattern for a {type_of(subject).__name__}")
        if isinstance(pattern, ast.MatchMapping):
            return self._mapping(pattern, subject) if is_dict(subject) else None
        assert isinstance(pattern, ast.MatchSequence)
        is_sequence = is_list(subject) or isinstance(subject, tuple | range | Range)
        if not is_sequence:
            return None
        return self._sequence(pattern.patterns, subject)

    def _sequence(self, patterns: Sequence[ast.pattern], subject: Abstract) -> Abstract:
        context, count = self._context, len(patterns)
        star = next((n for n, x in enumerate(patterns) if isinstance(x, ast.MatchStar)), None)

        def part(n: int) -> Abstract:
            if not isinstance(pattern := patterns[n], ast.MatchStar):
                place = n if star is None or n < star else n - count
                return self.bindings(pattern, operators.get_item(context, subject, place))
            if pattern.name is None:
                return ()
            rest = operators.get_item(context, subject, slice(n, n + 1 - count or None))
            return ((pattern.name, context.call(iterables.to_list, rest)),)

        op, least = (operator.eq, count) if star is None else (operator.ge, count - 1)
        fits = compare(self._trace, op, operators.length(context, subject), least)
        return self._if(fits, partial(self._all, [partial(part, n) for n in range(count)]))

    def _mapping(self, pattern: ast.MatchMapping, subject: Abstract) -> Abstract:
        if pattern.rest:
            raise CompileError("cannot compile `**` in a pattern")

        def part(node: ast.expr, inner: ast.pattern) -> Abstract:
            context, key = self._context, self._scope.evaluate(node)
            has_key = operators.truth(context, operators.contains(context, subject, key))
            return self._if(
                has_key, lambda: self.bindings(inner, operators.get_item(context, subject, key))
            )

        return self._all(
            [partial(part, *x) for x in zip(pattern.keys, pattern.patterns, strict=True)]
        )

    def _instance(self, pattern: ast.MatchClass, subject: Abstract) -> Abstract:
        context, kind = self._context, self._scope.evaluate(pattern.cls)
        if context.call(isinstance, subject, kind) is False:
            return None
        names = list(getattr(kind, "__match_args__", [None] if kind in _MATCH_THEMSELVES else ()))
        if len(pattern.patterns) > len(names):
            raise CompileError(f"this pattern has too many positions for {kind.__name__}")

        def part(name: str | None, inner: ast.pattern) -> Abstract:
            if name and not context.call(hasattr, subject, name):
                return None
            return self.bindings(inner, get_attribute(context, subject, name) if name else subject)

        names[len(pattern.patterns) :] = pattern.kwd_attrs
        pairs = zip(names, [*pattern.patterns, *pattern.kwd_patterns], strict=True)
        return self._all([partial(part, *pair) for pair in pairs])

    def _all(self, parts: Sequence[Callable[[], Abstract]]) -> Abstract:
        return self._then(parts[0](), partial(self._all, parts[1:])) if parts else ()

    def _then(self, found: Abstract, rest: Callable[[], Abstract]) -> Abstract:
        def joined(first: Abstract) -> Abstract:
            return self._each(rest(), lambda more: None if more is None else (*first, *more))

        return self._each(found, lambda first: None if first is None else joined(first))

    def _each(self, value: Abstract, work: Callable[[Abstract], Abstract]) -> Abstract:
        return operators.for_each_type(self._context, work, value)

    def _if(self, truth: Truth, then: Callable[[], Abstract]) -> Abstract:
        return choose(self._trace, truth, then, lambda: None)
