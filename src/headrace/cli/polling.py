"""`--every`: runs a workflow again and again, and keeps idle polls off the record."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from logging import LogRecord

from headrace.cli.output import say
from headrace.flow.durations import seconds_of
from headrace.flow.errors import Cancelled, HeadraceError, StepError, UsageError
from headrace.flow.middleware import Middleware
from headrace.flow.state import RunState, Status
from headrace.workflows.workflow import Workflow


def poll(workflow: Workflow, every: str, watchers: Sequence[Middleware]) -> None:
    """Until it is stopped. `watchers` see the first poll, and those in which something happens."""
    seconds, eventful = seconds_of(every), _OnlyEventful(watchers)
    say.addFilter(eventful.is_unsaid)
    with suppress(KeyboardInterrupt, Cancelled):
        while True:
            start = time.monotonic()
            try:
                workflow.run([eventful, *(() if eventful.has_run else watchers)])
            except StepError as error:
                if isinstance(error.__cause__, UsageError) and not eventful.has_succeeded:
                    raise
                if eventful.was_news:
                    say.error("error: %s", error)
            time.sleep(max(start + seconds - time.monotonic(), 0))


class _OnlyEventful(Middleware):
    priority = 300

    def __init__(self, watchers: Sequence[Middleware]) -> None:
        self._watchers = watchers
        self._last_error: str | None = None
        self._last_notices: list[str] = []
        self.has_run = self.has_succeeded = self.was_news = False

    def is_unsaid(self, record: LogRecord) -> bool:
        return record.getMessage() not in self._last_notices

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        yield
        # The same failure again is no news. Its end is.
        self.was_news = run.error != self._last_error or _changed_something(run)
        if self.has_run and self.was_news:
            for watcher in self._watchers:
                try:
                    with watcher.around_run(run):
                        pass
                except HeadraceError as error:
                    say.warning("%s", error)
        self.has_run, self._last_error, self._last_notices = True, run.error, run.notices
        self.has_succeeded |= run.status is Status.COMPLETED


def _changed_something(run: RunState) -> bool:
    tables = (table for step in run.steps for table in step.details.get("tables", ()))
    loads = (step.details.get("rows") or step.details.get("rejected") for step in run.steps)
    return any(loads) or any(table["action"] not in ("unchanged", "failed") for table in tables)
