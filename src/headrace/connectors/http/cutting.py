"""Cuts replies into their records, each as JSON, so that one reader types those of all pages."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from headrace.connectors.files import text
from headrace.connectors.files.format import Format
from headrace.connectors.files.options import EVERY_COLUMN
from headrace.connectors.files.records import Records
from headrace.connectors.files.source import Bytes
from headrace.connectors.http.signs import Signs
from headrace.flow.context import Context
from headrace.flow.state import StepState
from headrace.table import types
from headrace.table.render import json_objects


class Cutter(ABC):
    """The first reply settles where the records are. After that, many threads may use it."""

    reader: Records | None = None
    """What types the records, once that is settled."""

    def __init__(self, format: Format, context: Context) -> None:
        self._format, self._context = format, context

    @abstractmethod
    def cut(self, data: Bytes, options: Any, signs: Signs) -> Iterator[list[bytes]]:
        """The records, some at a time. What stands beside them is added to `signs`."""

    def _aside(self) -> Context:
        """A file's reader leaves what it found in its step's details, which threads would share."""
        return self._context.but(state=StepState(self._context.state.name))


class LineCutter(Cutter):
    def cut(self, data: Bytes, options: Any, signs: Signs) -> Iterator[list[bytes]]:
        with closing(text.blocks(data, options.encoding, text.whole_lines)) as blocks:
            for lines in blocks:
                text.check_utf8(lines, data.name)
                yield [line for line in lines.data.splitlines() if line.strip()]
        self.reader = self.reader or options.reader()


class CsvCutter(Cutter):
    def cut(self, data: Bytes, options: Any, signs: Signs) -> Iterator[list[bytes]]:
        aside, as_text = self._aside(), replace(options, types={EVERY_COLUMN: "text"})
        with self._format.scan(data, as_text, aside, True) as scan, closing(scan.batches()) as rows:
            for batch in rows:
                members = {name: batch.json(name, types.TEXT) for name in scan.schema.names}
                yield json_objects(members, len(batch)).cast(types.BYTES.arrow).to_pylist()
        delimiter = aside.state.details["delimiter"][0]
        self.reader = self.reader or Records(options, options.style(delimiter))
