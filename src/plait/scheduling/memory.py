"""The memory plan: which temporary buffers share a slot.

Two buffers can share only if every use of one precedes the definition of the other in the partial
order of launches. Their order in a list proves nothing, since independent branches run at once.
The plan adds no ordering of its own.

Buffers are placed from the largest down, so that a small one never takes the slot that a large one
will need, and fills the gaps between the large ones instead.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import field
from itertools import islice

from plait.ir.sizes import Size, substitute, symbols_of
from plait.records import dataclass
from plait.scheduling.order import Reachability

_NOMINAL = 128  # stands for each symbol where sizes must be ranked
_SLOTS_TRIED = 16  # of the largest, and as many again of those that were freed last


@dataclass(frozen=True, eq=False)
class Lifetime:
    """A temporary buffer's size, and the launches that write and read it."""

    bytes: Size
    writers: Sequence[int]  # ascending; several each write a part
    readers: Sequence[int]  # ascending


@dataclass(frozen=True, eq=False)
class _Tenant:
    """A buffer that occupies a slot."""

    bytes: Size
    writers: Sequence[int]
    last_uses: Sequence[int]  # descending; every other use precedes one of these


@dataclass(eq=False)
class _Slot:
    index: int
    tenants: list[_Tenant] = field(default_factory=list)  # each is over before the next begins


def assign_slots(lifetimes: Sequence[Lifetime], order: Reachability) -> list[int]:
    """The slot of each buffer. Slots are numbered from 0, without gaps."""
    nominal = {size: _nominal(size) for size in {lifetime.bytes for lifetime in lifetimes}}
    planner = _Planner(order)
    slots = {
        lifetime: planner.place(lifetime)
        for lifetime in sorted(lifetimes, key=lambda x: (-nominal[x.bytes], x.writers[0]))
    }
    return [slots[lifetime] for lifetime in lifetimes]


def _nominal(size: Size) -> int:
    values = {s: int(max(s.low, min(_NOMINAL, s.high))) for s in symbols_of(size)}
    number = substitute(size, values)
    assert isinstance(number, int)
    return number


class _Planner:
    def __init__(self, order: Reachability) -> None:
        self._order = order
        self._slots: list[_Slot] = []
        self._freed_by: defaultdict[int, list[_Slot]] = defaultdict(list)
        self._freeing = 0  # bit `d`: the launch `d` places before the end is a key of `_freed_by`

    def place(self, lifetime: Lifetime) -> int:
        *others, last = lifetime.readers or lifetime.writers
        unordered = (use for use in reversed(others) if not self._order.precedes(use, last))
        tenant = _Tenant(lifetime.bytes, lifetime.writers, (last, *unordered))
        slot = self._best_slot(tenant)
        if slot is None:
            self._slots.append(slot := _Slot(len(self._slots)))
        slot.tenants.insert(_position(slot, tenant), tenant)
        self._freed_by[last].append(slot)
        self._freeing |= 1 << (len(self._order) - last)
        return slot.index

    def _best_slot(self, tenant: _Tenant) -> _Slot | None:
        """First one of equal size, which cannot grow; then the warmest; then the smallest."""
        best, best_rank = None, (False, -1, -1)
        recent = islice(self._freed_before(tenant.writers[0]), _SLOTS_TRIED)
        for slot in dict.fromkeys((*recent, *self._slots[:_SLOTS_TRIED])):
            position = _position(slot, tenant)
            before = slot.tenants[position - 1] if position else None
            after = slot.tenants[position] if position < len(slot.tenants) else None
            rank = (
                (before.bytes == tenant.bytes, before.last_uses[0], slot.index)
                if before
                else (False, -1, slot.index)
            )
            # The order is transitive, so it is enough to check the two neighbours.
            if rank > best_rank and self._is_over(before, tenant) and self._is_over(tenant, after):
                best, best_rank = slot, rank
        return best

    def _freed_before(self, launch: int) -> Iterator[_Slot]:
        """The slots whose buffers die at an ancestor of `launch`, from the latest back."""
        distances = self._order.ancestors[launch] & (self._freeing >> (len(self._order) - launch))
        while distances:
            nearest = distances & -distances
            yield from self._freed_by[launch + 1 - nearest.bit_length()]
            distances ^= nearest

    def _is_over(self, first: _Tenant | None, second: _Tenant | None) -> bool:
        if first is None or second is None:
            return True
        return all(self._order.precedes(use, w) for use in first.last_uses for w in second.writers)


def _position(slot: _Slot, tenant: _Tenant) -> int:
    return bisect(slot.tenants, tenant.writers[0], key=lambda other: other.writers[0])
