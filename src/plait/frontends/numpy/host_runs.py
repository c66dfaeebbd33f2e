"""The run-time side of host calls: calls Python for a running program, and checks the result.

A **rehearsal** runs a program on copies, as far as a call whose result has no known type yet. It
skips output, and draws from copies of the generators. It keeps the results of pure calls, so that
the real run need not make them again.
"""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import field
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple, NoReturn

import numpy as np

from plait.errors import RunError
from plait.frontends.calls.memory_order import Order, inverse
from plait.frontends.numpy import generators
from plait.frontends.numpy.libraries import Behaviour, is_clock, is_sampler
from plait.frontends.numpy.outcomes import (
    ObservedResult,
    Outline,
    described,
    outcome_of,
    outline_of,
)
from plait.frontends.numpy.tensors import NumpyType
from plait.frontends.quiet import no_warnings
from plait.ir.types import Array
from plait.records import dataclass

_MAX_KEPT_CALLS = 1000
_MAX_KEPT_BYTES = 256 << 20
BUSY_CALLS = 100
"""After so many runs of one call, its cost is worth a look."""


class Mismatch(RunError):
    """A host call's result does not have a type that the code after it was compiled for."""


class Hole(NamedTuple):
    """A placeholder, in a host call's arguments, for a value that comes at run time."""

    number: int
    type: type
    dtype: NumpyType
    order: Order  # of its tensor's axes


class Form(NamedTuple):
    """One result type that the code after a host call accepts. A length of -1 is any."""

    outline: Outline
    shapes: Sequence[tuple[int, ...]]
    orders: Sequence[Order]
    blanks: Sequence[Array]  # which stand in when the result has another form


class _Kept(NamedTuple):
    signature: Hashable
    inputs: list[tuple[tuple[int, ...], bytes]]
    made: tuple[Any, list[Any], frozenset[int]]


@dataclass
class Rehearsal:
    """What the runs of one call share: its rehearsals, and then the real one."""

    runners: Sequence[Runner] = ()  # of the latest trace
    is_real: bool = False
    kept: list[_Kept] = field(default_factory=list)
    kept_bytes: int = 0
    calls: int = 0  # in the present run
    copies: dict[int, Any] = field(default_factory=dict)

    @contextmanager
    def running(self, is_real: bool) -> Iterator[None]:
        self.is_real, self.calls, self.copies = is_real, 0, {}
        outer, _thread.rehearsal = _thread.rehearsal, self
        try:
            yield
        finally:
            _thread.rehearsal = outer

    def really(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            with self.running(is_real=True):
                return call(*args, **kwargs)
        finally:
            self.kept.clear()

    def learner(self) -> Runner | None:
        """The call at whose unforeseen result this thread's last run failed, if it did."""
        runner, _thread.learner = _thread.learner, None
        return runner if runner in self.runners else None

    def stand_in(self, value: Any) -> Any:
        """A copy of a generator, or the same method of a copy. Anything else as it is."""
        if name := generators.global_method(value):
            value = getattr(generators.GLOBAL, name)
        if generators.has_state(owner := getattr(value, "__self__", None)):
            return getattr(self.stand_in(owner), value.__name__)
        if generators.has_state(value) and id(value) not in self.copies:
            self.copies[id(value)] = copy.deepcopy(value)
        return self.copies.get(id(value), value)


class _Thread(threading.local):
    rehearsal: Rehearsal | None = None
    learner: Runner | None = None


_thread = _Thread()


def rebuilt(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same containers, with each other thing in them changed."""
    if isinstance(value, dict):
        return {key: rebuilt(item, change) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*rebuilt((value.start, value.stop, value.step), change))
    if isinstance(value, tuple | list) and type(value) is not Hole:
        items = [rebuilt(item, change) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value)


@dataclass(eq=False)
class Runner:
    """The callable behind a `PythonCall`: converts the arguments, calls, and checks the result.

    With no `forms`, it only learns the result's form, and fails. Its outputs are the leaves of each
    form, the arguments that it changes and, if there are several forms, the position of the
    result's.
    """

    origin: str
    function: Any
    behaviour: Behaviour
    template: tuple[tuple[Any, ...], dict[str, Any]]
    holes: Sequence[Hole]
    signature: Hashable
    constants: Hashable
    outcomes: list[ObservedResult]  # to which it adds what it learns
    forms: Sequence[Form] = ()
    written: frozenset[int] = frozenset()
    is_guess: bool = False  # whether arguments of these types may give yet another form
    follows_effects: bool = False  # whether it may, if the program has any
    on_busy: Callable[[], None] | None = None
    _runs: int = 0

    def __post_init__(self) -> None:
        self._readers = [_reader(hole, hole.number in self.written) for hole in self.holes]
        positional, self._named = self.template
        places = [n for n, x in enumerate(positional) if type(x) is Hole]
        is_leading = places == list(range(len(self.holes)))
        self._rest = positional[len(places) :] if is_leading else None

    def __call__(self, *tensors: Array) -> list[Array]:
        self._runs += 1
        if self._runs == BUSY_CALLS and self.on_busy:
            self.on_busy()
        if _thread.rehearsal or not self.forms:
            return self._watched(tensors)
        given = [read(x) for read, x in zip(self._readers, tensors)]  # noqa: B905 (it is slower)
        try:
            if self._rest is None:
                result = self._invoke(given)
            else:
                result = self.function(*given, *self._rest, **self._named)
        except (ValueError, TypeError) as error:
            if self.behaviour is Behaviour.OUTPUT or "read-only" not in str(error):
                raise
            return self._watched(tensors)  # it may only have asked for memory that it could write
        return self._outputs(result, given, self.written)

    def _invoke(self, given: Sequence[Any], change: Callable[[Any], Any] = lambda x: x) -> Any:
        positional, named = rebuilt(
            self.template, lambda x: given[x.number] if type(x) is Hole else change(x)
        )
        if is_sampler(self.function) and named.get("random_state") is None:
            named["random_state"] = change(self.function.__self__.random_state)
        return change(self.function)(*positional, **named)

    def _watched(self, tensors: Sequence[Array]) -> list[Array]:
        """The slow way, which finds out what the call changes."""
        rehearsal, _thread.rehearsal = _thread.rehearsal, None  # the call may run other programs
        try:
            made = self._rehearsed(rehearsal, tensors) if rehearsal else self._made(tensors)
        finally:
            is_over = rehearsal and rehearsal.is_real and rehearsal.calls >= len(rehearsal.kept)
            _thread.rehearsal = None if is_over else rehearsal
        return self._outputs(*made)

    def _made(
        self, tensors: Sequence[Array], change: Callable[[Any], Any] = lambda x: x
    ) -> tuple[Any, list[Any], frozenset[int]]:
        pairs = list(zip(self.holes, tensors, strict=True))
        given = [_reader(hole, True)(x) for hole, x in pairs]
        result = self._invoke(given, change)
        written = (
            hole.number
            for hole, x in pairs
            if hole.type is np.ndarray
            and _stored(given[hole.number], hole.order).tobytes() != x.tobytes()
        )
        return result, given, self.written.union(written)

    def _rehearsed(
        self, rehearsal: Rehearsal, tensors: Sequence[Array]
    ) -> tuple[Any, list[Any], frozenset[int]]:
        if self.behaviour is Behaviour.PURE:
            return self._remembered(rehearsal, tensors)
        if rehearsal.is_real:
            return self._made(tensors)
        if self.behaviour is Behaviour.OUTPUT:
            return None, [], self.written
        with no_warnings():
            return self._made(tensors, rehearsal.stand_in)

    def _remembered(
        self, rehearsal: Rehearsal, tensors: Sequence[Array]
    ) -> tuple[Any, list[Any], frozenset[int]]:
        kept, position = rehearsal.kept, rehearsal.calls
        rehearsal.calls += 1
        size = sum(x.nbytes for x in tensors)
        has_room = position < _MAX_KEPT_CALLS and rehearsal.kept_bytes + size < _MAX_KEPT_BYTES
        keeps = has_room and not rehearsal.is_real
        if is_clock(self.function) or not (keeps or position < len(kept)):
            rehearsal.calls = position
            return self._made(tensors)
        key, inputs = (self.signature, self.constants), [(x.shape, x.tobytes()) for x in tensors]
        if position < len(kept) and kept[position][:2] == (key, inputs):
            result, given, written = kept[position].made
            return result, given, written | self.written
        made = self._made(tensors)
        if keeps:
            kept[position:] = [_Kept(key, inputs, made)]
            rehearsal.kept_bytes += 3 * size
        else:
            del kept[position:]
            rehearsal.calls = position
        return made

    def _outputs(self, result: Any, given: list[Any], written: frozenset[int]) -> list[Array]:
        leaves: list[Array] = []
        outline, forms = outline_of(result, given, leaves), self.forms
        for form in forms:
            if form.outline == outline:
                break
        else:
            self._learn(result, given, written)
        for n, leaf in enumerate(leaves):
            if leaf.shape != (shape := form.shapes[n]) and shape[0] >= 0:
                self._learn(result, given, written)
            if leaf.ndim > 1 or leaf.dtype.kind == "c":
                leaves[n] = _stored(leaf, form.orders[n])
        if len(forms) > 1:
            leaves = [x for other in forms for x in (leaves if other is form else other.blanks)]
        if written:
            if written != self.written:
                self._learn(result, given, written)
            leaves += (_changed(given[n], self.holes[n].order) for n in sorted(written))
        if len(forms) > 1:
            leaves.append(np.array([other is form for other in forms].index(True)))
        return leaves

    def _learn(self, result: Any, given: list[Any], written: frozenset[int]) -> NoReturn:
        shapes = tuple(x.shape for x in given if type(x) is np.ndarray)
        self.outcomes.append(
            outcome := outcome_of(result, given, (shapes, self.constants), written)
        )
        _thread.learner = self
        expected = " or ".join(described(form.outline) for form in self.forms)
        raise Mismatch(
            f"{self.origin}: it returned {described(outcome.outline)}, with the shapes "
            f"{outcome.shapes}, but the code was compiled for {expected or 'no result'}. "
            "Make the call outside the compiled function."
        )


def _reader(hole: Hole, is_written: bool) -> Callable[[Array], Any]:
    """What makes an argument of its tensor."""
    kind, dtype, axes = hole.type, hole.dtype, inverse(hole.order)
    is_complex, is_turned = dtype.kind == "c", list(axes) != sorted(axes)

    def array(tensor: Array) -> Array:
        tensor = np.array(tensor, order="C") if is_written else np.asarray(tensor, order="C")
        tensor = tensor.view(dtype)[..., 0] if is_complex else tensor
        tensor = tensor.transpose(axes) if is_turned else tensor.view()
        tensor.setflags(write=is_written)  # so that no change is lost
        return tensor

    if kind in generators.GENERATORS:
        return generators.unpacked
    if kind is np.ndarray:
        return array
    if kind is list and dtype not in map(np.dtype, (bool, int, float, complex)):
        return lambda tensor: list(array(tensor))  # Python's numbers would lose the dtype
    take = itemgetter(()) if issubclass(kind, np.generic) else methodcaller("tolist")
    return (lambda tensor: take(array(tensor))) if is_complex else take


def _stored(array: Array, order: Order) -> Array:
    """As the program holds it: its axes in `order`, and then the parts of a complex number."""
    array = array.transpose(order)
    if array.dtype.kind != "c":
        return array
    return np.asarray(array, order="C")[..., None].view(array.real.dtype)


def _changed(argument: Any, order: Order) -> Array:
    return _stored(argument, order) if type(argument) is np.ndarray else generators.packed(argument)
