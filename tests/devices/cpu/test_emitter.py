"""Routines of the loop IR, emitted, built and run."""

import ctypes
import math
import mmap
import re

import numpy as np
import pytest

from plait.devices.cpu.emitter import emit
from plait.devices.cpu.host import detect_host
from plait.devices.cpu.toolchain import LlvmToolchain
from plait.ir.types import DType
from plait.kernels.loops.builder import RoutineBuilder, immediate
from plait.kernels.loops.code import INDEX, Code, Type
from plait.ops import elementwise as ops
from support.foreign_hosts import HASWELL, NEOVERSE, SKYLAKE
from support.routines import HOSTS, KernelFailed, KernelSketch, sketch_elementwise

on_every_host = pytest.mark.parametrize("host", HOSTS.values(), ids=HOSTS)


def assembly(sketch):
    return LlvmToolchain(sketch.host).assembly(emit(sketch.finish(), sketch.host))


def lane_numbers(lanes):
    return immediate(range(lanes), Type(DType.INT64, lanes))


def before_guard_page(values):
    """A copy of `values` that ends where readable memory does."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[:] = values
    return copy


def sketch_tile(host, rows, lanes):
    """`c = a @ b`, for `a` stored by columns."""
    sketch = KernelSketch(["float32"] * 3, scalars=1, host=host)
    builder, (a, b, c) = sketch.builder, sketch.buffers
    sums = [builder.variable(immediate(0, Type(DType.FLOAT32, lanes))) for _ in range(rows)]
    with builder.loop(0, sketch.scalars[0]) as k:
        right = builder.load(builder.offset(b, builder.multiply(k, lanes)), lanes)
        column = builder.offset(a, builder.multiply(k, rows))
        for row, total in enumerate(sums):
            left = builder.load(builder.offset(column, row))
            builder.set(total, builder.multiply_add(left, right, builder.get(total)))
    for row, total in enumerate(sums):
        builder.store(builder.offset(c, row * lanes), builder.get(total))
    return sketch


@on_every_host
@pytest.mark.parametrize("depth", [0, 1, 37])
def test_variables_carry_values_around_a_loop(host, depth):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, (depth, n)).astype(np.float32) for n in (3, 24))
    c = np.full((3, 24), np.nan, np.float32)
    sketch_tile(host, 3, 24).load()([a, b, c], [depth])
    np.testing.assert_array_equal(c, a.T @ b)


@pytest.mark.parametrize(
    ("host", "rows", "lanes", "instruction", "stack"),
    [
        (SKYLAKE, 6, 64, r"vfmadd\d+ps.*zmm", "%rsp"),
        (HASWELL, 6, 16, r"vfmadd\d+ps.*ymm", "%rsp"),
        (NEOVERSE, 6, 16, r"fmla\s+v", r"q\d+, \[sp"),
    ],
)
def test_a_register_tile_uses_whole_registers_and_spills_none(
    host, rows, lanes, instruction, stack
):
    text = assembly(sketch_tile(host, rows, lanes))
    assert len(re.findall(instruction, text)) == rows * lanes // host.machine.lanes(DType.FLOAT32)
    assert not re.search(stack, text)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "float32", "float64"])
def test_a_masked_load_is_not_folded_into_an_instruction_that_could_lose_the_mask(dtype):
    sketch = KernelSketch([dtype, dtype, "bool"], host=SKYLAKE)
    builder, (source, target, flags) = sketch.builder, sketch.buffers
    for lanes in (3, *(bytes // np.dtype(dtype).itemsize for bytes in (16, 64, 128))):
        mask, old = builder.load(flags, lanes), builder.load(target, lanes)
        total = builder.add(old, builder.load(source, lanes, mask))
        builder.store(target, builder.multiply(builder.select(mask, total, old), old))
        source = builder.offset(source, 2048 // np.dtype(dtype).itemsize)
    reads = re.findall(r"\t(\w+)\t(?:2048|4096|6144|6208)\(%\w+\).*?(\{z\})?\n", assembly(sketch))
    assert len(reads) == 4
    assert all(name.startswith("vmov") and zeroing for name, zeroing in reads)


def test_relu_is_one_instruction():
    inputs = [np.zeros(1, np.float32), np.float32(0)]
    text = assembly(sketch_elementwise(ops.MAXIMUM, inputs, "float32", 16, SKYLAKE))
    assert text.count("vmaxps") == 1
    assert "vcmp" not in text


@on_every_host
def test_a_multiply_and_an_add_round_twice(host):
    sketch = KernelSketch(["float32"], host=host)
    builder, (buffer,) = sketch.builder, sketch.buffers
    x = builder.load(buffer, 16)
    builder.store(buffer, builder.add(builder.multiply(x, x), -1))
    values = 1 + np.arange(1, 17, dtype=np.float32) * 2**-13
    expected = values * values - 1
    sketch.load()([values])
    np.testing.assert_array_equal(values, expected)


@on_every_host
@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64"])
@pytest.mark.parametrize("lanes", [1, 3, 16])
@pytest.mark.parametrize("indexed", [False, True])
def test_masked_lanes_touch_no_memory_and_read_zero(host, dtype, lanes, indexed):
    sketch = KernelSketch([dtype] * 3, host=host)
    builder, (source, target, whole) = sketch.builder, sketch.buffers
    with builder.loop(0, 48, lanes) as first:
        places = builder.add(first, lane_numbers(lanes))
        mask = builder.less(places, sketch.end)
        if indexed:
            x = builder.gather(source, places, mask)
            builder.scatter(target, places, x, mask)
        else:
            x = builder.load(builder.offset(source, first), lanes, mask)
            builder.store(builder.offset(target, first), x, mask)
        builder.prefetch(builder.offset(source, builder.add(first, 64)), 2)
        builder.store(builder.offset(whole, first), x)
    values = (np.arange(19) % 5).astype(dtype)
    arrays = [before_guard_page(values), before_guard_page(np.ones(19, dtype)), np.ones(48, dtype)]
    sketch.load()(arrays, end=19)
    np.testing.assert_array_equal(arrays[1], values)
    np.testing.assert_array_equal(arrays[2], np.pad(values, (0, 29)))


@on_every_host
def test_gather_and_scatter_follow_their_offsets(host):
    sketch = KernelSketch(["float32", "int64", "float32"], host=host)
    builder, (source, order, target) = sketch.builder, sketch.buffers
    places = builder.load(order, 24)
    builder.scatter(target, builder.subtract(23, places), builder.gather(source, places))
    values, result = np.arange(24, dtype=np.float32), np.zeros(24, np.float32)
    sketch.load()([values, np.random.default_rng(0).permutation(24), result])
    np.testing.assert_array_equal(result, values[::-1])


def test_any_nonzero_byte_is_true_and_is_stored_as_one():
    sketch = KernelSketch(["bool"])
    sketch.builder.store(*sketch.buffers, sketch.builder.load(*sketch.buffers, 4))
    flags = np.array([0, 1, 2, 255], np.uint8)
    sketch.load()([flags])
    assert flags.tolist() == [0, 1, 1, 1]


@on_every_host
def test_lanes_can_be_rearranged(host):
    sketch = KernelSketch(["int32"], host=host)
    builder, (buffer,) = sketch.builder, sketch.buffers
    a, b = builder.load(buffer, 3), builder.load(builder.offset(buffer, 3), 3)
    mixed = builder.shuffle(a, b, [5, 0, 0, 3, 2, 4])
    builder.store(buffer, builder.insert(mixed, builder.extract(a, 1), 2))
    values = np.arange(10, 16, dtype=np.int32)
    sketch.load()([values])
    assert values.tolist() == [15, 10, 11, 13, 12, 14]


def test_a_failure_returns_its_status_and_numbers_at_once():
    sketch = KernelSketch(["int64"], scalars=1)
    builder = sketch.builder
    with builder.loop(sketch.begin, sketch.end, 4) as first:
        cell = builder.offset(*sketch.buffers, first)
        x = builder.load(cell, 4)
        with builder.when(builder.any(builder.less(x, 0)), rarely=True):
            builder.fail(3, first, *sketch.scalars)
        with builder.otherwise():
            builder.store(cell, builder.add(x, 1))
    values = np.array([0, 0, 0, 0, 5, 5, -1, 5, 0, 0, 0, 0])
    with pytest.raises(KernelFailed) as failure:
        sketch.load()([values], [77], end=12)
    assert failure.value.args == (3, 4, 77)
    assert values.tolist() == [1, 1, 1, 1, 5, 5, -1, 5, 0, 0, 0, 0]


def test_a_routine_calls_another_object_and_libm_through_scratch():
    inner = RoutineBuilder(detect_host().machine)
    doubles = Type(DType.FLOAT64, pointer=True)
    source, target, shift = (inner.parameter(type) for type in (doubles, doubles, INDEX))
    legs = inner.load(source, 5), inner.convert(shift, DType.FLOAT64)
    inner.store(target, inner.libm("hypot", *legs))
    callee = inner.finish("hypot", [source, target, shift])

    sketch = KernelSketch(["float64"])
    builder, (buffer,) = sketch.builder, sketch.buffers
    scratch = builder.bitcast(builder.add(builder.bitcast(sketch.scratch, INDEX), 8), doubles)
    builder.call(callee, buffer, scratch, 3)
    builder.call(callee, scratch, buffer, 12)
    values = np.arange(5.0)
    sketch.load()([values], scratch=48)
    np.testing.assert_allclose(values, [math.hypot(x, 3, 12) for x in range(5)], 1e-15)


@pytest.mark.skipif(not detect_host().machine.has_scale, reason="needs AVX-512")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("lanes", [1, 6, 16, 40])
def test_scale_is_ldexp_at_any_width(dtype, lanes):
    sketch = KernelSketch([dtype] * 2)
    builder = sketch.builder
    operands = [builder.load(buffer, lanes) for buffer in sketch.buffers]
    builder.store(sketch.buffers[0], builder.apply(Code.SCALE, *operands))
    values, exponents = np.linspace(1, 2, lanes, dtype=dtype), np.arange(lanes) * 7 - 148
    expected = np.ldexp(values, exponents)
    sketch.load()([values, exponents.astype(dtype)])
    np.testing.assert_array_equal(values, expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_arm_code_calls_no_compiler_helper(dtype):
    for op in (ops.Cast(DType.FLOAT16), ops.POWER, ops.ERF, ops.ROUND):
        inputs = [np.zeros(1, dtype)] * getattr(op, "arity", 1)
        result = op.evaluate(inputs, int).dtype
        assert not re.search(
            r"\bbl\b", assembly(sketch_elementwise(op, inputs, result, 8, NEOVERSE))
        )
