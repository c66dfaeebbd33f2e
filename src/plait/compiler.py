"""The compiler's pipeline: a list of passes over a module, then kernels and a schedule.

A pass that few programs need is imported when it applies, since imports are most of a first call.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from plait.collector import fewer_collections
from plait.devices.protocol import Device
from plait.errors import CompileError
from plait.fusion.engine import fuse
from plait.fusion.fused import FusedArea
from plait.ir.graph import Graph, Module
from plait.ir.types import DType
from plait.kernelbuild.debugging import DebugFolder
from plait.kernelbuild.manager import BuildManager, BuiltSegment
from plait.kernelbuild.passes import Pass, run_passes
from plait.kernelbuild.support import check_support, place_supported
from plait.kernelbuild.tally import Count, record
from plait.kernelbuild.transcript import Transcript
from plait.kernels.kernel import Kernel
from plait.ops.assembling import Concat, Gather
from plait.ops.collectives import Collective
from plait.ops.contractions import Conv, MatMul
from plait.ops.control import For, While
from plait.ops.elementwise import Cast
from plait.ops.gradients import Marker
from plait.ops.updates import CacheAppend
from plait.options import Options
from plait.partition.outline import computes, is_straight, map_tensor_work, outline
from plait.partition.segment import Segment, partition
from plait.records import dataclass
from plait.runtime.flow import AnyPlan
from plait.scheduling.schedule import schedule
from plait.transforms.simplify import simplify


@fewer_collections()
def compile_module(
    module: Module,
    device: Device,
    options: Options,
    example_sizes: Mapping[str, int] | None = None,
    transcript: Transcript | None = None,
) -> AnyPlan:
    """`example_sizes` has the value of each symbol in a typical call. It only steers choices."""
    if device.is_accelerator and (options.tune or options.control == "native"):
        raise CompileError(
            f'on {options.device!r} there is neither `tune` nor control="native": each kernel has '
            "one schedule, and actors run control flow. Leave the option out."
        )
    debug = DebugFolder.if_wanted()
    with ExitStack() as stack:
        managers = {
            each: stack.enter_context(
                BuildManager(each, options.cache, transcript=transcript, debug=debug)
            )
            for each in dict.fromkeys((device, device.cpu))
        }
        managers[device].expect(module)
        compilation = _Compilation(device, options, example_sizes, managers, transcript)
        plan = compilation.plan(run_passes(module, compilation.passes(), transcript, debug))
    record(Count.GRAPHS_COMPILED)
    return plan


@dataclass(frozen=True)
class _Compilation:
    device: Device
    options: Options
    sizes: Mapping[str, int] | None
    managers: Mapping[Device, BuildManager]  # of the device, and of its CPU if that is another
    transcript: Transcript | None

    def passes(self) -> list[Pass]:
        """All of them, in order. Each leaves alone a module that it does not apply to."""
        device, cpu = self.device, self.device.cpu
        return [
            Pass("differentiate", self._differentiate),
            *first_passes(device, self.options),
            _on_functions("hoist", _hoist),
            _on_functions("grow_in_place", _grow_in_place),
            _on_functions("expand_cache_appends", _expand_appends),  # those that no loop carries
            _on_functions("overlap_collectives", _overlap_collectives),
            Pass("schedule_loops", self._schedule_loops),  # late, as it notes each loop's nodes
            Pass("rematerialise", self._rematerialise),
            Pass("outline", self._outline),
            Pass("place", partial(place_supported, device)),
            *(_on_work(each, "fold_scales", self._fold_scales) for each in self.managers),
            *(_on_work(each, "compress_weights", self._compress) for each in self.managers),
            Pass("check_support", partial(check_support, cpu)),  # folding may remove what it lacks
            *(  # before fusion, so that conversions fuse too
                _on_work(each, name, transform)
                for each in self.managers
                for name, transform in each.format_passes(self.options.exact)
            ),
            Pass("keep_final", self._keep_final),
            Pass("spawn_siblings", self._spawn_siblings),
            Pass("cut_out_regions", self._cut_out_regions),
        ]

    def plan(self, module: Module) -> AnyPlan:
        if not self._needs_actors(module):
            (built,) = self._build(self.device, module, [module.main])
            return schedule(built.segment, built.kernels, built.objects, module.guards)
        from plait.partition.program import to_program
        from plait.scheduling.program import schedule_program

        segments, objects = {}, {}
        kernels: dict[FusedArea, Kernel] = {}
        for device, manager in self.managers.items():
            ops = [op for op in computes(module) if op.is_offloaded == device.is_accelerator]
            parts = self._build(device, module, [op.body for op in ops])
            for op, part in zip(ops, parts, strict=True):
                segments[op] = part.segment
                kernels.update(zip(part.segment.areas, part.kernels, strict=True))
            codes = [code for part in parts for code in part.objects]
            objects[device] = tuple(dict.fromkeys((*codes, *manager.super_kernels.finish())))
        plan = schedule_program(to_program(module, segments), kernels, objects[self.device.cpu])
        if self.device.is_accelerator:
            from plait.scheduling.copies import with_copies

            plan = with_copies(replace(plan, device_objects=objects[self.device]))
        return plan

    def _needs_actors(self, module: Module) -> bool:
        """Tensors reach an accelerator through actors, even on a straight line."""
        return self.device.is_accelerator or not is_straight(module)

    def _differentiate(self, module: Module) -> Module:
        if not module.has(Marker):
            return module
        from plait.transforms.autodiff.expand import differentiate

        return differentiate(module.map(_expand_appends), self.sizes)

    def _schedule_loops(self, module: Module) -> Module:
        is_native = not self.device.is_accelerator and self.options.control != "actors"
        if not is_native or not module.has(For):
            return module
        from plait.transforms.loops.scheduling import schedule_loops

        return schedule_loops(module, self.device.vector_bytes, self.sizes or {})

    def _rematerialise(self, module: Module) -> Module:
        if not self._needs_actors(module):
            return module
        from plait.transforms.rematerialise import rematerialise

        return module.map(rematerialise)

    def _outline(self, module: Module) -> Module:
        return outline(module, self.options.fuse) if self._needs_actors(module) else module

    def _fold_scales(self, graph: Graph) -> Graph:
        if self.options.exact or not graph.has(Conv):
            return graph
        from plait.transforms.fold_scales import fold_scales

        return fold_scales(graph)

    def _compress(self, graph: Graph) -> Graph:
        if self.options.weights is None:
            return graph
        from plait.transforms.compression import compress_weights

        return compress_weights(graph, self.options.weights)

    def _keep_final(self, module: Module) -> Module:
        if self.transcript:
            self.transcript.final = module
        return module

    def _spawn_siblings(self, module: Module) -> Module:
        if is_straight(module) or self.device.is_accelerator or self.options.control == "native":
            return module
        from plait.partition.cost_model import worth_spawning
        from plait.transforms.siblings import spawn_siblings

        return spawn_siblings(module, worth_spawning(module, self.options, self.sizes or {}))

    def _cut_out_regions(self, module: Module) -> Module:
        if is_straight(module) or self.device.is_accelerator or self.options.control == "actors":
            return module
        from plait.partition.cost_model import CostRule
        from plait.partition.super_kernels import cut_out_regions

        rule = CostRule(module, self.options.control == "native", self.sizes or {})
        maker = self.managers[self.device].super_kernels
        fuse_line = partial(self._segment, self.device)
        return cut_out_regions(module, rule, partial(maker.compile, fuse_line))

    def _build(self, device: Device, module: Module, graphs: Sequence[Graph]) -> list[BuiltSegment]:
        """Fuse each straight line, and build its kernels."""
        manager, options = self.managers[device], self.options
        segments = [self._segment(device, graph, is_planned=True) for graph in graphs]
        if not options.tune:
            return manager.build_all(segments, {})
        from plait.kernelbuild.tuner import tune

        return manager.build_all(segments, tune(manager, module, segments, options, self.sizes))

    def _segment(self, device: Device, graph: Graph, is_planned: bool = False) -> Segment:
        """Unless it `is_planned`, a super-kernel runs it, and gives each value its own memory."""
        patterns = device.fuse_patterns if self.options.fuse else ()
        fused = fuse(graph, patterns)
        for pattern in patterns if is_planned else ():
            fused = pattern.place(fused)
        segment = partition(fused)
        self.managers[device].keep_fusion(graph, fused, segment)
        return segment


def first_passes(device: Device, options: Options) -> list[Pass]:
    """Simplification, after the passes that must see weights before they are folded."""
    integers = _on_functions("use_integer_products", _use_integer_products)
    return [
        *([] if options.exact or device.is_accelerator else [integers]),
        _on_functions("keep_weights_narrow", _keep_weights_narrow),
        _on_functions("simplify", simplify),
    ]


def _use_integer_products(graph: Graph) -> Graph:
    if not any(isinstance(x.op, Cast) and x.op.dtype is DType.INT32 for x in graph.walk()):
        return graph
    from plait.transforms.integer_products import use_integer_products

    return use_integer_products(graph)


def _keep_weights_narrow(graph: Graph) -> Graph:
    if not graph.has(MatMul, Gather):
        return graph
    from plait.transforms.narrow_weights import keep_weights_narrow

    return keep_weights_narrow(graph)


def _hoist(graph: Graph) -> Graph:
    if not graph.has(While):
        return graph
    from plait.transforms.hoist import hoist

    return hoist(graph)


def _grow_in_place(graph: Graph) -> Graph:
    if not (graph.has(While) and graph.has(Concat, CacheAppend)):
        return graph
    from plait.transforms.grow import grow_in_place

    return grow_in_place(graph)


def _expand_appends(graph: Graph) -> Graph:
    if not graph.has(CacheAppend):
        return graph
    from plait.transforms.cache_appends import expand_cache_appends

    return expand_cache_appends(graph)


def _overlap_collectives(graph: Graph) -> Graph:
    if not graph.has(Collective):
        return graph
    from plait.transforms.overlap import overlap_collectives

    return overlap_collectives(graph)


def _on_functions(name: str, transform: Callable[[Graph], Graph]) -> Pass:
    """A pass that knows control flow, applied to each function."""
    return Pass(name, lambda module: module.map(transform).reachable())


def _on_work(device: Device, name: str, transform: Callable[[Graph], Graph]) -> Pass:
    """A pass for straight lines, applied to the tensor work that `device` runs."""
    return Pass(name, lambda module: map_tensor_work(module, transform, device.is_accelerator))
