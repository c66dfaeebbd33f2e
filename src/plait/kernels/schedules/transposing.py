"""The schedule of a map that reads along one loop and writes along another.

Gathering goes a lane at a time. Instead, each transposed input is loaded as a square block, turned
in registers and put in scratch memory, from which the rest of the map reads whole vectors.
"""

from contextlib import ExitStack

from plait.fusion.space import extent
from plait.ir.sizes import Symbol, at_most, ceil_divide, maximum, nominal, product
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import RoutineBuilder
from plait.kernels.loops.code import Code, Operand
from plait.kernels.machine import Machine
from plait.kernels.refinement import act_as_one, joined, stride
from plait.kernels.scope import Scope
from plait.kernels.terms import IndexedExpr, Nest, ReadExpr, instructions, walk
from plait.kernels.writer import KernelWriter
from plait.records import dataclass

_MAX_LANES = 16
_MAX_READS = 4
_CHUNK_BLOCKS = 16


@dataclass(frozen=True)
class BlockSchedule:
    """The loops, by number, along which the outputs and the transposed inputs are contiguous."""

    written: int
    read: int


def block_schedule(nest: Nest, machine: Machine) -> BlockSchedule | None:
    lanes = block_lanes(machine, nest.terms)
    long = [] if nest.columns else [r for r in nest.rows if not at_most(extent(r), lanes // 3)]
    for written in long:
        if all(stride(write.sizes[0], written) == 1 for write in nest.writes):
            for read in long:
                if 0 < len(transposed_reads(nest, written, read)) <= _MAX_READS:
                    return BlockSchedule(nest.rows.index(written), nest.rows.index(read))
    return None


def for_blocks(nest: Nest, machine: Machine) -> Nest:
    """Joins the last two loops that are written, if one is too short for blocks and both are not.

    That is so where channels become pixels, and the result has its channels first.
    """
    if len(nest.rows) > 2 and not nest.columns and not block_schedule(nest, machine):
        *_, outer, inner = nest.rows
        if act_as_one((outer, inner), (write.sizes[0] for write in nest.writes)):
            longer = joined(nest, outer, inner)
            reads = [term for term in longer.terms if isinstance(term, ReadExpr)]
            schedule = block_schedule(longer, machine)
            if schedule and all(
                stride(x.sizes[0], longer.rows[-1]) in (0, 1)
                or x in transposed_reads(longer, longer.rows[-1], longer.rows[schedule.read])
                for x in reads
            ):
                return longer
    return nest


def write_blocks(writer: KernelWriter, nest: Nest, schedule: BlockSchedule) -> Kernel:
    b, terms = writer.builder, nest.terms
    written, read = nest.rows[schedule.written], nest.rows[schedule.read]
    lanes = block_lanes(b.machine, terms)
    blocks = {x: writer.allocate(x.dtype, lanes**2) for x in transposed_reads(nest, written, read)}
    outer = [loop for loop in nest.rows if loop not in (written, read)]
    across, along = (ceil_divide(extent(loop), lanes) for loop in (read, written))
    # Threads share out the longer loop, as the kernels on either side do, so data stays in a core.
    is_wide = nominal(along) > max(nominal(across), _CHUNK_BLOCKS)
    chunks = ceil_divide(along, _CHUNK_BLOCKS) if is_wide else 1
    chunk_blocks = ceil_divide(along, maximum(chunks, 1))
    shape = [*map(extent, outer), chunks, across, chunk_blocks]
    with writer.runs(shape) as ((*index, chunk, strip), first, last), ExitStack() as loops:
        base = b.multiply(chunk, writer.size(chunk_blocks))
        end = b.apply(Code.MINIMUM, b.add(base, last), writer.size(along))
        task = loops.enter_context(b.loop(b.add(base, first), end))
        top, left = b.multiply(strip, lanes), b.multiply(task, lanes)
        scope = Scope(writer).at(zip(outer, index, strict=True))
        for term, block in blocks.items():
            rows = load_transposed(scope, term, (read, top), (written, left), lanes)
            for number, row in enumerate(rows):
                b.store(b.offset(block, number * lanes), row)
        bottom = b.apply(Code.MINIMUM, b.add(top, lanes), writer.size(extent(read)))
        with b.loop(top, bottom) as current:
            point = scope.at([(read, current)]).within(written, left, lanes)
            for term, block in blocks.items():
                place = b.offset(block, b.multiply(b.subtract(current, top), lanes))
                point.values[term] = b.load(place, lanes)
            for write in nest.writes:
                point.write(write)
    cycles = lanes * (sum(map(instructions, terms)) + 8 * len(blocks))
    return writer.finish("transpose", product(shape), product(shape) * cycles)


def block_lanes(machine: Machine, terms: list[IndexedExpr]) -> int:
    return min(machine.vector_bytes // max(term.dtype.bytes for term in terms), _MAX_LANES)


def is_transposed(term: IndexedExpr, wanted: Symbol, stored: Symbol) -> bool:
    """Whether `term` is a read that is contiguous along `stored`, and not along `wanted`."""
    return (
        isinstance(term, ReadExpr)
        and stride(term.sizes[0], stored) == 1
        and stride(term.sizes[0], wanted) not in (0, 1)
    )


def load_transposed(
    scope: Scope,
    term: IndexedExpr,
    stored: tuple[Symbol, Operand],
    wanted: tuple[Symbol, Operand],
    lanes: int,
) -> list[Operand]:
    """A block from two starts: a vector along `wanted` for each step along `stored`.

    The starts are multiples of `lanes`. What lies past the end of either loop is arbitrary.
    """
    b, (across, first) = scope.builder, wanted
    vectors = []
    for lane in range(lanes):
        position = b.apply(Code.MINIMUM, b.add(first, lane), scope.writer.size(extent(across) - 1))
        vectors.append(scope.at([(across, position)]).within(*stored, lanes).value(term))
    return _transposed(b, vectors)


def _transposed(b: RoutineBuilder, vectors: list[Operand]) -> list[Operand]:
    """Interleaving the two halves `log2(lanes)` times swaps the bits of the row and of the lane."""
    lanes, half = len(vectors), len(vectors) // 2
    zips = [[start + n // 2 + n % 2 * lanes for n in range(lanes)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [b.shuffle(x, y, order) for x, y in pairs for order in zips]
    return vectors


def transposed_reads(nest: Nest, written: Symbol, read: Symbol) -> list[IndexedExpr]:
    terms = walk(nest.writes, lambda term: term.unconditional)
    return [term for term in terms if is_transposed(term, written, read)]
