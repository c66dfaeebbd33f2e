"""`plait compile`."""

import time
from collections.abc import Sequence
from pathlib import Path

from plait.api.model import SUFFIX, compiled_afresh, count_variants
from plait.api.names import plain
from plait.cli.arguments import (
    ModelFile,
    check_destination,
    complete_inputs,
    describe_array,
    parse_inputs,
    settle_threads,
)
from plait.cli.terminal import UsageError, print_json
from plait.diagnostics.text import byte_size, duration


def compile_model(
    file: ModelFile,
    destination: Path,
    inputs: Sequence[str],
    tune: bool,
    exact: bool,
    as_json: bool,
) -> None:
    check_destination(destination, SUFFIX)
    settle_threads()
    start = time.perf_counter()
    model = file.open(tune=tune, exact=exact)
    example = {}
    if inputs or tune:  # a call compiles the variant that it needs, and gives the tuner its sizes
        example = complete_inputs(parse_inputs(inputs, model.inputs), model.inputs)
        if tune:
            model = compiled_afresh(model, example)
        model(example)
    if not count_variants(model):
        raise UsageError("this model compiles only for an example of its inputs: give one with -i")
    model.save(destination)
    seconds, size = time.perf_counter() - start, destination.stat().st_size
    if as_json:
        shapes = {name: array.shape for name, array in example.items()}
        print_json({"path": str(destination), "bytes": size, "seconds": seconds, "inputs": shapes})
        return
    for name, array in example.items():
        print(f"Compiled for {plain(name)}: {describe_array(array)}")
    print(f"Wrote {plain(str(destination))} ({byte_size(size)}) in {duration(seconds)}")
