"""`repeat` for a jitted function. With no feed, the loop over the steps is compiled too.

With a feed each step is a call of its own, since an item may need another variant. The feed and
the steps take turns on the caller's thread, so each sees what the other has changed.
"""

import copy
import gc
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from plait.api.feeding import add_progress, next_item
from plait.errors import InputError, PlaitError
from plait.frontends.numpy import generators
from plait.runtime import Relay

_GENERATORS = np.random.Generator | np.random.RandomState
_IMMUTABLE = frozenset((float, int, bool, complex, str, type(None), np.float32, np.float64))


def loop_over(step: Callable[..., Any], has_aux: bool) -> Callable[[int, Any], Any]:
    def repeat(count: int, state: Any) -> Any:
        for _ in range(count):
            state = step(state)
        return state

    def repeat_with_aux(count: int, state: Any) -> Any:
        for _ in range(count - 1):
            state, _aux = step(state)
        return step(state)

    return repeat_with_aux if has_aux else repeat


def run_fed(
    step: Callable[..., Any],
    count: int,
    state: Any,
    feed: Iterable[Any],
    has_aux: bool,
    timeout: float | None,
) -> Any:
    items, relay, result = iter(feed), Relay(timeout), state
    for _ in range(count):
        try:
            item = _copied(next_item(items))
        except PlaitError as error:
            add_progress(error, relay, count)
            raise
        try:
            result = state = relay.call(step, state, item)
        except PlaitError as error:
            add_progress(error, relay)
            raise
        except Exception as error:  # the program's own, whose `args` stay as they are
            error.add_note(f"(after {relay.steps} step{'s' * (relay.steps != 1)})")
            raise
        if has_aux:
            state, _aux = result
    return result


def _copied(item: object) -> tuple[Any, ...]:
    """A copy of a feed's item, which the state may keep while the feed fills its arrays again."""
    if not isinstance(item, tuple):
        kind = type(item).__name__
        raise InputError(f"an item of `feed` must be a tuple of arguments, not {kind}")
    parts = []
    copies: dict[int, Any] = {}  # as the memo of `deepcopy`
    for part in item:
        if type(part) is np.ndarray and not part.dtype.hasobject and id(part) not in copies:
            copies[id(part)] = part.copy("K")
            parts.append(copies[id(part)])
        elif type(part) in _IMMUTABLE:
            parts.append(part)
        else:
            copies |= {id(x): x for x in _shared_within(part)}
            parts.append(copy.deepcopy(part, copies))
    return tuple(parts)


def _shared_within(value: object) -> Iterator[object]:
    """Copies of a generator would give every step the same draws, and a module has no copy."""
    pending, seen = [value], set()
    while pending:
        if type(value := pending.pop()) in _IMMUTABLE or id(value) in seen:
            continue
        seen.add(id(value))
        if generators.has_state(value) or isinstance(value, ModuleType | _GENERATORS):
            yield value
        elif not (isinstance(value, type | FunctionType) or hasattr(value, "__deepcopy__")):
            pending += gc.get_referents(value)
