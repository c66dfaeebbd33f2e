"""Finds the ops that a device has no kernel for, and moves them to the CPU or refuses them."""

import logging
from collections.abc import Iterable, Mapping

from plait.devices.protocol import Device
from plait.errors import CompileError
from plait.ir.graph import Control, Module, Node
from plait.partition.outline import computes

_ORIGINS_SHOWN = 3

_log = logging.getLogger("plait")


def place_supported(device: Device, module: Module) -> Module:
    """Share an outlined module between an accelerator and its CPU, and log what the CPU gets."""
    if not device.is_accelerator:
        return module
    from plait.partition.placement import place

    if reasons := _unsupported(device, (x for op in computes(module) for x in op.body.nodes)):
        _log.warning("%s", list_by_reason("these operations run on the CPU", reasons))
    return place(module, reasons.keys())


def check_support(cpu: Device, module: Module) -> Module:
    """Raises CompileError, which lists all that is left to `cpu` and that it cannot run."""
    offloaded = {x for op in computes(module) if op.is_offloaded for x in op.body.nodes}
    nodes = (x for x in module.walk() if not isinstance(x.op, Control) and x not in offloaded)
    if reasons := _unsupported(cpu, nodes):
        raise CompileError(list_by_reason("the device cannot run these operations", reasons))
    return module


def list_by_reason(heading: str, reasons: Mapping[Node, str]) -> str:
    """A message with a line for each reason, which names the first few origins that have it."""
    origins: dict[str, dict[str, None]] = {}
    for node, reason in reasons.items():
        text = node.origin.text  # the user's, which must not steer a terminal
        origins.setdefault(reason, {})[text if text.isprintable() else repr(text)] = None
    lines = [f"{heading}:"]
    for reason, texts in origins.items():
        more = f" and {len(texts) - _ORIGINS_SHOWN} more" * (len(texts) > _ORIGINS_SHOWN)
        lines.append(f"  {', '.join(list(texts)[:_ORIGINS_SHOWN])}{more}: {reason}")
    return "\n".join(lines)


def _unsupported(device: Device, nodes: Iterable[Node]) -> dict[Node, str]:
    return {node: why for node in nodes if (why := device.unsupported_reason(node)) is not None}
