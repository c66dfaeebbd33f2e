"""A pytest plugin that runs a package's own tests with its Python functions wrapped in `jit`.

    pytest -p support.wrapping --wrap numpy.polynomial --outcomes out.json --pyargs ...

It writes which tests passed, and for each function that was called, why Python ran it, if it did.
"""

import importlib
import json
import re
import sys
from types import FunctionType, SimpleNamespace

import plait
from plait.api.jit import compiling, fallback

_outcomes = {}
_wrapped = {}  # by the plain function
_reasons = {}  # by the jitted function's `Fallback`


def pytest_addoption(parser):
    parser.addoption("--wrap", action="append", default=[], help="a module, with those below it")
    parser.addoption("--outcomes")


def pytest_configure(config):
    names = config.getoption("--wrap")
    for name in names:
        importlib.import_module(name)
    prefixes, packages = tuple(f"{name}." for name in names), {x.split(".")[0] for x in names}
    modules = [x for name, x in list(sys.modules.items()) if name.split(".")[0] in packages]
    for module in modules:
        _wrap_within(module, prefixes)
        for kind in list(vars(module).values()):
            if isinstance(kind, type) and kind.__module__ == module.__name__:
                _wrap_within(kind, prefixes)
    for table in (x for module in modules for x in vars(module).values() if type(x) is dict):
        table |= {_wrapped[key]: x for key, x in table.items() if key in _wrapped}  # as SciPy keeps
    # Many suites turn warnings into errors, or count them.
    compiling.warnings = SimpleNamespace(warn=lambda *args, **kwargs: None)
    fallback.Fallback._warn = lambda self, reason: _reasons.setdefault(self, reason)


def _wrap_within(owner, prefixes):
    for name, value in list(vars(owner).items()):
        is_chosen = type(value) is FunctionType and f"{value.__module__}.".startswith(prefixes)
        if is_chosen and not (name.startswith("__") and name != "__call__"):
            if value not in _wrapped:
                _wrapped[value] = plait.jit(value)
            setattr(owner, name, _wrapped[value])


def pytest_runtest_logreport(report):
    if report.failed:
        _outcomes[report.nodeid] = str(report.longrepr)[-2000:]
    elif report.when == "call" and report.passed:
        _outcomes.setdefault(report.nodeid, "")


def pytest_sessionfinish(session):
    functions = {}
    for plain, jitted in _wrapped.items():
        reason = _reasons.get(jitted._fallback, "")
        if reason or jitted._variants:
            cause = re.sub(r"^\S+:\d+: ", "", reason.partition("\n")[0])
            functions[f"{plain.__module__}.{plain.__qualname__}"] = bool(jitted._variants), cause
    with open(session.config.getoption("--outcomes"), "w") as file:
        json.dump({"failures": _outcomes, "functions": functions}, file)
