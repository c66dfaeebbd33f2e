"""A worker process's program and messages. Of the compiler it imports only the toolchain."""

from __future__ import annotations

import logging
import os
import pickle
import queue
import select
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import socket

_LENGTH_BYTES = 8
_ORPHAN_CHECK_SECONDS = 0.5


class Ready(NamedTuple):
    pid: int


class Log(NamedTuple):
    level: int
    text: str


class Outcome(NamedTuple):
    result: bytes | str  # the object, or why there is none
    seconds: float = 0.0


def attempt(build: Callable[[str], bytes], source: str) -> Outcome:
    start = time.perf_counter()
    try:
        return Outcome(build(source), time.perf_counter() - start)
    except Exception as error:
        return Outcome(summarise(error), time.perf_counter() - start)


def summarise(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def encode(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(_LENGTH_BYTES) + data


def take_messages(received: bytearray) -> Iterator[Any]:
    """Remove and decode each message that has arrived whole."""
    while len(received) >= (end := _LENGTH_BYTES + int.from_bytes(received[:_LENGTH_BYTES])):
        data = received[_LENGTH_BYTES:end]
        del received[:end]
        yield pickle.loads(data)


def serve(parent: int) -> None:
    """Build what arrives on standard input, which is a socket, for as long as `parent` lives."""
    import socket

    channel = socket.socket(fileno=0)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(channel, parent, inbox), daemon=True).start()
    toolchain, level = inbox.get()
    logger = logging.getLogger("plait")
    logger.setLevel(level)
    logger.addHandler(_Forwarder(channel))
    channel.sendall(encode(Ready(os.getpid())))
    while True:
        channel.sendall(encode(attempt(toolchain.build, inbox.get())))


def _listen(channel: socket.socket, parent: int, inbox: queue.SimpleQueue[Any]) -> None:
    """Ends the process, even in mid-build, when the parent has gone."""
    received = bytearray()
    try:
        # The socket alone does not tell: a fork of the parent may hold its other end open.
        while os.getppid() == parent:
            if select.select([channel], [], [], _ORPHAN_CHECK_SECONDS)[0]:
                if not (data := channel.recv(1 << 20)):
                    break
                received += data
                for message in take_messages(received):
                    inbox.put(message)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


class _Forwarder(logging.Handler):
    def __init__(self, channel: socket.socket) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.sendall(encode(Log(record.levelno, self.format(record))))
