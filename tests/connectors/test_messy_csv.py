"""A file gives the table of its clean twin, or a message names the cause and the option."""

import json
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.files import text
from tests.support.files import as_text, read

HEADER, BODY = "id,name,price\n", '1,"Doe, Jo",1234.50\n2,Bo,7.25\n3,,8\n'
CLEAN = [
    {"id": 1, "name": "Doe, Jo", "price": Decimal("1234.50")},
    {"id": 2, "name": "Bo", "price": Decimal("7.25")},
    {"id": 3, "name": None, "price": 8},
]


@pytest.fixture(params=[9, 2 << 20])
def block_size(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


def column(values, delimiter=";", **options):
    body = "".join(f'{n}{delimiter}"{value}"\n' for n, value in enumerate(values))
    return read("a.csv", f"id{delimiter}v\n{body}", **options)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (HEADER + BODY, ""),
        ("Sales\n" + HEADER + BODY, "line 1: 'Sales' is skipped as a title"),
        ("Sales,,\n,,\n" + HEADER + BODY, "line 2: blank, and skipped"),
        ("Sales,,\n" + HEADER + BODY, "line 1: 'Sales' is skipped"),
        ("Sales, 2024\n\n" + HEADER + BODY, "line 1: 'Sales, 2024' is skipped"),
        ("# by: a, b, c, d\n# on: 2021\n" + HEADER + BODY, "line 2: '# on: 2021' is skipped"),
        ("Sales,,\nExported,2024-01-01,\n,,\n" + HEADER + BODY, "line 2: 'Exported, 2024"),
        ('id, name, price\n1, "Doe, Jo", 1234.50\n2, Bo, 7.25\n  \n3, , 8\n', "line 4: blank"),
        ('id , name      , price\n1  , "Doe, Jo" , 1234.50\n2  , Bo  , 7.25\n3 , , 8\n', ""),
        (HEADER + '1, "Doe, Jo", 1234.50\n2, Bo, 7.25\n3, , 8\n', ""),
        ((HEADER + BODY).replace("\n", ",\n"), ""),
        (HEADER + BODY.replace("\n", ",\n"), ""),
        ("id,name,price,\n" + BODY, ""),
        (HEADER + ",,\n" + BODY + ",,\n\n,\n", "lines 2, 6, 7, 8: blank, and skipped"),
        ((HEADER + BODY).replace("\n", "\r\r\n"), "blank"),
        ("Umsatz, 2024\nid;name;price\n1;Doe, Jo;1.234,50\n2;Bo;7,25\n3;;8\n", "as 1.234,5"),
        (HEADER + BODY.replace("1234.50", '"1,234.50"'), "'price' is read as numbers written as"),
    ],
)
def test_the_clean_twin(content, said, block_size):
    found = read("a.csv", content)
    assert found.rows == CLEAN
    assert said in found.said
    assert bool(said) == bool(found.notices)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (",a,b\nx,y,z\np,q,r\n", ["column_1", "a", "b"]),
        (",a\n0,x\n1,y\n", ["column_1", "a"]),
        ("Title\nland,2020,2021\nx,1,2\n", ["land", "2020", "2021"]),
        ("Title\na,b\nx,y\n", ["a", "b"]),
        ("tags\na;b\nc\nd\ne\n", ["tags"]),
    ],
)
def test_which_row_is_the_header(content, names):
    assert list(read("a.csv", content).types) == names


def test_first_spaces_that_we_wrote_are_kept():
    rows = [{"a": n, " b": " x"} for n in range(3)]
    (hr.read(rows) >> hr.write("a.csv")).run()
    assert read("a.csv").column("b") == [" x"] * 3


def test_a_short_header_over_text_is_no_title():
    with pytest.raises(hr.StepError, match="line 2: .* has 3 fields"):
        read("a.csv", "a,b\nx,y,z\np,q,r\n")


def test_a_ragged_row_does_not_change_the_delimiter():
    with pytest.raises(hr.StepError, match="line 5: .* has 3 fields"):
        read("a.csv", "id,tags\nw,a;b\nx,c;d\ny,e;f\nz,g;h,i\n")


def test_a_title_is_kept_by_an_append_and_stops_a_merge():
    Path("a.csv").write_text("Sales\n" + HEADER + BODY)
    (hr.read([{"id": 4}]) >> hr.write("a.csv", mode="append")).run()
    with pytest.raises(hr.StepError, match="has a title"):
        (hr.read([{"id": 4}]) >> hr.write("a.csv", key="id")).run()
    assert Path("a.csv").read_text() == "Sales\n" + HEADER + BODY + "4,,\n"


def test_a_value_after_a_trailing_separator_is_not_lost(block_size):
    found = read("a.csv", "a,b,\n" + "1,2,\n" * 80 + "3,4,late\n")
    assert found.rows[-1] == {"a": 3, "b": 4, "column_3": "late"}
    with pytest.raises(hr.StepError, match="line 82, .*'late' stands beyond"):
        read("a.csv", "a,b\n" + "1,2,\n" * 80 + "3,4,late\n")


@pytest.mark.parametrize(
    ("content", "said", "options"),
    [
        (HEADER + BODY + "Total,,1249.75\n", "line 5: .* a total.* skip_footer=1", "skip_footer"),
        (HEADER + BODY + "Source: us,,\n", "line 5: .* a footnote.* skip_footer=1", "skip_footer"),
        ("Who,,What\n" + HEADER + BODY, "line 2: .* second header row.* skip=1", "skip"),
    ],
)
def test_what_may_be_a_row_stays_one(content, said, options, block_size):
    found = read("a.csv", content)
    assert len(found.rows) == 4
    assert re.search(said, found.said)
    assert read("a.csv", **{options: 1}).rows == CLEAN


def test_a_row_of_units():
    found = read("a.csv", HEADER + ",,EUR\n" + BODY)
    assert "header_rows=2" in found.said
    assert "line 2: column 'price' stays text: 'EUR'" in found.said
    assert read("a.csv", header_rows=2).column("price EUR") == [row["price"] for row in CLEAN]


def test_a_footnote_without_separators_is_a_bad_row(block_size):
    with pytest.raises(hr.StepError, match="line 6: .*skip_footer"):
        read("a.csv", HEADER + BODY + "\n* estimated\n** guessed\n\n")
    assert read("a.csv", skip_footer=2).rows == CLEAN


def test_the_first_quoted_comma_may_come_late():
    found = read("a.csv", "id,v\n" + "1,some text\n" * 50_000 + '2,"a, b"\n')
    assert (len(found.rows), found.rows[-1]) == (50_001, {"id": 2, "v": "a, b"})


def test_serial_dates_are_pointed_out():
    found = read("a.csv", "order date,zip\n45322,45322\n")
    assert found.rows == [{"order date": 45322, "zip": 45322}]
    [notice] = found.notices
    assert "'order date' is read as numbers" in notice


def test_a_file_without_a_header_is_pointed_out():
    assert "header=false" in read("a.csv", BODY).said


def test_blank_rows_can_be_kept_and_keep_lines_right(block_size):
    content = "a,b\n1,2\n,\n\n3,x\n"
    assert read("a.csv", content, keep_blank_rows=True).column("a") == [1, None, 3]
    with pytest.raises(hr.StepError, match="line 5, column 'b'"):
        read("a.csv", types="b:int")


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("v,n\n'a,''b''',1\n\"c,2\n", {"quote": "'"}, ["a,'b'", '"c']),
        ('v\tn\n"a\t1\nb"\t2\n', {"quote": "none"}, ['"a', 'b"']),
        ('v,n\n"a\\"b",1\nc\\,d\\\ne,2\n', {"escape": "\\"}, ['a"b', "c,d\ne"]),
        (
            "v,n\nC:\\temp\\\\,1\n\\N,2\n",
            {"escape": "\\", "null_values": "\\N"},
            ["C:\\temp\\", None],
        ),
    ],
)
def test_quote_and_escape(content, options, values, block_size):
    assert read("a.csv", content, **options).column() == values


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1.234", "7", "2,5"], [1234, 7, Decimal("2.5")]),
        (["1.234", "7", "2.5"], [Decimal("1.234"), 7, Decimal("2.5")]),
        (["1,234", "7", "1,234,567"], [1234, 7, 1234567]),
        (["1 234", "1\u202f000", "−5", " 6 "], [1234, 1000, -5, 6]),
        (["1'234.5", "12,34,567"], [Decimal("1234.5"), 1234567]),
        (["0,125", "1,5E+3"], [0.125, 1500.0]),
        (["01/02/2024", "31/01/2024"], [date(2024, 2, 1), date(2024, 1, 31)]),
        (["1/2/2024", "1/31/2024"], [date(2024, 1, 2), date(2024, 1, 31)]),
        (["2024/01/02", "2 Jan 2024", "January 2, 2024", "2024-01-02"], [date(2024, 1, 2)] * 4),
        (
            ["31.01.2024 9:05", "1.2.2024 10:00"],
            [datetime(2024, 1, 31, 9, 5), datetime(2024, 2, 1, 10)],
        ),
        (
            ["1/31/2024 12:05 AM", "1/31/2024 1:05:00 pm"],
            [datetime(2024, 1, 31, h, 5) for h in (0, 13)],
        ),
        (["2024-01-31 10:00:00 UTC"], [datetime(2024, 1, 31, 10, tzinfo=UTC)]),
        ([" True", "FALSE "], [True, False]),
    ],
)
def test_a_column_settles_its_own_notation(values, expected, block_size):
    assert column(values).column() == expected
    assert column(values[::-1]).column() == expected[::-1]


@pytest.mark.parametrize(
    ("values", "line", "said"),
    [
        (["462", "6.857"], 3, "decimal option"),
        (["462", "1,200"], 3, "decimal option"),
        (["01/01/2024", "01/02/2024"], 3, "date_format option"),
        (["1", "2", "n/a", "4", "x"], 4, "null_values"),
        (["1,5", "2,5", "3.5"], 4, "decimal"),
        (["$1.50", "$2.50"], 2, "numbers"),
        (["31/01/2024", "30/01/2024", "01/31/2024"], 4, "date_format"),
        (["2024-01-31", "2024-02-30"], 3, "dates"),
        (["31/01/24", "30/01/24"], 2, "date_format"),
        (["true", "false", "maybe"], 4, "booleans"),
    ],
)
def test_what_is_in_doubt_stays_text_with_a_notice(values, line, said, block_size):
    found = column(values)
    assert found.column() == values
    [notice] = found.notices
    assert notice.startswith(f"a.csv, line {line}: column 'v' stays text: {values[line - 2]!r}")
    assert said in notice


@pytest.mark.parametrize("values", [["10001", "00501"], ["a", "1", "b"], ["192.168.100.200"]])
def test_codes_and_words_are_text(values):
    assert column(values).column() == values


def test_between_commas_a_rare_comma_may_part_a_list():
    found = column(["2", "0", "2,4"], ",")
    assert found.column() == ["2", "0", "2,4"]
    assert "line 4" in found.said
    assert column(["2,5", "0", "2,4"], ",").types["v"] == "decimal(15,1)"


def test_between_commas_a_point_is_the_decimal_mark():
    assert column(["462", "6.857"], ",").column() == [462, Decimal("6.857")]


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["6.857", "462"], {"decimal": ","}, [6857, 462]),
        (["6.857", "462"], {"decimal": "."}, [Decimal("6.857"), 462]),
        (["6.857"], {"decimal": ",", "types": "v:int"}, [6857]),
        (["6.857", "007", "1,5"], {"types": "v:decimal(8,1)"}, [6857, 7, Decimal("1.5")]),
        (["01/02/2024"], {"date_format": "%d/%m/%Y"}, [date(2024, 2, 1)]),
        (["01/02/2024 10:00"], {"date_format": "%m/%d/%Y"}, [datetime(2024, 1, 2, 10)]),
        (["01.02.24"], {"date_format": "%d.%m.%y", "types": "v:date"}, [date(2024, 2, 1)]),
        (["20240201"], {"date_format": "%Y%m%d"}, [date(2024, 2, 1)]),
        (["20240201", "123456"], {"date_format": "%Y%m%d"}, [20240201, 123456]),
        (["01/02/2024", "13/02/2024"], {"types": "v:date"}, [date(2024, 2, d) for d in (1, 13)]),
        (["1,5"], {"types": "*:text"}, ["1,5"]),
    ],
)
def test_options_settle_it(values, options, expected, block_size):
    assert column(values, **options).column() == expected


@pytest.mark.parametrize(
    ("values", "type", "message"),
    [
        (["462", "6.857"], "double", "line 3, .* decimal option"),
        (["01/02/2024"], "date", "line 2, .* date_format option"),
        (["1,5", "2,5", "x"], "double", "line 4, .*'x' is not a number"),
    ],
)
def test_a_required_type_makes_it_an_error(values, type, message, block_size):
    with pytest.raises(hr.StepError, match=message):
        column(values, types={"v": type})


def test_an_existing_column_does_not_settle_it(database):
    database.sql("CREATE TABLE t (id int, v decimal(10,3))")
    with pytest.raises(hr.StepError, match="line 3, .* decimal option"):
        database.load("id;v\n1;462\n2;6.857\n")


def test_a_late_value_settles_it_in_every_target(target, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    target.load("id;v;d\n" + "1;1.000;01/02/2024\n" * 50 + "2;0,5;13/02/2024\n")
    first, *_, last = target.texts()
    assert (Decimal(first[1]), first[2], last) == (1000, "2024-02-01", ("2", "0.5", "2024-02-13"))


def test_text_still_gets_the_spelling_of_the_file():
    Path("a.csv").write_text("v;d\n1,2;13/02/2024\n")
    step = hr.read("a.csv") >> hr.cast(v="text", d="date('%d/%m/%Y')")
    assert as_text(step, "csv") == 'v,d\n"1,2",2024-02-13\n'


def test_rows_are_not_added_in_another_notation():
    Path("a.csv").write_text("id;v\n1;1,5\n")
    with pytest.raises(hr.StepError, match="decimal commas"):
        (hr.read([{"id": 2, "v": 6.857}]) >> hr.write("a.csv", mode="append")).run()


@given(
    st.lists(st.decimals(-(10**12), 10**12, places=3), min_size=1, max_size=4),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_no_number_is_ever_misread(block_size, numbers, marks):
    spelled = [f"{n.normalize():,f}".translate(str.maketrans(",.", marks)) for n in numbers]
    found = column(spelled)
    assert found.column() == numbers or (found.column() == spelled and "decimal" in found.said)


def test_preview_shows_each_decision(cli):
    Path("a.csv").write_text("Umsatz\n\nid; v\n1; 1,5\n")
    done = cli("preview", "a.csv")
    assert done.stdout.splitlines()[:2] == [
        "a.csv: CSV, delimiter '; ', header line 3",
        "  'v' holds numbers written as 1.234,5",
    ]
    assert "line 1: 'Umsatz' is skipped" in done.stderr
    assert len(json.loads(cli("preview", "a.csv", "--json").stdout)["notices"]) == 3


@pytest.mark.parametrize("title", ["", "Stock\n\n", "Stock, May\n"])
@pytest.mark.parametrize("ragged", ["20002;8,00;4;9", "20002;8,00"])
@pytest.mark.parametrize("position", range(4))
def test_a_ragged_row_does_not_make_decimal_commas_the_delimiter(title, ragged, position):
    rows = ["00501;1.234,50;3", "10001;7,25;1", "30003;9,10;5"]
    rows.insert(position, ragged)
    Path("stock.csv").write_text(title + "\n".join(["sku;price;count", *rows]))
    found = hr.read("stock.csv").run(rejects="bad.csv").to_pylist()
    assert [(row["sku"], str(row["price"])) for row in found] == [
        ("00501", "1234.50"),
        ("10001", "7.25"),
        ("30003", "9.10"),
    ]
