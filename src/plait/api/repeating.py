"""`Model.repeat`: many steps in one native call, or as a stateful model if its state grows."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from plait.api.dispatch import Dispatcher
from plait.api.feeding import add_progress, checked_count, next_item, run_beside
from plait.api.inputs import check_names, describe_type, prepare_inputs, prepare_value
from plait.api.names import describe_unknown
from plait.api.stateful import Stateful
from plait.errors import InputError, PlaitError, RunError
from plait.frontends.spec import TensorSpec
from plait.runtime import Repetition

_WORTH_GROWING = 16
"""Fewer steps copy their state, which takes less than compiling the plans that would not."""


def repeat(
    dispatcher: Dispatcher,
    count: int,
    inputs: Mapping[str, Any],
    carry: Mapping[str, str],
    feed: Iterable[Mapping[str, Any]] | None,
    collect: Iterable[str],
) -> list[Any]:
    """The outputs, in the model's order."""
    specs, outputs = dispatcher.compiled.inputs, dispatcher.compiled.outputs
    count = checked_count(count)
    check_names(inputs, specs)
    given = tuple(prepare_value(inputs[s.name], s) if s.name in inputs else None for s in specs)
    carries, collected = find_carries(carry, specs, outputs), _collected(collect, outputs)
    items = None if feed is None else iter(feed)
    if count >= _WORTH_GROWING and _may_grow(dispatcher, carries, given, collected):
        state = Stateful(dispatcher, carries)
        if state.grows_in_place:
            return _grow(state, dispatcher, count, given, dict(carries), items, collected)
    steps = Repetition(count, given, carries, collected, items is not None)
    try:
        if items is None:
            _run(dispatcher, steps)
        else:
            fill = partial(_feed, steps, items, count, specs)
            run_beside(steps, count, partial(_run, dispatcher, steps), fill)
        return steps.take_outputs()
    finally:
        steps.clear()  # a traceback would keep its memory


def _may_grow(
    dispatcher: Dispatcher,
    carries: Sequence[tuple[int, int]],
    given: Sequence[Any],
    collected: Sequence[int],
) -> bool:
    """Whether some carried output is not declared to have the shape of its input.

    Limits apply to a native call, so with those all steps stay in one.
    """
    options, compiled = dispatcher.request.options, dispatcher.compiled
    if options.timeout or options.memory_limit or options.device != "cpu":
        return False
    if any(given[target] is None or source in collected for target, source in carries):
        return False
    shapes = [(compiled.inputs[to].shape, compiled.outputs[of].shape) for to, of in carries]
    return any(old and (old != new or None in old) for old, new in shapes)


def _grow(
    state: Stateful,
    dispatcher: Dispatcher,
    count: int,
    given: Sequence[Any],
    carry: Mapping[int, int],
    items: Iterator[Any] | None,
    collected: Sequence[int],
) -> list[Any]:
    specs, outputs = dispatcher.compiled.inputs, dispatcher.compiled.outputs
    first = {spec.name: x for spec, x in zip(specs, given, strict=True) if x is not None}
    later = {
        s.name: first[s.name] for n, s in enumerate(specs) if s.name in first and n not in carry
    }
    stacks: dict[int, list[Any]] = {position: [] for position in collected}
    for step in range(count):
        try:
            item = {} if items is None else _checked_item(next_item(items))
            results = state.advance({**(later if step else first), **item})
            for position, stack in stacks.items():
                stack.append(results[position])
                if stack[-1].shape != stack[0].shape:
                    raise RunError(
                        f"cannot collect {outputs[position].name!r}: its shape changed from "
                        f"{list(stack[0].shape)} to {list(stack[-1].shape)}"
                    )
        except PlaitError as error:
            add_progress(error, step, count)
            raise
    results |= {carry[n]: x.copy() for n, x in state.carried().items() if carry[n] not in results}
    results |= {position: np.stack(stack) for position, stack in stacks.items()}
    return [results[position] for position in range(len(outputs))]


def _checked_item(item: Any) -> Mapping[str, Any]:
    if type(item) is not dict and not isinstance(item, Mapping):
        raise InputError(f"an item of `feed` must be a dict of inputs, not {type(item).__name__}")
    return item


def _run(dispatcher: Dispatcher, steps: Repetition) -> None:
    specs = dispatcher.compiled.inputs
    try:
        while True:
            tried = dispatcher.runners
            if steps.run(dispatcher.programs()):
                return
            # Copies that a traceback may keep, without their counting as live.
            pairs = zip(specs, copy.deepcopy(steps.staged()), strict=True)
            given = {spec.name: value for spec, value in pairs if value is not None}
            dispatcher.extend(prepare_inputs(given, specs), tried)
    except PlaitError as error:
        add_progress(error, steps)
        raise


def _feed(steps: Repetition, items: Iterator[Any], count: int, specs: Sequence[TensorSpec]) -> None:
    known = {spec.name: (position, spec) for position, spec in enumerate(specs)}
    for _ in range(count):
        item = _checked_item(next_item(items))
        values = {}
        for name, value in item.items():
            if name not in known:
                check_names(item, specs)
            position, spec = known[name]
            # The step checks an array's shape, and `put` copies it from any layout.
            is_ready = type(value) is np.ndarray and value.dtype == spec.dtype
            values[position] = value if is_ready else prepare_value(value, spec)
        if not steps.put(values):
            return


def find_carries(
    carry: Mapping[str, str], inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> list[tuple[int, int]]:
    if not isinstance(carry, Mapping):
        raise TypeError(f'`carry` maps inputs to outputs, as in {{"state": "next"}}; got {carry!r}')
    targets = _positions(list(carry), inputs, "input")
    sources = _positions(list(carry.values()), outputs, "output")
    for target, source in zip(targets, sources, strict=True):
        to, of = inputs[target], outputs[source]
        if of.dtype not in (to.dtype, object):  # object, until a call has shown it
            raise InputError(
                f"cannot carry output {of.name!r} ({describe_type(of)}) "
                f"to input {to.name!r} ({describe_type(to)})"
            )
    return list(zip(targets, sources, strict=True))


def _collected(collect: Iterable[str], outputs: Sequence[TensorSpec]) -> list[int]:
    if isinstance(collect, str) or not isinstance(collect, Iterable):
        raise TypeError(f'`collect` is a list of names, as in ["output"]; got {collect!r}')
    positions = _positions(list(dict.fromkeys(collect)), outputs, "output")
    for spec in map(outputs.__getitem__, positions):
        if spec.containers:
            raise InputError(f"cannot collect {spec.name!r}: {describe_type(spec)} is no tensor")
    return positions


def _positions(names: Sequence[str], specs: Sequence[TensorSpec], kind: str) -> list[int]:
    known = [spec.name for spec in specs]
    if unknown := [name for name in names if name not in known]:
        raise InputError(describe_unknown(kind, unknown, known))
    return list(map(known.index, names))
