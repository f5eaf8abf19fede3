"""Draws steps as Mermaid or DOT."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from headrace.flow.base import Base
from headrace.flow.names import require


class _Edge(NamedTuple):
    start: str
    end: str
    label: str
    dashed: bool


@dataclass
class _Box:
    id: str
    label: str
    inside: list[_Box] = field(default_factory=list)
    decides: bool = False
    about: str = ""


_Exit = tuple[str, str, bool]
"""An edge that has a start, a label and a style, and no end yet."""


def draw(step: Base, format: str) -> str:
    write = _FORMATS[require(format, _FORMATS, "format")]
    drawing = _Drawing()
    drawing.add(step, [], drawing.boxes)
    return "\n".join(write(drawing))


def outline(step: Base) -> tuple[list[tuple[str, str, str]], list[tuple[str, str, str, bool]]]:
    """For a picture of one's own: each leaf's id, label and description, and the edges."""

    def leaves(boxes: list[_Box], around: str) -> Iterator[tuple[str, str, str]]:
        for box in boxes:
            if box.inside:
                yield from leaves(box.inside, " · ".join(box.label.splitlines()))
            else:
                name, *guards = box.label.splitlines()
                yield box.id, name, " · ".join(filter(None, [around, *guards, box.about]))

    drawing = _Drawing()
    drawing.add(step, [], drawing.boxes)
    return list(leaves(drawing.boxes, "")), [(*edge,) for edge in drawing.edges]


def draw_links(names: Iterable[str], links: Iterable[tuple[str, str, str]], format: str) -> str:
    """Each link has its start, its end and its label."""
    write = _FORMATS[require(format, _FORMATS, "format")]
    ids = {name: f"n{number}" for number, name in enumerate(names, 1)}
    drawing = _Drawing()
    drawing.boxes = [_Box(id, name) for name, id in ids.items()]
    drawing.edges = [_Edge(ids[start], ids[end], label, False) for start, end, label in links]
    return "\n".join(write(drawing))


class _Drawing:
    def __init__(self) -> None:
        self.boxes: list[_Box] = []
        self.edges: list[_Edge] = []
        self._numbers = count(1)

    def add(self, step: Base, exits: list[_Exit], into: list[_Box]) -> list[_Exit]:
        """Draw a step after `exits`, and return its own."""
        if not step.has_state:
            return self._in_a_row(step, exits, into)
        guards = [guard.label for guard in step.guards if not guard.fallback]
        label = "\n".join([step.heading, *guards])
        box = _Box(f"n{next(self._numbers)}", label, decides=step.layout == "one of")
        box.about = step.description
        into.append(box)
        if step.parts and step.layout == "in a row":
            ends = self._in_a_row(step, exits, box.inside)
        elif step.layout == "feeding":
            exits = [*exits, *(end for part in step.parts for end in self.add(part, [], into))]
            self.edges += [_Edge(start, box.id, text, dashed) for start, text, dashed in exits]
            ends = [(box.id, "", False)]
        else:
            self.edges += [_Edge(start, box.id, text, dashed) for start, text, dashed in exits]
            ends = self._branches(step, box.id, into)
        for fallback in step.fallbacks:
            failures = [(start, "on failure", True) for start, _, _ in ends]
            ends = [*ends, *self.add(fallback, failures, into)]
        return ends

    def _in_a_row(self, step: Base, exits: list[_Exit], into: list[_Box]) -> list[_Exit]:
        for part in step.parts:
            exits = self.add(part, exits, into)
        return exits

    def _branches(self, step: Base, start: str, into: list[_Box]) -> list[_Exit]:
        aside, ends = step.layout == "aside", []
        labels = list(step.labels) or [""] * len(step.parts)
        for part, label in zip(step.parts, labels, strict=False):
            ends += self.add(part, [(start, label, aside)], into)
        if aside or not step.parts:
            return [(start, "", False)]
        return ends + [(start, label, False) for label in labels[len(step.parts) :]]


def _mermaid(drawing: _Drawing) -> list[str]:
    def text(label: str) -> str:
        escaped = "".join(f"#{ord(c)};" if c in '#"<>&`|' else c for c in label)
        return '"' + escaped.replace("\n", "<br>") + '"'

    def lines(box: _Box) -> list[str]:
        if box.inside:
            inner = [f"  {line}" for one in box.inside for line in lines(one)]
            return [f"subgraph {box.id}[{text(box.label)}]", *inner, "end"]
        return [f"{box.id}{{{text(box.label)}}}" if box.decides else f"{box.id}[{text(box.label)}]"]

    body = [line for box in drawing.boxes for line in lines(box)]
    for start, end, label, dashed in drawing.edges:
        body.append(f"{start} {'-.->' if dashed else '-->'}{label and f'|{text(label)}|'} {end}")
    return ["flowchart TD", *(f"  {line}" for line in body)]


def _dot(drawing: _Drawing) -> list[str]:
    def label(text: str) -> str:
        return 'label="' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", r"\n") + '"'

    def lines(box: _Box) -> list[str]:
        if box.inside:
            inner = [f"  {line}" for one in box.inside for line in lines(one)]
            return [f"subgraph cluster_{box.id} {{", f"  {label(box.label)};", *inner, "}"]
        return [f"{box.id} [{label(box.label)}, shape={'diamond' if box.decides else 'box'}];"]

    body = [line for box in drawing.boxes for line in lines(box)]
    for start, end, text, dashed in drawing.edges:
        style = ", ".join(filter(None, [text and label(text), "style=dashed" * dashed]))
        body.append(f"{start} -> {end}{style and f' [{style}]'};")
    return ["digraph {", *(f"  {line}" for line in body), "}"]


_FORMATS = {"mermaid": _mermaid, "dot": _dot}
