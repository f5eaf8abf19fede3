"""Rows that come in one piece, read to their end by the run's own process and then cut.

They are known by their content, so a resumed load reads them again, and spares the steps after.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, NamedTuple

from headrace.connectors.files.cutting import between
from headrace.connectors.staging.codec import decoded, encoded
from headrace.flow.context import Context
from headrace.flow.state import StepState
from headrace.table.batch import Batch
from headrace.table.plan import Batches, Scan, Table
from headrace.table.spool import Spool
from headrace.table.spread import Kept
from headrace.table.threads import prefetched


class _Piece(NamedTuple):
    batch: int
    first: int
    end: int
    size: int
    content: str


@dataclass
class Held(Table):
    table: Table | None = field(compare=False)
    """A worker has none."""
    last_step: StepState | None = None

    def __post_init__(self) -> None:
        self.last_step = self.table.made_by if self.table else self.last_step

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, (None, self.last_step)

    @property
    def made_by(self) -> StepState | None:
        return self.last_step

    @contextmanager
    def open(self, context: Context, *, final: bool) -> Iterator[Scan]:
        spread, spool = context.spread, Spool()
        (schema, row_type, key), pieces = spread.agreed(
            "pieces", lambda: self._read(spool, context)
        )
        spread.depends_on(schema)
        spread.cut(pieces, [piece.size for piece in pieces], lambda piece: piece)

        def batches(own: Sequence[_Piece]) -> Generator[Batch, None, None]:
            return (between(decoded(spool[piece.batch]), piece.first, piece.end) for piece in own)

        kept: Kept = spread.agreed("rows", lambda: spread.hand_out(pieces, batches))

        def read(piece: _Piece) -> Batches:
            yield from kept.read(piece)

        yield Scan(schema, read, pieces, row_type=row_type, key=key, spread=spread)

    def _read(self, spool: Spool, context: Context) -> tuple[Any, list[_Piece]]:
        assert self.table
        found = []
        with (
            self.table.open(context.but(spread=None), final=True) as scan,
            closing(prefetched(scan.batches(), scan.interrupt)) as batches,
        ):
            for batch in filter(len, batches):
                context.checkpoint()
                spool.append(data := encoded(_without_progress(batch)))
                found.append((len(batch), batch.data.nbytes, sha256(data).hexdigest()))
        if not found:
            spool.append(encoded(Batch.empty(scan.schema)))
        most = context.spread.part_bytes(sum(size for _, size, _ in found))
        pieces = [
            _Piece(number, first, min(first + step, rows), min(size, most), content)
            for number, (rows, size, content) in enumerate(found)
            for step in [max(rows * most // max(size, 1), 1)]
            for first in range(0, rows, step)
        ]
        return (scan.schema, scan.row_type, scan.key), pieces or [_Piece(0, 0, 0, 0, "")]


def _without_progress(batch: Batch) -> Batch:
    """It may rest on an estimate, which differs from one run to the next."""
    return replace(batch, origin=replace(batch.origin, progress=None))
