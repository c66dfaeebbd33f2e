"""Operators that make, split, match and count strings."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from onnx import TensorProto

from plait.errors import CompileError
from plait.frontends.onnx.host_operators.definitions import (
    HostKernel,
    HostOperators,
    HostType,
    samples,
    shape_preserving,
)
from plait.frontends.onnx.host_operators.patterns import compile_re2, longest_matches
from plait.frontends.onnx.ml.definitions import column
from plait.frontends.onnx.registry import Ints, choose
from plait.frontends.onnx.tensors import numpy_dtype
from plait.ir.types import Array

operators = HostOperators()

_WHITESPACE = " \t\n\v\f\r"
_START_OF_TEXT, _END_OF_TEXT = "\x02", "\x03"


def _each(function: Callable[[Any], object], x: Array, dtype: Any = object) -> Array:
    return np.array(list(map(function, x.ravel().tolist())), dtype).reshape(x.shape)


def _spelled(item: str | float) -> str:
    if isinstance(item, float):
        return "NaN" if math.isnan(item) else f"{item:.8g}".replace("inf", "INF")
    return item if isinstance(item, str) else str(int(item))


def _whole(text: str) -> int:
    """The digits before a decimal point."""
    return int(re.sub(r"(?<=\d)\.\d*\s*$", "", text))


def _converted(x: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.hasobject:
        return _each(_spelled, x)
    if dtype.kind in "biu":
        return _each(_whole, x).astype(dtype)
    return _each(float, x, float).astype(dtype)


def _cast_type(x: HostType, dtype: np.dtype[Any]) -> list[HostType]:
    if dtype.itemsize == 1 and dtype.isbuiltin != 1:
        raise CompileError(f"strings cannot be cast to {dtype}; cast them to float32 first")
    return [HostType(dtype, x.shape)]


@operators.add("Cast")
def _cast(*, to: int = TensorProto.STRING, **rounding: object) -> HostKernel:
    dtype = numpy_dtype(to)
    return HostKernel(lambda x: [_converted(x, dtype)], lambda x: _cast_type(x, dtype))


@operators.add("CastLike")
def _cast_like(**rounding: object) -> HostKernel:
    return HostKernel(
        lambda x, like: [_converted(x, like.dtype)], lambda x, like: _cast_type(x, like.dtype)
    )


@operators.add("RegexFullMatch")
def _regex_full_match(*, pattern: str = "") -> HostKernel:
    matches = compile_re2(pattern).fullmatch
    return shape_preserving(lambda x: _each(matches, x, bool), bool)


def _padded(rows: Sequence[Sequence[str]], shape: Sequence[int], padding: str) -> Array:
    width = max(map(len, rows), default=0)
    filled = [[*row, *[padding] * (width - len(row))] for row in rows]
    return np.array(filled, object).reshape((*shape, width))


@operators.add("StringSplit")
def _string_split(*, delimiter: str = "", maxsplit: int = -1) -> HostKernel:
    def parts(text: str) -> list[str]:
        if not (text := text if delimiter else text.strip(_WHITESPACE)):
            return []
        if delimiter:
            return text.split(delimiter, maxsplit)
        return (
            re.split(f"[{_WHITESPACE}]+", text, maxsplit=max(maxsplit, 0)) if maxsplit else [text]
        )

    def run(x: Array) -> list[Array]:
        rows = list(map(parts, x.ravel()))
        return [_padded(rows, x.shape, ""), np.reshape(list(map(len, rows)), x.shape)]

    return HostKernel(run, lambda x: [HostType(object, (*x.shape, None)), HostType("i8", x.shape)])


@operators.add("com.microsoft.Tokenizer")
def _tokenizer(
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> HostKernel:
    """Tokens match `tokenexp`, or lie between `separators`. An empty one parts all characters."""
    if bool(separators) == bool(tokenexp) or mincharnum < 1:
        raise ValueError("it needs either separators or tokenexp, and a positive mincharnum")
    patterns = list(map(compile_re2, separators or [tokenexp]))

    def between(pattern: re.Pattern[str], text: str) -> Iterator[str]:
        cuts = [0, *(end for span in longest_matches(pattern, text, 1) for end in span), len(text)]
        parts = (text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True))
        return (part for part in parts if len(part) >= mincharnum)

    def tokens(text: str) -> list[str]:
        if tokenexp:
            return [text[slice(*span)] for span in longest_matches(patterns[0], text, mincharnum)]
        if list(separators) == [""]:
            return list(text)
        parts = [text]
        for pattern in patterns:
            parts = [inner for part in parts for inner in between(pattern, part)]
        return parts

    def run(x: Array) -> list[Array]:
        rows = list(map(tokens, x.ravel()))
        is_marked = mark and any(rows)
        rows = [[_START_OF_TEXT, *row, _END_OF_TEXT] for row in rows] if is_marked else rows
        return [_padded(rows, x.shape, pad_value)]

    return HostKernel(run, lambda x: [HostType(object, (*x.shape, None))])


def _lower(text: str) -> str:
    """A character at a time, and each to one character, as C's locales map them."""
    return "".join(character.lower()[0] for character in text)


def _upper(text: str) -> str:
    return "".join(upper if len(upper := old.upper()) == 1 else old for old in text)


@operators.add("StringNormalizer")
def _string_normalizer(
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> HostKernel:
    if locale[:2].lower() in ("az", "tr"):
        raise CompileError(f"the locale {locale!r}, which has a dotless i, is not supported")
    actions: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": _lower, "UPPER": _upper}
    changed = choose("case_change_action", case_change_action, actions)
    compared = actions["NONE" if is_case_sensitive else "LOWER"]
    stops = set(map(compared, stopwords))

    def run(x: Array) -> list[Array]:
        (words,) = samples(x)
        kept = [changed(word) for word in words if compared(word) not in stops]
        return [np.array(kept or [""], object, ndmin=x.ndim)]

    return HostKernel(run, lambda x: [HostType(object, (*x.shape[:-1], None))])


@operators.add("TfIdfVectorizer")
def _tf_idf_vectorizer(
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> HostKernel:
    choose("mode", mode, dict.fromkeys(["TF", "IDF", "TFIDF"]))
    pool, width = column(pool_strings, pool_int64s).tolist(), max(ngram_indexes) + 1
    grams = [
        tuple(pool[start : start + length])
        for length, (first, end) in enumerate(pairwise([*ngram_counts, len(pool)]), 1)
        for start in range(first, min(end, len(pool)), length)
    ]
    places = dict(zip(grams, ngram_indexes, strict=True))
    factors = np.ones(width)
    if weights and mode != "TF":
        factors[list(ngram_indexes)] = weights

    def grams_in(row: list[Any]) -> Iterator[tuple[Any, ...]]:
        for length in range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1):
            for step in range(1, min(max_skip_count, len(row)) + 2 if length > 1 else 2):
                yield from zip(*(row[n * step :] for n in range(length)), strict=False)

    def run(x: Array) -> list[Array]:
        rows = samples(x).tolist()
        counts = np.zeros((len(rows), width), np.float32)
        for row, items in zip(counts, rows, strict=True):
            np.add.at(row, [places[gram] for gram in grams_in(items) if gram in places], 1)
        counts = counts.clip(max=1) if mode == "IDF" else counts
        return [np.reshape(counts * factors, (*x.shape[:-1], width))]

    return HostKernel(run, lambda x: [HostType(np.float32, (*x.shape[:-1], width))])
