"""What a workbook keeps as numbers: 501 with the number format 00000 stands for the code 00501.

calamine does not give number formats, and misses some of dates, so they are looked up here.
"""

import operator
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import IO, NamedTuple
from xml.etree import ElementTree

from headrace.connectors.files.sheet_parts import holds, parts_hold
from headrace.connectors.files.source import Bytes

_TOKEN = re.compile(r'"[^"]*"|\[[^]]*\]|[\\_*].|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(\d+)\]")
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_DIGITS = ("0", "#")
_SEPARATORS = "-+ /():$"
# The built-in formats of Thai dates, which a workbook does not spell out.
_BUILT_IN = dict.fromkeys(["71", "72", "73", "74", "77", "81"], "d/m/yyyy")

# How a format with leading zeros shows in the parts of ods and xlsb files, and in an xls file.
_ODS_PADDING = re.compile(rb'min-integer-digits="(?:[2-9]|\d\d)')
_XLSB_PADDING = re.compile(rb"\x2c.{3}[\x02-\x40]\0\0\0(?:0\0){2}", re.DOTALL)
_XLS_PADDING = re.compile(rb"\x1e\x04.\0..[\x02-\x40]\0(?:\x0000|\x010\x000)", re.DOTALL)


def shown(number: int, format: str) -> str | None:
    r"""The number as the format shows it, if that is one with leading zeros.

    >>> shown(501, "00000"), shown(1234567, r"000\-00\-0000"), shown(501, "#,##0.00")
    ('00501', '001-23-4567', None)
    """
    layout = _section_for(number, format).layout
    return _filled(str(number), layout) if layout else None


def shows_date(number: float, format: str) -> bool:
    """
    >>> [shows_date(number, '[=0]"none";dd/mm/yyyy') for number in (0, 45000)]
    [False, True]
    """
    return _section_for(number, format).is_date


class _Section(NamedTuple):
    condition: re.Match[str] | None
    layout: list[str]
    """If it pads: digits, and text behind a backslash."""
    is_date: bool


def _section_for(number: float, format: str) -> _Section:
    for section in _sections(format):
        condition = section.condition
        if condition is None or _COMPARISONS[condition[1]](number, int(condition[2])):
            return section
    return _Section(None, [], False)


def _filled(digits: str, layout: list[str]) -> str:
    first = min(layout.index(mark) for mark in _DIGITS if mark in layout)
    parts = []
    for index, token in reversed(list(enumerate(layout))):
        if token in _DIGITS:
            taken = digits if index == first else digits[-1:]
            digits = digits[:-1]
            parts.append(taken or token.strip("#"))
        else:
            parts.append(token[1:])
    return "".join(reversed(parts))


@lru_cache(maxsize=256)
def _sections(format: str) -> list[_Section]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    found = []
    for tokens in sections:
        condition = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
        kept = [token for token in tokens if token[0] not in "[_*"]
        marks = [token for token in kept if len(token) == 1 and token not in _SEPARATORS]
        pads = marks.count("0") > 1 and set(marks) <= set(_DIGITS)
        layout = [t if t in _DIGITS else "\\" + t.strip('"').removeprefix("\\") for t in kept]
        found.append(_Section(condition, layout if pads else [], bool({*"dyDY"} & {*marks})))
    return found


def telling_formats(data: Bytes, sheet: str) -> dict[int, dict[int, str]]:
    """Those of an xlsx sheet's cells that change what a number means, by column and row from 0."""
    found: dict[int, dict[int, str]] = defaultdict(dict)
    if zipfile.is_zipfile(data.reader()):
        with zipfile.ZipFile(data.reader()) as archive:
            if formats := _telling_styles(archive):
                with archive.open(_part_of(archive, sheet)) as file:
                    for row, column, style in _styled_cells(file):
                        if style in formats:
                            found[column][row] = formats[style]
    return found


def may_hide_codes(data: Bytes) -> bool:
    """Whether a workbook whose cells `telling_formats` cannot look up has leading zeros."""
    if not zipfile.is_zipfile(data.reader()):
        return holds(data.reader(), _XLS_PADDING)
    in_ods = parts_hold(data, r"(?:content|styles)\.xml", _ODS_PADDING)
    return in_ods or parts_hold(data, r"xl/styles\.bin", _XLSB_PADDING)


def _telling_styles(archive: zipfile.ZipFile) -> dict[str, str]:
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = {f.get("numFmtId"): f.get("formatCode", "") for f in styles.iterfind("{*}numFmts/*")}
    formats = _BUILT_IN | {id: code for id, code in codes.items() if _is_telling(code)}
    used = (style.get("numFmtId") for style in styles.iterfind("{*}cellXfs/*"))
    return {str(index): formats[id] for index, id in enumerate(used) if id in formats}


def _is_telling(format: str) -> bool:
    first, *later = sections = _sections(format)
    hides_date = first.condition and not first.is_date and any(s.is_date for s in later)
    return bool(hides_date) or any(section.layout for section in sections)


def day_zero(data: Bytes) -> datetime:
    """That from which an xlsx workbook counts its dates."""
    is_later = parts_hold(data, r"xl/workbook\.xml", re.compile(rb"date1904=.(?:1|true)"))
    return datetime(1904, 1, 1) if is_later else datetime(1899, 12, 30)


def _part_of(archive: zipfile.ZipFile, sheet: str) -> str:
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    own = next(found for found in book.iterfind("{*}sheets/*") if found.get("name") == sheet)
    id = next(value for name, value in own.items() if name.endswith("}id"))
    target = next(link.get("Target", "") for link in links if link.get("Id") == id)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _styled_cells(file: IO[bytes]) -> Iterator[tuple[int, int, str]]:
    """A row or a cell that does not say where it is follows the one before."""
    row = -1
    for _, element in ElementTree.iterparse(file):
        if element.tag.endswith("}row"):
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = _column_index(cell.get("r", "").rstrip("0123456789"), column + 1)
                yield row, column, cell.get("s", "0")
            element.clear()


def _column_index(letters: str, otherwise: int) -> int:
    index = 0
    for letter in letters.upper():
        index = 26 * index + ord(letter) - ord("A") + 1
    return index - 1 if letters else otherwise
