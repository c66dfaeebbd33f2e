"""Sorting, searching, scans and scatters, against NumPy."""

import numpy as np
import pytest

from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.loader import load
from plait.ir.assumptions import Assumptions
from plait.ir.graph import Module
from plait.ir.types import DType, TensorType
from plait.ops import elementwise as ew
from plait.ops.composites import ordering, random, scattering
from plait.ops.composites.reductions import scan
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.interpreter import interpret
from plait.options import Options
from support.kernels import bits, fenced
from support.routines import HOSTS

LENGTHS = [0, 1, 2, 7, 16, 17, 33, 64, 100, 1000, 5003]
RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def same_draws(monkeypatch):
    """A test's data must not depend on which tests its process ran before."""
    monkeypatch.setitem(globals(), "RANDOM", np.random.default_rng(0))


def compiled(function, *types, host="native"):
    """A size is a number or a name. The result also checks the kernels against the interpreter."""
    assumptions = Assumptions()
    names = {size for _, shape in types for size in shape if isinstance(size, str)}
    sizes = {name: assumptions.new_size(name, None) for name in sorted(names)}
    assumptions.restart()
    while True:
        composer = TracingBuilder(assumptions)
        shapes = [tuple(assumptions.current(sizes.get(n, n)) for n in shape) for _, shape in types]
        inputs = [
            Tracer(composer, composer.parameter("x", TensorType(DType(dtype), shape)))
            for (dtype, _), shape in zip(types, shapes, strict=True)
        ]
        graph = composer.finish([x.value for x in function(*inputs)])
        if not assumptions.restart():
            break
    module = Module({"main": graph}, assumptions.guards)
    executable = load(compile_module(module, CpuDevice(HOSTS[host]), Options()))

    def run(*arrays, is_repeatable=True):
        results = executable.run(list(map(fenced, arrays)))
        for got, wanted in zip(results, interpret(module, arrays), strict=True):
            if is_repeatable:
                np.testing.assert_array_equal(got, wanted, strict=True)
        return results

    return run


def awkward(dtype, shape):
    """Many ties, and the ends of the dtype's range."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return RANDOM.random(shape) < 0.5
    if dtype.kind == "f":
        special = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0], dtype)
    else:
        special = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    plain = RANDOM.integers(-300, 300, shape).astype(dtype)
    return np.where(RANDOM.random(shape) < 0.2, RANDOM.choice(special, shape), plain)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint32", "int64", "uint64", "float16", "float32", "float64"]
)
def test_sorting_is_stable_and_puts_nan_last(dtype):
    run = compiled(lambda x: [ordering.sort(x, 1), ordering.argsort(x, 1)], (dtype, (3, "n")))
    for length in LENGTHS:
        ordered, positions = run(x := awkward(dtype, (3, length)))
        np.testing.assert_array_equal(ordered, np.sort(x), strict=True)
        np.testing.assert_array_equal(positions, np.argsort(x, kind="stable"), strict=True)


@pytest.mark.parametrize("host", HOSTS)
def test_sorting_long_rows_of_any_pattern(host):
    def function(x):
        return [ordering.sort(x.cast(DType.INT32), 1), ordering.argsort(x, 1)]

    run, n = compiled(function, ("int64", ("m", "n")), host=host), np.arange(20_011)
    wide = RANDOM.integers(-(2**63), 2**63, len(n))
    close = RANDOM.choice(wide[:900], len(n)) ^ RANDOM.integers(4, size=len(n))  # in the last bits
    rows = [n, -n, 0 * n, n % 2, n % 625, abs(n - 9000), wide, close, close >> 40 << 55 | n % 7]
    for length in (0, 1, 65, 129, len(n)):
        ordered, positions = run(x := np.array(rows)[:, :length].copy())
        np.testing.assert_array_equal(ordered, np.sort(x.astype("int32")))
        np.testing.assert_array_equal(positions, np.argsort(x, kind="stable"))


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("length", [1, 2, 3, 40])
def test_sorting_a_short_leading_axis(host, length):
    def function(x):
        return [ordering.sort(x.cast(DType.FLOAT32), 0), ordering.argsort(x, 0)]

    x = awkward("float64", (length, 9))
    ordered, positions = compiled(function, ("float64", x.shape), host=host)(x)
    np.testing.assert_array_equal(ordered, np.sort(x, 0))
    np.testing.assert_array_equal(positions, np.argsort(x, 0, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_top_k_takes_the_earliest_of_equal_elements(dtype):
    def function(x, like):
        return ordering.top_k(x, 1, like.shape[0])

    run = compiled(function, (dtype, (2, "n")), ("bool", ("k",)))
    for length, count in [(1, 1), (9, 0), (9, 9), (300, 1), (5003, 5), (5003, 700)]:
        for x in (awkward(dtype, (2, length)), np.arange(2 * length, dtype=dtype).reshape(2, -1)):
            values, positions = run(x, np.zeros(count, bool))
            backward = np.argsort(x[:, ::-1], kind="stable")
            np.testing.assert_array_equal(positions, (length - 1 - backward)[:, ::-1][:, :count])
            np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64"])
def test_searching_from_either_side(dtype):
    def function(x, values):
        return [ordering.search_sorted(x, values, right) for right in (False, True)]

    run = compiled(function, (dtype, ("n",)), (dtype, (3, "m")))
    for length in LENGTHS:
        x, values = np.sort(awkward(dtype, length)), awkward(dtype, (3, 23))
        assert bits(run(x, values)) == bits(
            [np.searchsorted(x, values, s) for s in ("left", "right")]
        )


@pytest.mark.parametrize(("dtype", "combiner"), [("float32", ew.ADD), ("int8", ew.MAXIMUM)])
def test_a_scan_has_the_bits_of_numpy(dtype, combiner):
    run = compiled(lambda x: [scan(combiner, x, a) for a in range(3)], (dtype, ("a", "b", "c")))
    for shape in [(0, 3, 2), (1, 1, 1), (3, 67, 5), (2, 9, 300), (1, 1, 200_000)]:
        x = (RANDOM.normal(size=shape) * 30).astype(dtype)
        assert bits(run(x)) == bits([combiner.reference.accumulate(x, a, dtype) for a in range(3)])


@pytest.mark.parametrize("combiner", [None, ew.ADD])
def test_a_scatter_goes_in_order_and_leaves_its_input(combiner):
    def function(x, indices, updates):
        return [scattering.scatter_rows(x, indices, updates, combiner)]

    run = compiled(function, ("float32", ("n", "w")), ("int32", ("k",)), ("float32", ("k", "w")))
    for count, width in [(0, 3), (40, 0), (40, 1), (40, 67), (90, 700)]:
        x, updates = (RANDOM.normal(size=(n, width)).astype("float32") for n in (7, count))
        indices, expected = RANDOM.integers(-7, 7, count, "int32"), x.copy()
        for i, row in zip(indices, updates, strict=True):
            expected[i] = expected[i] + row if combiner else row
        assert bits(run(x, indices, updates)) == bits([expected])
    with pytest.raises(IndexError, match="index 7 is out of range"):
        run(x, np.array([0, 7], "int32"), updates[:2])


def test_each_key_gives_new_numbers_of_the_right_distribution():
    def function(x):
        keys = [random.fresh_key(x.composer) for _ in range(3)]
        draws = (random.uniform, random.normal, random.normal)
        return [draw(key, x.shape, x.dtype) for draw, key in zip(draws, keys, strict=True)]

    run, like = compiled(function, ("float32", ("n",))), np.zeros(100_000, "float32")
    draws = [*run(like, is_repeatable=False), *run(like, is_repeatable=False)]
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(6), atol=0.03)
    assert draws[0].min() >= 0 and draws[0].max() < 1
    np.testing.assert_allclose(np.quantile(draws[0], [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.02)
    np.testing.assert_allclose(np.quantile(draws[1], [0.0228, 0.5, 0.8413]), [-2, 0, 1], atol=0.07)
