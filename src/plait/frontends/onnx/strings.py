"""What kernels do with strings: move them, and find them in a table. All else is a host call."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count

import numpy as np

from plait.frontends.onnx.registry import Strings
from plait.frontends.strings import PADDING, encode_strings
from plait.ir.graph import require
from plait.ir.sizes import Size, maximum, minimum, product
from plait.ir.types import Array, DType
from plait.ops.composites.indexing import take
from plait.ops.composites.ordering import search_sorted
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import concatenate, narrow, pad
from plait.ops.composites.tracer import Tracer

MOVERS = {
    *("Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze"),
    *("Where", "ai.onnx.ml.ArrayFeatureExtractor"),
}
"""Operators that only move the elements of their data."""


def move_strings(
    translate: Callable[[Sequence[Tracer | None]], Sequence[Tracer]],
    inputs: Sequence[Tracer | None],
    first: int = 0,
) -> Strings:
    """Applies one of `MOVERS` to the positions of the strings, and then gathers those.

    Its data starts at the input `first`.
    """
    texts = [x for x in inputs if isinstance(x, Strings)]
    before, rest = inputs[:first], inputs[first + len(texts) :]
    require(
        not any(isinstance(x, Strings) for x in (*before, *rest)),
        "it takes strings only as its data",
    )
    width = reduce(maximum, (x.shape[-1] for x in texts))
    positions: list[Tracer] = []
    start: Size = 0
    for x in texts:
        length = product(x.shape[:-1])
        places = x.composer.iota(length).reshape(x.shape[:-1])
        positions.append(places if start == 0 else places + start)
        start += length
    (moved,) = translate([*before, *positions, *rest])
    if len(texts) == 1 and moved.value is positions[0].value:
        return texts[0]
    return Strings.of(take(concatenate([_rows(x, width) for x in texts], 0), moved, 0))


def find_strings(keys: Array, x: Tracer) -> tuple[Tracer, Tracer]:
    """For each string of `x`: which of the distinct `keys` it may be, and whether it is.

    That key is found by a linear hash of the bytes, which is chosen so that no two keys collide.
    """
    codes = np.pad(encode_strings(keys), [(0, 0), (0, 1)], constant_values=PADDING)
    for seed in count():
        factors = np.random.default_rng(seed).integers(-(2**63), 2**63, codes.shape[1])
        hashes, order = np.unique(codes.astype(np.int64) @ factors, return_index=True)
        if len(hashes) == len(keys):
            break
    constant, rows = x.composer.constant, _rows(x, codes.shape[1])
    hashed = reduce_sum(rows.cast(DType.INT64) * constant(factors), [1]).reshape(rows.shape[:1])
    nearest = take(constant(order), search_sorted(constant(hashes[:-1]), hashed), 0)
    matches = reduce_sum(take(constant(codes), nearest, 0).equals(rows).cast(DType.INT32), [1])
    return nearest.reshape(x.shape[:-1]), matches.equals(codes.shape[1]).reshape(x.shape[:-1])


def _rows(x: Tracer, width: Size) -> Tracer:
    """A row of bytes for each string, cut or padded to `width`."""
    *outer, given = x.shape
    rows = x.reshape((product(outer), given))
    if width == given:
        return rows
    kept = minimum(given, width)
    padded = pad(narrow(rows, 1, 0, kept), [(0, 0), (0, width - kept)], PADDING)
    return padded.reshape((product(outer), width))
