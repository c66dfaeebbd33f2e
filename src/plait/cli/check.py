"""`plait check`."""

import math
from collections.abc import Mapping, Sequence

from plait.api.names import plain
from plait.cli.arguments import ModelFile, open_call, print_inputs, settle_threads
from plait.cli.terminal import print_json, print_rows, working
from plait.diagnostics.check import check
from plait.diagnostics.lossy_options import costs_of_options, without_loss


def check_model(file: ModelFile, arguments: Sequence[str], as_json: bool) -> bool:
    """Returns whether all is well."""
    settle_threads()
    model, inputs, made_up = open_call(file, arguments)
    with working("Comparing with the reference"):
        lossless = without_loss(model)
        verdict = check(lossless, inputs)
        costs = costs_of_options(model, lossless, inputs) if verdict.is_good else {}
    differences = {s.name: x for s, x in zip(model.outputs, verdict.differences, strict=True)}
    if as_json:
        print_json(
            {
                "ok": verdict.is_good,
                "finding": verdict.finding,
                "node": verdict.node,
                "message": verdict.message,
                "differences": _as_json(differences),
                "costs": {label: _as_json(cost) for label, cost in costs.items()},
                "made_up": made_up,
            }
        )
    else:
        print_inputs(inputs, made_up)
        columns = (differences, *costs.values())
        rows = [(name, *(f"{column[name]:.1e}" for column in columns)) for name in differences]
        print_rows([("Output", "Difference", *costs), *rows])
        print(f"\n{plain(verdict.message)}")
        if costs:
            print("That is without the options that round. Their columns show what each changes.")
    return verdict.is_good


def _as_json(differences: Mapping[str, float]) -> dict[str, float | None]:
    return {name: x if math.isfinite(x) else None for name, x in differences.items()}
