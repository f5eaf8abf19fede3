"""What explains a step afterwards. Each part is bounded, and none holds a row that went well."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace.flow.errors import HeadraceError

MOST_LOG_LINES = 200
MOST_TRIES = 20
MOST_DATASETS = 1000
LONGEST_TEXT = 4000
_MOST_COLUMNS = 40
_MOST_FRAMES = 12
_OURS = str(Path(__file__).parents[1])


@dataclass
class Story:
    plain_name: str = ""
    """The step's name before a run numbered it."""
    given: str | Story | None = None
    """What the step got. A table is told of by the step that made it, once it is open."""
    output: str | None = None
    log: deque[dict[str, str]] = field(default_factory=lambda: deque(maxlen=MOST_LOG_LINES))
    """The last lines, each with its `time`, `level` and `message`."""
    tries: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=MOST_TRIES))
    """The last attempts that failed and were followed by another."""
    traceback: str | None = None
    row: str | None = None
    """The one on which the user's function failed."""
    reads: list[dict[str, str]] = field(default_factory=list)
    writes: list[dict[str, str]] = field(default_factory=list)

    @property
    def input(self) -> str | None:
        return self.given.output if isinstance(self.given, Story) else self.given

    def add_line(self, level: str, message: str) -> None:
        time = datetime.now(UTC).isoformat()
        self.log.append({"time": time, "level": level, "message": shortened(message)})

    def as_json(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("log", "tries", "reads", "writes")}
        kinds = {"plain_name": self.plain_name, "input": self.input, "output": self.output}
        return {**kinds, "traceback": self.traceback, "row": self.row, **lists}

    @staticmethod
    def of_json(kept: dict[str, Any]) -> Story:
        story = Story(given=kept.pop("input", None), **kept)
        story.log, story.tries = deque(story.log), deque(story.tries)
        return story


def shortened(text: str) -> str:
    """Mask first: half a secret would not be known for one."""
    half = LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT else f"{text[:half]} … {text[-half:]}"


def summary(value: object) -> str | None:
    """A value's kind and size, without its content.

    >>> summary([1, 2]), summary("s3cret"), summary(7), summary(None)
    ('list of 2', 'str of 6', 'int', None)
    """
    if value is None:
        return None
    kind = type(value)
    is_sized = kind in (list, tuple, set, frozenset, dict, str, bytes)
    return f"{kind.__name__} of {len(value):,}" if is_sized else kind.__name__  # type: ignore[arg-type]


def table_summary(columns: Iterable[tuple[str, object]]) -> str:
    named = [f"{name} {type}" for name, type in columns]
    more = [f"and {len(named) - _MOST_COLUMNS:,} more"] * (len(named) > _MOST_COLUMNS)
    return f"table of {', '.join(named[:_MOST_COLUMNS] + more) or 'no columns'}"


def users_frames(error: BaseException | None) -> str | None:
    """Where in the user's code an error arose. Our own errors say all in their message."""
    if error is None or isinstance(error, HeadraceError):
        return None
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(_OURS)]
    # Without the lines of code, where a key may be written out.
    places = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in theirs]
    return "\n".join(places[-_MOST_FRAMES:]) or None
