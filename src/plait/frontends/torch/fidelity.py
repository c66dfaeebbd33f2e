"""Mends the places where tracing would give other results than eager mode does.

- Functionalisation turns `bernoulli_`, which draws in the order of memory, into `bernoulli`, which
  draws in the order of indices.
- A Python float that changes between calls is replaced with a float64 tensor of rank 0. That
  promotes the other operand differently, and the op loses its `alpha`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import fx

from plait.frontends.torch.capture import memory_order

aten = torch.ops.aten

_OUT_OF_PLACE = (
    "bernoulli",
    torch.bernoulli,
    torch.Tensor.bernoulli,
    aten.bernoulli,
    aten.bernoulli.p,
)


def mark_draws(module: fx.GraphModule) -> None:
    """Gives each out-of-place `bernoulli` of Dynamo's graph a contiguous input, for which the two
    orders agree. So every one that is traced can draw in the order of memory.
    """
    for part in (x for x in module.modules() if isinstance(x, fx.GraphModule)):
        calls = [
            x for x in part.graph.nodes if x.op.startswith("call") and x.target in _OUT_OF_PLACE
        ]
        for node in calls:
            x = node.args[0] if node.args else node.kwargs.get("input", node.kwargs.get("self"))
            with part.graph.inserting_before(node):
                node.replace_input_with(x, part.graph.call_method("contiguous", (x,)))
        if calls:
            part.recompile()


def _bernoulli(x: torch.Tensor, p: float = 0.5, **options: Any) -> Any:
    if list(order := memory_order(x)) == sorted(order):
        return NotImplemented
    drawn = aten.bernoulli.p(x.permute(order), p, **options)
    return drawn.permute(sorted(range(x.ndim), key=order.__getitem__))


def _comparison(op: Callable[..., torch.Tensor], x: torch.Tensor, number: Any) -> Any:
    """Only a float tensor with axes keeps its dtype beside one of rank 0."""
    if not isinstance(number, torch.SymFloat) or x.is_complex():
        return NotImplemented
    if not x.is_floating_point():
        return op(x.to(torch.get_default_dtype()), number)
    return NotImplemented if x.ndim else op(x[None], number)[0].clone()


def _sum(op: Callable[..., torch.Tensor], a: Any, b: Any, *, alpha: Any = 1) -> Any:
    """Makes the float a tensor itself, so that it is compiled in."""
    if isinstance(a, torch.SymFloat) == isinstance(b, torch.SymFloat):
        return NotImplemented
    x = b if isinstance(a, torch.SymFloat) else a
    is_promoted = x.ndim == 0 and x.dtype in (torch.float16, torch.bfloat16)
    if isinstance(alpha, int | float) and alpha == 1 and not is_promoted:
        return NotImplemented
    dtype = torch.result_type(x, 0.0)
    operands = (y if y is x else torch.scalar_tensor(y, dtype=dtype) for y in (a, b))
    return op(*operands, alpha=alpha)


CORRECTIONS: dict[Any, Callable[..., Any]] = {
    aten.bernoulli.p: _bernoulli,
    **{op: partial(_sum, op) for op in (aten.add.Tensor, aten.sub.Tensor)},
    **{
        op.Scalar: partial(_comparison, op.Scalar)
        for op in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge)
    },
}
"""Decompositions, each of which leaves its operator as it is wherever that is right."""


def normal(x: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
    """`aten.normal_functional`. A tensor with gaps is filled by another method than its clone."""
    drawn = x.new_empty_strided(x.shape, x.stride()).normal_(*args, **options)
    result = torch.empty_like(x)
    return drawn if drawn.stride() == result.stride() else result.copy_(drawn)
