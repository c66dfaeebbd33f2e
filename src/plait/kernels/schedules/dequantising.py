"""Routines that widen narrow weights to float32: a K block at a time, or in the microkernel."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

from plait.ir.types import DType
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import INDEX, Code, Operand, Register, Routine, Type
from plait.kernels.machine import Machine
from plait.kernels.schedules.microkernel import Tile, by_rows, stream, tile_parameters
from plait.ops.weights import QuantizedMatMul

DIRECT_ROWS = 2
"""For up to so many rows, the sums and a block's headers fit in the registers together."""

_FLOATS, _WORDS = (Type(dtype, pointer=True) for dtype in (DType.FLOAT32, DType.INT32))


def load_header(
    b: RoutineBuilder, op: QuantizedMatMul, block: Operand, column: Operand | int, lanes: int
) -> tuple[Operand, Operand]:
    """The zero points and the scales of `lanes` columns, as float32."""
    place = b.offset(b.bitcast(block, Type(op.header, pointer=True)), column)
    scale = b.convert(b.load(place, lanes), DType.FLOAT32)
    if op.zero is not None:
        return immediate(op.zero, Type(DType.FLOAT32)), scale
    return b.convert(b.load(b.offset(place, op.width), lanes), DType.FLOAT32), scale


def code_row(b: RoutineBuilder, op: QuantizedMatMul, block: Operand, number: Operand) -> Operand:
    return b.offset(b.bitcast(block, _WORDS), b.multiply_add(number, op.width, op.header_words))


def _decoded(
    b: RoutineBuilder, op: QuantizedMatMul, word: Operand, zero: Operand, scale: Operand
) -> Iterator[Operand]:
    for shift in range(0, 32, op.bits):
        code = b.apply(Code.AND, b.apply(Code.SHIFT_RIGHT, word, shift), (1 << op.bits) - 1)
        yield b.multiply(b.subtract(b.convert(code, DType.FLOAT32), zero), scale)


def _expansion_parameters(b: RoutineBuilder) -> list[Register]:
    return [b.parameter(type) for type in (_FLOATS, INDEX, _FLOATS)]


@cache
def widening_routine(machine: Machine, half: DType, width: int) -> Routine:
    """`(source, steps, target)`: widens rows of a panel of 16-bit floats."""
    b, lanes = RoutineBuilder(machine), machine.lanes(DType.FLOAT32)
    source, steps, target = parameters = _expansion_parameters(b)
    halves = b.bitcast(source, Type(half, pointer=True))
    with b.loop(0, b.multiply(steps, width), width) as row:
        stream(b, b.bitcast(b.offset(halves, row), _WORDS), width // 2)
        for column in range(0, width, lanes):
            value = b.load(b.offset(b.offset(halves, row), column), lanes)
            b.store(b.offset(b.offset(target, row), column), b.convert(value, DType.FLOAT32))
    return b.finish("widen", parameters)


@cache
def dequantising_routine(machine: Machine, op: QuantizedMatMul) -> Routine:
    """`(source, steps, target)`: expands whole blocks of a panel."""
    b, lanes, in_word = RoutineBuilder(machine), machine.lanes(DType.FLOAT32), 32 // op.bits
    source, steps, target = parameters = _expansion_parameters(b)
    count = b.apply(Code.DIVIDE, steps, op.block)
    with b.loop(0, count) as number, b.loop(0, op.width, lanes) as column:
        block = b.offset(source, b.multiply(number, op.block_words))
        panel = b.offset(target, b.multiply_add(number, op.block * op.width, column))
        header = load_header(b, op, block, column, lanes)
        with b.loop(0, op.code_rows) as row:
            place = b.offset(code_row(b, op, block, row), column)
            stream(b, place, lanes)
            first = b.offset(panel, b.multiply(row, in_word * op.width))
            for k, value in enumerate(_decoded(b, op, b.load(place, lanes), *header)):
                b.store(b.offset(first, k * op.width), value)
    return b.finish("dequantise", parameters)


@cache
def direct_routine(machine: Machine, tile: Tile, op: QuantizedMatMul) -> Routine:
    """Called as a `tile_routine` is, with up to `DIRECT_ROWS`, one tap and whole blocks."""
    few = replace(tile, rows=DIRECT_ROWS)
    return by_rows(machine, few, "direct", partial(_fixed_routine, machine, tile, op))


def _fixed_routine(machine: Machine, tile: Tile, op: QuantizedMatMul, rows: int) -> Routine:
    b, lanes, in_word = RoutineBuilder(machine), tile.lanes, 32 // op.bits
    table, _, depth, panel, target, resume, _, _ = parameters = tile_parameters(b, tile)
    columns, nothing = range(0, tile.width, lanes), immediate(0, Type(tile.dtype, lanes))
    starts = [b.bitcast(b.load(b.offset(table, row)), panel.type) for row in range(rows)]
    sums = {(row, column): b.variable(nothing) for row in range(rows) for column in columns}
    with b.loop(0, b.apply(Code.DIVIDE, depth, op.block)) as number:
        block = b.offset(panel, b.multiply(number, op.block_words))
        stream(b, block, op.header_words)
        headers = [load_header(b, op, block, column, lanes) for column in columns]
        with b.loop(0, op.code_rows) as word:
            codes = code_row(b, op, block, word)
            stream(b, codes, op.width)
            first = b.multiply_add(word, in_word, b.multiply(number, op.block))
            weights = [
                _decoded(b, op, b.load(b.offset(codes, column), lanes), *header)
                for column, header in zip(columns, headers, strict=True)
            ]
            for k, step in enumerate(zip(*weights, strict=True)):
                for row, start in enumerate(starts):
                    element = b.load(b.offset(b.offset(start, first), k))
                    for column, weight in zip(columns, step, strict=True):
                        total = sums[row, column]
                        b.set(total, b.multiply_add(element, weight, b.get(total)))
    is_resumed = b.apply(Code.NOT_EQUAL, resume, 0)
    for (row, column), total in sums.items():
        place = b.offset(target, row * tile.width + column)
        b.store(place, b.add(b.get(total), b.select(is_resumed, b.load(place, lanes), 0)))
    return b.finish(f"direct{rows}x{tile.width}", parameters)
