"""Turns LLVM IR into an object for one host. Build workers import this, so it stays light."""

import functools
from typing import Any

from plait.devices.cpu.host import Host
from plait.devices.llvm.binding import llvm
from plait.devices.llvm.passes import optimized
from plait.records import dataclass

OPTIMIZE_FULLY = "; optimize fully"
"""The first line of a source that needs more than cleaning up."""


@dataclass(frozen=True)
class LlvmToolchain:
    host: Host

    @property
    def key(self) -> str:
        host = self.host
        return f"llvm {llvm.llvm_version_info} {host.triple} {host.cpu} {host.feature_flags}"

    def build(self, source: str) -> bytes:
        machine = _target_machine(self.host)
        with optimized(source, machine, source.startswith(OPTIMIZE_FULLY)) as module:
            return bytes(machine.emit_object(module))

    def assembly(self, source: str) -> str:
        machine = _target_machine(self.host)
        with optimized(source, machine, source.startswith(OPTIMIZE_FULLY)) as module:
            return str(machine.emit_assembly(module))


@functools.cache
def _target_machine(host: Host) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # Naming the CPU here would switch on features that a hypervisor has hidden.
    return llvm.Target.from_triple(host.triple).create_target_machine(
        features=host.feature_flags, opt=2, reloc="pic", codemodel="small"
    )
