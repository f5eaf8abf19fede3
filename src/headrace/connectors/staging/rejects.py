"""The bad rows of a part go with it, and reach the rejects file wherever the run is."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from headrace.connectors.rejects import RejectsFile
from headrace.connectors.rejects_format import Format
from headrace.connectors.rejects_shelf import in_groups
from headrace.connectors.staging.codec import encoded
from headrace.flow.context import Context
from headrace.flow.rejects import Ignored

REJECTS = "rejects"


class PartRejects(Ignored):
    def __init__(
        self, format: Format, note: Callable[[str, Any], None], file: RejectsFile | None
    ) -> None:
        """A worker has no `file`."""
        self._format, self._note, self._file = format, note, file

    def add(self, rows: Sequence[Any], context: Context) -> None:
        for some in in_groups(rows, self._format, context):
            self._note(REJECTS, (context.state.name, encoded(some)))  # as bytes they take less
            if self._file:
                self._file.take(some, context)

    def attempt(self, context: Context, *, commits: bool = False) -> AbstractContextManager[None]:
        return (self._file or Ignored()).attempt(context, commits=commits)

    def owns(self, path: Path) -> bool:
        return self._file is not None and self._file.owns(path)

    def count_read(self, rows: int, context: Context, *, is_reloading: bool) -> None:
        if self._file:
            self._file.count_read(rows, context, is_reloading=is_reloading)
