"""Matrix products, and the determinant."""

import re
from collections import Counter
from collections.abc import Hashable

from plait.frontends.onnx.registry import Operators
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops.composites.indexing import take_along
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.products import einsum, matmul
from plait.ops.composites.reductions import locate, reduce
from plait.ops.composites.shaping import narrow
from plait.ops.composites.tracer import Tracer, where
from plait.ops.elementwise import MAXIMUM

_MIN_STAGE, _MAX_STAGES = 16, 4

operators = Operators()

operators.add("MatMul", 1)(matmul)

_SUBSCRIPTS = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"{_SUBSCRIPTS}(?:,{_SUBSCRIPTS})*(?:->{_SUBSCRIPTS})?")


def product_to_scale(a: Tracer, b: Tracer, alpha: float) -> Tracer:
    """A product that `alpha` may bring into float16's range, so no device may round it before."""
    if alpha != 1 and a.dtype is b.dtype is DType.FLOAT16:
        return matmul(a.widened(), b.widened()).cast(a.dtype)
    return matmul(a, b)


@operators.add("Gemm", 7)
def _gemm(
    a: Tracer,
    b: Tracer,
    c: Tracer | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tracer:
    if b.rank != 2:
        raise ShapeError(f"{b} is not a matrix")
    if transA and a.rank > 1:
        a = a.transpose([*range(a.rank - 2), a.rank - 1, a.rank - 2])
    y = product_to_scale(a, b.transpose([1, 0]) if transB else b, alpha)
    if y.dtype.is_integer and not (alpha.is_integer() and beta.is_integer()):
        y = y.cast(DType.FLOAT64)
    y = y * alpha
    if c and beta:
        y = y + (c.cast(y.dtype) * beta).broadcast(y.shape)
    return y.cast(a.dtype)


@operators.add("Einsum", 12)
def _einsum(*operands: Tracer, equation: str) -> Tracer:
    text = equation.replace(" ", "")
    left, arrow, right = text.partition("->")
    subscripts = left.split(",")
    is_valid = _EQUATION.fullmatch(text) is not None and len(subscripts) == len(operands)
    require(is_valid, f"{equation!r} is not an equation for {len(operands)} operand(s)")
    labelled = []
    for x, letters in zip(operands, subscripts, strict=True):
        labels = _labels(letters, x.rank - len(letters.replace("...", "")))
        if len(labels) != x.rank:
            raise ShapeError(f"the subscripts {letters!r} do not fit {x}")
        labelled.append((x, labels))
    counts = Counter(label for _, labels in labelled for label in labels)
    if not arrow:
        right = "..." + "".join(
            sorted(s for s, n in counts.items() if isinstance(s, str) and n == 1)
        )
    output = _labels(right, sum(isinstance(label, int) for label in counts))
    is_valid = len(set(output)) == len(output) and all(label in counts for label in output)
    require(is_valid, f"the output of {equation!r} repeats a subscript, or has a new one")
    return einsum(labelled, output)


def _labels(subscripts: str, elided: int) -> list[Hashable]:
    """The axes of an ellipsis are numbered from its end, as broadcasting aligns them."""
    before, ellipsis, after = subscripts.partition("...")
    return [*before, *range(-elided if ellipsis else 0, 0), *after]


@operators.add("Det", 11)
def _det(x: Tracer) -> Tracer:
    """By elimination of columns with partial pivoting, in float64."""
    if x.rank < 2:
        raise ShapeError(f"{x} is not a matrix")
    outer, size = x.shape[:-2], x.shape[-1]
    a = x.conform((*outer, size, size)).reshape((product(outer), size, size)).cast(DType.FLOAT64)
    det = a.like(1).broadcast((product(outer), 1, 1))
    # A loop keeps its shapes, so it takes a few to leave the finished rows and columns behind.
    stages = min(size // _MIN_STAGE, _MAX_STAGES) if isinstance(size, int) else 1
    for left in range(stages, 1, -1):
        steps = a.shape[1] // left
        (a, det), _ = loop(x.composer, steps, [a, det], _eliminate)
        a = narrow(narrow(a, 1, steps, a.shape[1] - steps), 2, steps, a.shape[2] - steps)
    (_, det), _ = loop(x.composer, a.shape[1], [a, det], _eliminate)
    return det.reshape(outer).cast(x.dtype)


def _eliminate(now: Iteration) -> LoopOutputs:
    (a, det), k = now.carried, now.position
    count, size, _ = a.shape
    columns, row = a.composer.iota(size).along(2, 3), narrow(a, 1, k, 1)
    heights = where(columns >= k, abs(row), -1)
    best = locate(heights, reduce(MAXIMUM, heights, [2]), columns, [2])
    leader, pivot = take_along(a, best.broadcast((count, size, 1)), 2), take_along(row, best, 2)
    a, row = (where(columns.equals(best), narrow(x, 2, k, 1), x) for x in (a, row))
    factors = where(pivot.equals(0), 0, row / pivot)
    return LoopOutputs([a - leader * factors, det * where(best.equals(k), pivot, -pivot)])
