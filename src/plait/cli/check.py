"""`plait check`."""

import math
from collections.abc import Sequence

from plait.api.names import plain
from plait.cli.arguments import ModelFile, open_call, print_inputs, settle_threads
from plait.cli.terminal import print_json, print_rows, working
from plait.diagnostics.check import check


def check_model(file: ModelFile, arguments: Sequence[str], as_json: bool) -> bool:
    """Returns whether all is well."""
    settle_threads()
    model, inputs, made_up = open_call(file, arguments)
    with working("Comparing with the reference"):
        verdict = check(model, inputs)
    differences = {s.name: x for s, x in zip(model.outputs, verdict.differences, strict=True)}
    if as_json:
        print_json(
            {
                "ok": verdict.is_good,
                "finding": verdict.finding,
                "node": verdict.node,
                "message": verdict.message,
                "differences": {k: x if math.isfinite(x) else None for k, x in differences.items()},
                "made_up": made_up,
            }
        )
    else:
        print_inputs(inputs, made_up)
        print_rows([("Output", "Difference"), *((k, f"{x:.1e}") for k, x in differences.items())])
        print(f"\n{plain(verdict.message)}")
    return verdict.is_good
