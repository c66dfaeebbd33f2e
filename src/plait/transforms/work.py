"""A coarse cost model: estimates a node's work in cycles, and in steps of the runtime."""

from collections.abc import Iterable, Iterator, Mapping
from math import prod

from plait.ir.compound import RefType, TokenType
from plait.ir.graph import Control, Graph, Module, Node, Pattern, Value
from plait.ir.sizes import Size, bounds, substitute, symbols_of
from plait.ops.compute import Compute
from plait.ops.contractions import MatMul
from plait.ops.control import Apply, Call, If, Partial, While
from plait.ops.elementwise import LESS, LESS_EQUAL, Elementwise
from plait.ops.externs import ExternCall
from plait.ops.futures import Spawn
from plait.ops.sources import Constant, constant_of
from plait.ops.updates import Overwrite
from plait.records import dataclass

COARSE_CYCLES = 20_000
"""Beside this much work, a message is lost in the noise, and moving to another thread pays."""

_CYCLES_PER_MESSAGE = 1_000
"""Work that is to move to the actors must have this much for each step: thrice what that costs."""

_STEPS_PER_RECORD = 3
_UNKNOWN_LENGTH = 128
_UNKNOWN_TRIPS = 64
_LANES = 8
_DEEPEST_CALL = 16


@dataclass(frozen=True)
class CostEstimate:
    cycles: float = 0
    steps: float = 0
    inner_steps: float = 0  # those in loops that can be native code even if their function is not

    def __add__(self, other: "CostEstimate") -> "CostEstimate":
        return CostEstimate(
            self.cycles + other.cycles,
            self.steps + other.steps,
            self.inner_steps + other.inner_steps,
        )


class Estimator:
    """Estimates the costs of a module's nodes. Steps are valid only once it is outlined."""

    def __init__(self, module: Module, lengths: Mapping[str, int], records: bool = False) -> None:
        """`lengths` has typical values of some symbols. `records`: a gradient is to be taken."""
        self._records = records
        self._graphs, self._lengths = module.functions, lengths
        named = (node.op.callee.name for node in module.walk() if isinstance(node.op, Partial))
        self._values = list(dict.fromkeys(named))  # what an `Apply` may call
        self._works: dict[Node, CostEstimate] = {}
        self._function_works: dict[str, CostEstimate] = {}
        self._open: set[str] = set()

    def work(self, node: Node) -> CostEstimate:
        """An estimate. A recursion counts as one level deep."""
        if node not in self._works:
            work = self._estimate(node)
            if self._open:  # it leaves out the functions that are being estimated
                return work
            self._works[node] = work
        return self._works[node]

    def pays_for_actors(self, node: Node) -> bool:
        """Whether a call is so coarse that to share threads with its siblings beats native code."""
        work = self.work(node)
        return work.cycles >= max(
            COARSE_CYCLES, _CYCLES_PER_MESSAGE * (work.steps - work.inner_steps)
        )

    def callees(self, nodes: Iterable[Node]) -> Iterator[str]:
        for node in nodes:
            if isinstance(node.op, Apply):
                yield from self._values
            elif node.op.calls:
                yield node.op.calls.name

    def _estimate(self, node: Node) -> CostEstimate:
        match node.op:
            case Constant():
                return CostEstimate()
            case Compute(body):
                return CostEstimate(sum(map(self._cycles, body.nodes)), 1)
            case If(branches):
                return CostEstimate(0, 2) + _heaviest(map(self._total, branches))
            case While(body):
                trip = CostEstimate(0, 2 + _STEPS_PER_RECORD * self._records) + self._total(body)
                # A list cannot cross the edge of a super-kernel.
                is_closed = not self._records and all(map(_is_plain, node.inputs))
                trips, inner = _trips(body), trip.steps if is_closed else trip.inner_steps
                return CostEstimate(trip.cycles * trips, trip.steps * trips, inner * trips)
            case Call() | Apply():
                return CostEstimate(0, 2) + _heaviest(map(self._function, self.callees([node])))
            case Spawn(body):
                return CostEstimate(0, 2) + self._total(body)
            case Control():
                return CostEstimate(0, 1)
        return CostEstimate(self._cycles(node), 0)

    def _total(self, graph: Graph) -> CostEstimate:
        return sum(map(self.work, graph.nodes), CostEstimate())

    def _function(self, name: str) -> CostEstimate:
        if name not in self._function_works:
            if name in self._open or len(self._open) == _DEEPEST_CALL:
                return CostEstimate()
            self._open.add(name)
            self._function_works[name] = self._total(self._graphs[name])
            self._open.remove(name)
        return self._function_works[name]

    def _cycles(self, node: Node) -> float:
        op, output = node.op, self._elements(node.output.shape)
        if op.pattern.is_free:
            return 0
        if isinstance(op, ExternCall):
            return self._elements((op.rows, op.cycles))
        if op.pattern is Pattern.CONTRACTION:
            weight = node.inputs[-1].shape
            depth = weight[-2:-1] if isinstance(op, MatMul) else weight[:-1]
            return output * self._elements(depth) / (2 * _LANES)
        if op.pattern is Pattern.REDUCE or isinstance(op, Overwrite):
            output = self._elements(node.inputs[isinstance(op, Overwrite)].shape)
        return max(output / _LANES, 1) * (op.cost if isinstance(op, Elementwise) else 1)

    def _elements(self, shape: Iterable[Size]) -> float:
        def typical(size: Size) -> float:
            values = {
                s: int(min(max(self._lengths.get(s.name, _UNKNOWN_LENGTH), s.low), s.high))
                for s in symbols_of(size)
            }
            return max(bounds(substitute(size, values))[0], 0)

        return prod(map(typical, shape))


def _is_plain(value: Value) -> bool:
    return value.is_tensor or isinstance(value.any_type, RefType | TokenType)


def _heaviest(works: Iterable[CostEstimate]) -> CostEstimate:
    return max(works, key=lambda work: work.cycles, default=CostEstimate())


def _trips(body: Graph) -> float:
    """A loop that compares integers with a constant probably counts to it."""
    if (step := body.results[0].node) is None:
        return _UNKNOWN_TRIPS
    nodes = step.op.body.nodes if isinstance(step.op, Compute) else (step,)
    tests = (x for x in nodes if x.op in (LESS, LESS_EQUAL) and x.inputs[0].dtype.is_integer)
    arrays = (constant_of(value) for test in tests for value in test.inputs)
    limits = [float(array.item()) for array in arrays if array is not None and array.size == 1]
    return max((limit for limit in limits if limit > 1), default=_UNKNOWN_TRIPS)
