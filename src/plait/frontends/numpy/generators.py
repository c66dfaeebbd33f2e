"""Random generators that the program itself makes. It holds each as the bytes of its state.

So a call has generators of its own, as it does in Python, and loops and branches can carry them.
"""

import copy
import pickle
import random
from typing import Any

import numpy as np

from plait.ir.types import Array

_SAMPLES = {
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
    random.Random: random.Random,
}
GENERATORS = tuple(_SAMPLES)
WITH_METHODS = (*GENERATORS, random.Random.__base__)

_WITH_STATE = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
)
_GLOBAL_METHODS = (
    (np.random.seed, np.random.mtrand._rand.seed),
    (np.random.ranf, np.random.random_sample),
    (np.random.sample, np.random.random_sample),
)
"""The other functions of `np.random` are methods already."""

_ROOM = 8192
"""Bytes for a state. The largest, Python's own, takes about half."""


def sample(kind: type) -> Any:
    return _SAMPLES[kind](0)


def packed(generator: Any) -> Array:
    return np.frombuffer(pickle.dumps(generator).ljust(_ROOM, b"\0"), np.uint8)


def unpacked(state: Array) -> Any:
    """Only `packed` makes such bytes: the program cannot read or write them as an array."""
    return pickle.loads(state.tobytes())


def stand_in(value: Any) -> Any:
    """A copy of a generator, or the same method of a copy. Anything else as it is.

    Drawing from the real one and putting its state back would undo other threads' draws too.
    """
    for function, method in _GLOBAL_METHODS:
        value = method if value is function else value
    if has_state(owner := getattr(value, "__self__", None)):
        return getattr(copy.deepcopy(owner), value.__name__)
    return copy.deepcopy(value) if has_state(value) else value


def has_state(value: Any) -> bool:
    is_numpys = isinstance(value, _WITH_STATE) and type(value).__module__.startswith("numpy.")
    return is_numpys or type(value) is random.Random


def draws(function: Any) -> bool:
    """Whether it is a method of a generator that lives outside the program."""
    is_global = any(function is known for known, _ in _GLOBAL_METHODS)
    return is_global or has_state(getattr(function, "__self__", None))
