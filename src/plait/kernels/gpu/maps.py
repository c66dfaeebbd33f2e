"""The schedule of a map on a GPU. Neighbouring threads write neighbouring elements.

Where the last loop has aligned vectors, a thread takes one. Elsewhere a team takes a chunk of that
loop, and each member several slots of it. Either way a thread has 16 bytes of each input in flight,
and works its place out once.
"""

from typing import cast

from plait.fusion.space import extent
from plait.ir.sizes import Symbol, ceil_divide, product
from plait.kernels.gpu.access import coalescing, full_lanes, vector_lanes
from plait.kernels.gpu.scope import ThreadScope, write_all
from plait.kernels.gpu.teams import Teams
from plait.kernels.gpu.writer import GridWriter
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Code, Operand
from plait.kernels.terms import Nest, WriteExpr

_THREADS = 256


def write_map(writer: GridWriter, nest: Nest) -> Kernel:
    b = writer.builder
    if not nest.rows:
        with writer.tasks(_THREADS), b.when(b.apply(Code.EQUAL, writer.thread, 0)):
            write_all([ThreadScope(writer)], nest.writes)
        return writer.finish("map", 1, 1)

    inner = max(reversed(nest.rows), key=lambda loop: coalescing(nest.writes, loop))
    outer = [loop for loop in nest.rows if loop != inner]
    is_aligned = all(writer.is_aligned(cast(WriteExpr, write).buffer) for write in nest.writes)
    length, lanes = extent(inner), vector_lanes(nest, inner, has_tail=True) if is_aligned else 1
    slots, vectors = full_lanes(nest, inner) // lanes, ceil_divide(length, lanes)
    teams = Teams.fixed(_THREADS, 1) if slots == 1 else Teams.sized(_THREADS, vectors, slots)
    shape = [*map(extent, outer), ceil_divide(vectors, teams.width * slots)]

    with writer.tasks(_THREADS) as task:
        team = teams.team(writer, task)
        with b.when(b.less(team, writer.size(product(shape)))):
            *index, chunk = writer.unflatten(team, shape)
            scope = ThreadScope(writer).at(zip(outer, index, strict=True))
            scope.hoist(nest.writes)
            start = b.multiply(chunk, writer.size(teams.width * slots))
            is_exact = length % (teams.width * slots * lanes) == 0
            points = [
                scope.along(inner, b.multiply(place, lanes), lanes, None).masked(
                    None if is_exact else is_inside
                )
                for place, is_inside in teams.places(writer, start, slots, length // lanes)
            ]
            write_all(points, nest.writes)
            if length % lanes != 0:
                _write_tail(scope, nest, inner, lanes, b.add(start, teams.member(writer)))
    return writer.finish("map", teams.tasks(product(shape)), product(map(extent, nest.rows)))


def _write_tail(scope: ThreadScope, nest: Nest, loop: Symbol, lanes: int, mine: Operand) -> None:
    """What fills no vector goes to the thread that has the row's first."""
    b, length = scope.builder, extent(loop)
    ends = map(scope.writer.size, (length // lanes * lanes, length))
    with b.when(b.apply(Code.EQUAL, mine, 0), rarely=True), b.loop(*ends) as position:
        write_all([scope.at([(loop, position)])], nest.writes)
