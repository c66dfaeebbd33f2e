"""The equality of items in containers, which in CPython is `a is b or a == b`.

The two differ for a NaN, and for an array. A compiled float has no identity, so where a NaN meets a
NaN, Python replays the call. That takes no check if one of them is **unshared**: made in this
iteration and not yet put anywhere, or in a field that no two tuples share (`sharing.py`).
"""

import operator
from functools import partial

from plait.frontends.python import operators
from plait.frontends.python.arithmetic import as_value
from plait.frontends.python.branching import Truth, choose
from plait.frontends.python.context import Context
from plait.frontends.python.objects import Box, GuardedObject, TaggedUnion, is_array, is_number
from plait.frontends.python.unique_fields import possible_nans
from plait.frontends.traced.faults import NAN_ITEM, NAN_ORDER
from plait.frontends.traced.values import Abstract, python_type
from plait.ops.composites.tracer import Tracer
from plait.runtime.plan import FailureKind


def matches(context: Context, a: Abstract, b: Abstract) -> Abstract:
    """Whether two items count as equal."""
    trace = context.trace
    if not all(is_number(x) for x in (*_options(a), *_options(b))):
        return operators.for_each_type(context, partial(_of_objects, context), a, b)
    equal = _equal(context, a, b)
    if _nan_types(context, a) & _nan_types(context, b):
        flags = (_equal(context, x, x) for x in (a, b))
        one, other = (x if isinstance(x, Tracer) else trace.constant(x) for x in flags)
        trace.require(
            one | other, FailureKind.VALUE, NAN_ORDER if context.is_ordering else NAN_ITEM
        )
    return as_value(equal)


def sorts_before(context: Context, a: Abstract, b: Abstract) -> Abstract:
    """`a < b` in a sort. Without a NaN, every stable algorithm gives CPython's order."""
    outer, context.is_sorting = context.is_sorting, True
    try:
        return as_value(operators.truth(context, operators.binary(context, operator.lt, a, b)))
    finally:
        context.is_sorting = outer


def _of_objects(context: Context, a: Abstract, b: Abstract) -> Abstract:
    if is_number(a) and is_number(b):
        return matches(context, a, b)
    if a is b:
        return True
    are_given = all(isinstance(x, Box | GuardedObject) and x.given for x in (a, b))
    same = (are_given or (is_array(a) and is_array(b))) and operators.is_same(context, a, b)
    return choose(context.trace, same, lambda: True, lambda: as_value(_equal(context, a, b)))


def _equal(context: Context, a: Abstract, b: Abstract) -> Truth:
    return operators.truth(context, operators.binary(context, operator.eq, a, b))


def _options(x: Abstract) -> tuple[Abstract, ...]:
    return x.options if isinstance(x, TaggedUnion) else (x,)


def _nan_types(context: Context, number: Abstract) -> set[type]:
    """The types in which a number may be a NaN that has another name."""
    return {python_type(x) for x in possible_nans(number) if x not in context.unshared}
