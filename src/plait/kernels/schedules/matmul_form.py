"""Recognises the contractions that the matmul schedule can run, and sorts their loops by role."""

from plait.fusion.space import extent
from plait.ir.sizes import Size, Symbol, of_atom
from plait.kernels.lowering import Lowering
from plait.kernels.machine import Machine
from plait.kernels.refinement import act_as_one, stride
from plait.kernels.schedules.microkernel import Tile, choose_tile
from plait.kernels.schedules.weight_formats import (
    DensePanels,
    HalfPanels,
    WeightFormat,
    quantised_format,
)
from plait.kernels.terms import ChoiceExpr, IndexedExpr, Nest, ReadExpr, ReduceExpr
from plait.ops.contractions import Conv, MatMul
from plait.ops.views import Unpack
from plait.ops.weights import QuantizedMatMul
from plait.records import dataclass


@dataclass(frozen=True)
class MatmulForm:
    """A nest seen as a batched matmul: M is `rows`, N is `width`, and K is `taps` by `depth`."""

    nest: Nest
    format: WeightFormat
    batch: tuple[Symbol, ...]
    rows: tuple[Symbol, ...]
    width: Symbol
    taps: tuple[Symbol, ...]
    depth: tuple[Symbol, ...]
    left: ReadExpr
    inside: tuple[Size, ...]  # where one of these is negative, the left operand is 0
    right: IndexedExpr
    packed: int | None  # the buffer that holds the right operand as panels

    @property
    def tile(self) -> Tile:
        return self.format.tile


def as_matmul(
    lowering: Lowering, nest: Nest, machine: Machine, by_matrix: bool = False
) -> MatmulForm | None:
    """None if there is no contraction, or one that suits the row schedule better.

    Matrices that share their right operand become one with more rows, unless `by_matrix`.
    """
    node, width = lowering.space.contraction, lowering.space.width
    if node is None or width is None or (sums := find_sums(nest)) is None:
        return None
    widens = isinstance(node.op, MatMul | Conv) and node.op.widens
    quantised = node.op if isinstance(node.op, QuantizedMatMul) else None
    operand = (node.output if quantised else node.inputs[0]).dtype
    tile = choose_tile(machine, operand, extent(width), widens)
    left, right = sums.operands
    left = left.operands[0] if node.inputs[0].dtype is not node.output.dtype else left
    left, inside = (left.operands[0], left.sizes) if isinstance(left, ChoiceExpr) else (left, ())
    if tile is None or not isinstance(left, ReadExpr):
        return None

    weight, packed = node.inputs[1], None
    others = tuple(loop for loop in nest.rows if loop != width)
    batch = others[:-1] if by_matrix else tuple(loop for loop in others if loop in right.indices)
    format: WeightFormat = DensePanels(machine, tile, may_reorder=False)
    if quantised:
        packed, format = lowering.buffers[weight], quantised_format(machine, tile, quantised)
    elif (
        weight.node and isinstance(weight.op, Unpack) and weight.node.inputs[0] in lowering.buffers
    ):
        (panels,) = weight.node.inputs
        packed, format = lowering.buffers[panels], DensePanels(machine, tile, may_reorder=True)
        if weight.op.widens:
            format = HalfPanels(machine, tile, panels.dtype)
        leading = lowering.space.indices[node.output][: weight.op.leading]
        batch = tuple(loop for loop in others if of_atom(loop) in leading)
        batch += others[-1:] if weight.op.groups > 1 else ()
    rows = tuple(loop for loop in others if loop not in batch)
    if packed is None and not rows:
        return None  # packing would take longer than the one row's matmul

    def is_contiguous(loops: tuple[Symbol, ...]) -> bool:
        is_tested = any(stride(margin, loop) != 0 for margin in inside for loop in loops)
        return (
            stride(left.sizes[0], loops[-1]) == 1
            and act_as_one(loops, left.sizes)
            and not is_tested
        )

    count = len(nest.columns)
    split = next((n for n in range(count) if is_contiguous(nest.columns[n:])), count)
    taps, depth = nest.columns[:split], nest.columns[split:]
    if widens and (packed is None or not depth):
        return None
    return MatmulForm(nest, format, batch, rows, width, taps, depth, left, inside, right, packed)


def find_sums(nest: Nest) -> ReduceExpr | None:
    return next((term for term in nest.terms if isinstance(term, ReduceExpr)), None)
