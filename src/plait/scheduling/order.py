"""The partial order that data flow puts on launches, which are numbered in a topological order."""

from collections.abc import Iterable, Sequence

HORIZON = 4096
"""How many launches back a path is followed. This keeps time and memory linear."""


class Reachability:
    """The transitive closure and transitive reduction of the launches' dependences.

    It is conservative, and misses only paths that span more than `HORIZON`.
    """

    def __init__(self, senders: Sequence[Iterable[int]]) -> None:
        self.ancestors: list[int] = []
        """For each launch, bit `d` says that the launch `d` places earlier finishes before it."""
        self.direct_senders: list[list[int]] = []
        """For each launch, the senders that it does not already wait for through another."""
        visible = (2 << HORIZON) - 1
        for launch, candidates in enumerate(senders):
            ancestors, direct = 0, []
            for sender in sorted(set(candidates), reverse=True):
                distance = launch - sender
                if distance > HORIZON:
                    direct.append(sender)
                elif not ancestors >> distance & 1:
                    direct.append(sender)
                    ancestors |= (self.ancestors[sender] | 1) << distance
            self.ancestors.append(ancestors & visible)
            self.direct_senders.append(direct)

    def __len__(self) -> int:
        return len(self.ancestors)

    def precedes(self, earlier: int, later: int) -> bool:
        return earlier < later and bool(self.ancestors[later] >> (later - earlier) & 1)

    def chains(self) -> list[list[int]]:
        """Maximal runs that nothing enters or leaves midway, in a topological order.

        An edge that another path implies does not count, so a residual connection breaks no chain.
        """
        receivers = [0] * len(self)
        for senders in self.direct_senders:
            for sender in senders:
                receivers[sender] += 1
        chains: list[list[int]] = []
        chain_of: list[list[int]] = []
        for launch, senders in enumerate(self.direct_senders):
            if len(senders) == 1 and receivers[senders[0]] == 1:
                chain = chain_of[senders[0]]
            else:
                chains.append(chain := [])
            chain.append(launch)
            chain_of.append(chain)
        return chains
