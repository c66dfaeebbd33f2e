"""Counters of what the compiler has done since the process started."""

from collections import Counter
from enum import Enum, auto

from plait import forking


class Count(Enum):
    GRAPHS_COMPILED = auto()
    KERNELS_BUILT = auto()  # by the toolchain, so none that came from a cache
    CACHE_HITS = auto()  # kernels and plans that came from the disk cache
    DEGRADED_BUILDS = auto()  # which left an area unfused or untuned, as the next may not


_totals: Counter[Count] = Counter()


def record(count: Count) -> None:
    with forking.postponed:
        _totals[count] += 1


def total(count: Count) -> int:
    return _totals[count]
