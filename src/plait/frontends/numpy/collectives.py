"""Translates the functions of `plait.distributed`."""

from collections.abc import Callable

from plait.frontends.numpy import conversion
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.tensors import TracedTensor
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract, python_type
from plait.ir.graph import Origin
from plait.ops.collectives import Collective
from plait.runtime.ranks.exchange import CollectiveKind, reduction
from plait.runtime.ranks.world import world

MODULE = "plait.distributed"
"""It is known by name, since to import it is to join the job."""


def _all_reduce(trace: Trace, x: Abstract, op: Abstract = "sum") -> Abstract:
    given = conversion.tensor(trace, x)
    return _like(x, _exchanged("all_reduce", reduction(op, given.dtype), given))


def _all_gather(trace: Trace, x: Abstract) -> Abstract:
    return Array.holding(
        _exchanged("all_gather", CollectiveKind.GATHER, conversion.tensor(trace, x))
    )


def _broadcast(trace: Trace, x: Abstract, root: Abstract = 0) -> Abstract:
    return _like(
        x, _exchanged("broadcast", CollectiveKind.BROADCAST, conversion.tensor(trace, x), root)
    )


def _exchanged(
    name: str, kind: CollectiveKind, x: TracedTensor, root: Abstract = 0
) -> TracedTensor:
    trace, op = x.trace, Collective(kind, world().rank, world().size)
    inputs = x.interleaved(), trace.integer(conversion.index(trace, root))
    origin, trace.origin = trace.origin, Origin(f"{trace.origin}: {name}")
    (result,) = trace.effect(op, *inputs)
    trace.origin = origin
    return TracedTensor.from_interleaved(result, x.dtype)


def _like(x: Abstract, result: TracedTensor) -> Abstract:
    if result.ndim or hasattr(python_type(x), "__len__"):
        return Array.holding(result)
    return conversion.scalar(result, python_type(x))


TRANSLATIONS: dict[str, Callable[..., Abstract]] = {
    "rank": lambda trace: world().rank,
    "size": lambda trace: world().size,
    "all_reduce": _all_reduce,
    "all_gather": _all_gather,
    "broadcast": _broadcast,
}
