"""Compiles the plans of a stateful model. Importing this loads onnx and the passes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from plait.api.compiling import free_graphs, parse, sizes_of_call
from plait.api.dispatch import Dispatcher
from plait.api.steps import Extent, StepCache, StepPlans, Steps
from plait.compiler import compile_module, first_passes
from plait.devices.registry import backend_for
from plait.frontends.onnx.translate import translate
from plait.ir.assumptions import NeedsExample
from plait.ir.graph import Module
from plait.kernelbuild.passes import run_passes
from plait.transforms.last_row import keep_last_row
from plait.transforms.stores import grow_in_stores


class StepCompiler:
    """Compiles and caches the `Steps` for one choice of carried inputs."""

    def __init__(self, model: Dispatcher, carry: Mapping[int, int], last_row: int | None) -> None:
        self._model, self._carry, self._last_row = model, carry, last_row
        self._cache, options = StepCache(model, carry, last_row), model.request.options
        self._device = backend_for(options.device).device(options)

    def first(self) -> Steps:
        """With the most general plans, if those can be compiled without a call."""
        steps = self._general()
        free_graphs(self._model.source)
        self._cache.write(steps)
        return steps

    def extended(self, steps: Steps, arrays: Sequence[Any]) -> Steps:
        """With plans for a call that none of the others accepts."""
        steps = self._extended(steps, self._translate(arrays), arrays)
        free_graphs(self._model.source)
        self._cache.write(steps)
        return steps

    def _general(self) -> Steps:
        shapes: list[Sequence[Hashable] | None] = [s.shape for s in self._model.compiled.inputs]
        try:
            module = self._translate(None)
        except NeedsExample:
            return Steps(_blank(shapes, self._carry), (), grows=True)
        assert module
        shapes = [x.shape if x.is_tensor else None for x in module.main.parameters]
        steps = Steps(_blank(shapes, self._carry), (), grows=True)
        return self._extended(steps, module, None)

    def _translate(self, arrays: Sequence[Any] | None) -> Module | None:
        """None if it would serve only the very values of an input."""
        request, model = self._model.request, parse(self._model.source)
        found = translate(model, request.dims, request.outputs, arrays, request.options.strict)
        return None if found.pinned else found.module

    def _extended(self, steps: Steps, module: Module | None, arrays: Sequence[Any] | None) -> Steps:
        """An accelerator holds refs only while a call lasts, so there nothing grows in place."""
        if module is None or self._device.is_accelerator:
            return replace(steps, grows=False)
        sizes = {} if arrays is None else sizes_of_call(module, arrays)
        if self._last_row is not None:
            module = keep_last_row(module, self._last_row)
        module = run_passes(module, first_passes(self._device, self._model.request.options))
        found = grow_in_stores(module, self._carry)
        if found is None:
            return replace(steps, grows=False)
        options = replace(self._model.request.options, tune=False)  # sizes change with each call
        measure = compile_module(found.measure, self._device, options)
        step = compile_module(found.step, self._device, options, sizes)
        groups = tuple((group.stores, group.axis) for group in found.groups)
        with self._model.lock():
            plans = StepPlans(groups, measure, self._model.weights.shared(step))
        return replace(steps, plans=(*steps.plans, plans))


def _blank(
    shapes: Sequence[Sequence[Hashable] | None], carry: Mapping[int, int]
) -> tuple[tuple[Extent, ...] | None, ...]:
    """An axis that is not fixed is as long as its namesake in another input, or else empty."""
    namesakes: dict[Hashable, Extent] = {
        size: (position, axis)
        for position, shape in enumerate(shapes)
        for axis, size in enumerate(shape or ())
        if position not in carry and size is not None
    }
    return tuple(
        None
        if (shape := shapes[position]) is None
        else tuple(size if isinstance(size, int) else namesakes.get(size, 0) for size in shape)
        for position in carry
    )
