"""The memory that a composite takes follows the size of its inputs and outputs."""

import numpy as np
import pytest

import plait
from support.large_nodes import NODES

MOST = 10  # times the inputs and outputs. Fourier transforms, in complex float64, come nearest
QUICK = ("causal-padded", "grouped", "roi-align", "nearest-across")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.conformance) for n in NODES]
)
def test_a_large_node_runs_within_a_multiple_of_its_data(name):
    proto, inputs = NODES[name]().build()
    free = plait.load(proto, strict=True)(inputs)
    limit = MOST * sum(x.nbytes for x in (*inputs.values(), *free.values()))
    limited = plait.load(proto, strict=True, threads=1, memory_limit=limit)(inputs)
    for output, x in free.items():
        np.testing.assert_array_equal(limited[output], x, strict=True)
