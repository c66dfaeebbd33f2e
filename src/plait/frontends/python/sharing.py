"""Escape analysis for floats: finds those that no container can hold, as objects of CPython's."""

from collections.abc import Iterator
from contextlib import contextmanager

from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.context import Context
from plait.frontends.python.objects import scope_of, walk
from plait.frontends.traced.values import Abstract, Scalar


@contextmanager
def searching(context: Context, items: Abstract, wanted: Abstract) -> Iterator[None]:
    """Within it, `Context.unshared` has the parts of `wanted` that cannot be among the items."""
    trace, outer = context.trace, context.unshared
    parts = (x for x in walk(wanted) if isinstance(x, Scalar) and x.term.dtype.is_float)
    if found := [x for x in parts if x.term.value not in trace.passed_on]:
        side = PathState(trace, trace.state)
        contents = (items, *(side[box] for box in side.boxes_in(items)))
        held = {x.term.value for x in walk(contents) if isinstance(x, Scalar)}
        regions = (x for x in trace.regions if scope_of(trace, x) is scope_of(trace))
        made = {value for region in regions for node in region.nodes for value in node.outputs}
        context.unshared |= {x for x in found if x.term.value in made and x.term.value not in held}
    try:
        yield
    finally:
        context.unshared = outer
