import io
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace.connectors.files import text


def jsonl(content):
    return hr.read(io.StringIO(content), format="jsonl")


def as_jsonl(step):
    out = io.StringIO()
    (step >> hr.write(out, format="jsonl")).run()
    return out.getvalue()


def test_json_types():
    [row] = (
        jsonl('{"a":1,"b":12.50,"c":"12","d":"2024-01-31","e":true,"f":1e-5,"g":[1.10]}')
        .run()
        .to_pylist()
    )
    assert list(row.values()) == [
        1,
        Decimal("12.50"),
        "12",
        date(2024, 1, 31),
        True,
        1e-5,
        [Decimal("1.10")],
    ]


@pytest.mark.parametrize("block", [8, 2 << 20])
def test_json_lines_to_json_lines_changes_nothing(monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK_BYTES", block)
    content = (
        '{"n":1.5,"big":123456789012345678901234567890,"mixed":1,"at":"2024-01-01T10:00:00+05:30","o":null}\n'
        '{"n":2.25,"big":1,"mixed":"1","at":"2024-01-01T10:00:00Z","o":"x"}\n'
        '{"n":3,"big":null,"mixed":true,"at":null,"o":{"k":[1e400,"\\u0000\\n\\"é"]}}\n'
    )
    assert as_jsonl(jsonl(content)) == content


def test_a_key_first_seen_in_the_last_record_is_a_column(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    step = jsonl('{"a":1}\n' * 100 + '{"a":2,"late":"x"}\n') >> hr.where("late = 'x'")
    assert step.run().to_pylist() == [{"a": 2, "late": "x"}]


def test_nan_as_python_writes_it_is_a_float():
    found = as_jsonl(
        jsonl('{"a":NaN,"b":[-Infinity]}\n{"a":1.5,"b":null}\n') >> hr.derive(a="isnan(a)")
    )
    assert found == '{"a":true,"b":["-Infinity"]}\n{"a":false,"b":null}\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a":1}\n\n{"a":', "line 3: .* is not one whole JSON object"),
        ('[{"a":1}]\n', "line 1: .* is not one whole JSON object"),
        ('{"a":1}{"a":2}\n', "line 1"),
        ('{"a":1}\n{"a":1,"b":2,"a":3}\n', "line 2: the key 'a' is given twice"),
        ('{"a":{"b":":","b":2}}\n', "line 1, column 'a': the key 'b' is given twice"),
        ('{"a":"\\ud800"}\n', "line 1"),
        ('{"a":' + "[" * 1_000_000 + "]" * 1_000_000 + "}\n", "line 1: .*nested too deeply"),
        ("".join(f'{{"k{n}":1}}\n' for n in range(3000)), "over 2000 different keys"),
    ],
    ids=range(8),
)
def test_bad_json_names_its_line(content, message):
    with pytest.raises(hr.StepError, match=message):
        jsonl(content).run()


NESTED = pa.table(
    {
        "id": [1, 2],
        "list": pa.array([[1, None], None], pa.large_list(pa.int32())),
        "struct": [{"a": "x", "b": [Decimal("1.5")]}, None],
        "map": pa.array([[("k", 1.5)], []], pa.map_(pa.string(), pa.float64())),
        "category": pa.array(["a", None]).dictionary_encode(),
        "view": pa.array(["v", None], pa.string_view()),
        "local": pa.array([0, None], pa.timestamp("ms", "Europe/Berlin")),
    }
)


@pytest.mark.parametrize("name", ["a.parquet", "a.duckdb"])
@pytest.mark.parametrize("key", [(), "id"])
def test_nested_values_stay_nested(name, key):
    table = {"table": "t"} if name.endswith("duckdb") else {}
    (hr.read(NESTED) >> hr.write(name, key=key, **table)).run()
    assert hr.read(name, **table).run().to_pylist() == NESTED.to_pylist()


def test_nested_values_as_json():
    first = as_jsonl(hr.read(NESTED) >> hr.select("list", "struct", "map")).splitlines()[0]
    assert first == '{"list":[1,null],"struct":{"a":"x","b":[1.5]},"map":{"k":1.5}}'


def test_each_row_group_is_a_partition_and_rows_keep_their_number():
    pq.write_table(pa.table({"v": ["1", "2", "3", "x"]}), "a.parquet", row_group_size=2)

    def partitions(table):
        with table.open(hr.Context(), final=True) as scan:
            return [[len(batch) for batch in scan.read(part)] for part in scan.partitions]

    assert (hr.read("a.parquet") >> partitions).run() == [[2], [2]]
    with pytest.raises(hr.StepError, match="a.parquet, row 4, column 'v'"):
        (hr.read("a.parquet") >> hr.cast(v="int")).run()


def test_a_parquet_file_that_is_cut_short():
    pq.write_table(NESTED.select(["id"]), "a.parquet")
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes()[:-20])
    with pytest.raises(hr.StepError, match="cannot be read as Parquet"):
        hr.read("a.parquet").run()


def test_legacy_timestamps_do_not_wrap_around():
    rows = pa.table({"at": [datetime(9999, 12, 31)]})
    pq.write_table(rows, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert hr.read("a.parquet").run().to_pylist() == rows.to_pylist()


def test_parquet_through_open_files():
    file = io.BytesIO()
    (hr.read([{"a": 1}]) >> hr.write(file, format="parquet")).run()
    file.seek(0)
    assert hr.read(file, format="parquet").run().to_pylist() == [{"a": 1}]


def test_data_frames_need_no_adapter():
    rows = [{"a": 1, "b": "x", "at": datetime(2024, 1, 1, tzinfo=UTC)}]
    for frame in (pd.DataFrame(rows), pl.DataFrame(rows), pa.Table.from_pylist(rows)):
        table = hr.read(frame).run()
        assert table.to_pylist() == rows
    assert pl.DataFrame(table).to_dicts() == rows
    assert duckdb.from_arrow(table).select("a, b").fetchall() == [(1, "x")]
    assert hr.read(duckdb.sql("SELECT 1 a")).run().to_pylist() == [{"a": 1}]
