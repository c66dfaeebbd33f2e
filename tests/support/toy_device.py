"""A device for elementwise float32 graphs, whose failures a test can script."""

import logging
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from plait.devices.cpu.emitter import emit
from plait.devices.cpu.host import detect_host
from plait.devices.cpu.loader import load
from plait.devices.cpu.toolchain import LlvmToolchain
from plait.fusion.fused import FusedArea, Mode
from plait.ir.builder import Builder
from plait.ir.graph import Module, Origin, Pattern
from plait.ir.sizes import symbol
from plait.ir.types import DType, TensorType
from plait.kernelbuild.manager import BuildManager
from plait.kernelbuild.pool import Policy
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.kernel import Kernel
from plait.kernels.loops.builder import RoutineBuilder
from plait.kernels.loops.code import INDEX, Entry, Type
from plait.ops import elementwise
from plait.ops.interpreter import interpret
from plait.partition.segment import Segment
from plait.scheduling.schedule import schedule

EAGER = Policy(2, seconds_per_worker=1e-6)
IN_PROCESS = Policy(0)
VECTOR = TensorType(DType.FLOAT32, (symbol("n"),))
UNARY = (elementwise.NEGATIVE, elementwise.ABS, elementwise.FLOOR, elementwise.CEIL)


@dataclass(frozen=True)
class ScriptedToolchain:
    """Has `trouble` with the sources that contain `victim`: the first time, or `always`.

    Each build leaves its process id in `folder`, which also sets this toolchain's objects apart.
    """

    folder: Path
    trouble: str = ""
    victim: str = ""
    always: bool = False

    @property
    def key(self):
        return f"scripted in {self.folder}"

    @property
    def builders(self):
        path = self.folder / "builders"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def build(self, source):
        with open(self.folder / "builders", "a") as file:
            file.write(f"{os.getpid()}\n")
            file.flush()
            if self.trouble and self.victim in source and (self.always or self._is_first()):
                getattr(self, f"_{self.trouble}")()
        return LlvmToolchain(detect_host()).build(source)

    def assembly(self, source):
        return LlvmToolchain(detect_host()).assembly(source)

    def _is_first(self):
        try:
            (self.folder / "troubled").mkdir()
        except FileExistsError:
            return False
        return True

    def _die(self):
        os.write(2, b"last words")
        os.kill(os.getpid(), signal.SIGKILL)

    def _hang(self):
        time.sleep(120)

    def _dawdle(self):
        time.sleep(0.1)

    def _refuse(self):
        raise RuntimeError("the toolchain refuses")

    def _chatter(self):
        logging.getLogger("plait").warning("a remark")
        os.write(1, b"stray output" * 100_000)

    def _interrupt(self):
        """Ctrl-C for the parent, while this worker is busy."""
        os.kill(os.getppid(), signal.SIGINT)
        self._hang()


@dataclass(frozen=True)
class ToySchedule:
    passes: int = 1  # over the same data: more is slower
    is_wrong: bool = False


class ToyDevice:
    """A routine's name spells its ops, so a toolchain's `victim` can pick it out."""

    fuse_patterns = ()

    def __init__(self, toolchain, schedules=None):
        self.toolchain = toolchain
        self.lowered = []
        self._schedules = schedules or [ToySchedule()]

    def unsupported_reason(self, node):
        return None if node.output.dtype is DType.FLOAT32 else f"{node.output.dtype} is not float32"

    def schedules(self, area):
        return self._schedules

    def emit(self, routine):
        return emit(routine, detect_host())

    def lower(self, area, schedule=None):
        self.lowered.append(area)
        schedule = schedule or self._schedules[0]
        builder = RoutineBuilder(detect_host().machine)
        buffers = (*area.inputs, *area.outputs)
        pointers = {v: builder.parameter(Type(DType.FLOAT32, pointer=True)) for v in buffers}
        begin, end = builder.parameter(INDEX), builder.parameter(INDEX)
        scratch = builder.parameter(Type(DType.UINT8, pointer=True))
        with builder.loop(0, schedule.passes), builder.loop(begin, end) as i:
            values = {v: builder.load(builder.offset(pointers[v], i)) for v in area.inputs}
            for node in area.nodes:
                operands = [values[value] for value in node.inputs]
                values[node.output] = lower_elementwise(builder, node.op, operands)
            for value in area.outputs:
                result = builder.add(values[value], 1.0) if schedule.is_wrong else values[value]
                builder.store(builder.offset(pointers[value], i), result)
        stem = "_".join(["toy", *(node.op.name for node in area.nodes)])
        parameters = [*pointers.values(), begin, end, scratch]
        routine = builder.finish(stem, parameters, Entry(len(buffers), 0))
        tasks = area.outputs[0].type.elements
        return Kernel(routine, (), tasks, tasks * 1000, 0)


def area_of(*nodes):
    """Its one output is the last node's."""
    made = {node.output for node in nodes}
    inputs = dict.fromkeys(v for node in nodes for v in node.inputs if v not in made)
    mode = Mode.BASIC if len(nodes) == 1 else Mode.COMPOSITE
    return FusedArea(nodes, tuple(inputs), (nodes[-1].output,), Pattern.ELEMENTWISE, nodes[0], mode)


def chain(*groups):
    """A module and its segment. Each group of unary ops is an area, and feeds the next."""
    builder = Builder()
    value = builder.parameter("x", VECTOR)
    areas = []
    for number, group in enumerate(groups):
        nodes = []
        for op in group:
            builder.origin = Origin(f"{op.name} of layer {number}")
            value = builder.emit(op, value)
            nodes.append(value.node)
        areas.append(area_of(*nodes))
    graph = builder.finish([value])
    return Module({"main": graph}), Segment(graph.parameters, tuple(areas), graph.results, {})


def distinct_areas():
    """Eight areas, each with its own routine."""
    return chain(*((first, second) for first in UNARY[:2] for second in UNARY))


def check(module, built):
    """Runs what was built, and compares with the interpreter."""
    x = np.random.default_rng(0).normal(0, 5, 67).astype(np.float32)
    plan = schedule(built.segment, built.kernels, built.objects, ())
    np.testing.assert_array_equal(load(plan).run([x]), interpret(module.main, [x]))


def build_and_check(toolchain, program=None, policy=IN_PROCESS, cache=False):
    """Returns the manager, closed."""
    module, segment = program or distinct_areas()
    with BuildManager(ToyDevice(toolchain), cache, policy) as manager:
        check(module, manager.build(segment, {}))
    return manager
