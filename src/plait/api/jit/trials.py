"""Trials: finds the variants that spend longer on passing containers than Python on the whole call.

A packed container costs time in its size, at each call. So a function that looks up one key of a
large dict is faster in Python. Only timing can tell that from one that reads every entry.
"""

import logging
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from plait.api.jit.variants import JitVariant, Sole
from plait.runtime.calls import Convention

if TYPE_CHECKING:
    from plait.frontends.calls.packing import Packer

_MIN_CALLS = 16
_MIN_SECONDS = 0.005  # of packing, in all
_MAX_WORK = 30  # in times of packing. A call that takes longer is not tried in Python.
_MARGIN = 2

_log = logging.getLogger("plait.jit")


class Trial:
    """Once packing has added up, sets a variant aside, and times one call in each way."""

    def __init__(
        self, jitted: Any, variant: JitVariant, packers: Sequence["Packer"], like: Convention
    ) -> None:
        """If Python wins, it gets the calls that `like` accepts."""
        self.variant, self._like = variant, like
        self._owner, self._packers = weakref.ref(jitted), packers
        self._calls, self._packing = 0, 0.0
        self._compiled: float | None = None
        for packer in packers:
            packer.on_call = self._note

    def _note(self, seconds: float) -> None:
        self._calls, self._packing = self._calls + 1, self._packing + seconds
        is_due = self._calls >= _MIN_CALLS * len(self._packers) and self._packing >= _MIN_SECONDS
        if is_due and (jitted := self._owner()):
            jitted._set_aside(self)

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Makes a call that the variant accepts."""
        jitted: Any = self._owner()
        compiled = Sole(self.variant, jitted._changed_meanwhile, jitted._failed)
        function: Callable[..., Any] = jitted.__wrapped__ if self._compiled else compiled
        self._packing, start = 0.0, time.perf_counter()
        result = function(*args, **kwargs)
        seconds = time.perf_counter() - start
        if function is compiled and seconds < _MAX_WORK * self._packing:
            self._compiled = seconds
            return result
        for packer in self._packers:
            packer.on_call = None
        has_lost = function is not compiled and seconds * _MARGIN < (self._compiled or 0)
        if has_lost := has_lost and jitted._fallback.prefer(self._like):
            _log.debug("Python runs %s, which mostly passes containers", jitted.__qualname__)
        jitted._end_trial(self, keeps=not has_lost)
        return result
