"""Concat elision: producers write their parts straight into the result, so nothing is copied.

    a = conv(x); b = conv(a); y = concat(a, b)    `a` and `b` lie in the memory of `y`

This follows the merging of areas, and takes only the concatenations that would still be stored. A
part's other users read it where it lies. A part that cannot lie there, such as a parameter, is
copied by a kernel of its own.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from plait.fusion.fused import FusedArea, FusedGraph, Mode, Placement
from plait.ir.graph import Node, Pattern, Value
from plait.ir.scopes import live_nodes
from plait.ir.sizes import Size, at_most, nominal
from plait.ops.assembling import Concat
from plait.ops.views import Reshape, Slice, Unpack, View
from plait.ops.winograd import WinogradInput

_SHORTEST_RUN = 8
"""Fewer neighbouring elements than this would make vectors into gathers and scatters."""

_CACHED_BYTES = 2 << 20
_STREAMING_BYTES = 192
"""Beyond the near caches, writing shorter runs than this is slower than one sequential copy."""


def join_in_place(graph: FusedGraph) -> FusedGraph:
    if not any(map(_is_join, graph.areas)):
        return graph
    joiner = _Joiner(graph)
    # The last first, so that one that is a part of another knows where it lies.
    groups = [joiner.dissolve(area) if _is_join(area) else [area] for area in graph.areas[::-1]]
    areas = (area.placed(joiner.placements) for group in groups[::-1] for area in group)
    return replace(graph, areas=tuple(areas), joins=joiner.joins)


def _is_join(area: FusedArea) -> bool:
    is_concat = len(area.outputs) == 1 and isinstance(area.outputs[0].op, Concat)
    return is_concat and area.pattern is Pattern.REINDEX


class _Joiner:
    def __init__(self, graph: FusedGraph) -> None:
        self.placements: dict[Value, Placement] = {}
        self.joins: dict[Value, tuple[Value, ...]] = {}
        self._results = set(graph.results)
        self._writers = {value: area for area in graph.areas for value in area.outputs}
        self._readers: defaultdict[Value, list[FusedArea]] = defaultdict(list)
        for area in graph.areas:
            for value in area.inputs:
                self._readers[value].append(area)

    def dissolve(self, area: FusedArea) -> list[FusedArea]:
        """Elides a concatenation if that pays. Returns the areas that must still run for it."""
        (joined,) = area.outputs
        if self._lies_in_another(area):
            return []
        parts = list(_parts(area, self.placements.get(joined) or Placement.of(joined)))
        mean_run = sum(nominal(place.run(part.shape)) for part, place in parts) / len(parts)
        is_large = nominal(joined.type.bytes) > _CACHED_BYTES
        if is_large and mean_run * joined.dtype.bytes < _STREAMING_BYTES:
            return [area]
        moved: dict[Value, Placement] = {}
        others: list[tuple[Value, Placement]] = []
        for part, placement in parts:
            source, place = _before_reshapes(area, part, placement)
            if (
                source in area.inputs
                and source not in moved
                and self._may_move(source, place, area)
            ):
                moved[source] = place
            else:
                others.append((part, placement))
        if not moved or len(others) > len(moved):  # more launches would cost what the copy did
            return [area]
        copies = {_copy(area, part): placement for part, placement in others}
        moved |= {copy.outputs[0]: placement for copy, placement in copies.items()}
        self.placements |= moved
        self.joins[joined] = tuple(moved)
        return list(copies)

    def _lies_in_another(self, area: FusedArea) -> bool:
        """Makes `concat(a, b)` a view, if its parts already lie so within `concat(a, b, c)`."""
        (joined,) = area.outputs
        first = self.placements.get(next(_parts(area, Placement.of(joined)))[0])
        if first is None or not self._may_move(joined, first, area):
            return False
        parts = list(_parts(area, first))
        if any(self.placements.get(part) != placement for part, placement in parts):
            return False
        self.placements[joined], self.joins[joined] = first, tuple(part for part, _ in parts)
        return True

    def _may_move(self, value: Value, placement: Placement, join: FusedArea) -> bool:
        writer, run = self._writers.get(value), placement.run(value.shape)
        if writer is None or value in self.placements or value in self._results:
            return False
        is_dense = run == value.type.elements
        readers = (area for area in self._readers[value] if area is not join)
        return (
            Pattern.RESHAPE < writer.pattern < Pattern.OPAQUE
            and (is_dense or not at_most(run, _SHORTEST_RUN - 1))
            and all(_follows_strides(area, value, is_dense) for area in readers)
        )


def _parts(area: FusedArea, placement: Placement) -> Iterator[tuple[Value, Placement]]:
    """Each part and its placement, in order, with absorbed concatenations flattened."""
    pending = [(area.outputs[0], placement)]
    while pending:
        value, place = pending.pop()
        if value in area.inputs or not (value.node and isinstance(op := value.op, Concat)):
            yield value, place
            continue
        end: Size = value.shape[op.axis]
        for part in reversed(value.node.inputs):
            end -= part.shape[op.axis]
            pending.append((part, replace(place, start=place.start + end * place.strides[op.axis])))


def _before_reshapes(area: FusedArea, part: Value, place: Placement) -> tuple[Value, Placement]:
    """What `part` is a reshape of, if strides can say where that lies."""
    source = part
    while source not in area.inputs and source.node and isinstance(source.op, Reshape):
        (source,) = source.node.inputs
    if source is part:
        return part, place
    if place.run(part.shape) == part.type.elements:
        return source, replace(place, strides=Placement.of(source).strides)
    if [n for n in source.shape if n != 1] != [n for n in part.shape if n != 1]:
        return part, place
    strides = (stride for stride, n in zip(place.strides, part.shape, strict=True) if n != 1)
    return source, replace(
        place, strides=tuple(next(strides) if n != 1 else 0 for n in source.shape)
    )


def _follows_strides(area: FusedArea, value: Value, is_dense: bool) -> bool:
    """Whether the area's kernel can read `value` in a larger tensor, and as fast."""
    if area.pattern is Pattern.OPAQUE and not isinstance(area.dominant.op, WinogradInput):
        return False
    views = {value}
    for node in area.nodes:
        if isinstance(node.op, View) and node.inputs[0] in views:
            if isinstance(node.op, Unpack) or (isinstance(node.op, Reshape) and not is_dense):
                return False
            views.add(node.output)
    return area.pattern is not Pattern.RESHAPE


def _copy(area: FusedArea, part: Value) -> FusedArea:
    """An area that copies one part, and does any work on it that the concatenation absorbed."""
    whole = Slice((0,) * part.rank, part.shape, (1,) * part.rank)
    last = Node(whole, (part,), part.type, area.dominant.origin)
    nodes = (*live_nodes(area.nodes, [part]), last)
    inputs = tuple(x for x in area.inputs if any(x in node.inputs for node in nodes))
    mode = area.mode if len(nodes) > 1 else Mode.BASIC
    return FusedArea(nodes, inputs, (last.output,), Pattern.REINDEX, last, mode)
