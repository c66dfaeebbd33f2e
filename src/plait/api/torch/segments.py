"""The subgraphs of an FX graph that Plait compiles and runs."""

import time
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import torch
from torch import fx

from plait.api.request import Request
from plait.api.torch.freezing import Freezer
from plait.api.torch.tensors import reader, writer
from plait.api.torch.variants import Translations, Variants
from plait.errors import CompileError, FallbackWarning, RunIndexError, RunValueError
from plait.frontends.torch.capture import Capture, example_shape, type_of, value_of
from plait.frontends.torch.splitting import Subgraph, as_module
from plait.frontends.torch.translate import UntranslatableNode
from plait.ir.graph import Module
from plait.ir.types import Array
from plait.options import Options
from plait.records import dataclass
from plait.runtime import prefer_openmp


@dataclass(frozen=True)
class ObservedRun:
    """What it takes to compile and run a subgraph again, after its call has returned."""

    module: Module
    sizes: Mapping[str, int]
    options: Options
    arrays: Sequence[Array]


_observed: ContextVar["dict[CompiledSubgraph, ObservedRun] | None"] = ContextVar(
    "observed", default=None
)


@contextmanager
def observing() -> Iterator["dict[CompiledSubgraph, ObservedRun]"]:
    """Collects the subgraphs that this thread runs meanwhile."""
    token = _observed.set(runs := dict[CompiledSubgraph, ObservedRun]())
    try:
        yield runs
    finally:
        _observed.reset(token)


class RefusedNode(Exception):
    """PyTorch has to run this node."""

    def __init__(self, node: fx.Node, reason: CompileError) -> None:
        super().__init__(str(reason))
        self.node = node


class CompiledSubgraph:
    """A subgraph that Plait runs, with PyTorch as its fallback.

    `parameters` are the inputs that rarely change. The constructor may raise `RefusedNode`.
    """

    def __init__(
        self,
        module: fx.GraphModule,
        part: Subgraph,
        parameters: Collection[fx.Node],
        request: Request,
    ) -> None:
        self._module, self._part, self.request = module, part, request
        self._readers = [reader(value_of(node)) for node in part.inputs]
        self._writers = [writer(value_of(node)) for node in part.outputs]
        candidates = [n for n, x in enumerate(part.inputs) if x in parameters and _is_static(x)]
        make = partial(Variants, _translate(part), request)
        self._freezer = Freezer(candidates, self._readers, make)
        self._is_refused = False
        self.fallbacks: Sequence[str] = ()  # of the whole graph, for reports

    def run(self, *arguments: Any) -> Sequence[torch.Tensor]:
        if self._is_refused:
            return self._in_torch(*arguments)  # type: ignore[no-any-return]
        start, readers, freezer = time.perf_counter(), self._readers, self._freezer
        choice = freezer.choose(arguments)
        earlier = prefer_openmp(True)  # PyTorch's threads, which are spinning anyway
        try:
            inputs = [readers[n](arguments[n]) for n in choice.passed]
            arrays = choice.variants.run(inputs)
        except (RunIndexError, RunValueError, OverflowError):
            # It has no effects, so PyTorch can raise its own error, or compute with a big int.
            return self._in_torch(*arguments)  # type: ignore[no-any-return]
        except CompileError as error:
            return self._fall_back(arguments, error)
        finally:
            prefer_openmp(earlier)
        if (runs := _observed.get()) is not None:
            module, sizes = choice.variants.module_for(inputs, copies=True)
            runs[self] = ObservedRun(
                module, sizes, self.request.options, [x.copy() for x in inputs]
            )
        if freezer.restless:
            freezer.note_call(arguments, start)
        return [write(array) for write, array in zip(self._writers, arrays, strict=True)]

    @cached_property
    def _in_torch(self) -> Any:
        return as_module(self._module, self._part).forward

    def _fall_back(self, arguments: Sequence[Any], error: CompileError) -> Sequence[torch.Tensor]:
        results: Sequence[torch.Tensor] = self._in_torch(*arguments)  # the call may be at fault
        if self.request.options.strict:
            raise error
        self._is_refused = True
        message = f"PyTorch runs this graph, since Plait cannot compile it: {error}"
        warnings.warn(f"{message}. With strict=True this is an error.", FallbackWarning, 2)
        return results


def _is_static(node: fx.Node) -> bool:
    type = type_of(value_of(node))
    return type is not None and all(isinstance(size, int) for size in type.shape)


def _translate(part: Subgraph) -> Translations:
    capture = Capture()
    capture.add_inputs(part.inputs)
    for node in part.nodes:
        try:
            capture.add(node)
        except CompileError as error:
            raise RefusedNode(node, error) from None
    graph = capture.finish(list(map(capture.in_memory_order, part.outputs)))
    try:
        return Translations(graph, [example_shape(value_of(node)) for node in part.inputs])
    except UntranslatableNode as error:
        raise RefusedNode(capture.sources[error.position], error) from None
