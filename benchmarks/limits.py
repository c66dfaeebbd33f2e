"""What bounds a model's speed: its multiply-adds, and the reading of its products' operands."""

import ctypes
import math
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
import onnx
from llvmlite import ir

from benchmarks.process import Workload
from benchmarks.systems import System

# Enough independent sums to fill two FMA pipes of five stages, within 16 registers.
_CHAINS = 12
_TRIPS = 4_000_000
_SCANNED_BYTES = 384 << 20
_PRODUCTS = ("MatMul", "MatMulInteger", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU")


class FmaLoop:
    """Float32 multiply-adds on the widest vectors of this CPU, with no memory traffic."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        self.lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
        machine = llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), features.flatten()
        )
        module = llvm.parse_assembly(str(_fma_module(self.lanes)))
        module.verify()
        self._engine = llvm.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_int64)
        self._loop = signature(self._engine.get_function_address("loop"))

    def seconds_per_flop(self, threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:  # ctypes releases the GIL
            began = time.perf_counter()
            list(pool.map(self._loop, [_TRIPS] * threads))
            seconds = time.perf_counter() - began
        return seconds / (2 * self.lanes * _CHAINS * _TRIPS * threads)


class MemoryScan:
    """Reads far more than a cache holds."""

    def __init__(self) -> None:
        self._memory = np.ones(_SCANNED_BYTES // 4, np.float32)

    def seconds_per_byte(self, threads: int) -> float:
        with ThreadPoolExecutor(threads) as pool:  # NumPy releases the GIL
            began = time.perf_counter()
            list(pool.map(np.max, np.split(self._memory, threads)))
            return (time.perf_counter() - began) / _SCANNED_BYTES


class Work(NamedTuple):
    flops: int
    bytes: int


def _fma_module(lanes: int) -> ir.Module:
    index, vector = ir.IntType(64), ir.VectorType(ir.FloatType(), lanes)
    module = ir.Module()
    fma = ir.Function(module, ir.FunctionType(vector, [vector] * 3), f"llvm.fma.v{lanes}f32")
    function = ir.Function(module, ir.FunctionType(ir.FloatType(), [index]), "loop")
    entry, body, end = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(entry).branch(body)

    builder = ir.IRBuilder(body)
    trip = builder.phi(index)
    chains = [builder.phi(vector) for _ in range(_CHAINS)]
    factor = vector([0.7] * lanes)
    results = [builder.call(fma, [chain, factor, factor]) for chain in chains]
    for number, (chain, result) in enumerate(zip(chains, results, strict=True)):
        # Every lane starts from its own value, so that LLVM can merge or narrow nothing.
        chain.add_incoming(vector([float(number * lanes + lane) for lane in range(lanes)]), entry)
        chain.add_incoming(result, body)
    following = builder.add(trip, index(1))
    trip.add_incoming(index(0), entry)
    trip.add_incoming(following, body)
    builder.cbranch(builder.icmp_signed("<", following, function.args[0]), body, end)

    builder.position_at_end(end)
    total = ir.FloatType()(0)
    for result in results:
        for lane in range(lanes):
            total = builder.fadd(total, builder.extract_element(result, index(lane)))
    builder.ret(total)
    return module


def count_work(workload: Workload) -> Work:
    """Two flops for each multiply-add that the products define, and their second operands' bytes.

    Static inference loses shapes that a graph computes, so this runs the graph and asks for them.
    """
    model = onnx.load(workload.path)
    nodes = [node for node in model.graph.node if node.op_type in _PRODUCTS and node.output[0]]
    if not nodes:
        return Work(0, 0)
    names = sorted({name for node in nodes for name in (*node.input[:2], node.output[0])})
    probes = [f"{name}/measured-shape" for name in names]
    for name, probe in zip(names, probes, strict=True):
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [probe]))
        model.graph.output.append(onnx.ValueInfoProto(name=probe))
    ort = System.ONNX_RUNTIME.module()
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    found = session.run(probes, workload.inputs)
    shapes = {name: shape.tolist() for name, shape in zip(names, found, strict=True)}

    flops = bytes = 0
    for node in nodes:
        left, right, result = (shapes[name] for name in (*node.input[:2], node.output[0]))
        match node.op_type:
            case "MatMul" | "MatMulInteger":
                depth = left[-1]
            case "Gemm":
                depth = math.prod(left) // result[0]  # whether transposed or not
            case "LSTM" | "GRU":  # each unit of each gate meets the input and the last output
                depth = right[1] // result[-1] * (left[-1] + result[-1])
                right = [*right[:2], left[-1] + result[-1]]
            case _:
                depth = math.prod(right[1:])
        flops += 2 * math.prod(left if node.op_type == "ConvTranspose" else result) * depth
        bytes += math.prod(right) * (1 if node.op_type == "MatMulInteger" else 4)
    return Work(flops, bytes)
