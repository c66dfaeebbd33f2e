"""The equality of items in containers, which in CPython is `a is b or a == b`.

The two differ for a NaN, and for an array. A compiled float has no identity, so where a NaN meets a
NaN, Python replays the call. That takes no check if one of them is **unshared**: made in this
iteration, as by arithmetic or by reading an array, and not yet put anywhere.
"""

import operator
from functools import partial

import numpy as np

from plait.frontends.python import operators
from plait.frontends.python.arithmetic import as_value
from plait.frontends.python.branching import Truth, choose
from plait.frontends.python.context import Context
from plait.frontends.python.objects import Box, GuardedObject, TaggedUnion, is_array, is_number
from plait.frontends.traced.faults import NAN_ITEM, NAN_ORDER
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ops.composites.tracer import Tracer
from plait.runtime.plan import FailureKind


def matches(context: Context, a: Abstract, b: Abstract, is_ordered: bool = False) -> Abstract:
    """Whether two items count as equal. `is_ordered` if that is for `<` or the like."""
    trace = context.trace
    if not all(is_number(x) for x in (*_options(a), *_options(b))):
        return operators.for_each_type(context, partial(_of_objects, context, is_ordered), a, b)
    equal = _equal(context, a, b)
    is_too_late = is_ordered and (trace.origin.text in trace.after_effects or not trace.budget)
    if _nan_types(context, a) & _nan_types(context, b) and not is_too_late:
        flags = (_equal(context, x, x) for x in (a, b))
        one, other = (x if isinstance(x, Tracer) else trace.constant(x) for x in flags)
        trace.require(one | other, FailureKind.VALUE, NAN_ORDER if is_ordered else NAN_ITEM)
    return as_value(equal)


def _of_objects(context: Context, is_ordered: bool, a: Abstract, b: Abstract) -> Abstract:
    if is_number(a) and is_number(b):
        return matches(context, a, b, is_ordered)
    if a is b:
        return True
    if is_ordered and operators.are_plain_sequences(context, a, b):
        return operators.compare_sequences(context, operator.eq, a, b, is_ordered)
    are_given = all(isinstance(x, Box | GuardedObject) and x.given for x in (a, b))
    same = (are_given or (is_array(a) and is_array(b))) and operators.is_same(context, a, b)
    return choose(context.trace, same, lambda: True, lambda: as_value(_equal(context, a, b)))


def _equal(context: Context, a: Abstract, b: Abstract) -> Truth:
    return operators.truth(context, operators.binary(context, operator.eq, a, b))


def _options(x: Abstract) -> tuple[Abstract, ...]:
    return x.options if isinstance(x, TaggedUnion) else (x,)


def _nan_types(context: Context, number: Abstract) -> set[type]:
    """The types in which a number may be a NaN that has another name."""
    return {
        python_type(x)
        for x in _options(number)
        if np.dtype(python_type(x)).kind in "fc"
        and (x not in context.unshared if isinstance(x, Scalar) else x != x)
    }
