"""Background tasks on daemon threads.

The standard library's executor would keep the process from exiting until the work ends, and refuses
work once the main thread has returned, when a server's other threads may have only begun.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


def start(name: str, task: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=task, args=args, name=name, daemon=True)
    thread.start()
    return thread


def fulfil(future: Future[_T], task: Callable[[], _T]) -> None:
    try:
        future.set_result(task())
    except BaseException as error:
        future.set_exception(error)
        del future, task  # or the traceback would hold them, in a cycle
