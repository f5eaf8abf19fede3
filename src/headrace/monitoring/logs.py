"""The log of a process that Headrace owns: on stderr, as text or as JSON, with secrets masked."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from headrace.flow.context import Context, current
from headrace.flow.middleware import Middleware
from headrace.flow.secrets import masked, secrets_in_environment
from headrace.flow.state import RunState, StepState

say = logging.getLogger("headrace")
secrets: dict[str, str] = {}
"""What this process must not print, even in a traceback."""

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FIELDS = ["run", "workflow", "step", "event", "status", "seconds", "rows_in", "rows_out"]


def harmless(text: str) -> str:
    """Text from the data, with the characters that would steer a terminal spelled out."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def without_secrets(text: str) -> str:
    return masked(text, secrets_in_environment() | secrets)


class _Stderr(logging.Handler):
    def __init__(self, as_json: bool, with_time: bool) -> None:
        super().__init__()
        self.as_json, self._with_time = as_json, with_time

    def emit(self, record: logging.LogRecord) -> None:
        time, line = datetime.fromtimestamp(record.created, UTC), record.getMessage()
        if record.exc_info:
            line = without_secrets(self.format(record))
        if self.as_json:
            fields = {name: vars(record)[name] for name in _FIELDS if name in vars(record)}
            about = {"time": time.isoformat(), "level": record.levelname.lower()}
            line = json.dumps({**about, "message": line, **fields}, default=str)
        elif self._with_time:
            line = f"{time.astimezone():%Y-%m-%d %H:%M:%S} {line}"
        # Looked up each time, since the progress bar puts a stream of its own there. In one write,
        # since a worker's processes share it.
        sys.stderr.write(f"{harmless(line)}\n")
        sys.stderr.flush()


def say_on_stderr(level: str, format: str, *, with_time: bool = False) -> None:
    say.setLevel(level.upper())
    say.handlers = [_Stderr(format == "json", with_time)]
    say.propagate = False


def is_json() -> bool:
    return any(isinstance(one, _Stderr) and one.as_json for one in say.handlers)


class Logged(Middleware):
    """Logs each step's start and end, and takes what the user's own loggers say into its log."""

    priority = 200

    def on_context(self, context: Context) -> None:
        self._context = context

    @contextmanager
    def around_run(self, run: RunState) -> Iterator[None]:
        root = logging.getLogger()
        root.addHandler(relay := _Relay(self._context, repeats=not root.handlers))
        self._tell(run, None, "started")
        yield
        root.removeHandler(relay)
        secrets.update(self._context.secrets)
        self._tell(run, None, "finished")

    @contextmanager
    def around_step(self, run: RunState, step: StepState) -> Iterator[None]:
        self._tell(run, step, "started")
        yield
        self._tell(run, step, "finished")

    def _tell(self, run: RunState, step: StepState | None, event: str) -> None:
        fields: dict[str, object] = {"run": run.id, "workflow": run.workflow}
        fields["event"] = f"{'step' if step else 'run'} {event}"
        state = step or run
        if event == "finished":
            fields |= {"status": state.status.value, "seconds": state.seconds}
        if step:
            fields |= {"step": step.name, "rows_in": step.rows_in, "rows_out": step.rows_out}
        name, level = (
            step.name if step else run.workflow,
            logging.INFO if is_json() else logging.DEBUG,
        )
        say.log(level, "%s: %s", name, fields.get("status", event), extra=fields)


class _Relay(logging.Handler):
    def __init__(self, context: Context, repeats: bool) -> None:
        """It `repeats` each line on stderr unless the user has set up a log of their own."""
        super().__init__()
        self._context, self._repeats = context, repeats

    def emit(self, record: logging.LogRecord) -> None:
        context = current.get(self._context)
        if record.name.partition(".")[0] == "headrace":
            return
        if self._repeats:
            context.log.log(record.levelno, "%s", self.format(record))
        else:
            line = context.mask(self.format(record))
            context.state.story.add_line(record.levelname.lower(), line)
