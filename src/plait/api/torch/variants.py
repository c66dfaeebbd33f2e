"""The variants of one subgraph, for one choice of frozen inputs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plait.api.jit.digest import digest_of
from plait.api.program import CompiledProgram
from plait.api.request import Request
from plait.errors import CompileError
from plait.frontends.torch.program import AtenGraph
from plait.frontends.torch.translate import translate
from plait.ir.builder import Builder
from plait.ir.graph import Module
from plait.ir.rewriting import replay
from plait.ir.sizes import Symbol, as_atom
from plait.ir.types import Array
from plait.ops.sources import Constant
from plait.runtime import Executable


class Translations:
    """The modules of a graph, by the shapes that each was made for."""

    def __init__(self, graph: AtenGraph, shapes: Sequence[tuple[int, ...]]) -> None:
        self.graph = graph
        self._shapes, self._module = list(shapes), translate(graph, shapes)

    def module_for(self, shapes: Sequence[tuple[int, ...]]) -> Module:
        return self._module if list(shapes) == self._shapes else translate(self.graph, shapes)


class Variants(CompiledProgram[Executable]):
    """A subgraph's executables. `constants` are its frozen inputs, which calls do not pass."""

    def __init__(
        self, source: Translations, request: Request, constants: Mapping[int, Array], is_kept: bool
    ) -> None:
        """Its plans go to the disk cache only if it `is_kept`."""
        super().__init__(request)
        self._source, self._constants, self._is_kept = source, constants, is_kept
        self._hashes: dict[int, bytes | None] = dict.fromkeys(map(id, constants.values()))
        self.compile_seconds = 0.0

    def run(self, arrays: Sequence[Array]) -> list[Any]:
        for executable in (tried := self.variants):
            if (results := executable.run(arrays)) is not None:
                return results
        with self.lock():
            if self.variants is tried:  # or another thread has added one meanwhile
                return self._extend(arrays)
        return self.run(arrays)

    def module_for(
        self, arrays: Sequence[Array], copies: bool = False
    ) -> tuple[Module, dict[str, int]]:
        """With the value of each symbol in this call. Unless it `copies` its constants, they
        are the parameters' own memory.
        """
        given, count = iter(arrays), len(self._source.graph.inputs)
        inputs = [self._constants[n] if n in self._constants else next(given) for n in range(count)]
        module = self._source.module_for([array.shape for array in inputs])
        module = _with_constants(
            module, {n: x.copy() if copies else x for n, x in self._constants.items()}
        )
        sizes = {
            atom.name: length
            for parameter, array in zip(module.main.parameters, arrays, strict=True)
            for size, length in zip(parameter.shape, array.shape, strict=True)
            if isinstance(atom := as_atom(size), Symbol)
        }
        return module, sizes

    def _extend(self, arrays: Sequence[Array]) -> list[Any]:
        start, (module, sizes) = time.perf_counter(), self.module_for(arrays)
        is_cached = self._is_kept and self.request.options.cache
        digest = digest_of(module, self._hashes) if is_cached else None
        executable = self.link(self.plan_for(module, sizes, digest))
        self.compile_seconds = time.perf_counter() - start
        self.keep(executable)
        if (results := executable.run(arrays)) is None:
            self.variants = self.variants[:-1]
            raise CompileError("its arguments are not of the types that were traced")
        return results


def _with_constants(module: Module, constants: Mapping[int, Array]) -> Module:
    if not constants:
        return module
    parameters = module.main.parameters
    builder = Builder([x for n, x in enumerate(parameters) if n not in constants])
    arguments = [
        builder.emit(Constant(constants[n])) if n in constants else parameter
        for n, parameter in enumerate(parameters)
    ]
    main = builder.finish(replay(module.main, arguments, builder))
    return replace(module, functions={"main": main})
