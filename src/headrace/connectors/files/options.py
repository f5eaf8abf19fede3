"""The read options that formats share."""

import codecs
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace.connectors.contract import ReadOptions
from headrace.connectors.files.storage_options import StorageOptions
from headrace.flow.errors import UsageError
from headrace.flow.names import find, require
from headrace.table import arrays
from headrace.table.batch import Origin
from headrace.table.cells import Cells
from headrace.table.declared import Declared
from headrace.table.evidence import Evidence
from headrace.table.written import Style, declared_text, written_cells

EVERY_COLUMN = "*"


@dataclass(frozen=True, kw_only=True)
class FileReadOptions(StorageOptions, ReadOptions):
    source_column: str | None = None
    only_new: bool = False


@dataclass(frozen=True, kw_only=True)
class UncheckedOptions(FileReadOptions):
    """Those of all formats. The one that the files turn out to have checks them."""

    types: Any = None
    date_format: Any = None
    null_values: Any = None
    decimal: Any = None
    encoding: Any = None
    delimiter: Any = None
    quote: Any = None
    escape: Any = None
    header: Any = None
    header_rows: Any = None
    skip: Any = None
    skip_footer: Any = None
    keep_blank_rows: Any = None
    sheet: Any = None
    records: Any = None


@dataclass(frozen=True, kw_only=True)
class InferringOptions(FileReadOptions):
    """For a format whose types are found from its values."""

    types: dict[str, Any] = field(default_factory=dict)
    date_format: str | None = None
    null_values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.declared_for([])
        if self.date_format is not None and not _gives_a_date(self.date_format):
            raise UsageError(
                f"date_format must give the year and the month, as %d/%m/%Y does, "
                f"not {self.date_format!r}"
            )

    def declared_for(self, names: Iterable[str]) -> dict[str, Declared]:
        """The declared type of each of these columns that has one."""
        names, declared = list(names), {n: Declared.named(t) for n, t in self.types.items()}
        found = dict.fromkeys(names, declared[EVERY_COLUMN]) if EVERY_COLUMN in declared else {}
        return found | {column: t for name, t in declared.items() if (column := find(name, names))}

    def require_declared(self, names: Collection[str], source: str) -> None:
        for name in set(self.types) - {EVERY_COLUMN}:
            require(name, names, within=source)

    def nulled(self, text: pa.Array) -> pa.Array:
        if not self.null_values:
            return text
        return arrays.nulled(text, pc.is_in(text, arrays.strings(self.null_values)))

    def cells(
        self,
        text: pa.Array,
        style: Style,
        declared: Declared | None,
        name: str,
        origin: Origin,
        known: Evidence | None,
    ) -> Cells:
        if declared:
            return declared_text(self.nulled(text), style, declared, name, origin)
        return written_cells(self.nulled(text), style, known)


@dataclass(frozen=True, kw_only=True)
class TextOptions(InferringOptions):
    """For a format whose numbers may be text."""

    decimal: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"decimal must be '.' or ',', not {self.decimal!r}")

    def style(self, delimiter: str = "") -> Style:
        lists = delimiter != ";" and not self.decimal
        return Style(self.decimal, self.date_format, delimiter == ";", lists)


def check_encoding(encoding: str | None) -> None:
    try:
        "".encode(codecs.lookup(encoding or "utf-8").name)
    except LookupError:
        raise UsageError(f"no encoding {encoding!r}. Try cp1252 or utf-16") from None


def _gives_a_date(format: str) -> bool:
    moment = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        found = datetime.strptime(moment.strftime(format), format)
    except ValueError:
        return False
    return (found.year, found.month) == (moment.year, moment.month)
