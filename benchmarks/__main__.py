"""Measure Plait beside its peers, and print Markdown tables. docs/performance.md explains them."""

import argparse
import compileall
import importlib.metadata
import logging
import os
import platform
import shlex
import sys
import tempfile
from pathlib import Path

import llvmlite.binding as llvm

import plait
from benchmarks.bench import Bench, log
from benchmarks.models import MODELS
from benchmarks.networks import NETWORKS
from benchmarks.process import BenchmarkError
from benchmarks.programs.cases import CASES
from benchmarks.programs.compilers import Compiler
from benchmarks.programs.differentiators import Differentiator
from benchmarks.suites import (
    attention,
    control,
    denormals,
    eager,
    gradients,
    latency,
    libraries,
    narrow,
    operators,
    overlap,
    programs,
    pytorch,
    runtime,
    startup,
)
from benchmarks.systems import System
from benchmarks.tables import replace_region

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"

_EVERY_MODEL = MODELS | NETWORKS

PARTS = {
    "latency": latency.latency,
    "operators.nodes": operators.nodes_alone,
    "operators.trees": operators.trees,
    "attention": attention.attention,
    "narrow.decoding": narrow.decoding,
    "narrow.qdq": narrow.qdq,
    "narrow.options": narrow.options,
    "narrow.accuracy": narrow.accuracy,
    "denormals": denormals.denormals,
    "runtime.branches": runtime.branches,
    "runtime.diamonds": runtime.diamonds,
    "runtime.profiling": runtime.profiling,
    "control.loop": control.loop,
    "control.recursion": control.recursion,
    "control.endurance": control.endurance,
    "programs": programs.programs,
    "libraries.calls": libraries.calls,
    "libraries.pools": libraries.pools,
    "eager": eager.eager,
    "gradients.steps": gradients.steps,
    "gradients.transformations": gradients.transformations,
    "gradients.growth": gradients.growth,
    "overlap.siblings": overlap.siblings,
    "pytorch.inference": pytorch.inference,
    "pytorch.training": pytorch.training,
    "startup.cold": startup.cold,
    "startup.warm": startup.warm,
    "startup.first_calls": startup.first_calls,
    "startup.growth": startup.growth,
    "startup.tuning": startup.tuning,
}


def _parts_named(name: str) -> list[str]:
    if parts := [part for part in PARTS if name in (part, part.partition(".")[0])]:
        return parts
    raise argparse.ArgumentTypeError(f"no suite `{name}`; there are {', '.join(PARTS)}")


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        type=_parts_named,
        default=[list(PARTS)],
        metavar="SUITE",
        help=f"a suite, or one part of it (default: all of {', '.join(PARTS)})",
    )
    parser.add_argument(
        "--model", action="append", choices=_EVERY_MODEL, help="only this; repeatable"
    )
    parser.add_argument("--program", action="append", choices=CASES, help="only this; repeatable")
    parser.add_argument("--quick", action="store_true", help="fewer rounds, and one shape a model")
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{PAGE.name}")
    return parser.parse_args(arguments)


def _conditions(part: str) -> str:
    """Stored under every table, since the tables of one page may come from different runs."""
    described = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    cpu = described.strip("\t :") or platform.machine()
    packages = {system.value: str(system) for system in System}
    if part in ("programs", "startup.first_calls"):
        packages = {each.package: each.package for each in Compiler}
    elif part == "eager" or part.startswith("overlap"):
        packages = {"plait": "Plait", "numpy": "NumPy"}
    elif part.startswith("libraries"):
        packages = {"plait": "Plait", "numpy": "NumPy", "scipy": "SciPy"}
    elif part.startswith("pytorch"):
        packages = {"plait": "Plait", "torch": "PyTorch", "transformers": "transformers"}
    elif part.startswith("gradients"):
        packages = {each.package: each.package for each in Differentiator}
    versions = (f"{title} {importlib.metadata.version(name)}" for name, title in packages.items())
    command = shlex.join(["python", "-m", "benchmarks", *sys.argv[1:]])
    cores = len(os.sched_getaffinity(0))
    return f"{cpu} ({llvm.get_host_cpu_name()}), {cores} cores; {', '.join(versions)}; `{command}`"


def main() -> None:
    arguments = parse_arguments(sys.argv[1:])
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    # pip gave the peers their bytecode. An editable install may have none, or a stale one.
    compileall.compile_dir(Path(plait.__file__).parent, quiet=1)
    names = tuple(dict.fromkeys(arguments.program or CASES))
    for part in dict.fromkeys(part for suite in arguments.suites for part in suite):
        chosen = arguments.model or (_EVERY_MODEL if part == "latency" else MODELS)
        models = tuple(_EVERY_MODEL[name] for name in dict.fromkeys(chosen))
        log.info("Measuring %s", part)
        print(conditions := _conditions(part), flush=True)
        with tempfile.TemporaryDirectory(prefix="plait-benchmarks-") as scratch:
            for table in PARTS[part](Bench(models, arguments.quick, Path(scratch), names)):
                print(f"\n### {table.name}\n\n{table.markdown()}\n", flush=True)
                if arguments.write:
                    text = f"{table.markdown()}\n\n<sub>{conditions}</sub>"
                    page = replace_region(PAGE.read_text("utf-8"), table.name, text)
                    PAGE.write_text(page, "utf-8")
                    if table.chart:
                        PAGE.with_name(f"{table.name}.svg").write_text(table.chart, "utf-8")


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
