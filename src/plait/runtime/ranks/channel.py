"""The queue of a rank's collectives.

Each round begins with an agreement: every rank says which exchanges it has waiting, and all carry
out as many as the slowest has. So small ones merge whenever they can, even if the ranks have
compiled different code, and ranks that disagree get an error where MPI would hang or misread bytes.
"""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import xxhash

from plait.errors import RunError
from plait.runtime._core import poll_call
from plait.runtime.ranks.exchange import Array, Exchange
from plait.runtime.ranks.transfers import Transfer, carry_out, gathered

_MAX_PER_ROUND = 32
_GRACE_SECONDS = 5e-4  # for more exchanges to arrive, or for the caller to do the work itself
_SPIN_SECONDS = 2e-3
_NAP_SECONDS = 1e-4
_POLL_SECONDS = 1e-2  # of a caller that waits while another thread runs the round
_NOTHING, _LEAVING = 0, -1


class Channel:
    """A rank's queue of pending collectives, carried out in rounds.

    A caller that waits runs the rounds, and otherwise a background thread does. A caller that is
    cancelled leaves its round to that thread, so the ranks stay in step.
    """

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self._waiting: deque[Exchange] = deque()
        self._turn = threading.Lock()
        self._has_work = threading.Event()
        self._failure = ""
        self._open_round: Transfer[None] | None = None
        threading.Thread(target=self._advance, name="plait collectives", daemon=True).start()

    def begin(self, exchange: Exchange) -> None:
        self._waiting.append(exchange)
        self._has_work.set()

    def finish(self, exchange: Exchange) -> Array:
        while exchange.result is None:
            if not self._turn.acquire(timeout=_POLL_SECONDS):
                poll_call()
                continue
            try:
                if exchange.result is None:
                    self._run_round()
            finally:
                self._turn.release()
        return exchange.result

    def leave(self) -> None:
        """Tells the ranks that wait for this one, or will, that it is not coming."""
        with suppress(RunError), self._turn:
            while self._waiting:
                self._run_round()
            self._run_round()

    def _advance(self) -> None:
        with suppress(RunError):  # whoever waits next is told
            while self._has_work.wait():
                time.sleep(_GRACE_SECONDS)
                self._has_work.clear()
                while self._waiting:
                    with self._turn:
                        if self._waiting:
                            self._run_round()

    def _run_round(self) -> None:
        """Finishes the open round, or else a new one."""
        self._open_round = self._open_round or self._round()
        for seconds_waited in self._open_round:
            poll_call()
            if seconds_waited < _SPIN_SECONDS:
                os.sched_yield()
            else:
                time.sleep(_NAP_SECONDS)
        self._open_round = None

    def _round(self) -> Transfer[None]:
        if self._failure:
            raise RunError(self._failure)
        offered = list(self._waiting.copy())[:_MAX_PER_ROUND]
        self._failure = "an earlier collective was interrupted, so the ranks are out of step"
        try:
            agreed = offered[: (yield from self._agree(offered))]
            yield from carry_out(self._communicator, agreed)
        except Exception as error:
            self._failure = f"a collective failed on rank {self._communicator.rank}: {error}"
            raise RunError(self._failure) from None
        self._failure = ""
        for _ in agreed:
            self._waiting.popleft()

    def _agree(self, offered: list[Exchange]) -> Transfer[int]:
        """How many exchanges all ranks have ready. An empty offer says that this rank leaves."""
        own = np.full(_MAX_PER_ROUND, _NOTHING, np.int64)
        own[: max(len(offered), 1)] = [_signature(each) for each in offered] or _LEAVING
        rows = yield from gathered(self._communicator, own)
        if (rows == own).all() and offered:
            return len(offered)
        if left := np.flatnonzero(rows[:, 0] == _LEAVING).tolist():
            call = offered[0] if offered else "any more"
            raise RunError(f"rank {left[0]} has exited, and will not take part in {call}")
        count = int(np.count_nonzero(rows, axis=1).min())
        if differences := np.argwhere((rows != rows[0]).T[:count]).tolist():
            position, rank = differences[0]
            calls = self._communicator.allgather(str(offered[position]))
            raise RunError(
                f"rank 0 called {calls[0]}, but rank {rank} called {calls[rank]}. Every rank must "
                "make the same collectives, in the same order, with the same dtypes and shapes."
            )
        return count


def _signature(exchange: Exchange) -> int:
    data = exchange.data
    text = f"{exchange.kind:d} {exchange.root} {data.dtype.str} {data.shape}"
    return xxhash.xxh3_64_intdigest(text.encode()) >> 1 | 1
