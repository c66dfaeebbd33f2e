"""The compilation unit of a super-kernel."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import field
from typing import NamedTuple, TypeAlias

from plait.fusion.fused import FusedArea
from plait.ir.graph import Graph
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine, Subroutine
from plait.kernels.machine import Machine
from plait.ops.sources import Constant
from plait.partition.segment import Segment
from plait.records import dataclass
from plait.runtime.flow import Part
from plait.runtime.plan import Failure

Writer: TypeAlias = Callable[[], Subroutine]


class Compilers(NamedTuple):
    """How straight lines are compiled: as they are for actors, so the bits are the same."""

    fuse: Callable[[Graph], Segment]
    lower: Callable[[FusedArea], Kernel]


@dataclass
class Unit:
    """The tables that a super-kernel's functions share, and the functions still to write."""

    machine: Machine
    graphs: Mapping[str, Graph]
    compilers: Compilers
    arguments: int  # how many buffers come before the weights
    failures: list[Failure] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    weights: dict[Constant, int] = field(default_factory=dict)
    hosts: dict[str, int] = field(default_factory=dict)  # numbers the calls into Python
    callees: dict[str, Routine] = field(default_factory=dict)
    _numbers: dict[Hashable, int] = field(default_factory=dict)
    _unwritten: deque[Writer] = field(default_factory=deque)

    def buffer_of(self, weight: Constant) -> int:
        return self.weights.setdefault(weight, self.arguments + len(self.weights))

    def add_failures(self, *failures: Failure) -> int:
        """Returns how many came before them."""
        self.failures += failures
        return len(self.failures) - len(failures)

    def add_part(self, part: Part) -> int:
        self.parts.append(part)
        return len(self.parts)

    def function(self, key: Hashable, write: Writer) -> int:
        """The number of a function. It is written later, and once for each `key`."""
        if key not in self._numbers:
            self._numbers[key] = len(self._numbers)
            self._unwritten.append(write)
        return self._numbers[key]

    def write_functions(self) -> tuple[Subroutine, ...]:
        functions = []
        while self._unwritten:
            functions.append(self._unwritten.popleft()())
        return tuple(functions)
