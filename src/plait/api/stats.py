"""What the compiler and the runtime have done in this process."""

from dataclasses import dataclass

from plait.kernelbuild.tally import Count, total
from plait.runtime import counters


@dataclass(frozen=True)
class Stats:
    """The counters that `plait.stats` returns."""

    graphs_compiled: int
    kernels_built: int
    cache_hits: int
    kernel_launches: int
    actor_messages: int
    host_calls: int
    live_bytes: int
    peak_bytes: int


def stats() -> Stats:
    """Counts since import, and the memory that calls and their outputs hold.

    What came from the disk cache counts as a hit, and neither as compiled nor as built.
    """
    return Stats(
        graphs_compiled=total(Count.GRAPHS_COMPILED),
        kernels_built=total(Count.KERNELS_BUILT),
        cache_hits=total(Count.CACHE_HITS),
        **counters()._asdict(),
    )
