import random

import numpy as np
import pytest

from plait.ir.assumptions import Assumptions
from plait.ir.graph import Module
from plait.ir.printer import format_graph
from plait.ir.types import DType, TensorType
from plait.ir.verifier import verify
from plait.ops import elementwise as ew
from plait.ops.composites import indexing, reductions, shaping, windows
from plait.ops.composites.tracer import Tracer, TracingBuilder, elementwise, where
from plait.ops.contractions import Conv
from plait.ops.interpreter import interpret
from plait.ops.sources import Constant, SizeValues
from plait.ops.views import Unpack
from plait.transforms.constants import MAX_ELEMENTS
from plait.transforms.simplify import simplify

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2, 0.5, -3, 1e-45, 3e38])


def build(function, *shape):
    """The graph of a function of one float32 tensor, in whose shape "n" is symbolic."""
    composer = TracingBuilder(Assumptions())
    n = composer.assumptions.new_size("n")
    type = TensorType(DType.FLOAT32, tuple(n if size == "n" else size for size in shape))
    results = function(Tracer(composer, composer.parameter("x", type)))
    return composer.finish([t.value for t in (results if isinstance(results, list) else [results])])


def ops_of(graph):
    return [getattr(node.op, "name", type(node.op).__name__) for node in graph.nodes]


def assert_same_bits(graph, simplified, x):
    for got, wanted in zip(interpret(simplified, [x]), interpret(graph, [x]), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


SCALAR = ["Constant", "Reshape", "Broadcast"]
REWRITES = {
    "common subexpressions": (lambda x: abs(x) - abs(x), ["abs", "subtract"]),
    "reshapes": (lambda x: x.reshape([6, x.shape[0]]).reshape(x.shape), []),
    "transposes": (lambda x: x.transpose([1, 0]).transpose([1, 0]), []),
    "moving an axis of one": (lambda x: x.along(0, 3).transpose([2, 0, 1]), ["Reshape"]),
    "slices": (lambda x: shaping.flip(shaping.flip(x, 0), 0), []),
    "one known index": (
        lambda x: indexing.take(x, x.composer.constant(-2), 1),
        ["Slice", "Reshape"],
    ),
    "neutral operands": (lambda x: (1 * x / 1 - 0.0 + -0.0) ** 1, []),
    "adding zero": (lambda x: x + 0.0, [*SCALAR, "add"]),
    "multiplying by zero": (lambda x: x * 0, [*SCALAR, "multiply"]),
    "a square": (lambda x: x**2, ["multiply"]),
    "a power of two": (lambda x: x / 8, [*SCALAR, "multiply"]),
    "another divisor": (lambda x: x / 3, [*SCALAR, "divide"]),
    "a tiny power of two": (lambda x: x / 2.0**-140, [*SCALAR, "divide"]),
    "a cast and back": (lambda x: x.cast(DType.FLOAT64).cast(DType.FLOAT32), []),
    "a lossy cast and back": (lambda x: x.cast(DType.FLOAT16).cast(DType.FLOAT32), ["Cast"] * 2),
    "broadcast constants": (
        lambda x: x - (x.like(2).broadcast(x.shape) + 1),
        [*SCALAR, "subtract"],
    ),
    "a uniform constant": (lambda x: x - x.like(np.full(6, 7)), [*SCALAR, "subtract"]),
    "work on a broadcast": (
        lambda x: abs(x.broadcast((5, *x.shape)).transpose([1, 0, 2])),
        ["Reshape", "abs", "Broadcast"],
    ),
}


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_keeps_every_bit(name):
    function, wanted = REWRITES[name]
    graph = build(function, "n", 6)
    simplified = simplify(graph)
    assert ops_of(simplified) == wanted
    assert_same_bits(graph, simplified, SPECIAL.reshape(2, 6))


def test_a_view_of_a_large_constant_shares_its_memory():
    weight = np.arange(4 * MAX_ELEMENTS, dtype=np.float32).reshape(4, -1)

    def views(x):
        w = x.composer.constant(weight)
        return shaping.narrow(w.reshape([8, MAX_ELEMENTS // 2]).transpose([1, 0]), 1, 1, 3, 2)

    (node,) = simplify(build(views)).nodes
    assert np.shares_memory(node.op.array, weight)
    np.testing.assert_array_equal(node.op.array, weight.reshape(8, -1).T[:, 1:6:2])


def test_folding_does_not_make_large_constants():
    def outer_product(x):
        row = x.composer.constant(np.arange(1000))
        return row * row.along(0, 2)

    graph = simplify(build(outer_product))
    assert max(node.op.array.size for node in graph.nodes if isinstance(node.op, Constant)) == 1000


def test_the_weight_of_a_transposed_convolution_is_folded():
    def upsampled(x):
        weight = x.composer.constant(np.arange(128 * 64 * 9, dtype="f4").reshape(128, 64, 3, 3))
        return windows.convolve_transposed(x, weight, [windows.Sliding(3, 2)] * 2, 1)

    graph = simplify(build(upsampled, 1, 128, 4, 4))
    weights = [node.inputs[1].op for node in graph.nodes if isinstance(node.op, Conv)]
    assert weights and all(isinstance(op, Constant) for op in weights)


def test_an_index_out_of_range_is_left_for_run_time():
    def lookup(x):
        return indexing.take(x.composer.constant(np.arange(5)), x.composer.constant(5), 0)

    graph = simplify(build(lookup))
    with pytest.raises(IndexError):
        interpret(graph, [np.float32(0)])


def test_arithmetic_on_sizes_folds_into_one_source():
    def area(x):
        shape = x.composer.sizes(x.shape, (2,))
        return reductions.reduce(ew.MULTIPLY, shape + 1, [0])

    graph = simplify(build(area, "n", 6))
    assert [node.op for node in graph.nodes] == [
        SizeValues((7 * graph.parameters[0].shape[0] + 7,), (1,))
    ]


def test_a_packed_weight_stays_packed():
    op = Unpack((3, 4), 1, 4)
    graph = build(lambda x: x.composer.constant(np.ones(op.packed_shape)).apply(op))
    assert ops_of(simplify(graph)) == ["Constant", "Unpack"]


def test_a_long_chain_does_not_exhaust_the_stack():
    def chain(x):
        for _ in range(3000):
            x = -x.transpose([1, 0])
        return x

    assert ops_of(simplify(build(chain, 1, "n"))).count("negative") == 3000


def random_step(rng, x):
    """One op on `x`, with a bias toward those that the rules are about."""
    composer, axis = x.composer, rng.randrange(x.rank)
    size = x.shape[axis]
    static = [n if isinstance(n, int) and rng.random() < 0.5 else 1 for n in x.shape]
    values = np.array(rng.choices(SPECIAL[: rng.choice([5, 12])], k=int(np.prod(static))))
    constant = composer.constant(values.reshape(static), DType.FLOAT32)
    binary = rng.choice([ew.ADD, ew.SUBTRACT, ew.MULTIPLY, ew.DIVIDE])
    steps = [
        lambda: elementwise(binary, x, constant),
        lambda: elementwise(binary, rng.choice(SPECIAL), x),
        lambda: constant.broadcast(x.shape),
        lambda: where(constant < 1, x, -x),
        lambda: x.transpose(rng.sample(range(x.rank), x.rank)),
        lambda: shaping.unsqueeze(x, [axis]),
        lambda: x.broadcast([rng.choice([0, 2, 2, 3]) if n == 1 else n for n in x.shape]),
        lambda: x.reshape(shaping.replaced(x.shape[1:], 0, x.shape[0] * x.shape[1])),
        lambda: shaping.narrow(x, axis, size // 2, size - size // 2),
        lambda: shaping.flip(x, axis),
        lambda: shaping.concatenate([x, shaping.narrow(x, axis, 0, rng.choice([0, size]))], axis),
        lambda: shaping.pad(x, [(0, rng.choice([0, 0, 1])) for _ in x.shape], -0.0),
        lambda: reductions.reduce(ew.ADD, x, [axis]) if size == 1 else abs(x),
        lambda: x * composer.sizes([size, 2], (2,)).cast(x.dtype).along(0, x.rank + 1),
    ]
    y = rng.choice(steps)()
    return y if 2 <= y.rank <= 5 else x


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_keep_their_values_and_simplify_once(seed):
    rng = random.Random(seed)

    def program(x):
        terms = [x]
        for _ in range(14):
            terms.append(random_step(rng, rng.choice(terms[-3:])))
        return terms[-4:]

    graph = build(program, *rng.choice([("n", 1, 3), (2, 1, 3)]))
    simplified = simplify(graph)
    verify(Module({"main": simplified}))
    assert format_graph(simplify(simplified)) == format_graph(simplified)
    assert_same_bits(graph, simplified, np.array(rng.sample(list(SPECIAL), 6)).reshape(2, 1, 3))
