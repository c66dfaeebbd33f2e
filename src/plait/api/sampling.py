"""Chooses a token from a row of logits."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait.errors import RunError
from plait.records import dataclass

_FIRST_CANDIDATES = 256


@dataclass(frozen=True)
class Sampler:
    """A sampling policy. The temperature applies first, then `top_k`, then `top_p`."""

    temperature: float
    top_k: int | None
    top_p: float | None

    def __post_init__(self) -> None:
        if not (_is_number(self.temperature) and 0 <= self.temperature < math.inf):
            raise ValueError(
                f"`temperature` must be a number of 0 or more, not {self.temperature!r}"
            )
        if self.top_k is not None and not (is_integer(self.top_k) and self.top_k >= 1):
            raise ValueError(f"`top_k` must be a positive int or None, not {self.top_k!r}")
        if self.top_p is not None and not (_is_number(self.top_p) and 0 < self.top_p <= 1):
            raise ValueError(f"`top_p` must be above 0 and at most 1, or None, not {self.top_p!r}")

    def choose(self, logits: NDArray[Any], random: "np.random.Generator | None") -> int:
        """`random` is needed only with a temperature."""
        logits = logits.astype(np.float32, copy=False)
        best = int(logits.argmax())  # which is the first NaN, if there is one
        if not math.isfinite(peak := float(logits[best])):
            raise RunError(
                f"the model gave the logit {peak}. `plait check` finds where that began."
            )
        if self.temperature == 0:
            return best
        assert random
        tokens = _largest(logits, self.top_k) if self.top_k else np.arange(len(logits))
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits[tokens].astype(np.float64) - peak) / self.temperature)
        if self.top_p is not None and self.top_p < 1:
            kept = _nucleus(weights, self.top_p)
            tokens, weights = tokens[kept], weights[kept]
        sums = weights.cumsum()
        return int(tokens[sums.searchsorted(random.random() * sums[-1], "right")])


def _largest(numbers: NDArray[Any], count: int) -> NDArray[Any]:
    """Their positions, from the largest down."""
    found = np.sort(np.argpartition(-numbers, min(count, len(numbers)) - 1)[:count])
    return found[np.argsort(-numbers[found], kind="stable")]


def _nucleus(weights: NDArray[Any], share: float) -> NDArray[Any]:
    """The fewest positions that hold `share` of the weight. They are usually among a few."""
    wanted = share * weights.sum()
    order = _largest(weights, _FIRST_CANDIDATES)
    if weights[order].sum() < wanted:
        order = _largest(weights, len(weights))
    return order[: weights[order].cumsum().searchsorted(wanted) + 1]


def is_integer(number: object) -> bool:
    return isinstance(number, Integral) and not isinstance(number, bool)


def _is_number(number: object) -> bool:
    return isinstance(number, Real) and not isinstance(number, bool)
