"""The op that stands for a region which is compiled, with its control flow, to one routine."""

from collections.abc import Sequence
from dataclasses import field

from plait.ir.compound import Type
from plait.ir.graph import Control
from plait.ir.sizes import Size
from plait.records import dataclass
from plait.runtime.flow import Part
from plait.runtime.plan import Failure


@dataclass(frozen=True, eq=False)
class SuperKernel(Control):
    """A call of a super-kernel. It replaces the region, whose code is built separately."""

    name: str
    scalars: tuple[Size, ...]
    failures: tuple[Failure, ...] = field(repr=False)
    is_recursive: bool
    results: tuple[Type, ...] = field(repr=False)
    parts: tuple[Part, ...] = field(default=(), repr=False)
    overwrites: tuple[int, ...] = ()  # the inputs that it updates in place, if they are its alone
    hosts: tuple[str, ...] = ()  # the names of the Python functions that it calls

    def infer_all(self, inputs: Sequence[Type]) -> tuple[Type, ...]:
        return self.results
