"""What a run is asked to do, unexpanded. It is all that the history needs to do that again."""

from __future__ import annotations

import glob
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from headrace.flow.base import Base
from headrace.flow.errors import UsageError
from headrace.flow.names import listed
from headrace.flow.secrets import SECRET_NAME, masked, passwords_in, secrets_in_environment
from headrace.workflows.document import read_text
from headrace.workflows.header import Header

FILE, MESSAGE = "file", "message"
_HIDDEN = "***"
_SECRET_VALUE = re.compile(
    rf"""((?:{SECRET_NAME}|authorization|cookie)["']?\s*[:=] *)"""
    r"""("[^"]*"|'[^']*'|[^\s{\[,}][^,}\n]*)""",
    re.IGNORECASE,
)
# An alert's URL is its key, whatever part of it that stands in.
_ALERT_URL = re.compile(r"""(://)(?!\$\{)[^\s"']+""")


@dataclass(frozen=True, kw_only=True)
class Request:
    kind: str = FILE
    """A file, a queued message, or the command copy, sync or verify."""
    file: str = ""
    """As its caller wrote it."""
    text: str = ""
    """The file's content."""
    folder: str = field(default_factory=lambda: str(Path.cwd()))
    """Where the caller was, for the paths that it gave."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    overrides: Mapping[str, str] = field(default_factory=dict)
    rejects: str | None = None
    max_rejects: str | None = None
    withheld: Collection[str] = ()
    """The inputs and overrides that held a secret, and so must be given again."""
    is_concealed: bool = False
    """Whether secrets that are written out in the file are missing from `text`."""

    @staticmethod
    def of_file(
        file: Path, inputs: Mapping[str, str], folder: Path | None = None, **rest: Any
    ) -> Request:
        here = str(folder or Path.cwd())
        return Request(file=str(file), text=read_text(file), folder=here, inputs=inputs, **rest)

    @property
    def path(self) -> Path:
        return Path(self.folder, self.file).resolve()

    @property
    def is_python(self) -> bool:
        return self.file.lower().endswith(".py")

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def without_secrets(self, header: Header | None = None, step: Base | None = None) -> Request:
        """What may be stored. The header and the step know of secrets that do not show."""
        declared = header.inputs if header else {}
        walked = step.walk() if step else ()
        in_steps = {text: _HIDDEN for inner in walked for text in inner.secrets}
        known = secrets_in_environment() | in_steps

        def concealed(name: str, value: str) -> str:
            is_secret = name in declared and declared[name].type == "secret"
            if is_secret or re.search(f"{SECRET_NAME}$", name, re.IGNORECASE):
                return _HIDDEN
            return masked(value, known | passwords_in(value))

        inputs, overrides = (
            {name: concealed(name, value) for name, value in given.items()}
            for given in (self.inputs, self.overrides)
        )
        given = {**self.inputs, **self.overrides}
        withheld = [name for name, value in (inputs | overrides).items() if value != given[name]]
        text = "".join(_concealed_lines(self.text, in_steps))
        changes: Any = {"withheld": withheld, "is_concealed": text != self.text}
        return replace(self, text=text, inputs=inputs, overrides=overrides, **changes)

    def with_secrets(self, given: Mapping[str, str]) -> Request:
        """Those of its caller, `given` again."""
        for name in given.keys() - {*self.withheld}:
            raise UsageError(f"a retry keeps its run's inputs, and so takes no {name!r}")
        if missing := [name for name in self.withheld if name not in given]:
            raise UsageError(
                f"{listed(missing)} held a secret, which is not stored. "
                f"Give it again: --input {missing[0]}=…"
            )
        inputs, overrides = (
            {name: given.get(name, value) for name, value in stored.items()}
            for stored in (self.inputs, self.overrides)
        )
        return replace(self, inputs=inputs, overrides=overrides, withheld=())

    def as_it_is_now(self) -> Request:
        return replace(self, text=read_text(self.path), is_concealed=False)

    def has_changed(self) -> bool:
        """Whether the file differs from `text` in more than its secrets."""
        try:
            now = read_text(self.path).splitlines()
        except UsageError:
            return True
        then = [glob.escape(line).replace("[*]" * 3, "*") for line in self.text.splitlines()]
        return len(now) != len(then) or not all(map(fnmatchcase, now, then))


def _concealed_lines(text: str, secrets: Mapping[str, str]) -> Iterator[str]:
    """A reference to the environment is no secret, and stays."""
    in_alerts = False
    for line in text.splitlines(keepends=True):
        in_alerts = "alerts" in line or (in_alerts and not re.match(r"\w", line))
        if in_alerts:
            line = _ALERT_URL.sub(rf"\1{_HIDDEN}", line)
        found = passwords_in(line.rstrip()) | dict(secrets)
        for secret in sorted(found, key=len, reverse=True):
            if secret.strip("*") and "${" not in secret:
                line = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", found[secret], line)
        yield _SECRET_VALUE.sub(lambda it: it[0] if "${" in it[2] else it[1] + _HIDDEN, line)
