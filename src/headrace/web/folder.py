"""The workflows that are served, and all that a caller may do with them."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from headrace.flow.drawing import outline
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.names import UnknownNameError
from headrace.flow.secrets import masked, secrets_in_environment
from headrace.flow.state import now
from headrace.runs.commands import Cancel, Pause, Resume, Retry, Submit
from headrace.runs.dispatch import Message, dispatch
from headrace.runs.queries import ShowRun
from headrace.runs.record import Record
from headrace.runs.workers.catalog import Entry
from headrace.runs.workers.child import Setup
from headrace.runs.workers.children import apart
from headrace.runs.workers.worker import Worker
from headrace.workflows.concealing import HIDDEN, without_url_secrets
from headrace.workflows.inputs import Input
from headrace.workflows.loading import load
from headrace.workflows.request import Request

Outline = tuple[list[tuple[str, str, str]], list[tuple[str, str, str, bool]]]

_ACTIONS: dict[str, Callable[[str], Message[Record]]] = {
    "cancel": Cancel,
    "pause": Pause,
    "resume": Resume,
}
_SECONDS_TO_SETTLE = 5
_SECONDS_TO_CHECK_AGAIN = 10


class UnknownWorkflowError(HeadraceError):
    """One that the folder does not have."""


class _Check(NamedTuple):
    entry: Entry
    outline: "Future[Outline | None]"
    made_at: float

    @property
    def is_stale(self) -> bool:
        return time.monotonic() > self.made_at + _SECONDS_TO_CHECK_AGAIN


class Folder:
    def __init__(self, worker: Worker, setup: Setup) -> None:
        self._worker, self._catalog, self._setup = worker, worker.catalog, setup
        self._checks: dict[Path, _Check] = {}
        self._checker = ThreadPoolExecutor(1, "headrace-check")
        self.is_closed = False

    @property
    def path(self) -> Path:
        return self._catalog.folder

    @property
    def is_well(self) -> bool:
        return self._worker.is_well

    @property
    def troubles(self) -> list[str]:
        """The steps are checked in the background, so a mistake in them shows a moment later."""
        checks = {entry.path: self._check(entry) for entry in self.entries.values()}
        found = {
            p: str(one.exception()) for p, one in checks.items() if one.done() and one.exception()
        }
        return list(map(self._plain, (found | self._catalog.troubles).values()))

    @property
    def entries(self) -> dict[str, Entry]:
        end = time.monotonic() + _SECONDS_TO_SETTLE
        while not self._catalog.has_been_read and time.monotonic() < end:  # just after the start
            time.sleep(0.02)
        found = {entry.header.name: entry for entry in self._catalog.by_path.copy().values()}
        return dict(sorted(found.items()))

    @property
    def lanes(self) -> dict[str, str]:
        return {name: self._worker.lane(entry) for name, entry in self.entries.items()}

    def entry(self, name: str) -> Entry:
        if name not in (entries := self.entries):
            raise UnknownWorkflowError(str(UnknownNameError("workflow", name, entries)))
        return entries[name]

    def described(self, entry: Entry) -> dict[str, Any]:
        header = entry.header
        return {
            "name": header.name,
            "description": header.description,
            "file": entry.path.name,
            "schedule": header.schedule and str(header.schedule),
            "next_tick": next_tick(entry),
            "inputs": [_described_input(name, one) for name, one in header.inputs.items()],
        }

    def outline(self, entry: Entry) -> Outline:
        check = self._check(entry)
        try:
            # One that is still in line is made here and now.
            drawn = check.result() if check.done() or check.running() else self._outline(entry)
        except UsageError as error:
            raise UsageError(self._plain(str(error))) from None
        if drawn is None:
            raise UsageError("Its steps depend on its inputs. Each run's page shows them")
        return drawn

    def close(self) -> None:
        self.is_closed = True
        self._checker.shutdown(wait=False, cancel_futures=True)

    def _check(self, entry: Entry) -> "Future[Outline | None]":
        old = self._checks.get(entry.path)
        if old is None or old.entry is not entry:
            made = self._checker.submit(self._outline, entry)
            self._checks[entry.path] = _Check(entry, made, time.monotonic())
        elif old.outline.done() and old.outline.exception() and old.is_stale:
            # The mistake may have been in a module. It stands until the new check has ended.
            self._checks[entry.path] = old._replace(made_at=time.monotonic())
            self._checker.submit(self._outline, entry).add_done_callback(
                partial(self._renew, entry)
            )
        return self._checks[entry.path].outline

    def _renew(self, entry: Entry, outline: "Future[Outline | None]") -> None:
        self._checks[entry.path] = _Check(entry, outline, time.monotonic())

    def _outline(self, entry: Entry) -> Outline | None:
        return apart(partial(_outline_of, entry.path), entry.path, self._setup)

    def _plain(self, message: str) -> str:
        return message.replace(f"{self.path}/", "")

    def submit(self, name: str, inputs: Mapping[str, Any], key: str | None) -> Record:
        path = self.entry(name).path
        command = Submit(str(path), inputs, key=key, confined_to=str(self.path))
        try:
            # Checking it imports the user's code, which must not stay in this process.
            run = apart(partial(dispatch, command), path, self._setup)
        except UsageError as error:
            raise UsageError(self._plain(str(error).partition(". Give it: --input")[0])) from None
        self._worker.wake()
        return run

    def owns(self, run: Record) -> bool:
        return run.lane is not None and self.lanes.get(run.workflow) in (run.lane, run.home)

    def is_edited(self, run: Record) -> bool:
        """Whether its YAML differs from the file that is here now."""
        if not self.owns(run) or not run.request or not run.request["text"]:
            return False
        request = replace(Request(**run.request), file=str(self.entry(run.workflow).path))
        return not request.is_python and request.has_changed()

    def act(self, id: str, action: str, *, current: bool, anyway: bool) -> Record:
        run = dispatch(ShowRun(id))
        if action == "retry" and not self.owns(run):
            raise HeadraceError(
                f"run {run.id} is of no workflow in this folder. "
                f"Retry it with `headrace runs retry {run.id}`"
            )
        retry = Retry(run.id, queue=True, current=current, anyway=anyway)
        run = dispatch(retry if action == "retry" else _ACTIONS[action](run.id))
        self._worker.wake()
        return run


def next_tick(entry: Entry) -> datetime | None:
    return entry.header.schedule.after(now()) if entry.header.schedule else None


def _described_input(name: str, one: Input) -> dict[str, Any]:
    default = one.default.text("default") if one.default else None
    if default and one.type == "secret" and "${" not in default:
        default = HIDDEN
    default = default and without_url_secrets(default)
    about = {"name": name, "type": one.type, "required": one.required}
    return {**about, "default": default, "help": one.help}


def _outline_of(path: Path) -> Outline | None:
    workflow = load(Request.of_file(path, {}), whole=False)
    if workflow.unknown and path.suffix.lower() == ".py":
        return None
    nodes, edges = outline(workflow.step)
    secrets = secrets_in_environment() | dict(workflow.secrets)
    return [(id, label, masked(about, secrets)) for id, label, about in nodes], edges
