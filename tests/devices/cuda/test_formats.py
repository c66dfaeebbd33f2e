"""Format selection changes no result, whatever views lead to a product."""

import random

import numpy as np
import pytest

from plait.devices.cuda.device import CudaDevice
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops.contractions import MatMul
from plait.ops.interpreter import interpret
from plait.ops.libraries import LibraryMatMul
from plait.ops.views import Broadcast, Reshape, Slice, Transpose
from support.graphs import Sketch, in_formats, small_integers
from support.kernels import M, N


def viewed(b, shape, choose, depth):
    """A value of `shape` that is up to `depth` views of an input."""
    if depth == 0:
        return b.input(*shape)
    axis = choose.randrange(len(shape))

    def with_length(*lengths):
        return (*shape[:axis], *lengths, *shape[axis + 1 :])

    match choose.randrange(5):
        case 0 | 1:
            op = Transpose(tuple(choose.sample(range(len(shape)), len(shape))))
            source = tuple(shape[n] for n in op.inverse.permutation)
        case 2:
            op, source = Broadcast(shape), with_length(1)
        case 3:
            step, others = choose.choice([1, 1, 2, -1]), [0] * (len(shape) - 1)
            starts = (*others[:axis], shape[axis] if step < 0 else 1, *others[axis:])
            steps = tuple(step if n == axis else 1 for n in range(len(shape)))
            op, source = Slice(starts, shape, steps), with_length(2 * shape[axis] + 1)
        case _:
            merged = (*shape[:axis], product(shape[axis : axis + 2]), *shape[axis + 2 :])
            op, source = Reshape(shape), with_length(2, 2) if shape[axis] == 4 else merged
    return b.emit(op, viewed(b, source, choose, depth - 1))


@pytest.mark.parametrize("seed", range(4))
def test_random_views_are_read_as_the_interpreter_reads_them(seed):
    choose = random.Random(seed)
    for _ in range(100):
        b = Sketch()
        b.input(M, N)  # which binds them
        *batch, rows, depth, columns = choose.choices([1, 2, 3, 4, M, N], k=choose.randint(3, 5))
        shapes = (*batch, rows, depth), (*choose.choice([batch, []]), depth, columns)
        operands = [viewed(b, shape, choose, choose.randint(0, 3)) for shape in shapes]
        graph = b.finish([b.emit(MatMul(), *operands)])
        formatted = in_formats(graph, CudaDevice(80))
        assert sum(isinstance(node.op, LibraryMatMul) for node in formatted.nodes) == 1
        for m, n in [(2, 3), (1, 5), (3, 0)]:
            inputs = small_integers(graph, {"m": m, "n": n})
            np.testing.assert_array_equal(interpret(formatted, inputs), interpret(graph, inputs))


@pytest.mark.parametrize(("arch", "kind"), [(75, MatMul), (80, LibraryMatMul)])
def test_bfloat16_goes_to_cublas_only_on_a_gpu_that_has_it(arch, kind):
    b = Sketch()
    x = b.input(4, 4, dtype=DType.BFLOAT16)
    graph = in_formats(b.finish([b.emit(MatMul(), x, x)]), CudaDevice(arch))
    assert isinstance(graph.nodes[0].op, kind)
