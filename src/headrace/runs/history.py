"""The middleware that puts a run on record, and a record's shape for scripts."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from headrace.flow.errors import HeadraceError
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, StepState
from headrace.runs.store import Store, measures, open_store

_log = logging.getLogger("headrace")


class History(Middleware):
    priority = 100

    def __init__(self) -> None:
        self._stores: dict[str, Store] = {}

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        with open_store() as store:
            store.save(run, range(len(run.steps)))
            self._stores[run.id] = store
            yield
            self._save(run, range(len(run.steps)))
            del self._stores[run.id]

    @contextmanager
    def around_step(self, run: RunState, step: StepState) -> Iterator[None]:
        position = [run.steps.index(step)]
        self._save(run, position)
        yield
        self._save(run, position)

    def _save(self, run: RunState, positions: Iterable[int]) -> None:
        # Once data moves, trouble with the store must not make a committed load look failed.
        try:
            self._stores[run.id].save(run, positions)
        except HeadraceError as error:
            _log.warning("the record of run %s is incomplete: %s", run.id, error)


def as_json(run: RunState) -> dict[str, Any]:
    steps = [
        {
            "name": s.name,
            **_outcome(s),
            "rows_in": s.rows_in,
            "rows_out": s.rows_out,
            "details": s.details,
            **measures(s),
        }
        for s in run.steps
    ]
    facts = {"inputs": run.inputs, "notices": run.notices, "steps": steps}
    return {"id": run.id, "workflow": run.workflow, **_outcome(run), **facts}


def _outcome(state: RunState | StepState) -> dict[str, Any]:
    return {
        "status": state.status.value,
        "started_at": state.started_at and state.started_at.isoformat(),
        "finished_at": state.finished_at and state.finished_at.isoformat(),
        "seconds": state.seconds if state.finished_at else None,
        "error": state.error,
    }
