"""The cost model that decides which branches, loops and calls become super-kernels.

A step costs an actor about as much as a few hundred arithmetic instructions, and native code next
to nothing. But native code runs its steps one after another. So a node stays with the actors if
its steps are coarse, if it holds coarse calls or loops that could run side by side, if it holds a
tensor of unknown rank, or if it calls the host. But a jitted function's calls into Python are made
from native code, unless the program has a recursion, whose own stack is no place to run Python.
"""

from collections.abc import Iterable, Mapping

from plait.ir.compound import has_unranked
from plait.ir.graph import Graph, Module, Node
from plait.ir.scopes import types_of
from plait.ops.control import Apply, Call, If, While
from plait.ops.effects import HostCall, PythonCall
from plait.ops.futures import Await, Spawn
from plait.options import Options
from plait.transforms.loops.schedule import ScheduledFor, Sharing
from plait.transforms.siblings import IsTask
from plait.transforms.work import COARSE_CYCLES, Estimator


def steers(node: Node) -> bool:
    """Whether the node is control flow: a branch, a loop, a call or a spawn."""
    return isinstance(node.op, If | While | Call | Apply | Spawn)


def worth_spawning(module: Module, options: Options, lengths: Mapping[str, int]) -> IsTask:
    """The predicate for nodes that are worth spawning as parallel tasks.

    What `transforms/siblings.py` spawns goes to the actors, and so do all its callers.
    """
    if options.control == "actors":
        return steers
    estimator = Estimator(module, lengths)
    return lambda node: steers(node) and estimator.pays_for_actors(node)


class CostRule(Estimator):
    """Says which nodes may go into a super-kernel, and which gain from it."""

    def __init__(self, module: Module, is_forced: bool, lengths: Mapping[str, int]) -> None:
        """`lengths` has typical values of some symbols. If `is_forced`, costs do not count."""
        super().__init__(module, lengths)
        self._is_forced = is_forced
        self._may_call_python = len(module.functions) == 1
        self._unfit = {name for name, x in self._graphs.items() if self._needs_actors(x.walk())}
        self._unfit |= {name for name, graph in self._graphs.items() if self._forks(graph)}
        callers: dict[str, list[str]] = {}
        for name, graph in self._graphs.items():
            for callee in self.callees(graph.walk()):
                callers.setdefault(callee, []).append(name)
        pending = list(self._unfit)
        while pending:
            found = set(callers.get(pending.pop(), ())) - self._unfit
            self._unfit |= found
            pending += found

    def allows(self, node: Node) -> bool:
        """Whether a super-kernel may hold the node."""
        nodes = [node, *(inner for region in node.op.regions for inner in region.walk())]
        if self._needs_actors(nodes) or not self._unfit.isdisjoint(self.callees(nodes)):
            return False
        return _sharing(node) is not None or not any(map(self._forks, node.op.regions))

    def favours(self, node: Node) -> bool:
        """Whether a node that is allowed gains from being in a super-kernel."""
        work = self.work(node)
        is_long = (sharing := _sharing(node)) is not None and sharing.is_long
        return self._is_forced or is_long or work.cycles < COARSE_CYCLES * work.steps

    def is_task(self, node: Node) -> bool:
        """Whether a node is worth a thread of its own. A kernel shares its work out by itself.

        A branch must be coarse whichever way it goes. Its heavy arm may be as rare as the rehash of
        a table, and then the loop around it would go to the actors for nothing.
        """
        if self._is_forced or not steers(node):
            return False
        works = map(self._total, node.op.regions) if isinstance(node.op, If) else [self.work(node)]
        return all(work.cycles >= COARSE_CYCLES for work in works)

    def _forks(self, graph: Graph) -> bool:
        """Whether a graph, or a region within, has a task that need not wait for the one before."""
        waiting: set[object] | None = None  # the values that follow from the latest task
        for node in graph.nodes:
            waits = waiting is None or not waiting.isdisjoint(node.inputs)
            if self.is_task(node):
                if not waits:
                    return True
                waiting = set(node.outputs)
            elif waits and waiting is not None:
                waiting.update(node.outputs)
        steering = (node for node in graph.nodes if steers(node) and not _sharing(node))
        return any(self._forks(region) for node in steering for region in node.op.regions)

    def _needs_actors(self, nodes: Iterable[Node]) -> bool:
        return any(
            isinstance(node.op, HostCall | Spawn | Await)
            or any(map(has_unranked, types_of(node.inputs + node.outputs)))
            for node in nodes
            if not (self._may_call_python and isinstance(node.op, PythonCall))
        )


def _sharing(node: Node) -> Sharing | None:
    """How a parallel loop's trips are shared among threads, or None for any other node."""
    op = node.op
    return op.schedule.sharing if isinstance(op, ScheduledFor) and op.schedule else None
