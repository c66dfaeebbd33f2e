"""Runs installed packages' own test suites with and without `jit`, and compares them.

python -m support.package_suites [suite ...]      # in tests/
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

SUITES = {
    # The modules to wrap, and the tests to run.
    "numpy.polynomial": (["numpy.polynomial"], ["numpy.polynomial.tests"]),
    "scipy.signal": (["scipy.signal._waveforms"], ["scipy.signal.tests.test_waveforms"]),
    "scipy.linalg": (
        ["scipy.linalg._special_matrices"],
        ["scipy.linalg.tests.test_special_matrices"],
    ),
    "scipy.optimize": (
        [f"scipy.optimize._{name}" for name in ("zeros_py", "linesearch", "dcsrch", "lsq.common")],
        [f"scipy.optimize.tests.test_{name}" for name in ("zeros", "linesearch", "lsq_common")],
    ),
    "scipy.interpolate": (["scipy.interpolate._polyint"], ["scipy.interpolate.tests.test_polyint"]),
    "sklearn": (
        ["sklearn.metrics.cluster._supervised", "sklearn.metrics._regression", "sklearn.isotonic"],
        [
            "sklearn.metrics.cluster.tests.test_supervised",
            "sklearn.metrics.tests.test_regression",
            "sklearn.tests.test_isotonic",
        ],
    ),
    "networkx": (
        ["networkx.utils", "networkx.algorithms.graphical", "networkx.algorithms.threshold"],
        [
            "networkx.utils.tests",
            "networkx.algorithms.tests.test_graphical",
            "networkx.algorithms.tests.test_threshold",
        ],
    ),
}


@dataclass
class Comparison:
    passing: int  # the tests that pass without `jit`
    failures: dict  # those of them that fail with it, and how
    functions: dict  # for each that was called: whether it compiled, and why Python ran it


def _run(tests, modules):
    with tempfile.TemporaryDirectory() as folder:
        out, settings = Path(folder, "outcomes.json"), Path(folder, "pytest.ini")
        settings.write_text("[pytest]\n")
        command = [sys.executable, "-m", "pytest", "-q", "-c", settings, "--tb=short"]
        command += ["-p", "support.wrapping", "-p", "no:cacheprovider", f"--outcomes={out}"]
        command += [*(f"--wrap={name}" for name in modules), "--pyargs", *tests]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stdout[-3000:] + done.stderr[-3000:]
        return json.loads(out.read_text())


def compare(suite):
    modules, tests = SUITES[suite]
    plain, wrapped = _run(tests, []), _run(tests, modules)
    passing = [name for name, failure in plain["failures"].items() if not failure]
    outcomes = {name: wrapped["failures"].get(name, "it did not run") for name in passing}
    return Comparison(len(passing), {k: x for k, x in outcomes.items() if x}, wrapped["functions"])


def summary(comparisons):
    tests, failed = (sum(x) for x in zip(*((c.passing, len(c.failures)) for c in comparisons)))  # noqa: B905
    functions = [entry for c in comparisons for entry in c.functions.values()]
    compiled = sum(has_code for has_code, _ in functions)
    always = sum(not cause for _, cause in functions)
    causes = Counter(re.sub(r"`[^`]*`", "`...`", cause)[:90] for _, cause in functions if cause)
    return "\n".join(
        [
            f"{tests - failed} of {tests} tests pass ({1 - failed / tests:.1%})",
            f"{compiled} of {len(functions)} functions compiled ({compiled / len(functions):.0%}), "
            f"{always} of them for every call",
            *(f"  {count:4} {cause}" for cause, count in causes.most_common(5)),
        ]
    )


if __name__ == "__main__":
    found = []
    for name in sys.argv[1:] or SUITES:
        found.append(comparison := compare(name))
        print(f"{name}: {summary([comparison])}", flush=True)
        for test, failure in comparison.failures.items():
            print(f"FAILED {test}\n{failure}", flush=True)
    print(f"In all: {summary(found)}")
    sys.exit(any(comparison.failures for comparison in found))
