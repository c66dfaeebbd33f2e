"""The decompositions with which PyTorch rewrites a graph to the operators that are translated."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from plait.frontends.torch.capture import memory_order, name_of
from plait.frontends.torch.fidelity import CORRECTIONS
from plait.frontends.torch.operators import OPERATORS

aten = torch.ops.aten

_BEYOND_CORE = """
_addmm_activation _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
batch_norm_backward dist grid_sampler_2d
narrow_copy native_batch_norm new_empty_strided permute_copy unbind_copy view_copy
tril_indices triu_indices
"""
_KEPT = "bernoulli"  # whole, since its decomposition would draw other numbers


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """Draws the mask as eager mode does. It needs only a shape, so it does not split the graph."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:  # for which nothing is drawn
        return x * 0, torch.zeros_like(x, dtype=torch.bool)
    order = memory_order(x)
    blank = torch.empty([x.shape[axis] for axis in order], dtype=torch.bool, device=x.device)
    kept = aten.bernoulli.p(blank, 1 - p).permute(sorted(range(x.ndim), key=order.__getitem__))
    return x * kept * (1 / (1 - p)), kept


def _only_floats(decompose: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For a decomposition that rounds integers otherwise than eager mode does."""
    is_float = (kwargs.get("dtype") or torch.float32).is_floating_point
    return decompose(*args, **kwargs) if is_float else NotImplemented


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = _core_aten_decompositions_post_autograd()
    table |= get_decompositions([getattr(aten, name) for name in _BEYOND_CORE.split()])
    table = {
        op: function
        for op, function in table.items()
        if name_of(op) not in OPERATORS and name_of(op) != _KEPT
    }
    for op in table:
        if name_of(op).startswith(("linspace", "logspace")):
            table[op] = partial(_only_floats, table[op])
    return table | CORRECTIONS | {aten.native_dropout.default: _dropout}
