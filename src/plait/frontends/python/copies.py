"""Alias check: whether the caller could see that compiled code has copied a mutable object.

    [Point(v) for v in x if v > 0]      each copy is the only one, and stands for its original
    [origin for v in x if v > 0]        the caller must get one object many times

Where that may be so, lists become rows (`rows.py`), and anything else is refused.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import cast

from plait.frontends.python.abstract_types import PathState
from plait.frontends.python.objects import COPY, Box, NeedsGeneralForm, scope_of
from plait.frontends.traced.trace import Slot, Trace
from plait.frontends.traced.values import Abstract

_REPEATED = "repeated"


def _repeated(trace: Trace) -> set[type]:
    """The types of which one object may be in lists of run-time length more than once."""
    return cast(set[type], trace.regions[0].memo.setdefault(_REPEATED, set()))


def note(side: PathState, item: Abstract, holder: object) -> None:
    """Records that an item is copied into `holder`.

    Copies with equal holders are on different paths, or are the same copy.
    """
    boxes, scope = side.boxes_in(item), scope_of(side.trace)
    for box in boxes:
        if box.holder not in (None, holder) or box.scope is not scope or boxes.count(box) > 1:
            _repeated(side.trace).add(box.type)
        box.holder = holder if box.holder is None else box.holder


def checkpoint(trace: Trace) -> Callable[[], None]:
    """Returns a function that forgets later copies, should they be moves or never be made."""
    before = set(_repeated(trace))
    return lambda: _repeated(trace).intersection_update(before)


class Returned:
    """The frozen boxes, and the lists of copies, that one way out of the program gives."""

    def __init__(self, trace: Trace, given: Iterable[Slot]) -> None:
        self._trace, self._given = trace, given
        self._sources: defaultdict[type, dict[object, bool]] = defaultdict(dict)
        self._sites: frozenset[Hashable] = frozenset()

    def add_box(self, box: Box) -> None:
        if box.is_frozen:
            self._add(box.type, box.sites, box, box.holder == COPY, False)

    def add_items(self, items: object, kind: type, sites: frozenset[Hashable]) -> None:
        self._add(kind, sites, items, True, kind in _repeated(self._trace))

    def _add(
        self, kind: type, sites: frozenset[Hashable], source: object, is_copy: bool, repeats: bool
    ) -> None:
        (sources := self._sources[kind])[source] = is_copy
        self._sites |= sites if kind is list else frozenset()
        is_given = any(isinstance(x, Box) and x.type is kind and x.is_frozen for x in self._given)
        if (
            self._trace.budget
            and any(sources.values())
            and (repeats or is_given or len(sources) > 1)
        ):
            raise NeedsGeneralForm(
                "the caller may get copies of one object, where Python gives the object itself. "
                "Return numbers, tuples or arrays.",
                self._sites if kind is list else frozenset(),
            )
