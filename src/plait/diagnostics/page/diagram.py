"""Boxes, links and nested groups, laid out by Graphviz, which is given sizes and never a name."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pygraphviz import AGraph

from plait.diagnostics.text import counted

# In pixels, as page.css has them.
_CARD_WIDTH, _CARD_HEIGHT, _CHIP_ROOM, _CHIP_ROW = 264, 68, 240, 21
_PILL_HEIGHT, _LETTER = 28, 6.7
_MAX_CHIP_ROWS = 4
_MAX_LETTERS = 34
_POINTS_PER_INCH = 72

_FARTHEST = 14
"""A link that skips more ranks is drawn only when one of its ends is selected."""
_MANY_BOXES = 400


@dataclass
class DiagramNode:
    """A card if it has a `foot`, and otherwise a pill of one line."""

    kind: str
    title: str
    note: str = ""
    unit: int | None = None  # the kernel or the host call that it stands for
    chips: Sequence[str] = ()
    foot: str | None = None
    lines: Sequence[str] = ()  # of Python source
    facts: Sequence[tuple[str, str]] = ()
    members: Sequence[int] = ()  # the units that an actor launches


@dataclass
class _Group:
    kind: str
    title: str
    boxes: list[int] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)


class Diagram:
    def __init__(self) -> None:
        self._boxes: list[DiagramNode] = []
        self._groups = [_Group("", "")]
        self._open = [0]
        self._links: dict[tuple[int, int], str] = {}

    def add(self, box: DiagramNode) -> int:
        self._groups[self._open[-1]].boxes.append(len(self._boxes))
        self._boxes.append(box)
        return len(self._boxes) - 1

    def link(self, source: int, target: int, kind: str = "data") -> None:
        """Only a link to a later box decides ranks. Of several between two boxes, data wins."""
        if source != target and (kind == "data" or (source, target) not in self._links):
            self._links[source, target] = kind

    @contextmanager
    def group(self, kind: str, title: str) -> Iterator[None]:
        """Its first box is at its top."""
        self._groups[self._open[-1]].groups.append(len(self._groups))
        self._open.append(len(self._groups))
        self._groups.append(_Group(kind, title))
        first = len(self._boxes)
        yield
        self._open.pop()
        reached = {target for source, target in self._links if first <= source < target}
        for box in set(range(first + 1, len(self._boxes))) - reached:
            self.link(first, box, "unseen")

    def laid_out(self) -> dict[str, Any]:
        shapes, far = list(map(_shaped, self._boxes)), self._far_links()
        near = [pair for pair in self._links if pair not in far]
        effort = "nslimit=2 nslimit1=2 mclimit=0.3" if len(shapes) > _MANY_BOXES else ""
        lines = [
            f"digraph {{ graph [nodesep=0.3 ranksep=0.42 newrank=true {effort}]",
            'node [shape=box fixedsize=true label=""] edge [arrowhead=none]',
            *self._declare(0, shapes),
            *(f"b{min(a, b)} -> b{max(a, b)} [id={n}]" for n, (a, b) in enumerate(near)),
            "}",
        ]
        drawing = json.loads(AGraph(string="\n".join(lines)).draw(format="json0", prog="dot"))
        _, _, width, height = _numbers(drawing["bb"])

        groups: list[dict[str, Any]] = []
        for item in drawing.get("objects", ()):
            if item["name"].startswith("b"):
                (x, y), shape = _numbers(item["pos"]), shapes[int(item["name"][1:])]
                shape |= {"x": x - shape["w"] // 2, "y": height - y - shape["h"] // 2}
            elif "bb" in item:
                left, bottom, right, top = _numbers(item["bb"])
                group = self._groups[int(item["name"].removeprefix("cluster"))]
                place = {"x": left, "y": height - top, "w": right - left, "h": top - bottom}
                groups.append({"kind": group.kind, "title": group.title, **place})
        paths = {}
        for edge in drawing.get("edges", ()):
            source, target = pair = near[int(edge["id"])]
            points = [(x, height - y) for x, y in map(_numbers, edge.get("pos", "").split())]
            paths[pair] = points if source < target else points[::-1]
        links = [
            {"from": pair[0], "to": pair[1], "kind": kind, "path": paths.get(pair) or None}
            for pair, kind in self._links.items()
        ]
        groups.sort(key=lambda group: -group["w"] * group["h"])
        return {"width": width, "height": height, "boxes": shapes, "groups": groups, "links": links}

    def _declare(self, number: int, shapes: Sequence[dict[str, Any]]) -> Iterator[str]:
        for box in self._groups[number].boxes:
            width, height = (shapes[box][side] / _POINTS_PER_INCH for side in "wh")
            yield f"b{box} [width={width:.3f} height={height:.3f}]"
        for inner in self._groups[number].groups:
            room = min(len(self._groups[inner].title), _MAX_LETTERS) * _LETTER
            cell = f'<td width="{room:.0f}" height="8" fixedsize="true"></td>'
            label = f"<<table><tr>{cell}</tr></table>>" if room else '""'
            yield f"subgraph cluster{inner} {{ margin=14 label={label}"
            yield from self._declare(inner, shapes)
            yield "}"

    def _far_links(self) -> set[tuple[int, int]]:
        """A box can sink to its nearest reader, so the link between them is never far."""
        senders = defaultdict(list)
        for source, target in self._links:
            if source < target:
                senders[target].append(source)
        ranks: list[int] = []
        for box in range(len(self._boxes)):
            ranks.append(max((ranks[source] + 1 for source in senders[box]), default=0))
        nearest: dict[int, int] = {}
        for source, target in sorted(self._links, key=lambda pair: ranks[pair[1]]):
            nearest.setdefault(source, target)
        return {
            (source, target)
            for (source, target), kind in self._links.items()
            if kind == "return"
            or (abs(ranks[target] - ranks[source]) > _FARTHEST and nearest[source] != target)
        }


def _shaped(box: DiagramNode) -> dict[str, Any]:
    if box.foot is None:
        letters = min(len(box.title) + len(box.note) + bool(box.note), _MAX_LETTERS + 8)
        return {**vars(box), "w": round(letters * _LETTER) + 28, "h": _PILL_HEIGHT}
    rows = _in_rows(box.chips)
    height = _CARD_HEIGHT + (len(rows) + len(box.lines)) * _CHIP_ROW
    return {**vars(box), "chips": rows, "w": _CARD_WIDTH, "h": height}


def _in_rows(chips: Sequence[str]) -> list[list[str]]:
    if len(chips) > 3 * _MAX_CHIP_ROWS:
        chips = [f"{chip} \xd7{n}" if n > 1 else chip for chip, n in Counter(chips).items()]
    rows: list[list[str]] = []
    room = 0.0
    for chip in chips:
        if (width := len(chip) * 6.1 + 14) > room:
            rows.append([])
            room = _CHIP_ROOM
        rows[-1].append(chip)
        room -= width
    if len(rows) > _MAX_CHIP_ROWS:
        rest = sum(map(len, rows[_MAX_CHIP_ROWS - 1 :]))
        rows[_MAX_CHIP_ROWS - 1 :] = [[f"and {counted(rest, 'other')}"]]
    return rows


def _numbers(text: str) -> list[int]:
    return [round(float(number)) for number in text.split(",")]
