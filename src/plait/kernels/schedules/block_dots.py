"""Microkernels for int8 activations and block-quantised int4 or int8 weights, on dot products.

The integer sums of one block stay in registers. Then they are scaled, and added to the tile's float
sums in the first-level cache. The weights are never stored in a wider form.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np

from plait.fusion.space import new_index
from plait.ir.graph import Node
from plait.ir.indexing import unflatten
from plait.ir.sizes import of_atom, product
from plait.ir.types import DType
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import Code, Operand, Routine, Type
from plait.kernels.lowering import Lowering
from plait.kernels.machine import Machine
from plait.kernels.schedules.dequantising import code_row, load_header
from plait.kernels.schedules.microkernel import TABLE_ROWS, Tile, by_rows, stream, tile_parameters
from plait.kernels.scope import Scope
from plait.kernels.writer import KernelWriter
from plait.ops.weights import (
    BYTES_HEADER,
    LEAST_PEAK,
    SHORTEST_BLOCK,
    Left,
    QuantiseRows,
    QuantizedMatMul,
)

_LOW_HALVES = 0x0F0F0F0F
_SIGN_BITS = 0x80808080 - (1 << 32)
_SCALE, _SUM, _ZERO = range(BYTES_HEADER)
_UNROLLED_WORDS = 4


class _Plane(NamedTuple):
    """One pass over the words of a block: some bits of each byte, times some left words."""

    shift: int | None  # of the four bits that it takes, or None for all eight
    left: int = 0  # which of the left words that go with a word of codes
    carry: int = 0  # the sums so far are first shifted left by this


def _planes(machine: Machine, op: QuantizedMatMul) -> list[_Plane]:
    if op.bits == 4:
        return [_Plane(0), _Plane(4, left=1)]
    # Without a dot product, pairs of whole bytes could saturate.
    return [_Plane(None)] if machine.has_dot else [_Plane(4), _Plane(0, carry=4)]


def dot_tile(machine: Machine, floats: Tile, op: QuantizedMatMul) -> Tile:
    """As wide as the tile for floats, so that both read the same panels."""
    spare = 2 if machine.has_dot else 4  # for a word of a row and the mask; for a product and ones
    rows = (machine.vector_registers - floats.vectors - spare) // floats.vectors
    return replace(floats, rows=min(rows - (op.left is Left.SHIFTED_BYTES), TABLE_ROWS))


@cache
def dot_routine(machine: Machine, tile: Tile, op: QuantizedMatMul) -> Routine:
    """Called as a `tile_routine` is, with one tap, and a depth of whole blocks."""
    return by_rows(machine, tile, "dots", partial(_fixed_routine, machine, tile, op))


def _fixed_routine(machine: Machine, tile: Tile, op: QuantizedMatMul, rows: int) -> Routine:
    b, lanes, width = RoutineBuilder(machine), tile.lanes, tile.width
    table, _, depth, panel, target, resume, _, _ = parameters = tile_parameters(b, tile)
    columns, words = range(0, width, lanes), Type(DType.INT32, pointer=True)
    with b.when(b.apply(Code.EQUAL, resume, 0)), b.loop(0, rows * width, lanes) as first:
        b.store(b.offset(target, first), immediate(0, Type(tile.dtype, lanes)))
    starts = [b.bitcast(b.load(b.offset(table, row)), panel.type) for row in range(rows)]
    # The zero point is summed as one more row, so that no float has to cancel it.
    lines = range(rows + (op.left is Left.SHIFTED_BYTES))
    is_signed = op.bits == 8 and machine.dot_bytes is DType.INT8
    # With more rows, unrolled words would stay in registers that the sums need.
    unroll = min(_UNROLLED_WORDS, op.code_rows & -op.code_rows) if rows == 1 else 1

    def weights_at(codes: Operand, plane: _Plane) -> list[Operand]:
        loaded = [b.load(b.offset(codes, column), lanes) for column in columns]
        if plane.shift is None:
            return [b.apply(Code.XOR, x, _SIGN_BITS) for x in loaded] if is_signed else loaded
        return [
            b.apply(Code.AND, b.apply(Code.SHIFT_RIGHT, x, plane.shift), _LOW_HALVES)
            for x in loaded
        ]

    with b.loop(0, b.apply(Code.DIVIDE, depth, op.block_steps)) as number:
        lefts = [b.offset(start, b.multiply(number, op.block_steps)) for start in starts]
        block = b.offset(panel, b.multiply(number, op.block_words))
        nothing = immediate(0, Type(DType.INT32, lanes))
        sums = {(line, column): b.variable(nothing) for line in lines for column in columns}
        stream(b, block, op.header_words)
        for order, plane in enumerate(_planes(machine, op)):
            for total in sums.values() if plane.carry else ():
                b.set(total, b.apply(Code.SHIFT_LEFT, b.get(total), plane.carry))
            with b.loop(0, op.code_rows, unroll) as group:
                for word in (b.add(group, n) for n in range(unroll)):
                    weights = weights_at(codes := code_row(b, op, block, word), plane)
                    place = b.multiply_add(word, 8 // op.bits, BYTES_HEADER + plane.left)
                    sources = [*(b.offset(x, place) for x in lefts), b.offset(lefts[0], _ZERO)]
                    for line in lines:
                        element = b.load(b.bitcast(sources[line], words))
                        for column, weight in zip(columns, weights, strict=True):
                            total = sums[line, column]
                            b.set(total, b.dot(weight, element, b.get(total), 8))
                    stream(b, codes, width * (order == 0))
        for column in columns:
            zero, scale = load_header(b, op, block, column, lanes)
            excess = b.subtract(128 * is_signed, zero)
            for row, left in enumerate(lefts):
                exact = reduce(b.subtract, (b.get(sums[n, column]) for n in (row, *lines[rows:])))
                whole, left_sum = b.convert(exact, tile.dtype), b.load(b.offset(left, _SUM))
                centred = b.multiply_add(excess, left_sum, whole)
                place, factor = b.offset(target, row * width + column), b.offset(left, _SCALE)
                scaled = b.multiply(centred, scale)
                b.store(place, b.multiply_add(scaled, b.load(factor), b.load(place, lanes)))
    return b.finish(f"dots{rows}x{width}", parameters)


def write_to_bytes(
    writer: KernelWriter, lowering: Lowering, node: Node, op: QuantiseRows
) -> Kernel:
    """The kernel that quantises activations to int8. A task is a block."""
    b, (x, *given), lanes = writer.builder, node.inputs, SHORTEST_BLOCK
    position, tasks = new_index("position", x.type.elements), product(x.shape) // op.block
    element = lowering.term(x, unflatten(of_atom(position), x.shape))
    output = writer.buffers[lowering.places[node.output]]
    order = np.arange(lanes).reshape(-1, 4, 8 // op.bits).mT.ravel().tolist()
    with writer.runs([tasks]) as (_, first, last), b.loop(first, last) as task:
        start, target = b.multiply(task, op.block), b.offset(output, b.multiply(task, op.words))

        def read(k: Operand) -> Operand:
            point = Scope(writer).along(position, b.add(start, k), lanes, None)
            return b.splat(point.value(element), lanes)

        if given:
            zero, scale = (Scope(writer).value(lowering.term(value, ())) for value in given)
            zero = b.convert(zero, DType.INT32)
        else:
            peak, zero = _peak(b, read, op.block), immediate(0, Type(DType.INT32))
            is_usable = b.apply(Code.AND, b.less(LEAST_PEAK, peak), b.less(peak, np.inf))
            scale, inverse = b.apply(Code.DIVIDE, peak, 127), b.apply(Code.DIVIDE, 127, peak)
        total = b.variable(immediate(0, Type(DType.INT32, lanes)))
        place = b.bitcast(b.offset(target, BYTES_HEADER), Type(DType.INT8, pointer=True))
        with b.loop(0, op.block, lanes) as k:
            value = read(k)
            if not given:
                value = b.select(is_usable, b.apply(Code.ROUND, b.multiply(value, inverse)), 0)
            whole = b.convert(value, DType.INT32)
            b.set(total, b.add(b.get(total), b.subtract(whole, zero)))
            narrow = b.convert(whole, DType.INT8)
            b.store(b.offset(place, k), b.shuffle(narrow, narrow, order))
        floats = {
            _SCALE: b.select(b.less(b.apply(Code.ABS, scale), np.inf), scale, np.nan),
            _SUM: b.convert(_across(b, Code.ADD, b.get(total)), DType.FLOAT32),
        }
        for word, value in floats.items():
            b.store(b.offset(target, word), b.bitcast(value, Type(DType.INT32)))
        b.store(b.offset(target, _ZERO), b.multiply(b.apply(Code.AND, zero, 255), 0x01010101))
    return writer.finish("to_bytes", tasks, tasks * (20 + op.block // 4))


def _peak(b: RoutineBuilder, read: Callable[[Operand], Operand], block: int) -> Operand:
    """The largest magnitude. As integers, those of floats keep their order, and NaN is largest."""
    bits = b.variable(immediate(0, Type(DType.INT32, SHORTEST_BLOCK)))
    with b.loop(0, block, SHORTEST_BLOCK) as k:
        magnitude = b.bitcast(b.apply(Code.ABS, read(k)), bits.type)
        b.set(bits, b.apply(Code.MAXIMUM, magnitude, b.get(bits)))
    return b.bitcast(_across(b, Code.MAXIMUM, b.get(bits)), Type(DType.FLOAT32))


def _across(b: RoutineBuilder, code: Code, x: Operand) -> Operand:
    while (half := x.type.lanes // 2) > 0:
        x = b.apply(code, *(b.shuffle(x, x, range(n, n + half)) for n in (0, half)))
    return x
