"""A URL as a table. All its pages are fetched to disk first, so a failure loads nothing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from headrace.connectors.bookmarks import schema_in
from headrace.connectors.files.format import inferred
from headrace.connectors.files.records import Records
from headrace.connectors.files.table import without_rows
from headrace.connectors.http.client import Client, Reply
from headrace.connectors.http.formats import format_of, options_for, require_data
from headrace.connectors.http.incremental import News, Position
from headrace.connectors.http.options import Paginate, SourceOptions
from headrace.connectors.http.pages import ENVELOPED, NO_CONTENT, Pages
from headrace.connectors.http.paging import Paging
from headrace.connectors.http.requests import Request
from headrace.connectors.http.signs import Signs
from headrace.connectors.http.styles import paging_of
from headrace.connectors.spooled_records import Kept, in_blocks
from headrace.flow.context import Context
from headrace.table.inference import Untyped
from headrace.table.plan import Scan, Table
from headrace.table.spool import Spool

_Opener = Callable[[Context, bool], AbstractContextManager[Scan]]


@dataclass(frozen=True)
class _Download:
    name: str
    spool: Spool
    taken: Sequence[int]
    """The runs of the spool that count. Some pages are asked for twice, or come twice."""
    count: int
    reader: Records | None

    def runs(self) -> Iterator[list[bytes]]:
        return map(self.spool.__getitem__, self.taken)

    @contextmanager
    def open(self, context: Context, final: bool) -> Iterator[Scan]:
        if not self.count or (reader := self.reader) is None:
            yield without_rows(pa.schema([]))
            return
        source = Untyped(
            self.name,
            lambda _: in_blocks(self.name, enumerate(self.runs()), self.count),
            lambda chunk, known: reader.block(chunk.records, chunk.origin, known),
            open_columns=True,
        )
        with inferred(source, reader.options, context, final) as scan:
            yield scan


@dataclass(frozen=True)
class Requested(Table):
    name: str
    request: Request
    format: str | None
    options: SourceOptions
    kept: Kept = field(default_factory=Kept)

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        if not self.options.incremental or self.options.sample:
            opened: _Opener = self.kept.once(None, lambda: self._everything(context))
            with opened(context, final) as scan:
                yield scan
            return
        position = Position(self.request, self.name, self.options, context)
        download, news = self.kept.once(position.old, lambda: self._news(position, context))
        if not news.count:
            position.keep(news, schema := schema_in(position.old))
            yield without_rows(schema)
            return
        new = replace(download, spool=news.runs, taken=range(len(news.runs)), count=news.count)
        with new.open(context, final) as scan:
            position.keep(news, scan.schema)
            yield scan

    def _everything(self, context: Context) -> _Opener:
        with Client(self.request.url, self.options, context) as client:
            paging = self._paging(None, client)
            reply = paging.first_reply()
            return self._as_file(reply, context) or self._download(paging, reply).open

    def _news(self, position: Position, context: Context) -> tuple[_Download, News]:
        began = time.monotonic()
        with Client(self.request.url, self.options, context) as client:
            paging = self._paging(position.since, client)
            download = self._download(paging, paging.first_reply())
        return download, position.news_among(download.runs, time.monotonic() - began)

    def _paging(self, since: Any, client: Client) -> Paging:
        options = self.options
        since = options.since if since is None else since
        request = self.request.with_params({} if since is None else {options.since_param: since})
        return paging_of(request, self.name, Pages(self.format, options, client))

    def _as_file(self, reply: Reply, context: Context) -> _Opener | None:
        """A reply that has nothing to do with pages is read as a file is, with its lines."""
        signs, style = Signs.of(reply.headers, None), self.options.paginate
        is_alone = style is Paginate.LINK and not (signs.link or signs.facts)
        if reply.status == NO_CONTENT or not (is_alone or style is Paginate.NONE):
            return None
        require_data(reply)
        format = format_of(reply, self.format)
        if format.name in ENVELOPED:
            return None
        options = options_for(format, reply, self.options)
        context.state.details["reply"] = format.name
        return lambda context, final: format.scan(reply.data, options, context, final)

    def _download(self, paging: Paging, reply: Reply) -> _Download:
        pages, sample = paging.pages, self.options.sample
        state = pages.client.context.state

        def is_enough(number: int) -> bool:
            state.rows_in, state.details["pages"] = paging.count, number
            return sample is not None and paging.count >= sample

        pages.client.abandonable(lambda: paging.walk(reply, is_enough))
        return _Download(self.name, pages.spool, paging.runs, paging.count, pages.reader)
