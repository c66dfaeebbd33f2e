"""Regular expressions in RE2's syntax, which ONNX prescribes, rewritten for Python's `re`.

The two differ in their classes: RE2's \\w, \\d, \\s and \\b know only ASCII, and it also has POSIX
classes and Unicode categories.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby

from plait.errors import CompileError

_POSIX = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
"""Each class as the first and the last character of each of its ranges, in ascending order."""
_PERL = {"d": _POSIX["digit"], "s": "\t\n\f\r  ", "w": _POSIX["word"]}
_ESCAPE = r"\\[pPx]\{[^}]*\} | \\[pP]. | \\."
_IN_SET = re.compile(rf"\[:\^?\w+:\] | {_ESCAPE} | .", re.S | re.X)
_PIECE = re.compile(
    rf"\\Q.*?(?:\\E|\Z) | \[\^?\]?(?>\[:\^?\w+:\]|\\.|[^]])*\] | \(\?<\w | \{{, | {_ESCAPE} | .",
    re.S | re.X,
)
_HOLDS_NEGATION = re.compile(r"\[.*(?:\\[WP]|\\p\{\^|\[:\^)", re.S)
_RESPELLED = {r"\b": r"(?a:\b)", r"\B": r"(?a:\B)", r"\z": r"\Z", "{,": r"\{,"}
_END = r"(?:\Z|(?=\n^))"
"""Python's $ also matches before a final newline, which RE2's does only in multi-line mode."""


def compile_re2(pattern: str) -> re.Pattern[str]:
    try:
        pieces = _PIECE.findall(pattern)
        # RE2 folds the case of a class before it negates it, and Python would do so afterwards.
        if re.search(r"\(\?[a-z]*i", pattern) and any(map(_HOLDS_NEGATION.match, pieces)):
            raise ValueError("a set cannot hold a negated class where case is ignored")
        return re.compile("".join(map(_translated, pieces)))
    except (re.error, KeyError, ValueError, OverflowError, RecursionError) as error:
        raise CompileError(f"the pattern {pattern!r} is not supported: {error}") from None


def longest_matches(pattern: re.Pattern[str], text: str, least: int) -> Iterator[tuple[int, int]]:
    """The spans of the leftmost-longest matches that have at least `least` characters."""
    position = 0
    while position <= len(text) and (match := pattern.search(text, position)):
        start, end = match.span()
        while longer := _leaving_fewer(pattern, len(text) - end).match(text, start):
            end = longer.end()
        if end - start >= least:
            yield start, end
        position = end if end - start >= max(least, 1) else start + 1


@lru_cache(4096)
def _leaving_fewer(pattern: re.Pattern[str], count: int) -> re.Pattern[str]:
    """Matches as `pattern` does, but only so that fewer than `count` characters follow."""
    body = re.sub(r"^(?:\(\?[a-z]+\))+", "", pattern.pattern)
    return re.compile(rf"(?:{body})(?!(?s:.){{{count}}})", pattern.flags)


def _translated(piece: str) -> str:
    if piece.startswith(r"\Q"):
        return re.escape(piece[2:].removesuffix(r"\E"))
    if piece.startswith("(?<"):
        return f"(?P{piece[2:]}"
    if piece.startswith("[") and len(piece) > 1:
        opening = "[^" if piece.startswith("[^") else "["
        return f"{opening}{''.join(map(_in_set, _IN_SET.findall(piece[len(opening) : -1])))}]"
    if negated := re.fullmatch(r"\\(W)|\\(P)([^^]+)|\\(p\{)\^(.+)", piece):
        letter, *name = filter(None, negated.groups())
        return "[^" + _in_set("".join(["\\", letter.lower(), *name])) + "]"
    if re.match(r"\\([dDsSwpP]|x\{)", piece):
        return f"[{_in_set(piece)}]"
    return _END if piece == "$" else _RESPELLED.get(piece, piece)


def _in_set(piece: str) -> str:
    """What stands for a character or a class between Python's brackets."""
    if piece.startswith("[:"):
        return _ranges(_POSIX[piece.strip("[:^]")], is_negated="^" in piece)
    if piece.startswith(r"\x{"):
        return re.escape(chr(int(piece[3:-1], 16)))
    if piece[:2] in (r"\p", r"\P"):
        is_negated = (piece[1] == "P") != ("^" in piece)
        return _ranges(_category(piece[2:].strip("{^}")), is_negated=is_negated)
    if piece[1:].lower() in _PERL:
        return _ranges(_PERL[piece[1].lower()], is_negated=piece.isupper())
    return piece if piece == "-" or len(piece) > 1 else re.escape(piece)


def _ranges(ends: str, *, is_negated: bool) -> str:
    bounds = [ord(end) + n % 2 for n, end in enumerate(ends)]
    bounds = [0, *bounds, sys.maxunicode + 1] if is_negated else bounds
    pairs = zip(bounds[::2], bounds[1::2], strict=True)
    return "".join(rf"\U{start:08x}-\U{stop - 1:08x}" for start, stop in pairs if start < stop)


@cache
def _category(name: str) -> str:
    """A general category of Unicode, such as L or Lu, in the form of `_POSIX`."""
    runs = [run for category, run in _category_runs() if name and category.startswith(name)]
    if not runs:
        raise ValueError(f"{name!r} is not a general category of Unicode")
    return "".join(runs)


@cache
def _category_runs() -> list[tuple[str, str]]:
    groups = groupby(map(chr, range(sys.maxunicode + 1)), unicodedata.category)
    runs = [(category, "".join(run)) for category, run in groups if category != "Cn"]
    return [(category, run[0] + run[-1]) for category, run in runs]
