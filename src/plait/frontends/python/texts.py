"""Candidate source texts of a function. `source.py` checks which one matches its bytecode."""

import linecache
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType

_MAX_VERSIONS = 4
_MAX_ENTRIES = 2000  # of the prompt's history
_remembered: dict[str, list[Sequence[str]]] = {}  # by the name of their file


def remember(function: FunctionType, lines: Sequence[str] | None = None) -> None:
    """Keeps the lines of a function's file, which may be edited before the function is called."""
    path = function.__code__.co_filename
    if lines is None:
        linecache.checkcache(path)
        lines = linecache.getlines(path, function.__globals__)
    if lines and lines not in (versions := _remembered.setdefault(path, [])):
        versions[:] = [lines, *versions][:_MAX_VERSIONS]


def texts_of(function: FunctionType) -> Iterator[Sequence[str]]:
    """Each as its lines, the likeliest first."""
    code = function.__code__
    path = code.co_filename
    yield from list(_remembered.get(path, ()))
    yield linecache.getlines(path, function.__globals__)
    linecache.checkcache(path)  # the module may have been loaded again
    yield linecache.getlines(path, function.__globals__)
    if path == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)].splitlines(keepends=True)
    if path.startswith("<stdin"):
        name = code.co_qualname.partition(".")[0].strip("<>")
        yield from (lines for lines in _typed() if name in "".join(lines))


def _typed() -> Iterator[list[str]]:
    """The statements in the history of the plain prompt, the latest first."""
    if (readline := sys.modules.get("readline")) is None:
        return
    count, lines = readline.get_current_history_length(), list[str]()
    for n in range(count, max(count - _MAX_ENTRIES, 0), -1):
        lines.insert(0, line := f"{readline.get_history_item(n)}\n")
        is_decorated = (readline.get_history_item(n - 1) or "").startswith("@")
        if not (line[0] in " \t)]}" or is_decorated):
            yield lines
            lines = []
