"""Finds the keys that a mask hides from a whole strip of rows, so that attention can skip them.

The kernel looks at the mask's values as it runs. So it does not matter how a model spells its mask,
or whether the mask is an input. Skipping changes no result. The scores go only through ops that
keep or reverse their order, and then through a softmax, so a key that is hidden at both ends of the
range of scores gets no weight. Operands that could leave that range, or hold a NaN or an infinity
that a weight of 0 would not stop, make the kernel take all keys.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from plait.fusion.space import extent
from plait.ir.graph import Op
from plait.ir.types import DType
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import Code, Operand, Type
from plait.kernels.lowering import literal
from plait.kernels.schedules.matmul_form import MatmulForm, find_sums
from plait.kernels.scope import Scope
from plait.kernels.terms import ApplyExpr, IndexedExpr, Literal, Nest, ReadExpr, ReduceExpr
from plait.ops.elementwise import (
    ADD,
    DIVIDE,
    EXP,
    MAXIMUM,
    MULTIPLY,
    NEGATIVE,
    SUBTRACT,
    TANH,
    Cast,
    Select,
)
from plait.records import dataclass

_LARGEST_OPERAND = 2.0**24
_LARGEST_SCORE = 2.0**80
"""No dot product of such operands exceeds it, and it vanishes beside the lowest float32."""


@dataclass(frozen=True)
class Mask:
    """An attention mask, as the expressions that tell at run time which keys it hides."""

    scores: MatmulForm
    extremes: tuple[IndexedExpr, ...]  # what it makes of the least and of the largest score
    peak: ReduceExpr  # the softmax's largest score in a row
    factors: tuple[IndexedExpr, ...]  # by which a row's weights are multiplied
    divisors: tuple[IndexedExpr, ...]

    @property
    def lowest(self) -> float:
        """A key is hidden if no score of it can be above this."""
        return float(np.finfo(self.extremes[0].dtype.numpy).min)

    def keys_seen(self, scope: Scope, top: Operand, bottom: Operand) -> Operand:
        """All keys from this one on are hidden from the rows. It is not 0, unless there is none."""
        b, (row,), key = scope.builder, self.scores.rows, self.scores.width
        lanes, keys = self.scores.tile.lanes, scope.writer.size(extent(key))
        seen = b.variable(scope.writer.size(lanes))
        # From the last row up, since that one usually sees most, and leaves least to look at.
        by_row = row in self.extremes[0].indices
        with b.loop(0, b.subtract(bottom, top) if by_row else 1) as number:
            here = scope.at([(row, b.subtract(b.subtract(bottom, 1), number))])
            with b.loop(b.get(seen), keys, lanes) as first:
                point = here.within(key, first, lanes)
                scores = map(point.value, self.extremes)
                is_hidden = _all(b, (b.apply(Code.LESS_EQUAL, x, self.lowest) for x in scores))
                is_seen = b.apply(Code.XOR, is_hidden, True)
                is_seen = b.apply(Code.AND, is_seen, point.mask) if point.mask else is_seen
                b.set(seen, b.select(b.any(is_seen), b.add(first, lanes), b.get(seen)))
        return b.apply(Code.MINIMUM, b.get(seen), keys)

    def are_queries_bounded(self, scope: Scope, top: Operand, bottom: Operand) -> Operand:
        b, p = scope.builder, self.scores
        (row,), (step,), lanes = p.rows, p.nest.columns, p.tile.lanes
        within = b.variable(immediate(True, Type(DType.BOOL, lanes)))
        with b.loop(top, bottom) as here, b.loop(0, scope.writer.size(extent(step)), lanes) as k:
            x = scope.at([(row, here)]).within(step, k, lanes).value(p.left)
            b.set(within, _all(b, [b.get(within), _is_bounded(b, x)]))
        return _in_all_lanes(b, b.get(within))

    def leaves_no_weight(self, row: Scope) -> Operand:
        """Whether a finished row gives hidden keys a weight of 0.

        One that is masked wholly has no score beside which they vanish, and attends to all alike.
        """
        b = row.builder
        tests = [b.less(self.lowest / 2, row.values[self.peak])]
        tests += [b.less(b.apply(Code.ABS, row.value(x)), np.inf) for x in self.factors]
        tests += [b.less(0, b.apply(Code.ABS, row.value(x))) for x in self.divisors]
        return _all(b, tests)


def are_bounded(b: RoutineBuilder, start: Operand, count: Operand, lanes: int) -> Operand:
    """Whether packed keys or values allow skipping. `count` is a multiple of `lanes`."""
    within = b.variable(immediate(True, Type(DType.BOOL, lanes)))
    with b.loop(0, count, lanes) as first:
        x = b.load(b.offset(start, first), lanes)
        b.set(within, _all(b, [b.get(within), _is_bounded(b, x)]))
    return _in_all_lanes(b, b.get(within))


def _is_bounded(b: RoutineBuilder, x: Operand) -> Operand:
    return b.less(b.apply(Code.ABS, x), _LARGEST_OPERAND)


def _all(b: RoutineBuilder, conditions: Iterable[Operand]) -> Operand:
    return reduce(partial(b.apply, Code.AND), conditions)


def _in_all_lanes(b: RoutineBuilder, condition: Operand) -> Operand:
    return b.apply(Code.XOR, b.any(b.apply(Code.XOR, condition, True)), True)


def find_mask(scores: MatmulForm, softmax: Nest, buffer: int) -> Mask | None:
    """`softmax` reads the scores from `buffer`."""
    (write,) = scores.nest.writes
    if write.dtype not in (DType.FLOAT32, DType.FLOAT64) or len(softmax.columns) != 1:
        return None
    extremes = tuple(_masked(scores, sign * _LARGEST_SCORE) for sign in (-1, 1))
    if len(scores.rows) != 1 or scores.width not in extremes[0].indices:
        return None
    return _through_softmax(scores, extremes, softmax, buffer)


def _is(term: IndexedExpr, *ops: Op) -> bool:
    return isinstance(term, ApplyExpr) and term.op in ops


def _masked(scores: MatmulForm, score: float) -> IndexedExpr:
    """The epilogue, applied to `score`. An op that is not monotonic gives NaN, for "anything"."""
    sums = find_sums(scores.nest)
    assert sums
    masked: dict[IndexedExpr, IndexedExpr] = {sums: literal(score, sums.dtype)}
    for term in scores.nest.terms:
        if not (places := [n for n, operand in enumerate(term.operands) if operand in masked]):
            continue
        is_monotonic = (
            (_is(term, ADD, SUBTRACT, MULTIPLY, NEGATIVE, TANH) and len(places) == 1)
            or (_is(term, DIVIDE) and places == [0])
            or (_is(term, Select()) and 0 not in places)
            or _is(term, Cast(term.dtype))
        )
        if is_monotonic and term.dtype.is_float and term.operands[places[0]].dtype.is_float:
            operands = tuple(masked.get(operand, operand) for operand in term.operands)
            masked[term] = replace(term, operands=operands)
        else:  # one that is no float is never read, since what it leads to is not monotonic
            masked[term] = literal(np.nan if term.dtype.is_float else 0, term.dtype)
    return masked[scores.nest.writes[0].operands[0]]


def _through_softmax(
    scores: MatmulForm, extremes: tuple[IndexedExpr, ...], nest: Nest, buffer: int
) -> Mask | None:
    """None unless a score far below the maximum adds to no sum and gives a weight of 0."""
    peak, *sums = (term for term in nest.terms if isinstance(term, ReduceExpr))
    score = peak.operands[0]
    if peak.combiner != MAXIMUM or not isinstance(score, ReadExpr) or score.buffer != buffer:
        return None

    def is_shifted(term: IndexedExpr) -> bool:
        if not _is(term, SUBTRACT) or term.operands[0] is not score:
            return False
        shift = term.operands[1]
        return shift is peak or (_is(shift, MAXIMUM) and peak in shift.operands)

    zeros: set[IndexedExpr] = set()
    factors, divisors = [], []
    for term in nest.terms:
        known = [operand in zeros for operand in term.operands]
        others = [operand for operand in term.operands if operand not in zeros]
        is_by_row = any(known) and all(other.indices <= {*nest.rows} for other in others)
        if _is(term, MULTIPLY) and is_by_row:
            factors += others
        elif _is(term, DIVIDE) and is_by_row and known == [True, False]:
            divisors += others
        elif not (
            (isinstance(term, Literal) and term.value == 0)
            or (_is(term, EXP) and is_shifted(term.operands[0]))
            or (_is(term, Cast(term.dtype)) and known[0])
            or (_is(term, MULTIPLY) and any(known) and all(map(_is_whole, others)))
            or (_is(term, Select()) and all(known[1:]))
        ):
            continue
        zeros.add(term)
    vanishes = all(term.operands[0] in zeros for term in (*sums, *nest.writes))
    if not (vanishes and all(term.combiner == ADD for term in sums)):
        return None
    return Mask(scores, extremes, peak, tuple(factors), tuple(divisors))


def _is_whole(term: IndexedExpr) -> bool:
    """Whether it is cast from bools or integers, and so is finite."""
    is_cast = _is(term, Cast(DType.FLOAT32), Cast(DType.FLOAT64))
    return is_cast and not term.operands[0].dtype.is_float
