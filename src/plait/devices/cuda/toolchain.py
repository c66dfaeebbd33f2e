"""Turns LLVM IR into PTX for one target. Build workers import this, so it stays light."""

import functools
from typing import Any

from plait.devices.cuda.objects import PTX, frame, unframe
from plait.devices.cuda.target import PTX_VERSION, TRIPLE, Target
from plait.devices.llvm.binding import llvm
from plait.devices.llvm.passes import optimized
from plait.records import dataclass


@dataclass(frozen=True)
class PtxToolchain:
    target: Target

    @property
    def key(self) -> str:
        return self.target.key

    def build(self, source: str) -> bytes:
        header, code = unframe(source)
        if header["kind"] != PTX:
            return source.encode()
        machine = _target_machine(self.target)
        with optimized(code, machine, fully=False) as module:
            return frame(header, machine.emit_assembly(module)).encode()

    def assembly(self, source: str) -> str:
        header, payload = unframe(self.build(source))
        return payload if header["kind"] == PTX else source


@functools.cache
def _target_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=f"sm_{target.ptx_arch}", features=f"+ptx{PTX_VERSION}", opt=2
    )
