"""Reads the inputs of a kernel that works out its own indices."""

from plait.fusion.space import new_index
from plait.ir.graph import Value
from plait.ir.sizes import of_atom
from plait.kernels.loops.code import Operand
from plait.kernels.lowering import Lowering
from plait.kernels.scope import Scope
from plait.kernels.writer import KernelWriter


def read_element(writer: KernelWriter, lowering: Lowering, x: Value, *index: Operand) -> Operand:
    """`x[index]`, which is not checked. It is a vector if a part of the index is one.

    `x` need not be in memory: it may be a broadcast, or a constant.
    """
    symbols = [new_index(f"axis{n}", size) for n, size in enumerate(x.shape)]
    element = lowering.term(x, tuple(map(of_atom, symbols)))
    lanes = max((part.type.lanes for part in index), default=1)
    scope = Scope(writer).along(new_index("lane", lanes), writer.size(0), lanes, None)
    return writer.builder.splat(scope.at(zip(symbols, index, strict=True)).value(element), lanes)
