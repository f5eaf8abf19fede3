"""Sorts rows into their partitions on disk, so that each is then written as one file."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files import hive
from headrace.connectors.files.shuffling import Heaps
from headrace.connectors.location import naturally
from headrace.flow.errors import DataError, HeadraceError
from headrace.flow.names import listed
from headrace.table import arrays, types
from headrace.table.batch import Batch, Origin, checked, refuse_rows
from headrace.table.render import render
from headrace.table.types import Type

MOST_PARTITIONS = 10_000

Keyed = tuple[pa.RecordBatch, pa.Array]
"""Rows as their files will have them, and the folder of each."""


class Partitions:
    def __init__(self, by: Mapping[str, Type], schema: pa.Schema, as_text: bool) -> None:
        """`schema` is that of the other columns, which a text format takes as they are spelled."""
        self._by, self._as_text = by, as_text
        self.schema = (
            types.schema_of(dict.fromkeys(schema.names, types.TEXT)) if as_text else schema
        )
        self._heaps = Heaps()
        self._numbers: dict[str, int] = {}

    @property
    def sizes(self) -> dict[str, int]:
        return {folder: self._heaps.sizes[number] for folder, number in self._numbers.items()}

    def keyed(self, batch: Batch) -> Keyed:
        """Called from several threads at once."""
        names = [self._folder_names(batch, column, type) for column, type in self._by.items()]
        values = batch.plain_text if self._as_text else batch.data.column
        data = pa.RecordBatch.from_arrays([*map(values, self.schema.names)], schema=self.schema)
        return data, pc.binary_join_element_wise(*names, arrays.scalar("/"))

    def add(self, keyed: Keyed) -> None:
        data, folders = keyed[0], keyed[1].dictionary_encode()
        known = self._numbers
        numbers = [known.setdefault(name, len(known)) for name in folders.dictionary.to_pylist()]
        if len(known) > MOST_PARTITIONS:
            raise HeadraceError(
                f"{listed(self._by)} would make over {MOST_PARTITIONS:,} partitions, which is the "
                "limit of a load. Partition by a coarser column, such as a month"
            )
        self._heaps.add(data, np.array(numbers)[arrays.to_numpy(folders.indices)])

    def folders(self) -> list[str]:
        names = list(self._numbers)
        return sorted((names[number] for number in self._heaps.numbers()), key=naturally)

    def batches(self, folder: str) -> Iterator[Batch]:
        first = 1
        for data in self._heaps.batches(self._numbers[folder]):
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
