"""The cost model of the row schedule: which loop runs along the lanes, and how many lanes."""

from math import ceil, log2, prod

from plait.fusion.space import extent
from plait.ir.sizes import Size, Symbol, symbols_of
from plait.kernels.machine import Machine
from plait.kernels.refinement import stride
from plait.kernels.scope import is_shuffled
from plait.kernels.terms import (
    IndexedExpr,
    Lookup,
    Nest,
    ReadExpr,
    ReduceExpr,
    WriteExpr,
    instructions,
)
from plait.records import dataclass

_UNKNOWN_EXTENT = 64
_LONG_SUM = 32  # registers
_GATHER_CYCLES = 2  # for each lane
_BYTES_PER_CYCLE = 16  # from the second-level cache


@dataclass(frozen=True)
class RowSchedule:
    """Loop number `axis` (rows, then columns) is vectorised, in steps of `unroll` registers."""

    axis: int | None
    unroll: int = 1


def row_schedules(nest: Nest, machine: Machine) -> list[RowSchedule]:
    """The schedules worth trying, the most promising first."""
    loops = (*nest.rows, *nest.columns)
    costs = {axis: cycles(nest, machine, loop) for axis, loop in enumerate(loops)}
    axes = sorted(costs, key=lambda axis: (costs[axis], -axis))
    if not axes or cycles(nest, machine, None) < costs[axes[0]]:
        return [RowSchedule(None), *(RowSchedule(axis) for axis in axes[:1])]
    best = RowSchedule(axes[0], _unroll(nest, machine, loops[axes[0]]))
    others = [RowSchedule(axes[0], unroll) for unroll in (1, 2, 4) if unroll != best.unroll]
    close = [axis for axis in axes[1:2] if costs[axis] < 2 * costs[axes[0]]]
    return [best, *others, *(RowSchedule(a, _unroll(nest, machine, loops[a])) for a in close)]


def along_columns(nest: Nest, machine: Machine) -> RowSchedule:
    """A schedule that takes one row at a time."""
    axis = len(nest.rows) + len(nest.columns) - 1
    return RowSchedule(axis, _unroll(nest, machine, nest.columns[-1]))


def register_lanes(nest: Nest, machine: Machine, vector: Symbol) -> int:
    """The lanes of one register of the widest type, but no more than a short loop needs."""
    widest = max(term.dtype.bytes for term in _vector_terms(nest, vector))
    lanes = machine.vector_bytes // widest
    while lanes > 2 and _nominal(extent(vector)) <= lanes // 2:
        lanes //= 2
    return lanes


def cycles(nest: Nest, machine: Machine, vector: Symbol | None) -> float:
    """An estimate for one point of all the loops."""
    lanes = register_lanes(nest, machine, vector) if vector else 1
    length = _nominal(extent(vector)) if vector else 1
    filled = length / ceil(length / lanes)
    columns = prod(_nominal(extent(column)) for column in nest.columns)
    vectors = set(_vector_terms(nest, vector)) if vector else set()
    positions = {t.position for t in vectors if isinstance(t, Lookup) and t.operands[0] in vectors}
    rows, is_along_rows = frozenset(nest.rows), vector in nest.rows
    total = 0.0
    for term in nest.terms:
        cost: float = instructions(term)
        if isinstance(term, ReadExpr | WriteExpr):
            cost = max(1, term.dtype.bytes * lanes / _BYTES_PER_CYCLE) if term in vectors else 1
            if vector and term in vectors:
                step = (
                    None if positions & symbols_of(term.sizes[0]) else stride(term.sizes[0], vector)
                )
                # A lane at a time, and dividing in each lane if the offset is not linear.
                extra = isinstance(term, WriteExpr) + (step is None)
                if (
                    isinstance(term, ReadExpr)
                    and isinstance(step, int)
                    and is_shuffled(step, lanes)
                ):
                    cost = (cost + 1) * abs(step)
                elif step != 1:
                    cost = lanes * (_GATHER_CYCLES + extra)
        if isinstance(term, ReduceExpr):
            total += 1 / filled
            if vector in nest.columns:
                # A shuffle and a combination for each halving. Their latency overlaps the next row.
                total += log2(lanes) * (1 + term.combiner.cost) / columns
        else:
            cost /= filled if is_along_rows or term in vectors else 1
            total += cost / columns if term.indices <= rows else cost
    return total


def _vector_terms(nest: Nest, vector: Symbol) -> list[IndexedExpr]:
    terms = nest.terms
    moving = {vector}
    for term in reversed(terms):
        if isinstance(term, Lookup) and moving & term.operands[0].indices:
            moving.add(term.position)
    return [term for term in terms if moving & term.indices] or terms


def _unroll(nest: Nest, machine: Machine, vector: Symbol) -> int:
    """Several registers hide latency and loop overhead. A long body needs neither, and spills."""
    terms = _vector_terms(nest, vector)
    body = sum(map(instructions, terms))
    accesses = [term.sizes[0] for term in terms if isinstance(term, ReadExpr | WriteExpr)]
    if body > 160 or any(stride(offset, vector) not in (0, 1) for offset in accesses):
        return 1
    most = 4 if body <= (60 if machine.vector_registers >= 32 else 30) else 2
    length = extent(vector)
    if not isinstance(length, int):
        return most
    registers = ceil(length / register_lanes(nest, machine, vector))
    fitting = [unroll for unroll in (4, 2) if unroll <= min(most, registers)]
    is_reduced = vector in nest.columns and any(isinstance(term, ReduceExpr) for term in terms)
    if is_reduced and registers >= _LONG_SUM:  # its latency outweighs a tail
        return most
    return min(fitting, key=lambda unroll: registers % unroll != 0, default=1)


def _nominal(size: Size) -> int:
    return max(size, 1) if isinstance(size, int) else _UNKNOWN_EXTENT
