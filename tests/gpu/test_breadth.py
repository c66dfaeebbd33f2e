"""The CPU's broad tests again, on a real GPU. The simulated one takes only the first of each."""

import warnings

import numpy as np
import pytest

import plait
from plait.ir.types import DType
from plait.ops import elementwise as ops
from plait.ops.interpreter import interpret
from support.gpu_kernels import loaded_on_gpu
from support.graphs import Sketch, small_integers
from support.jitting import check
from support.primitives import PRIMITIVES, WITH_ARITHMETIC, assert_matches, edge_values, reference
from support.programs import PROGRAMS
from support.random_graphs import CALLS, random_graph


def each(name, values):
    on_gpu = [pytest.param("real_gpu", x, marks=pytest.mark.gpu, id=str(x)) for x in values]
    first = pytest.param("simulated_gpu", values[0], id="simulated")
    return pytest.mark.parametrize(("gpu", name), [first, *on_gpu], indirect=["gpu"])


@pytest.fixture
def gpu(request):
    request.getfixturevalue(request.param)


@each("seed", range(150))
def test_a_random_graph_agrees_with_the_interpreter(gpu, seed):
    run = loaded_on_gpu(graph := random_graph(seed))
    for number, sizes in enumerate(CALLS):
        inputs = small_integers(graph, sizes, number)
        for actual, expected in zip(run(inputs), interpret(graph, inputs), strict=True):
            assert actual.dtype == expected.dtype
            wide = (x.astype(np.float64) for x in (actual, expected))
            np.testing.assert_allclose(*wide, 2e-4, 2e-4, strict=True)


def applied(primitives, inputs):
    b = Sketch()
    values = [b.input(*x.shape, dtype=DType.of(x.dtype)) for x in inputs]
    graph = b.finish([b.emit(op, *values[: getattr(op, "arity", 1)]) for op in primitives])
    return zip(primitives, loaded_on_gpu(graph)(inputs), strict=True)


@each("dtype", list(WITH_ARITHMETIC))
def test_every_primitive_matches_its_reference(gpu, dtype):
    inputs = [grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * 2)]
    for op, actual in applied([op for op in PRIMITIVES if dtype.kind in op.kinds], inputs):
        assert_matches(op, actual, reference(op, inputs[: op.arity]))


@each("dtype", list(WITH_ARITHMETIC))
def test_casts_match_numpy(gpu, dtype):
    values = edge_values(dtype)
    for cast, actual in applied(list(map(ops.Cast, WITH_ARITHMETIC)), [values]):
        defined = slice(None)
        if dtype.is_float and cast.dtype.is_integer:
            info, wide = np.iinfo(cast.dtype.numpy), values.astype(np.float64)
            defined = (wide > info.min - 1) & (wide < info.max)
        assert_matches(cast, actual[defined], reference(cast, [values[defined]]))


@each("name", list(PROGRAMS))
def test_a_program_agrees_with_numpy(gpu, name):
    function, _, uses_host = program = PROGRAMS[name]
    with warnings.catch_warnings(action="ignore", category=plait.FallbackWarning):
        check(function, *program.arguments(9), tolerance=1000, strict=not uses_host, device="cuda")
