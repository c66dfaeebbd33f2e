"""The cost model for loops: estimates the time of a trip, in ticks of a sixteenth of a cycle.

An estimate is a sum of products of trip counts and lengths, so that a running program can work it
out for its own sizes. What data decides counts as a few, and makes the estimate open.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from math import prod
from typing import NamedTuple

from plait.ir.graph import Control, Graph, Node, Pattern
from plait.ir.sizes import Size, nominal, product, substitute, symbols_of, total
from plait.ir.types import IN_REGISTERS
from plait.ops.control import Call, If, While
from plait.ops.effects import Write
from plait.ops.elementwise import Elementwise
from plait.ops.sizing import RequireSize
from plait.ops.updates import Overwrite
from plait.transforms.loops.forms import Forms, raises
from plait.transforms.loops.inequalities import value_of

TICKS_PER_CYCLE = 16
INSTRUCTION = 8
_BRANCH = 32
_FLOAT_CHAIN = 48
"""A trip that adds to a float waits this long for the trip before."""
_LAUNCH = 600
_CALL = 2000
_FEW = 8
_USUAL_LENGTH = 64


class Cost(NamedTuple):
    """A symbolic time. It `is_open` if data decides part of it, and `is_uneven` if trips differ."""

    terms: Mapping[tuple[Size, ...], float]  # from factors to ticks
    is_open: bool = False
    is_uneven: bool = False

    def times(self, factor: Size, scale: float = 1) -> "Cost":
        if isinstance(factor, int):
            scale *= max(factor, 0)
        extra = () if isinstance(factor, int) else (factor,)
        return self._replace(terms={(*f, *extra): x * scale for f, x in self.terms.items()})

    @property
    def ticks(self) -> Size:
        return total(product(factors) * min(round(x), 2**40) for factors, x in self.terms.items())


def flat(ticks: float) -> Cost:
    return Cost({(): ticks})


def summed(costs: Iterable[Cost]) -> Cost:
    terms: Counter[tuple[Size, ...]] = Counter()
    is_open = is_uneven = False
    for cost in costs:
        terms.update(cost.terms)
        is_open, is_uneven = is_open or cost.is_open, is_uneven or cost.is_uneven
    return Cost(terms, is_open, is_uneven)


class Costs:
    """Estimates the costs of one function's loops."""

    def __init__(self, forms: Forms, lengths: Mapping[str, int]) -> None:
        """`lengths` has typical values of some symbols."""
        self._forms, self._lengths = forms, lengths
        self._middles = {x.symbol: (x.start + x.stop) // 2 for x in forms.counters.values()}
        self.trips: dict[Node, Cost] = {}
        """Of each loop that has been scheduled, as it will run."""

    def trip(self, loop: Node, price: Callable[[Node], Cost | None] = lambda node: None) -> Cost:
        """The mean of one trip, in terms of what is outside the loop.

        `price` may give the cost of any node, or else leave it to be that of scalar code.
        """
        op = loop.op
        assert isinstance(op, While)
        cost = self._of_graph(op.body, price)
        counter, is_open, is_uneven = self._forms.counters.get(loop), cost.is_open, cost.is_uneven
        terms = []
        for factors, ticks in cost.terms.items():
            term = flat(ticks)
            for factor in factors:
                inner = self._forms.locals_of(factor, loop)
                if counter and inner == [counter.symbol]:
                    factor = substitute(factor, {counter.symbol: self._middles[counter.symbol]})
                elif inner:
                    factor, is_open = _FEW, True
                term, is_uneven = term.times(factor), is_uneven or bool(inner)
            terms.append(term)
        return summed(terms)._replace(is_open=is_open, is_uneven=is_uneven or is_open)

    def scalar_trip(self, loop: Node) -> Cost:
        op = loop.op
        assert isinstance(op, While)
        cost, carried = self.trip(loop), op.body.parameters[: op.carried]
        has_chain = any(x.is_tensor and not x.rank and x.dtype.is_float for x in carried)
        return flat(_FLOAT_CHAIN) if has_chain and self.typical(cost) < _FLOAT_CHAIN else cost

    def whole(self, loop: Node, trip: Cost) -> Cost:
        counter = self._forms.counters.get(loop)
        if counter and counter.runs_to_stop:
            return trip.times(counter.trips)
        return trip.times(_FEW)._replace(is_open=True)

    def typical(self, cost: Cost) -> float:
        return sum(x * prod(map(self.typical_size, factors)) for factors, x in cost.terms.items())

    def is_known(self, size: Size) -> bool:
        """Whether its typical value is more than a guess."""
        return all(s.name in self._lengths for s in symbols_of(self._at_middles(size)))

    def _at_middles(self, size: Size) -> Size:
        while not symbols_of(size).isdisjoint(self._middles):
            size = substitute(size, self._middles)
        return size

    def typical_size(self, size: Size) -> int:
        size = self._at_middles(size)
        if any(map(self._forms.is_loaded, symbols_of(size))):
            return _FEW
        values = {s: self._lengths.get(s.name, _USUAL_LENGTH) for s in symbols_of(size)}
        return max(value_of(size, values), 1 if self.is_known(size) else _FEW)

    def _of_graph(self, graph: Graph, price: Callable[[Node], Cost | None]) -> Cost:
        return summed(price(node) or self._of_node(node, price) for node in graph.nodes)

    def _of_node(self, node: Node, price: Callable[[Node], Cost | None]) -> Cost:
        match node.op:
            case While():
                return self.whole(node, self.trips.get(node) or self.scalar_trip(node))
            case If(branches):
                ways = summed(self._of_graph(x, price) for x in branches if not raises(x))
                if any(map(raises, branches)):
                    return summed((flat(INSTRUCTION), ways))
                is_heavy = any(isinstance(x.op, While) for way in branches for x in way.nodes)
                return summed((flat(_BRANCH)._replace(is_uneven=is_heavy), ways))
            case Call():
                return Cost({(): _CALL}, is_open=True)
            case Write():
                return self._of_elements(node.inputs[2].shape, 1)
            case Control():
                return flat(INSTRUCTION * isinstance(node.op, RequireSize))
        return self._of_tensor_op(node)

    def _of_tensor_op(self, node: Node) -> Cost:
        op, shape = node.op, node.output.shape
        if op.pattern.is_free:
            return flat(0)
        if op.pattern is Pattern.CONTRACTION:
            return self._of_elements((*shape, *node.inputs[0].shape[-1:]), 0.5)
        if op.pattern is Pattern.REDUCE or isinstance(op, Overwrite):
            shape = node.inputs[isinstance(op, Overwrite)].shape
        elif op.pattern is Pattern.OPAQUE and not op.can_fail and node.inputs:  # a sort, or LAPACK
            return self._of_elements(max(shape, node.inputs[0].shape, key=len), 8)._replace(
                is_open=True
            )
        return self._of_elements(shape, op.cost if isinstance(op, Elementwise) else 1)

    def _of_elements(self, shape: tuple[Size, ...], instructions: float) -> Cost:
        if all(isinstance(size, int) for size in shape) and nominal(product(shape)) <= IN_REGISTERS:
            return flat(INSTRUCTION * instructions * (1 + nominal(product(shape)) // 4))
        cost = flat(INSTRUCTION * instructions / 4)
        for size in shape:
            cost = cost.times(self._forms.resolved(size))
        return summed((cost, flat(_LAUNCH / 4)))
