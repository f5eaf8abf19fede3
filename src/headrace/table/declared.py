"""Types as users name them, in `cast` and in a source's `types`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from headrace.flow.errors import UsageError
from headrace.flow.names import require
from headrace.table import arrays, types
from headrace.table.convert import convert
from headrace.table.notation import Formatted
from headrace.table.parse import DATE, ZONE, without_blanks
from headrace.table.refusing import Refused, amended
from headrace.table.render import render
from headrace.table.types import Type

_NAMES = {
    **dict.fromkeys(["text", "string", "str", "varchar"], types.TEXT),
    **dict.fromkeys(["integer", "int", "bigint", "int64"], types.INTEGER),
    **dict.fromkeys(["double", "float", "float64"], types.DOUBLE),
    **dict.fromkeys(["decimal", "numeric"], types.NUMERIC),
    **dict.fromkeys(["boolean", "bool"], types.BOOLEAN),
    **dict.fromkeys(["timestamp", "datetime"], types.TIMESTAMP),
    **dict.fromkeys(["int16", "smallint"], Type(pa.int16())),
    "int32": Type(pa.int32()),
    "float32": Type(pa.float32()),
    "timestamptz": types.TIMESTAMPTZ,
    "date": types.DATE,
    "time": types.TIME,
    "json": types.JSON,
    "uuid": types.UUID,
    "bytes": types.BYTES,
}
_CLASSES: dict[type, str] = {kind: kind.__name__ for kind in (str, int, float, bool, bytes)}
_CLASSES |= {date: "date", time: "time", datetime: "timestamp"}

TypeName: TypeAlias = str | type | pa.DataType


@dataclass(frozen=True)
class Declared:
    """A type that the user asked for, with the way that its text is written.

    >>> Declared.named("date('%d.%m.%Y')").convert(pa.array(["31.12.2024"]), types.TEXT)[0].as_py()
    datetime.date(2024, 12, 31)
    """

    type: Type
    format: str | None = None
    zone: str | None = None
    takes_iso: bool = False

    @staticmethod
    def named(name: TypeName) -> Declared:
        if isinstance(name, pa.DataType):
            return Declared(Type(name))
        spelled = _CLASSES.get(name, name.__name__) if isinstance(name, type) else name
        base, _, rest = str(spelled).partition("(")
        found = _NAMES[require(base, _NAMES, "type")]
        if found == types.NUMERIC:
            return Declared(_decimal(rest))
        if not rest:
            return Declared(found)
        temporal = pa.types.is_temporal(found.arrow)
        if not temporal or not re.fullmatch(r"\s*'[^']+'\s*(,\s*'[^']+'\s*)?\)\s*", rest):
            raise UsageError(
                f"cannot understand the type {spelled!r}. Only decimals, dates and times take "
                "arguments: decimal(12,2), date('%d/%m/%Y'), timestamptz('Europe/Berlin')"
            )
        arguments = re.findall("'([^']+)'", rest)
        format = next((argument for argument in arguments if "%" in argument), None)
        zone = next((_zone(argument, found) for argument in arguments if "%" not in argument), None)
        return Declared(found, format, zone)

    def reading(self, source: Type) -> Declared:
        """Dates that a source has found by itself may be plain, as those of a rejects file are."""
        is_distinct = not Formatted(self.format or "").may_fit("2001-02-03")
        return replace(self, takes_iso=pa.types.is_temporal(source.arrow) and is_distinct)

    def convert(self, array: pa.Array, source: Type) -> pa.Array:
        if self.format or self.zone:
            array, source = without_blanks(pc.ascii_trim_whitespace(render(array))), types.TEXT
        if self.format:
            array = amended(array, array.is_valid(), self._in_iso_form)
        if self.zone:
            zoned = pc.match_substring_regex(array, rf":\d\d(\.\d+)? ?({ZONE}|UTC)$")
            local = convert(arrays.nulled(array, zoned), source, types.TIMESTAMP)
            given = convert(arrays.nulled(array, pc.invert(zoned)), source, self.type)
            return pc.coalesce(given, self._in_zone(local))
        return convert(array, source, self.type)

    def _in_iso_form(self, text: str) -> str:
        # Python's strptime, since Arrow's reads 30 February as 1 March.
        try:
            moment = datetime.strptime(text, self.format or "")
        except ValueError:
            if self.takes_iso and re.match(DATE, text):
                return text
            raise ValueError(f"does not match the format {self.format!r}") from None
        if self.type == types.TIME:
            return moment.timetz().isoformat()
        return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()

    def _in_zone(self, local: pa.Array) -> pa.Array:
        try:
            return pc.assume_timezone(local, self.zone).cast(self.type.arrow)
        except pa.ArrowInvalid:
            early, late = (
                pc.assume_timezone(local, self.zone, ambiguous=which, nonexistent=which)
                for which in ("earliest", "latest")
            )
            reason = f"is skipped or repeated by a clock change in {self.zone}"
            raise Refused(pc.not_equal(early, late), reason) from None


def _decimal(arguments: str) -> Type:
    size = re.fullmatch(r"\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)\s*", arguments)
    found = types.decimal(int(size[1]), int(size[2] or 0)) if size else types.NUMERIC
    if found == types.NUMERIC:
        raise UsageError(
            f"a decimal needs its digits in all (at most {types.MOST_DIGITS}) and those after "
            "the point, as in decimal(12,2)"
        )
    return found


def _zone(name: str, type: Type) -> str:
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    if type != types.TIMESTAMPTZ:
        raise UsageError(f"{name!r} is no format, and only timestamptz takes a time zone")
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError):
        raise UsageError(f"no time zone {name!r}. Use a name such as 'Europe/Berlin'") from None
