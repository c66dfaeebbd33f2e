"""Builds a variant's `Convention`, the tables that the native core reads for each call.

Guards and input bindings come from the `GuardBuilder`, and output specs from the `Result`.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import itemgetter, methodcaller
from typing import Any

import numpy as np

from plait.errors import CompileError, RunValueError
from plait.frontends.calls import packing, spans
from plait.frontends.calls.guarded import (
    Guarded,
    GuardedArray,
    GuardedEncoded,
    GuardedInstance,
    GuardedNumber,
    PackedContainer,
    SourcePath,
)
from plait.frontends.calls.guards import LENT, GuardBuilder, SpecialisationState
from plait.frontends.calls.results import (
    Built,
    BuiltContainer,
    Changing,
    FixedObject,
    Output,
    OutputView,
    Packed,
    PassedObject,
    Result,
    Selected,
    WriteBack,
    walk,
)
from plait.ir.compound import RefType
from plait.ir.graph import Graph, Module, Value
from plait.ir.types import Array
from plait.ops.effects import HostCall
from plait.runtime.calls import (
    Convention,
    Guard,
    InputBinding,
    OutputSource,
    OutputSpec,
    Pair,
    Role,
    Step,
    Test,
)
from plait.runtime.generators import lend

_LONGEST_RECORD = 8


def roles_of(boundary: GuardBuilder, main: Graph, result: Result) -> dict[SourcePath, Role]:
    """How each input is passed to the plan, in the order of main's parameters."""
    views = (part.base for part in walk(result) if isinstance(part, OutputView))
    viewed = {base.ref for base in views if isinstance(base, GuardedArray)}
    roles = {}
    for place, position in boundary.fed.items():
        if place in boundary.packers:
            roles[place] = Role.READ
        elif not isinstance(given := boundary.given[place], GuardedArray):
            roles[place] = Role.NUMBER if isinstance(given, GuardedNumber) else Role.SIZE
        elif isinstance(main.parameters[position].any_type, RefType):
            roles[place] = Role.WRITTEN
        else:
            is_viewed = given.ref in viewed or place in boundary.ordered
            roles[place] = Role.VIEWED if is_viewed else Role.READ
    return roles


def find_spans(
    boundary: GuardBuilder, roles: dict[SourcePath, Role], intent: SpecialisationState
) -> bool:
    """Records the arrays that must be passed as spans. Returns whether any is new.

    Those overlap in a group with a written array, or are strided and written or viewed.
    """
    known = len(intent.groups)
    plain = (at for at, given in boundary.given.items() if not isinstance(given, GuardedEncoded))
    places = [place for place in plain if isinstance(boundary.objects[place], np.ndarray)]
    arrays = {place: boundary.objects[place] for place in places}
    for place, array in arrays.items():
        is_shared = len(intent.groups.get(place, ())) > 1  # then it has been looked at already
        if roles.get(place) is Role.WRITTEN and not (array.flags.writeable or is_shared):
            raise RunValueError(f"the function may write to `{place.name}`, which is read-only")
    for positions in spans.overlapping(list(arrays.values())):
        members = [places[n] for n in positions]
        is_written = Role.WRITTEN in map(roles.get, members)
        for group in [members] if is_written else [[place] for place in members]:
            first = group[0]
            is_alone = len(group) == 1 and (
                roles.get(first) is Role.READ or _is_dense(arrays[first], boundary.given[first])
            )
            if is_alone or all(place in intent.groups for place in group):
                continue
            if not spans.is_regular([arrays[place] for place in group]):
                raise CompileError(
                    f"cannot write to or view {_names(group)} in place: that memory is not a run "
                    "of elements of one dtype. Pass a copy."
                )
            intent.groups |= dict.fromkeys(group, tuple((place, arrays[place]) for place in group))
    return len(intent.groups) > known


def _is_dense(array: Array, given: Guarded | None) -> bool:
    order = given.order if isinstance(given, GuardedArray) else range(array.ndim)
    return array.transpose(order).flags.c_contiguous


def convention_of(
    boundary: GuardBuilder,
    roles: dict[SourcePath, Role],
    intent: SpecialisationState,
    module: Module,
    result: Result,
) -> Convention:
    feeds = []
    for place, role in roles.items():
        if place is LENT:
            feeds.append(
                InputBinding(role, tuple(map(boundary.positions.__getitem__, boundary.lent)), lend)
            )
        elif group := intent.groups.get(place):
            arrange = partial(spans.arrange, [spans.traits(array) for _, array in group])
            feeds.append(
                InputBinding(role, tuple(boundary.positions[at] for at, _ in group), arrange)
            )
        elif place in boundary.packers:
            feeds.append(_binding_of_columns(boundary, place))
        elif isinstance(given := boundary.given[place], GuardedArray):
            feeds.append(
                InputBinding(role, (boundary.positions[place],), None, given.weights, given.order)
            )
        else:
            feeds.append(InputBinding(role, (boundary.positions[place],)))
    pieces = _Pieces(boundary, intent, module.main)
    pieces.add(result)
    if boundary.tensors:
        calls_python = any(isinstance(node.op, HostCall) for node in module.walk())
        pieces.give_tensors(calls_python or any(type(x) is Changing for x in walk(result)))
    guards, pairs = tuple(boundary.guards.values()), tuple(boundary.pairs)
    reads = any(_needs_elements(x, boundary) for x in walk(result))
    return Convention(*boundary.signature, guards, tuple(feeds), tuple(pieces.all), pairs, reads)


def _binding_of_columns(boundary: GuardBuilder, place: SourcePath) -> InputBinding:
    """That of the first container with rows also checks that no row has another name."""
    pools, position = boundary.pools, boundary.positions[place]
    if not (boundary.needs_rows_apart and pools and pools[0].parent == place):
        return InputBinding(Role.READ, (position,), itemgetter(0))
    lists = [at for at in boundary.given if type(boundary.objects[at]) is list]
    arrange = partial(_if_apart, len(pools))
    if arrange(*map(boundary.objects.get, [place, *pools, *lists])) is None:
        raise CompileError(
            f"a list is changed, and the function also reaches a list in `{place.name}` by "
            "another name. Use one name for it."
        )
    return InputBinding(
        Role.READ, (position, *map(boundary.positions.__getitem__, pools + lists)), arrange
    )


def _if_apart(pools: int, packed: Any, *lists: Any) -> Any:
    return packed[0] if packing.are_apart(lists[:pools], lists[pools:]) else None


def pieces_of(
    boundary: GuardBuilder, intent: SpecialisationState, outputs: Sequence[Value], result: Result
) -> tuple[OutputSpec, ...]:
    """Output specs for a result that is built from `outputs` instead of the plan's outputs."""
    pieces = _Pieces(boundary, intent, Graph((), (), tuple(outputs)))
    pieces.add(result)
    return tuple(pieces.all)


def convention_of_refusal(boundary: GuardBuilder) -> Convention:
    """Guards for the calls that would likely be refused too: those that differ only in data.

    They may be loose, since Python serves any call.
    """
    guards: list[Guard] = []
    positions: dict[int, int] = {}  # from each guard's old position to its new one
    closed: set[SourcePath] = set()  # those whose parts are not looked at
    for place, guard in boundary.guards.items():
        value = boundary.objects[place]
        if place.parent in closed or place in boundary.packers:
            closed.add(place)
            continue
        if isinstance(value, np.ndarray) and not value.flags.writeable:
            guard = guard._replace(test=Test.PREDICATE, expected=_is_read_only)
        elif guard.test is Test.ARRAY:
            guard = guard._replace(expected=(guard.expected[0], (-1,) * value.ndim))
        elif _is_data(guard, boundary.given.get(place), value):
            guard = guard._replace(test=Test.TYPE, expected=None)
            closed |= {place} if isinstance(value, list | dict | tuple) else set()
        positions[boundary.positions[place]] = len(guards)
        guards.append(guard._replace(parent=positions.get(guard.parent, 0)))
    pairs = tuple(
        Pair(positions[first], positions[second], is_same)
        for first, second, is_same in boundary.pairs
        if first in positions and second in positions
    )
    return Convention(*boundary.signature, tuple(guards), (), (), pairs)


def _is_data(guard: Guard, given: Guarded | None, value: Any) -> bool:
    if guard.test in (Test.LENGTH, Test.KEYS):
        return type(value) in (list, dict) or len(value) > _LONGEST_RECORD
    if guard.test is Test.PREDICATE:
        return isinstance(given, GuardedArray | PackedContainer)
    if guard.test is Test.SAME:
        return isinstance(given, GuardedInstance)
    return guard.test in (Test.BITS, Test.EQUAL) and not isinstance(value, bool | np.dtype)


def _is_read_only(array: Array) -> bool:
    return not array.flags.writeable


def _needs_elements(result: Result, boundary: GuardBuilder) -> bool:
    """Whether building it may read an array, or store one outside the arguments' containers."""
    match result:
        case WriteBack(parts=(PassedObject(given), _)):
            place: SourcePath | None = given.place
            while place and isinstance(boundary.objects[place], tuple | list | dict):
                if place.step in (Step.POSITIONAL, Step.KEYWORD):
                    return False
                place = place.parent if place.step in (Step.ITEM, Step.ENTRY) else None
            return True
    return isinstance(result, Built) and not isinstance(
        result, BuiltContainer | Changing | Selected
    )


def _names(places: Sequence[SourcePath]) -> str:
    return " and ".join(f"`{place.name}`" for place in places)


class _Pieces:
    """Flattens a `Result` into output specs, each after the specs of its parts."""

    def __init__(self, boundary: GuardBuilder, intent: SpecialisationState, main: Graph) -> None:
        self.all: list[OutputSpec] = []
        self._boundary, self._intent, self._main = boundary, intent, main
        self._positions: dict[Hashable, int] = {}

    def add(self, result: Result | int) -> int:
        if result not in self._positions:
            self._positions[result] = self._append(self._piece(result))
        return self._positions[result]

    def give_tensors(self, hands_out: bool) -> None:
        """Wraps the result's arrays as eager tensors, for a call that reads an eager tensor."""
        boundary, result = self._boundary, len(self.all) - 1
        arrays = (at for at, x in boundary.objects.items() if isinstance(x, np.ndarray))
        places = [*boundary.tensors, *(at for at in arrays if at.parent not in boundary.tensors)]
        parts = [self._append(self._guard(place)) for place in places]
        tensor = boundary.objects[places[0]]
        around = tensor._around_shared if hands_out else tensor._around
        self._append(OutputSpec(OutputSource.CALL, around, (result, *parts)))

    def _append(self, piece: OutputSpec) -> int:
        self.all.append(piece)
        return len(self.all) - 1

    def _piece(self, result: Result | int) -> OutputSpec:
        match result:
            case int():
                return OutputSpec(OutputSource.CONSTANT, result)
            case FixedObject(value):
                return OutputSpec(OutputSource.CONSTANT, value)
            case PassedObject(given):
                return self._guard(given.place)
            case Output():
                return self._output(result)
            case Packed(parts):
                return OutputSpec(OutputSource.TUPLE, None, tuple(map(self.add, parts)))
            case Built(function, parts):
                return OutputSpec(OutputSource.CALL, function, tuple(map(self.add, parts)))
        base = self._memory(result.base)
        numbers = map(self.add, (result.offset, *result.shape, *result.strides))
        return OutputSpec(OutputSource.CALL, _view, (base, *numbers))

    def _guard(self, place: SourcePath) -> OutputSpec:
        return OutputSpec(OutputSource.PROBE, self._boundary.positions[place])

    def _output(self, output: Output) -> OutputSpec:
        raw = OutputSpec(OutputSource.OUTPUT, output.position)
        is_list = not self._main.results[output.position].is_tensor
        if is_list or output.is_complex or output.type is complex:
            convert: Callable[[Any], Any] = partial(_converted, output)
            function = partial(_each, convert) if is_list else convert
            return OutputSpec(OutputSource.CALL, function, (self._append(raw),))
        if output.type is np.ndarray:
            return raw
        is_numpy = issubclass(output.type, np.generic)
        return OutputSpec(OutputSource.SCALAR if is_numpy else OutputSource.NUMBER, output.position)

    def _memory(self, base: Output | GuardedArray) -> int:
        if isinstance(base, Output):
            return self.add(base)
        if group := self._intent.groups.get(base.place):
            members = tuple(self._append(self._guard(place)) for place, _ in group)
            return self._append(OutputSpec(OutputSource.CALL, spans.flat, members))
        array = self._append(self._guard(base.place))
        if list(base.order) == sorted(base.order):
            return array
        return self._append(
            OutputSpec(OutputSource.CALL, methodcaller("transpose", base.order), (array,))
        )


def _converted(output: Output, array: Array) -> Any:
    if output.is_complex or output.type is complex:
        array = array.view(np.result_type(array.dtype, np.complex64))[..., 0]
    return array if output.type is np.ndarray else output.type(array[()])


def _each(convert: Callable[[Any], Any], items: list[Any]) -> list[Any]:
    return [_each(convert, item) if type(item) is list else convert(item) for item in items]


def _view(base: Array, offset: int, *numbers: int) -> Array:
    shape, strides = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    start = 0 if 0 in shape else offset * base.itemsize
    return np.ndarray(shape, base.dtype, base, start, [step * base.itemsize for step in strides])
