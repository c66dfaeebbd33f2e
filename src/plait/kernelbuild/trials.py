"""The tuner's benchmark harness: runs one kernel alone, on made-up inputs of given sizes."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from plait.fusion.fused import FusedArea
from plait.ir.graph import Value
from plait.ir.sizes import LARGEST, Size, evaluate
from plait.ir.types import Array, DType
from plait.kernels.kernel import Kernel
from plait.ops.composites.encodings import limits
from plait.ops.sources import constant_of
from plait.ops.updates import window
from plait.runtime import Executable, aligned_empty
from plait.runtime.plan import (
    Buffer,
    ControlArrow,
    DataArrow,
    DataSourceActor,
    Formula,
    Home,
    KernelActor,
    Launch,
    OutputActor,
    Plan,
    Port,
    SizeCode,
    SizeStep,
)

Loader: TypeAlias = Callable[[Plan], Executable]

_MAX_COPIES = 64
_MAX_COPIED_BYTES = 64 << 20


class Trial:
    """The inputs on which one area is timed, at one set of sizes.

    In a model, a kernel finds its activations in the processor's cache and its weights evicted
    by all the others. So each run gets the next of enough copies to make up `all_weight_bytes`.
    """

    def __init__(self, area: FusedArea, sizes: Mapping[str, int], all_weight_bytes: int) -> None:
        self._area = area
        self._sizes = sizes
        weights = {v: array for v in area.inputs if (array := constant_of(v)) is not None}
        random = np.random.default_rng(0)
        inputs = {v: self._made_up(area.holder(v), random) for v in area.inputs if v not in weights}
        own_bytes = sum(array.nbytes for array in weights.values())
        copies = min(all_weight_bytes, _MAX_COPIED_BYTES) // own_bytes if own_bytes else 1
        self._inputs = itertools.cycle(
            [inputs[v] if v in inputs else _aligned_copy(weights[v]) for v in area.inputs]
            for _ in range(max(1, min(copies, _MAX_COPIES)))
        )

    def plan(self, kernel: Kernel, objects: Sequence[bytes]) -> Plan:
        steps: list[SizeStep] = []

        def formula(size: Size) -> Formula:
            steps.append(SizeStep(SizeCode.CONSTANT, min(evaluate(size, self._sizes), LARGEST)))
            return len(steps) - 1

        count = len(self._area.inputs)
        values = list(map(self._area.holder, (*self._area.inputs, *self._area.outputs)))
        homes = [(Home.INPUT, i) if i < count else (Home.OWNED, 0) for i in range(len(values))]
        ports = [Port(i, v.dtype.value, tuple(map(formula, v.shape))) for i, v in enumerate(values)]
        buffers = [Buffer(*h, formula(v.type.bytes)) for h, v in zip(homes, values, strict=True)]
        launch = Launch(
            kernel=0,
            buffers=tuple(range(len(values))),
            scalars=tuple(map(formula, kernel.scalars)),
            tasks=formula(kernel.tasks),
            cost=formula(kernel.cost),
            scratch=formula(kernel.scratch),
            failures=kernel.failures,
        )
        return Plan(
            sizes=tuple(steps),
            guards=(),
            inputs=tuple(ports[:count]),
            outputs=tuple(ports[count:]),
            buffers=tuple(buffers),
            slots=(),
            weights=(),
            actors=(DataSourceActor(), KernelActor((launch,)), OutputActor()),
            data_arrows=tuple(DataArrow(1, 2, port.buffer) for port in ports[count:]),
            control_arrows=(ControlArrow(0, 1),),
            kernels=(kernel.routine.name,),
            objects=tuple(objects),
        )

    def results(self, executable: Executable) -> list[Array]:
        results = executable.run(next(self._inputs))
        assert results is not None
        return list(map(self._written, self._area.outputs, results))

    def _written(self, value: Value, buffer: Array) -> Array:
        if (placement := self._area.placements.get(value)) is None:
            return buffer
        (start,), shape, strides = (
            [evaluate(size, self._sizes) for size in sizes]
            for sizes in ([placement.start], value.shape, placement.strides)
        )
        return np.asarray(buffer.reshape(-1)[window(start, shape, strides, buffer.size)])

    def seconds(self, executable: Executable) -> float:
        return executable.time_launches(next(self._inputs))[0]

    def _made_up(self, value: Value, random: np.random.Generator) -> Array:
        shape = [evaluate(size, self._sizes) for size in value.shape]
        array = aligned_empty(shape, value.dtype.numpy)
        if value.dtype.is_float:
            array[...] = random.uniform(0.25, 1, shape)  # in the domain of every maths function
        elif any(node.op.can_fail for node in self._area.nodes):
            array[...] = 0  # it may be an index
        else:
            array[...] = random.integers(0, 4, shape)
        return array


def agree(results: Sequence[Array], expected: Sequence[Array]) -> bool:
    """Floats may differ as a change in the order of a sum makes them."""
    return all(map(_agree, results, expected))


def _agree(result: Array, expected: Array) -> bool:
    if not DType.of(expected.dtype).is_float:
        return np.array_equal(result, expected)
    scale = float(np.abs(expected).max(initial=0, where=np.isfinite(expected)))
    tolerance = scale * float(limits(DType.of(expected.dtype)).eps) ** 0.6
    return bool(np.allclose(result, expected, rtol=0, atol=tolerance, equal_nan=True))


def _aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype.name)
    copy[...] = array
    return copy
