"""Real files go through every connector exactly. Skipped where the sample data is absent."""

import csv
import json
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import pytest

import headrace as hr
from headrace.testing.targets import text_of
from tests.support.files import read
from tests.support.targets import Database


def test_csv_spectrum(data):
    files = sorted((data / "csv-spectrum" / "csvs").iterdir())
    assert len(files) == 11
    for file in files:
        expected = json.loads((data / "csv-spectrum" / "json" / f"{file.stem}.json").read_text())
        assert hr.read(file, types={"*": str}).run().to_pylist() == expected


@pytest.mark.crossed
@pytest.mark.parametrize("name", ["country_codes.csv", "unsd_m49_fr.csv"])
def test_open_data(data, target, name):
    with (data / "open-data" / name).open(newline="", encoding="utf-8-sig") as file:
        header, *expected = csv.reader(file)
    assert target.load(hr.read(data / "open-data" / name)).rows == 249
    rows = target.rows()
    assert list(rows[0]) == header
    assert [[text_of(value) or "" for value in row.values()] for row in rows] == expected


def test_a_header_one_name_short_never_loads_shifted(data):
    with pytest.raises(hr.StepError, match="line 2: .* has 7 fields where the header has 6"):
        hr.read(data / "open-data" / "noaa_co2_monthly.csv").run()


@pytest.mark.crossed
def test_chinook_from_sqlite_and_back(data, target, make_target):
    original, back = data / "chinook" / "Chinook_Sqlite.sqlite", make_target("sqlite")
    with closing(
        sqlite3.connect(f"{original.resolve().as_uri()}?immutable=1", uri=True)
    ) as chinook:
        tables = chinook.execute(
            "SELECT name, sql FROM sqlite_master WHERE type = 'table'"
        ).fetchall()
        assert len(tables) == 11
        for name, create in tables:
            stop = target.table(name) if isinstance(target, Database) else target
            stop.load(hr.read(original, table=name), mode="replace")
            back.sql(create)
            back.table(name).load(stop.source())
            everything = f"SELECT * FROM {name} ORDER BY 1, 2"
            assert back.sql(everything) == chinook.execute(everything).fetchall()


def test_chinook_from_postgres(data, postgres, database):
    script = (data / "chinook" / "Chinook_PostgreSql.sql").read_text(encoding="utf-8-sig")
    postgres.sql(script.partition(r"\c chinook;")[2])
    tables = postgres.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert len(tables) == 11
    for (name,) in tables:
        key = "playlist_id,track_id" if name == "playlist_track" else f"{name}_id"
        for _ in range(2):
            database.table(name).load(postgres.table(name).source(), key=key)
        assert sorted(database.table(name).texts(), key=str) == sorted(
            postgres.table(name).texts(), key=str
        )
    [(total,)] = database.sql("SELECT sum(total) FROM invoice")
    assert round(Decimal(total), 2) == Decimal("2328.60")


def test_penguins(data, target):
    file = data / "open-data" / "penguins.json"
    assert target.load(hr.read(file)).rows == 344
    assert target.read_back() == json.loads(file.read_text(), parse_float=Decimal)


@pytest.mark.parametrize("stop", ["a.jsonl", "a.parquet", "a.arrow", "a.duckdb"])
def test_earthquakes_stay_nested(data, stop):
    file = data / "open-data" / "usgs_earthquakes.json"
    table = {"table": "t"} if stop.endswith("duckdb") else {}
    assert (hr.read(file) >> hr.write(stop, **table)).run().rows == 1707
    (hr.read(stop, **table) >> hr.write("back.json")).run()
    expected = json.loads(file.read_text(), parse_float=Decimal)["features"]
    assert json.loads(Path("back.json").read_text(), parse_float=Decimal) == expected


def test_currency_codes(data):
    file = data / "open-data" / "iso4217_current.xml"
    found = read(file)
    entries = ElementTree.parse(file).findall("CcyTbl/CcyNtry")
    assert len(entries) == 280
    for name in ("CtryNm", "Ccy", "CcyNbr", "CcyMnrUnts"):
        assert found.column(name) == [entry.findtext(name) for entry in entries]
    assert [tuple(name.values()) for name in found.column("CcyNm")] == [
        (name.text, {"true": True, None: None}[name.get("IsFund")])
        for name in (entry.find("CcyNm") for entry in entries)
    ]
    assert "'N.A.'" in found.said


@pytest.mark.parametrize("stop", ["a.xlsx", "a.xml", "a.json.gz", "a.arrow"])
@pytest.mark.parametrize("name", ["country_codes.csv", "unsd_m49_fr.csv"])
def test_open_data_through_the_other_formats(data, name, stop):
    original = hr.read(data / "open-data" / name)
    (original >> hr.write(stop)).run()
    assert read(stop).rows == original.run().to_pylist()
