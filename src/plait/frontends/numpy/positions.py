"""Normalises an integer index or a slice along one axis, by Python's rules.

What the bounds and the known facts do not decide is assumed if it depends on the arguments alone,
and is otherwise worked out as the program runs.
"""

from typing import NamedTuple

from plait.frontends.numpy.bounds import out_of_bounds
from plait.frontends.numpy.conversion import check, index
from plait.frontends.traced.trace import Trace
from plait.ir.compound import fresh_symbol
from plait.ir.sizes import LARGEST, Size, bounds, ceil_divide, maximum, minimum, of_atom
from plait.ops.composites.shaping import BEYOND_ANY_AXIS
from plait.ops.composites.tracer import where
from plait.ops.sizing import BindSize
from plait.runtime.plan import FailureKind


class IndexRun(NamedTuple):
    """A normalised slice: `length` elements from `start`, `step` apart."""

    start: Size
    length: Size
    step: Size


def holds(trace: Trace, margin: Size) -> bool:
    """Whether `margin >= 0` is known, or holds for the example and is now a guard."""
    assumptions = trace.assumptions
    if assumptions.is_run_time(margin):
        return assumptions.is_known(margin)
    return assumptions.assume(margin)


def position(trace: Trace, given: Size, size: Size, axis: int) -> Size:
    """An index counted from the start. The program raises IndexError if it is out of range."""
    if isinstance(given, int) and isinstance(size, int) and not -size <= given < size:
        raise IndexError(out_of_bounds(axis).format(given, size))
    if isinstance(given, int) and abs(given) > BEYOND_ANY_AXIS:
        raise IndexError(f"index {given} is out of bounds")
    if holds(trace, given):
        found, margin = given, size - 1 - given
    elif trace.assumptions.is_known(-given - 1):
        found = margin = given + size
    else:
        return _wrapped(trace, given, size, axis)
    if not holds(trace, margin):
        check(trace, margin, FailureKind.INDEX, out_of_bounds(axis), given, size)
    return found


def _wrapped(trace: Trace, given: Size, size: Size, axis: int) -> Size:
    """A select, and not a formula, since a loop can tell beforehand that it never wraps."""
    if (key := ("position", given, size)) not in trace.region.memo:
        term = trace.integer(given)
        term = where(term < 0, term + trace.integer(size), term)
        unchecked = trace.size(term)
        margin = minimum(unchecked, size - 1 - maximum(unchecked, 0))
        check(trace, margin, FailureKind.INDEX, out_of_bounds(axis), given, size)
        symbol = fresh_symbol(0, min(max(bounds(size)[1], 2), LARGEST) - 1)
        trace.control(BindSize(symbol), trace.sizes([unchecked], ()))
        trace.region.facts.append(size - 1 - of_atom(symbol))
        trace.region.memo[key] = of_atom(symbol)
    return trace.region.memo[key]  # type: ignore[return-value]


def run(trace: Trace, cut: slice, size: Size) -> IndexRun:
    start, stop, step = (
        None if bound is None else index(trace, bound) for bound in (cut.start, cut.stop, cut.step)
    )
    step = 1 if step is None else step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if isinstance(step, int):
        step = max(-BEYOND_ANY_AXIS, min(step, BEYOND_ANY_AXIS))
    if holds(trace, step - 1):
        return _forward(trace, start, stop, step, size)
    if holds(trace, -step - 1):
        return _backward(trace, start, stop, step, size)
    pace = maximum(step, -step)
    check(trace, pace - 1, FailureKind.VALUE, "slice step cannot be {}", step)
    rises = maximum(minimum(step, 1), 0)
    up, down = _forward(trace, start, stop, pace, size), _backward(trace, start, stop, -pace, size)
    first, length = (rises * a + (1 - rises) * b for a, b in zip(up[:2], down[:2], strict=True))
    return IndexRun(trace.size(trace.integer(first)), trace.named(length), step)


def _forward(
    trace: Trace, start: Size | None, stop: Size | None, step: Size, size: Size
) -> IndexRun:
    first = 0 if start is None else _clamped(trace, start, size, 0)
    last = size if stop is None else _clamped(trace, stop, size, 0)
    return IndexRun(first, ceil_divide(at_least_zero(trace, last - first), step), step)


def _backward(
    trace: Trace, start: Size | None, stop: Size | None, step: Size, size: Size
) -> IndexRun:
    first = size - 1 if start is None else _clamped(trace, start, size, -1)
    last = -1 if stop is None else _clamped(trace, stop, size, -1)
    return IndexRun(first, ceil_divide(at_least_zero(trace, first - last), -step), step)


def _clamped(trace: Trace, bound: Size, size: Size, low: int) -> Size:
    """A slice's bound counted from the start, and kept within `[low, size + low]`."""
    high, is_known = size + low, trace.assumptions.is_known
    if isinstance(bound, int) and abs(bound) >= BEYOND_ANY_AXIS:
        return high if bound > 0 else low
    if holds(trace, bound):
        return bound if holds(trace, high - bound) else minimum(bound, high)
    if is_known(-bound - 1):
        return bound + size if holds(trace, bound + size - low) else maximum(bound + size, low)
    is_negative = -maximum(minimum(bound, 0), -1)
    return minimum(maximum(bound + is_negative * size, low), high)


def at_least_zero(trace: Trace, size: Size) -> Size:
    if trace.assumptions.is_run_time(size):
        return trace.assumptions.at_least_zero(size)
    return size if holds(trace, size) else maximum(size, 0)
