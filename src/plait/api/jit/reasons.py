"""Says why a call needed a new variant."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from plait.frontends.calls.guarded import Fixed, Guarded, GuardedArray, PackedContainer, SourcePath
from plait.frontends.calls.guards import GuardBuilder
from plait.ir.sizes import Expr
from plait.runtime.calls import Guard, Step, Test

Summary: TypeAlias = Mapping[SourcePath, str]
"""What a variant expects at each source path."""

_MAX_NAMED = 4


def summarise(boundary: GuardBuilder) -> Summary:
    return {
        place: _expectation(boundary.guards[place], given, boundary.objects[place])
        for place, given in boundary.given.items()
        if place.step is not Step.HOLDER and place not in boundary.tensors
    }


def reason_for(boundary: GuardBuilder, earlier: Sequence[Summary]) -> str:
    """How the call differs from the earlier variant that is most like it."""
    if not earlier:
        return "this is its first call"
    new = summarise(boundary)
    alike = [old for old in reversed(earlier) if _arguments(old) == _arguments(new)]
    if not alike:
        return "it is given other arguments, or the same ones in another way"
    changes = min((_changes(old, new, boundary) for old in alike), key=len)
    if not changes:
        return (
            "its sizes or strides break what each variant assumes, such as two lengths being equal"
        )
    more = f"; and {len(changes) - _MAX_NAMED} more" if len(changes) > _MAX_NAMED else ""
    return "; ".join(changes[:_MAX_NAMED]) + more


def _changes(old: Summary, new: Summary, boundary: GuardBuilder) -> list[str]:
    actual = {place: _actual(boundary, place, new[place]) for place in new if place in old}
    return [
        f"`{place.name}` was {old[place]}, and is now {actual[place]}"
        for place in actual
        if old[place] not in (new[place], actual[place])
    ]


def _arguments(summary: Summary) -> set[SourcePath]:
    return {place for place in summary if place.parent is None}


def _expectation(guard: Guard, given: Guarded | None, value: Any) -> str:
    kind = type(value).__name__
    if isinstance(given, GuardedArray) and guard.test is Test.ARRAY:
        return _array(given, [size if isinstance(size, int) else "?" for size in given.shape])
    match guard.test:
        case Test.ABSENT:
            return "undefined"
        case Test.TYPE if isinstance(given, Fixed):
            return "an int from 0 to 2**31 - 1" if isinstance(given.value, Expr) else str(value)
        case Test.TYPE:
            return f"any {kind}"
        case Test.LENGTH:
            return f"a {kind} of {len(value)}"
        case Test.KEYS:
            return f"a dict with the keys {reprlib.repr(list(value))}"
        case Test.CODE:
            return repr(value.__code__)
        case Test.SAME if not isinstance(given, Fixed):
            return f"the {kind} at {id(value):#x}"
    return reprlib.repr(value)


def _actual(boundary: GuardBuilder, place: SourcePath, expectation: str) -> str:
    given, value = boundary.given[place], boundary.objects[place]
    if isinstance(given, GuardedArray):
        return _array(given, value.shape)
    is_passed = place in boundary.fed or isinstance(given, PackedContainer)
    return reprlib.repr(value) if is_passed else expectation


def _array(given: GuardedArray, shape: Sequence[object]) -> str:
    layout = "" if given.strides is None else ", strided or overlapping"
    if list(given.order) != sorted(given.order):
        layout += f", with its axes in the memory order {given.order}"
    return f"{given.dtype}[{', '.join(map(str, shape))}]{layout}"
