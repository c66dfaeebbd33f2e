"""Packages' own tests pass with their Python functions wrapped in `jit`."""

import importlib.util

import pytest

from support.package_suites import SUITES, compare, summary

_QUICK = ("scipy.signal", "scipy.linalg")


@pytest.mark.parametrize(
    "suite",
    [
        pytest.param(x, marks=pytest.mark.models if x in _QUICK else pytest.mark.fuzz)
        for x in SUITES
    ],
)
def test_what_passes_without_jit_passes_with_it(suite, record_property):
    package = suite.partition(".")[0]
    for name in (package, *["hypothesis"] * (package == "numpy")):
        if not importlib.util.find_spec(name):
            pytest.skip(f"{name} is not installed")
    found = compare(suite)
    print(summary([found]))
    compiled = sum(has_code for has_code, _ in found.functions.values())
    record_property("tests of other packages ran under `jit`", found.passing)
    record_property("of their functions were called", len(found.functions))
    record_property("of those compiled", compiled)
    assert found.passing and compiled
    assert not found.failures
