"""A run as the store has it, and its shape for scripts."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from math import isfinite
from typing import Any

from headrace.flow.state import RunState, StepState


@dataclass(eq=False, kw_only=True)
class Record(RunState):
    """Its times, error and steps are those of its latest attempt."""

    created_at: datetime | None = None
    due_at: datetime | None = None
    cause: str = "direct"
    """direct, poll, submit or schedule."""
    request: dict[str, Any] | None = None
    """What it was asked to do, without secrets. A run from Python code has none."""
    result: Any = None
    """What a queued command or query gave."""
    earlier: list[dict[str, Any]] = field(default_factory=list)
    """The attempts before this one, as `attempt_json` gave them."""
    worker: str | None = None
    queued: bool = False
    """Whether workers run it."""
    cancel_asked: bool = False
    deaths: int = 0
    owes_alert: bool = False
    """Whether it has failed by a death of which nobody has been told."""
    duration: float | None = None
    """Its `seconds` where the store can sort by them."""
    lane: str | None = None
    """Which workflow it is of: the file's path in SQLite, and its name in Postgres."""
    home: str | None = None
    """The file's path."""
    turn: str | None = None
    """The lane, while it keeps other runs out of that."""
    machine: str | None = None
    pid: int | None = None
    beat: float | None = None
    """When its process was last heard of. None if it has no process."""
    submit_key: str | None = None
    """Given by its caller, so that asking twice makes one run."""

    @property
    def rows(self) -> int | None:
        """Those that it wrote, or else those that its last step gave."""
        loads = [step for step in self.steps if "target" in step.details]
        counts = [step.rows_out for step in loads or self.steps[-1:] if step.rows_out is not None]
        return sum(counts) if counts else None

    def as_json(self) -> dict[str, Any]:
        request = self.request or {}
        return {
            "id": self.id,
            "workflow": self.workflow,
            **self.attempt_json(),
            "created_at": _iso(self.created_at),
            "due_at": _iso(self.due_at),
            "cause": self.cause,
            "inputs": self.inputs,
            "overrides": request.get("overrides", {}),
            "file": self.home,
            "definition": request.get("text") or None,
            "result": self.result,
            "earlier_attempts": self.earlier,
        }

    def attempt_json(self) -> dict[str, Any]:
        steps = [
            {
                "name": step.name,
                **_outcome(step),
                "rows_in": step.rows_in,
                "rows_out": step.rows_out,
                "details": step.details,
                **measures(step),
                **step.story.as_json(),
            }
            for step in self.steps
        ]
        facts = {"attempt": self.attempt, "worker": self.worker, "notices": self.notices}
        return {**_outcome(self), **facts, "steps": steps}


def measures(step: StepState) -> dict[str, Any]:
    """Copies, since the step's threads may be adding to them."""
    kept = {name: getattr(step, name).copy() for name in ("counters", "gauges", "spans")}
    for name in ("counters", "gauges"):  # JSON has no NaN
        kept[name] = {key: n if n is None or isfinite(n) else None for key, n in kept[name].items()}
    return {"counts": step.counts._asdict(), "progress": step.share_done, **kept}


def _outcome(state: RunState | StepState) -> dict[str, Any]:
    return {
        "status": state.status.value,
        "started_at": _iso(state.started_at),
        "finished_at": _iso(state.finished_at),
        "seconds": state.seconds if state.finished_at else None,
        "error": state.error,
    }


def _iso(time: datetime | None) -> str | None:
    return time.isoformat() if time else None
