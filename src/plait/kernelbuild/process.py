"""A worker process, as its parent sees it. Nothing here waits for a living worker.

It is a plain subprocess: the standard library's pools need a `__main__` guard, and refuse to start
from a daemonic process.
"""

import logging
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

from plait import forking
from plait.devices.protocol import Toolchain
from plait.kernelbuild.worker import Log, Outcome, Ready, encode, take_messages
from plait.runtime.affinity import usable_cores

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from plait.kernelbuild.worker import serve; serve(int(sys.argv[1]))"
)
_KEPT_OUTPUT_BYTES = 2000

_log = logging.getLogger("plait")


class WorkerProcess:
    def __init__(self, toolchain: Toolchain) -> None:
        """Raises OSError if no process can be started."""
        self.is_ready = False
        self.has_ended = False
        self.last_progress = time.monotonic()
        self._unsent = bytearray(encode((toolchain, _log.getEffectiveLevel())))
        self._received = bytearray()
        self._printed = b""
        self._channel, far_channel = socket.socketpair()
        self._console, far_console = socket.socketpair()
        self._channel.setblocking(False)
        self._console.setblocking(False)
        paths = [path for path in sys.path if isinstance(path, str)]
        try:
            # Popen reads a pipe to its end, which a child of fork would put off until it exits.
            with forking.postponed, far_channel, far_console:
                self._process = subprocess.Popen(
                    [sys.executable or "", "-P", "-c", _PROGRAM, str(os.getpid()), *paths],
                    stdin=far_channel.fileno(),
                    stdout=far_console.fileno(),
                    stderr=subprocess.STDOUT,
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
        except BaseException:  # after Ctrl-C there may be a worker, which this ends
            self._close_sockets()
            raise
        with suppress(OSError):  # it has ended already
            os.sched_setaffinity(self._process.pid, usable_cores())
        self._flush()

    def send(self, source: str) -> None:
        self._unsent += encode(source)
        self._flush()

    def watch_with(self, poll: "select.poll") -> None:
        poll.register(self._channel, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        poll.register(self._console, select.POLLIN)

    def exchange(self) -> list[Outcome]:
        """Send and receive whatever can be, and return the outcomes that have arrived."""
        self._flush()
        self._read_console()
        data, self.has_ended = _read_available(self._channel)
        self._received += data
        outcomes = []
        for message in take_messages(self._received):
            match message:
                case Log(level, text):
                    _log.log(level, "build worker %d: %s", self._process.pid, text)
                case Ready(pid):
                    _log.debug("build worker %d is ready", pid)
                    self.is_ready, self.last_progress = True, time.monotonic()
                case Outcome():
                    outcomes.append(message)
                    self.last_progress = time.monotonic()
        return outcomes

    def kill(self) -> None:
        self._process.kill()

    def reap(self) -> str:
        """After `kill`. Says how the process ended, with the last that it printed."""
        status = self._process.wait()
        self._read_console()
        self._close_sockets()
        ending = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        printed = self._printed.decode(errors="replace").strip()
        return f"{ending}, after printing {printed!r}" if printed else str(ending)

    def _flush(self) -> None:
        # Either the socket is full, or the worker is dead and the next read will tell.
        with suppress(BlockingIOError, ConnectionError):
            while self._unsent:
                del self._unsent[: self._channel.send(self._unsent, socket.MSG_NOSIGNAL)]
                self.last_progress = time.monotonic()

    def _read_console(self) -> None:
        if data := _read_available(self._console)[0]:
            self._printed = (self._printed + data)[-_KEPT_OUTPUT_BYTES:]
            _log.info(
                "build worker %d printed %r", self._process.pid, data.decode(errors="replace")
            )

    def _close_sockets(self) -> None:
        self._channel.close()
        self._console.close()


def _read_available(channel: socket.socket) -> tuple[bytes, bool]:
    """Some of what has arrived, and whether the other end has closed."""
    try:
        data = channel.recv(1 << 18)
    except BlockingIOError:
        return b"", False
    except ConnectionError:
        return b"", True
    return data, not data
