"""Finds a faulty kernel: runs each one alone, on the inputs that the reference has for it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from plait.devices.protocol import Device
from plait.devices.registry import backend_for
from plait.diagnostics.difference import difference
from plait.diagnostics.reference import is_rounding
from plait.errors import RunError
from plait.fusion.engine import fuse
from plait.fusion.fused import FusedArea
from plait.ir.graph import Graph, Node, Pattern, Value
from plait.ir.scopes import live_nodes
from plait.ir.types import Array
from plait.kernelbuild.manager import BuildManager
from plait.kernelbuild.transcript import Transcript
from plait.ops import updates
from plait.ops.interpreter import Step, apply_node
from plait.options import Options
from plait.partition.segment import Segment, partition
from plait.runtime.plan import Plan
from plait.scheduling.copies import offloaded
from plait.scheduling.formulas import Formulas
from plait.scheduling.schedule import OverwriteTarget, plan_segment
from plait.scheduling.tables import Tables

_MAX_TRIALS = 16  # of a kernel that a loop launches again and again


@dataclass
class FaultyKernel(Exception):
    area: FusedArea
    origin: str  # of the first node in it whose value is wrong
    difference: float


class KernelTester(ExitStack):
    """A step for interpreting `transcript.final`. It raises `FaultyKernel` at the first."""

    def __init__(self, transcript: Transcript, options: Options) -> None:
        super().__init__()
        self._transcript, self._options = transcript, options
        self._managers: dict[Device, BuildManager] = {}
        self._ending_at: defaultdict[Node, list[FusedArea]] = defaultdict(list)
        for area in transcript.launched:
            self._ending_at[area.nodes[-1]].append(area)
        self._wanted = {value for area in transcript.launched for value in area.inputs}
        self._values: dict[Value, Array] = {}
        self._trials: Counter[FusedArea] = Counter()

    def __call__(self, node: Node, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
        pairs = zip(node.inputs, inputs, strict=True)
        self._values |= {value: array for value, array in pairs if value in self._wanted}
        result = apply_node(node, inputs, sizes)
        for area in self._ending_at.get(node, ()):
            self._trials[area] += 1
            if self._trials[area] <= _MAX_TRIALS:
                self._test(area, sizes)
        return result

    def _test(self, area: FusedArea, sizes: Mapping[str, int]) -> None:
        if (device := self._transcript.devices[area]) not in self._managers:
            self._managers[device] = self.enter_context(BuildManager(device, self._options.cache))
        self._manager = self._managers[device]
        alone = Segment(area.inputs, (area.placed({}),), area.outputs, {})
        if not (error := self._error(area.as_graph(), alone, sizes)):
            return
        # Which of its nodes? The kernel is built again, each time with one more of them.
        computing = [node for node in area.nodes if node.op.pattern > Pattern.RESHAPE]
        ends = {node.origin: node for node in computing if node.op.pattern is not Pattern.BROADCAST}
        patterns = self._manager.device.fuse_patterns
        for end in sorted(ends.values(), key=area.nodes.index)[:-1]:
            part = Graph(area.inputs, live_nodes(area.nodes, end.outputs), end.outputs)
            if early := self._error(part, partition(fuse(part, patterns)), sizes):
                raise FaultyKernel(area, end.origin.text, early)
        raise FaultyKernel(area, (computing or area.nodes)[-1].origin.text, error)

    def _error(self, graph: Graph, segment: Segment, sizes: Mapping[str, int]) -> float:
        """0 if the compiled segment does what the graph says."""
        inputs = [np.require(self._values[x], None, ("C", "A")) for x in graph.parameters]
        reference = partial(_evaluate, graph, inputs, sizes)
        expected = reference(apply_node)
        try:
            actual = self._run(segment, inputs, sizes)
        except RunError:
            return np.inf
        return 0 if is_rounding(actual, expected, reference) else difference(actual, expected)

    def _run(
        self, segment: Segment, inputs: Sequence[Array], sizes: Mapping[str, int]
    ) -> list[Array]:
        built = self._manager.build(segment, self._transcript.tuned)
        areas = built.segment.areas
        tables, formulas = Tables(areas=areas), Formulas([x.shape for x in segment.parameters])
        in_place = any(isinstance(area.dominant.op, updates.Overwrite) for area in areas)
        overwrite = OverwriteTarget.TENSOR if in_place else OverwriteTarget.NOTHING
        part = plan_segment(built.segment, built.kernels, formulas, tables, overwrite=overwrite)
        kernels, weights = tuple(tables.kernels), tables.weights()
        plan = Plan(**vars(part), weights=weights, kernels=kernels, objects=built.objects)
        if not self._manager.device.is_accelerator:
            executable = backend_for("cpu").load(plan, self._options)
        else:
            executable = backend_for(self._options.device).load(offloaded(plan), self._options)
        numbers = (np.array(sizes[symbol.name], np.int64) for symbol in formulas.passed)
        results = executable.run([*inputs, *numbers])
        assert results is not None
        return results


def _evaluate(
    graph: Graph, inputs: Sequence[Array], sizes: Mapping[str, int], step: Step
) -> list[Array]:
    values = dict(zip(graph.parameters, inputs, strict=True))
    for node in graph.nodes:
        values[node.output] = step(node, [values[value] for value in node.inputs], sizes)
    return [values[value] for value in graph.results]
