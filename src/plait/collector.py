"""Keeps Python's cycle collector from rescanning new modules and graphs again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000


@contextmanager
def fewer_collections() -> Iterator[None]:
    """The collector still runs, since other threads may need it. Uses may nest and overlap."""
    before = gc.get_threshold()
    if not 0 < before[0] < _ALLOCATIONS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(before[0])
