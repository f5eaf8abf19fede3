"""Prepares the process: the flags that every command has, and imports that it can be spared."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from headrace.flow.middleware import Middleware
from headrace.monitoring.logs import Logged, say_on_stderr


@dataclass(frozen=True)
class Setup:
    """A worker hands it on to the processes of its runs."""

    log_level: str = "info"
    log_format: str = "text"
    modules: Sequence[str] = ()
    trace: bool = False
    folder: Path = field(default_factory=Path.cwd)
    """Where the modules are looked for."""

    current: ClassVar[Setup]

    @staticmethod
    def taken_from(arguments: dict[str, Any]) -> Setup:
        own = ["log_level", "log_format", "modules", "trace"]
        return Setup(**{name: arguments.pop(name) for name in own if name in arguments})

    def enter(self, *, with_time: bool = False) -> None:
        Setup.current = self
        say_on_stderr(self.log_level, self.log_format, with_time=with_time)
        for name in self.modules:
            from headrace.workflows.calls import imported
            from headrace.workflows.document import Node

            imported(Node(name, "--module"), name, self.folder)

    def middleware(self) -> list[Middleware]:
        if not self.trace:
            return [Logged()]
        from headrace.monitoring.tracing import exporting

        return [Logged(), exporting()]


Setup.current = Setup()


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def start_light() -> None:
    """For a command that runs no code of the user's."""
    # Arrow would load pandas, in 0.3 s, and NumPy would spin up threads for linear algebra.
    if not Setup.current.modules:
        sys.meta_path.insert(0, _NoPandas())
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
