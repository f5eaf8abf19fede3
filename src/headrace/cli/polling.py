"""`--every`: runs a workflow again and again, and keeps idle polls off the record."""

import time
from contextlib import suppress
from dataclasses import replace
from logging import LogRecord

from headrace.flow.durations import seconds_of
from headrace.flow.errors import Cancelled, StepError, UsageError
from headrace.flow.state import Status
from headrace.monitoring.logs import say
from headrace.runs.commands import Run
from headrace.runs.database import StoreError
from headrace.runs.dispatch import dispatch
from headrace.runs.record import Record


def poll(command: Run, every: str) -> None:
    """Until it is stopped."""
    seconds, news = seconds_of(every), _News()
    say.addFilter(news.is_unsaid)
    assert command.watch
    command = replace(command, watch=replace(command.watch, is_news=news.judge))
    with suppress(KeyboardInterrupt, Cancelled):
        while True:
            start = time.monotonic()
            try:
                dispatch(command)
            except StepError as error:
                if isinstance(error.__cause__, UsageError) and not news.has_succeeded:
                    raise
                if news.was_news:
                    say.error("error: %s", error)
            except (StoreError, UsageError) as error:  # as of a file that is being edited
                if not news.has_run:
                    raise
                if news.is_new_trouble(str(error)):
                    say.error("error: %s", error)
            time.sleep(max(start + seconds - time.monotonic(), 0))


class _News:
    """The first poll is news, and so is each in which something happens."""

    def __init__(self) -> None:
        self._last_error: str | None = None
        self._last_notices: list[str] = []
        self.has_run = self.has_succeeded = self.was_news = False

    def is_unsaid(self, record: LogRecord) -> bool:
        return record.getMessage() not in self._last_notices

    def is_new_trouble(self, error: str | None) -> bool:
        """The same failure again is no news. Its end is."""
        last, self._last_error = self._last_error, error
        return error != last

    def judge(self, run: Record) -> bool:
        is_eventful = self.is_new_trouble(run.error) or _changed_something(run)
        self.was_news = is_eventful or run.cancel_asked or not self.has_run
        self.has_run, self._last_notices = True, run.notices
        self.has_succeeded |= run.status is Status.COMPLETED
        return self.was_news


def _changed_something(run: Record) -> bool:
    tables = (table for step in run.steps for table in step.details.get("tables", ()))
    loads = (step.details.get("rows") or step.details.get("rejected") for step in run.steps)
    return any(loads) or any(table["action"] not in ("unchanged", "failed") for table in tables)
