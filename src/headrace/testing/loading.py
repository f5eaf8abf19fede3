"""The ways that a load loses rows."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest

import headrace as hr
from headrace.testing.targets import (
    ADDING,
    ODD_NAMES,
    TWO,
    TWO_ROWS,
    Row,
    Target,
    Texts,
    fails,
    source_of,
)


class LoadingTests:
    def test_a_filled_target_needs_a_mode(self, target: Target) -> None:
        target.needs("see_rows")
        assert target.load(TWO).rows == 2
        with fails("already holds rows.*" + ".*".join(target.can.modes)):
            target.load("id,name\n3,c\n")
        assert target.texts() == TWO_ROWS

    def test_a_target_without_rows_needs_none(self, target: Target) -> None:
        assert target.load("id,name\n").rows == 0
        target.load(TWO)
        assert target.texts() == TWO_ROWS

    @pytest.mark.parametrize(
        ("mode", "after"),
        [
            ("append", [*TWO_ROWS, ("2", "B"), ("4", "d")]),
            ("replace", [("2", "B"), ("4", "d")]),
            ("merge", [("1", "a"), ("2", "B"), ("4", "d")]),
        ],
    )
    def test_a_mode_applies_or_is_refused(
        self, target: Target, mode: str, after: list[Texts]
    ) -> None:
        rows, options = "id,name\n2,B\n4,d\n", {"key": "id"} if mode == "merge" else {"mode": mode}
        target.load(TWO)
        if mode in target.can.modes:
            loaded = target.load(rows, **options)
            assert (loaded.rows, loaded.updated) == (2, 1 if mode == "merge" else 0)
        else:
            with pytest.raises(hr.HeadraceError, match=f"{mode}|key"):
                target.load(rows, **options)
            after = [*TWO_ROWS]
        assert sorted(target.texts()) == sorted(after)

    def test_one_mode_may_follow_another(self, target: Target) -> None:
        target.needs("append", "replace", "merge")
        target.load(TWO, mode="append")
        target.load("id,name\n3,c\n", mode="append")
        assert target.load("id,name\n2,B\n4,d\n", key="id").inserted == 1
        assert target.texts() == [("1", "a"), ("2", "B"), ("3", "c"), ("4", "d")]
        target.load("id,name\n9,z\n", mode="replace")
        assert target.texts() == [("9", "z")]

    def test_compound_key(self, target: Target) -> None:
        target.needs("merge")
        target.load("a,b,v\n1,1,x\n1,2,y\n", key="a,b")
        target.load("a,b,v\n1,2,Y\n2,1,z\n", key=["a", "b"])
        assert sorted(target.texts()) == [("1", "1", "x"), ("1", "2", "Y"), ("2", "1", "z")]

    def test_merge_of_nothing_but_keys(self, target: Target) -> None:
        target.needs("merge")
        target.load("id\n1\n2\n", key="id")
        assert target.load("id\n2\n3\n", key="id").inserted == 1
        assert target.texts() == [("1",), ("2",), ("3",)]

    @pytest.mark.parametrize("mode", ["merge", "replace"])
    @pytest.mark.parametrize("exists", [False, True])
    def test_repeated_key_keeps_the_last(self, target: Target, exists: bool, mode: str) -> None:
        target.needs("merge", mode)
        if exists:
            target.load("id,v\n5,older\n", key="id")
        loaded = target.load("id,v\n5,old\n6,x\n5,new\n", key="id", mode=mode)
        assert (loaded.rows, loaded.superseded) == (2, 1)
        assert target.texts() == [("5", "new"), ("6", "x")]

    def test_the_last_of_a_key_wins_across_many_batches(self, target: Target) -> None:
        target.needs("merge")
        rows = pa.table({"id": [n % 7 for n in range(150_000)], "v": range(150_000)})
        assert target.load(rows, key="id").superseded == 150_000 - 7
        assert target.texts() == sorted((str(n % 7), str(n)) for n in range(150_000 - 7, 150_000))

    def test_null_in_a_key_is_a_bad_row(self, target: Target) -> None:
        target.needs("merge")
        target.load("a,b\n1,1\n", key="a,b")
        with fails("line 3, column 'b': is empty, but it is part of the key"):
            target.load("a,b\n2,2\n1,\n", key="a,b")
        assert target.texts() == [("1", "1")]

    @pytest.mark.parametrize("options", ADDING)
    def test_overlapping_runs_all_apply(self, target: Target, options: dict[str, Any]) -> None:
        target.needs_mode(options)

        def load(worker: int) -> None:
            target.load([{"id": worker * 100 + n, "v": "x"} for n in range(100)], **options)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(load, range(4)))
        assert target.texts() == [(str(n), "x") for n in range(400)]

    def test_a_source_that_fails_late_changes_nothing(self, target: Target) -> None:
        target.needs("abort")
        target.load(TWO)
        mode = "replace" if target.can.replace else target.can.modes[0]
        rows = "id,name\n" + "1234567,abcdefgh\n" * 400_000 + "1,2,3\n"
        with fails("'read' failed.*line 400002: .*3 fields"):
            target.load(rows, mode=mode, key="id" if mode == "merge" else ())
        assert target.texts() == TWO_ROWS

    def test_a_failed_first_load_leaves_nothing(self, target: Target, tmp_path: Path) -> None:
        target.needs("abort")
        before = _held(target), set(tmp_path.rglob("*"))
        with fails("line 3, column 'id'"):
            if target.can.merge:
                target.load("id,v\n1,a\n,b\n", key="id")
            else:
                target.load(source_of("id,v\n1,a\nx,b\n") >> hr.cast(id="integer"))
        assert (_held(target), set(tmp_path.rglob("*"))) == before

    @pytest.mark.parametrize("empty", ["id,name\n", ""])
    def test_empty_replace_is_refused(self, target: Target, empty: str) -> None:
        target.needs("replace", "see_rows")
        target.load(TWO)
        with fails("would empty.*allow_empty"):
            target.load(empty, mode="replace")
        assert target.texts() == TWO_ROWS
        target.load(empty, mode="replace", allow_empty=True)
        assert target.texts() == []

    @pytest.mark.parametrize("empty", ["id,name\n", ""])
    @pytest.mark.parametrize("options", ADDING)
    def test_adding_no_rows_changes_nothing(
        self, target: Target, empty: str, options: dict[str, Any]
    ) -> None:
        target.needs_mode(options)
        target.load(TWO)
        assert target.load(empty, **options).rows == 0
        assert target.texts() == TWO_ROWS

    def test_odd_names_stay_as_they_are(self, target: Target) -> None:
        row = {name: n for n, name in enumerate(ODD_NAMES)}
        if target.can.merge:
            target.load([row | {"select": 99}], key='a"b')
        target.load([row], key='a"b' if target.can.merge else ())
        assert target.read_back() == [row]
        assert list(target.rows()[0]) == ODD_NAMES

    def test_names_that_differ_in_case_alone(self, target: Target) -> None:
        if not target.can.tell_case:
            with fails("ignores case in names, so it cannot hold both of 'ID', 'id'"):
                target.load("ID,id\n1,2\n")
            return
        target.load("ID,id\n1,2\n")
        assert target.read_back() == [{"ID": 1, "id": 2}]
        if target.can.merge:
            target.load("id,ID\n3,1\n", key="ID")
            assert target.read_back() == [{"ID": 1, "id": 3}]

    @pytest.mark.parametrize("options", ADDING)
    @pytest.mark.parametrize(
        ("first", "later"),
        [
            (pa.array([3]), "3.7"),
            (pa.array([3], pa.int16()), "9007199254740993"),
            (pa.array([Decimal("1.25")], pa.decimal128(5, 2)), "1.239"),
            (pa.array([Decimal("1.25")], pa.decimal128(5, 2)), "12345678901234567.891"),
            (pa.array([3]), "1e-05"),
        ],
    )
    def test_a_column_that_we_made_is_widened(
        self, target: Target, first: pa.Array, later: str, options: dict[str, Any]
    ) -> None:
        target.needs("evolve")
        target.needs_mode(options)
        target.load(pa.table({"id": [1], "n": first}), **options)
        target.load(f"id,n\n2,{later}\n", **options)
        assert [Decimal(str(n)) for _, n in target.texts()] == [first[0].as_py(), Decimal(later)]

    @pytest.mark.parametrize("options", ADDING)
    def test_drift_adds_a_column_and_keeps_the_old_one(
        self, target: Target, options: dict[str, Any]
    ) -> None:
        target.needs("evolve")
        target.needs_mode(options)
        target.load("id,old\n1,a\n")
        target.load("id,new\n2,b\n", **options)
        assert target.texts() == [("1", "a", None), ("2", None, "b")]

    def test_partial_merge_keeps_what_the_input_lacks(self, target: Target) -> None:
        target.needs("merge")
        target.load("id,a,b\n1,x,y\n", key="id")
        target.load("id,a\n1,X\n", key="id")
        assert target.texts() == [("1", "X", "y")]

    def test_a_wrong_option_is_an_error_before_any_work(self, target: Target) -> None:
        with pytest.raises(hr.UsageError, match=r"no option 'allow_emty'.*'allow_empty'"):
            target.sink(allow_emty=True)
        with pytest.raises(hr.UsageError, match="mode must be one of"):
            target.sink(mode="upsert")

    def test_an_unknown_key_gets_a_suggestion(self, target: Target) -> None:
        target.needs("merge")
        with fails("no column 'nmae' in the input. Did you mean 'name'"):
            target.load(TWO, key="nmae")

    @pytest.mark.parametrize(
        ("options", "expected"),
        [
            ({"mode": "replace"}, [("2", "b", "B")]),
            ({"key": "id"}, [("1", "a", None), ("2", "b", "B")]),
        ],
    )
    def test_the_source_may_be_the_target(
        self, target: Target, options: dict[str, Any], expected: list[Texts]
    ) -> None:
        target.needs("read", "evolve")
        target.needs_mode(options)
        target.load(TWO)
        step = target.source() >> hr.where("id > 1") >> hr.derive(big="upper(name)")
        target.load(step, lock_timeout=5, **options)
        assert target.texts() == expected

    @pytest.mark.parametrize(("mode", "copies"), [("replace", 1), ("append", 2)])
    def test_the_source_may_be_the_target_untouched(
        self, target: Target, mode: str, copies: int
    ) -> None:
        target.needs("read", mode)
        target.load(TWO)
        target.load(target.source(), mode=mode, lock_timeout=5)
        assert target.texts() == sorted(TWO_ROWS * copies)

    def test_a_retry_finds_the_receipt_and_a_new_run_appends_again(self, target: Target) -> None:
        target.needs("append", "keep_receipts")
        table, sink = hr.read([{"id": 1}]).run(), target.sink(mode="append")
        first = hr.Context()
        sink.apply(table, first)
        assert sink.apply(table, dataclasses.replace(first, attempt=2)).rows == 1
        assert target.texts() == [("1",)]
        sink.apply(table, hr.Context(attempt=2))
        assert target.texts() == [("1",), ("1",)]

    def test_staging_a_partition_twice_is_harmless(self, target: Target) -> None:
        table, context = hr.read([{"id": 1}]).run(), hr.Context()
        with target.begin(context) as load:
            with table.open(context, final=True) as scan:
                load.prepare(scan)
                load.stage(scan.partitions)
                load.stage(scan.partitions)
            assert load.publish().rows == 1
        assert target.texts() == [("1",)]

    def test_a_held_lock_ends_in_an_error(self, target: Target) -> None:
        target.needs("lock")
        with target.begin(hr.Context()), fails("still locked.*lock_timeout"):
            target.load(TWO, lock_timeout=0.2)


def _held(target: Target) -> list[Row] | None:
    """None where there is nothing to read, not even an empty table."""
    if target.can.read and target.source().attempt().error:
        return None
    return target.rows()
