"""Posts rows in batches, each with a key that is the same whenever it is sent again."""

import json
import uuid
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import count
from typing import Any

import pyarrow as pa

from headrace.connectors.contract import Load, Loaded
from headrace.connectors.http.client import Client, Reply
from headrace.connectors.http.json_replies import reported_error
from headrace.connectors.http.options import SinkOptions
from headrace.connectors.http.requests import Request, steps_of
from headrace.flow.errors import HeadraceError, UsageError
from headrace.flow.state import lock
from headrace.table.batch import Batch, Origin
from headrace.table.plan import Scan
from headrace.table.rejects import sifted
from headrace.table.render import json_objects
from headrace.table.types import types_of

_MEDIA_TYPES = {"json": "application/json", "jsonl": "application/x-ndjson"}
_MULTI_STATUS = 207


@dataclass(frozen=True)
class _Parcel:
    number: int
    rows: list[bytes]
    place: str
    """That of its first row."""


class Posting(Load):
    irreversible = True

    def __init__(
        self, name: str, request: Request, format: str, options: SinkOptions, client: Client
    ) -> None:
        if format not in _MEDIA_TYPES:
            raise UsageError(f"rows are sent to a URL as json or jsonl, not as {format}")
        if format == "jsonl" and options.records:
            raise UsageError("records has no effect on jsonl")
        self.name, self._request, self._format = name, request, format
        self._options, self._client, self._context = options, client, client.context
        self._accepted: set[bytes] = self._context.once("accepted", set)
        self._staged: list[Any] = []
        self._numbers = count(1)
        self._room = options.batch_bytes - len(self._body([])) - (format == "jsonl")

    def prepare(self, scan: Scan) -> None:
        self._scan, self._types = scan, types_of(scan.schema)

    def stage(self, partitions: Sequence[Any]) -> None:
        fresh = [partition for partition in partitions if partition not in self._staged]
        self._staged += fresh
        with closing(self._parcels(fresh)) as parcels:
            try:
                self._post_all(parcels)
            except BaseException:
                if self.received:
                    self._context.notice(f"{self.name} has accepted {self.received:,} rows so far")
                raise

    def publish(self) -> Loaded:
        return Loaded(target=self.name, rows=self.received)

    def _post_all(self, parcels: Iterator[_Parcel]) -> None:
        """A request begins only once there is room for it, so none follows one that failed."""
        width = self._options.concurrency
        pending: deque[Future[None]] = deque()
        with ThreadPoolExecutor(width, "headrace-post") as pool:
            try:
                for parcel in parcels:
                    if len(pending) == width:
                        pending.popleft().result()
                    pending.append(pool.submit(self._post, parcel))
                while pending:
                    pending.popleft().result()
            except BaseException as error:
                if not isinstance(error, Exception):
                    self._client.stop()
                raise

    def _parcels(self, partitions: Sequence[Any]) -> Generator[_Parcel, None, None]:
        """Cut by the rows alone, so that each attempt cuts them the same."""
        most = 1 if self._options.single else self._options.batch_size
        rows, size, place = list[bytes](), 0, ""
        with closing(self._scan.batches(partitions)) as batches:
            for origin, records in map(sifted(self._encoded, self._context), batches):
                for index, record in enumerate(records):
                    if len(rows) == most or (rows and size + len(record) > self._room):
                        yield _Parcel(next(self._numbers), rows, place)
                        rows, size = [], 0
                    place = place if rows else origin.place(index)
                    rows.append(record)
                    size += len(record) + 1
        if rows:
            yield _Parcel(next(self._numbers), rows, place)

    def _encoded(self, batch: Batch) -> tuple[Origin, list[bytes]]:
        members = {name: batch.json(name, type) for name, type in self._types.items()}
        return batch.origin, json_objects(members, len(batch)).cast(pa.binary()).to_pylist()

    def _body(self, rows: list[bytes]) -> bytes:
        if self._format == "jsonl":
            return b"\n".join([*rows, b""])
        body = b"".join(rows) if self._options.single else b"[%s]" % b",".join(rows)
        for step in reversed(steps_of(self._options.records or "")):
            body = b"{%s:%s}" % (json.dumps(step).encode(), body)
        return body

    def _post(self, parcel: _Parcel) -> None:
        body, options = self._body(parcel.rows), self._options
        # With the body in it, other rows are never taken for ones that were sent before.
        load = json.dumps([options.load_id or self._context.occasion, self.name, parcel.number])
        key = sha256(load.encode() + body).digest()[:16]
        if key not in self._accepted:
            headers = {
                "content-type": _MEDIA_TYPES[self._format],
                options.idempotency_header.lower(): str(uuid.UUID(bytes=key, version=4)),
            }
            name = f"the batch from {parcel.place}: {self.name}"
            reply = self._client.send(replace(self._request, body=body), name, delivery=headers)
            self._require_acceptance(reply, name)
            self._accepted.add(key)
        with lock:
            self.received += len(parcel.rows)

    def _require_acceptance(self, reply: Reply, name: str) -> None:
        if reply.is_html:
            raise HeadraceError(f"{name} answered {reply.status} with an HTML page. Is it an API?")
        if reported_error(reply.data) or reply.status == _MULTI_STATUS:
            raise HeadraceError(
                f"{name} answered {reply.status}, but may not have taken every row: "
                f"{self._client.quote(reply.head())}"
            )
