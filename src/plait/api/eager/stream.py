"""The eager stream: runs large ops asynchronously, in the order of issue, on one thread.

A queued op writes only to its own result. Whatever may write elsewhere calls `drain` first.
"""

import atexit
import logging
import os
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any

from plait import forking
from plait.api import background

_MAX_QUEUED = 32

queued: set[futures.Future[Any]] = set()
_unreported: dict[BaseException, int] = {}  # to the thread that issued the op
_issuing = threading.RLock()
_inbox: queue.SimpleQueue[tuple[futures.Future[Any], Callable[[], Any]]] | None = None


def submit(inputs: Callable[[], Any], work: Callable[[Any], Any], line: str) -> Callable[[], Any]:
    """Queues `work(inputs())`. The result is an event: it waits, and gives what that gave."""
    issuer = threading.get_ident()

    def run() -> Any:
        given = inputs()  # if this fails, an earlier op has the blame
        try:
            return work(given)
        except Exception as error:
            error.args = (f"{error} (issued at {line})",)
            _unreported[error] = issuer
            raise

    if len(queued) >= _MAX_QUEUED:
        futures.wait(queued.copy(), return_when=futures.FIRST_COMPLETED)
    future: futures.Future[Any] = futures.Future()
    with _issuing:
        (_inbox or _start()).put((future, run))
        queued.add(future)
    future.add_done_callback(queued.discard)
    return future.result


def _start() -> queue.SimpleQueue[Any]:
    global _inbox
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    background.start("plait stream", _serve, inbox)
    _inbox = inbox
    return inbox


def _serve(inbox: queue.SimpleQueue[Any]) -> None:
    while True:
        background.fulfil(*inbox.get())


def _forget_thread() -> None:
    global _inbox
    _inbox = None
    queued.clear()


@contextmanager
def _paused() -> Iterator[None]:
    """With nothing queued, so that a child of fork finds every tensor ready."""
    with _issuing:
        futures.wait(queued.copy())
        yield


def wait(event: Callable[[], Any]) -> Any:
    try:
        return event()
    except Exception as error:
        _unreported.pop(error, None)
        raise


def drain() -> None:
    if queued:
        futures.wait(queued.copy())
    report()


def report() -> None:
    """Raises the first error of this thread's ops that nobody has seen."""
    for error, issuer in list(_unreported.items()):
        if issuer == threading.get_ident():
            del _unreported[error]
            raise error


@atexit.register
def _log_unreported() -> None:
    futures.wait(queued.copy())
    for error in list(_unreported):
        logging.getLogger("plait").error("an op failed, and nothing waited for it: %s", error)


forking.pauses.append(_paused)
os.register_at_fork(after_in_child=_forget_thread)
