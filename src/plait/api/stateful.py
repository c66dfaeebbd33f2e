"""`Model.stateful`: a model that keeps some of its outputs, as inputs of its next call."""

import copy
import threading
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from plait.api.dispatch import Dispatcher, Runner
from plait.api.inputs import check_names, describe_type, merge_inputs, prepare_inputs
from plait.api.steps import StepCache, StepPlans, Steps
from plait.errors import InputError
from plait.runtime import aligned_empty
from plait.runtime.plan import ALIGNMENT

if TYPE_CHECKING:
    from plait.api.compiling_steps import StepCompiler

MAX_PLANS = 8
"""A call that none of so many accepts copies its state."""

_LEAST_ROOM = 64


class _Linked(NamedTuple):
    plans: StepPlans
    measure: Runner
    step: Runner
    others: tuple[int, ...]  # the positions of the inputs that do not grow
    outputs: tuple[int, ...]  # and those of the outputs


class _Code:
    """The plans for one way to carry a model's state. Any number of states share them."""

    def __init__(self, model: Dispatcher, carry: Mapping[int, int], last_row: int | None) -> None:
        self._carry, self._last_row = carry, last_row
        self.linked: tuple[_Linked, ...] = ()
        steps = StepCache(model, carry, last_row).read()
        self._adopt(model, steps or self._compiler(model).first())

    def extend(self, model: Dispatcher, arrays: Sequence[Any]) -> None:
        if self.steps.grows and len(self.linked) < MAX_PLANS:
            self._adopt(model, self._compiler(model).extended(self.steps, arrays))

    def _compiler(self, model: Dispatcher) -> "StepCompiler":
        from plait.api.compiling_steps import StepCompiler

        return StepCompiler(model, self._carry, self._last_row)

    def _adopt(self, model: Dispatcher, steps: Steps) -> None:
        linked = list(self.linked)
        for plans in steps.plans[len(linked) :]:
            growing = {n for stores, _ in plans.groups for n in chain(*stores)}
            grown = {self._carry[position] for position in growing}
            others = (n for n in range(len(model.compiled.inputs)) if n not in growing)
            outputs = (n for n in range(len(model.compiled.outputs)) if n not in grown)
            measure, step = (model.link(x).run for x in plans[1:])
            linked.append(_Linked(plans, measure, step, tuple(others), tuple(outputs)))
        self.steps, self.linked = steps, tuple(linked)


_code: WeakKeyDictionary[Dispatcher, dict[object, _Code]] = WeakKeyDictionary()


class Stateful:
    """A model with a state, made by `Model.stateful`. Calls from several threads take turns."""

    def __init__(
        self, model: Dispatcher, carry: Sequence[tuple[int, int]], last_row: int | None = None
    ) -> None:
        """`carry` has positions. The output at `last_row` may have only the last of its rows."""
        self._model, self._carry, self._lock = model, dict(carry), threading.Lock()
        self._specs, self._last_row = model.compiled.inputs, last_row
        self._names = [spec.name for spec in self._specs]
        known, key = _code.setdefault(model, {}), (tuple(carry), last_row)
        self._code = known.get(key) or known.setdefault(key, _Code(model, self._carry, last_row))
        self.expected_length = 0  # stores are made at least so long
        self.starts_empty = False  # whether a first state takes only its batch size from the inputs
        self._given_count = len(self._names) - len(self._carry)
        self._kept: dict[int, Any] = {}  # what is carried and lies in no store
        self._linked: _Linked | None = None  # for which the stores are laid out
        self._lengths: Sequence[NDArray[Any]] = ()
        self._stores: Sequence[NDArray[Any]] = ()

    @property
    def grows_in_place(self) -> bool:
        """Whether some carried tensor is extended without being copied."""
        return self._code.steps.grows

    def reset(self) -> None:
        """Forget the state, so that the next call is a first one."""
        with self._lock:
            self._clear()

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """Run the model. A carried input that is given replaces the one that was kept.

        A carried output is a read-only view of the state, which a later call may change.
        """
        given = merge_inputs(inputs, named, self._names)
        with self._lock:
            results = self.advance(given)
            state = self.carried()
            results |= {self._carry[n]: _read_only(value) for n, value in state.items()}
        return {spec.name: results[n] for n, spec in enumerate(self._model.compiled.outputs)}

    def __copy__(self) -> "Stateful":
        """The same model, with a state of its own that starts as this one's."""
        fork = Stateful(self._model, list(self._carry.items()), self._last_row)
        with self._lock:
            fork._kept = copy.deepcopy(self.carried())
        return fork

    def __deepcopy__(self, memo: dict[int, Any]) -> "Stateful":
        return self.__copy__()

    def __repr__(self) -> str:
        return f"<plait.Stateful keeping {[self._names[n] for n in self._carry]}>"

    def advance(self, given: Mapping[str, Any]) -> dict[int, Any]:
        """The outputs by position, less those that grow in place. It takes no lock."""
        if (linked := self._linked) and len(given) == self._given_count:
            # The plan checks all the rest, a missing input included.
            arrays = [self._kept.get(n, given.get(self._names[n], ...)) for n in linked.others]
            if (results := self._step(linked, arrays)) is not None:
                return results
        arrays = self._prepared(given)
        if linked and given.keys().isdisjoint(self._names[n] for n in self._carry):
            results = self._step(linked, [arrays[n] for n in linked.others])
            if results is not None:
                return results
        before = self._kept, self._linked, self._lengths, self._stores
        try:
            return self._step_afresh(arrays)
        except BaseException:
            self._kept, self._linked, self._lengths, self._stores = before
            raise

    def carried(self) -> dict[int, Any]:
        """The state, by the positions of its inputs. What grows is a view of its store."""
        state, stores = dict(self._kept), iter(self._stores)
        groups = self._linked.plans.groups if self._linked else ()
        for (members, _), length in zip(groups, self._lengths, strict=True):
            used = (slice(None), *map(slice, length.shape[1:]))
            for positions in members:
                state.update(zip(positions, next(stores)[used], strict=True))
        return state

    def _clear(self) -> None:
        self._kept, self._linked, self._lengths, self._stores = {}, None, (), ()

    def _step_afresh(self, arrays: Sequence[Any]) -> dict[int, Any]:
        """With the state in new stores, or else as a plain call."""
        if (linked := self._accepting(arrays)) is None:
            self._code.extend(self._model, arrays)
            linked = self._accepting(arrays)
        results = linked and self._step(linked, [arrays[n] for n in linked.others])
        if results is None:
            named = dict(zip(self._names, arrays, strict=True))
            results = dict(enumerate(self._model.run(prepare_inputs(named, self._specs))))
            self._clear()
            self._kept = {n: results[source] for n, source in self._carry.items()}
        return results

    def _step(self, linked: _Linked, others: Sequence[Any]) -> dict[int, Any] | None:
        if (outputs := linked.step([*others, *self._lengths, *self._stores])) is None:
            return None
        results = dict(zip(linked.outputs, outputs, strict=False))
        self._lengths = outputs[len(linked.outputs) :]
        self._kept = {n: results[self._carry[n]] for n in linked.others if n in self._carry}
        return results

    def _prepared(self, given: Mapping[str, Any]) -> list[Any]:
        """All the inputs of a call. Those from stores are not contiguous."""
        check_names(given, self._specs)
        state = {n: x for n, x in self.carried().items() if self._names[n] not in given}
        blank = dict(zip(self._carry, self._code.steps.blank, strict=True))
        fresh = [n for n, name in enumerate(self._names) if name in given or n not in blank]
        arrays = dict(
            zip(fresh, prepare_inputs(given, [self._specs[n] for n in fresh]), strict=True)
        )
        for n in sorted(blank.keys() - arrays.keys() - state.keys()):
            spec, shape = self._specs[n], blank[n]
            if shape is None or spec.containers:
                raise InputError(
                    f"the first call must give {spec.name!r} ({describe_type(spec)}), since its "
                    "shape cannot be told from the other inputs"
                )
            sizes = [x if isinstance(x, int) else self._extent(arrays[x[0]], x[1]) for x in shape]
            state[n] = np.zeros(sizes, spec.dtype)
        return [(arrays if n in arrays else state)[n] for n in range(len(self._names))]

    def _extent(self, namesake: NDArray[Any], axis: int) -> int:
        is_batch = axis == 0 and namesake.ndim > 1
        return int(namesake.shape[axis]) if is_batch or not self.starts_empty else 0

    def _accepting(self, arrays: Sequence[Any]) -> _Linked | None:
        """Finds the plans for a call, and lays the state out in stores that have room for it."""
        for linked in self._code.linked:
            groups = linked.plans.groups
            shapes = [{arrays[n].shape for n in chain(*members)} for members, _ in groups]
            if any(len(found) > 1 for found in shapes):
                continue
            lengths = [np.empty((0, *found.pop()), bool) for found in shapes]
            longer = linked.measure([*(arrays[n] for n in linked.others), *lengths])
            if longer is not None:
                self._stores = [
                    store
                    for group, length in zip(groups, longer, strict=True)
                    for store in self._with_room(arrays, *group, length)
                ]
                self._linked, self._lengths = linked, lengths
                return linked
        return None

    def _with_room(
        self,
        arrays: Sequence[Any],
        members: Sequence[Sequence[int]],
        axis: int,
        length: NDArray[Any],
    ) -> list[NDArray[Any]]:
        """A group's stores. They grow by half, so an element is copied only a few times."""
        needed, pasts = length.shape[axis + 1], [[arrays[n] for n in each] for each in members]
        is_expected, old = needed <= self.expected_length, pasts[0][0].shape
        capacity = self.expected_length + 1 if is_expected else needed + needed // 2 + _LEAST_ROOM
        room = (*old[:axis], capacity, *old[axis + 1 :])
        sizes = (len(each) * prod(room) * each[0].itemsize for each in pasts)
        *starts, end = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
        block, stores = aligned_empty(end, np.uint8), []  # one, so that it gets huge pages
        for each, start in zip(pasts, starts, strict=True):
            stores.append(np.ndarray((len(each), *room), each[0].dtype, block, start))
            for place, past in zip(stores[-1], each, strict=True):
                place[tuple(map(slice, old))] = past
        return stores


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value
