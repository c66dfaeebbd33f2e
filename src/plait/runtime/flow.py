"""The plan of a program with control flow: functions, whose actors pass values through slots.

A value is a tensor, a tuple, a list, a partial, or none. An optional is its content or none. Each
value knows its own dtypes and shapes, and is reference counted.

Each activation of a function has a frame of slots. One actor fills a slot, once, and that is a
message along a data arrow to every actor that reads it. An actor runs when all its messages have
come. A branch is a switch between functions and a call; a loop is a function that ends in one:

    body(i, x):   entrance -> segment -> switch(go_on: done, body) -> gather(TAIL_CALL)
    done(i, x):   entrance -> exit
"""

from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from plait.records import dataclass
from plait.runtime.plan import ControlArrow, Failure, Formula, Plan, SegmentPlan, SizeStep

Slot: TypeAlias = int


@dataclass(frozen=True)
class TensorForm:
    """The dtype and the shape that a tensor must have."""

    dtype: str
    shape: tuple[Formula | None, ...] | None  # None is any length, or any rank


@dataclass(frozen=True)
class ListForm:
    item: "Form"


@dataclass(frozen=True)
class OptionalForm:
    content: "Form"


@dataclass(frozen=True)
class TupleForm:
    items: "tuple[Form, ...]"


Form: TypeAlias = TensorForm | ListForm | OptionalForm | TupleForm
"""What a value that comes from Python must be."""


@dataclass(frozen=True)
class _Actor:
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    origin: str


@dataclass(frozen=True)
class EntranceActor(_Actor):
    """Opens the frame. Its outputs are the function's parameters."""


@dataclass(frozen=True)
class ExitActor(_Actor):
    """Closes the frame, and returns its inputs to the call site that its branch id names."""


@dataclass(frozen=True)
class SegmentActor(_Actor):
    """Runs a segment. No output is a copy: one that is an input or a weight shares its memory."""

    segment: int  # a position in `FlowPlan.segments`


@dataclass(frozen=True)
class DeviceSegmentActor(SegmentActor):
    """Queues a segment on the accelerator, and swaps its tensors if they exceed the limit."""


@dataclass(frozen=True)
class CopyActor(_Actor):
    """Makes its inputs resident on the device or on the host, copying those that are not."""

    to_device: bool
    writes: (
        bool  # whether the host is to write the first, a ref, so that the device's copy is stale
    )


@dataclass(frozen=True)
class _ForeignActor(_Actor):
    """Passes its first inputs to code outside the plan. The rest are numbers that `sizes` read."""

    arguments: int
    sizes: tuple[SizeStep, ...]  # of its own inputs
    results: tuple[Form, ...]


class PartKind(IntEnum):
    """The construct that a `Part` of a super-kernel stands for."""

    LOOP = 0
    FUNCTION = 1
    LAUNCH = 2


@dataclass(frozen=True)
class Part:
    """A loop, a function or a launch within a super-kernel, which a profile times separately.

    Parts are numbered from 1, and 0 is the super-kernel itself. Its code passes the number of the
    part that it is in whenever it polls or launches.
    """

    kind: PartKind
    parent: int
    origins: tuple[str, ...]
    name: str = ""  # of the function, or of the launch's kernel
    pattern: str = ""
    element_bytes: int = 0


@dataclass(frozen=True)
class SuperKernelActor(_ForeignActor):
    """Runs a region, with its control flow, as one native function that allocates its results.

    They and its arguments are tensors, and only the dtype and the rank of a result's form count.
    """

    kernel: int
    scalars: tuple[Formula, ...]
    failures: tuple[Failure, ...]
    is_recursive: bool
    parts: tuple[Part, ...] = ()
    hosts: tuple[int, ...] = ()  # in `FlowPlan.hosts`. With any, it runs on the caller's thread


@dataclass(frozen=True)
class HostActor(_ForeignActor):
    """Calls Python, on the caller's thread, with arguments that it may keep or change.

    The function returns a tuple or a list of results, which are copied and checked.
    """

    host: int  # a position in `FlowPlan.hosts`


@dataclass(frozen=True)
class CollectiveActor(HostActor):
    """Begins a collective, or `waits` for one. The latter lets every other ready actor go first."""

    waits: bool


@dataclass(frozen=True)
class RaiseActor(_Actor):
    """Fails the call. Its inputs are at most two int64 scalars, for the message."""

    failure: Failure


@dataclass(frozen=True)
class SwitchActor(_Actor):
    """Sends on input `1 + n`, where input 0 is the scalar `n`: a bool, or an int64 index.

    A negative index counts from the end.
    """


class Gathering(IntEnum):
    """What a `GatherActor` does once it has bound its arguments."""

    PARTIAL = 0  # the output is a partial that holds the arguments so far
    CALL = 1  # they go to the function's entrance; its results are the outputs
    TAIL_CALL = 2  # and they are this function's too, so its frame closes first
    SPAWN = 3  # as PARTIAL, but an idle thread may call it at once. The output goes to one AWAIT
    AWAIT = 4  # as CALL, of what was spawned. Only now does a failure of that call count


@dataclass(frozen=True)
class GatherActor(_Actor):
    """Binds the other inputs to the next parameters of input 0, a partial."""

    mode: Gathering


class Operation(IntEnum):
    """What a `ValueActor` does.

    Positions and lengths are int64 scalars, and a negative position counts from the end.
    """

    TUPLE = 0  # items... -> tuple
    LIST = 1  # items... -> list
    UNPACK = 2  # tuple or list -> items...
    LENGTH = 3  # list -> length
    GET = 4  # list, position -> item
    INSERT = 5  # list, item[, position] -> list; at the end by default; in place for a sole owner
    ERASE = 6  # list[, position] -> list; the last by default; in place for a sole owner
    STACK = 7  # list[, the result for an empty list] -> tensor with the new axis `axis`
    CONCATENATE = 8  # the same, along the existing axis `axis`
    NONE = 9  # -> none
    IS_PRESENT = 10  # optional -> bool scalar
    CONTENT = 11  # optional -> the same value, or fails if it is none
    MEASURE = 12  # tensor -> the length of its axis `axis`
    OWN = 13  # tensor -> the same one if nothing else holds it, or else a copy: makes a ref
    FLATTEN = 14  # ref -> the same memory, with one axis


@dataclass(frozen=True)
class ValueActor(_Actor):
    """Makes a value or takes one apart."""

    operation: Operation
    axis: int = 0


FlowActor: TypeAlias = (
    EntranceActor
    | ExitActor
    | SegmentActor
    | CopyActor
    | SuperKernelActor
    | SwitchActor
    | GatherActor
    | ValueActor
    | HostActor
    | RaiseActor
)


class Fetch(NamedTuple):
    """A constant slot, which holds a weight, or a function as a partial with no arguments."""

    slot: Slot
    position: int


@dataclass(frozen=True, eq=False)
class Function:
    """A function of a `FlowPlan`: a dataflow graph of actors over a frame of slots.

    Actors are in topological order, from the entrance to the exit or a tail call. The first also
    starts each actor that has no other sender, and the last also waits for each that has no other
    receiver. So all that a call does is over when it returns.
    """

    name: str
    slots: int
    weights: tuple[Fetch, ...]
    functions: tuple[Fetch, ...]
    actors: tuple[FlowActor, ...]
    control_arrows: tuple[ControlArrow, ...]
    is_nested: bool  # whether entering it counts toward `max_depth`; not so for a branch or a loop


@dataclass(frozen=True, eq=False)
class FlowPlan:
    """A compiled program with control flow.

    It accepts a call when each input has its form and no guard is negative.
    """

    sizes: tuple[SizeStep, ...]
    guards: tuple[Formula, ...]
    inputs: tuple[Form, ...]
    functions: tuple[Function, ...]  # the first is the entry
    segments: tuple[SegmentPlan, ...]
    hosts: tuple[str, ...]  # names, to which the executable binds callables
    weights: tuple[NDArray[Any], ...]
    kernels: tuple[str, ...]
    objects: tuple[bytes, ...]
    device_objects: tuple[bytes, ...] = ()  # which define the kernels of the accelerator


AnyPlan: TypeAlias = Plan | FlowPlan


def as_flow(plan: Plan, kind: type[SegmentActor] = SegmentActor) -> FlowPlan:
    """The program whose one function runs `plan` as a segment."""
    inputs = tuple(range(len(plan.inputs)))
    outputs = tuple(range(len(inputs), len(inputs) + len(plan.outputs)))
    actors = (
        EntranceActor((), inputs, ""),
        kind(inputs, outputs, "", 0),
        ExitActor(outputs, (), ""),
    )
    main = Function("main", len(inputs) + len(outputs), (), (), actors, (), True)
    forms = tuple(TensorForm(port.dtype, port.shape) for port in plan.inputs)
    return FlowPlan(
        plan.sizes,
        plan.guards,
        forms,
        (main,),
        (plan,),
        (),
        plan.weights,
        plan.kernels,
        plan.objects,
    )
