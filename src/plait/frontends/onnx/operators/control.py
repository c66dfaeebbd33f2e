"""Branches, loops and gradients: the operators that have a subgraph."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from plait.errors import CompileError
from plait.frontends.onnx.model import OnnxGraph
from plait.frontends.onnx.registry import DTYPES, Ints, OnnxCall, Operators, require_tensors, scalar
from plait.frontends.spec import TensorSpec
from plait.ir.assumptions import ShapeError, Undecidable
from plait.ir.graph import require
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import flip, move_axis, pad, pick, replaced, split
from plait.ops.composites.tracer import Tracer
from plait.ops.gradients import Gradient, Watch

operators = Operators()


@operators.add("If", 1)
def _if(
    call: OnnxCall, cond: Tracer, *, then_branch: OnnxGraph, else_branch: OnnxGraph
) -> list[Tracer]:
    """Where sizes decide, only the branch that is taken is translated."""
    cond, graphs = _flag(cond), (else_branch, then_branch)
    if (taken := _known_flag(call, cond)) is not None:
        return call.expand(graphs[taken], [])
    try:
        return branch(
            cond, [lambda: call.expand(else_branch, []), lambda: call.expand(then_branch, [])]
        )
    except CompileError as error:
        # As when the condition decides a rank. If it comes from a small input, specialise on that.
        origin = call.composer.origin
        with suppress(Undecidable):
            return call.expand(graphs[bool(call.number(cond))], [])
        call.composer.origin = origin
        raise error from None


@operators.add("Loop", 1, holders=True)
def _loop(
    call: OnnxCall,
    count: Tracer | None = None,
    cond: Tracer | None = None,
    *initial: Tracer,
    body: OnnxGraph,
) -> list[Tracer]:
    def iterate(now: Iteration) -> LoopOutputs:
        call.known.declare(now.counter.value, now.position)
        inputs = [now.counter, call.composer.constant(True), *now.carried]
        results = call.expand_pass(body, inputs, now.counter)
        require(len(results) > len(initial), "its body has too few outputs")
        go, *rest = results
        # Without a condition, that of the body is ignored.
        return LoopOutputs(
            rest[: len(initial)], rest[len(initial) :], cond and _unless_true(call, go)
        )

    limit = None
    if count:
        require(scalar(count).dtype is DType.INT64, f"its trip count is {count}")
        limit = call.assumptions.current(
            call.known.evaluate(scalar(count).value, pins=False).item()
        )
    origin, first = call.composer.origin, cond and _unless_true(call, cond)
    try:
        with call.assumptions.guarding_refusals():
            finals, stacked = loop(call.composer, limit, initial, iterate, first)
    except ShapeError as error:
        problem, culprit = str(error), call.composer.origin
    else:
        return [*finals, *stacked]

    # The body does not suit the shapes, as an ArgMax over no boxes. That is no fault until it runs.
    def enter() -> list[Tracer]:
        call.composer.origin = culprit
        raise ShapeError(problem)

    scans = body.declared[1 + len(initial) :]
    if call.assumptions.may_be_at_fault or any(spec.dtype not in DTYPES for spec in scans):
        return enter()
    call.composer.origin = origin
    skipped = [*initial, *(_no_rows(call, spec) for spec in scans)]
    has_trips = call.composer.constant(0, DType.INT64) < (1 if limit is None else limit)
    is_entered = has_trips & first if first else has_trips
    if (known := _known_flag(call, is_entered)) is not None:
        return enter() if known else skipped
    return branch(is_entered, [lambda: skipped, enter])


def _no_rows(call: OnnxCall, spec: TensorSpec) -> Tracer:
    """The scan output of a body that is not translated, from the type that it declares."""
    shape = (size if isinstance(size, int) else 0 for size in spec.shape or ())
    return call.composer.constant(0, DTYPES[spec.dtype]).broadcast((0, *shape))


@operators.add("Scan", 8)
def _scan(
    call: OnnxCall, *inputs: Tracer | None, directions: Ints = (), **attributes: Any
) -> list[Tracer]:
    """At opset 8, every tensor has a batch axis first, and each row is scanned by itself."""
    if call.opset > 8:
        return _scan_once(call, list(filter(None, inputs)), **attributes)
    lengths, given = inputs[0], list(filter(None, inputs[1:]))
    rows = given[0].shape[given[0].axis(0)]
    given = [x.conform((rows, *x.shape[1:])) for x in given]

    def scan_row(now: Iteration) -> LoopOutputs:
        row = [pick(x, 0, now.position) for x in given]
        states, longest = len(row) - attributes["num_scan_inputs"], row[-1].shape[row[-1].axis(0)]
        if lengths:
            length = call.size(pick(lengths.conform([rows]), 0, now.position))
            row[states:] = [split(x, 0, [length, longest - length])[0] for x in row[states:]]
        results = _scan_once(call, row, scan_input_directions=directions, **attributes)
        for n, x in enumerate(results[states:], states):
            results[n] = pad(x, [(0, longest - x.shape[0])] + [(0, 0)] * (x.rank - 1), 0)
        return LoopOutputs([], results)

    return loop(call.composer, rows, [], scan_row)[1]


def _scan_once(
    call: OnnxCall,
    inputs: Sequence[Tracer],
    *,
    body: OnnxGraph,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Tracer]:
    require(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of its inputs")
    initial, scanned = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    sources = _with_settings(scanned, scan_input_axes, scan_input_directions)
    count = sources[0][0].shape[sources[0][1]]
    sources = [(x.conform(replaced(x.shape, axis, count)), axis, back) for x, axis, back in sources]

    def iterate(now: Iteration) -> LoopOutputs:
        places: Sequence[Size] = (now.position, count - 1 - now.position)
        items = [pick(x, axis, places[back]) for x, axis, back in sources]
        results = call.expand_pass(body, [*now.carried, *items], now.counter)
        require_tensors(results)
        return LoopOutputs(results[: len(initial)], results[len(initial) :])

    finals, stacked = loop(call.composer, count, initial, iterate)
    targets = _with_settings(stacked, scan_output_axes, scan_output_directions)
    return [*finals, *(move_axis(flip(x, 0) if back else x, 0, to) for x, to, back in targets)]


def _with_settings(
    tensors: Sequence[Tracer], axes: Ints, directions: Ints
) -> list[tuple[Tracer, int, bool]]:
    """Each tensor with its axis, and whether it runs backward."""
    axes, directions = (given or [0] * len(tensors) for given in (axes, directions))
    require(len(axes) == len(directions) == len(tensors), "it has too many or too few axes")
    settings = zip(tensors, axes, directions, strict=True)
    return [(x, x.axis(axis), bool(direction)) for x, axis, direction in settings]


def _flag(x: Tracer) -> Tracer:
    require(scalar(x).dtype is DType.BOOL, f"its condition is {x}")
    return scalar(x)


def _known_flag(call: OnnxCall, flag: Tracer) -> bool | None:
    try:
        return bool(call.known.evaluate(flag.value, pins=False))
    except Undecidable:
        return None


def _unless_true(call: OnnxCall, x: Tracer) -> Tracer | None:
    flag = _flag(x)
    return None if _known_flag(call, flag) else flag


@operators.add("ai.onnx.preview.training.Gradient", 1)
def _gradient(
    call: OnnxCall,
    *inputs: Tracer,
    body: OnnxGraph,
    xs: Sequence[str],
    y: str,
    zs: Sequence[str] = (),
) -> list[Tracer]:
    """Of the sum of `y`. The reader has made the `body`."""
    watched = call.composer.control(Watch(), *inputs[: len(xs)])
    (result,) = call.expand(body, [*watched, *inputs[len(xs) :]])
    require_tensors([result])
    loss = reduce_sum(result, range(result.rank)).reshape(())
    return call.composer.control(Gradient(1, is_nested=True), loss, loss.like(1), *watched)
