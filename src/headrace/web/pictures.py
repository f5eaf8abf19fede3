"""The geometry of graphs, charts and timelines. The templates draw them as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headrace.flow.state import StepState, now
from headrace.runs.record import Record

WIDTH, HEIGHT = 190, 46
_GAP_ACROSS, _GAP_DOWN, _GAP_FOR_LABELS, _MARGIN = 22, 26, 48, 6
_BOW = 30
_LEAST_SHARE = 0.6

Edge = tuple[str, str, str, bool]
"""Its start, its end, its label, and whether it is dashed."""


@dataclass(frozen=True)
class Graph:
    nodes: list[dict[str, Any]]
    edges: list[dict[str, Any]]
    width: int
    height: int


def graph(nodes: Sequence[tuple[str, str, str]], edges: Sequence[Edge]) -> Graph:
    """From the top down. A node stands below the first that leads to it, if there is room."""
    ranks = _ranks([id for id, _, _ in nodes], edges)
    columns = _columns(ranks, edges)
    gap = _GAP_FOR_LABELS if any(label for _, _, label, _ in edges) else _GAP_DOWN
    bows = [e for e in edges if ranks[e[1]] - ranks[e[0]] != 1 and columns[e[0]] == columns[e[1]]]
    left = _MARGIN + _BOW * bool(bows)
    places = {
        id: (left + columns[id] * (WIDTH + _GAP_ACROSS), _MARGIN + ranks[id] * (HEIGHT + gap))
        for id in ranks
    }

    def joins(edge: Edge) -> bool:
        return sum(other[1] == edge[1] for other in edges) > 1

    return Graph(
        [
            {"x": places[id][0], "y": places[id][1], "label": label, "about": about}
            for id, label, about in nodes
        ],
        [
            _line(edge, places[edge[0]], places[edge[1]], gap, edge in bows, joins(edge))
            for edge in edges
        ],
        max((x for x, _ in places.values()), default=0) + WIDTH + _MARGIN,
        max((y for _, y in places.values()), default=0) + HEIGHT + _MARGIN,
    )


def _ranks(ids: list[str], edges: Sequence[Edge]) -> dict[str, int]:
    """Each node's longest way from a start. An edge that closes a circle does not count."""
    before: dict[str, list[str]] = {id: [] for id in ids}
    for start, end, _, _ in edges:
        before[end].append(start)
    ranks: dict[str, int] = {}
    while waiting := [id for id in ids if id not in ranks]:
        ready = [id for id in waiting if all(one in ranks for one in before[id])] or waiting[:1]
        for id in ready:
            ranks[id] = max((ranks.get(one, -1) + 1 for one in before[id]), default=0)
    return ranks


def _columns(ranks: dict[str, int], edges: Sequence[Edge]) -> dict[str, int]:
    columns: dict[str, int] = {}
    taken: set[tuple[int, int]] = set()
    for id, rank in ranks.items():
        column = min((columns[a] for a, b, _, _ in edges if b == id and a in columns), default=0)
        while (rank, column) in taken:
            column += 1
        columns[id] = column
        # Its column stays free for its edges, down to the nearest node that they lead to.
        nearest = min((ranks[b] for a, b, _, _ in edges if a == id and ranks[b] > rank), default=0)
        taken.update((one, column) for one in range(rank, max(nearest, rank + 1)))
    return columns


def _line(
    edge: Edge, start: tuple[int, int], end: tuple[int, int], gap: int, bows: bool, joins: bool
) -> dict[str, Any]:
    """Its label stands at its end, or at its start if others end at the same node."""
    (x1, y1), (x2, y2) = start, end
    if bows:  # around the nodes between them
        y1, y2 = y1 + HEIGHT // 2, y2 + HEIGHT // 2
        path = f"M{x1} {y1}C{x1 - _BOW} {y1} {x1 - _BOW} {y2} {x2} {y2}"
        return {"path": path, "label": "", "title": edge[2], "dashed": edge[3]}
    x1, y1, x2 = x1 + WIDTH // 2, y1 + HEIGHT, x2 + WIDTH // 2
    turn = max(y2 - gap, y1)
    top, bottom = (turn + gap // 2, y2 - 8) if joins else (turn, y2 - gap // 2)
    middle = (top + bottom) // 2
    path = f"M{x1} {y1}V{top}C{x1} {middle} {x2} {middle} {x2} {bottom}V{y2}"
    x, y = (x1, y1 + 17) if joins else (x2, y2 - 14)
    return {"path": path, "label": edge[2], "title": edge[2], "dashed": edge[3], "x": x, "y": y}


def chart(runs: Sequence[Record], values: Sequence[float | None], slots: int) -> dict[str, Any]:
    """Bars in percent of the picture, with the newest at the right."""
    top, slots = max((value or 0 for value in values), default=0), min(max(len(runs), 12), slots)
    bars = [
        {
            "run": run,
            "value": value,
            "x": 100 * (slots - len(runs) + position) / slots,
            "height": max(100 * (value or 0) / (top or 1), 2),
        }
        for position, (run, value) in enumerate(zip(runs, values, strict=True))
    ]
    return {"bars": bars, "width": 78 / slots, "top": top}


def timeline(run: Record) -> list[tuple[StepState, float, float]]:
    """Each step, with where it began and how long it took, in percent of the run."""
    began, whole = run.started_at or now(), max(run.seconds or 0, 1e-6)

    def bar(step: StepState) -> tuple[float, float]:
        if step.started_at is None:
            return 0, 0
        length = min(max(100 * (step.seconds or 0) / whole, _LEAST_SHARE), 100)
        return min(100 * (step.started_at - began).total_seconds() / whole, 100 - length), length

    return [(step, *bar(step)) for step in run.steps]
