"""Reads the feed of a `repeat`. For a model, it reads ahead of the steps.

The caller's thread reads the feed while a second thread runs the steps. So the user's iterator
stays on the thread that made it, and Ctrl-C reaches it even while it blocks.
"""

import contextvars
import operator
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeAlias, TypeVar

from plait.api import background
from plait.errors import PlaitError, RunError
from plait.runtime import Relay, Repetition

_R = TypeVar("_R")
Steps: TypeAlias = Repetition | Relay

_MAX_STEPS = 2**63 - 1
_SECONDS_BETWEEN_SIGNALS = 0.02


def checked_count(count: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"`count` must be an int, not {count!r}")
    if not 1 <= count <= _MAX_STEPS:
        raise ValueError(f"`count` must be from 1 to 2**63 - 1, not {count}")
    return operator.index(count)


def next_item(items: Iterator[Any]) -> Any:
    try:
        return next(items)
    except StopIteration:
        raise RunError("`feed` ended early") from None
    except Exception as error:
        raise RunError(f"`feed` raised {error!r}") from error


def add_progress(error: PlaitError, steps: Steps | int, count: int | None = None) -> None:
    done = steps if isinstance(steps, int) else steps.steps
    total = "" if count is None else f" of {count}"
    error.args = (f"{error} (after {done} step{'s' * (done != 1)}{total})",)


def run_beside(
    steps: Repetition, count: int, run: Callable[[], _R], feed: Callable[[], None]
) -> _R:
    """`feed` puts items into `steps` until it is closed, and `run` takes them."""

    def run_and_close() -> _R:
        try:
            return run()
        finally:
            steps.close()  # or the feed would wait for room

    running: Future[_R] = Future()
    run_in_context, thread = contextvars.copy_context().run, None
    try:
        task = (background.fulfil, running, run_and_close)
        thread = background.start("plait-repeat", run_in_context, *task)
        try:
            feed()
        except PlaitError as error:
            steps.close()
            _finish(running)  # the earlier steps still run, so their number is certain
            add_progress(error, steps, count)
            raise
        return _finish(running)
    finally:
        steps.abandon()
        if thread:
            thread.join()


def _finish(running: Future[_R]) -> _R:
    """One long wait would miss a signal that another thread received, and `interrupt_main`."""
    while not wait([running], _SECONDS_BETWEEN_SIGNALS).done:
        pass
    return running.result()
