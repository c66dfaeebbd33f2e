"""What the attention operators share. A tensor of heads is [batch, head, token, feature]."""

from plait.ir.assumptions import Misfit
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import split_axis
from plait.ops.composites.terms import Term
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
