"""The ways that a load harms a table that others made, or that others rely on."""

from decimal import Decimal
from typing import Any

import pyarrow as pa
import pytest

import headrace as hr
from headrace.testing.targets import ADDING, TWO, TWO_ROWS, SqlTarget, fails, source_of


class SqlTests:
    """For a SQL database. Its `target` is a `SqlTarget`."""

    def test_failed_replace_keeps_the_old_rows(self, target: SqlTarget) -> None:
        target.sql("CREATE TABLE t (id int, name text NOT NULL)", "INSERT INTO t VALUES (1, 'a')")
        with fails("line 3, column 'name': is empty, but the column is NOT NULL"):
            target.load("id,name\n7,x\n8,\n", mode="replace")
        assert target.texts() == [("1", "a")]

    @pytest.fixture
    def parent(self, target: SqlTarget) -> SqlTarget:
        text, cascade = target.dialect.text, target.dialect.cascade
        target.sql(
            f"CREATE TABLE t (id int PRIMARY KEY, name text, note {text} DEFAULT 'none')",
            f"CREATE TABLE child (parent int, FOREIGN KEY (parent) REFERENCES t (id) {cascade})",
            "CREATE VIEW names AS SELECT name FROM t",
            "INSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'y')",
            "INSERT INTO child VALUES (1)",
        )
        return target

    def test_replace_keeps_a_child_table_and_a_view(self, parent: SqlTarget) -> None:
        parent.load("id,name\n1,A\n3,C\n", mode="replace")
        assert parent.texts() == [("1", "A", "none"), ("3", "C", "none")]
        assert parent.sql("SELECT * FROM child") == [(1,)]
        assert sorted(parent.sql("SELECT * FROM names")) == [("A",), ("C",)]

    @pytest.mark.parametrize("rows", ["id,name\n2,b\n", "name\nb\n", ""])
    def test_replace_never_orphans_a_child(self, parent: SqlTarget, rows: str) -> None:
        with fails("would delete the row with id = 1, which .*child"):
            parent.load(rows, mode="replace", allow_empty=True)
        assert len(parent.rows()) == 2
        assert parent.sql("SELECT * FROM child") == [(1,)]

    def test_replace_keeps_an_index(self, target: SqlTarget) -> None:
        target.sql(
            f"CREATE TABLE t (id int, name {target.dialect.text})",
            "CREATE UNIQUE INDEX by_name ON t (name)",
        )
        target.load(TWO)
        target.load(TWO, mode="replace")
        with fails("refuses a row"):
            target.load(TWO, mode="append")
        assert target.texts() == TWO_ROWS

    @pytest.mark.parametrize("options", [{}, {"key": "id"}])
    def test_generated_and_identity_columns(
        self, target: SqlTarget, options: dict[str, Any]
    ) -> None:
        dialect = target.dialect
        total = f"total int GENERATED ALWAYS AS (n * 2) {dialect.computed}"
        target.sql(
            *dialect.before_identity, f"CREATE TABLE t (id {dialect.identity}, n int, {total})"
        )
        target.load("id,n,total\n1,1,0\n2,2,0\n3,3,0\n", **options)
        target.sql("INSERT INTO t (n) VALUES (4)")
        assert target.texts() == [(str(n), str(n), str(2 * n)) for n in (1, 2, 3, 4)]

    def test_columns_match_but_for_case_and_spaces(self, target: SqlTarget) -> None:
        target.load(TWO)
        target.load([{"NAME ": "c", "Id": 3}], key="id")
        assert target.texts() == [*TWO_ROWS, ("3", "c")]

    def test_widening_in_the_middle_of_a_load_keeps_key_index_and_view(
        self, target: SqlTarget
    ) -> None:
        target.needs("evolve")
        target.load("id,n\n1,1\n", key="id")
        target.sql("CREATE INDEX by_n ON t (n)", "CREATE VIEW ids AS SELECT 1 AS one FROM t")
        numbers = [Decimal(n) for n in range(2, 70_000)] + [Decimal("0.5")]
        target.load(pa.table({"id": numbers, "n": numbers}), mode="append")
        assert target.sql("SELECT count(*), sum(n) * 2 FROM t") == [(70_000, 69_999 * 70_000 + 1)]
        assert target.sql("SELECT count(*) FROM ids") == [(70_000,)]
        target.sql(target.dialect.drop_index.format(index="by_n", table="t"))
        with fails("refuses a row"):
            target.load("id,n\n1,1\n", mode="append")
        target.load("id,n\n1,0.25\n", mode="merge")
        assert target.sql("SELECT n * 4 FROM t WHERE id = 1") == [(1,)]

    @pytest.mark.parametrize(
        ("declared", "value"),
        [
            ("integer", "3.7"),
            ("numeric(5,2)", "1.239"),
            ("numeric(5,2)", "1234.5"),
            ("date", "2024-01-01 10:00"),
        ],
    )
    def test_a_column_of_the_users_is_never_widened_or_rounded(
        self, target: SqlTarget, declared: str, value: str
    ) -> None:
        target.load("id,n\n1,1\n")  # a table of ours by this name is gone, and so is its mark
        target.sql("DROP TABLE t", f"CREATE TABLE t (id int, n {declared})")
        with fails(f"line 2, column 'n': '{value}.*' does not fit"):
            target.load(f"id,n\n1,{value}\n")
        assert target.rows() == []

    def test_a_code_never_goes_into_a_number_column_that_we_guessed(
        self, target: SqlTarget
    ) -> None:
        target.load("zip\n10001\n")
        with fails("line 2, column 'zip': '00501' does not fit.*is a code"):
            target.load("zip\n00501\n", mode="append")

    def test_text_reaches_a_text_column_unparsed(self, target: SqlTarget) -> None:
        target.sql("CREATE TABLE t (a text, b text, c text, d text)")
        target.load("a,b,c,d\n1.50,t,2024-01-01T10:00+05:30,1e-05\n2.5,FALSE,2024-01-01T10:00Z,1\n")
        assert target.texts() == [
            ("2.5", "FALSE", "2024-01-01T10:00Z", "1"),
            ("1.50", "t", "2024-01-01T10:00+05:30", "1e-05"),
        ]

    def test_partial_merge_into_a_table_with_required_columns(self, target: SqlTarget) -> None:
        target.sql("CREATE TABLE t (id int PRIMARY KEY, a text, b text NOT NULL)")
        target.load("id,a,b\n1,x,y\n")
        target.load("id,a\n1,\n", mode="merge")
        assert target.texts() == [("1", None, "y")]

    @pytest.mark.parametrize("options", ADDING)
    def test_a_row_that_the_database_refuses_is_named(
        self, target: SqlTarget, options: dict[str, Any]
    ) -> None:
        target.sql("CREATE TABLE t (id int, n int CHECK (n < 100))")
        rows = "id,n\n" + "".join(f"{n},{500 if n == 40 else 1}\n" for n in range(60))
        with fails("line 42: .*" * target.dialect.names_refused_row + "refuses a row"):
            target.load(source_of(rows) >> hr.where("id % 2 = 0"), **options)
        assert target.rows() == []

    def test_a_zone_is_not_guessed(self, target: SqlTarget) -> None:
        if target.dialect.zoned is None:
            pytest.skip("the database has no type with a time zone")
        target.sql(f"CREATE TABLE t (v {target.dialect.zoned})")
        with fails("column 'v'.* has no time zone"):
            target.load("v\n2024-01-01 10:00:00\n")

    def test_a_zone_is_not_dropped(self, target: SqlTarget) -> None:
        target.sql(f"CREATE TABLE t (v {target.dialect.local})")
        rows = "v\n2024-01-01 10:00:00+02\n"
        if target.dialect.local_keeps_zone:
            target.load(rows)
            assert target.texts() == [("2024-01-01 10:00:00+02",)]
        else:
            with fails("column 'v'.* would lose its time zone"):
                target.load(rows)
