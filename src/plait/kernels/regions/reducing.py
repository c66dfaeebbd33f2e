"""Initialises and merges the partial reductions that a loop's blocks or lanes compute."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias, cast

from plait.kernels.elementwise import lower_elementwise
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import Code, Operand
from plait.kernels.regions.frame import StackFrame
from plait.ops import elementwise as ops
from plait.ops.effects import Raise
from plait.transforms.loops.reductions import CarriedRole, Reduction

Scalars: TypeAlias = Mapping[int, Operand]
"""By their positions among the carried values."""


def neutral(reduction: Reduction, before: Operand) -> Operand:
    """What a part starts from. Adding -0.0 changes no float, and keeps the sign of a zero."""
    if reduction.op == ops.MULTIPLY:
        return immediate(1, before.type)
    if reduction.op in (ops.ADD, ops.XOR):
        return immediate(-0.0 if before.type.dtype.is_float else 0, before.type)
    return before


def combined(frame: StackFrame, reduction: Reduction, total: Operand, part: Operand) -> Operand:
    b, raising = frame.builder, reduction.overflow
    if raising:
        op = cast(Raise, raising.op)
        with b.when(b.any(b.apply(Code.ADD_OVERFLOWS, total, part)), rarely=True):
            frame.fail(op.kind, raising.origin, op.template)
    return lower_elementwise(b, cast(ops.Elementwise, reduction.op), [total, part])


def improves(frame: StackFrame, extreme: Reduction, best: Operand, part: Operand) -> Operand:
    return frame.builder.less(*((part, best) if extreme.op == ops.MINIMUM else (best, part)))


def merged(
    frame: StackFrame,
    reductions: Sequence[Reduction],
    before: Scalars,
    totals: Scalars,
    parts: Scalars,
) -> dict[int, Operand]:
    """The totals after one more part, which started from `before`. Parts must come in order."""
    b, by_position = frame.builder, {x.position: x for x in reductions}

    def merge(reduction: Reduction) -> Operand:
        n, role, _, leader, _ = reduction
        if role in (CarriedRole.EXTREME, CarriedRole.FOLLOWER):
            key = n if leader is None else leader
            is_better = improves(frame, by_position[key], totals[key], parts[key])
            return b.select(is_better, parts[n], totals[n])
        if role is CarriedRole.FLAG:
            return b.select(b.apply(Code.EQUAL, parts[n], before[n]), totals[n], parts[n])
        return (
            parts[n]
            if role is CarriedRole.LAST
            else combined(frame, reduction, totals[n], parts[n])
        )

    return {x.position: merge(x) for x in reductions}
