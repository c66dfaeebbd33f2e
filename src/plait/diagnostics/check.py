"""Runs a model compiled and on the reference. If they differ, finds the part that is to blame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np

from plait.api.model import Model
from plait.diagnostics.byte_rounding import rounds_to_bytes, with_bytes, without_bytes
from plait.diagnostics.difference import difference
from plait.diagnostics.half_rounding import (
    WithoutRounding,
    coarsest_half,
    find_culprit,
    find_product_out_of_range,
    offers_half_products,
    with_half_products,
)
from plait.diagnostics.isolation import FaultyKernel, KernelTester
from plait.diagnostics.reference import NanTracker, has_nan, is_close, is_rounding, tolerance
from plait.diagnostics.subject import Subject, arrays_for, of_model
from plait.errors import RunError, RunMemoryError, RunTimeoutError
from plait.ir.builder import Builder
from plait.ir.graph import Graph, Module, Node, Value
from plait.ir.rewriting import map_regions, rewrite
from plait.ops.effects import Draw
from plait.ops.interpreter import Step, apply_node, interpret
from plait.ops.sources import Constant


class Finding(StrEnum):
    AGREES = "agrees"
    ROUNDING = "rounding"
    RANGE = "range"
    NAN = "nan"
    KERNEL = "kernel"
    SUPER_KERNEL = "super-kernel"
    PASS = "pass"
    RUNTIME = "runtime"


@dataclass(frozen=True)
class Verdict:
    finding: Finding
    message: str
    node: str | None = None
    differences: Sequence[float] = ()  # by output

    @property
    def is_good(self) -> bool:
        return self.finding in (Finding.AGREES, Finding.ROUNDING)


def check(model: Model, inputs: Mapping[str, Any]) -> Verdict:
    arrays = arrays_for(model, inputs)
    subject = of_model(model, arrays)
    if any(isinstance(node.op, Draw) for node in subject.module.walk()):
        subject = replace(subject, module=subject.module.map(_with_fixed_seeds))
        actual, failure = _attempt(partial(subject.call, subject.compile()[0]))
    else:
        actual, failure = _attempt(partial(model._dispatcher.run, arrays))

    main = subject.module.main
    given = (x for x, array in zip(main.parameters, arrays, strict=True) if has_nan(array))
    tracker = NanTracker({value: f"the input {value.name!r}" for value in given})
    expected = _interpret(subject, arrays, subject.module, tracker)
    spoilt = [x for x, result in zip(main.results, expected, strict=True) if has_nan(result)]

    verdict = Verdict(Finding.AGREES, "The compiled model agrees with the reference.")
    if failure or not is_close(actual, expected):
        verdict = _locate(subject, arrays, actual, expected)
    if failure:
        message = f"{verdict.message} The compiled model fails, unlike the reference: {failure}"
        return replace(verdict, message=message, differences=(np.inf,) * len(expected))
    if verdict.is_good:
        verdict = _against_float32(subject, arrays, actual) or verdict
    if verdict.is_good and spoilt:
        source = tracker.blame(spoilt)
        message = f"The outputs hold NaN, in the reference too. It first appears in {source}."
        verdict = Verdict(Finding.NAN, message, source)
    elif verdict.is_good and (source := tracker.first_passed_on):
        message = f"{verdict.message} A NaN appears in {source}, but reaches no output."
        verdict = replace(verdict, message=message, node=source)
    differences = verdict.differences or tuple(map(difference, actual, expected))
    return replace(verdict, differences=differences)


def _against_float32(
    subject: Subject, arrays: Sequence[Any], actual: Sequence[Any]
) -> Verdict | None:
    """The reference rounds to half precision where the model does, so it shares what that loses."""
    if (half := coarsest_half(subject.module)) is None:
        return None
    reference, step = partial(_interpret, subject, arrays, subject.module), WithoutRounding()
    wide, failure = _attempt(partial(reference, step))
    if failure or difference(actual, wide) <= tolerance(half):
        return None
    differences = tuple(map(difference, actual, wide))
    if node := find_culprit(list(step.suspects), wide, reference, half):
        message = (
            f"The outputs differ from those in float32, because the value of {node.origin} is out "
            f"of the range of {node.output.dtype}. Keep that part of the model in float32."
        )
        return Verdict(Finding.RANGE, message, node.origin.text, differences)
    message = f"Every kernel is right. The model itself magnifies rounding to {half} to this size."
    return Verdict(Finding.ROUNDING, message, None, differences)


def _out_of_range(
    subject: Subject, arrays: Sequence[Any], actual: Sequence[Any], expected: Sequence[Any]
) -> Verdict | None:
    """For a device that runs products in half precision."""
    half = coarsest_half(subject.module)
    if half is None or difference(actual, expected) <= tolerance(half):
        return None
    reference = partial(_interpret, subject, arrays, subject.module)
    if (node := find_product_out_of_range(reference, half)) is None:
        return None
    message = (
        f"The outputs differ because the device runs {node.origin} in half precision, and its "
        "operands or its result are out of that range. Load the model with exact=True."
    )
    return Verdict(Finding.RANGE, message, node.origin.text)


def _attempt(run: Callable[[], Any]) -> tuple[Sequence[Any], str]:
    """The outputs, or else the error to which a wrong value may have led."""
    try:
        return run(), ""
    except (RunTimeoutError, RunMemoryError):  # limits that the reference does not have
        raise
    except RunError as error:
        return (), str(error)


def _fault_in(subject: Subject, arrays: Sequence[Any], expected: Sequence[Any]) -> Verdict | None:
    """For another form of the model, which should give the same outputs."""
    actual, failure = _attempt(partial(subject.call, subject.compile()[0]))
    if not failure and is_close(actual, expected):
        return None
    verdict = _locate(subject, arrays, actual, expected)
    return None if verdict.is_good else verdict


def _locate(
    subject: Subject, arrays: Sequence[Any], actual: Sequence[Any], expected: Sequence[Any]
) -> Verdict:
    """`actual` is empty if the compiled model failed."""
    on_actors = replace(subject, options=replace(subject.options, control="actors"))
    executable, transcript = on_actors.compile()
    options = on_actors.options
    try:
        with KernelTester(transcript, options) as tester:
            _interpret(subject, arrays, transcript.final, tester)
    except FaultyKernel as fault:
        others = [origin for origin in fault.area.origins if origin != fault.origin]
        size = f", by {fault.difference:.1e} of its largest value" * (fault.difference < np.inf)
        message = (
            f"The first node that differs is {fault.origin}{size}. "
            f"Its kernel is {transcript.kernels[fault.area].routine.name}"
        )
        fused = f", which also computes {', '.join(others)}" if others else ""
        return Verdict(Finding.KERNEL, f"{message}{fused}.", fault.origin)
    except RunError:
        pass  # the graph fails even in NumPy, so a pass has spoilt it

    reference = partial(_interpret, subject, arrays, subject.module)
    is_offloaded = options.device != "cpu" and not options.exact
    has_half_products = is_offloaded and offers_half_products(subject.module)
    exact = replace(subject, options=replace(subject.options, exact=True))
    if (
        actual
        and has_half_products
        and (verdict := _out_of_range(subject, arrays, actual, expected))
    ):
        return _fault_in(exact, arrays, expected) or verdict
    if actual and is_rounding(actual, expected, reference):
        message = "Every kernel is right. The model itself magnifies rounding to this size."
        return Verdict(Finding.ROUNDING, message)
    roundings = []  # the model without it, a step with it, and who does it
    if actual and rounds_to_bytes(transcript.final):
        precise = replace(subject, module=subject.module.map(without_bytes))
        cause = "accuracy_level=4 lets MatMulNBits round its input to int8"
        roundings.append((precise, with_bytes, cause))
    if actual and has_half_products:
        roundings.append((exact, with_half_products, "the device runs products in half precision"))
    for precise, rounding, cause in roundings:
        # That rounding could hide a small fault, so the model must also be right without it.
        if verdict := _fault_in(precise, arrays, expected):
            return verdict
        if is_rounding(actual, expected, partial(_with_rounding, reference, rounding)):
            message = (
                f"Every kernel is right. The outputs differ because {cause}, which exact=True "
                "turns off."
            )
            return Verdict(Finding.ROUNDING, message)
    outputs, _ = _attempt(partial(subject.call, executable))
    if outputs and is_rounding(outputs, expected, reference):
        for _, region in subject.compile()[1].super_kernels[:1]:
            message = (
                f'The outputs are right with control="actors", so the fault is in a super-kernel. '
                f"The first is at {region.origin}."
            )
            return Verdict(Finding.SUPER_KERNEL, message, region.origin.text)
    for name, module in transcript.stages[1:]:
        outputs, _ = _attempt(partial(_interpret, subject, arrays, module, apply_node))
        if not is_close(outputs, expected):
            message = (
                f"Every kernel is right, but the pass `{name}` changes the outputs. "
                "With exact=True, no pass may round differently."
            )
            return Verdict(Finding.PASS, message)
    message = "Every pass and kernel is right alone, so the fault is in the runtime or stored code."
    return Verdict(Finding.RUNTIME, message)


def _with_rounding(
    reference: Callable[[Step], list[Any]], rounding: Callable[..., Any], step: Step
) -> list[Any]:
    return reference(partial(rounding, step))


def _interpret(subject: Subject, arrays: Sequence[Any], module: Module, step: Step) -> list[Any]:
    return interpret(module, arrays, subject.options.max_depth, step)


def _with_fixed_seeds(graph: Graph) -> Graph:
    def fix(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if not isinstance(node.op, Draw):
            return None
        return inputs[0], builder.emit(Constant(np.ones((), np.uint64)))

    return rewrite(map_regions(graph, _with_fixed_seeds), control=fix)
