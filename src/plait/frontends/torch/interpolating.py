"""Rounds an interpolation's scale where eager mode does, and PyTorch's decompositions do not.

With `scale_factor=1.1`, an axis of 8 keeps its length. The linear kernels then copy it. So does one
of the kernels for `nearest`, which also repeats each element where a length exactly doubles.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.nn import functional as F

aten = torch.ops.aten

_MODES = {
    aten.upsample_nearest2d.vec: "nearest",
    aten.upsample_nearest3d.vec: "nearest",
    aten.upsample_linear1d.vec: "linear",
    aten.upsample_bilinear2d.vec: "linear",
    aten.upsample_trilinear3d.vec: "linear",
}
_SMALL_IMAGE = 128  # its height and width together


def round_scales(module: fx.GraphModule) -> None:
    for part in (x for x in module.modules() if isinstance(x, fx.GraphModule)):
        for node in [x for x in part.graph.nodes if x.op == "call_function"]:
            if node.target is F.interpolate:
                given = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs).arguments
                x, scales = given["input"], given.get("scale_factor")
                mode = "" if given.get("antialias") else given.get("mode", "nearest")
            elif node.target in _MODES:
                x, scales, mode = node.args[0], node.args[-1], _MODES[node.target]
            else:
                continue
            each = scales if isinstance(scales, list | tuple) else [scales]
            if any(isinstance(s, fx.Node) or (s and s % 1 and 1 < s < 3) for s in each):
                with part.graph.inserting_before(node):
                    rounded = part.graph.call_function(_rounded, (x, scales, mode))
                if node.target is F.interpolate:
                    node.args, node.kwargs = (), {**given, "scale_factor": rounded}
                else:
                    node.update_arg(len(node.args) - 1, rounded)
                part.recompile()


def _rounded(x: torch.Tensor, scales: Any, mode: str) -> Any:
    if not (mode == "nearest" or mode.endswith("linear")):
        return scales
    each = scales if isinstance(scales, list | tuple) else [scales] * (x.ndim - 2)
    if len(each) != x.ndim - 2:
        return scales
    most = 2 if mode == "nearest" else 1
    whole = [_whole_scale(n, s, most) for n, s in zip(x.shape[2:], each, strict=True)]
    if not any(whole) or (mode == "nearest" and not _takes_shortcuts(x, each)):
        return scales
    return [float(k) if k else s for k, s in zip(whole, each, strict=True)]


def _whole_scale(length: Any, scale: Any, most: int) -> int:
    """The integer up to `most` that gives the same length as a fractional `scale`, or else 0."""
    for k in range(1, most + 1):
        if k < scale < k + 1:
            if not isinstance(scale, float):
                return k if length * scale < length * k + 1 else 0
            near = math.ceil(1 / (scale - k))
            longest = near if int(near * scale) == near * k else near - 1
            return k if length <= longest - (int(longest * scale) > longest * k) else 0
    return 0


def _takes_shortcuts(x: torch.Tensor, scales: Sequence[Any]) -> bool:
    """Whether eager mode picks the kernel for channels last."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.ndim)
    if layout and x.is_contiguous(memory_format=layout) and x.shape[1] > 3:
        return True
    lengths = (math.floor(n * s) for n, s in zip(x.shape[2:], scales, strict=True))
    return x.ndim == 4 and bool(sum(lengths) <= _SMALL_IMAGE)
