"""`run_program`: another program as a step."""

import os
import shutil
import subprocess
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import IO, Annotated, Any

from headrace.connectors.location import Location
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.hints import PLACE
from headrace.flow.scope import Job
from headrace.flow.secrets import secrets_in_environment
from headrace.flow.step import Step
from headrace.workflows.processes import RUN_VARIABLE, end_with_descendants, ending

_POLL_SECONDS = 0.05
_SECONDS_TO_END = 5
_LONGEST_LINE = 1 << 16
_LINES_IN_ERROR = 5


def run_program(
    arguments: Sequence[str | PathLike[str]],
    *,
    folder: Annotated[str | PathLike[str] | Location | None, PLACE] = None,
    env: Mapping[str, str] | None = None,
) -> Step[object, None]:
    """Run a program, given as a list of arguments, without a shell. Any exit but 0 fails.

    What it prints goes to the step's log. `env` adds to its environment, which is the place for
    secrets, since other users can see arguments.

    >>> import headrace as hr
    >>> print(hr.run_program(["sh", "-c", "echo no space >&2; exit 3"]).attempt().error)
    step 'run_program' failed: sh exited with 3: no space
    """
    is_list = isinstance(arguments, Sequence) and not isinstance(arguments, str)
    if not is_list or not arguments or any(isinstance(one, list | dict) for one in arguments):
        raise UsageError("run_program takes a list, such as [gzip, -k, a.csv]. There is no shell")
    if not isinstance(env, Mapping | None):
        raise UsageError("env must be a mapping of names to values")
    place = None if folder is None else Location.of(folder).path
    return _Program(list(map(str, arguments)), place, {n: str(v) for n, v in (env or {}).items()})


class _Program(Step[object, None]):
    name = "run_program"
    commits = True

    def __init__(self, arguments: list[str], folder: Any, env: Mapping[str, str]) -> None:
        self.arguments, self.folder, self.env = arguments, folder, env
        self.secrets = secrets_in_environment(env)
        self.description = f"Run {arguments[0]}"

    def apply(self, value: object, context: Context) -> None:
        program, receipt = self.arguments[0], f"{context.occasion} {self.arguments[0]}"
        if context.attempt > 1 and context.receipts.find(receipt) is not None:
            context.notice(f"{program} succeeded in an earlier attempt, and is not run again")
            return
        context.receipts.confirm()
        if os.sep not in program and not shutil.which(program, path=self.env.get("PATH")):
            raise HeadraceError(f"there is no program {program} on the PATH")
        last: deque[str] = deque(maxlen=_LINES_IN_ERROR)
        code = self._exit_code(context, last)
        if code:
            raise HeadraceError(
                f"{program} {ending(code)}: {chr(10).join(last)}".removesuffix(": ")
            )
        context.receipts.keep(receipt, {})
        context.state.details["program"] = context.mask(program)

    def _exit_code(self, context: Context, last: deque[str]) -> int:
        process = subprocess.Popen(
            self.arguments,
            cwd=self.folder,
            env=os.environ | {**self.env, RUN_VARIABLE: context.run.id},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        assert process.stdout
        reading = Job(partial(_log_lines, process.stdout, context, last), "headrace-program")
        try:
            while process.poll() is None:
                context.scope.raise_if_cancelled()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
        except BaseException:
            end_with_descendants(process.pid, _SECONDS_TO_END)
            process.wait()
            raise
        finally:
            reading.wait(1)  # a daemon that it started may keep the pipe open
        return process.returncode


def _log_lines(output: IO[str], context: Context, last: deque[str]) -> None:
    with output:
        while line := output.readline(_LONGEST_LINE):
            if line := line.rstrip():
                last.append(context.mask(line)[:1000])
                context.log.info("%s", line)
