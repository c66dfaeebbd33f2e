"""The disk cache, from one process to the next, and source that is in no file."""

import json
import linecache
import os
import subprocess
import sys

import numpy as np
import pytest

import plait

SCRIPT = """
import json, sys
import numpy as np, plait, callee

@plait.jit
def total(x):
    result = 0.0
    for item in x[x > 0]:
        result += callee.change(item)
    return result

result = total(np.arange(4.0))
print(json.dumps([result, plait.stats().graphs_compiled, "plait.compiler" in sys.modules]))
"""


def test_a_new_process_uses_the_cache_until_a_callee_or_its_global_changes(tmp_path):
    def run(operator, constant):
        text = f"CONSTANT = {constant}\ndef change(x):\n    return x {operator} CONSTANT\n"
        (tmp_path / "callee.py").write_text(text)
        environment = {**os.environ, "PLAIT_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", tmp_path / "script.py"]
        return json.loads(subprocess.check_output(command, env=environment))

    (tmp_path / "script.py").write_text(SCRIPT)
    assert run("+", 2) == [12, 1, True]
    assert run("+", 2) == [12, 0, False]
    assert run("-", 2) == [0, 1, True]
    assert run("-", 3) == [-3, 1, True]


def test_host_calls_are_bound_anew_when_the_plan_comes_from_the_cache():
    def draw(rng):
        return rng.hypergeometric(90, 90, 50), rng.hypergeometric(90, 90, 50)

    for seed in (1, 2):
        before = plait.stats().graphs_compiled
        with pytest.warns(plait.FallbackWarning, match="hypergeometric"):
            assert plait.jit(draw)(np.random.default_rng(seed)) == draw(np.random.default_rng(seed))
    assert plait.stats().graphs_compiled == before


def test_a_notebook_cell_can_be_run_again_with_new_code(monkeypatch):
    """IPython keeps a cell's text in linecache, under a name that is no file."""
    names = {"plait": plait, "__name__": "__main__"}

    def run_cell(number, text):
        name = f"<ipython-input-{number}>"
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), names)

    run_cell(1, "def helper(x):\n    return x + 1\n")
    run_cell(2, "@plait.jit\ndef twice(x):\n    return helper(helper(x))\n")
    assert names["twice"](1.0) == 3
    run_cell(3, "def helper(x):\n    return x * 5\n")
    assert names["twice"](1.0) == 25
