"""Loops in super-kernels: counting, and checks that are decided ahead of the trips."""

import itertools
import re

import numpy as np
import pytest

import plait
from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.ir.compound import INTEGER
from plait.ir.sizes import symbol
from plait.ir.types import DType, TensorType
from plait.ops import elementwise as ew
from plait.ops.assembling import Concat
from plait.ops.effects import Read
from plait.ops.sources import Iota
from plait.ops.updates import DynamicSlice, DynamicUpdateSlice
from plait.ops.views import Slice
from plait.options import Options
from support.scripts import REAL, build, program

LARGEST = 2**63 - 1
REALS = TensorType(DType.FLOAT64, (symbol("n"),))


def caller(module, **options):
    executable = build(module, **options)
    return lambda *inputs: executable.run(list(map(np.asarray, inputs)))


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


@pytest.mark.parametrize(
    "test", [lambda a, b: a < b, lambda a, b: a <= b, lambda a, b: a > b, lambda a, b: a >= b]
)
def test_a_counter_makes_the_trips_that_python_would_even_if_it_wraps(test):
    def body(s, start, limit, step):
        def trip(s, i, trips):
            return [test(i := i + step, limit) & ((trips := trips + 1) < 50), i, trips]

        return s.loop(True, trip, start, 0)

    def expected(i, limit, step):
        trips = 1
        while test(i := wrapped(i + step), limit) and trips < 50:
            trips += 1
        return [i, trips]

    run = caller(program(body, INTEGER, INTEGER, INTEGER))
    ends = [0, 1, 7, -20, LARGEST, LARGEST - 5, -LARGEST - 1, 3 - LARGEST]
    for case in itertools.product(ends, ends, [0, 1, -1, 3, -3, 2**62, -LARGEST - 1]):
        assert list(map(int, run(*case))) == expected(*case), case


@pytest.mark.parametrize("step", [1, 3, -1, -7])
def test_a_loop_of_many_stretches_visits_each_index_once(step):
    module = program(
        lambda s, a, b: s.count(a, b, lambda s, i, h: [s.apply(ew.XOR, h * 3, i)], 0, step=step),
        INTEGER,
        INTEGER,
    )
    expected = 0
    for i in range(5, step * 100_001, step):
        expected = wrapped(expected * 3) ^ i
    assert caller(module)(5, step * 100_001) == [expected]


def test_checks_fail_in_the_trip_in_which_python_would():
    def body(s, x, scale, shift, stop):
        x = s.ref(x)

        def trip(s, i, total):
            return [total * 0.5 + s.read(x, i * scale + shift) + s.read(x, shift - i)]

        return s.count(0, stop, trip, 0.0)

    run = caller(program(body, REALS, INTEGER, INTEGER, INTEGER, has_effects=True))
    x = np.arange(200.0)
    scales = [0, 1, -1, 2, 2**62, -(2**63)]
    for scale, shift, stop in itertools.product(scales, [0, -1, 99, 199, -200], [3, 100, 101, 201]):
        total = 0.0
        for i in range(stop):
            indices = wrapped(i * scale + shift), shift - i
            if culprits := [index for index in indices if not -200 <= index < 200]:
                with pytest.raises(IndexError, match=f"index {culprits[0]} is outside"):
                    run(x, scale, shift, stop)
                break
            total = total * 0.5 + x[indices[0]] + x[indices[1]]
        else:
            assert run(x, scale, shift, stop) == [total]


def test_a_check_that_the_loop_never_reaches_does_not_fail():
    def body(s, x, wanted):
        x = s.ref(x)
        return s.loop(True, lambda s, i: [(s.read(x, i) < wanted) & ((i := i + 1) < 10**6), i], 0)

    run = caller(program(body, REALS, REAL, has_effects=True))
    assert run(np.arange(500.0), 499.0) == [500]
    with pytest.raises(IndexError, match="index 500"):
        run(np.arange(500.0), 500.0)


def test_a_trip_with_very_many_checks_still_stops_at_the_one_that_fails():
    def body(s, x, stop):
        x = s.ref(x)
        take = Read((), ())

        def trip(s, i, total):
            return [sum((s.effect(take, x, i + n)[0] for n in range(140)), total)]

        return s.count(0, stop, trip, 0.0)

    run = caller(program(body, REALS, INTEGER, has_effects=True))
    assert run(np.ones(150), 11) == [11 * 140]
    with pytest.raises(IndexError, match="element 150 is outside"):
        run(np.ones(150), 12)


def test_edit_distance_with_rows_that_swap():
    def body(s, a, b):
        a, b = s.ref(a), s.ref(b)

        def row(s, i, above, here):
            def cell(s, j):
                differ = s.apply(ew.NOT_EQUAL, s.read(a, i - 1), s.read(b, j - 1))
                kept = s.read(above, j - 1) + s.emit(ew.Cast(DType.INT64), differ)
                edited = s.apply(ew.MINIMUM, s.read(above, j), s.read(here, j - 1)) + 1
                s.write(here, j, s.apply(ew.MINIMUM, kept, edited))

            s.write(here, 0, i)
            s.count(1, b.length + 1, cell)
            return [here, above]

        rows = (s.ref(s.emit(Iota(b.length + 1))) for _ in range(2))
        return [s.read(s.count(1, a.length + 1, row, *rows)[0], -1)]

    texts = (TensorType(DType.UINT8, (symbol(name),)) for name in "mn")
    run = caller(program(body, *texts, has_effects=True))
    for a, b, distance in (("kitten", "sitting", 3), ("intention", "execution", 5), ("", "abc", 3)):
        assert run(*(np.frombuffer(text.encode(), np.uint8) for text in (a, b))) == [distance]


def test_small_tensors_stay_in_registers_and_round_as_numpy_does():
    def lorenz(x, y, z):
        return (y - x) * 10.0, x * (28.0 - z) - y, x * y - z * 2.5

    def trip(s, _, state):
        parts = (s.emit(Slice((k,), (1,), (1,)), state) for k in range(3))
        return [state + s.emit(Concat(0), *lorenz(*parts)) * 0.01]

    expected = start = np.array([1.0, 2.0, 3.0])
    run = caller(program(lambda s, y: s.count(0, 300, trip, y), TensorType.of(start)))
    for _ in range(300):
        expected = expected + np.array(lorenz(*expected)) * 0.01
    launches = plait.stats().kernel_launches
    np.testing.assert_array_equal(run(start)[0], expected)
    assert plait.stats().kernel_launches - launches == 1


def saxpy_on_refs(s, x, y):
    x, y = s.ref(x), s.ref(y)
    s.count(0, x.length, lambda s, i: s.write(y, i, s.read(x, i) * 2.5 + s.read(y, i)))
    return [s.contents(y)]


def saxpy_by_updates(s, x, y):
    def trip(s, i, y):
        old = [s.emit(DynamicSlice((), ()), tensor, i) for tensor in (x, y)]
        return [s.emit(DynamicUpdateSlice(()), y, old[0] * 2.5 + old[1], i)]

    return s.count(0, x.length, trip, y)


@pytest.mark.parametrize("body", [saxpy_on_refs, saxpy_by_updates])
def test_a_checked_scalar_loop_is_vectorised_and_leaves_its_inputs_alone(
    body, tmp_path, monkeypatch
):
    module = program(body, REALS, REALS.with_shape((symbol("m"),)), has_effects=True)
    x, y = np.arange(1001.0), np.ones(1001)
    np.testing.assert_array_equal(caller(module)(x, y)[0], x * 2.5 + 1)
    assert (y == 1).all()
    monkeypatch.setenv("PLAIT_DEBUG_DIR", str(tmp_path))
    compile_module(module, CpuDevice(), Options())
    (assembly,) = tmp_path.glob("*/kernels/super*.s")
    assert re.search(r"mulpd|fmul\s+v\d+\.2d", assembly.read_text())


def test_an_update_leaves_a_tensor_alone_that_an_earlier_trip_kept():
    def body(s, x):
        def trip(s, i, x, kept):
            (kept,) = s.choose(s.apply(ew.EQUAL, i, 3), lambda s: [kept], lambda s: [x])
            return [s.emit(DynamicUpdateSlice(()), x, 1.0, i), kept]

        return s.count(0, x.length, trip, x, x)

    x, kept = caller(program(body, REALS))(np.zeros(20))
    assert x.tolist() == [1] * 20
    assert kept.tolist() == [1] * 3 + [0] * 17


@pytest.mark.parametrize("length", [8, 5000])
def test_an_endless_loop_times_out_and_gives_its_memory_back(length):
    def body(s, x, trips):
        return s.count(0, trips, lambda s, _, x: [x * 0.5 + 1.0], x)

    x = np.zeros(length)
    run = caller(program(body, TensorType.of(x), INTEGER), timeout=0.2)
    live = plait.stats().live_bytes
    with pytest.raises(TimeoutError):
        run(x, LARGEST)
    assert plait.stats().live_bytes == live
    assert run(x, 2)[0].tolist() == [1.5] * length
