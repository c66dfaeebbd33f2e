"""JIT-links a plan's objects into this process. A warm start imports this, so it stays light."""

import functools
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

from plait.devices.llvm.binding import llvm
from plait.errors import CompileError
from plait.options import Options
from plait.runtime.executable import Executable, Hosts
from plait.runtime.externs import cells_for
from plait.runtime.flow import AnyPlan

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

# A linker keeps some kilobytes for each library that it ever had, until it is freed itself. A new
# one costs several links, so each serves a few, and lives as long as one of them does.
_LINKS_PER_LINKER = 16
_SERIALS = itertools.count()  # a library's name can never be used again


class Library:
    """Loaded code, which is unloaded when this is dropped."""

    def __init__(self, tracker: Any, linker: Any) -> None:
        self._tracker = tracker
        weakref.finalize(self, _unload, tracker, linker).atexit = False

    def __getitem__(self, symbol: str) -> int:
        """The address of an exported symbol."""
        return int(self._tracker[symbol])


def load(plan: AnyPlan, options: Options | None = None, hosts: Hosts | None = None) -> Executable:
    library = link(plan.objects, plan.kernels)
    return Executable(plan, [library[name] for name in plan.kernels], library, options, hosts)


def link(objects: Iterable[bytes], exports: Iterable[str]) -> Library:
    """The objects may call each other, libc, libm and what `runtime/externs.py` finds."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    objects = list(objects)
    for code in objects:
        builder.add_object_img(code)
    for name, cell in cells_for(objects).items():
        builder.import_symbol(name, cell)
    for symbol in exports:
        builder.export_symbol(symbol)
    serial = next(_SERIALS)
    linker = _linker(serial // _LINKS_PER_LINKER)
    try:
        return Library(builder.link(linker, f"plait{serial}"), linker)
    except RuntimeError as error:
        raise CompileError(f"cannot link the kernels: {error}") from None


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """Threads may share it, since llvmlite serialises their calls."""
    # JITLink keeps an object's sections together. LLVM's older linker may put them out of reach.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _unload(tracker: Any, linker: Any) -> None:
    """Holds the linker, which the cycle collector might otherwise free first."""
    tracker.close()
