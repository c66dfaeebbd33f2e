"""Collects the Python functions behind a module's host calls."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from plait.ir.graph import Module
from plait.ops.collectives import Collective
from plait.ops.effects import HostCall, RaiseWith
from plait.runtime.failures import raise_with
from plait.runtime.generators import returning_generators
from plait.runtime.plan import Failure
from plait.runtime.ranks.world import ACTOR_FUNCTIONS


def host_functions(module: Module) -> dict[str, Callable[..., Sequence[Any]]]:
    """What the module's plan must be given when it is loaded."""
    ops = [node.op for node in module.walk()]
    functions = {x.name: returning_generators(x.function) for x in ops if isinstance(x, HostCall)}
    for node in module.walk():
        if isinstance(op := node.op, RaiseWith):
            failure = Failure(op.kind, node.origin.text, op.template)
            functions[op.template] = partial(raise_with, failure)
    return functions | ACTOR_FUNCTIONS if any(type(op) is Collective for op in ops) else functions
