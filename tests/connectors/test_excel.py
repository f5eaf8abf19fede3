import sys
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt
from odf import number, opendocument

import headrace as hr
from headrace.connectors.files import excel_writer
from tests.support.files import read

TABLE = [
    ["id", "zip", "price", "day", "at", "ok"],
    [1, "00501", 1.234, date(2024, 1, 31), datetime(2024, 1, 31), True],
    [2, "10001", None, date(2024, 2, 1), datetime(2024, 2, 1, 10, 30), False],
]
ROWS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]
ROWS[0]["price"] = Decimal("1.234")


def save(hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


def cells(name="a.xlsx"):
    return list(openpyxl.load_workbook(name).active.values)


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (TABLE, ""),
        ([["Sales"], [], *TABLE], "row 1: 'Sales' is skipped as a title"),
        ([[], [], *([None, None, *row] for row in TABLE)], "rows 1, 2: blank"),
        ([*TABLE[:2], [], TABLE[2]], "row 3: blank"),
        ([TABLE[0], ["1", "00501", "1.234", "31/01/2024", *TABLE[1][4:]], TABLE[2]], "day first"),
    ],
)
def test_a_sheet_is_understood_as_csv_is(rows, said):
    found = read(save(s=rows))
    assert found.rows == ROWS
    assert said in found.said
    assert bool(said) == bool(found.notices)


@pytest.mark.parametrize(
    ("format", "values"),
    [
        ("00000", ["00501", "123456"]),
        ("00000_);[Red](00000)", ["00501", "123456"]),
        (r"000\-00\-0000", ["000-00-0501", "000-12-3456"]),
        ('"No. "##0000', ["No. 0501", "No. 123456"]),
        ("[<=99999]00000;00000-0000", ["00501", "00012-3456"]),
        ("000", [501, 123456]),
        ("#,##0.00", [501, 123456]),
        ('0" kg"', [501, 123456]),
    ],
)
def test_a_code_is_read_as_its_number_format_shows_it(format, values):
    rows = [[], [None, "n", "v"], [None, 501, 501], [None, 7, 123456]]
    book = openpyxl.load_workbook(save(other=[["v", "w"], [1, 2]], codes=rows))
    book["codes"]["C3"].number_format = book["codes"]["C4"].number_format = format
    book.save("a.xlsx")
    found = read("a.xlsx", sheet="codes")
    assert (found.column("v"), found.column("n")) == (values, [501, 7])
    assert (f"row 3: 501 is read as {values[0]!r}" in found.said) == (values[0] != 501)
    assert read("a.xlsx", sheet="other").rows == [{"v": 1, "w": 2}]
    if format == "00000":
        assert read("a.xlsx", sheet="codes", types="v:int64").column() == [501, 123456]


@pytest.mark.parametrize("digits", [1, 5])
def test_leading_zeros_that_cannot_be_looked_up_are_told(digits):
    book = xlwt.Workbook()
    sheet = book.add_sheet("s")
    sheet.write(0, 0, "v")
    sheet.write(1, 0, 501, xlwt.easyxf(num_format_str="0" * digits))
    book.save("a.xls")
    pd.DataFrame({"v": [501]}).to_excel("a.ods", index=False)
    document = opendocument.load("a.ods")
    style = number.NumberStyle(name="code")
    style.addElement(number.Number(minintegerdigits=digits))
    document.styles.addElement(style)
    document.save("a.ods")
    for name in ("a.xls", "a.ods"):
        assert ("save it as xlsx" in read(name).said) == (digits > 1)


def test_a_number_cell_has_no_thousands_mark():
    assert read(save(s=[["v", "w"], [1.234, "1.234"]]), decimal=",").rows == [
        {"v": Decimal("1.234"), "w": 1234}
    ]


def test_which_sheet_is_read():
    assert read(save(hidden=["empty", "old"], empty=[], old=[["x"]], data=TABLE)).rows == ROWS
    assert "'data' is read" in read(save(notes=[["x"]], data=TABLE)).said
    with pytest.raises(hr.StepError, match="several sheets: 'notes', 'data'. Set the sheet"):
        read(save(notes=[["x", "y"]], data=TABLE))
    assert read("a.xlsx", sheet="Data").rows == read("a.xlsx", sheet="2").rows == ROWS
    with pytest.raises(hr.StepError, match="Did you mean 'data'"):
        read("a.xlsx", sheet="date")


@pytest.mark.parametrize("is_1904", [False, True])
@pytest.mark.parametrize("format", [14, 31, 71, 81, '[=0]"";dd/mm/yyyy', "[<1]h:mm;d mmm yy"])
def test_a_cell_that_shows_a_date_is_one(format, is_1904):
    with xlsxwriter.Workbook("a.xlsx", {"date_1904": is_1904}) as book:
        sheet, style = book.add_worksheet(), book.add_format({"num_format": format})
        sheet.write_row(0, 0, ["v", "w", "n"])
        sheet.write_row(1, 0, [date(2024, 1, 31), datetime(2024, 1, 31, 10, 30)], style)
        sheet.write(1, 2, 45322)
    expected = {"v": date(2024, 1, 31), "w": datetime(2024, 1, 31, 10, 30), "n": 45322}
    assert read("a.xlsx").rows == [expected]


def test_errors_totals_and_formulas_are_pointed_out():
    found = read(save(s=[["n", "v"], ["a", 1], ["b", "#DIV/0!"], ["c", 3], ["Total", "=B2+B4"]]))
    assert found.column() == ["1", "#DIV/0!", "3", None]
    for said in ("row 3: column 'v' stays text: '#DIV/0!'", "row 5: 'Total'", "never calculated"):
        assert said in found.said
    assert read("a.xlsx", null_values="#DIV/0!", skip_footer=1).column() == [1, None, 3]


def test_xls_and_ods_are_read_but_not_written():
    rows = [{"id": 1, "zip": "00501", "price": Decimal("1.5")}]
    pd.DataFrame(rows).astype({"price": float}).to_excel("a.ods", index=False)
    book = xlwt.Workbook()
    sheet = book.add_sheet("s")
    for index, (name, value) in enumerate(rows[0].items()):
        sheet.write(0, index, name)
        sheet.write(1, index, value)
    book.save("a.xls")
    assert read("a.ods").rows == read("a.xls").rows == rows
    with pytest.raises(hr.UsageError, match="not written to"):
        (hr.read(rows) >> hr.write("b.xls")).run()


def test_what_a_cell_would_change_is_written_as_text():
    kept = [7, 0.1 + 0.2, date(2024, 1, 31), datetime(2024, 1, 31, 1, 2, 3), time(1, 2, 3), True]
    changed = [2**53 + 1, date(1850, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 1), "=1+1", "http://x.y"]
    (hr.read([dict(zip("abcdefghijk", kept + changed, strict=True))]) >> hr.write("a.xlsx")).run()
    kept[2] = datetime(2024, 1, 31)
    assert list(cells()[1]) == kept + [str(value) for value in changed]
    assert openpyxl.load_workbook("a.xlsx").active["J2"].data_type == "s"


def test_what_a_sheet_cannot_hold_is_an_error(monkeypatch):
    with pytest.raises(hr.StepError, match="row 1, column 'v': .* 32,767 characters"):
        (hr.read([{"v": "x" * 32_768}]) >> hr.write("a.xlsx")).run()
    monkeypatch.setattr(excel_writer, "MOST_ROWS", 3)
    with pytest.raises(hr.StepError, match="row 3: a sheet holds no more than 3 rows"):
        (hr.read([{"v": 1}] * 3) >> hr.write("a.xlsx")).run()
    assert not Path("a.xlsx").exists()


def test_added_rows_leave_the_old_cells_as_they_were():
    save(s=[["code", "n"], ["123", 1]])
    (hr.read([{"code": "x", "n": 2}]) >> hr.write("a.xlsx", mode="append")).run()
    assert cells() == [("code", "n"), ("123", 1), ("x", 2)]


@pytest.mark.parametrize(
    ("sheets", "options"),
    [
        ({"s": TABLE, "notes": [["mine"]]}, {"mode": "append", "sheet": "s"}),
        ({"s": TABLE, "notes": [["mine"]]}, {"mode": "replace", "sheet": "s"}),
        ({"s": TABLE, "notes": [["mine"]]}, {"sheet": "new"}),
        ({"s": [["id"], ["=1+1"]]}, {"mode": "append"}),
    ],
)
def test_the_rest_of_a_workbook_is_not_destroyed(sheets, options):
    before = Path(save(**sheets)).read_bytes()
    with pytest.raises(hr.StepError, match="file of its own|already holds"):
        (hr.read([{"id": 3}]) >> hr.write("a.xlsx", **options)).run()
    assert Path("a.xlsx").read_bytes() == before


@pytest.mark.parametrize(
    ("name", "library", "extra"), [("a.xlsx", "python_calamine", "excel"), ("a.xml", "lxml", "xml")]
)
def test_a_missing_extra_gives_its_install_command(monkeypatch, name, library, extra):
    for module in list(sys.modules):
        if module.startswith(
            tuple(f"headrace.connectors.files.{m}" for m in ("excel", "sh", "xml"))
        ):
            monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(hr.HeadraceError, match=rf'pip install "\.\[{extra}\]"'):
        hr.read(name)
