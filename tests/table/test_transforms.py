import io
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pytest

import headrace as hr

ORDERS = 'Order ID,Email,zip,amount,attrs\n1, A@X.org,10001,12.50,"{""n"": 2}"\n2,,94103,0.5,\n'


def after(*steps, source=ORDERS, **run):
    step = hr.read(io.StringIO(source) if isinstance(source, str) else source)
    for next_step in steps:
        step >>= next_step
    return step.run(**run).to_pylist()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("lower(trim(email))", ["a@x.org", None]),
        ("coalesce(email, 'none')", [" A@X.org", "none"]),
        ('"order id" + 1', [2, 3]),
        ("amount * amount", [Decimal("156.25"), Decimal("0.25")]),
        ("left(zip, 2) || amount", ["1012.50", "940.5"]),
        ("attrs ->> 'n'", ["2", None]),
        ("""from_json(attrs, '{"n": "int"}').n""", [2, None]),
        ("to_json({'zip': zip})", ['{"zip":10001}', '{"zip":94103}']),
        ("list_transform([1], lambda zip: zip + amount)", [[Decimal("13.5")], [Decimal("1.5")]]),
        ("'fixed' -- a comment", ["fixed", "fixed"]),
        ("interval 36 hours", ["36:00:00", "36:00:00"]),
    ],
)
def test_derive(sql, expected):
    assert [row["x"] for row in after(hr.derive(x=sql))] == expected


def test_names_match_but_for_case_and_spaces():
    steps = hr.derive(EMAIL="upper(email)"), hr.rename({"order id ": "id"}), hr.drop("ZIP")
    assert after(*steps, hr.select("email", "ID"))[0] == {"Email": " A@X.ORG", "id": 1}


def test_columns_that_differ_in_case_alone():
    assert after(hr.derive(x='"id" * 10 + "ID"'), source="ID,id\n1,2\n")[0]["x"] == 21
    with pytest.raises(hr.StepError, match="could be any of 'ID', 'id'"):
        after(hr.select("Id"), source="ID,id\n1,2\n")


@pytest.mark.parametrize(
    "step",
    [
        hr.where("amont > 1"),
        hr.derive(x="amont"),
        hr.select("amont"),
        hr.drop("amont"),
        hr.rename(amont="a"),
        hr.cast(amont="int"),
    ],
    ids=lambda step: step.name,
)
def test_an_unknown_column_gets_a_suggestion(step):
    with pytest.raises(
        hr.StepError, match=f"'{step.name}' failed: no column 'amont'. Did you mean 'amount'"
    ):
        after(step)


def test_rename_swaps_but_never_overwrites():
    assert after(hr.rename(a="b", b="a"), source="a,b\n1,2\n") == [{"b": 1, "a": 2}]
    with pytest.raises(hr.StepError, match="two columns would be named 'b'"):
        after(hr.rename(a="b"), source="a,b\n1,2\n")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("sum(a) > 1", "an aggregate.*sql step"),
        ("count(*) > 1", "an aggregate.*sql step"),
        ("row_number() OVER () = 1", "a window function.*sql step"),
        ("a IN (SELECT 1)", "a subquery.*sql step"),
        ("unnest(a)", "unnest"),
        ("true; DROP TABLE x", "not one expression|cannot understand"),
        ("true FROM read_csv('/etc/passwd')", "not one expression"),
        ("a.upper() = 'X'", r"write upper\(a"),
        ("a >", "cannot understand"),
        ("lowr(a) = 'x'", "lowr.*Did you mean"),
        ("getenv('HOME') = a", "getenv"),
    ],
)
def test_a_wrong_expression_is_refused_at_once(sql, message):
    with pytest.raises(hr.UsageError, match=message):
        hr.where(sql)


def test_a_condition_must_be_true_or_false():
    with pytest.raises(hr.StepError, match="gives int64, not true or false"):
        after(hr.where("zip"))


def test_values_are_bound_not_pasted():
    assert after(hr.where("email = $e", e="' OR '' = '")) == []
    assert len(after(hr.where("amount > $least"), inputs={"least": Decimal("0.5")})) == 1
    with pytest.raises(hr.UsageError, match="no input 'least'"):
        after(hr.where("amount > $least"))
    with pytest.raises(hr.UsageError, match="no parameter 'laest'"):
        hr.where("amount > $least", laest=1)


def test_a_failing_expression_names_its_row():
    with pytest.raises(
        hr.StepError, match="'derive' failed: .*line 3: .* where n is '0': Division by zero"
    ):
        after(hr.derive(x="1 / n"), source="n\n1\n0\n2\n")


def test_now_is_one_moment_for_a_run():
    rows = pa.table({"n": range(200_000)})
    steps = hr.read(rows) >> hr.derive(a="now()") >> hr.derive(b="current_timestamp")
    table = steps.run().to_arrow()
    assert len({*table["a"].unique().to_pylist(), *table["b"].unique().to_pylist()}) == 1


def test_a_column_without_values_works_in_any_expression():
    assert after(hr.derive(x="coalesce(b, 0) + a", y="lower(b)"), source="a,b\n1,\n")[0]["x"] == 1


def test_one_step_runs_in_many_threads_at_once():
    step = hr.read(pa.table({"n": range(1000)})) >> hr.where("n < $most")
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda most: len(step.run(inputs={"most": most}).to_arrow()), range(20))
    assert list(counts) == list(range(20))
