"""`torch.cond`, `while_loop`, `scan` and `map`, as branches and loops."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from plait.frontends.torch.program import AtenGraph
from plait.frontends.torch.registry import AtenCall, AtenOperators, Scalar, refuse_unless
from plait.ir.types import DType
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.shaping import pick
from plait.ops.composites.tracer import Tracer

operators = AtenOperators()


def _tensors(call: AtenCall, body: AtenGraph, *inputs: Any) -> list[Tracer]:
    results = call.expand(body, inputs)
    refuse_unless(all(isinstance(x, Tracer) for x in results), "a result that is no tensor")
    return results


@operators.add("higher_order.cond")
def _cond(
    call: AtenCall, test: Scalar, if_true: AtenGraph, if_false: AtenGraph, operands: Sequence[Any]
) -> list[Tracer]:
    arms = [partial(_tensors, call, body, *operands) for body in (if_false, if_true)]
    return branch(call.term(test, DType.BOOL).reshape(()), arms)


@operators.add("higher_order.while_loop")
def _while_loop(
    call: AtenCall,
    test: AtenGraph,
    body: AtenGraph,
    initial: Sequence[Any],
    captured: Sequence[Any],
) -> list[Tracer]:
    refuse_unless(all(isinstance(x, Tracer) for x in initial), "a carried number")

    def goes_on(state: Sequence[Tracer]) -> Tracer:
        return call.term(call.expand(test, [*state, *captured])[0], DType.BOOL).reshape(())

    def step(iteration: Iteration) -> LoopOutputs:
        state = _tensors(call, body, *iteration.carried, *captured)
        return LoopOutputs(state, go=goes_on(state))

    return loop(call.composer, None, initial, step, goes_on(initial))[0]


@operators.add("higher_order.scan")
def _scan(
    call: AtenCall,
    body: AtenGraph,
    initial: Sequence[Tracer],
    xs: Sequence[Tracer],
    captured: Sequence[Any],
) -> list[Tracer]:
    def step(iteration: Iteration) -> LoopOutputs:
        rows = (pick(x, 0, iteration.position) for x in xs)
        results = _tensors(call, body, *iteration.carried, *rows, *captured)
        return LoopOutputs(results[: len(initial)], results[len(initial) :])

    count = xs[0].shape[0]
    xs = [x.conform((count, *x.shape[1:])) for x in xs]
    state, stacked = loop(call.composer, count, initial, step)
    return state + stacked


@operators.add("higher_order.map_impl")
def _map(
    call: AtenCall, body: AtenGraph, xs: Sequence[Tracer], captured: Sequence[Any]
) -> list[Tracer]:
    return _scan(call, body, [], xs, captured)
