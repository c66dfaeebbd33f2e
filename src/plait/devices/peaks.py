"""A device's roofline, against which a profile compares each kernel."""

from collections.abc import Mapping
from typing import NamedTuple

from plait.records import dataclass


class Limit(NamedTuple):
    """How near a kernel came to the limit that binds it."""

    share: float
    name: str  # "compute", "cache" or "memory"


@dataclass(frozen=True)
class Peaks:
    """The peak FLOPs and bandwidths of one thread, per second."""

    flops: Mapping[int, float]  # by the bytes of an operand
    cache_bytes: int
    cache_rate: float  # of reading, in bytes
    memory_rate: float

    def limit(self, flops: float, bytes: float, element_bytes: int, thread_seconds: float) -> Limit:
        """For one launch. Its data is in a cache if it fits, or comes faster than memory could."""
        from_memory = bytes / self.memory_rate / thread_seconds
        moving = Limit(from_memory, "memory")
        if bytes <= self.cache_bytes or from_memory > 1:
            moving = Limit(bytes / self.cache_rate / thread_seconds, "cache")
        return max(Limit(flops / self.flops[element_bytes] / thread_seconds, "compute"), moving)
