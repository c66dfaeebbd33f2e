"""`set_seed`, which makes the random operators of later sessions repeatable."""

import itertools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from plait.api.model import Model

KEY = "plait.random_key"
"""The input that a seeded model gains."""

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Each session that is made from now on draws a sequence of numbers that `seed` decides."""
    global _seed
    _seed = operator.index(seed)


def current_seed() -> int | None:
    return _seed


class SeededModel:
    """A model that takes `KEY`, and is given the next key in each call."""

    def __init__(self, model: Model, seed: int) -> None:
        self._model = model
        self._keys = itertools.count(hash((seed, seed)))
        self.inputs = [spec for spec in model.inputs if spec.name != KEY]
        self.outputs = model.outputs

    def __call__(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        return self._model({**feed, KEY: np.array(next(self._keys) % 2**64, np.uint64)})
