"""A super-kernel's entry point: takes the buffers, runs the region and delivers the results."""

from plait.ir.compound import TOKEN, carried_shape
from plait.ir.graph import Graph
from plait.kernels.loops.builder import named
from plait.kernels.loops.code import INDEX, Entry, Routine
from plait.kernels.loops.flow import BYTES, FALSE
from plait.kernels.machine import Machine
from plait.kernels.regions.control import write_graph
from plait.kernels.regions.frame import OBJECT, ServiceField, StackFrame
from plait.kernels.regions.ownership import PassedValue
from plait.kernels.regions.sizes import Sizes
from plait.kernels.regions.unit import Compilers, Unit
from plait.kernels.regions.values import (
    Held,
    Stored,
    bytes_of,
    in_memory,
    is_small,
    lanes_of,
    small,
)
from plait.ops.sources import Constant
from plait.partition.super_kernels import NativeRegion
from plait.records import dataclass
from plait.runtime.flow import Part
from plait.runtime.plan import Failure


@dataclass(frozen=True)
class RegionKernel:
    """A lowered super-kernel. Its buffers are its non-token parameters, and then the weights."""

    routine: Routine
    weights: tuple[Constant, ...]
    failures: tuple[Failure, ...]
    parts: tuple[Part, ...]
    hosts: tuple[str, ...]

    @property
    def is_recursive(self) -> bool:
        """Whether it needs a stack of its own. The tasks of shared loops do not."""
        return not all(function.is_foreign for function in self.routine.functions)


def lower_region(region: NativeRegion, machine: Machine, compilers: Compilers) -> RegionKernel:
    graph = region.graph
    data = [value for value in graph.parameters if value.any_type != TOKEN]
    unit = Unit(machine, region.functions, compilers, len(data))
    frame = StackFrame(unit)
    b = frame.builder
    buffers = {value: b.parameter(BYTES) for value in data}
    scalars = {symbol: b.parameter(INDEX) for symbol in region.symbols}
    sizes = Sizes(frame, dict(scalars))

    arguments: list[Held] = []
    for position, value in enumerate(graph.parameters):
        held: Held = ()
        if value in buffers:
            shape = tuple(map(sizes.wrapped, carried_shape(value.any_type)))
            object = frame.outsider
            if value.is_tensor and not is_small(value.type):
                (object,) = frame.serve(ServiceField.ADOPT, position, results=[OBJECT])
            held = Stored(object, buffers[value], FALSE, shape)
        if is_small(value.any_type):
            held = small(lanes_of(frame, held, value.type), value.type)
        arguments.append(held)
    depth = frame.read(frame.services, ServiceField.DEPTH_LEFT)
    _deliver(frame, graph, write_graph(frame, scalars, depth, graph, map(PassedValue, arguments)))

    body, functions = frame.body(), unit.write_functions()
    tasks = b.parameter(INDEX), b.parameter(INDEX)
    parameters = (*buffers.values(), *scalars.values(), *tasks, frame.services)
    entry, callees = Entry(len(buffers), len(scalars)), tuple(unit.callees.values())
    routine = Routine("super", parameters, body, callees, entry, functions, is_composed=True)
    return RegionKernel(
        named(routine),
        tuple(unit.weights),
        tuple(unit.failures),
        tuple(unit.parts),
        tuple(unit.hosts),
    )


def _deliver(frame: StackFrame, graph: Graph, results: list[Held]) -> None:
    pairs = zip(graph.results, results, strict=True)
    tensors = [(x.dtype, in_memory(frame, held)) for x, held in pairs if x.any_type != TOKEN]
    lengths = frame.read(frame.services, ServiceField.LENGTHS, OBJECT)
    for cell, length in enumerate(length for _, tensor in tensors for length in tensor.shape):
        frame.write(lengths, cell, length)
    for position, (dtype, x) in enumerate(tensors):
        frame.serve(
            ServiceField.DELIVER, position, x.object, x.data, bytes_of(frame, x.shape, dtype)
        )
