import csv
import io
import pickle
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import headrace as hr
from headrace.connectors.files import text

CLEAN = [{"id": 1, "name": "Zoë", "price": Decimal("1.50")}, {"id": 2, "name": None, "price": 2}]


def rows(content, **options):
    Path("a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return hr.read("a.csv", **options).run().to_pylist()


def written(data, **options):
    out = io.StringIO()
    (hr.read(data) >> hr.write(out, **options)).run()
    return out.getvalue()


@pytest.fixture(params=[7, 64, 2 << 20])
def block_size(request, monkeypatch):
    """Small blocks put a cut at every place where a large file could have one."""
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


@pytest.mark.parametrize(
    "content",
    [
        "id,name,price\n1,Zoë,1.50\n2,,2\n",
        "id,name,price\r\n1,Zoë,1.50\r\n2,,2",
        "id,name,price\r1,Zoë,1.50\r2,,2\r",
        '\ufeff"id",name,price\n1,Zoë,1.50\n2,,2\n',
        "\n\nid,name,price\n\n1,Zoë,1.50\n  \n2,,2\n\n\n",
        "id;name;price\n1;Zoë;1.50\n2;;2\n",
        "id\tname\tprice\n1\tZoë\t1.50\n2\t\t2\n",
        "sep=|\nid|name|price\n1|Zoë|1.50\n2||2\n",
        '"id","name","price"\n"1","Zoë","1.50"\n"2",,"2"\n',
        " id ,\u200bname, price\n1,Zoë,1.50\n2,,2\n",
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(content, block_size):
    assert rows(content) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,1,234.50\n", r"line 3: '3,1,234.50' has 3 fields where the header has 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: .* has 3 fields"),
        ('a,b\n"x\n\ny",2\n\n3\n', "line 6: '3' has 1 field "),
        ('a,b\n1,2\n3,"cut sho', "line 3: a quote is never closed"),
        ('a,b\n1,"open\n2,"x"\n3,y\n', "line 2: text follows the quote"),
        ('a,b\n1,5" pipe\n2,"Big" Joe\n', "line 3: text follows the quote"),
        ('"a,b\n1,2\n', "line 1: a quote is never closed"),
        ("a,b\n1,x\n2,Zo\xeb\n".encode("cp1252"), "line 3: the text is not UTF-8.*encoding"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8.*encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), "not UTF-8.*encoding"),
        ("name\nSmith, Ann\nDoe, Bob\n", "line 2: .*skip"),
        ('{"a":1,"b":2}\n', "is not CSV.*format"),
    ],
)
def test_bad_input_names_its_line_and_cause(content, message, block_size):
    with pytest.raises(hr.StepError, match=message):
        rows(content)


def test_a_header_that_two_delimiters_split_is_not_guessed():
    with pytest.raises(hr.StepError, match="delimiter option"):
        rows("a,b;c\n1,5;2\n")
    assert rows("a,b;c\n1,5;2\n", delimiter=";") == [{"a,b": Decimal("1.5"), "c": 2}]


def test_options():
    content = "Report\n\n1;Zoë;NA\n".encode("cp1252")
    found = rows(
        content, skip=2, header=False, encoding="cp1252", null_values="NA", types={"column_1": str}
    )
    assert found == [{"column_1": "1", "column_2": "Zoë", "column_3": None}]
    assert rows("a,b\n1,2\n".encode("utf-16"), encoding="utf-16") == [{"a": 1, "b": 2}]
    assert rows("a,b\n1,t\n", types="*:text") == [{"a": "1", "b": "t"}]
    with pytest.raises(hr.StepError, match=r"line 3, column 'n': '3\.7' would be rounded"):
        rows("n\n1\n3.7\n", types="n:integer")
    with pytest.raises(hr.StepError, match="no column 'nn'"):
        rows("n\n1\n", types="nn:integer")


def test_blank_and_repeated_names_stay_apart():
    assert rows("a,,a\n1,2,3\n") == [{"a": 1, "column_2": 2, "a_2": 3}]


def test_in_a_single_column_an_empty_line_is_null(block_size):
    values = [{"a": "x"}, {"a": None}, {"a": ""}, {"a": "y;z"}, {"a": None}]
    assert rows(written(values)) == values


def test_a_quote_inside_a_bare_field_is_text(block_size):
    assert rows('a,b\n5" pipe,"x\n""y"""\n\ufeff6",z\n') == [
        {"a": '5" pipe', "b": 'x\n"y"'},
        {"a": '\ufeff6"', "b": "z"},
    ]


def test_a_line_number_survives_blank_lines_quoted_breaks_and_filters(block_size):
    Path("a.csv").write_text('id,v\n1,"a\nb"\n\n2,7\n3,8\n4,x\n')
    step = hr.read("a.csv") >> hr.where("id > 1") >> hr.where("id <> 3") >> hr.cast(v="int")
    with pytest.raises(hr.StepError, match="'cast' failed: a.csv, line 7, column 'v': 'x'"):
        step.run()


FIELDS = st.text('ab ,;"\n\r\tü\ufeff', max_size=5)


@given(st.lists(st.tuples(FIELDS, FIELDS), min_size=1, max_size=6), st.sampled_from(["\n", "\r\n"]))
def test_reads_what_the_standard_library_writes(block_size, records, line_end):
    file = io.StringIO()
    csv.writer(file, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows(
        [("x", "y"), *records]
    )
    assert [tuple(row.values()) for row in rows(file.getvalue())] == records


@given(st.text('a,"\n\r', max_size=14))
def test_any_text_is_read_as_the_standard_library_does_or_refused(block_size, body):
    try:
        expected = [row for row in csv.reader(io.StringIO(body, newline=""), strict=True) if row]
    except csv.Error:
        expected = [[]]
    assume(",," not in body.replace("\r", "\n").split("\n") and ",,," not in body)
    if all(len(row) == 2 for row in expected):
        found = rows("x,y\n" + body, keep_blank_rows=True)
        assert [[v or "" for v in row.values()] for row in found] == expected
    else:
        with pytest.raises(hr.StepError, match=r"line \d"):
            rows("x,y\n" + body)


def test_csv_to_csv_changes_no_spelling():
    content = 'a,b,c,d\n1.5,t,2024-01-01T10:00+05:30,"x,y"\n2.25,FALSE,2024-01-01 10:00:00Z,""\n'
    assert written(io.StringIO(content)) == content


def test_append_keeps_the_files_own_layout():
    Path("out.csv").write_bytes(b'"b";a\r\n1;2')
    (hr.read([{"A": "x;", "b": 3}]) >> hr.write("out.csv", mode="append")).run()
    assert Path("out.csv").read_bytes() == b'"b";a\r\n1;2\n3;"x;"\r\n'


def test_a_file_of_one_line_is_not_overwritten_unasked():
    Path("out.csv").write_text("the only,copy\n")
    with pytest.raises(hr.StepError, match="already holds"):
        (hr.read([{"a": 1}]) >> hr.write("out.csv")).run()


def test_replace_keeps_permissions_and_links():
    Path("real.csv").write_text("a\n1\n")
    Path("real.csv").chmod(0o600)
    Path("link.csv").symlink_to("real.csv")
    (hr.read([{"a": 2}]) >> hr.write("link.csv", mode="replace")).run()
    assert Path("link.csv").is_symlink()
    assert (Path("real.csv").read_text(), Path("real.csv").stat().st_mode & 0o777) == (
        "a\n2\n",
        0o600,
    )


def test_a_file_that_changes_while_it_is_read_is_an_error(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1 << 14)
    Path("a.csv").write_text("a\n" + "1\n" * 200_000)

    def meddle(table):
        with table.open(hr.Context(), final=False) as scan:
            Path("a.csv").write_text("a\n2\n")
            return sum(map(len, scan.batches()))

    with pytest.raises(hr.StepError, match="changed while it was read"):
        (hr.read("a.csv") >> meddle).run()


def test_a_row_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(text, "LONGEST_ROW", 1 << 20)
    with pytest.raises(hr.StepError, match="line 2: the row is longer than 1 MB"):
        rows('a,b\n1,"' + "x\n" * 4_000_000)


def test_the_result_of_a_run_no_longer_needs_its_file():
    Path("a.csv").write_text("a\n1.5\n2.25\n")
    table = pickle.loads(pickle.dumps(hr.read("a.csv").run()))
    Path("a.csv").unlink()
    assert written(table) == "a\n1.5\n2.25\n"
