"""Runs independent kernels in one launch, by concatenating their ranges of tasks.

Each stays a routine of its own, so equal ones still share their code.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from plait.fusion.fused import FusedArea
from plait.ir.sizes import Size, maximum, total
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Code
from plait.kernels.writer import KernelWriter


def write_side_by_side(writer: KernelWriter, area: FusedArea, kernels: Sequence[Kernel]) -> Kernel:
    b, size = writer.builder, writer.size
    buffers = dict(zip((*area.inputs, *area.outputs), writer.buffers, strict=True))
    scratch = writer.allocate(DType.UINT8, reduce(maximum, (k.scratch for k in kernels)))
    tasks = total(kernel.tasks for kernel in kernels)
    before: Size = 0
    with writer.runs([tasks]) as (_, first, last):
        for part, kernel in zip(area.parts, kernels, strict=True):
            begin = b.apply(Code.MAXIMUM, b.subtract(first, size(before)), 0)
            end = b.apply(Code.MINIMUM, b.subtract(last, size(before)), size(kernel.tasks))
            routine = replace(kernel.routine, name=f"part_{kernel.routine.name}", entry=None)
            pointers = (buffers[value] for value in (*part.inputs, *part.outputs))
            with b.when(b.less(begin, end)):
                b.call(routine, *pointers, *map(size, kernel.scalars), begin, end, scratch)
            before += kernel.tasks
    return writer.finish("siblings", tasks, total(kernel.cost for kernel in kernels))
