"""Sorts rows into their partitions on disk, so that each is then written as one file."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files import hive
from headrace.connectors.location import naturally
from headrace.flow.errors import DataError, HeadraceError
from headrace.flow.names import listed
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin, checked, refuse_rows
from headrace.table.gathering import runs
from headrace.table.render import render
from headrace.table.spool import Spool
from headrace.table.types import Type

MOST_PARTITIONS = 10_000
_HELD_BYTES = 16 << 20

Keyed = tuple[pa.RecordBatch, pa.Array]
"""Rows as their files will have them, and the folder of each."""


class Partitions:
    def __init__(self, by: Mapping[str, Type], schema: pa.Schema, as_text: bool) -> None:
        """`schema` is that of the other columns, which a text format takes as they are spelled."""
        self._by, self._as_text = by, as_text
        self.schema = (
            types.schema_of(dict.fromkeys(schema.names, types.TEXT)) if as_text else schema
        )
        self._held: list[Keyed] = []
        self._held_bytes = 0
        self._spool = Spool()
        self.sizes: Counter[str] = Counter()
        self._pieces: dict[str, list[int]] = defaultdict(list)

    def keyed(self, batch: Batch) -> Keyed:
        """Called from several threads at once."""
        names = [self._folder_names(batch, column, type) for column, type in self._by.items()]
        values = batch.plain_text if self._as_text else batch.data.column
        data = pa.RecordBatch.from_arrays([*map(values, self.schema.names)], schema=self.schema)
        return data, pc.binary_join_element_wise(*names, arrays.scalar("/"))

    def add(self, keyed: Keyed) -> None:
        self._held.append(keyed)
        self._held_bytes += keyed[0].nbytes + keyed[1].nbytes
        if self._held_bytes >= _HELD_BYTES:
            self._sort_out()

    def folders(self) -> list[str]:
        self._sort_out()
        return sorted(self._pieces, key=naturally)

    def batches(self, folder: str) -> Iterator[Batch]:
        first = 1
        for run in runs(map(self._spool.__getitem__, self._pieces[folder]), size=len):
            data = pa.concat_batches([pa.ipc.read_record_batch(p, self.schema) for p in run])
            yield Batch(data, Origin(f"{folder}, row", first))
            first += len(data)

    def _folder_names(self, batch: Batch, column: str, type: Type) -> pa.Array:
        values = batch.converted(column, Type.of(batch.data.schema.field(column)), type)
        text = checked(render, values, column, batch.origin)
        distinct = text.dictionary_encode("encode")
        spelled = [hive.folder_name(column, value) for value in distinct.dictionary.to_pylist()]
        names = arrays.strings(spelled).take(distinct.indices)
        reason = (
            f"is too long for a folder's name, which has {hive.LONGEST_NAME} characters at most"
        )
        refuse_rows(
            pc.greater(pc.binary_length(names), arrays.scalar(hive.LONGEST_NAME)),
            lambda index: DataError(reason, batch.origin.place(index), column, text[index].as_py()),
        )
        return names

    def _sort_out(self) -> None:
        if not self._held:
            return
        parts, names = zip(*self._held, strict=True)
        self._held, self._held_bytes = [], 0
        folders = pa.concat_arrays(names).dictionary_encode()
        distinct = folders.dictionary.to_pylist()
        if len({*self._pieces, *distinct}) > MOST_PARTITIONS:
            raise HeadraceError(
                f"{listed(self._by)} would make over {MOST_PARTITIONS:,} partitions, which is the "
                "limit of a load. Partition by a coarser column, such as a month"
            )
        codes = np.from_dlpack(folders.indices)
        data = pa.concat_batches(parts).take(arrays.from_numpy(np.argsort(codes, kind="stable")))
        start = 0
        for folder, count in zip(distinct, np.bincount(codes).tolist(), strict=True):
            self._pieces[folder].append(len(self._spool))
            self._spool.append(piece := data.slice(start, count).serialize())
            self.sizes[folder] += len(piece)
            start += count
