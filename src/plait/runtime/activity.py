"""What the runtime has done since the process started."""

from typing import NamedTuple

from plait.runtime import _core


class Counters(NamedTuple):
    """Process-wide counts of the runtime's work, and its memory use."""

    kernel_launches: int
    actor_messages: int
    host_calls: int
    live_bytes: int  # of calls in flight and outputs still held; neither weights nor the cache
    peak_bytes: int


def counters() -> Counters:
    """A call's launches, messages and host calls are counted when it ends."""
    return Counters(*_core.counters())
