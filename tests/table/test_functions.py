import asyncio
import io
import pickle
import signal
import threading
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import headrace as hr

both_ways = pytest.mark.parametrize("concurrency", [1, 4])
MANY = 150_000


@dataclass
class Order:
    id: int
    zip: str


@dataclass
class Located(Order):
    city: str | None


def locate(order: Order) -> Located:
    return Located(order.id, order.zip, {"10115": "Berlin"}.get(order.zip))


def source(text="id,zip,price\n1,10115,12.50\n2,20095,3\n3,80331,\n"):
    Path("in.csv").write_text(text)
    return hr.read("in.csv")


def long_source(last="1"):
    """Several batches, with types that cannot be guessed from the first."""
    return source("id,zip\n" + "".join(f"{n},{n:0<30}\n" for n in range(1, MANY)) + f"{last},x\n")


def as_csv(step, **options):
    (step >> hr.write(out := io.StringIO(), format="csv")).run(**options)
    return out.getvalue()


@both_ways
def test_the_return_type_gives_the_schema_even_without_rows(concurrency):
    step = hr.each(locate, concurrency=concurrency)
    assert as_csv(source() >> step) == "id,zip,city\n1,10115,Berlin\n2,20095,\n3,80331,\n"
    empty = (source("id,zip\n") >> step).run()
    assert empty.schema.types == [pa.int64(), pa.string(), pa.string()]


def test_dicts_keep_what_they_do_not_change():
    Path("in.jsonl").write_text('{"a":{"x":1.10,"y":0.12345678901234567890123},"b":[1],"c":1.50}\n')

    def change(row):
        row["b"].append(row["a"]["y"])
        return row

    (hr.read("in.jsonl") >> hr.each(change) >> hr.write("out.jsonl")).run()
    long = "0.12345678901234567890123"
    assert (
        Path("out.jsonl").read_text()
        == f'{{"a":{{"x":1.10,"y":{long}}},"b":[1,{long}],"c":1.50}}\n'
    )


@both_ways
def test_types_come_from_all_results_and_no_row_is_given_twice(concurrency):
    calls = []

    def late_change(row):
        calls.append(row["id"])
        is_last = row["zip"] == "x"
        return {"id": row["id"], "v": 0.5 if is_last else 1, **({"new": "a"} if is_last else {})}

    step = long_source(last="0.5") >> hr.each(late_change, concurrency=concurrency)
    (step >> hr.write("out.parquet")).run()
    table = hr.read("out.parquet").run().to_arrow()
    assert len(calls) == len(table) == MANY
    assert table.to_pylist()[-2:] == [
        {"id": MANY - 1, "v": 1.0, "new": None},
        {"id": Decimal("0.5"), "v": 0.5, "new": "a"},
    ]


def test_a_column_that_changes_only_in_a_late_batch_widens():
    step = long_source() >> hr.each(lambda r: r | {"id": "none"} if r["zip"] == "x" else r)
    ids = step.run().to_arrow()["id"]
    assert (ids[0].as_py(), ids[-1].as_py()) == ("1", "none")


@both_ways
def test_a_failure_names_the_function_and_the_line(concurrency):
    def check(order: Order) -> Order:
        return Order(order.id, str(int(order.zip)))

    step = (
        long_source(last="7") >> hr.where("id % 2 = 1") >> hr.each(check, concurrency=concurrency)
    )
    outcome = (step >> hr.write("out.csv")).attempt()
    assert outcome.error.step == "check"
    assert f"in.csv, line {MANY + 1}: ValueError" in outcome.error.reason
    assert (outcome.run["check"].status, outcome.run["write"].status) == ("failed", "skipped")
    assert not Path("out.csv").exists()


@both_ways
def test_collect_and_filter_keep_lines_and_spellings_and_count(concurrency):
    async def not_first(order: Order) -> bool:
        await asyncio.sleep(0)
        return order.id > 1

    step = source("id,zip,price\n1,1,1.25\n2,2,2.5\n3,3,3\n4,4,4.0\n")
    step >>= hr.filter_each(not_first, concurrency=concurrency)
    step >>= hr.collect_each(lambda row: None if row["id"] == 3 else row, concurrency=concurrency)
    assert as_csv(step) == "id,zip,price\n2,2,2.5\n4,4,4.0\n"
    counted = [(s.rows_in, s.rows_out, s.counters) for s in step.attempt().trace[1:]]
    assert counted == [(4, 3, {"dropped": 1}), (3, 2, {"dropped": 1})]
    assert "line 3" in str((step >> hr.cast(price="integer")).attempt().error)


@both_ways
def test_slices_run_across_batches(concurrency):
    def size(orders: list[Order]):
        return {"first": orders[0].id, "size": len(orders)}

    def frame_size(rows: pa.Table):
        return {"first": rows["id"][0].as_py(), "size": len(rows)}

    for function in (size, frame_size):
        step = long_source() >> hr.each_slice(100_000, function, concurrency=concurrency)
        assert as_csv(step) == "first,size\n1,100000\n100001,50000\n"


def test_a_slice_may_give_many_rows_and_names_its_first_line():
    def many(orders: list[Order]) -> list[Located]:
        return [locate(order) for order in orders]

    assert as_csv(source() >> hr.each_slice(2, many)) == as_csv(source() >> hr.each(locate))
    with pytest.raises(hr.StepError, match="the rows from .*line 4: IndexError"):
        (source() >> hr.each_slice(2, lambda rows: rows[1])).run()


def test_results_that_are_no_rows_are_refused():
    def wrong_class(order: Order) -> Located:
        return order

    def wrong_value(order: Order) -> Order:
        return Order(order.id / 2, order.zip)

    def wrong_input(number: int):
        return number

    for function, message in [
        (lambda row: None, "line 2: the result is None"),
        (lambda row: 5, "line 2: 5 has no named fields"),
        (lambda row: {}, "line 2: the row has no columns"),
        (wrong_class, "line 2: .* is no Located"),
        (wrong_value, "line 2, column 'id': '0.5' would be rounded"),
        (wrong_input, "no class of rows"),
    ]:
        with pytest.raises(hr.StepError, match=message):
            (source() >> hr.each(function)).run()


def with_arrow(rows: pa.RecordBatch):
    return rows.append_column("twice", pc.multiply(rows["id"], 2))


def with_polars(rows: pl.DataFrame):
    return rows.with_columns(twice=pl.col("id") * 2)


def with_pandas(rows: pd.DataFrame):
    return rows.assign(twice=rows["id"] * 2)


def arrow_column(id: pa.Array):
    return pc.multiply(id, 2)


def polars_column(id: pl.Series):
    return id * 2


def pandas_column(id: pd.Series):
    return id * 2


@pytest.mark.parametrize(
    "step",
    [
        *map(hr.each, [with_arrow, with_polars, with_pandas]),
        *(hr.derive(twice=f) for f in (arrow_column, polars_column, pandas_column)),
    ],
)
def test_a_function_may_take_whole_batches(step):
    big = 2**53 + 1
    written = as_csv(source(f"id,price\n{big},1.5\n,2.25\n") >> step)
    assert written == f"id,price,twice\n{big},1.5,{2 * big}\n,2.25,\n"


def test_a_test_may_take_whole_batches():
    def is_late(rows: pl.DataFrame):
        return rows["id"] > 2

    assert as_csv(source() >> hr.filter_each(is_late)) == "id,zip,price\n3,80331,\n"


def test_derive_takes_columns_by_name_and_converts_no_others():
    @dataclass
    class Prefix:
        text: str

    class Point(NamedTuple):
        x: int
        y: int

    def label(prefix: Prefix, zip: str, *, price: str = "free") -> str:
        return f"{prefix.text}{zip}:{price}"

    async def point(id: int, context: hr.Context) -> Point:
        return Point(id, context.inputs["y"])

    step = (
        source()
        >> hr.derive(label=label, at=point, sum="at_x + at_y")
        >> hr.derive(label=str.upper)
    )
    assert as_csv(step >> hr.select("label", "sum"), config=Prefix("z"), inputs={"y": 10}) == (
        "label,sum\nZ10115:12.50,11\nZ20095:3,12\nZ80331:FREE,13\n"
    )
    with pytest.raises(hr.UsageError, match="no Prefix was given"):
        step.run(inputs={"y": 1})
    beyond_python = pa.table({"id": [1], "at": pa.array([1], pa.timestamp("ns"))})
    table = (hr.read(beyond_python) >> hr.derive(day=lambda id: date(2024, 1, id))).run()
    assert table.to_arrow().select(["id", "at"]).equals(beyond_python)
    with pytest.raises(hr.StepError, match="row 1, column 'at': .*would be rounded"):
        (hr.read(beyond_python) >> hr.each(dict)).run()


def test_derive_names_the_line_and_the_missing_column():
    with pytest.raises(hr.StepError, match="'derive' failed: .*line 3, column 'v': ZeroDivision"):
        (source() >> hr.derive(v=lambda id: 1 / (id - 2))).run()
    with pytest.raises(hr.StepError, match="no column 'prize'.*Did you mean 'price'"):
        (source() >> hr.derive(v=lambda prize: prize)).run()


def test_rows_stream_as_they_are_made():
    seen = []

    def note(order: Order):
        seen.append(order.id)
        return order

    rows = (source() >> hr.each(note)).stream()
    assert (next(rows), seen) == (Order(1, "10115"), [1])
    rows.close()
    assert next(hr.read("in.csv", schema=Order).stream()) == Order(1, "10115")


def test_a_plan_with_a_function_can_be_pickled():
    (
        source() >> hr.each(locate) >> (lambda table: Path("p").write_bytes(pickle.dumps(table)))
    ).run()
    assert pickle.loads(Path("p").read_bytes()).to_pylist()[0]["city"] == "Berlin"


def counting():
    calls = []

    def note(order: Order) -> Order:
        calls.append(order.id)
        return order

    return hr.each(note), calls


@pytest.mark.parametrize("concurrent", [False, True])
def test_a_table_that_fans_out_is_read_once(target, concurrent):
    note, calls = counting()
    write = hr.write(target.location, **target.options, mode="append")
    branches = hr.fanout(write, hr.where("id > 2") >> write, hr.drop("zip"), concurrent=concurrent)
    outcome = (source() >> note >> branches).attempt()
    all, some, ids = outcome.value
    assert (all.rows, some.rows, len(ids.to_pylist()), calls) == (3, 1, 3, [1, 2, 3])
    assert (len(target.texts()), outcome.run["where"].rows_in) == (4, 3)


def test_a_failed_fanout_says_which_sinks_committed():
    step = source() >> hr.fanout(hr.write("a.csv"), hr.select("nope") >> hr.write("b.csv"))
    error = step.attempt().error
    assert [Path(target).name for target in error.committed] == ["a.csv"]
    assert "Committed all the same: " in str(error) and not Path("b.csv").exists()


def test_looking_at_a_table_does_not_repeat_its_work():
    note, calls = counting()
    step = source() >> note.tap(hr.Table.to_arrow).ensure(lambda table: table.to_pylist())
    step >>= hr.when(lambda table: "zip" in table.schema.names, hr.drop("zip"))
    assert (as_csv(step), calls) == ("id\n1\n2\n3\n", [1, 2, 3])


def fails_once(at):
    failed = []

    def flaky(value):
        if at(value) and not failed:
            failed.append(True)
            raise ConnectionError
        return value

    return flaky


@pytest.mark.parametrize("around", ["element", "table", "sink", "all"])
def test_a_retry_never_doubles_a_row(target, around):
    read = hr.read({"id": n} for n in range(3))
    flaky = hr.each(fails_once(lambda row: row["id"] == 2))
    write = hr.write(target.location, **target.options, mode="append")
    step = {
        "element": read >> flaky.retry(delay=0) >> write,
        "table": (read >> flaky).retry(delay=0) >> write,
        "sink": read >> flaky >> write.retry(delay=0),
        "all": (read >> flaky >> write >> fails_once(bool)).retry(delay=0),
    }[around]
    outcome = step.attempt()
    assert (outcome.value.rows, sorted(target.texts())) == (3, [("0",), ("1",), ("2",)])
    assert {state.status for state in outcome.trace} == {"completed"}
    assert outcome.run["read"].rows_out == 3


def test_loads_inside_each_are_retried_one_by_one(target):
    def load(number):
        write = hr.write(target.location, **target.options, mode="append")
        return hr.read([{"id": number}] * 2) >> write

    step = hr.each(hr.choose(load), concurrency=2) >> fails_once(bool)
    outcome = step.retry(delay=0).attempt([1, 2])
    assert sorted(target.texts()) == [("1",), ("1",), ("2",), ("2",)]
    assert (outcome.run["write"].rows_out, outcome.run["write"].details["rows"]) == (4, 4)


def test_a_fallback_takes_over_from_a_source_that_fails_late():
    step = (source() >> hr.cast(price="integer")).or_else(hr.read([{"id": 9}]))
    assert as_csv(step) == "id\n9\n"


def test_a_timeout_wakes_a_query_and_commits_nothing(postgres):
    read = hr.read(postgres.location, query="SELECT pg_sleep(600)::text AS v")
    error = (read >> hr.write("out.csv")).timeout(0.5).attempt().error
    assert type(error.__cause__) is TimeoutError and not Path("out.csv").exists()


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("make", [hr.each, lambda function: hr.derive(v=function)])
def test_ctrl_c_does_not_wait_for_the_rest_of_the_batch(make, typed):
    def slow(id, context: hr.Context):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        context.sleep(600)

    slow.__annotations__ |= {"return": Located} if typed else {}
    with pytest.raises(KeyboardInterrupt):
        (source() >> make(slow) >> hr.write("out.csv")).run()


def test_a_cancel_between_rows_commits_nothing():
    reached, go_on = threading.Event(), threading.Event()

    def wait(order: Order) -> Order:
        reached.set()
        assert go_on.wait(30)
        return order

    handle = (source() >> hr.each(wait) >> hr.write("out.csv")).start()
    assert reached.wait(30)
    handle.cancel()
    go_on.set()
    assert handle.wait(30) and handle.status == "cancelled"
    assert (handle.run["wait"].counts.done, Path("out.csv").exists()) == (1, False)


def test_a_failure_of_derive_tells_the_arguments():
    step = hr.read([{"a": 1, "b": 1, "c": 5}, {"a": 2, "b": 0}]) >> hr.derive(q=lambda a, b: a // b)
    assert step.attempt().error.row == "{'a': 2, 'b': 0}"


def test_a_built_in_with_optional_parameters_takes_the_column_of_its_name():
    rows = hr.read([{"note": " a ", "chars": "a "}]) >> hr.derive(note=str.strip)
    assert rows.run().to_pylist() == [{"note": "a", "chars": "a "}]
