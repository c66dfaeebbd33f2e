"""`plait run`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from plait.api.inputs import is_float
from plait.api.names import listing, plain
from plait.cli.arguments import (
    ModelFile,
    check_destination,
    describe_array,
    name_dtype,
    parse_inputs,
    require_tensors,
    settle_threads,
)
from plait.cli.array_files import as_tables, write_arrays
from plait.cli.terminal import print_json
from plait.ir.types import Array


def run_model(
    file: ModelFile,
    inputs: Sequence[str],
    destination: Path | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Values are printed only if they are not written to a file."""
    if destination:
        check_destination(destination, ".npz")
    settle_threads(threads)
    model = file.open()
    require_tensors(model.outputs)
    outputs = as_tables(model(parse_inputs(inputs, model.inputs)))
    keys = {spec.name: spec.keys for spec in model.outputs if spec.keys}
    if destination:
        write_arrays(destination, outputs)
    if as_json:
        described = {name: _as_json(array, not destination) for name, array in outputs.items()}
        for name in keys:
            described[name]["keys"] = keys[name]
        print_json({"outputs": described})
        return
    for name, array in outputs.items():
        print(f"{plain(name)}: {describe_array(array)}")
        if name in keys:
            print(f"Its columns are {listing(keys[name])}")
        if not destination:
            print(np.array2string(array, threshold=200))
    if destination:
        print(f"Wrote {plain(str(destination))}")


def _as_json(array: Array, with_values: bool) -> dict[str, object]:
    described: dict[str, object] = {"dtype": name_dtype(array), "shape": array.shape}
    if with_values:
        values = array.astype(object)
        if is_float(array.dtype):
            # JSON has no such numbers. Python's float() and JavaScript's Number() read these.
            values[np.isnan(array)] = "NaN"
            values[values == np.inf] = "Infinity"
            values[values == -np.inf] = "-Infinity"
        described["values"] = values.tolist()
    return described
