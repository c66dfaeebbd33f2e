"""The step IR: a program cut at its control flow into closed functions, each a list of steps.

Steps are in an order that defines each value before its uses. A value made by a `Constant` needs no
step. A token is a value like any other here, and orders the steps that make and use it.

Within a function, a symbol is bound by the first parameter or result that has it, by itself, as the
length of an axis, or by a `BindSizeStep`.
"""

from __future__ import annotations

from typing import TypeAlias

from plait.ir.graph import Origin, Value
from plait.ir.sizes import Size, Symbol
from plait.partition.segment import Segment
from plait.records import dataclass
from plait.runtime.flow import Operation, Part
from plait.runtime.plan import Failure

Callee: TypeAlias = str | Value
"""A function's name, or a partial."""


@dataclass(frozen=True, eq=False)
class RunStep:
    """Runs a segment.

    The first arguments are the segment's parameters, and the first results are its results. The
    rest are tokens. `ops.compute.Compute` explains refs, and what it is to overwrite.
    """

    segment: Segment
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    overwrites: bool = False
    is_offloaded: bool = False


@dataclass(frozen=True, eq=False)
class BindStep:
    """Makes a partial: `arguments` become the next parameters of `callee`."""

    callee: Callee
    arguments: tuple[Value, ...]
    result: Value
    origin: Origin


@dataclass(frozen=True, eq=False)
class SpawnStep(BindStep):
    """Binds all of a call's arguments. An idle thread may run it ahead of its `AwaitStep`."""


@dataclass(frozen=True, eq=False)
class SwitchStep:
    """Selects a callee by a scalar: an int64 index, or a bool, of which False is 0."""

    selector: Value
    choices: tuple[Callee, ...]
    result: Value
    origin: Origin


@dataclass(frozen=True, eq=False)
class CallStep:
    """A call. It is a tail call if it is the last step, and its results are the function's."""

    callee: Callee
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    origin: Origin


@dataclass(frozen=True, eq=False)
class AwaitStep(CallStep):
    """Waits for a spawned call. Its arguments are only tokens. It is never a tail call."""


@dataclass(frozen=True, eq=False)
class ValueStep:
    """An operation of the runtime on a tuple, a list or an optional."""

    operation: Operation
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    origin: Origin
    axis: int = 0


@dataclass(frozen=True, eq=False)
class HostCallStep:
    """A call into Python."""

    name: str  # what the callable is bound to when the plan is loaded
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    origin: Origin


@dataclass(frozen=True, eq=False)
class CollectiveCall(HostCallStep):
    """One half of a collective: its start, or if `waits`, the wait for its result."""

    waits: bool


@dataclass(frozen=True, eq=False)
class SuperKernelCall:
    """A launch of the super-kernel `name`, whose buffers are `arguments`."""

    name: str
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    origin: Origin
    scalars: tuple[Size, ...]
    failures: tuple[Failure, ...]
    is_recursive: bool
    parts: tuple[Part, ...]
    overwrites: tuple[int, ...]  # positions among the arguments
    hosts: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class FailStep:
    """Raises an error.

    The arguments are a token, and the numbers for the message. The results are never made.
    """

    failure: Failure
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class BindSizeStep:
    """From here on, `symbol` is the number in `scalar`, an int64."""

    symbol: Symbol
    scalar: Value


@dataclass(frozen=True, eq=False)
class CheckSize:
    """Fails if `size` is negative. No later step that shares a symbol with it runs first."""

    size: Size
    failure: Failure
    numbers: tuple[Size, Size] = (0, 0)
    arguments: tuple[Value, ...] = ()  # tokens, as are the results
    results: tuple[Value, ...] = ()


Step: TypeAlias = (
    RunStep
    | BindStep
    | SwitchStep
    | CallStep
    | ValueStep
    | HostCallStep
    | SuperKernelCall
    | FailStep
    | BindSizeStep
    | CheckSize
)


@dataclass(frozen=True, eq=False)
class StepFunction:
    """A closed function: a list of steps that reads only its parameters and constants."""

    parameters: tuple[Value, ...]
    steps: tuple[Step, ...]
    results: tuple[Value, ...]
    is_nested: bool  # whether a call counts toward `max_depth`; not so for a branch or a loop


@dataclass(frozen=True, eq=False)
class StepProgram:
    """The functions of a program, and the guards on its sizes."""

    functions: dict[str, StepFunction]  # "main" is the entry
    guards: tuple[Size, ...]
