"""Writing graphs in the IR by hand, and running them compiled."""

import numpy as np

from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.loader import load
from plait.ir.builder import Builder
from plait.ir.graph import Module
from plait.ir.sizes import evaluate
from plait.ir.types import DType, TensorType
from plait.ops.elementwise import ADD, DIVIDE, EXP, MAXIMUM, SUBTRACT
from plait.ops.interpreter import interpret
from plait.ops.reductions import Reduce
from plait.ops.sources import Constant
from plait.ops.views import Broadcast, Reshape
from plait.options import Options


class Sketch(Builder):
    """A builder whose `apply` broadcasts as NumPy does."""

    def input(self, *shape, dtype=DType.FLOAT32):
        return self.parameter("x", TensorType(dtype, shape))

    def constant(self, array, dtype=DType.FLOAT32):
        return self.emit(Constant(np.array(array, dtype.numpy)))

    def spread(self, value, shape):
        if value.rank != len(shape):
            value = self.emit(Reshape((1,) * (len(shape) - value.rank) + value.shape), value)
        return value if value.shape == shape else self.emit(Broadcast(shape), value)

    def apply(self, op, first, *others):
        others = [x if hasattr(x, "node") else self.constant(x, first.dtype) for x in others]
        return self.emit(op, first, *(self.spread(x, first.shape) for x in others))

    def softmax(self, x, axis):
        e = self.apply(EXP, self.apply(SUBTRACT, x, self.emit(Reduce(MAXIMUM, (axis,)), x)))
        return self.apply(DIVIDE, e, self.emit(Reduce(ADD, (axis,)), e))


def compiled(graph, device=None, **options):
    plan = compile_module(Module({"main": graph}), device or CpuDevice(), Options(**options))
    return load(plan, Options(**options))


def launches(executable):
    return [launch for actor in executable.plan.actors for launch in getattr(actor, "launches", ())]


def small_integers(graph, sizes=None, seed=0):
    """Inputs whose sums and products are exact in every dtype."""
    random = np.random.default_rng(seed)
    shapes = ([evaluate(size, sizes or {}) for size in value.shape] for value in graph.parameters)
    return [
        random.integers(-2, 3, shape).astype(value.dtype.numpy)
        for value, shape in zip(graph.parameters, shapes, strict=True)
    ]


def assert_runs_as_interpreted(executable, graph, inputs, tolerance=1e-5):
    for actual, expected in zip(executable.run(inputs), interpret(graph, inputs), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def in_formats(graph, device):
    for _, transform in device.format_passes(exact=False):
        graph = transform(graph)
    return graph
