"""The reference, NumPy op by op: whether a result agrees with it, and where its NaNs come from."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from plait.diagnostics.difference import difference
from plait.errors import RunError
from plait.ir.graph import Node, Op, Pattern, Value
from plait.ir.types import Array, DType
from plait.ops.composites.encodings import limits
from plait.ops.elementwise import MAXIMUM, MINIMUM, Elementwise
from plait.ops.interpreter import Step, apply_node
from plait.ops.reductions import Reduce

Reference: TypeAlias = Callable[[Step], Sequence[Any]]
"""Gives the results of one program for one call, with each op evaluated by the step."""

_NOISE_IN_ULPS = (2, 8, 8)
_MARGIN = 4


def is_close(actual: Any, expected: Any) -> bool:
    """Floats may differ as a change in the order of a sum makes them."""
    if isinstance(expected, list | tuple) and difference(actual, expected) < np.inf:
        return all(map(is_close, actual, expected))
    is_float = isinstance(expected, np.ndarray) and DType.of(expected.dtype).is_float
    return difference(actual, expected) <= (tolerance(DType.of(expected.dtype)) if is_float else 0)


def tolerance(dtype: DType) -> float:
    """The largest `difference` at which floats agree."""
    return float(float(limits(dtype).eps) ** 0.6)


def is_rounding(actual: Sequence[Any], expected: Sequence[Any], reference: Reference) -> bool:
    """Whether the reference moves about as far when its own sums and functions round otherwise."""
    open_ones = [n for n, wanted in enumerate(expected) if not is_close(actual[n], wanted)]
    random = np.random.default_rng(0)
    for ulps in _NOISE_IN_ULPS:
        if not open_ones:
            break
        try:
            noisy = reference(partial(_noisy, random, ulps))
        except (RunError, IndexError, ValueError):  # the noise has changed a size or an index
            continue
        open_ones = [
            n
            for n in open_ones
            if not _explains(difference(noisy[n], expected[n]), difference(actual[n], expected[n]))
        ]
    return not open_ones


def _explains(noise: float, error: float) -> bool:
    """Noise that ends in a NaN says nothing about an error that is finite."""
    return error <= _MARGIN * noise and (noise < np.inf or error == np.inf)


def _noisy(
    random: np.random.Generator,
    ulps: int,
    node: Node,
    inputs: Sequence[Array],
    sizes: Mapping[str, int],
) -> Array:
    result, op = apply_node(node, inputs, sizes), node.op
    if not (node.output.dtype.is_float and _may_round(op, inputs, result)):
        return result
    with np.errstate(all="ignore"):
        size = np.abs(np.nan_to_num(result.astype(np.float64), posinf=0, neginf=0))
        if op.pattern is Pattern.CONTRACTION and size.size:  # its terms may have cancelled
            size = np.maximum(size, size.mean()) * (size > 0)
        noise = random.uniform(-ulps, ulps, result.shape) * _epsilon(result) * size
        return np.asarray(result + noise, result.dtype)


def _may_round(op: Op, inputs: Sequence[Array], result: Array) -> bool:
    """Whether right code may give other bits. A maximum is exact, and so is work on counts."""
    if isinstance(op, Reduce) and op.combiner in (MAXIMUM, MINIMUM):
        return False
    is_sum = op.pattern in (Pattern.REDUCE, Pattern.CONTRACTION)
    if not (is_sum or (isinstance(op, Elementwise) and op.cost > 4)):
        return False
    most = 2 / _epsilon(result)
    return not all(((np.abs(x) <= most) & (np.rint(x) == x)).all() for x in (result, *inputs))


def _epsilon(array: Array) -> float:
    return float(limits(DType.of(array.dtype)).eps)


def has_nan(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(has_nan, value))
    return value is not None and DType.of(value.dtype).is_float and bool(np.isnan(value).any())


class NanTracker:
    """A step that follows each NaN back to where it was made.

    A value that comes through control flow has no history, so it gets that of the latest NaN.
    """

    def __init__(self, given: Mapping[Value, str]) -> None:
        """`given` describes the parameters that hold a NaN."""
        self._blame = dict(given)
        self._latest = next(iter(given.values()), "")
        self._order = dict.fromkeys(given.values(), 0)
        self.first_passed_on = ""  # one that a node makes and selects away is its own affair

    def blame(self, values: Sequence[Value]) -> str:
        """The earliest source of the NaNs in `values`."""
        sources = [self._blame.get(value) or self._latest or _origin(value) for value in values]
        return min(sources, key=lambda source: self._order.get(source, 0))

    def __call__(self, node: Node, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
        result = apply_node(node, inputs, sizes)
        unseen = (
            (value, array)
            for value, array in zip(node.inputs, inputs, strict=True)
            if value in self._blame or not (value.node and value.node.op.pattern < Pattern.OPAQUE)
        )
        tainted = [value for value, array in unseen if has_nan(array)]
        if tainted and any(_origin(value) != node.origin.text for value in tainted):
            self.first_passed_on = self.first_passed_on or self.blame(tainted)
        if has_nan(result):
            self._latest = self.blame(tainted) if tainted else node.origin.text
            self._blame[node.output] = self._latest
            self._order.setdefault(self._latest, len(self._order))
        return result


def _origin(value: Value) -> str:
    return value.node.origin.text if value.node else ""
