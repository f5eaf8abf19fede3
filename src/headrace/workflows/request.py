"""What a run is asked to do, unexpanded. It is all that the history needs to do that again."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from headrace.flow.base import Base
from headrace.flow.errors import UsageError
from headrace.flow.names import listed
from headrace.flow.seals import seal
from headrace.flow.secrets import is_secret_name, masked, secrets_in_environment, secrets_in_url
from headrace.workflows.concealing import HIDDEN, concealed
from headrace.workflows.document import read_text
from headrace.workflows.header import Header

FILE, MESSAGE = "file", "message"
SUFFIXES = (".yaml", ".yml", ".py")
"""Those of workflow files."""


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
    resume: bool = False
    cluster: str | None = None
    confined_to: str | None = None
    """For a caller that is not trusted: the folder that the paths in its inputs must stay in."""
    withheld: Collection[str] = ()
    """The inputs and overrides that held a secret, and so must be given again."""
    digest: str | None = None
    """A seal of the file, if secrets that are written out in it are missing from `text`."""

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
        in_steps = {
            text: HIDDEN for inner in (step.walk() if step else ()) for text in inner.secrets
        }
        known = secrets_in_environment() | in_steps

        def kept(name: str, value: str) -> str:
            if declared[name].type == "secret" if name in declared else is_secret_name(name):
                return HIDDEN
            in_url = dict.fromkeys(secrets_in_url(value), HIDDEN) if "://" in value else {}
            held = {secret: mask for secret, mask in (known | in_url).items() if secret in value}
            return masked(value, held) if held else value

        inputs, overrides = (
            {name: kept(name, value) for name, value in given.items()}
            for given in (self.inputs, self.overrides)
        )
        given = {**self.inputs, **self.overrides}
        withheld = [name for name, value in (inputs | overrides).items() if value != given[name]]
        text = self.text and concealed(self.text, in_steps, is_python=self.is_python)
        changes: Any = {
            "withheld": withheld,
            "digest": None if text == self.text else seal(self.text),
        }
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
        return replace(self, text=read_text(self.path), digest=None)

    def has_changed(self) -> bool:
        try:
            now = read_text(self.path)
        except UsageError:
            return True
        return seal(now, like=self.digest) != self.digest if self.digest else now != self.text
