"""A tap as a process."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from headrace.connectors.accounts import settings_in
from headrace.connectors.location import Location
from headrace.connectors.mappings import encode_exactly
from headrace.connectors.singer.options import TapOptions, secrets_of
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError
from headrace.table.temporary import temporary_file

_LOG_BYTES = 64 << 10
_LOG_LINES = 5
_LONGEST_LINE = 300
# A secret may go by any name, but a shorter text is none.
SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Tap:
    program: str
    options: TapOptions

    @staticmethod
    def at(location: Location, options: TapOptions) -> Tap:
        given = location.text.partition("://")[2]
        found = shutil.which(Path(given).expanduser() if given.startswith("~") else given)
        if found is None:
            raise UsageError(
                f"there is no program {given!r}. Write singer://NAME for a tap on the PATH, "
                "or singer://PATH/TO/TAP"
            )
        return Tap(str(Path(found).absolute()), options)

    @property
    def name(self) -> str:
        return Path(self.program).name

    def quote(self, said: bytes, context: Context) -> list[str]:
        """The lines that a tap wrote, fit for a message. It may repeat any part of its config."""
        settings = self.options.settings()
        suspects = {
            spelled: f"<{place}>"
            for place, text in settings_in(settings, "config")
            for spelled in (text, encode_exactly(text).decode()[1:-1])
            if len(text) >= SHORTEST_SECRET
        }
        wary = context.but(secrets=suspects | context.secrets)
        lines = wary.mask(said.decode(errors="replace")).splitlines()
        return [line.strip()[:_LONGEST_LINE] for line in lines if line.strip()]

    @contextmanager
    def running(
        self, context: Context, files: Mapping[str, bytes], *flags: str
    ) -> Iterator[IO[bytes]]:
        """Its output. If that was read to its end, leaving checks that the tap succeeded."""
        options = self.options
        context.secrets.update(secrets_of(options.settings()) | context.secrets)
        config = encode_exactly(options.settings())
        with ExitStack() as stack:
            # A file of the user's is handed over itself, since a tap may renew a token in it.
            own = [] if options.config_file is None else ["--config", str(options.config_file)]
            contents = files if own else {"--config": config, **files}
            handed = {flag: _nameless(data, stack) for flag, data in contents.items()}
            named = [part for flag, file in handed.items() for part in (flag, _path_of(file))]
            log = stack.enter_context(temporary_file())
            process = stack.enter_context(
                subprocess.Popen(
                    [self.program, *own, *named, *flags],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    pass_fds=[file.fileno() for file in handed.values()],
                    process_group=0,
                )
            )
            stack.callback(_kill, process)
            stack.enter_context(
                context.scope.watching(lambda: context.scope.cancelled and _kill(process))
            )
            assert process.stdout
            try:
                yield process.stdout
            except HeadraceError:
                context.scope.raise_if_cancelled()  # then its last line may be cut short
                raise
            if process.stdout.closed:
                return
            code = process.wait()
            context.scope.raise_if_cancelled()
            if code:
                raise self._failure(code, log, context)
            if not own and os.pread(handed["--config"].fileno(), len(config) + 1, 0) != config:
                context.notice(
                    f"{self.name} changed its config, as a tap does to renew a token, and that "
                    "is lost. Give config as a file, and it is kept"
                )

    def _failure(self, code: int, log: IO[bytes], context: Context) -> HeadraceError:
        start = max(log.seek(0, os.SEEK_END) - _LOG_BYTES, 0)
        log.seek(start)
        # A line that is cut may begin inside a secret.
        lines = self.quote(log.read().partition(b"\n")[2] if start else log.read(), context)
        how = f"exit code {code}" if code > 0 else f"signal {-code}"
        said = "".join(f"\n  {line}" for line in lines[-_LOG_LINES:])
        return HeadraceError(f"{self.name} failed with {how}{said and '. Its last lines:'}{said}")


def _nameless(data: bytes, stack: ExitStack) -> IO[bytes]:
    file = stack.enter_context(temporary_file())
    file.write(data)
    file.seek(0)
    return file


def _path_of(file: IO[bytes]) -> str:
    return f"/dev/fd/{file.fileno()}"


def _kill(process: subprocess.Popen[bytes]) -> bool:
    """With its group, since the program may be a script that starts the tap."""
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    return True
