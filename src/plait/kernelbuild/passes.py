"""The pass manager: runs passes in order, and times, dumps and verifies each."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from plait.ir.graph import Module
from plait.ir.verifier import VerificationError, verify
from plait.kernelbuild.debugging import DebugFolder
from plait.kernelbuild.settings import verifies_passes
from plait.kernelbuild.transcript import Transcript

_log = logging.getLogger("plait")


class Pass(NamedTuple):
    name: str
    run: Callable[[Module], Module]


def run_passes(
    module: Module,
    passes: Iterable[Pass],
    transcript: Transcript | None = None,
    debug: DebugFolder | None = None,
) -> Module:
    """Runs `passes`. It dumps and verifies the input, and each output that has changed."""

    def inspect(name: str, stage: Module) -> None:
        if transcript:
            transcript.stages.append((name, stage))
        if debug:
            debug.keep_module(name, stage)
        try:
            if verifies_passes():
                verify(stage)
        except VerificationError as error:
            error.add_note(f"at the stage `{name}`")
            raise

    inspect("input", module)
    for name, run in passes:
        start = time.perf_counter()
        before, module = module, run(module)
        _log.debug("pass %s: %.1f ms", name, (time.perf_counter() - start) * 1000)
        if not _is_unchanged(before, module):
            inspect(name, module)
    return module


def _is_unchanged(before: Module, after: Module) -> bool:
    return before.functions.keys() == after.functions.keys() and all(
        graph.has_nodes_of(after.functions[name]) for name, graph in before.functions.items()
    )
