"""The plan to read one file, or several as one table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from headrace.connectors.files.source import Input
from headrace.flow.context import Context
from headrace.flow.errors import UsageError
from headrace.flow.names import find, listed
from headrace.flow.rejects import Ignored
from headrace.table import arrays, types
from headrace.table.batch import Batch
from headrace.table.plan import Scan, Table
from headrace.table.spread import HERE, spread_of

if TYPE_CHECKING:
    from headrace.connectors.files.format import Format


@dataclass(frozen=True)
class FileTable(Table):
    format: Format
    name: str
    files: Sequence[Input]
    options: Any
    folders: pa.RecordBatch | None = None
    """The columns that the names of folders give, with a row for each file."""
    written: pa.Schema | None = None
    """The table as it was loaded into a partitioned folder."""

    @property
    def can_be_cut(self) -> bool:
        return not (self.options.only_new or any(file.is_stream for file in self.files))

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        if not self.options.only_new:
            with self._scanned(context, final) if self.files else self._empty() as scan:
                yield scan
            return
        from headrace.connectors.files.news import keep_columns, kept_columns, new_among

        # An empty file has no rows, and none of the columns that the later steps need.
        new = [index for index in new_among(self.files) if self.files[index].size]
        context.state.details["files"] = len(new)
        if new:
            with self._only(new)._scanned(context, final) as scan:
                keep_columns(self.name, self.options, scan.schema)
                yield scan
        elif schema := kept_columns(self.name, self.options):
            yield without_rows(schema)
        else:
            with self._empty() as scan:
                yield scan

    @contextmanager
    def _empty(self) -> Iterator[Scan]:
        """No rows, with the columns of the last file that has any."""
        if not self.files:
            yield without_rows(self.written)
            return
        last = max(range(len(self.files)), key=lambda index: (bool(self.files[index].size), index))
        with self._only([last])._scanned(Context(rejects=Ignored()), False) as scan:
            yield without_rows(scan.schema)

    def _only(self, indexes: list[int]) -> FileTable:
        if len(indexes) == len(self.files):
            return self
        folders = self.folders and self.folders.take(arrays.from_numpy(np.array(indexes)))
        return replace(self, files=[self.files[index] for index in indexes], folders=folders)

    @contextmanager
    def _scanned(self, context: Context, final: bool) -> Iterator[Scan]:
        format, files, options = self.format, self.files, self.options
        with ExitStack() as stack:
            if spread_of(context) is not HERE:
                from headrace.connectors.files.cutting import cut

                scan = stack.enter_context(cut(self, context, final))
            elif len(files) > 1:
                scan = stack.enter_context(format.united(self.name, files, options, context, final))
            else:
                data = stack.enter_context(files[0].open())
                scan = stack.enter_context(format.scan(data, options, context, final))
            if self.folders:
                scan = self._with_folders(scan, self.folders, context)
            if options.source_column:
                scan = self._with_source_column(scan, options.source_column, context)
            yield scan

    def _with_folders(self, scan: Scan, folders: pa.RecordBatch, context: Context) -> Scan:
        from headrace.connectors.files.many import with_file_columns

        own = scan.schema.names
        if self.written is None:
            # Some writers keep such a column in the files too.
            folders = folders.select([n for n in folders.schema.names if not find(n, own)])
            if folders.num_columns:
                names = listed(folders.schema.names)
                context.notice(f"{self.name}: the names of its folders give the columns {names}")
        if not folders.num_columns:
            return scan
        scan = with_file_columns(scan, folders)
        order = {name: at for at, name in enumerate(self.written.names if self.written else ())}
        schema = pa.schema(sorted(scan.schema, key=lambda field: order.get(field.name, len(order))))
        return scan.through(lambda b: b.project(schema, {n: n for n in schema.names}), schema)

    def _with_source_column(self, scan: Scan, column: str, context: Context) -> Scan:
        from headrace.connectors.files.many import with_file_columns
        from headrace.connectors.rejects_format import SOURCE
        from headrace.connectors.reloading import with_first_source

        if SOURCE in scan.schema.names:
            return with_first_source(scan, column, context)
        if find(column, scan.schema.names):
            raise UsageError(
                f"there is a column {column!r} already. Give source_column another name"
            )
        names = arrays.strings([file.name.encode(errors="replace").decode() for file in self.files])
        values = pa.record_batch([names], types.schema_of({column: types.TEXT}))
        return with_file_columns(scan, values)


def without_rows(schema: pa.Schema) -> Scan:
    return Scan(schema, lambda _: (batch for batch in [Batch.empty(schema)]))
