"""What the attention operators share. A tensor of heads is [batch, head, token, feature]."""

from functools import reduce

from plait.ir.assumptions import Misfit
from plait.ir.types import DType, Shape
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import split_axis
from plait.ops.composites.terms import Term, clip
from plait.ops.elementwise import SQRT


def split_heads(x: Term, count: int) -> Term:
    if x.rank != 3:
        raise Misfit(f"{x} should have the axes batch, token and feature")
    return split_axis(x, 2, count).transpose([0, 2, 1, 3])


def join_heads(x: Term) -> Term:
    batch, heads, tokens, size = x.shape
    return x.transpose([0, 2, 1, 3]).reshape((batch, tokens, heads * size))


def scaled_scores(query: Term, key: Term, scale: float) -> Term:
    """They are at least float32. A scale of 0 stands for the usual one."""
    scores = matmul(query.widened(), key.widened().transpose([0, 1, 3, 2]))
    return scores * (scale or 1 / scores.like(query.shape[3]).apply(SQRT))


def keys_between(shape: Shape, first: Term | None, end: Term | None) -> Term:
    """For scores of `shape`: whether each key is from `first` on, and before `end`.

    The operands are broadcast before they are compared, so the result fuses with the scores. One
    that the heads shared would be stored, and grows with the square of the length.
    """
    bounds = [(bound, test) for bound, test in ((first, Term.__ge__), (end, Term.__lt__)) if bound]
    composer, keys = bounds[0][0].composer, shape[-1]
    dtype = DType.INT32 if composer.assumptions.assume(2**31 - 1 - keys) else DType.INT64
    column = composer.iota(keys).cast(dtype).broadcast(shape)
    tests = (test(column, clip(x, 0, keys).cast(dtype).broadcast(shape)) for x, test in bounds)
    return reduce(Term.__and__, tests)
