"""Transposes move toward the results and cancel, and no result changes."""

import itertools

import numpy as np
import pytest

from plait.devices.cpu.device import CpuDevice
from plait.ir.graph import Module
from plait.ir.sizes import symbol
from plait.ir.types import DType
from plait.ir.verifier import verify
from plait.ops.assembling import Concat, Gather, GatherElements, Pad
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import ADD, MAXIMUM, NEGATIVE
from plait.ops.interpreter import interpret
from plait.ops.reductions import Reduce
from plait.ops.views import Reshape, Slice, Transpose, Window
from plait.transforms.simplify import simplify
from plait.transforms.sink_transposes import sink_transposes
from support.graphs import Sketch, in_formats, small_integers
from support.random_graphs import CALLS, random_graph

N = symbol("n", 0, 100)
CHANNELS_FIRST = Transpose((0, 3, 1, 2))


def assert_same_results(graph, changed, sizes):
    verify(Module({"main": changed}))
    inputs = small_integers(graph, sizes)
    for actual, expected in zip(interpret(changed, inputs), interpret(graph, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-5, strict=True)


def transposes(graph):
    return sum(isinstance(node.op, Transpose) for node in graph.nodes)


def transposes_after_sinking(graph):
    sunk = sink_transposes(graph)
    assert_same_results(graph, sunk, {"n": 2})
    return transposes(simplify(sunk))


def pooled(b, x):
    windows = b.emit(Window((2, 3), (2, 3), (2, 1), (1, 2)), x)
    y = b.emit(Reduce(MAXIMUM, (4, 5)), windows)
    return b.emit(Reshape(y.shape[:4]), y)


STEPS = {
    "elementwise": lambda b, x: b.apply(MAXIMUM, b.apply(NEGATIVE, x), 0),
    "bias": lambda b, x: b.apply(ADD, x, np.arange(4).reshape(4, 1, 1)),
    "concat": lambda b, x: b.emit(Concat(1), x, b.apply(NEGATIVE, x)),
    "gather": lambda b, x: b.emit(Gather(1), x, b.input(3, dtype=DType.INT64)),
    "pad": lambda b, x: b.emit(Pad(((0, 0), (1, 0), (0, 2), (3, 1))), x, b.constant(7)),
    "slice": lambda b, x: b.emit(Slice((0, 1, 4, 0), (N, 2, 3, 2), (1, 1, -2, 3)), x),
    "softmax": lambda b, x: b.softmax(x, 1),
    "pooling": pooled,
    "regrouping": lambda b, x: b.emit(Reshape((N, 4, 10, 3)), x),
}


@pytest.mark.parametrize("name", STEPS)
def test_transposes_around_an_op_cancel(name):
    b = Sketch()
    y = STEPS[name](b, b.emit(CHANNELS_FIRST, b.input(N, 5, 6, 4)))
    assert transposes_after_sinking(b.finish([b.emit(CHANNELS_FIRST.inverse, y)])) == 0


BARRIERS = {
    "a result": lambda b, x: x,
    "a product": lambda b, x: b.emit(MatMul(), x, b.input(6, 2)),
    "a merge of distant axes": lambda b, x: b.emit(Reshape((N, 20, 6)), x),
    "a plain operand": lambda b, x: b.apply(ADD, x, b.input(*x.shape)),
    "a matrix of indices": lambda b, x: b.emit(Gather(1), x, b.input(2, 3, dtype=DType.INT64)),
    "elements": lambda b, x: b.emit(GatherElements(1), x, b.input(*x.shape, dtype=DType.INT64)),
}


@pytest.mark.parametrize("name", BARRIERS)
def test_a_transpose_stays_before_what_needs_the_plain_layout(name):
    b = Sketch()
    y = BARRIERS[name](b, b.emit(CHANNELS_FIRST, b.input(N, 5, 6, 4)))
    assert transposes_after_sinking(b.finish([y])) == 1


@pytest.mark.parametrize("shape", [(N, 2, 3, 1), (1, N, 1, 6), (2, 0, N, 3)], ids=str)
def test_any_reshape_after_any_transpose_keeps_the_order_of_elements(shape):
    for permutation in itertools.permutations(range(4)):
        b = Sketch()
        x = b.emit(Transpose(permutation), b.input(*shape))
        p, q, r, s = x.shape
        targets = [(p * q, r, s), (p, q * r, s), (p, q, r * s), (1, p, 1, q * r * s), (s, r, q, p)]
        graph = b.finish([b.emit(Reshape(target), x) for target in targets])
        assert_same_results(graph, sink_transposes(graph), {"n": 5})


def test_a_residual_network_is_transposed_only_at_its_borders():
    b = Sketch()
    x = b.input(N, 8, 6, 6)
    for seed in range(3):
        weight = b.constant(np.random.default_rng(seed).integers(-1, 2, (8, 8, 3, 3)))
        y = b.emit(Conv((1, 1), (1, 1), ((1, 1), (1, 1))), x, weight)
        x = b.apply(MAXIMUM, b.apply(ADD, x, y), 0)
    graph = b.finish([pooled(b, x)])
    converted = in_formats(graph, CpuDevice())
    assert_same_results(graph, converted, {"n": 2})
    assert transposes(converted) == 2


def test_random_graphs_keep_their_results():
    for seed in range(200):
        graph = random_graph(seed)
        assert_same_results(graph, sink_transposes(graph), CALLS[0])
