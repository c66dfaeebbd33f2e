"""`plait explain`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from plait.api.names import plain
from plait.cli.arguments import (
    ModelFile,
    check_destination,
    open_call,
    print_inputs,
    settle_threads,
)
from plait.cli.profiling import kernel_as_json
from plait.cli.terminal import print_json, working
from plait.diagnostics.report import explain


def explain_model(
    file: ModelFile,
    arguments: Sequence[str],
    destination: Path | None,
    threads: int | None,
    as_json: bool,
) -> None:
    if destination:
        check_destination(destination, ".html")
    settle_threads(threads)
    model, inputs, made_up = open_call(file, arguments)
    report = explain(model, inputs)
    if destination:
        with working("Drawing the report"):
            report.save(destination)
    if as_json:
        print_json(
            {
                "made_up": made_up,
                "kernels": list(map(kernel_as_json, report.kernels)),
                "fallbacks": list(map(asdict, report.fallbacks)),
                "peak_bytes": report.peak_bytes,
            }
        )
        return
    print_inputs(inputs, made_up)
    print(report)
    if destination:
        print(f"\nWrote {plain(str(destination))}")
