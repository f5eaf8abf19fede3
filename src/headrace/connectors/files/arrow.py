"""Arrow IPC: files, which Feather files are too, and streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from headrace.connectors.contract import WriteOptions
from headrace.connectors.files.compression import Pipe
from headrace.connectors.files.format import Output, Writer
from headrace.connectors.files.source import Bytes
from headrace.connectors.files.typed import Typed
from headrace.flow.context import Context
from headrace.table import types
from headrace.table.batch import Batch
from headrace.table.foreign import adopted_schema, numbered_batches
from headrace.table.plan import Batches, Scan

_FILE_MARK = b"ARROW1"


class Arrow(Typed):
    name = "Arrow"
    new_writer = staticmethod(pa.ipc.new_file)

    @contextmanager
    def scan(self, data: Bytes, options: Any, context: Context, final: bool) -> Iterator[Scan]:
        data = data.seekable()
        with self.explained(data):
            schema = adopted_schema(_opened(data)[0])

        def read(partition: None) -> Batches:
            with self.explained(data):
                batches = map(_validated, _opened(data)[1])
                yield from numbered_batches(batches, schema, f"{data.name}, row")

        yield Scan(schema, read)

    def writer(self, output: Output, schema: pa.Schema, options: WriteOptions) -> Writer:
        return _Writer(output, schema, self.new_writer)


class ArrowStream(Arrow):
    new_writer = staticmethod(pa.ipc.new_stream)


def _opened(data: Bytes) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    file = data.for_arrow()
    if data.reader().read(len(_FILE_MARK)) != _FILE_MARK:
        stream = pa.ipc.open_stream(file, options=options)
        return stream.schema, stream
    reader = pa.ipc.open_file(file, options=options)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The format has no checksums, and a wrong offset would be followed into other memory."""
    batch.validate(full=True)
    return batch


class _Writer(Writer):
    def __init__(self, output: Output, schema: pa.Schema, new_writer: Any) -> None:
        kept = {name: type.stored for name, type in types.types_of(schema).items()}
        self._schema = types.schema_of(kept)
        self._pipe = Pipe(output)
        self._sink = pa.BufferedOutputStream(pa.PythonFile(self._pipe, "w"), 1 << 16)
        self._file = new_writer(self._sink, self._schema)

    def encode(self, batch: Batch) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(batch.data.columns, schema=self._schema)

    def write(self, encoded: pa.RecordBatch) -> None:
        self._file.write_batch(encoded)

    def finish(self) -> None:
        self._file.close()
        self._sink.close()

    def abandon(self) -> None:
        self._pipe.output = None
