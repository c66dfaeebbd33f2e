"""The plan: a compiled program as immutable plain data.

A plan holds no address and no Python callable, so it can be cached, pickled and shared by threads.
Its parts refer to each other by position. Every size in it is a `Formula`, so one plan serves all
input shapes that pass its guards.

A `Plan` is one straight-line segment with its code. `flow.py` joins segments with control actors.
"""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from plait.records import dataclass

Formula: TypeAlias = int
"""The position in its segment's `sizes` of the step that computes a size."""

ALIGNMENT = 64
"""Weights, slots, outputs and scratch start at a multiple of this many bytes. Inputs need not."""


class SizeCode(IntEnum):
    """The opcode of a `SizeStep`."""

    CONSTANT = 0  # the number `a`
    INPUT = 1  # the length of axis `b` of input `a`
    # These combine the results of the earlier steps `a` and `b`. Overflow fails the call.
    ADD = 2
    MULTIPLY = 3
    FLOOR_DIVIDE = 4  # as Python's, and 0 where `b` is 0
    MODULO = 5  # as Python's, and 0 where `b` is 0
    MINIMUM = 6
    MAXIMUM = 7
    VALUE = 8  # the number in input `a`, an int64 scalar: a size that depends on data


class SizeStep(NamedTuple):
    """One instruction of the straight-line program that computes a call's sizes."""

    code: SizeCode
    a: int
    b: int = 0


class Home(IntEnum):
    """Where a buffer's memory comes from."""

    INPUT = 0  # the caller's array number `index`; never written, unless it is a ref
    WEIGHT = 1  # `Plan.weights[index]`; fetched, never sent along an arrow
    SLOT = 2  # `Plan.slots[index]`, shared with buffers that the arrows keep apart in time
    OWNED = 3  # taken from the pool for this call alone, to be handed to the caller
    REUSED = 4  # the memory of input `index` if nothing else holds that value, or else as OWNED


@dataclass(frozen=True)
class Buffer:
    """The memory of one tensor. `home` says what `index` refers to."""

    home: Home
    index: int
    bytes: Formula


@dataclass(frozen=True)
class Port:
    """An input or an output: a buffer seen as a C-ordered array."""

    buffer: int
    dtype: str  # a NumPy name, such as "float32"
    shape: tuple[Formula, ...]


class FailureKind(IntEnum):
    """The class of exception that a failure raises."""

    INDEX = 0
    VALUE = 1
    OVERFLOW = 2
    ZERO_DIVISION = 3
    RAISED = 4  # the template starts with the name of a class: see `failures.raising`


@dataclass(frozen=True)
class Failure:
    """One way in which a launch can fail.

    The message is `origin`, a colon, and `template` formatted with the two numbers that the kernel
    left in its error record. Only `origin` holds text from the user's program.
    """

    kind: FailureKind
    origin: str
    template: str


@dataclass(frozen=True)
class Check:
    """A run-time check that the compiler could not prove: the call fails if `size` is negative."""

    size: Formula
    failure: Failure
    numbers: tuple[Formula, Formula]  # for the message


class Copy(NamedTuple):
    """Fills the buffer `target` from the buffer `source`, unless they are the same memory."""

    source: int
    target: int


class Work(NamedTuple):
    """A launch's FLOPs and memory traffic, for profiles. `fusion/work.py` counts them."""

    flops: Formula
    bytes: Formula
    element_bytes: int


@dataclass(frozen=True)
class Launch:
    """One call site of a kernel.

    The kernel's work is `tasks` independent tasks, and any split of them between threads gives the
    same bits. A launch with no tasks is skipped. A kernel that returns status `n > 0` failed with
    `failures[n - 1]`.
    """

    kernel: int  # a position in `Plan.kernels`
    buffers: tuple[int, ...]
    scalars: tuple[Formula, ...]
    tasks: Formula
    cost: Formula  # roughly the cycles that all tasks take on one core: decides what is shared out
    scratch: Formula  # bytes that each thread needs while it runs tasks; contents are arbitrary
    failures: tuple[Failure, ...] = ()
    pattern: str = ""
    origins: tuple[str, ...] = ()
    copies: tuple[Copy, ...] = ()  # made first, even if there are no tasks
    work: Work | None = None
    area: int = 0  # its position among all the areas that were built for the plan


@dataclass(frozen=True)
class DataSourceActor:
    """Starts a call: sends the inputs on, and triggers the actors that have none."""

    checks: tuple[Check, ...] = ()  # made before anything is allocated


@dataclass(frozen=True)
class KernelActor:
    """Runs a serial chain of launches."""

    launches: tuple[Launch, ...]


@dataclass(frozen=True)
class OutputActor:
    """Collects the outputs and ends the segment.

    An `OWNED` buffer goes to the caller as it is, the first time that it appears. Any other output
    is a copy.
    """


Actor: TypeAlias = DataSourceActor | KernelActor | OutputActor


class DataArrow(NamedTuple):
    """`source` sends `buffer` to `target`. Into the output actor, this is a result arrow."""

    source: int
    target: int
    buffer: int


class ControlArrow(NamedTuple):
    """`target` waits for `source`, and gets no data from it."""

    source: int
    target: int


@dataclass(frozen=True, eq=False)
class SegmentPlan:
    """A segment: a dataflow graph of actors with no control flow, and its memory plan.

    Actors are in topological order: the data source is first and the output actor last. Every actor
    is reachable from the data source and reaches the output actor. An actor runs when a message has
    come along each arrow into it.

    It accepts a call when each input has its port's dtype and shape and no guard is negative.
    """

    sizes: tuple[SizeStep, ...]
    guards: tuple[Formula, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    buffers: tuple[Buffer, ...]
    slots: tuple[Formula, ...]  # the bytes of each
    actors: tuple[Actor, ...]
    data_arrows: tuple[DataArrow, ...]
    control_arrows: tuple[ControlArrow, ...]


@dataclass(frozen=True, eq=False)
class Plan(SegmentPlan):
    """A program with no control flow."""

    weights: tuple[NDArray[Any], ...]  # C-ordered and aligned
    kernels: tuple[str, ...]  # symbol names
    objects: tuple[bytes, ...]  # the device's code, which defines those symbols


def launches_of(segment: SegmentPlan) -> list[Launch]:
    actors = (actor for actor in segment.actors if isinstance(actor, KernelActor))
    return [launch for actor in actors for launch in actor.launches]
