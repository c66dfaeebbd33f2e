"""Carries out exchanges that all ranks have agreed on.

Each transfer is a generator. While a message is on its way, it yields the seconds that this has
taken. So a thread can nap, or stop waiting and leave the rest to another.
"""

import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from plait.runtime.ranks.exchange import Array, CollectiveKind, Exchange

_Result = TypeVar("_Result")
Transfer: TypeAlias = Generator[float, None, _Result]

_MAX_MERGED_BYTES = 64 * 1024  # of one exchange, from all ranks together
_MAX_MESSAGE_BYTES = 1 << 30  # from all ranks together: many MPI libraries count in 32 bits
_MAX_PIECE_BYTES = 32 << 20  # from one rank: NumPy cannot be interrupted as it combines them


def carry_out(communicator: Any, exchanges: Sequence[Exchange]) -> Transfer[None]:
    """Sets each result. Its bits do not depend on which exchanges travel together."""
    most = _MAX_MERGED_BYTES // communicator.size
    if small := [each for each in exchanges if each.data.nbytes <= most]:
        yield from _merged(communicator, small)
    for each in exchanges:
        if each.data.nbytes > most:
            each.result = yield from _in_pieces(communicator, each)


def gathered(communicator: Any, data: Array) -> Transfer[Array]:
    rows = np.empty((communicator.size, *data.shape), data.dtype)
    yield from _complete(communicator.Iallgather(_bytes(data), _bytes(rows)))
    return rows


def _merged(communicator: Any, exchanges: Sequence[Exchange]) -> Transfer[None]:
    joined = np.concatenate([_bytes(each.data) for each in exchanges])
    rows, end = (yield from gathered(communicator, joined)), 0
    for each in exchanges:
        start, end = end, end + each.data.nbytes
        parts = rows[:, start:end].copy().view(each.data.dtype)
        each.result = each.combined(parts.reshape(len(rows), *each.data.shape))


def _in_pieces(communicator: Any, exchange: Exchange) -> Transfer[Array]:
    data, ranks = exchange.data, communicator.size
    step = min(_MAX_PIECE_BYTES, _MAX_MESSAGE_BYTES // ranks) // data.itemsize
    if data.size <= step:
        return (yield from _alone(communicator, exchange))
    flat = data.reshape(-1)
    # The exchange owns its data, so a piece's result can take the place of the piece.
    result = (
        np.empty((ranks, data.size), data.dtype) if exchange.kind is CollectiveKind.GATHER else flat
    )
    for start in range(0, data.size, step):
        piece = replace(exchange, data=flat[start : start + step])
        result[..., start : start + step] = yield from _alone(communicator, piece)
        yield 0
    return result.reshape(*result.shape[:-1], *data.shape)


def _alone(communicator: Any, exchange: Exchange) -> Transfer[Array]:
    data, ranks = exchange.data, communicator.size
    if exchange.kind is CollectiveKind.GATHER:
        return (yield from gathered(communicator, data))
    if exchange.kind is CollectiveKind.BROADCAST:
        yield from _complete(communicator.Ibcast(_bytes(data), exchange.root))
        return data
    # Each rank reduces one share, so it sends about twice the data, however many ranks there are.
    padding = np.zeros(-data.size % ranks, data.dtype)
    shares = (np.append(data, padding) if len(padding) else data).reshape(ranks, -1)
    parts = np.empty_like(shares)
    yield from _complete(communicator.Ialltoall(_bytes(shares), _bytes(parts)))
    whole = yield from gathered(communicator, exchange.combined(parts))
    return whole.reshape(-1)[: data.size].reshape(data.shape)


def _complete(request: Any) -> Transfer[None]:
    """MPI's own wait would hold a core for as long as another rank is late, and ignore Ctrl-C."""
    start = time.perf_counter()
    while not request.Test():
        yield time.perf_counter() - start


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
