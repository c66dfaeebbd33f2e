"""Reads the code blocks of the README and the docs.

A comment on the line before a block, which readers do not see, may say how to run it:

    <!-- given: model x -->    pytest fixtures that it needs; each value is bound to its name
    <!-- file: script.py -->   the name under which later commands of the page find it
    <!-- marker: models -->    it is a test of its own, in a new process, under this pytest marker
"""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [*(ROOT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING"))]
PAGES += sorted(ROOT.glob("docs/*.md"))


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str
    given: str = ""
    file: str = ""
    marker: str = ""


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks_of(page):
    """A block that names no language holds output or a diagram, and is left out."""
    notes = {}
    for token in tokens_of(page):
        if token.type == "html_block":
            notes.update(re.findall(r"<!-- (given|file|marker): (.+?) -->", token.content))
            continue
        if token.type == "fence" and token.info:
            yield Block(page, token.map[0] + 1, token.info, token.content, **notes)
        notes = {}


def links_of(page):
    for token in tokens_of(page):
        for child in token.children or ():
            if target := child.attrs.get("href") or child.attrs.get("src"):
                yield target


def anchors_of(page):
    tokens = tokens_of(page)
    titles = (tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
