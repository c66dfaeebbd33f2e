"""The guard builder: shows a front end a call's objects, and records what it reveals as guards.

A variant serves only the calls that its guards accept. So a front end that sees objects only
through the `GuardBuilder` cannot be misled by a later call.
"""

import copy
import enum
import functools
import importlib
import types
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any, cast

import numpy as np

from plait.errors import CompileError, InputError
from plait.frontends.calls import packing, spans
from plait.frontends.calls.encodings import encoding_of, is_encoded
from plait.frontends.calls.guarded import (
    Fixed,
    Guarded,
    GuardedArray,
    GuardedContainer,
    GuardedEncoded,
    GuardedInstance,
    GuardedNumber,
    PackedContainer,
    SourcePath,
)
from plait.frontends.calls.history import History
from plait.frontends.calls.memory_order import common_order, weights_of
from plait.ir.assumptions import LARGEST_AXIS, Assumptions
from plait.ir.compound import RefType, Type
from plait.ir.sizes import Expr, Size, symbols_of
from plait.ir.types import Array, DType, TensorType
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.records import dataclass
from plait.runtime import Eager
from plait.runtime.calls import Guard, Pair, Step, Test
from plait.runtime.generators import TABLE_BYTES, lend

LENT = SourcePath(None, Step.HOLDER, "lent", "the random generators")

_ABSENT = object()
_DEEPEST_NESTING = 64
_LONGEST_BY_ITEM = 32
_BY_ITEM = (list, dict, set, frozenset)  # the containers that need not be packed
_NUMBERS: dict[type, np.dtype[Any]] = {kind: np.dtype(kind) for kind in (bool, int, float, complex)}
_EQUAL = (str, bytes, range, slice, frozenset, set, int)
_SAME = (
    type(None),
    type(...),
    type(NotImplemented),
    type,
    enum.Enum,
    np.ufunc,
    types.ModuleType,
    type(np.sum),
)
_MAX_PROBES = 10_000
_MAX_FORMS = 2
_ERRSTATE = importlib.import_module("numpy._core.umath")._extobj_contextvar


class Restart(Exception):
    """Abandons a trace, because the front end has learnt something that invalidates it."""


@dataclass
class SpecialisationState:
    """What to specialise on and what to keep symbolic, shared by all traces of one call."""

    history: History
    fixed: frozenset[SourcePath] = frozenset()  # the numbers to specialise on
    integers: dict[SourcePath, None] = field(default_factory=dict)  # others that could be
    assumptions: Assumptions = field(default_factory=Assumptions)
    sizes: dict[Hashable, Size] = field(default_factory=dict)
    examples: dict[str, int] = field(default_factory=dict)
    groups: dict[SourcePath, tuple[tuple[SourcePath, Array], ...]] = field(default_factory=dict)
    """The arrays that share a span with the one at each place, itself included."""
    packed: set[SourcePath] = field(default_factory=set)  # containers that must be packed
    prefers_packing: bool = True  # for others than long lists of numbers


class GuardBuilder:
    """Records the guards and the inputs of one trace.

    It adds main's parameters at the root of `composer`, in the order of `fed`.
    """

    def __init__(
        self,
        intent: SpecialisationState,
        composer: TracingBuilder,
        signature: tuple[int, tuple[str, ...]],
        is_exact: bool,
    ) -> None:
        self.composer = composer
        self.signature = signature  # the number of positional arguments, and the keywords
        self.ordered: set[SourcePath] = set()  # the arrays that the program takes to have no gaps
        self._is_exact = is_exact
        self.guards: dict[SourcePath, Guard] = {}
        self.pairs: dict[Pair, None] = {}
        self.positions: dict[SourcePath, int] = {}
        self.objects: dict[SourcePath, Any] = {}
        self.fed: dict[SourcePath, int] = {}  # each input's first parameter, by position
        self.given: dict[SourcePath, Guarded | None] = {}
        self.lent: list[SourcePath] = []  # the random generators that the plan draws from
        self.packers: dict[SourcePath, packing.Packer] = {}  # by the place of what they give
        self.pools: list[SourcePath] = []
        self.needs_rows_apart = False  # whether no row may have another name in the call
        self.has_packed_freely = False  # whether that might have been done without
        self.tensors: list[SourcePath] = []  # eager tensors, each seen as its array
        self._intent = intent
        self._parameters = 0
        self._captured: set[SourcePath] = set()
        self._windows: dict[SourcePath, tuple[Tracer, tuple[Size, ...]]] = {}

    def holder(self, value: object, name: str) -> Guarded:
        """Guards an object that the variant itself keeps, as the root of a path."""
        place = SourcePath(None, Step.HOLDER, id(value), name)
        self._captured.add(place)
        return self._present(place, value, value)

    def argument(self, key: int | str, name: str, value: object) -> Guarded:
        step = Step.KEYWORD if isinstance(key, str) else Step.POSITIONAL
        return self._present(SourcePath(None, step, key, name), key, value)

    def require_quiet_arithmetic(self) -> None:
        """Compiled code ignores floating-point events, so it serves no call that handles them."""
        place, state = SourcePath(None, Step.CONTEXT, _ERRSTATE, "np.errstate"), _ERRSTATE.get()
        self._add(place, _ERRSTATE, state)
        is_quiet = _is_quiet(state)
        self._test(place, Test.PREDICATE, _is_quiet if is_quiet else _is_loud)
        if not is_quiet:
            raise CompileError("`np.errstate` or `np.seterr` asks to handle floating-point errors")

    def require(self, condition: Callable[[], bool], problem: str) -> None:
        """Guards a library's setting: each call evaluates `condition`. Refuses if it is false."""
        self._add(place := SourcePath(None, Step.HOLDER, condition, problem), condition, condition)
        holds = condition()
        self._test(place, Test.PREDICATE, lambda ask: ask() is holds)
        if not holds:
            raise CompileError(problem)

    def require_native_byte_order(self, place: SourcePath) -> None:
        """For an array whose bytes the program reads. Any other is passed as a swapped copy."""
        dtype = self.objects[place].dtype
        self._add(child := self._child(place, Step.ATTRIBUTE, "dtype", place.name), "dtype", dtype)
        self._test(child, Test.EQUAL, dtype)
        if not dtype.isnative:
            raise CompileError(f"cannot view the bytes of `{place.name}`, which are swapped")

    def attribute(self, given: Guarded, name: str) -> Guarded | None:
        owner = self.objects[given.place]
        if isinstance(owner, types.ModuleType) and name in vars(owner):
            return self._entry(vars(owner), name, f"{given.place.name}.{name}")
        place = self._child(given.place, Step.ATTRIBUTE, name, f"{given.place.name}.{name}")
        if place in self.given:
            return self.given[place]
        return self._look(place, name, getattr(owner, name, _ABSENT))

    def converted(self, given: Guarded, convert: Callable[[Any], Any]) -> Guarded | None:
        """Guards `convert(object)`, which each call evaluates. `convert` must have no effects."""
        place = self._child(given.place, Step.CONVERSION, convert, given.place.name)
        if place in self.given:
            return self.given[place]
        value = convert(self.objects[given.place])
        return self._look(place, convert, _ABSENT if value is None else value)

    def own(self, given: Guarded, name: str) -> Guarded | None:
        """An entry of an instance's `__dict__`. Reading it runs no descriptor and no hook."""
        if (names := getattr(self.objects[given.place], "__dict__", None)) is None:
            return None
        place = self._child(given.place, Step.ATTRIBUTE, ("__dict__", "names"), given.place.name)
        if place not in self.guards:
            self._add(place, "__dict__", names)
            self._test(place, Test.TYPE)
        entry = self._child(place, Step.ENTRY, name, f"{place.name}.{name}")
        return self._look(entry, name, names.get(name, _ABSENT))

    def has_own(self, given: Guarded, name: str) -> bool:
        """Whether an instance hides an attribute of its class. If so, read it with `attribute`."""
        names = getattr(self.objects[given.place], "__dict__", None)
        if names is None or name in names:
            return names is not None
        return self.own(given, name) is not None

    def variable(self, function: Guarded, name: str) -> Guarded | None:
        """Looks up a name in the function's closure, or else its globals and then its builtins."""
        value = self.objects[function.place]
        if name not in value.__code__.co_freevars:
            found = self._entry(value.__globals__, name, name)
            return found or self._entry(value.__builtins__, name, name)
        number = value.__code__.co_freevars.index(name)
        place = self._child(function.place, Step.CELL, number, name)
        try:
            content = (value.__closure__ or ())[number].cell_contents
        except ValueError:
            content = _ABSENT
        return self._look(place, number, content)

    def fix(self, given: Guarded) -> Any:
        """Specialises on an object and returns it. The variant serves only calls with the same."""
        value = self.objects[given.place]
        match given:
            case GuardedNumber() | Fixed(value=int() | Expr()) if _number_dtype(value) is not None:
                self._test(given.place, Test.BITS, value)
            case GuardedArray():
                self._test(given.place, Test.PREDICATE, functools.partial(_is_copy, value.copy()))
            case GuardedEncoded(plain=plain):
                self.fix(plain)
            case PackedContainer():
                self._test(given.place, Test.PREDICATE, functools.partial(_has_repr, repr(value)))
            case GuardedContainer(items=items):
                for item in items:
                    self.fix(item)
            case GuardedInstance() if isinstance(value, types.MethodType | types.BuiltinMethodType):
                self._test(given.place, Test.EQUAL, value)  # each look-up makes a new one
            case GuardedInstance():
                self._test(given.place, Test.SAME, value)
        return value

    def pack(self, places: Iterable[SourcePath]) -> None:
        """Has later traces pack these containers, if they can."""
        self._intent.packed.update(places)

    def are_same(self, first: Guarded, second: Guarded) -> bool:
        """Whether they are one object. The variant then serves only calls with the same answer."""
        is_same = self.objects[first.place] is self.objects[second.place]
        self.pairs[Pair(self.positions[first.place], self.positions[second.place], is_same)] = None
        return is_same

    def source_of(self, symbol: str) -> tuple[Guarded, Callable[[Any], int]] | None:
        """The input that a size symbol comes from, and a function that reads the size from it."""
        for subject, size in self._intent.sizes.items():
            place, what, *axis = cast(tuple[Any, ...], subject)
            if (given := self.given.get(place)) and [x.name for x in symbols_of(size)] == [symbol]:
                if what in ("value", "length"):
                    return given, int if what == "value" else len
                if what != "span" and axis[1] < np.ndim(self.objects[place]):
                    return given, functools.partial(_length, axis[1])
        return None

    def lend(self, generator: Guarded) -> tuple[GuardedArray, int]:
        """The table of the generators that are lent to each call, and this one's row in it."""
        if not self.lent:
            self._add(LENT, lend, lend)
            self._test(LENT, Test.TYPE)
            self.fed[LENT], table = self._parameters, TensorType(DType.UINT8, (TABLE_BYTES,))
            ref = self._parameter(LENT.name, RefType(table))
            self.given[LENT] = GuardedArray(np.dtype(np.uint8), table.shape, ref, 0, None, LENT)
        same = (at for at in self.lent if self.objects[at] is self.objects[generator.place])
        if (place := next(same, generator.place)) not in self.lent:
            self.lent.append(place)
        self.pairs[Pair(self.positions[place], self.positions[generator.place], True)] = None
        return cast(GuardedArray, self.given[LENT]), self.lent.index(place)

    def _child(self, parent: SourcePath, step: Step, key: Hashable, name: str) -> SourcePath:
        place = SourcePath(parent, step, key, name)
        if parent in self._captured:
            self._captured.add(place)
        return place

    def _entry(self, names: Mapping[str, Any], name: str, label: str) -> Guarded | None:
        value = names.get(name, _ABSENT)
        holder = SourcePath(None, Step.HOLDER, (id(names), "names"), "")
        if holder not in self.guards:
            self._captured.add(holder)
            self._add(holder, names, names)
            self._test(holder, Test.TYPE)
        return self._look(self._child(holder, Step.ENTRY, name, label), name, value)

    def _add(self, place: SourcePath, key: object, value: object) -> None:
        if self._is_exact and len(self.guards) > _MAX_PROBES:
            raise CompileError(
                f"each call would check over {_MAX_PROBES:,} objects, such as `{place.name}`. "
                "Keep the numbers in arrays."
            )
        parent = self.positions[place.parent] if place.parent else 0
        self.positions[place], self.objects[place] = len(self.guards), value
        self.guards[place] = Guard(parent, place.step, key, Test.ABSENT)

    def _test(self, place: SourcePath, test: Test, expected: object = None) -> None:
        kind = type(self.objects[place])
        self.guards[place] = self.guards[place]._replace(test=test, kind=kind, expected=expected)

    def _present(self, place: SourcePath, key: object, value: object, depth: int = 0) -> Guarded:
        given = self._look(place, key, value, depth)
        assert given is not None
        return given

    def _look(
        self, place: SourcePath, key: object, value: object, depth: int = 0
    ) -> Guarded | None:
        if place not in self.given:
            self._add(place, key, value)
            if value is not _ABSENT:
                self._test(place, Test.TYPE)  # all that is known, should describing it fail
            self.given[place] = None if value is _ABSENT else self._describe(place, value, depth)
        return self.given[place]

    def _describe(self, place: SourcePath, value: Any, depth: int) -> Guarded:
        kind = type(value)
        if self._is_exact and is_encoded(value):
            return self._encoded(place, value)
        if isinstance(value, np.ndarray):
            return self._array(place, value)
        if isinstance(value, Eager):
            self._test(place, Test.TYPE)
            self.tensors.append(place)
            contents = self._child(place, Step.ATTRIBUTE, "_settled", place.name)
            return self._present(contents, "_settled", value._settled)
        if (dtype := _number_dtype(value)) is not None:
            return self._number(place, value, dtype)
        if kind in packing.CONTAINERS and (packed := self._packed(place, value)):
            return packed
        is_long = kind is list and len(value) > _LONGEST_BY_ITEM
        if is_long:
            what = "a long list whose length or types keep changing. Use an array"
            self._limit_forms(place, tuple(map(type, value)), what)
        if kind is int:
            self._limit_forms(place, value, "an int beyond 64 bits that keeps changing")
        if kind in (tuple, list, dict) or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            return self._container(place, value, depth)
        if isinstance(value, dict | list):
            if self._is_exact and kind in packing.MAPPINGS:
                raise CompileError(f"the entries of `{place.name}` are not alike numbers")
            base = "dict" if isinstance(value, dict) else "list"
            raise InputError(f"`{place.name}` is a {kind.__name__}. Pass a plain {base} instead.")
        if isinstance(value, _SAME) or _is_builtin_function(value):
            self._test(place, Test.SAME, value)
        elif kind in _EQUAL or isinstance(value, np.dtype | np.str_):
            if kind in (slice, set, frozenset) and not all(map(_is_plain_key, _parts(value))):
                raise CompileError(f"`{place.name}` holds objects that compiled code cannot read")
            self._test(place, Test.EQUAL, frozenset(value) if kind is set else value)
        else:
            code = (value.__code__, value.__globals__) if kind is types.FunctionType else None
            self._test(place, Test.CODE if code else Test.TYPE, code)
            return GuardedInstance(value, place)
        return Fixed(value, place)

    def _packed(self, place: SourcePath, value: Any) -> PackedContainer | None:
        kind = type(value)
        is_vector = kind is list and len(value) > _LONGEST_BY_ITEM and np.isscalar(value[0])
        is_needed = is_vector or kind not in _BY_ITEM or place in self._intent.packed
        if not (is_vector or self._is_exact) or not (packer := packing.packer_for(value)):
            return None
        if not (is_needed or self._pays_to_pack(place, value)) or not (parts := packer(value)):
            return None
        self.has_packed_freely |= not is_needed
        child = self._child(place, Step.CONVERSION, packer.schemas, place.name)
        self._add(child, packer, parts)
        self._test(child, Test.LENGTH, len(parts))
        self.packers[child], pools = packer, []
        for n, rows in enumerate(parts[1:], 1):
            self._add(pool := self._child(child, Step.ITEM, n, f"{place.name}[...]"), n, rows)
            self._test(pool, Test.TYPE)
            pools.append(GuardedInstance(rows, pool))
        self.pools += (pool.place for pool in pools)
        columns = []
        for group, array in zip(packing.length_groups(packer.schemas), parts[0], strict=True):
            self.fed.setdefault(child, self._parameters)
            subject = (place, "span", group) if group else (place, "length", 1, 0)
            length = self._size(subject, f"len({place.name})", len(array), not is_vector)
            columns.append(self._parameter(place.name, _stored(array.dtype, (length,))))
        return PackedContainer(kind, packer.schemas, tuple(columns), tuple(pools), place)

    def _pays_to_pack(self, place: SourcePath, value: Any) -> bool:
        """Whether a container is large, or would need a new variant again and again."""
        if not self._intent.prefers_packing or packing.is_large(value):
            return self._intent.prefers_packing
        form = len(value) if type(value) is list else frozenset(value)
        return self._intent.history.count((place, "small forms"), form) > _MAX_FORMS

    def _limit_forms(self, place: SourcePath, form: Hashable, what: str) -> None:
        """Refuses an object that has taken too many forms, each of which needs a new variant."""
        if self._is_exact and self._intent.history.count((place, "forms"), form) > _MAX_FORMS:
            raise CompileError(f"`{place.name}` is {what}.")

    def _container(self, place: SourcePath, value: Any, depth: int) -> GuardedContainer:
        if depth == _DEEPEST_NESTING:
            raise InputError(f"`{_root(place).name}` is nested too deeply, or holds itself")
        keys = tuple(value) if isinstance(value, dict) else ()
        step = Step.ENTRY if isinstance(value, dict) else Step.ITEM
        self._test(place, *((Test.KEYS, keys) if step is Step.ENTRY else (Test.LENGTH, len(value))))
        items = tuple(
            self._present(
                self._child(place, step, key, f"{place.name}[{key!r}]"), key, value[key], depth + 1
            )
            for key in keys or range(len(value))
        )
        return GuardedContainer(type(value), keys, items, place)

    def _number(self, place: SourcePath, value: Any, dtype: np.dtype[Any]) -> Guarded:
        bits = np.asarray(value, dtype).tobytes()
        history, subject = self._intent.history, (place, dtype)
        is_constant = place in self._captured and not history.varies(subject, bits)
        if is_constant or place in self._intent.fixed:
            self._test(place, Test.BITS, value)
            return Fixed(value, place)
        self._test(place, Test.TYPE)
        self.fed[place] = self._parameters
        if type(value) is int and 0 <= value <= LARGEST_AXIS:
            # As a size, it can be known to equal the length of an axis, and not to overflow.
            size = self._size((place, "value"), place.name, value, is_symbolic=True)
            self._parameter(place.name, TensorType(DType.BOOL, (0, size)))
            return Fixed(size, place)
        if dtype.kind in history.fixable_kinds:
            self._intent.integers[place] = None
        return GuardedNumber(type(value), self._parameter(place.name, _stored(dtype, ())), place)

    def _array(self, place: SourcePath, array: Array) -> GuardedArray:
        if type(array) not in (np.ndarray, np.memmap):
            raise InputError(
                f"`{place.name}` is a {type(array).__name__}, which behaves unlike an array. "
                "Pass np.asarray of it."
            )
        dtype = array.dtype.newbyteorder("=")
        if not _is_supported(dtype):
            self._test(place, Test.PREDICATE, _has_unsupported_dtype)
            raise CompileError(f"`{place.name}` has the dtype {dtype}, which cannot be compiled")
        if place in self._intent.groups:
            self._test(place, Test.ARRAY, (dtype, (-1,) * array.ndim))
            return self._window(place, array, dtype)
        shape = self._sizes(place, "shape", array.shape)
        lengths = tuple(size if isinstance(size, int) else -1 for size in shape)
        self._test(place, Test.ARRAY, (dtype, lengths))
        self.fed[place] = self._parameters
        weights = weights_of(array) if self._is_exact and array.ndim > 1 else ()
        stored = tuple(shape[axis] for axis in common_order([weights], array.ndim))
        ref = self._parameter(place.name, RefType(_stored(dtype, stored)))
        return GuardedArray(dtype, shape, ref, 0, None, place, weights)

    def _encoded(self, place: SourcePath, value: Any) -> GuardedEncoded:
        dtype, encoding = copy.deepcopy(value.dtype), encoding_of(value.dtype)  # names can be set
        child = self._child(place, Step.ATTRIBUTE, "dtype", f"{place.name}.dtype")
        self._present(child, "dtype", dtype)
        if dtype.names:  # equal dtypes may differ in the type of their scalars
            self._present(
                self._child(child, Step.ATTRIBUTE, "type", child.name), "type", dtype.type
            )
        child = self._child(place, Step.CONVERSION, encoding, place.name)
        kind = np.ndarray if type(value) is np.memmap else type(value)
        assert encoding
        return GuardedEncoded(kind, dtype, self._present(child, encoding, encoding(value)), place)

    def _window(self, place: SourcePath, array: Array, dtype: np.dtype[Any]) -> GuardedArray:
        if place not in self._windows:
            group = dict(self._intent.groups[place])
            self.fed[place] = self._parameters
            span = spans.flat(*group.values())
            length = self._sizes(place, "span", span.shape)
            ref = self._parameter(place.name, RefType(_stored(dtype, length)))
            for other, member in group.items():
                measures = self._sizes(other, "window", spans.measures(member, span))
                for size in measures:
                    self._parameter("", TensorType(DType.BOOL, (0, size)))
                self._windows[other] = ref, measures
        ref, measures = self._windows[place]
        shape, offset, strides = spans.window(spans.pattern(array), measures)
        return GuardedArray(dtype, shape, ref, offset, strides, place, weights_of(array))

    def _sizes(self, place: SourcePath, what: str, lengths: Sequence[int]) -> tuple[Size, ...]:
        return tuple(
            self._size((place, what, len(lengths), axis), f"{place.name}.{what}[{axis}]", length)
            for axis, length in enumerate(lengths)
        )

    def _size(self, subject: Hashable, name: str, length: int, is_symbolic: bool = False) -> Size:
        intent = self._intent
        if subject not in intent.sizes:
            size: Size = length
            if is_symbolic or intent.history.varies(subject, length):
                size = intent.assumptions.new_size(name, length)
                intent.examples |= {symbol.name: length for symbol in symbols_of(size)}
            intent.sizes[subject] = size
        return intent.assumptions.current(intent.sizes[subject])

    def _parameter(self, name: str, type: Type) -> Tracer:
        self._parameters += 1
        return Tracer(self.composer, self.composer.parameter(name, type))


@functools.lru_cache(maxsize=16)
def _is_quiet(state: object) -> bool:
    """`state` is the one that is in force. Once it is cached, a guard runs no Python for it."""
    return set(np.geterr().values()) <= {"ignore", "warn"}


def _is_loud(state: object) -> bool:
    return not _is_quiet(state)


def _length(axis: int, array: Array) -> int:
    return int(array.shape[axis])


def _parts(value: Any) -> Iterable[object]:
    return (value.start, value.stop, value.step) if type(value) is slice else value


def _is_plain_key(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain_key, value))
    return type(value) in (*_NUMBERS, str, bytes) or isinstance(value, (*_SAME, np.generic))


def _has_repr(expected: str, value: object) -> bool:
    return repr(value) == expected


def _root(place: SourcePath) -> SourcePath:
    while place.parent and place.parent.name:
        place = place.parent
    return place


def _is_builtin_function(value: object) -> bool:
    """As opposed to a method of an object that is written in C."""
    return isinstance(value, types.BuiltinFunctionType) and (
        value.__self__ is None or isinstance(value.__self__, types.ModuleType)
    )


def _is_supported(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.itemsize <= (16 if dtype.kind == "c" else 8)


def _has_unsupported_dtype(array: Array) -> bool:
    return not (_is_supported(array.dtype) or is_encoded(array))


def _number_dtype(value: Any) -> np.dtype[Any] | None:
    if isinstance(value, np.generic):
        return value.dtype if _is_supported(value.dtype) else None
    is_too_long = type(value) is int and not -(2**63) <= value < 2**63
    return None if is_too_long else _NUMBERS.get(type(value))


def _stored(dtype: np.dtype[Any], shape: tuple[Size, ...]) -> TensorType:
    if dtype.kind == "c":
        return TensorType(DType.of(np.finfo(dtype).dtype), (*shape, 2))
    return TensorType(DType.of(dtype), shape)


def _is_copy(expected: Array, array: Array) -> bool:
    return (array.dtype, array.shape, array.tobytes()) == (
        expected.dtype,
        expected.shape,
        expected.tobytes(),
    )
