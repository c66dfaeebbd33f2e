"""`torch.compile(model, backend="plait")`.

Dynamo gives a graph, and AOTAutograd makes functional ATen graphs of it: one for inference, or one
for each pass of training. It also replays writes to inputs. Each such graph is split into the
subgraphs that Plait compiles, at the first call, and the nodes that PyTorch runs.
"""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext

from plait.api.names import plain
from plait.api.request import Request
from plait.api.torch.segments import CompiledSubgraph, RefusedNode
from plait.collector import fewer_collections
from plait.devices.registry import backend_for
from plait.errors import CompileError, FallbackWarning
from plait.frontends.torch.capture import arguments_of, origin_of, value_of
from plait.frontends.torch.decompositions import decompositions
from plait.frontends.torch.fidelity import mark_draws, normal
from plait.frontends.torch.interpolating import round_scales
from plait.frontends.torch.partitioning import partition
from plait.frontends.torch.splitting import Split

_MODES = {"reduce-overhead": {}, "max-autotune": {"tune": True}}
_MODES["max-autotune-no-cudagraphs"] = _MODES["max-autotune"]
_MAX_LISTED = 12


@fewer_collections()
def compile_graph(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """What Dynamo calls. `options` are those of `plait.load`."""
    if mode is not None and mode not in _MODES:
        raise ValueError(f"unknown mode {mode!r}; the modes are default, {', '.join(_MODES)}")
    defaults = {"threads": torch.get_num_threads(), **_MODES.get(mode or "", {})}
    request = Request().updated(None, None, {**defaults, **(options or {})})
    backend_for(request.options.device)  # an unknown device fails before any long work
    compiler = GraphCompiler(request)
    devices = {x.device.type for x in example_inputs if isinstance(x, torch.Tensor)}
    if others := sorted(devices - {"cpu"}):
        compiler.report([f"the whole graph, which takes tensors on {others[0]!r}"])
        return module.forward  # type: ignore[no-any-return]
    mark_draws(module)
    round_scales(module)
    compile = aot_autograd(
        fw_compiler=compiler.forward,
        bw_compiler=compiler.backward,
        partition_fn=partition,
        decompositions=decompositions(),
    )
    return compile(module, example_inputs)  # type: ignore[no-any-return]


class GraphCompiler:
    """Compiles the ATen graphs that come from one of Dynamo's."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._reported: set[str] = set()

    def forward(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        return make_boxed_func(self.compile(module, _parameters(module.graph)).forward)

    def backward(self, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Any:
        with fewer_collections():
            return make_boxed_func(self.compile(module, ()).forward)

    def compile(self, module: fx.GraphModule, parameters: Collection[fx.Node]) -> fx.GraphModule:
        reasons: dict[fx.Node, str] = {}
        while True:
            split = Split(module, reasons)
            try:
                segments = {
                    stage: CompiledSubgraph(module, part, parameters, self._request)
                    for stage, part in split.parts.items()
                }
            except RefusedNode as refusal:
                reasons |= dict.fromkeys(_refused_with(refusal.node), str(refusal))
            else:
                self.report([reasons.get(node) or origin_of(node) for node in split.fallbacks])
                for segment in segments.values():
                    segment.fallbacks = list(map(origin_of, split.fallbacks))
                runners = {stage: segment.run for stage, segment in segments.items()}
                return split.assemble(runners, _STAND_INS)

    def report(self, fallbacks: Sequence[str]) -> None:
        if not (new := [x for x in dict.fromkeys(fallbacks) if x not in self._reported]):
            return
        self._reported.update(new)
        lines = "".join(f"\n  {plain(line)}" for line in new[:_MAX_LISTED])
        lines += f"\n  and {len(new) - _MAX_LISTED} more" * (len(new) > _MAX_LISTED)
        if self._request.options.strict:
            raise CompileError(f"Plait has no kernel for these, and `strict` is set:{lines}")
        message = "Plait has no kernel for these, so PyTorch runs them."
        warnings.warn(f"{message} With strict=True they are errors.{lines}", FallbackWarning, 2)


def _bernoulli(*args: Any, **kwargs: Any) -> Any:
    from plait.api.torch.dropout import bernoulli  # which imports the Python front end

    return bernoulli(*args, **kwargs)


_STAND_INS = {
    torch.ops.aten.bernoulli.p: _bernoulli,
    torch.ops.aten.normal_functional.default: normal,
}


def _parameters(graph: fx.Graph) -> set[fx.Node]:
    """The parameters and buffers that the graph neither writes to nor differentiates by."""
    context = TracingContext.try_get()
    if not (context and (facts := context.fw_metadata)):
        return set()
    inputs = graph.find_nodes(op="placeholder")
    inputs = inputs[len(inputs) - len(facts.input_info) :] if facts.tokens else inputs
    if len(inputs) != len(facts.input_info):
        return set()
    trains = any(result.requires_grad for result in facts.output_info)
    return {
        inputs[n]
        for n in facts.static_input_indices
        if not (facts.input_info[n].mutates_data or (trains and facts.input_info[n].requires_grad))
    }


def _refused_with(node: fx.Node) -> list[fx.Node]:
    """The node and those just like it, since each refusal costs a translation of the graph."""
    if node.target is getitem:
        node = node.args[0]
    if node.op != "call_function":
        return [node]

    def form(node: fx.Node) -> str:
        return repr(fx.map_arg(arguments_of(node), value_of))

    namesakes = node.graph.find_nodes(op="call_function", target=node.target)
    return [other for other in namesakes if form(other) == form(node)]
