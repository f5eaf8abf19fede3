"""The records of one request for each parent row."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from headrace.connectors.bookmarks import Bookmark, schema_in, with_schema
from headrace.connectors.files.format import inferred
from headrace.connectors.files.table import without_rows
from headrace.connectors.http.client import Client, StatusError
from headrace.connectors.http.json_replies import DetailCutter
from headrace.connectors.http.options import FetchOptions
from headrace.connectors.http.pages import Pages
from headrace.connectors.http.requests import Request, Template
from headrace.connectors.http.styles import paging_of
from headrace.connectors.loading import current_load
from headrace.connectors.options import as_declared
from headrace.connectors.spooled_records import Chunk, in_blocks
from headrace.flow.context import Context
from headrace.flow.errors import DataError, HeadraceError, UsageError
from headrace.flow.names import find, require
from headrace.flow.state import StepState
from headrace.table import arrays, types
from headrace.table.batch import Batch
from headrace.table.cells import Block, Cells
from headrace.table.evidence import Evidence
from headrace.table.inference import Untyped
from headrace.table.plan import Scan, Table
from headrace.table.rejects import reject
from headrace.table.spool import Spool

# The parents that are at work together. Only at the end of so many does a slow one hold up others.
_ROUND = 2048
_ABOUT_THE_ROW = {400, 404, 410, 422}


@dataclass(frozen=True)
class Fetching:
    template: Template
    keep: Mapping[str, str] | None
    format: str | None
    options: FetchOptions

    @staticmethod
    def of(url: str, keep: Any, format: str | None, options: FetchOptions) -> Fetching:
        template = Template.of(url, options, options.body)
        if not set(template.placeholders()) - set(options.values):
            raise UsageError("fetch needs a {column} in its URL, or as a value of query or body")
        if keep is not None and not isinstance(keep, Mapping):
            keep = _prefixed(as_declared("keep", keep, tuple[str, ...]))
        return Fetching(template, keep, format, options)

    def for_each(self, parents: Table, inputs: Mapping[str, Any]) -> Table:
        names = self.template.placeholders()
        return _Children(parents, self, {name: inputs[name] for name in names if name in inputs})


@dataclass(frozen=True)
class _Children(Table):
    parents: Table
    fetching: Fetching
    inputs: Mapping[str, Any]

    @property
    def made_by(self) -> StepState | None:
        return self.parents.made_by

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        template, options = self.fetching.template, self.fetching.options
        # Final types on both sides, since starting over would make every request again.
        with (
            self.parents.open(context, final=True) as parents,
            closing(parents.batches()) as batches,
            Client(template.home(), options, context) as client,
        ):
            crawl = _Crawl(self.fetching, parents.schema, self.inputs, client)
            for batch in batches:
                crawl.add(batch)
        bookmark = _columns_kept_for(template.name)
        if not crawl.count or (reader := crawl.pages.reader) is None:
            yield without_rows(schema_in(bookmark.read() if bookmark else {}))
            return
        source = Untyped(template.name, crawl.chunks, crawl.split, open_columns=True)
        with inferred(source, reader.options, context, True) as scan:
            if bookmark:
                bookmark.keep(with_schema({}, scan.schema))
            yield scan


def _columns_kept_for(name: str) -> Bookmark | None:
    """After an incremental source, most runs have no parents and so no records."""
    receiving = current_load.get(None)
    if receiving is None or not receiving[0].is_incremental:
        return None
    return Bookmark.of(receiving[0], "fetch", name)


class _Crawl:
    def __init__(
        self, fetching: Fetching, schema: pa.Schema, inputs: Mapping[str, Any], client: Client
    ) -> None:
        self._template, self._options, self._client = fetching.template, fetching.options, client
        self.pages = Pages(fetching.format, fetching.options, client, DetailCutter)
        self._types = known = types.types_of(schema)
        self._fixed, self._columns = dict(self._options.values), {}
        # A source without rows may have no columns either.
        for name in self._template.placeholders() if known else ():
            if name in inputs and not find(name, known):
                self._fixed.setdefault(name, inputs[name])
            if name not in self._fixed:
                self._columns[name] = require(name, known)
        keep = _prefixed(self._columns.values()) if fetching.keep is None else fetching.keep
        self._keep = {new: require(old, known) for new, old in keep.items() if known}
        self._kept_types = {new: known[old] for new, old in self._keep.items()}
        self._rounds = Spool()
        """For each: the columns to keep, and each row's runs in the spool of pages."""
        self.count = 0

    def add(self, batch: Batch) -> None:
        for start in range(0, len(batch), _ROUND):
            rows = range(start, min(start + _ROUND, len(batch)))
            requests = self._requests(batch, rows)
            found = self._all(batch, dict(zip(rows, requests, strict=True)))
            taken = arrays.from_numpy(np.array(rows))
            kept = {new: batch.data[old].take(taken) for new, old in self._keep.items()}
            self._rounds.append((kept, [runs for runs, _ in found]))
            self.count += sum(count for _, count in found)

    def chunks(self, partition: None) -> Any:
        runs = (
            ((kept, row), self.pages.spool[run])
            for kept, rows in self._rounds
            for row, own in enumerate(rows)
            for run in own
        )
        return in_blocks(self._template.name, runs, self.count)

    def split(self, chunk: Chunk, known: Mapping[str, Evidence]) -> Block:
        assert self.pages.reader
        block = self.pages.reader.block(chunk.records, chunk.origin, known)
        parts: dict[str, list[pa.Array]] = {name: [] for name in self._keep}
        for _, group in groupby(chunk.runs, lambda run: id(run[0][0])):
            tags, lengths = zip(*group, strict=True)
            rows = arrays.from_numpy(np.repeat([row for _, row in tags], lengths))
            for name, values in tags[0][0].items():
                parts[name].append(values.take(rows))
        for name in (name for name in self._keep if find(name, block.columns)):
            raise UsageError(f"the records have a column {name!r} already. Give keep another name")
        kept = {
            name: Cells.typed(pa.concat_arrays(parts[name]), type)
            for name, type in self._kept_types.items()
        }
        return replace(block, columns={**kept, **block.columns})

    def _requests(self, batch: Batch, rows: range) -> Iterator[Request | DataError]:
        part = batch.filter(arrays.from_numpy(np.isin(np.arange(len(batch)), rows)))
        columns = self._columns.items()
        texts = {name: _texts(part, old, self._types[old]) for name, old in columns}
        tokens = {name: part.json(old, self._types[old]).to_pylist() for name, old in columns}
        for index in range(len(part)):
            place, row = part.origin.place(index), {name: texts[name][index] for name in texts}
            if empty := next((name for name, text in row.items() if not text), None):
                yield DataError("is empty, but the request needs it", place, self._columns[empty])
                continue
            as_json = {name: msgspec.Raw(tokens[name][index].encode()) for name in tokens}
            try:
                yield self._template.request_for(self._fixed | row, self._fixed | as_json)
            except UsageError as error:
                yield DataError(str(error), place)

    def _all(self, batch: Batch, requests: dict[int, Request | DataError]) -> list[Any]:
        work, rest = partial(self._one, batch), iter(requests.items())
        found = []
        # The first reply settles how all are read, and so it must be the first row's.
        while self.pages.reader is None and (first := next(rest, None)):
            found.append(work(first))
        with ThreadPoolExecutor(self._options.concurrency, "headrace-fetch") as pool:
            try:
                return [*found, *pool.map(work, rest)]
            except BaseException:
                self._client.stop()
                raise

    def _one(self, batch: Batch, job: tuple[int, Request | DataError]) -> tuple[list[int], int]:
        (row, request), context = job, self._client.context
        if isinstance(request, DataError):
            reject([request], batch.origin, context)
            return [], 0
        try:
            paging = paging_of(request, self._template.name, self.pages)
            paging.walk(paging.first_reply())
        except HeadraceError as error:
            place = batch.origin.place(row)
            if not isinstance(error, StatusError) or error.status not in _ABOUT_THE_ROW:
                kind = UsageError if isinstance(error, UsageError) else HeadraceError
                raise kind(f"{place}: {error}") from None
            reject([DataError(str(error), place)], batch.origin, context)
            return [], 0
        return paging.runs, paging.count


def _texts(batch: Batch, name: str, type: types.Type) -> list[str | None]:
    """As the source spelled them, and otherwise as JSON would, with a T in a timestamp."""
    if type.family.startswith("timestamp"):
        return [text and text.strip('"') for text in batch.json(name, type).to_pylist()]
    texts: list[str | None] = batch.plain_text(name).to_pylist()
    return texts


def _prefixed(names: Any) -> dict[str, str]:
    return {f"parent_{name}": name for name in names}
