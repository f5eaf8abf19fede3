"""The rows under a header as a block: without blank rows, and with a word on totals and notes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.files.grid import GridOptions, Heading, Row
from headrace.table import arrays
from headrace.table.batch import Origin
from headrace.table.cells import Block, Cells, Piece
from headrace.table.declared import Declared
from headrace.table.evidence import Evidence
from headrace.table.written import Style

_LAST_ROWS = 5
_TOTALS = {
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "summe", "gesamt"),
    *("gesamtsumme", "total général", "total general", "totale", "totaal", "somme", "suma"),
    *("итого", "合计", "合計"),
}
_DATE_WORDS = {
    *("date", "day", "datum", "fecha", "birthday", "birthdate", "dob", "born", "deadline"),
    *("datetime", "timestamp", "dt"),
}
_LAST_DATE_WORDS = {
    *("at", "on", "since", "until", "from", "to", "start", "end", "due", "expiry", "expires"),
}
_NOTE = r"(?i)[*#†©(\[`]|(?:source|notes?|quelle)\b|\S+ \S+ \S+|[^:]+: "


@dataclass(frozen=True, eq=False)
class Grid:
    source: str
    heading: Heading
    options: GridOptions

    def piece(
        self,
        columns: Sequence[pa.Array],
        styles: Sequence[Style],
        origin: Origin,
        *,
        size: int,
        remarks: Sequence[str],
        blank: Sequence[int],
        is_last: bool,
    ) -> Piece:
        """`blank` has the positions of the rows that the reader has skipped itself."""
        if not self.options.keep_blank_rows and len(columns) > 1:
            columns, origin, dropped = _without_blank_rows(columns, origin)
            blank = sorted([*blank, *dropped]) if dropped else blank
        remarks = [*remarks, *(self._footer(columns, origin) if is_last and columns[1:] else [])]
        values = dict(zip(self.heading.names, columns, strict=True))
        for name in self.heading.names[self.heading.named :]:
            if len(arrays.text_bytes(values[name])):
                remarks.append(f"{self.source}: a column without a name is read as {name!r}")
            else:
                del values[name]
        examine, rows = partial(self._examined, styles, is_last), len(columns[0]) if columns else 0
        return Piece(values, rows, size, origin, examine, (list(values), styles), remarks, blank)

    def _examined(
        self,
        styles: Sequence[Style],
        is_last: bool,
        parts: Sequence[Mapping[str, pa.Array]],
        origin: Origin,
        known: Mapping[str, Evidence],
    ) -> Block:
        cells, rows = {}, 0
        for name, style in zip(self.heading.names, styles, strict=True):
            if name in parts[0]:
                text = pa.concat_arrays([p[name] for p in parts]) if parts[1:] else parts[0][name]
                declared, rows = self._declared.get(name), len(text)
                cells[name] = self.options.cells(
                    text, style, declared, name, origin, known.get(name)
                )
        remarks = [
            f"{self.source}: column {name!r} is read as numbers, though they may be a "
            "spreadsheet's dates. If so, derive them as DATE '1899-12-30' + the number"
            for name, found in cells.items()
            if is_last and _may_be_serial_dates(name, found)
        ]
        return Block(cells, rows, origin, remarks)

    @cached_property
    def _declared(self) -> dict[str, Declared]:
        return self.options.declared_for(self.heading.names)

    def _footer(self, columns: Sequence[pa.Array], origin: Origin) -> list[str]:
        """Totals and footnotes stay rows, since they may be rows."""
        count = len(columns[0])
        remarks = []
        for index in reversed(range(count)[-_LAST_ROWS:]):
            row = Row(index, [column[index].as_py() or "" for column in columns])
            is_total = any(re.split(" ?[:(]", c.lower())[0] in _TOTALS for c in row.filled[:1])
            is_note = row.filled == [row.cell(0)] and re.match(_NOTE, row.cell(0))
            if not is_total and not is_note:
                break
            if origin.position(row.position) > self.heading.position + 1:
                remarks.append(
                    f"{origin.place(row.position)}: {row.shown} is read as a row, though it looks "
                    f"like {'a total' if is_total else 'a footnote'}. To leave it out, set "
                    f"skip_footer={count - row.position + self.options.skip_footer}"
                )
        return remarks[::-1]


def _is_date_name(name: str) -> bool:
    """
    >>> [_is_date_name(name) for name in ("OrderDate", "shipped", "ordered_on", "zip")]
    [True, True, True, False]
    """
    *others, last = re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]
    is_event = last.endswith(("ed", "date", "datum")) and not last.endswith("eed")
    return is_event or last in _LAST_DATE_WORDS or not _DATE_WORDS.isdisjoint([*others, last])


def _may_be_serial_dates(name: str, cells: Cells) -> bool:
    numbers = cells.evidence.numbers
    if not numbers or numbers.whole != 5 or cells.evidence.declared or not _is_date_name(name):
        return False
    return arrays.every(arrays.matches(cells.values, r"[2-5]\d{4}(?:\.\d+)?"))  # 1954 to 2064


def _without_blank_rows(
    columns: Sequence[pa.Array], origin: Origin
) -> tuple[Sequence[pa.Array], Origin, list[int]]:
    if not all(column.null_count for column in columns):
        return columns, origin, []
    kept = reduce(pc.or_, (column.is_valid() for column in columns))
    if arrays.every(kept):
        return columns, origin, []
    dropped = origin.positions(pc.indices_nonzero(pc.invert(kept)).to_pylist()).tolist()
    return [column.filter(kept) for column in columns], origin.only(kept), dropped
