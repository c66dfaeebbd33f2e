"""The microkernel of every matmul and convolution: a tile of accumulators held in registers.

A tile multiplies a few rows of the left operand by a panel of the right one, which is packed as
`[taps, depth, width]`. The rows are found through a table of addresses, one for each tap and row,
so a convolution needs no im2col, and a padded pixel is the address of some zeros.
Narrow operands go a word at a time: a step of depth is then as many as fill 32 bits.
Panels of 16-bit floats are widened as they are loaded.
Sizes are arguments, so all the layers of a model share these routines.
"""

import itertools
from collections.abc import Callable
from functools import cache, partial
from math import ceil
from typing import TypeAlias

from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Register, Routine, Type, Variable
from plait.kernels.machine import Machine
from plait.records import dataclass

TABLE_ROWS = 8
"""The addresses for each tap. A tile has no more rows, since each takes an integer register."""

STREAM_BYTES = 8192
"""How far ahead of itself a routine fetches a narrow panel, which comes from memory."""

LINE_BYTES = 64
_SUMS_IN_FLIGHT = 8
"""It takes this many independent multiply-adds to hide their latency."""

_Sums: TypeAlias = dict[tuple[int, int], Variable]


@dataclass(frozen=True)
class Tile:
    """The microkernel's register tile: `rows` (mr) by `vectors * lanes` columns (nr)."""

    dtype: DType
    rows: int
    vectors: int
    lanes: int
    parts: int = 1  # the elements of an operand in one step

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def piece(self) -> int:
        """The lanes to take at a time across the width: a power of two that divides it."""
        return self.width & -self.width


def choose_tile(machine: Machine, operand: DType, columns: Size, widens: bool) -> Tile | None:
    """The tile that wastes least on `columns` columns, or None where tiles do not pay."""
    if not (widens or operand in (DType.FLOAT32, DType.FLOAT64)) or columns in (0, 1):
        return None
    dtype = (DType.FLOAT32 if operand.is_float else DType.INT32) if widens else operand
    is_fused = machine.has_fma if dtype.is_float else machine.has_dot
    spare = 1 if is_fused else 2  # for one element of a row, and for a product
    spare += not is_fused and operand.bytes == 1  # for the ones that add pairs of products
    tiles = []
    for vectors in (4, 3, 2, 1) if machine.vector_registers >= 32 else (2, 3, 1):
        rows = min((machine.vector_registers - vectors - spare) // vectors, TABLE_ROWS)
        tiles.append(Tile(dtype, rows, vectors, machine.lanes(dtype), dtype.bytes // operand.bytes))
    if not isinstance(columns, int):
        return tiles[0]
    # A narrower tile loads more for each multiply-add.
    return min(tiles, key=lambda t: ceil(columns / t.width) * (t.vectors + 0.25 * (t != tiles[0])))


@cache
def tile_routine(
    machine: Machine, tile: Tile, may_reorder: bool = False, half: DType | None = None
) -> Routine:
    """`(rows, table, taps, depth, panel, sums, resume, ahead, ahead_step)`, for up to `tile.rows`.

    Stores `sums[rows, width]`, or adds to them if `resume`. Meanwhile it prefetches from `ahead`,
    `ahead_step` bytes for each step of depth. Unless it `may_reorder`, a row's sums do not depend
    on how many rows there are. The panel has the dtype `half`, if that is given.
    """

    def fixed(rows: int) -> Routine:
        fitting = (n for n in (4, 2) if n * rows * tile.vectors <= _SUMS_IN_FLIGHT)
        return _fixed_routine(machine, tile, rows, next(fitting, 1) if may_reorder else 1, half)

    return by_rows(machine, tile, "tile", fixed)


def by_rows(machine: Machine, tile: Tile, name: str, fixed: Callable[[int], Routine]) -> Routine:
    """A microkernel that calls `fixed(rows)`, for up to `tile.rows`."""
    b = RoutineBuilder(machine)
    count, parameters = b.parameter(INDEX), tile_parameters(b, tile)
    for rows in range(tile.rows, 0, -1):
        with b.when(b.apply(Code.EQUAL, count, rows)):
            b.call(fixed(rows), *parameters)
    return b.finish(name, [count, *parameters])


def stream(b: RoutineBuilder, words: Operand, count: int) -> None:
    """Prefetch what lies `STREAM_BYTES` after each of `count` words."""
    for word in range(0, count, LINE_BYTES // 4):
        b.prefetch(b.offset(words, STREAM_BYTES // 4 + word))


def tile_parameters(b: RoutineBuilder, tile: Tile) -> list[Register]:
    table, data = Type(DType.INT64, pointer=True), Type(tile.dtype, pointer=True)
    ahead = Type(DType.UINT8, pointer=True)
    return [b.parameter(t) for t in (table, INDEX, INDEX, data, data, INDEX, ahead, INDEX)]


def _fixed_routine(
    machine: Machine, tile: Tile, rows: int, chains: int, half: DType | None
) -> Routine:
    """Successive steps go to `chains` sets of sums in turn."""
    b = RoutineBuilder(machine)
    parameters = tile_parameters(b, tile)
    table, taps, depth, panel, target, resume, ahead, ahead_step = parameters
    stored = b.bitcast(panel, Type(half or tile.dtype, pointer=True))
    columns = range(0, tile.width, tile.lanes)
    zero = immediate(0, Type(tile.dtype, tile.lanes))
    cells = [(row, column) for row in range(rows) for column in columns]
    sums, *others = sets = [{cell: b.variable(zero) for cell in cells} for _ in range(chains)]
    accumulate = b.multiply_add if tile.parts == 1 else partial(b.dot, bits=32 // tile.parts)
    unroll = max(_unroll(machine, tile), chains)

    def step(starts: list[Operand], right: Operand, k: Operand, sums: _Sums) -> None:
        right = b.offset(right, b.multiply(k, tile.width))
        weights = [b.load(b.offset(right, column), tile.lanes) for column in columns]
        weights = [b.convert(weight, tile.dtype) for weight in weights]
        for line in range(0, tile.width if half else 0, LINE_BYTES // 2):
            b.prefetch(b.offset(right, line + STREAM_BYTES // 2))
        for row, start in enumerate(starts):
            element = b.load(b.offset(start, k))
            for column, weight in zip(columns, weights, strict=True):
                b.set(sums[row, column], accumulate(element, weight, b.get(sums[row, column])))

    with b.loop(0, taps) as tap:
        entries = b.offset(table, b.multiply(tap, TABLE_ROWS))
        starts = [b.bitcast(b.load(b.offset(entries, row)), panel.type) for row in range(rows)]
        done = b.multiply(tap, depth)
        right = b.offset(stored, b.multiply(done, tile.width))
        split = b.apply(Code.AND, depth, -unroll)
        with b.loop(0, split, unroll) as k:
            if not half:
                b.prefetch(b.offset(ahead, b.multiply(b.add(done, k), ahead_step)), level=2)
            for extra in range(unroll):
                step(starts, right, b.add(k, extra), sets[extra % chains])
        if unroll > 1:
            with b.loop(split, depth) as k:
                step(starts, right, k, sums)

    for other, cell in itertools.product(others, cells):
        b.set(sums[cell], b.add(b.get(sums[cell]), b.get(other[cell])))
    places = {v: b.offset(target, row * tile.width + column) for (row, column), v in sums.items()}
    with b.when(b.apply(Code.NOT_EQUAL, resume, 0)):
        for variable, place in places.items():
            b.set(variable, b.add(b.get(variable), b.load(place, tile.lanes)))
    for variable, place in places.items():
        b.store(place, b.get(variable))
    return b.finish(f"tile{rows}x{tile.width}", parameters)


def _unroll(machine: Machine, tile: Tile) -> int:
    """A long step hides the loop's own instructions, and unrolling it makes LLVM spill."""
    return 4 if machine.vector_registers < 32 and tile.parts == 1 else 1


def prefetch_reach(machine: Machine, tile: Tile) -> int:
    """The largest `ahead_step` that skips no cache line."""
    return 64 // _unroll(machine, tile)
