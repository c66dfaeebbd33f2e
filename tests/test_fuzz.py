"""A mutated model runs, or raises one of Plait's errors. It never dies, hangs or leaves a buffer.

The models are ONNX's own cases, and those of ONNX Runtime's operators.
`-m fuzz` tries many more seeds; a failure names its seed.
"""

import math
import signal
from collections import defaultdict
from functools import cache

import pytest

from support.capped import FAULT, outcomes
from support.microsoft_cases import CASES, one_node
from support.mutations import mutated
from support.onnx_cases import data_of, node_cases

SHORT = range(200)
LONG = [range(start, start + 1000) for start in range(1000, 21_000, 1000)]
_MAX_OF_ONE_OPERATOR = 8


@cache
def valid_models():
    """A few of each operator, so that those with hundreds of cases do not crowd out the rest."""
    models = {
        name: (case.model, next(data_of(case))[0])
        for name, case in sorted(node_cases().items())
        if "_expanded" not in name and case.model.ByteSize() < 20_000
    }
    for case in CASES:
        op_type, arrays, settings = case.values
        models[case.id] = one_node(op_type, arrays, **settings)
    groups = defaultdict(list)
    for name, (model, _) in models.items():
        groups[model.graph.node[-1].op_type].append(name)
    return {
        name: models[name]
        for names in groups.values()
        for name in names[:: math.ceil(len(names) / _MAX_OF_ONE_OPERATOR)]
    }


def is_slow_reference(outcome):
    """Nothing can stop ONNX's own evaluator when an attribute asks it for 2**40 steps."""
    has_expired = outcome.message.startswith(signal.strsignal(signal.SIGPROF))
    return has_expired and "onnx/reference/ops" in outcome.message


@pytest.mark.parametrize(
    "seeds", [SHORT, *(pytest.param(each, marks=pytest.mark.fuzz) for each in LONG)], ids=str
)
def test_a_mutated_model_runs_or_raises(seeds):
    descriptions, trials = zip(*(mutated(seed, valid_models()) for seed in seeds), strict=True)
    found = outcomes(trials, seconds=60, guarded=True)
    faults = [
        f"{description}\n{outcome.message}"
        for description, outcome in zip(descriptions, found, strict=True)
        if outcome.kind == FAULT and not is_slow_reference(outcome)
    ]
    assert not faults, "\n\n".join(faults)
    kinds = [outcome.kind for outcome in found]
    assert kinds.count("ran") > len(seeds) / 4, "too few mutants get as far as their kernels"
    assert {"ModelError", "InputError"} <= set(kinds)
