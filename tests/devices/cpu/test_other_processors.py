"""Code for processors that may not be at hand: its inner loops, and AArch64's results."""

import re

import numpy as np
import pytest

from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.ir.graph import Module
from plait.ir.types import DType
from plait.kernels.schedules.block_dots import dot_routine, dot_tile
from plait.kernels.schedules.microkernel import choose_tile, tile_routine
from plait.ops.contractions import Conv, MatMul
from plait.ops.elementwise import ERF, MULTIPLY, SIGN, SUBTRACT, TANH, Cast
from plait.ops.interpreter import interpret
from plait.ops.weights import Dequantise, Left, QuantizedMatMul
from plait.options import Options
from support import emulation
from support.foreign_hosts import ALDER_LAKE, CORTEX_A72, HASWELL, ICE_LAKE, NEOVERSE, SKYLAKE
from support.graphs import Sketch, small_integers
from support.random_graphs import CALLS, random_graph

SPILL = r"mm\d+, -?\d*\(%rsp\)|\tst[pr]\sq.*\[sp"
INSTRUCTIONS = [
    (HASWELL, DType.FLOAT32, r"vfmadd\d+ps.*ymm"),
    (HASWELL, DType.FLOAT64, r"vfmadd\d+pd.*ymm"),
    (HASWELL, DType.INT16, r"vpmaddwd.*ymm"),
    (HASWELL, DType.UINT8, r"vpmaddubsw.*ymm"),
    (ALDER_LAKE, DType.UINT8, r"vpdpbusd.*ymm"),
    (SKYLAKE, DType.FLOAT32, r"vfmadd\d+ps.*zmm"),
    (SKYLAKE, DType.UINT8, r"vpmaddubsw.*zmm"),
    (ICE_LAKE, DType.UINT8, r"vpdpbusd.*zmm"),
    (ICE_LAKE, DType.INT16, r"vpdpwssd.*zmm"),
    (NEOVERSE, DType.FLOAT32, r"fmla\sv\d+\.4s"),
    (NEOVERSE, DType.FLOAT64, r"fmla\sv\d+\.2d"),
    (NEOVERSE, DType.INT8, r"sdot\sv\d+\.4s"),
]


@pytest.mark.parametrize(
    ("host", "dtype", "instruction"), INSTRUCTIONS, ids=[f"{h.cpu}-{d}" for h, d, _ in INSTRUCTIONS]
)
def test_every_tile_uses_the_intended_instruction_and_does_not_spill(host, dtype, instruction):
    device, machine = CpuDevice(host), host.machine
    for tile in {choose_tile(machine, dtype, n, dtype.is_integer) for n in range(2, 130)}:
        fullest = tile_routine(machine, tile).callees[0]
        blocks = device.toolchain.assembly(device.emit(fullest)).split("\n.LBB")
        loop = max(blocks, key=lambda block: len(re.findall(instruction, block)))
        assert len(re.findall(instruction, loop)) >= tile.rows * tile.vectors, tile
        assert not re.search(SPILL, loop), tile


BYTES = [(host, instruction) for host, dtype, instruction in INSTRUCTIONS if dtype.bytes == 1]


@pytest.mark.parametrize(("host", "instruction"), BYTES, ids=[host.cpu for host, _ in BYTES])
@pytest.mark.parametrize("left", [Left.BYTES, Left.SHIFTED_BYTES])
def test_tiles_of_4_bit_weights_use_dot_products_and_do_not_spill(host, instruction, left):
    device, machine = CpuDevice(host), host.machine
    floats = choose_tile(machine, DType.FLOAT32, 1024, widens=False)
    op = QuantizedMatMul(1024, floats.width, 128, left)
    tile = dot_tile(machine, floats, op)
    fullest = dot_routine(machine, tile, op).callees[0]
    blocks = device.toolchain.assembly(device.emit(fullest)).split("\n.LBB")
    loops = [re.split(r"\t(?:j|b\.)\w+\t", x)[0] for x in blocks if re.search(instruction, x)]
    assert len(loops) == 2  # for the low half of each byte, and the high one
    for loop in loops:
        assert len(re.findall(instruction, loop)) >= tile.rows * tile.vectors
        assert not re.search(SPILL, loop)


def layers():
    b, random = Sketch(), np.random.default_rng(0)

    def weight(*shape, dtype=DType.FLOAT32):
        return b.constant(random.integers(-2, 3, shape), dtype)

    image = b.input(1, 32, 21, 19)
    same = Conv((1, 1), (1, 1), ((1, 1), (1, 1)))
    depthwise = Conv((2, 2), (1, 1), ((2, 2), (2, 2)), groups=32)
    scores = b.emit(MatMul(), b.input(2, 31, 8), b.input(2, 8, 31))
    centred = b.apply(SUBTRACT, b.emit(Cast(DType.INT32), b.input(9, 64, dtype=DType.UINT8)), 128)
    codes = b.constant(random.integers(0, 256, (150, 256)), DType.UINT8)
    int4 = b.emit(Dequantise(32, True), codes, weight(150, 16), weight(150, 16))
    codes = b.constant(random.integers(0, 256, (150, 512)), DType.UINT8)
    int8 = b.emit(Dequantise(32, True, 8), codes, weight(150, 16), weight(150, 16))
    bytes = b.apply(SUBTRACT, b.emit(Cast(DType.INT32), b.input(7, 512, dtype=DType.UINT8)), 3)
    lefts = (
        b.apply(MULTIPLY, b.emit(Cast(DType.FLOAT32), bytes), 0.5),
        b.emit(SIGN, b.input(7, 512)),
    )
    return b.finish(
        [
            b.emit(same, image, weight(48, 32, 3, 3)),
            b.emit(depthwise, image, weight(32, 1, 5, 5)),
            b.emit(MatMul(), b.softmax(scores, 2), b.input(2, 31, 8)),
            b.apply(TANH, b.apply(ERF, b.emit(MatMul(), b.input(13, 5), weight(5, 12)))),
            b.emit(MatMul(), centred, weight(64, 37, dtype=DType.INT32)),
            *(b.emit(MatMul(), left, w) for left in lefts for w in (int4, int8)),
            b.emit(MatMul(), b.input(2, 512), weight(512, 150)),  # stored as halves
        ]
    )


@pytest.mark.skipif(not emulation.IS_INSTALLED, reason="CONTRIBUTING.md lists the tools it needs")
@pytest.mark.parametrize(
    ("host", "seed"), [(CORTEX_A72, None), (NEOVERSE, None), *((NEOVERSE, n) for n in range(12))]
)
def test_aarch64_kernels_agree_with_the_interpreter(host, seed, tmp_path):
    graph = layers() if seed is None else random_graph(seed)
    inputs = small_integers(graph, CALLS[0])
    plan = compile_module(Module({"main": graph}), CpuDevice(host), Options())
    results = emulation.run_emulated(plan, host, inputs, tmp_path)
    for actual, expected in zip(results, interpret(graph, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, 2e-4, 1e-3, strict=True)
