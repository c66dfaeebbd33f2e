"""`torch.cond`, `while_loop`, `scan` and `map`, as branches and loops."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from plait.frontends.torch.program import AtenGraph
from plait.frontends.torch.registry import Call, Operators, Scalar, refuse_unless
from plait.ir.types import DType
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import Iteration, Outcome, loop
from plait.ops.composites.shaping import pick
from plait.ops.composites.terms import Term

operators = Operators()


def _tensors(call: Call, body: AtenGraph, *inputs: Any) -> list[Term]:
    results = call.expand(body, inputs)
    refuse_unless(all(isinstance(x, Term) for x in results), "a result that is no tensor")
    return results


@operators.add("higher_order.cond")
def _cond(
    call: Call, test: Scalar, if_true: AtenGraph, if_false: AtenGraph, operands: Sequence[Any]
) -> list[Term]:
    arms = [partial(_tensors, call, body, *operands) for body in (if_false, if_true)]
    return branch(call.term(test, DType.BOOL).reshape(()), arms)


@operators.add("higher_order.while_loop")
def _while_loop(
    call: Call, test: AtenGraph, body: AtenGraph, initial: Sequence[Any], captured: Sequence[Any]
) -> list[Term]:
    refuse_unless(all(isinstance(x, Term) for x in initial), "a carried number")

    def goes_on(state: Sequence[Term]) -> Term:
        return call.term(call.expand(test, [*state, *captured])[0], DType.BOOL).reshape(())

    def step(iteration: Iteration) -> Outcome:
        state = _tensors(call, body, *iteration.carried, *captured)
        return Outcome(state, go=goes_on(state))

    return loop(call.composer, None, initial, step, goes_on(initial))[0]


@operators.add("higher_order.scan")
def _scan(
    call: Call,
    body: AtenGraph,
    initial: Sequence[Term],
    xs: Sequence[Term],
    captured: Sequence[Any],
) -> list[Term]:
    def step(iteration: Iteration) -> Outcome:
        rows = (pick(x, 0, iteration.position) for x in xs)
        results = _tensors(call, body, *iteration.carried, *rows, *captured)
        return Outcome(results[: len(initial)], results[len(initial) :])

    count = xs[0].shape[0]
    xs = [x.conform((count, *x.shape[1:])) for x in xs]
    state, stacked = loop(call.composer, count, initial, step)
    return state + stacked


@operators.add("higher_order.map_impl")
def _map(call: Call, body: AtenGraph, xs: Sequence[Term], captured: Sequence[Any]) -> list[Term]:
    return _scan(call, body, [], xs, captured)
