"""How rows become the files of a partitioned folder, here or on a cluster's worker."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from headrace.connectors.files.compression import packed
from headrace.connectors.files.format import Format, PartitioningOptions
from headrace.connectors.files.partitioning import Keyed, Partitions
from headrace.connectors.files.stores.store import Draft
from headrace.connectors.files.table import without_rows
from headrace.flow.context import Context
from headrace.table.batch import Batch
from headrace.table.plan import Scan
from headrace.table.rejects import sifted
from headrace.table.types import Type


@dataclass(frozen=True)
class Filing:
    format: Format
    options: PartitioningOptions
    name: str
    by: Mapping[str, Type]
    others: pa.Schema
    old: pa.Schema | None
    """That of a folder which is added to."""

    def partitions(self) -> Partitions:
        return Partitions(self.by, self.others, as_text=not self.format.keeps_types)

    def sorted_out(
        self, scan: Scan, own: Sequence[Any], context: Context
    ) -> tuple[Partitions, int]:
        """Some of a scan's partitions, and the number of their rows."""
        from headrace.connectors.files.rewrite import Rewrite

        partitions, rows, rewrite = self.partitions(), 0, None
        if self.old is not None:
            old = without_rows(self.old)
            rewrite = Rewrite(self.format, old, scan, self.options, self.name, context)

        def keyed(batch: Batch) -> Keyed:
            return partitions.keyed(rewrite.fitted(batch) if rewrite else batch)

        with closing(scan.batches(own)) as batches:
            for some in map(sifted(keyed, context), filter(len, batches)):
                if len(some[0]):
                    partitions.add(some)
                    rows += len(some[0])
        return partitions, rows

    def write(
        self, draft: Draft, schema: pa.Schema, batches: Iterable[Batch], context: Context
    ) -> None:
        with packed(draft.write, self.format.codec) as output, ExitStack() as stack:
            writer = self.format.writer(output, schema, self.options)
            stack.callback(writer.abandon)
            for batch in batches:
                context.checkpoint()
                writer.write(writer.encode(batch))
            writer.finish()
        draft.seal()
