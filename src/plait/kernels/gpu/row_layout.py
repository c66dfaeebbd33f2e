"""Chooses how a GPU's threads share the rows of a nest that has reductions."""

from collections.abc import Sequence

from plait.fusion.space import extent
from plait.ir.sizes import (
    Size,
    Symbol,
    at_most,
    bounds,
    ceil_divide,
    evaluate,
    nominal,
    product,
    symbols_of,
)
from plait.kernels.gpu.access import accesses, coalescing, vector_lanes
from plait.kernels.gpu.teams import Teams, bits_for
from plait.kernels.gpu.writer import WARP
from plait.kernels.terms import IndexedExpr, Nest, ReduceExpr, instructions, walk
from plait.records import dataclass

_THREADS, _MAX_THREADS = 256, 512
_ENOUGH_THREADS = 1 << 17
"""About as many as a large GPU runs at once."""
_SHORT = 8
"""A loop this long, such as one side of a window, is too short to spread over threads."""
_RUN = 8
"""The fewest threads that should read side by side: memory moves 32 bytes at a time."""
_KEPT_REGISTERS = 64
_MAX_KEPT_ELEMENTS = 36
_KEPT_OF_ANY_LENGTH = 16
"""They are computed whether or not the row fills them."""
_UNROLLED_INSTRUCTIONS = 1500


@dataclass(frozen=True)
class RowLayout:
    """How a nest's rows are mapped to teams of threads.

    A member's share of a row is a sequence of slots, each one vector.

    The first `kept` slots stay in registers from pass to pass. Each pass reads any others again,
    `unroll` at a time.
    """

    rows: tuple[Symbol, ...]  # in each, the loop that neighbouring threads step along is last
    columns: tuple[Symbol, ...]
    vector: Symbol
    lanes: int
    teams: Teams
    kept: int
    unroll: int
    has_rest: bool

    @property
    def count(self) -> Size:
        """The number of slots in a row."""
        return product(self.shape(self.columns))

    def shape(self, loops: Sequence[Symbol]) -> list[Size]:
        return _shape(loops, self.vector, self.lanes)


def passes(nest: Nest) -> list[list[ReduceExpr]]:
    """Reductions that do not depend on each other share a pass."""
    depths: dict[IndexedExpr, int] = {}
    found: dict[int, list[ReduceExpr]] = {}
    for term in nest.terms:
        depths[term] = max((depths[operand] for operand in term.operands), default=0)
        if isinstance(term, ReduceExpr):
            depths[term] += 1
            found.setdefault(depths[term], []).append(term)
    return [found[depth] for depth in sorted(found)]


def column_writes(nest: Nest) -> list[IndexedExpr]:
    return [write for write in nest.writes if not write.indices.isdisjoint(nest.columns)]


def row_layout(nest: Nest) -> RowLayout:
    vector = _fastest_loop(nest)
    rows, columns = (
        tuple(sorted(loops, key=lambda loop: loop == vector)) for loops in (nest.rows, nest.columns)
    )
    lanes = vector_lanes(nest, vector)
    count = product(_shape(columns, vector, lanes))

    inside = [term for term in nest.terms if not term.indices.isdisjoint(columns)]
    affordable = _UNROLLED_INSTRUCTIONS // max(sum(map(instructions, inside)), 1)
    registers = _registers_kept(nest)
    elements = min(_MAX_KEPT_ELEMENTS, affordable, _KEPT_REGISTERS // max(registers, 1))
    most = max(elements // lanes, 1)
    unroll = min(most, 8 if lanes == 1 else 4 if lanes <= 4 else 2)

    share = unroll
    if registers and not isinstance(count, int):
        share = min(most, _KEPT_OF_ANY_LENGTH // lanes)
    if vector in columns:
        teams = _along_rows(count, share, keeps=registers > 0)
    else:
        teams = _across_rows(product(_shape(rows, vector, lanes)), count, unroll, most)
    if isinstance(count, int):
        slots = nominal(ceil_divide(count, teams.width))
        has_rest = slots > most
    else:
        widest = teams.threads if vector in columns else nominal(teams.width)
        slots, has_rest = share, bounds(count)[1] > share * widest
    kept = 0 if has_rest and not registers else min(slots, most)
    return RowLayout(rows, columns, vector, lanes, teams, kept, unroll, has_rest)


def _shape(loops: Sequence[Symbol], vector: Symbol, lanes: int) -> list[Size]:
    return [extent(loop) // (lanes if loop == vector else 1) for loop in loops]


def _fastest_loop(nest: Nest) -> Symbol:
    moved = [term for term in accesses(nest) if not term.indices.isdisjoint(nest.columns)]
    is_window = bool(nest.rows) and len(nest.columns) > 1
    columns = [x for x in nest.columns if not (is_window and at_most(extent(x), _SHORT))]
    loops = (*reversed(columns), *reversed(nest.rows))
    return max(loops, key=lambda loop: coalescing(moved, loop))


def _along_rows(count: Size, share: int, keeps: bool) -> Teams:
    if not isinstance(count, int):
        return Teams.sized(_THREADS, count, share, _RUN if keeps else 0)
    wanted = max(-(-count // share), min(count, _RUN))
    width = min(1 << bits_for(wanted), _MAX_THREADS)
    return Teams.fixed(max(width, _THREADS), width)


def _across_rows(rows: Size, count: Size, share: int, most: int) -> Teams:
    """A thread takes a whole row, if that is short or there are enough rows to fill the GPU."""
    fewest = max(evaluate(rows, {x.name: int(max(x.low, 1)) for x in symbols_of(rows)}), 1)
    if at_most(count, most) or fewest >= _ENOUGH_THREADS:
        return Teams.fixed(_THREADS, 1)
    abreast = min(WARP, 1 << bits_for(rows)) if isinstance(rows, int) else WARP
    width = min(_MAX_THREADS // abreast, 1 << bits_for(-(-_ENOUGH_THREADS // fewest)))
    if isinstance(count, int):
        width = max(min(width, 1 << bits_for(-(-count // share))), WARP // abreast)
    return Teams.fixed(width * abreast if width > 1 else _THREADS, width, is_interleaved=True)


def _registers_kept(nest: Nest) -> int:
    """For each element of a row: what one pass computes and a later one needs."""
    computed: set[IndexedExpr] = set()
    kept: set[IndexedExpr] = set()

    def new_part(term: IndexedExpr) -> Sequence[IndexedExpr]:
        is_at_hand = term in computed or term.indices.isdisjoint(nest.columns)
        return () if is_at_hand else term.unconditional

    sums = ([x for term in group for x in term.operands] for group in passes(nest))
    for roots in (*sums, column_writes(nest)):
        needed = {x for x in walk(roots, new_part) if not x.indices.isdisjoint(nest.columns)}
        kept |= needed & computed
        computed |= needed
    return sum(1 + (term.dtype.bytes > 4) for term in kept)
