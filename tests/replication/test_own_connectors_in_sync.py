"""A user's source as the source of a sync, and a user's sink as its target."""

import os
import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import headrace as hr
from tests.support.own_connectors import TABLES, WRITES, Outbox, Rows

pytestmark = pytest.mark.usefixtures("own_connectors")

TWO = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]


def fails(match):
    return pytest.raises(hr.StepError, match=match)


def synced(source, target, **options):
    """What happened to each table."""
    tables = hr.sync(source, target, **options).run().tables
    return {t.table: (t.action, t.inserted, t.updated, t.deleted) for t in tables}


def test_only_a_sources_differences_are_written(database):
    TABLES["a", "t"] = TWO
    assert synced("rows://a", database.location) == {"t": ("created", 2, 0, 0)}
    assert synced("rows://a", database.location) == {"t": ("unchanged", 0, 0, 0)}
    TABLES["a", "t"] = [{"id": 2, "v": "B"}, {"id": 3, "v": "c"}]
    with fails("differs"):
        hr.verify("rows://a", database.location).run()
    assert synced("rows://a", database.location) == {"t": ("updated", 1, 1, 1)}
    assert database.texts() == [("2", "B"), ("3", "c")]
    assert hr.verify("rows://a", database.location).run().is_equal


def test_a_source_may_change_its_columns_and_their_types(database):
    TABLES["a", "t"] = [{"id": 1, "n": 1, "note": None}]
    synced("rows://a", database.location)
    rows = [{"id": 1, "n": Decimal("1.5"), "note": "x", "day": date(2024, 1, 2)}]
    TABLES["a", "t"] = rows
    synced("rows://a", database.location)
    assert database.read_back() == rows


def test_a_source_without_tables_or_a_key_is_one_table():
    @hr.connector("ticks")
    class Ticks(hr.Source):
        most: int

        def read(self):
            return ({"n": n % 2} for n in range(self.most))

    assert synced("ticks://", "lake", read={"most": "3"}) == {"ticks": ("created", 3, 0, 0)}
    assert hr.read("lake/ticks.parquet").run().to_arrow()["n"].to_pylist() == [0, 1, 0]
    with fails("has it from ticks in ticks:// with the options"):
        synced("ticks://", "lake", read={"most": 1})


def test_a_new_credential_makes_no_new_source():
    TABLES["a", "t"] = TWO
    for token, action in [("first-token", "created"), ("second-token", "unchanged")]:
        read = {"token": token, "headers": {"Authorization": f"Bearer {token}", "Shop": "de"}}
        assert synced("rows://a", "b.sqlite", read=read)["t"][0] == action
    assert b"first-token" not in Path("b.sqlite").read_bytes()


def test_a_table_that_fails_does_not_stop_the_others():
    TABLES.update({("a", "bad"): TimeoutError("slow"), ("a", 'odd."name'): TWO})
    TABLES["a", "blank key"] = [{"id": None}]
    with fails("(?s)table bad: TimeoutError: slow.*table blank key: row 1, column 'id'"):
        synced("rows://a", "b.sqlite")
    assert hr.read("b.sqlite", table='odd."name').run().to_pylist() == TWO


def test_a_source_that_gives_nothing_empties_no_table_unless_it_has_columns():
    TABLES["a", "t"] = []
    assert synced("rows://a", "b.sqlite") == {"t": ("unchanged", 0, 0, 0)}
    TABLES["a", "t"] = TWO
    synced("rows://a", "b.sqlite")
    TABLES["a", "t"] = []
    with fails("gave no rows and no columns"):
        synced("rows://a", "b.sqlite")
    TABLES["a", "t"] = pa.Table.from_pylist(TWO).slice(0, 0)
    assert synced("rows://a", "b.sqlite") == {"t": ("updated", 0, 0, 2)}


@pytest.fixture
def shop(postgres):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')"
    )
    return postgres


def held(table="t"):
    return sorted(TABLES["b", table], key=lambda row: row["id"])


def test_a_sink_that_merges_gets_only_the_news_until_a_row_is_deleted(shop):
    assert synced(shop.location, "rows://b") == {"t": ("created", 2, 0, 0)}
    assert synced(shop.location, "rows://b") == {"t": ("unchanged", 0, 0, 0)}
    shop.sql("UPDATE t SET v = 'B' WHERE id = 2", "INSERT INTO t VALUES (3, 'c')")
    assert synced(shop.location, "rows://b") == {"t": ("updated", 1, 1, 0)}
    assert [(mode, len(rows)) for _, mode, rows in WRITES] == [("replace", 2), ("merge", 2)]
    shop.sql("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (4, 'd')")
    assert synced(shop.location, "rows://b") == {"t": ("reloaded", 3, 0, 3)}
    assert held() == shop.rows()


def test_a_sink_that_does_not_count_its_merges_misses_no_delete(shop, monkeypatch):
    write = Rows.write
    monkeypatch.setattr(Rows, "write", lambda *arguments: write(*arguments) and None)
    synced(shop.location, "rows://b")
    shop.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET v = 'B'")
    synced(shop.location, "rows://b")
    assert held() == [{"id": 2, "v": "B"}]


def test_a_sink_that_only_merges_needs_deletes_ignored(shop):
    hr.connector("index")(type("Index", (Rows,), {"modes": ["merge"]}))
    with fails("cannot replace, so deletes must be ignore"):
        synced(shop.location, "index://b")
    synced(shop.location, "index://b", deletes="ignore")
    shop.sql("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 'c')")
    assert synced(shop.location, "index://b") == {"t": ("updated", 1, 0, 0)}
    assert [row["id"] for row in held()] == [1, 2, 3]
    assert hr.verify(shop.location, "index://b").run().is_equal


def test_a_sink_follows_a_cursor_a_transform_and_a_hash(shop):
    options = {"hash_columns": "v", "cursor": "id"}
    synced(shop.location, "rows://b", **options)
    shop.sql("INSERT INTO t VALUES (3, 'c')")
    synced(shop.location, "rows://b", **options)
    assert [len(row["v"]) for row in held()] == [64] * 3
    with fails("has been hashed or excluded so far"):
        synced(shop.location, "rows://b")
    synced(shop.location, "rows://b", adopt=True, transforms={"t": hr.where("id = 1")})
    assert held() == TWO[:1]


def test_a_filled_sink_is_not_taken_over_unasked(shop):
    TABLES["b", "t"] = [{"id": 9}]
    with fails("filled table that this sync did not make"):
        synced(shop.location, "rows://b")
    assert synced(shop.location, "rows://b", adopt=True, dry_run=True)["t"][1] == 2
    assert WRITES == []
    synced(shop.location, "rows://b", adopt=True)
    assert held() == TWO
    shutil.rmtree(Path(os.environ["XDG_DATA_HOME"], "headrace", "replicas"))
    with fails("filled table that this sync did not make"):
        synced(shop.location, "rows://b")


def test_a_sink_that_cannot_be_read_must_be_adopted_once(shop):
    hr.connector("feed")(type("Feed", (Outbox,), {"modes": ["replace"]}))
    with fails("cannot tell whether it holds rows.*adopt"):
        synced(shop.location, "feed://")
    synced(shop.location, "feed://", adopt=True)
    assert synced(shop.location, "feed://")["t"][0] == "unchanged"
    shop.sql("TRUNCATE t")
    synced(shop.location, "feed://")
    assert WRITES == [("t", "replace", TWO), ("t", "replace", [])]
    with pytest.raises(hr.UsageError, match="cannot be verified"):
        hr.verify(shop.location, "feed://")


def test_a_sink_is_written_again_when_in_doubt(shop, monkeypatch):
    def half(self, data, mode, key):
        TABLES["b", "t"] = TWO[:1]
        raise ConnectionError

    with monkeypatch.context() as patch, fails("ConnectionError"):
        patch.setattr(Rows, "write", half)
        synced(shop.location, "rows://b")
    assert synced(shop.location, "rows://b")["t"][0] == "reloaded"
    TABLES["b", "t"] = []
    assert synced(shop.location, "rows://b")["t"][0] == "reloaded"
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")  # where a relative address is another place
    assert synced(shop.location, "rows://b")["t"][0] == "reloaded"
    assert held() == TWO


def test_an_older_run_does_not_overwrite_a_newer_one(shop):
    overtaken = []

    def slowly(table):
        if not overtaken:
            overtaken.append(True)
            shop.sql("UPDATE t SET v = 'new'")
            synced(shop.location, "rows://b")
        return table

    synced(shop.location, "rows://b", transforms={"t": slowly})
    assert [row["v"] for row in held()] == ["new", "new"]


def test_verify_finds_and_repairs_what_was_changed_in_a_sink(postgres):
    row = {"id": 1, "price": Decimal("1.50"), "at": datetime(2024, 1, 2, tzinfo=UTC), "b": b"\0"}
    postgres.load([row | {"doc": {"a": [1]}}, row | {"id": 2}], key="id")
    postgres.sql("CREATE TABLE nothing (id int)")
    synced(postgres.location, "rows://b")
    assert hr.verify(postgres.location, "rows://b").run().is_equal
    held()[1]["price"] = Decimal("1.51")
    error = hr.verify(postgres.location, "rows://b", tables="t").attempt().error
    assert error.__cause__.result.tables[0].keys["changed"] == [{"id": 2}]
    assert (
        hr.verify(postgres.location, "rows://b", tables="t", repair=True).run().tables[0].repaired
    )
    assert held()[1]["price"] == Decimal("1.50")


def test_both_sides_may_be_the_users():
    TABLES["a", "t"] = TWO
    assert synced("rows://a", "rows://b") == {"t": ("created", 2, 0, 0)}
    assert synced("rows://a", "rows://b") == {"t": ("unchanged", 0, 0, 0)}
    with fails("the same database"):
        synced("rows://a", "rows://a")


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        ("outbox://", "b.sqlite", {}, "can be written to, but not read"),
        ("a.sqlite", "outbox://", {}, "must replace or merge"),
        ("a.sqlite", "rows://b", {"deletes": "mark"}, "cannot mark"),
        ("a.sqlite", "rows://b", {"format": "csv"}, "takes no format"),
        ("a.sqlite", "rows://b", {"write": {"keyd": 1}}, "Did you mean 'keyed'"),
        ("rows://a", "b.sqlite", {"cursor": "at"}, "takes no cursor"),
        ("rows://a", "b.sqlite", {"read": {"table": "t"}}, "by `tables`"),
        ("a.sqlite", "b.sqlite", {"read": {"x": 1}}, "a connector of your own"),
    ],
)
def test_what_a_sync_cannot_do_is_refused_before_any_work(source, target, options, message):
    with pytest.raises(hr.UsageError, match=message):
        hr.sync(source, target, **options)
