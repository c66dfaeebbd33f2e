"""The debug folder, with a dump of every stage of one build. No file is named by user text."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from plait.errors import CompileError
from plait.fusion.fused import FusedArea, FusedGraph
from plait.ir.graph import Module
from plait.ir.printer import format_graph, format_module
from plait.kernelbuild.jobs import JobTable
from plait.kernelbuild.settings import debug_folder
from plait.kernels.kernel import Kernel
from plait.kernels.loops.code import Routine
from plait.kernels.loops.printer import format_routine


class DebugFolder:
    def __init__(self, parent: Path) -> None:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            self.path = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent))
        except OSError as error:
            raise CompileError(
                f"PLAIT_DEBUG_DIR is {str(parent)!r}, where no folder can be made: {error.strerror}"
            ) from None
        (self.path / "kernels").mkdir()
        self._stages = 0
        self._jobs: list[str] = []

    @classmethod
    def if_wanted(cls) -> "DebugFolder | None":
        return cls(parent) if (parent := debug_folder()) else None

    def keep_module(self, stage: str, module: Module) -> None:
        self._keep_stage(f"{stage}.graph", format_module(module))

    def keep_fusion(self, fused: FusedGraph) -> None:
        areas = [_format_area(area, f"area{number}") for number, area in enumerate(fused.areas)]
        self._keep_stage("areas.graph", "\n\n".join(areas))
        refusals = [
            f"{r.pattern}: {r.producer.op} {r.producer.origin.text!r} "
            f"-> {r.consumer.op} {r.consumer.origin.text!r}: {r.reason}"
            for r in fused.refusals
        ]
        self._keep_stage("refusals.txt", "\n".join(refusals))

    def keep_launches(self, areas: Sequence[FusedArea], kernels: Sequence[Kernel]) -> None:
        lines = [
            f"{kernel.routine.name}: {kernel.tasks} tasks, {kernel.cost} cycles, {area.origins}"
            for area, kernel in zip(areas, kernels, strict=True)
        ]
        self._keep_stage("launches.txt", "\n".join(lines))

    def keep_routine(self, routine: Routine) -> None:
        self._write(f"kernels/{routine.name}.loops", format_routine(routine))

    def keep_source(self, routine: Routine, source: str) -> None:
        self._write(f"kernels/{routine.name}.ll", source)

    def keep_assembly(self, routine: Routine, assembly: str) -> None:
        self._write(f"kernels/{routine.name}.s", assembly)

    def keep_jobs(self, jobs: JobTable) -> None:
        self._jobs += map(str, jobs)
        self._write("jobs.txt", "\n".join(self._jobs))

    def _keep_stage(self, name: str, text: str) -> None:
        self._write(f"{self._stages:02}-{name}", text)
        self._stages += 1

    def _write(self, name: str, text: str) -> None:
        (self.path / name).write_text(text + "\n", "utf-8", "backslashreplace")


def _format_area(area: FusedArea, name: str) -> str:
    heading = f"# {area.mode.value} {area.pattern.name.lower()}, dominated by {area.dominant.op}"
    return f"{heading}\n{format_graph(area.as_graph(), name)}"
