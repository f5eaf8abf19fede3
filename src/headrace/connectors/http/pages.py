"""Keeps the records of replies on disk."""

import threading
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Any

from headrace.connectors.files.format import Format
from headrace.connectors.files.records import Records
from headrace.connectors.http.client import Client, Reply
from headrace.connectors.http.cutting import CsvCutter, Cutter, LineCutter
from headrace.connectors.http.formats import DESCRIBING, format_of, options_for, require_data
from headrace.connectors.http.json_replies import JsonCutter
from headrace.connectors.http.options import PagingOptions
from headrace.connectors.http.signs import Signs
from headrace.flow.errors import HeadraceError
from headrace.flow.names import UnknownNameError
from headrace.table.spool import Spool

NO_CONTENT = 204
ENVELOPED = ("JSON", "XML")
"""The formats that can say more than their records."""

_RUN_BYTES = 1 << 20


@dataclass
class Page:
    signs: Signs
    runs: list[int] = field(default_factory=list)
    """Where its records are in the spool."""
    count: int = 0
    checksum: int = 0
    latest: list[bytes] = field(default_factory=list)
    """The records of its last run."""
    marks: dict[bool, list[int]] = field(default_factory=dict)
    """What tells its records apart, with and without their ids."""


class Pages:
    """Once it has a `reader`, many threads may add to it."""

    def __init__(
        self,
        format: str | None,
        options: PagingOptions,
        client: Client,
        json_cutter: type[JsonCutter] = JsonCutter,
    ) -> None:
        self.spool = Spool()
        self.first_number: int | None = None
        """That of the API's first page, once a walk has found it out."""
        self._given, self.options, self.client = format, options, client
        self._cutters: dict[str, type[Cutter]] = {
            "JSON": json_cutter,
            "JSON Lines": LineCutter,
            **dict.fromkeys(["CSV", "TSV"], CsvCutter),
        }
        self._format: Format | None = None
        self._cutter: Cutter | None = None
        self._known: tuple[object, Format, Any] | None = None
        """The headers that described the last reply, and the format and options that they gave."""
        self._lock = threading.Lock()

    @property
    def reader(self) -> Records | None:
        return self._cutter.reader if self._cutter else None

    def add(self, reply: Reply, *, is_first: bool) -> Page:
        name, options = reply.data.name, self.options
        page = Page(Signs.of(reply.headers, options.next_path or options.cursor_path))
        if reply.status == NO_CONTENT:
            return page
        require_data(reply)
        described = tuple(map(reply.headers.get, DESCRIBING))
        if (known := self._known) is None or known[0] != described:
            found = format_of(reply, self._given)
            self._known = known = described, found, options_for(found, reply, options)
        _, format, reading = known
        if format.name in ENVELOPED and not reply.data.size:
            raise HeadraceError(f"{name} answered {reply.status}, but with no {format.name}")
        try:
            self._keep(page, self._cutter_for(format, name).cut(reply.data, reading, page.signs))
        except UnknownNameError:
            # Some APIs leave out a list that is empty. An error has none of a page's signs.
            has_signs = any(place.startswith("/") for place in page.signs.facts)
            is_bare_page = page.signs.counts_pages and b"[" not in reply.head()
            is_empty = page.signs.total == 0 or is_bare_page or (has_signs and not is_first)
            if is_first and not is_empty and not page.signs.error:
                raise
            if not is_empty:
                page.signs.error = page.signs.error or "it has no records"
        if page.signs.error:
            said = self.client.quote(page.signs.error)
            whole = self.client.quote(reply.head()) if reply.data.size < 200 else ""
            raise HeadraceError(
                f"{name} answered {reply.status}, but with an error: {said}"
                + (f". It reads: {whole}" if whole and said not in whole else "")
            )
        return page

    def records(self, page: Page) -> Iterator[bytes]:
        return chain(chain.from_iterable(map(self.spool.__getitem__, page.runs[:-1])), page.latest)

    def part_of(self, page: Page, kept: Iterable[bool]) -> Page:
        part = Page(page.signs)
        self._keep(part, ([record] for record in compress(self.records(page), kept)))
        return part

    def _keep(self, page: Page, pieces: Iterable[list[bytes]]) -> None:
        waiting, size = list[bytes](), 0
        for records in pieces:
            self.client.context.checkpoint()
            together = b"".join(records)
            page.checksum = zlib.crc32(together, page.checksum)
            waiting, size = waiting + records, size + len(together)
            if size >= _RUN_BYTES:
                self._append(page, waiting)
                waiting, size = [], 0
        if waiting:
            self._append(page, waiting)

    def _append(self, page: Page, records: list[bytes]) -> None:
        page.count, page.latest = page.count + len(records), records
        with self._lock:
            page.runs.append(len(self.spool))
            self.spool.append(records)

    def _cutter_for(self, format: Format, name: str) -> Cutter:
        first = self._format or format
        if format.name != first.name:
            raise HeadraceError(f"{name} is {format.name}, and the first reply was {first.name}")
        if self._cutter is None:
            kind = self._cutters.get(format.name)
            if format.name == "XML":
                from headrace.connectors.http.xml_replies import XmlCutter

                kind = XmlCutter
            if kind is None:
                raise HeadraceError(
                    f"{name} is {format.name}, and only JSON, XML and CSV can be read in pages, "
                    "incrementally or for each row"
                )
            self._format, self._cutter = format, kind(format, self.client.context)
        return self._cutter
