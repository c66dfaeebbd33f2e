"""The fuse patterns that devices choose from."""

from collections.abc import Iterator
from math import prod

from plait.fusion.areas import Area, AreaGraph, Relation
from plait.fusion.concat_elision import join_in_place
from plait.fusion.engine import FusePattern
from plait.fusion.fused import FusedGraph
from plait.fusion.legality import converted
from plait.ir.graph import Node, Pattern
from plait.ir.sizes import nominal
from plait.ops.assembling import Pad
from plait.ops.elementwise import Elementwise
from plait.ops.ordering import BinCount
from plait.ops.views import Slice, View, Window

_CHEAP = 8
"""The most instructions that are worth repeating to spare a store and a load."""


def _injective_inputs(area: Area, up_to: Pattern) -> Iterator[Area]:
    for source, relation in area.inputs.items():
        if relation is Relation.INJECTIVE and source.pattern <= up_to:
            yield source


def _private_inputs(area: Area, up_to: Pattern) -> Iterator[Area]:
    """Inputs that vanish when absorbed: nothing else uses them, and nothing is computed twice."""
    return (source for source in _injective_inputs(area, up_to) if source.sole_user)


def _suits_all_users(source: Area) -> bool:
    return all(
        user.pattern <= Pattern.REDUCE and user.inputs[source] is Relation.INJECTIVE
        for user in source.users
    )


class Depth(FusePattern):
    """Fuse one-to-one links of elementwise ops: `exp(x * 2)`."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern <= Pattern.BROADCAST and len(area.inputs) == 1:
            yield from _private_inputs(area, Pattern.BROADCAST)


class Width(FusePattern):
    """Fuse many-to-one links of elementwise ops: `exp(x) * tanh(y)`."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern <= Pattern.BROADCAST:
            yield from _private_inputs(area, Pattern.BROADCAST)


class Reindex(FusePattern):
    """Fold a reindexing into its consumer's loads, or its producer's stores.

    A slice or a pad is only arithmetic on an index, so it fuses even into a consumer that reads
    each element many times, such as a pooling window. Unless `masks_lanes`, padding along the last
    axis is stored instead: on a CPU, a mask for each tap costs more than that copy.
    """

    def __init__(self, masks_lanes: bool = True) -> None:
        self._masks_lanes = masks_lanes

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern > Pattern.REDUCE:
            return
        yield from _private_inputs(area, Pattern.REINDEX)
        for source in area.inputs:
            is_cheap = all(isinstance(node.op, Slice | Pad | Window) for node in source.members)
            if (
                is_cheap
                and source.sole_user
                and (self._masks_lanes or not _pads_taps(source, area))
            ):
                yield source


def _pads_taps(source: Area, user: Area) -> bool:
    """Whether `source` pads its last axis, for windows that overlap."""
    pads = (node.op for node in source.members if isinstance(node.op, Pad))
    windows = (node.op for node in user.members if isinstance(node.op, Window))
    return any(op.amounts[-1:] != ((0, 0),) for op in pads) and any(
        prod(op.sizes) > 2 * prod(op.strides) for op in windows
    )


class IntoReduce(FusePattern):
    """Compute a reduction's inputs inside its loop: `sum(x * x)` never stores the squares."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern is Pattern.REDUCE:
            yield from _private_inputs(area, Pattern.BROADCAST)


class Backward(FusePattern):
    """Merge a producer with all of its users when each qualifies, as one kernel of many outputs."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        for source in _injective_inputs(area, Pattern.REINDEX):
            if _suits_all_users(source):
                yield source


class Recompute(FusePattern):
    """Copy a cheap producer into each of its users, when that moves fewer bytes than storing it.

    The differences `x[:, None] - x` of many points are far larger than the points.
    """

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        for source in _injective_inputs(area, Pattern.REINDEX):
            is_shared = len(source.users) > 1 and not source.is_output
            if is_shared and _suits_all_users(source) and self._pays(areas, source):
                yield source

    def merge(self, areas: AreaGraph, producer: Area, consumer: Area) -> None:
        areas.dissolve(producer)

    @staticmethod
    def _pays(areas: AreaGraph, source: Area) -> bool:
        fused, users = areas.freeze(source), len(source.users)
        cost = sum(node.op.cost for node in fused.nodes if isinstance(node.op, Elementwise))
        written = sum(nominal(value.type.bytes) for value in fused.outputs)
        # A slice reads only a part of its input.
        read = sum(min(nominal(value.type.bytes), written) for value in fused.inputs)
        is_cheap = cost <= _CHEAP and not any(node.op.can_fail for node in fused.nodes)
        return is_cheap and users * read < read + (1 + users) * written


class IntoBinCount(FusePattern):
    """Find a histogram's bins inside its loop, so that they are never stored."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if isinstance(area.dominant.op, BinCount) and len(area.members) == 1:
            yield from _private_inputs(area, Pattern.REINDEX)

    def merge(self, areas: AreaGraph, producer: Area, consumer: Area) -> None:
        areas.merge_into_stream(producer, consumer)


class Stitch(FusePattern):
    """Fuse a reduction with what follows it in the same rows.

    Any spelling of softmax or of a norm becomes one kernel, which finishes a row while it is in
    the cache.
    """

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern <= Pattern.BROADCAST or area.pattern is Pattern.REDUCE:
            yield from (source for source in area.inputs if source.pattern is Pattern.REDUCE)


class Prologue(FusePattern):
    """Let a contraction read its inputs through transposes and slices.

    If it `converts`, a matmul also widens and scales its right operand as it reads that, so a
    decoder's cache is not copied.
    """

    def __init__(self, converts: bool = False) -> None:
        self._converts = converts

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern is Pattern.CONTRACTION:
            for source in area.inputs:
                if source.sole_user and all(map(self._suits, source.members)):
                    yield source

    def _suits(self, node: Node) -> bool:
        return isinstance(node.op, View) or (self._converts and converted(node) is not None)


class Epilogue(FusePattern):
    """Apply bias, activation, residual and layout change to a contraction's tile as it is done."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern <= Pattern.REINDEX:
            sources = _injective_inputs(area, Pattern.CONTRACTION)
            contractions = [source for source in sources if source.pattern is Pattern.CONTRACTION]
            # The latest is the least likely to be waited for by the area's other inputs.
            yield from sorted(contractions, key=lambda source: -source.order)


class Attention(FusePattern):
    """Fuse a matmul, the work along its rows and the next matmul, to store no score matrix."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern is Pattern.CONTRACTION:
            for source in area.inputs:
                if source.pattern is Pattern.REDUCE and source.sole_user and self._scores(source):
                    yield source

    def merge(self, areas: AreaGraph, producer: Area, consumer: Area) -> None:
        areas.merge_as_attention(self._scores(producer)[0], producer, consumer)

    @staticmethod
    def _scores(area: Area) -> list[Area]:
        return [x for x in area.inputs if x.pattern is Pattern.CONTRACTION and x.sole_user]


class JoinInPlace(FusePattern):
    """Concat elision: producers write their parts into the result. It merges no areas."""

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        return iter(())

    def place(self, graph: FusedGraph) -> FusedGraph:
        return join_in_place(graph)


class Horizontal(FusePattern):
    """Fuse siblings that read one input.

    `min(x)` and `max(x)` become one loop, which reads `x` once. The matmuls that make Q, K and V
    keep their own loops but share a launch, so threads synchronise once and not three times.
    """

    def candidates(self, areas: AreaGraph, area: Area) -> Iterator[Area]:
        if area.pattern <= Pattern.CONTRACTION:
            yield from (x for x in areas.siblings(area) if self._alike(x, area))

    def merge(self, areas: AreaGraph, producer: Area, consumer: Area) -> None:
        areas.merge_siblings(producer, consumer, consumer.pattern is Pattern.CONTRACTION)

    @staticmethod
    def _alike(a: Area, b: Area) -> bool:
        if a.pattern is not b.pattern:
            return False
        if a.pattern is Pattern.CONTRACTION:
            return a.dominant.inputs[0] is b.dominant.inputs[0]
        is_same_space = a.dominant.output.shape == b.dominant.output.shape
        return is_same_space and a.pattern in (Pattern.ELEMENTWISE, Pattern.REDUCE)
