"""Runs a graph's kernels for the CUDA device on the host, one by one and without the runtime."""

from dataclasses import replace

import numpy as np

from plait.compiler import compile_module
from plait.devices.cuda.device import CudaDevice
from plait.devices.registry import backend_for
from plait.fusion.engine import fuse
from plait.ir.graph import Module
from plait.ir.rewriting import rewrite
from plait.ir.sizes import Symbol, as_atom, evaluate
from plait.ir.types import DType
from plait.kernels.gpu.areas import lower_area
from plait.kernels.gpu.splitting import split_long_reductions
from plait.ops.contractions import Conv
from plait.ops.interpreter import interpret
from plait.ops.sources import constant_of
from plait.ops.updates import Overwrite
from plait.ops.views import Transpose
from plait.options import Options
from support import gpu_runner
from support.gpu_runner import Order
from support.graphs import Sketch, small_integers
from support.kernels import bits, fenced

_RECORD = np.dtype([("status", "i4"), ("site", "u4"), ("numbers", "i8", 2)])


class GridProgram:
    """Every contraction is generated: no format is selected, and no library is called."""

    def __init__(self, graph):
        device = CudaDevice(80)
        assert not any(map(device.unsupported_reason, graph.nodes))
        self.source = graph
        self.graph = graph = split_long_reductions(rewrite(graph, _channels_last))
        self.areas = fuse(graph, device.fuse_patterns).areas
        self.kernels = [lower_area(area) for area in self.areas]

    @property
    def stems(self):
        return [kernel.routine.name.rpartition("_")[0] for kernel in self.kernels]

    def run(self, inputs, order=Order.ALTERNATING, most_blocks=2**31 - 1):
        """As on a GPU, the kernels after a failure still run."""
        sizes = {
            as_atom(size).name: length
            for value, array in zip(self.graph.parameters, inputs, strict=True)
            for size, length in zip(value.shape, array.shape, strict=True)
            if isinstance(as_atom(size), Symbol)
        }
        arrays = dict(zip(self.graph.parameters, map(_aligned, inputs), strict=True))

        def array(value):
            return arrays[value] if value in arrays else _aligned(constant_of(value))

        record = np.zeros((), _RECORD)
        gpu_runner.set_order(order)
        for site, (area, kernel) in enumerate(zip(self.areas, self.kernels, strict=True)):
            for value in area.outputs:
                arrays[value] = _poisoned([evaluate(n, sizes) for n in value.shape], value.dtype)
            if isinstance(area.dominant.op, Overwrite):
                arrays[area.outputs[0]][...] = array(area.dominant.inputs[0])
            buffers = [array(value) for value in (*area.inputs, *area.outputs)]
            *scalars, tasks = (evaluate(size, sizes) for size in (*kernel.scalars, kernel.tasks))
            if tasks:
                pointers = (buffer.ctypes.data for buffer in buffers)
                words = (*pointers, *scalars, tasks, 0, record.ctypes.data, site)
                gpu_runner.host_kernel(kernel.routine)(words, min(tasks, most_blocks))
        gpu_runner.set_order(Order.ALTERNATING)
        assert not (faults := gpu_runner.take_faults()), faults
        if record["status"]:
            failure = self.kernels[record["site"]].failures[record["status"] - 1]
            raise IndexError(failure.template.format(*record["numbers"]))
        return [array(value) for value in self.graph.results]

    def run_in_each_order(self, inputs):
        """Neither the order of the threads nor the number of blocks may change a bit."""
        results = self.run(inputs, Order.FORWARD)
        assert bits(self.run(inputs, Order.BACKWARD, most_blocks=2)) == bits(results)
        return results

    def check(self, *calls, tolerance=0):
        """Each of `calls` has the symbols' values."""
        for seed, sizes in enumerate(calls or [{}]):
            self.assert_right(small_integers(self.source, sizes, seed), tolerance)
        return self

    def ptx(self, arch=80):
        device = CudaDevice(arch)
        return [device.toolchain.assembly(device.emit(kernel.routine)) for kernel in self.kernels]

    def assert_right(self, inputs, tolerance=0):
        results, oracle = self.run_in_each_order(inputs), interpret(self.source, inputs)
        for actual, expected in zip(results, oracle, strict=True):
            assert actual.dtype == expected.dtype
            if DType.of(expected.dtype).is_float:
                actual, expected = actual.astype(np.float64), expected.astype(np.float64)
                np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)


def loaded_on_gpu(graph, **options):
    """A function from inputs to results, through the whole compiler and the runtime."""
    backend, options = backend_for("cuda"), Options("cuda", cache=False, **options)
    plan = compile_module(Module({"main": graph}), backend.device(options), options)
    run = backend.load(plan, options).run
    return lambda inputs: run(tuple(inputs))


def program_of(build):
    """`build` takes a `Sketch`, and gives a result or a list of them."""
    b = Sketch()
    results = build(b)
    return GridProgram(b.finish(results if isinstance(results, list) else [results]))


def _channels_last(b, node, inputs):
    if not isinstance(node.op, Conv) or node.op.channels_last:
        return None
    (x, weight), space = inputs, range(2, node.output.rank)
    forward, conv = Transpose((0, *space, 1)), replace(node.op, channels_last=True)
    y = b.emit(conv, b.emit(forward, x), b.emit(Transpose((*space, 1, 0)), weight))
    return b.emit(forward.inverse, y)


def _poisoned(shape, dtype):
    """Aligned to 16 bytes, and within as many of an unreadable page."""
    count = int(np.prod(shape)) * dtype.bytes
    return (
        fenced(np.full(count + -count % 16, 0xFF, np.uint8))[:count]
        .view(dtype.numpy)
        .reshape(shape)
    )


def _aligned(array):
    copy = _poisoned(array.shape, DType.of(array.dtype))
    copy[...] = array
    return copy
