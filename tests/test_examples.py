"""Each example does what its README says, by the commands that stand there."""

import csv
import shutil
import sqlite3
from contextlib import closing
from datetime import date
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import pyarrow.parquet as pq
import pytest

from tests.support.pages import blocks, copy_examples, run_scripts
from tests.support.runs import eventually, runs, started
from tests.support.web import web


@pytest.fixture
def enter(monkeypatch):
    """Goes into a copy of an example, and gives its commands."""

    def enter(name):
        copy_examples(monkeypatch)
        monkeypatch.chdir(Path("examples", name))
        monkeypatch.setenv("no_proxy", "*")
        return blocks(Path("README.md").read_text(), "sh")

    return enter


def rows(file, query):
    with duckdb.connect(file, read_only=True) as database:
        return database.execute(query).fetchall()


def test_the_nightly_import(enter, cli, monkeypatch):
    with web() as hook:
        hook.serve({})
        monkeypatch.setenv("ALERT_URL", f"json://{urlsplit(hook.url).netloc}/")
        run_scripts(enter("shipments"))
        assert rows("warehouse.duckdb", "FROM shipments WHERE id = 'S-1002'") == [
            ("S-1002", date(2026, 3, 2), "01067", Decimal("1012.0"), Decimal("214.50"), "Dresden")
        ]
        rejects = Path("rejects.csv").read_text()
        assert [row["_reject_line"] for row in csv.DictReader(rejects.splitlines())] == list("456")
        assert "1 rejected" in cli("runs", "show", runs()[0].id).stdout
        assert "0 rows written" in cli("run", "shipments.yaml").stderr, "no file is new"
        for wrong, right in {"99999": "10115", "31.02.": "28.02.", "-4.0": "4.0"}.items():
            rejects = rejects.replace(wrong, right)
        Path("rejects.csv").write_text(rejects)
        cli("run", "shipments.yaml", "--set", "read.source=rejects.csv")
        assert rows("warehouse.duckdb", "SELECT count(*), sum(kg) FROM shipments") == [
            (6, Decimal("1023.6"))
        ]
    [alert] = (asked.json() for asked in hook.asked)
    assert alert["title"] == "shipments rejected rows"
    assert "check: completed, rows: 4, rejected: 1" in alert["message"]


@pytest.mark.parametrize("store", ["stand-in", "Chinook"])
def test_the_continuous_replica(enter, request, store):
    commands = enter("chinook")
    if store == "Chinook":
        real = request.getfixturevalue("data") / "chinook" / "Chinook_Sqlite.sqlite"
        shutil.copyfile(real, "store.sqlite")
    else:
        run_scripts(commands)
    with (
        closing(sqlite3.connect("store.sqlite")) as source,
        started("run", "replica.yaml", "--every", "200ms") as replicating,
    ):
        eventually(lambda: "synced" in replicating.said())
        with source:
            source.execute("UPDATE Track SET UnitPrice = 1.29 WHERE TrackId = 1")
            source.execute("DELETE FROM PlaylistTrack WHERE PlaylistId = 1 AND TrackId = 2")
        eventually(lambda: "1 row synced to replica.duckdb (1 deleted)" in replicating.said())
        replicating.terminate()
        assert replicating.wait() == 0
        prices = source.execute("SELECT TrackId, UnitPrice FROM Track ORDER BY 1").fetchall()
        emails = source.execute("SELECT Email FROM Customer ORDER BY CustomerId").fetchall()
    found = "replica.duckdb"
    assert rows(found, "SELECT TrackId, UnitPrice::double FROM Track ORDER BY 1") == prices
    assert rows(found, "SELECT Email FROM Customer ORDER BY CustomerId") == [
        (sha256(email.encode()).hexdigest(),) for (email,) in emails
    ]
    marked = "SELECT PlaylistId, TrackId FROM PlaylistTrack WHERE _deleted_at IS NOT NULL"
    assert rows(found, marked) == [(1, 2)]
    assert rows(found, "FROM duckdb_columns() WHERE column_name = 'Phone'") == []


def test_the_api_joined_with_a_table(enter, cli):
    run_scripts(enter("reviews"))
    reviews = pq.read_table("reviews.parquet").to_pylist()
    assert [review["id"] for review in reviews] == list(range(1, 26))
    assert [*reviews[0].values()] == [1, date(2026, 3, 1), 2, "0020", "Teapot", Decimal("24.50")]
    assert (reviews[2]["sku"], reviews[2]["name"]) == ("0040", None)
    with web() as api:
        one = {"id": 9, "sku": "0010", "rating": {"stars": 5, "day": "2026-04-01"}}
        cli("run", "reviews.py", "--input", f"url={api.serve({'reviews': [one], 'next': None})}")
    assert pq.read_table("reviews.parquet")["name"].to_pylist() == ["Kettle"]
