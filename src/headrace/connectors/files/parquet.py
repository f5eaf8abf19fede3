"""Parquet. Each row group is a partition."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from headrace.connectors.files.compression import Pipe
from headrace.connectors.files.format import Output, PartitioningOptions, Writer
from headrace.connectors.files.source import Bytes
from headrace.connectors.files.typed import Typed
from headrace.flow.context import Context
from headrace.table import arrays, uuids
from headrace.table.batch import Batch
from headrace.table.foreign import adopted_schema, numbered_batches
from headrace.table.gathering import enlargement
from headrace.table.plan import Batches, Scan
from headrace.table.types import Meaning, Type

_BATCH_BYTES = 3 << 19
_FIRST_ROWS = 1024
_BATCH_ROWS = 65_536
_GROUP_BYTES = 24 << 20
_BUFFER_BYTES = 64 << 10
_REMOTE_BUFFER_BYTES = 48 << 20
# Past this size a column's dictionary is given up. A small one wastes less on unique values.
_DICTIONARY_BYTES = 128 << 10
_SAMPLE_BYTES = 16 << 10
_UUID = pa.uuid()
_MOST_MILLISECONDS_AS_NANOSECONDS = 2**63 // 10**6


@dataclass(frozen=True, kw_only=True)
class ParquetWriteOptions(PartitioningOptions):
    compression: Literal["snappy", "zstd", "gzip", "none"] = "snappy"


class Parquet(Typed):
    name = "Parquet"
    write_options = ParquetWriteOptions
    suffix = ".parquet"

    @contextmanager
    def scan(self, data: Bytes, options: Any, context: Context, final: bool) -> Iterator[Scan]:
        with self.explained(data):
            reader = _Reader(data.seekable())

        def read(group: int | None) -> Batches:
            with self.explained(data):
                yield from reader.read(group)

        yield Scan(reader.schema, read, reader.groups, rows=reader.counts)

    def writer(self, output: Output, schema: pa.Schema, options: ParquetWriteOptions) -> Writer:
        return _Writer(output, schema, options.compression)


@lru_cache(maxsize=8)
def _adopted(serialized: bytes) -> tuple[pa.Schema, bool]:
    """With whether it has nanoseconds. The files of a folder mostly have the same one."""
    schema = pa.ipc.read_schema(pa.py_buffer(serialized))
    return adopted_schema(schema), any("timestamp[ns" in str(type) for type in schema.types)


class _Reader:
    def __init__(self, data: Bytes) -> None:
        self._data, self._legacy_unit, self._rows = data, "ns", _FIRST_ROWS
        self._metadata: Any = None
        file = self._open(self._legacy_unit)
        self._metadata = file.metadata
        self.schema, has_nanoseconds = _adopted(file.schema_arrow.serialize().to_pybytes())
        if has_nanoseconds:
            self._legacy_unit = self._unit_of_legacy_timestamps()
            self.schema = adopted_schema(self._open(self._legacy_unit).schema_arrow)
        self.counts = counts = [
            self._metadata.row_group(n).num_rows for n in range(self._metadata.num_row_groups)
        ]
        self._firsts = [*accumulate(counts, initial=1)]
        self.groups: list[int | None] = [*range(len(counts))] or [None]

    def read(self, group: int | None) -> Batches:
        if group is None:
            return
        batches, first = self._batches(group), self._firsts[group]
        label = f"{self._data.name}, row"
        yield from numbered_batches(batches, self.schema, label, first, self._metadata.num_rows)

    def _batches(self, group: int) -> Iterator[pa.RecordBatch]:
        """Each is sized by the one before, since a dictionary hides how large the rows are."""
        stated, file = self._metadata.row_group(group), self._open(self._legacy_unit)
        wanted = _BATCH_BYTES * enlargement(stated.num_columns)
        fitting = wanted * stated.num_rows // max(stated.total_byte_size, 1) + 1
        most = min(fitting, stated.num_rows + 1, _BATCH_ROWS)
        for batch in file.iter_batches(min(self._rows, most), [group], use_threads=False):
            if len(batch) < stated.num_rows:
                self._rows = wanted * len(batch) // max(batch.nbytes, 1) + 1
                file.set_batch_size(min(self._rows, most))
            yield batch

    @property
    def _buffer_bytes(self) -> int:
        """For each column. From afar, a read takes long however small it is."""
        if self._metadata is None or not self._data.content.is_remote:
            return _BUFFER_BYTES
        return max(_REMOTE_BUFFER_BYTES // max(int(self._metadata.num_columns), 1), _BUFFER_BYTES)

    def _open(self, legacy_unit: str) -> pq.ParquetReader:
        """Not a `ParquetFile`, which takes as long to make as a small file to read."""
        file = pq.ParquetReader()
        file.open(
            self._data.for_arrow(),
            metadata=self._metadata,
            buffer_size=self._buffer_bytes,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=legacy_unit,
            arrow_extensions_enabled=True,
        )
        return file

    def _unit_of_legacy_timestamps(self) -> str:
        """Read as nanoseconds, Spark's INT96 timestamps wrap around after the year 2262."""
        columns = enumerate(self._metadata.schema)
        legacy = {n: column.path for n, column in columns if column.physical_type == "INT96"}
        if any("." in path for path in legacy.values()):
            return "us"
        groups = range(self._metadata.num_row_groups) if legacy else ()
        for batch in self._open("ms").iter_batches(_BATCH_ROWS, groups, list(legacy), False):
            sizes = (pc.max(pc.abs(column.cast(pa.int64()))).as_py() or 0 for column in batch)
            if max(sizes) >= _MOST_MILLISECONDS_AS_NANOSECONDS:
                return "us"
        return "ns"


class _Writer(Writer):
    def __init__(self, output: Output, schema: pa.Schema, compression: str) -> None:
        self.ahead = 8 // enlargement(len(schema))  # it writes in bursts, a row group at a time
        self._schema = pa.schema([_stored_field(field) for field in schema])
        self._pipe, self._compression = Pipe(output), compression
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    @cached_property
    def _file(self) -> pq.ParquetWriter:
        share = _GROUP_BYTES // max(len(self._schema), 1)
        return pq.ParquetWriter(
            pa.BufferedOutputStream(pa.PythonFile(self._pipe, "w"), 1 << 20),
            self._schema,
            compression=self._codecs(),
            store_decimal_as_integer=True,
            dictionary_pagesize_limit=min(max(share // 8, 1 << 10), _DICTIONARY_BYTES),
        )

    def _codecs(self) -> str | dict[str, str]:
        """In a large file, Snappy is spared the text that it would toil at in vain."""
        is_flat = not any(pa.types.is_nested(type) for type in self._schema.types)
        if self._compression != "snappy" or self._waiting_bytes < _GROUP_BYTES or not is_flat:
            return self._compression
        columns = pa.Table.from_batches(self._waiting).columns
        return {
            name: "none" if _is_random(column) else "snappy"
            for name, column in zip(self._schema.names, columns, strict=True)
        }

    def encode(self, batch: Batch) -> pa.RecordBatch:
        columns = [
            batch.checked(field.name, uuids.to_bytes) if field.type == _UUID else column
            for field, column in zip(self._schema, batch.data.columns, strict=True)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)  # which casts them

    def write(self, encoded: pa.RecordBatch) -> None:
        self._waiting.append(encoded)
        self._waiting_bytes += encoded.nbytes
        if self._waiting_bytes >= _GROUP_BYTES:
            self._write_group()

    def finish(self) -> None:
        self._write_group()
        self._file.close()
        self._file.where.close()

    def abandon(self) -> None:
        self._pipe.output = None

    def _write_group(self) -> None:
        if self._waiting:
            self._file.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0


def _is_random(column: pa.ChunkedArray) -> bool:
    """Whether it is text, such as hashes, of which Snappy saves under an eighth."""
    if column.type != pa.string():
        return False
    parts = (memoryview(arrays.text_bytes(part)) for part in column.chunks)
    sample = b"".join(part[:_SAMPLE_BYTES] for part in parts)
    return 8 * len(pa.compress(sample, "snappy")) > 7 * len(sample) > 0


def _stored_field(field: pa.Field) -> pa.Field:
    type = Type.of(field).stored
    logical = {Meaning.UUID: _UUID, Meaning.JSON: pa.json_(), None: None}.get(type.meaning)
    arrow = pa.string() if type.family == "null" else logical or type.arrow
    return type.field(field.name).with_type(arrow)
