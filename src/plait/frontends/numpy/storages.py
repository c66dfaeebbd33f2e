"""The memory of arrays, and a record of every access to it.

Each storage is a ref. `functionalise.py` makes a plain tensor of those that it can follow.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import field
from enum import Enum, auto
from itertools import dropwhile, permutations
from typing import TYPE_CHECKING, cast

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.guarded import GuardedArray, GuardedEncoded, SourcePath
from plait.frontends.calls.results import Built
from plait.frontends.numpy.orders import Orders
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Scalar
from plait.ir.compound import carried_shape
from plait.ir.graph import Control, Module, Op, Origin, Value
from plait.ir.nesting import Region
from plait.ir.types import Shape
from plait.ops.composites.tracer import Tracer
from plait.ops.effects import Load, NewRef
from plait.records import dataclass

if TYPE_CHECKING:
    from plait.frontends.numpy.arrays import Array
    from plait.frontends.numpy.host_runs import Runner
    from plait.frontends.numpy.merging import Hints, Merge
    from plait.frontends.numpy.outcomes import Outcomes


NUMBERED = "numbered"
"""With an origin, a hint that the storages made there need numbers: see `locations.py`."""


class AccessKind(Enum):
    """What an op does to a storage, as the alias analysis records it."""

    CREATE = auto()
    READ = auto()
    HAND_ON = auto()  # to a merge, which takes the elements and leaves the storage behind
    WRITE = auto()


@dataclass(eq=False)
class Storage:
    """The memory that an array and its views share: a ref, and where that came from."""

    ref: Tracer
    given: GuardedArray | None = None  # the argument that brought it, if one did
    merge: Merge | None = None  # the merge that it came out of, if any
    is_shared: bool = False  # whether its ref may also be another storage's
    twin: Storage | None = None  # the other part of a complex array, which is never its alias
    is_imaginary: bool = False
    writes: int = 0
    first: tuple[Region, Value] | None = None  # where it was made, and with which contents
    origin: Origin | None = None
    location: Sequence[Tracer] = ()  # of the memory that it is, or whose elements it holds

    @staticmethod
    def for_planes(planes: Sequence[Tracer], merge: Merge | None = None) -> list[Storage]:
        storages = [Storage._holding(contents, merge) for contents in planes]
        for storage, twin in permutations(storages, 2):
            storage.twin, storage.is_imaginary = twin, storage is storages[1]
        trace = storages[0].trace
        if (merge is None or merge.kind == "reshape") and (NUMBERED, trace.origin) in alias_info(
            trace
        ).hints:
            location = _next_number(trace), trace.integer(0)
            for storage in storages:
                storage.location = location
        return storages

    @staticmethod
    def _holding(contents: Tracer, merge: Merge | None) -> Storage:
        trace = cast(Trace, contents.composer)
        (ref,) = trace.effect(op := NewRef(), contents)
        storage = Storage(
            ref, merge=merge, first=(trace.region, contents.value), origin=trace.origin
        )
        alias_info(trace).note(op, storage, AccessKind.CREATE)
        return storage

    @property
    def trace(self) -> Trace:
        return cast(Trace, self.ref.composer)

    @property
    def shape(self) -> Shape:
        return carried_shape(self.ref.type)

    def load(self, access: AccessKind = AccessKind.READ) -> Tracer:
        trace, ledger = self.trace, alias_info(self.trace)
        ledger.note(op := Load(), self, access)
        (contents,) = trace.effect(op, self.ref)
        if not self.is_shared:
            is_new = self.first and self.first[0] is trace.region and not self.writes
            version = (trace.region, self, self.writes, ledger.epoch)
            ledger.versions[contents.value] = self.first[1] if self.first and is_new else version
        return contents

    def change(self, op: Control, *inputs: Tracer) -> None:
        ledger = alias_info(self.trace)
        ledger.note(op, self, AccessKind.WRITE)
        ledger.epoch += self.is_shared
        self.writes += 1
        self.trace.effect(op, self.ref, *inputs)


@dataclass(frozen=True)
class StandIn:
    """A copy that stands for an alias, so neither may be used once the other is written."""

    original: Storage
    copy: Storage
    is_outer: bool  # whether the caller, or a loop's next trip, may use the original
    problem: str

    @staticmethod
    def note(original: Storage, copy: Storage, problem: str) -> None:
        trace = copy.trace
        is_outer = not original.first or original.first[0] is not trace.region
        alias_info(trace).stand_ins.append(StandIn(original, copy, is_outer, problem))

    def check(self, accesses: Sequence[tuple[Control, Storage, AccessKind]]) -> None:
        stale: set[Storage] = set()
        for _, storage, kind in dropwhile(lambda x: x[1] is not self.copy, accesses):
            if kind is AccessKind.WRITE and storage in (self.original, self.copy):
                stale.add(self.copy if storage is self.original else self.original)
            if storage in stale or (self.is_outer and self.original in stale):
                raise CompileError(f"{self.copy.origin}: {self.problem}")


@dataclass
class AliasInfo:
    """The NumPy front end's state for one trace: storages, accesses, merges and host calls."""

    hints: Hints
    accesses: dict[int, tuple[Control, Storage, AccessKind]] = field(default_factory=dict)
    """By the identity of an op, which stays the same when its node is copied into a region."""
    links: list[tuple[Storage, Merge]] = field(default_factory=list)
    """Storages that went into a merge, or came out of it."""
    given: dict[Value, Storage] = field(default_factory=dict)  # by their parameters
    arguments: dict[SourcePath, tuple[GuardedArray, Array]] = field(default_factory=dict)
    encoded: list[GuardedEncoded] = field(default_factory=list)  # arguments of times and records
    joined: dict[Array, tuple[Merge, Tracer | None]] = field(default_factory=dict)
    """The arrays that came out of joins and calls, each with its tag if the merge carries one."""
    returned: list[Array | Merge] = field(default_factory=list)
    """The results that are no argument. A merge stands for the items of a list."""
    count: Slot = field(default_factory=lambda: Slot("__storages"))  # of those that have numbers
    sharing: dict[Hashable, Built] = field(default_factory=dict)
    """For each way out of the function, what gives the results that have locations."""
    versions: dict[Value, Hashable] = field(default_factory=dict)
    """For what a load gave: the value that it equals, or else a key that equal ones share."""
    epoch: int = 0  # counts the writes that may have reached any storage
    fallbacks: list[str] = field(default_factory=list)
    draws: int = 0  # the native ones
    runners: dict[str, Runner] = field(default_factory=dict)  # of those, by their ops' names
    outcomes: Outcomes = field(default_factory=dict)
    has_effects: bool = False  # whether one of those changes something outside the program
    gathers: dict[int, tuple[Op, Op | None]] = field(default_factory=dict)
    """By the identity of the `Raise` that checks an array of indices: it, and the gather."""
    gather_templates: dict[str, str] = field(default_factory=dict)  # NumPy's message, by origin
    stand_ins: list[StandIn] = field(default_factory=list)
    has_checkpoints: bool = False
    checks_late: bool = False  # whether a gather alone checks its indices, when it is needed
    reinterpreted: set[SourcePath] = field(default_factory=set)  # arguments whose bytes are viewed
    conditions: dict[Callable[[], bool], str] = field(default_factory=dict)
    """What must hold of the process in each call, and what is wrong if it does not."""
    orders: Orders = field(default_factory=Orders)

    def note(self, op: Control, storage: Storage, access: AccessKind) -> None:
        self.accesses[id(op)] = op, storage, access

    def check_stand_ins(self, module: Module) -> None:
        """Only accesses in the module count, since a loop's body is traced more than once."""
        if self.stand_ins:
            kept = {id(node.op) for node in module.walk()}
            accesses = [x for key, x in self.accesses.items() if key in kept]
            for stand_in in self.stand_ins:
                stand_in.check(accesses)

    def formula(self, value: Value, depth: int = 8) -> Hashable:
        """Values with equal formulas have equal elements."""
        version = self.versions.get(value, value)
        if not (depth and isinstance(version, Value)):
            return version
        if version is not value:
            return self.formula(version, depth)
        if not value.node or isinstance(value.op, Control):
            return value
        return value.op, *(self.formula(x, depth - 1) for x in value.node.inputs)


def _next_number(trace: Trace) -> Tracer:
    trace.initial.setdefault(slot := alias_info(trace).count, np.int64(0))
    count = trace.load(slot)
    number = (count.term if isinstance(count, Scalar) else trace.integer(int(count))) + 1
    trace.store(slot, Scalar(np.int64, number))
    return number


def alias_info(trace: Trace) -> AliasInfo:
    return cast(AliasInfo, trace.dialect)
