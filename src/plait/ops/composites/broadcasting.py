"""NumPy's broadcasting rule, for symbolic sizes and for sizes that are known only at run time."""

from math import gcd
from typing import cast

from plait.ir import sizes
from plait.ir.assumptions import Assumptions, ShapeError, distance
from plait.ir.sizes import Size, terms_of
from plait.ir.types import Shape


def broadcast_shapes(assumptions: Assumptions, *shapes: Shape) -> Shape:
    """Paired sizes are assumed equal if they can be. Failing that, one is assumed to be 1."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            met = _meet(assumptions, result[axis], size)
            if met is None:
                listed = " and ".join(map(assumptions.show, shapes))
                raise ShapeError(f"the shapes {listed} do not broadcast")
            result[axis] = met
    return tuple(result)


def check_broadcast(assumptions: Assumptions, size: Size, length: Size) -> None:
    """Make the program fail unless `size`, which it finds as it runs, is `length` or 1."""
    mismatch = sizes.minimum(distance(size, length), distance(size, 1))
    assumptions.check(-mismatch, "cannot broadcast the size {} to {}", (size, length))


def common_size(assumptions: Assumptions, a: Size, b: Size) -> Size | None:
    """Assume that two sizes are equal, and choose the plainer. None if they are not equal.

    `2 * (n // 2)` counts as plainer than `n`: an upsampled axis then keeps its two parts.
    """
    if not assumptions.assume_equal(a, b):
        return None
    if isinstance(a, int) or isinstance(b, int):
        return b if isinstance(b, int) else a
    return max(a, b, key=lambda size: gcd(*(factor for _, factor in terms_of(size))))


def _meet(assumptions: Assumptions, a: Size, b: Size) -> Size | None:
    if assumptions.current(b) == 1:
        return a
    if assumptions.current(a) == 1:
        return b
    if assumptions.is_run_time(a, b):
        return _meet_at_run_time(assumptions, a, b)
    if (common := common_size(assumptions, a, b)) is not None:
        return common
    return b if assumptions.assume_equal(a, 1) else a if assumptions.assume_equal(b, 1) else None


def _meet_at_run_time(assumptions: Assumptions, a: Size, b: Size) -> Size:
    """The sizes are checked when they are broadcast to the result."""
    if assumptions.are_equal(a, b):
        return b if assumptions.is_run_time(a) else a
    for size, other in ((a, b), (b, a)):
        if not assumptions.is_run_time(size):
            return other if assumptions.decide_equal(size, 1) else size
    assert assumptions.program
    memo = assumptions.program.region.memo
    if (pair := frozenset((a, b))) not in memo:
        met = assumptions.program.named(sizes.maximum(a, b) * sizes.minimum(sizes.minimum(a, b), 1))
        memo |= dict.fromkeys((pair, frozenset((met, a)), frozenset((met, b))), met)
    return cast(Size, memo[pair])
