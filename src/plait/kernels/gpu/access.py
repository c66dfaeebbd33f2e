"""Memory coalescing on a GPU: the loop that neighbouring threads step along, and vector widths."""

from collections.abc import Sequence

from plait.fusion.space import extent
from plait.ir.sizes import Size, Symbol, at_most, substitute
from plait.kernels.gpu.writer import GPU
from plait.kernels.refinement import stride
from plait.kernels.terms import ChoiceExpr, IndexedExpr, Nest, ReadExpr, WriteExpr

_MAX_LANES = 8
"""Even a byte takes a whole register."""


def accesses(nest: Nest) -> list[IndexedExpr]:
    return [term for term in nest.terms if isinstance(term, ReadExpr | WriteExpr)]


def coalescing(terms: Sequence[IndexedExpr], loop: Symbol) -> tuple[int, int]:
    """Larger where fewer accesses jump along `loop`, and then where more are contiguous."""
    steps = [stride(term.sizes[0], loop) for term in terms]
    return -sum(step not in (-1, 0, 1) for step in steps), steps.count(1) + steps.count(-1)


def is_aligned(offset: Size, loop: Symbol, lanes: int) -> bool:
    """Whether `offset` steps by one, and is a multiple of `lanes` wherever `loop` is."""
    return stride(offset, loop) == 1 and substitute(offset, {loop: 0}) % lanes == 0


def is_uniform(condition: Size, loop: Symbol, lanes: int) -> bool:
    """Whether `condition` has one sign throughout each vector along `loop`."""
    rising = (condition, -1 - condition)
    return stride(condition, loop) == 0 or any(is_aligned(x, loop, lanes) for x in rising)


def vector_lanes(nest: Nest, loop: Symbol, has_tail: bool = False) -> int:
    """Stores must be whole aligned vectors. A load that is not one goes a lane at a time."""
    along = [term for term in accesses(nest) if stride(term.sizes[0], loop) == 1]
    stores = [write.sizes[0] for write in nest.writes if loop in write.indices]
    conditions = [
        size for term in nest.terms if isinstance(term, ChoiceExpr) for size in term.sizes
    ]

    def suits(lanes: int) -> bool:
        length = extent(loop)
        return (
            (not at_most(length, lanes - 1) if has_tail else length % lanes == 0)
            and any(is_aligned(term.sizes[0], loop, lanes) for term in along)
            and all(is_aligned(offset, loop, lanes) for offset in stores)
            and all(is_uniform(condition, loop, lanes) for condition in conditions)
        )

    lanes = full_lanes(nest, loop)
    while lanes > 1 and not suits(lanes):
        lanes //= 2
    return lanes


def full_lanes(nest: Nest, loop: Symbol) -> int:
    """How many elements along `loop` a thread must have in flight for memory to stay busy."""
    along = (term for term in accesses(nest) if loop in term.indices)
    widest = max((term.dtype.bytes for term in along), default=GPU.vector_bytes)
    return min(GPU.vector_bytes // widest, _MAX_LANES)
