"""Draws dropout's masks from PyTorch's own stream of random numbers, a vector at a time.

PyTorch takes two words of its Mersenne Twister for each element, one by one, which can cost more
than the rest of a training step. A build that draws in another way is left to do so.
"""

import math
import threading
from functools import cache
from typing import Any

import numpy as np
import torch

from plait.api.jit.function import jit

_STATE, _LAG = 624, 397  # word k + _STATE follows from the words k, k + 1 and k + _LAG
_CHUNK = 65536  # elements, whose words stay in the cache
_MIN_ELEMENTS = 8192
_DIGITS = 53

_HEADER = np.dtype([("seed", "u8"), ("left", "i4"), ("seeded", "i4"), ("next", "u8")])
_lock = threading.Lock()


def bernoulli(blank: torch.Tensor, p: Any, **options: Any) -> torch.Tensor:
    """`aten.bernoulli.p`."""
    is_mask = blank.dtype is torch.bool and blank.device.type == "cpu" and not options
    if is_mask and blank.numel() >= _MIN_ELEMENTS and 0 <= p <= 1 and _is_same_stream():
        with _lock:
            return _draw(torch.default_generator, blank.shape, p)
    return torch.ops.aten.bernoulli.p(blank, p, **options)


@cache
def _is_same_stream() -> bool:
    ours, theirs = (torch.Generator().manual_seed(0) for _ in range(2))
    blank = torch.empty(_MIN_ELEMENTS, dtype=torch.bool, device="cpu")
    pairs = (
        (_draw(ours, (len(blank),), p), blank.bernoulli_(p, generator=theirs)) for p in (0.3, 0.9)
    )
    return all(torch.equal(*pair) for pair in pairs)


def _draw(generator: torch.Generator, shape: Any, p: float) -> torch.Tensor:
    state = generator.get_state()
    raw = state.numpy()
    header = raw[: _HEADER.itemsize].view(_HEADER)
    stored = raw[_HEADER.itemsize :][: 8 * _STATE].view(np.uint64)
    mask = np.empty(math.prod(shape), np.bool_)
    words = np.empty(2 * (_STATE + min(len(mask), _CHUNK)), np.uint32)
    words[:_STATE] = stored
    used = _STATE + 1 - int(header["left"][0])
    top, bottom = map(np.uint32, divmod(math.ceil(p * 2**_DIGITS), 2**32))
    for start in range(0, len(mask), _CHUNK):
        part = mask[start : start + _CHUNK]
        end = used + 2 * len(part)
        _extend(words[: end + _STATE])
        _compare(words[used:end].reshape(-1, 2), top, bottom, part)
        # Any run of words is a state. PyTorch's form needs one of them to have been used.
        words[:_STATE], used = words[end - 1 : end - 1 + _STATE], 1
    stored[:], header["left"], header["next"] = words[:_STATE], _STATE, 1
    generator.set_state(state)
    return torch.from_numpy(mask.reshape(tuple(shape)))


@jit(strict=True, threads=1)
def _extend(words: Any) -> None:
    """Fills in all that follows the state."""
    for k in range(len(words) - _STATE):
        y = (words[k] & 0x80000000) | (words[k + 1] & 0x7FFFFFFF)
        words[k + _STATE] = words[k + _LAG] ^ (y >> 1) ^ (y & 1) * 0x9908B0DF


@jit(strict=True, threads=1)
def _compare(pairs: Any, top: Any, bottom: Any, mask: Any) -> None:
    """Whether each pair's number is below the one whose halves are `top` and `bottom`."""
    high, low = _tempered(pairs[:, 0]) & (2 ** (_DIGITS - 32) - 1), _tempered(pairs[:, 1])
    mask[:] = (high < top) | ((high == top) & (low < bottom))


def _tempered(y: Any) -> Any:
    y = y ^ (y >> 11)
    y = y ^ ((y << 7) & 0x9D2C5680)
    y = y ^ ((y << 15) & 0xEFC60000)
    return y ^ (y >> 18)
