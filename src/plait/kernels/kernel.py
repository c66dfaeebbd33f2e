"""A kernel: the loop IR of one area, with its launch parameters."""

from plait.ir.sizes import Size
from plait.kernels.loops.code import Routine
from plait.records import dataclass
from plait.runtime.plan import Failure


@dataclass(frozen=True)
class Kernel:
    """A routine, and how to launch it. `runtime.plan.Launch` explains the fields.

    Its buffers are the area's inputs and then its outputs. No element that it writes may be one
    of another input or output.
    """

    routine: Routine
    scalars: tuple[Size, ...]
    tasks: Size
    cost: Size
    scratch: Size
    failures: tuple[Failure, ...] = ()
