"""Turns a failure of a variant's plan into the plain function's exception, and its changes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np

from plait.records import dataclass
from plait.runtime.calls import Convention, Guard, OutputSource, OutputSpec, Step
from plait.runtime.failures import Carried, carried_by, record_of, unlocated


class Ending(NamedTuple):
    """Output specs that apply a failed call's changes. The last one builds its exception."""

    pieces: Sequence[OutputSpec]
    carried: Sequence[Carried] | None  # their outputs; otherwise those are the failure's numbers
    is_statement: bool  # whether the program's own `raise` leads to it


@dataclass(frozen=True)
class Errors:
    """A variant's failure policy: when to replay a call, and how else to build its exception."""

    can_replay: bool  # its plan changes nothing outside itself
    only_writes: bool  # or nothing but arrays
    must_replay: bool  # even for a `raise`: changes to objects, or an earlier error, may be missing
    endings: Mapping[str, Ending] = field(default_factory=dict)  # by the failures' templates
    gathers: Mapping[tuple[str, str], str] = field(default_factory=dict)  # to NumPy's templates
    early: frozenset[tuple[str, str]] = frozenset()  # origins and templates ahead of all effects
    limits: Sequence[str] = ()  # the templates of failures at which Python would go on

    def wants_replay(self, error: BaseException) -> bool:
        if (record := record_of(error)) is None:
            return self.can_replay
        failure = record[0]
        if not self.can_replay:
            return (failure.origin, failure.template) in self.early
        ending = self.endings.get(failure.template)
        return self.must_replay or not (ending and ending.is_statement)

    def exception_for(
        self, error: BaseException, convention: Convention, args: Any, kwargs: Mapping[str, Any]
    ) -> BaseException:
        """Applies the changes that the call made before it failed, and gives what it raises."""
        if (record := record_of(error)) is None:
            return error
        failure, *numbers = record
        if (ending := self.endings.get(failure.template)) is None:
            if failure.template in self.limits:
                return error
            template = self.gathers.get((failure.origin, failure.template), failure.template)
            return unlocated(replace(failure, template=template), *numbers)
        is_carried = ending.carried is not None
        outputs = carried_by(error, ending.carried or ()) if is_carried else map(np.array, numbers)

        def found(position: int) -> Any:
            return _object(convention.guards, position, args, kwargs)

        exception: BaseException = _assembled(ending.pieces, list(outputs), found)
        return exception


def _assembled(
    pieces: Sequence[OutputSpec], outputs: Sequence[Any], found: Callable[[int], Any]
) -> Any:
    """Evaluates output specs as the native core does. All look-ups precede any change."""
    objects = {
        piece.value: found(piece.value) for piece in pieces if piece.source is OutputSource.PROBE
    }
    made: list[Any] = []
    for source, value, parts in pieces:
        match source:
            case OutputSource.OUTPUT:
                made.append(outputs[value])
            case OutputSource.SCALAR:
                made.append(outputs[value][()])
            case OutputSource.NUMBER:
                made.append(outputs[value].item())
            case OutputSource.PROBE:
                made.append(objects[value])
            case OutputSource.CONSTANT:
                made.append(value)
            case OutputSource.TUPLE:
                made.append(tuple(made[n] for n in parts))
            case OutputSource.CALL:
                made.append(value(*(made[n] for n in parts)))
    return made[-1]


def _object(guards: Sequence[Guard], position: int, args: Any, kwargs: Mapping[str, Any]) -> Any:
    parent, step, key, *_ = guards[position]
    match step:
        case Step.POSITIONAL:
            return args[key]
        case Step.KEYWORD:
            return kwargs[key]
        case Step.HOLDER:
            return key
    owner = _object(guards, parent, args, kwargs)
    if step is Step.CONVERSION:
        return key(owner)
    if step is Step.CELL:
        return owner.__closure__[key].cell_contents
    return getattr(owner, key) if step is Step.ATTRIBUTE else owner[key]
