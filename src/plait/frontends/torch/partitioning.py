"""Cuts a joint graph of training into its two passes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import detect_fake_mode

from plait.frontends.torch.capture import is_view, memory_order, name_of, value_of

aten = torch.ops.aten

_CHANNELS_LAST, _CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def partition(
    joint: fx.GraphModule, inputs: Sequence[Any], *, num_fwd_outputs: int, **settings: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """PyTorch chooses what the forward pass saves. The images among that go channels last, which
    is how both passes' convolutions want them.
    """
    forward, backward = min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **settings
    )
    for node in backward.graph.nodes:
        if name_of(node.target) == "higher_order.run_with_rng_state":  # a checkpoint draws again
            op, *args = fx.map_arg(node.args[1:], value_of)
            with detect_fake_mode(inputs):
                node.meta["val"] = op(*args, **fx.map_arg(node.kwargs, value_of))
    convolutions = forward.graph.find_nodes(op="call_function", target=aten.convolution.default)
    planes = {str(x.shape[2:]) for x in map(value_of, convolutions) if x.ndim == 4}
    output = forward.graph.output_node()
    results = list(output.args[0])
    placeholders = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for position, node in enumerate(results[num_fwd_outputs:], num_fwd_outputs):
        if _is_image(node, planes) and node.name in placeholders and results.count(node) == 1:
            with forward.graph.inserting_before(output):
                results[position] = _permuted(node, _CHANNELS_LAST)
            _receive(placeholders[node.name], value_of(results[position]))
    output.args = (tuple(results),)
    forward.recompile()
    backward.recompile()
    return forward, backward


def _is_image(node: fx.Node, planes: set[str]) -> bool:
    value = value_of(node)
    if node.op != "call_function" or is_view(node) or not isinstance(value, torch.Tensor):
        return False
    return str(value.shape[2:]) in planes and memory_order(value) == (0, 1, 2, 3)


def _receive(placeholder: fx.Node, value: torch.Tensor) -> None:
    """Its users get the tensor that they were traced with."""
    users, graph = list(placeholder.users), placeholder.graph
    placeholder.meta["val"] = value
    with graph.inserting_before(graph.find_nodes(op="placeholder")[-1].next):
        restored = _permuted(placeholder, _CHANNELS_FIRST)
    for user in users:
        user.replace_input_with(placeholder, restored)


def _permuted(node: fx.Node, order: list[int]) -> fx.Node:
    """A contiguous copy, which costs nothing within a segment."""
    for target, args, kwargs in (
        (aten.permute.default, (order,), {}),
        (aten.clone.default, (), {"memory_format": torch.contiguous_format}),
    ):
        with (value := value_of(node)).fake_mode:
            meta = {**node.meta, "val": target(value, *args, **kwargs)}
        node = node.graph.call_function(target, (node, *args), kwargs)
        node.meta = meta
    return node
