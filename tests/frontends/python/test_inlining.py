"""Callees that are compiled once and shared by several calls."""

import importlib.util

import numpy as np
import pytest

import plait
from plait.api.jit.tracing import trace
from plait.frontends.calls.history import History

LEAVES = {
    "scalars": ("return x * 0.5 + k", 1.5),
    "arrays": ("return np.tanh(x) + k", np.linspace(0, 1, 5)),
    "writes": ("x[k % 5] += x[0] * 0.25 - x[k % 5] * 0.5; return x", np.linspace(1, 2, 5)),
}


def nested(folder, depth, leaf):
    """Each helper calls the next from four places, with other constants each time."""
    lines = ["import numpy as np", "def f0(x, k):", f"    {leaf}"]
    for level in range(1, depth + 1):
        lines.append(f"def f{level}(x, k):")
        lines += [f"    x = f{level - 1}(x, k + {n})" for n in range(4)]
        lines.append("    return x")
    (path := folder / f"nested{depth}.py").write_text("\n".join(lines))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return getattr(module, f"f{depth}")


@pytest.mark.parametrize("kind", LEAVES)
def test_nested_helpers_give_the_plain_result(kind, tmp_path):
    leaf, x = LEAVES[kind]
    function, mine, theirs = nested(tmp_path, 5, leaf), x * 1, x * 1
    np.testing.assert_allclose(plait.jit(function)(mine, 1), function(theirs, 1), 1e-12)
    np.testing.assert_allclose(mine, theirs, 1e-12)


def test_the_module_grows_about_linearly_with_the_depth(tmp_path):
    def nodes(depth):
        function = nested(tmp_path, depth, LEAVES["scalars"][0])
        return sum(1 for _ in trace(function, (1.5, 1), {}, History(), True).module.walk())

    assert nodes(8) < 3 * nodes(5)


def test_a_callee_that_needs_its_constants_is_inlined_after_all(tmp_path, monkeypatch):
    monkeypatch.setattr("plait.frontends.python.inlining.MAX_COPIED_STATEMENTS", 0)
    function = nested(tmp_path, 3, "return x + x.sum(axis=k % 2, keepdims=True) / 99")
    x = np.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(plait.jit(lambda x: function(x, 0))(x), function(x, 0), 1e-12)
