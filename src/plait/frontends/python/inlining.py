"""The inlining policy: which callees become functions of the module though they do not recurse.

An inlined call fuses with its neighbours and can be vectorised, so calls are inlined until the
copies of one callee grow large. That callee is then compiled once for each signature, which keeps
the time to compile about linear in the source however deeply helpers nest.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable

from plait.frontends.calls.guards import Restart
from plait.frontends.python.definitions import Definition

MAX_COPIED_STATEMENTS = 400  # of one callee, with all that is inlined in it
MIN_SHARED_STATEMENTS = 16  # below which a call could cost more than the body


class Inlining:
    """Counts each callee's inlined copies, and keeps the shared set across traces of one call."""

    def __init__(self) -> None:
        self.shared: set[Definition] = set()
        self._may_share = True
        self._copies: defaultdict[Definition, Counter[Hashable]] = defaultdict(Counter)

    def note_copy(self, definition: Definition, path: Hashable, statements: int) -> None:
        """`path` is the chain of call sites, so a loop that is traced again makes no new copy.

        Raises `Restart` if the callee is to be shared from now on.
        """
        if not self._may_share or definition in self.shared or statements < MIN_SHARED_STATEMENTS:
            return
        copies = self._copies[definition]
        copies[path] = statements
        if copies.total() - statements > MAX_COPIED_STATEMENTS:
            self.shared.add(definition)
            self._copies.clear()
            raise Restart

    def inline_all(self) -> bool:
        """Stops sharing callees after a refusal, since less is known inside a function.

        Returns whether any was shared.
        """
        if not self.shared:
            return False
        self.shared, self._may_share = set(), False
        return True
