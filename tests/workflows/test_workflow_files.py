import json
import os
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

import headrace as hr
from tests.support.runs import load_workflow

EXAMPLE = Path(__file__).parents[2] / "examples" / "orders"


def workflow(text, **given):
    Path("flow.yaml").write_text(text)
    return load_workflow(Path("flow.yaml"), given)


def test_the_example_runs_twice_from_another_folder(cli):
    shutil.copytree(EXAMPLE, "example", ignore=shutil.ignore_patterns("*.duckdb"))
    cli("run", "example/orders.yaml")
    run = json.loads(cli("run", "example/orders.yaml", "--json").stdout)
    counts = {step["name"]: (step["rows_in"], step["rows_out"]) for step in run["steps"]}
    assert (counts["read"], counts["where"], counts["write"]) == ((5, 5), (5, 4), (4, 3))
    with duckdb.connect("example/shop.duckdb") as shop:
        assert shop.sql("FROM orders ORDER BY id").fetchall() == [
            (1001, "shop@example.com", "00501", Decimal("120.50"), True, date(2026, 1, 31), True),
            (1002, "desk@example.org", "10001", Decimal("19.99"), True, date(2026, 2, 2), None),
            (1004, "office@example.com", "02139", Decimal("74.25"), False, date(2026, 2, 5), False),
        ]


def test_a_path_that_the_caller_gives_is_relative_to_the_current_folder(cli):
    Path("flows").mkdir()
    Path("flows/f.yaml").write_text(
        "inputs: {file: a.csv}\nsteps:\n- read: ${input.file}\n- write: '-'"
    )
    Path("flows/a.csv").write_text("v\nbeside\n")
    Path("a.csv").write_text("v\nhere\n")
    assert cli("run", "flows/f.yaml").stdout == "v\nbeside\n"
    assert cli("run", "flows/f.yaml", "--input", "file=a.csv").stdout == "v\nhere\n"


def test_scalars_are_what_their_option_says():
    Path("a.csv").write_text("zip;NO;n\n00501;NO;1\n501;NO;2\n00501;x;3\n")
    text = """
        inputs: {zip: 00501, country: NO, least: 0, since: {type: date, default: 2024-01-01}}
        steps:
          - read: {source: a.csv, delimiter: ";", header: true, skip: 0, null_values: [x]}
          - where: zip = $zip AND "NO" = $country AND n > $least AND year($since) = 2024
          - where: {condition: n < $most, most: 9}
          - select: [NO, n]
    """
    assert workflow(text).run().to_pylist() == [{"NO": "NO", "n": 1}]
    assert workflow(text, least="1.5").run().to_pylist() == []
    with pytest.raises(hr.UsageError, match="input 'least' is of type number, and 'x' is not"):
        workflow(text, least="x")
    with pytest.raises(hr.UsageError, match="Did you mean 'least'"):
        workflow(text, laest="1")


READ = "steps:\n- read: a.csv\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (READ + "- wher: a > 1", r":3: no step 'wher'. Did you mean 'where'"),
        (READ + "- write: {to: b.csv, mod: append}", r":3: no option 'mod'.*'mode'"),
        (READ + "- write: {to: b.csv}\n  mode: append", r":3: .*options inside it"),
        (READ + "- write: {mode: append}", r":3: write needs the option 'to'"),
        (READ + "- derive:\n    a: '1'\n    a: '2'", r":5: 'a' is given twice"),
        (READ + "- where:", r":3: this entry has no value"),
        (READ + "- where: [a, b]", r":3: "),
        (READ + "- derive: a + 1", r":3: .*must be a mapping"),
        (READ + "- where: a > $most", r":3: no input 'most'"),
        (
            "inputs: {n: 1}\n" + READ + "- where: a > ${input.n}",
            r":4: .*pasted into SQL. Write \$n",
        ),
        ("inputs: {n: 1}\nsteps:\n- read: {source: a.db, query: 'select ${input.n}'}", "pasted"),
        ("inputs: {n: {required: true}}\n" + READ, r":1: input 'n' has no default"),
        ("steps:\n- read: ${env.HEADRACE_UNSET}", r":2: .*HEADRACE_UNSET is not set"),
        ("steps:\n- read: {source: ${input.a}}", r":2: this is not YAML.*quotes"),
        ("steps:\n- where: a > 1", r":2: where needs a table"),
        (READ + "- read: b.csv", r":3: read would drop the table"),
        ("step:\n- read: a.csv", r":1: no key 'step'. Did you mean 'steps'"),
        ("steps: []", "needs `steps`"),
        ("", "is empty"),
        ("steps: &a [*a]", "nested too deeply"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "100,000 values",
        ),
    ],
)
def test_a_mistake_is_found_before_any_work(text, message):
    with pytest.raises(hr.UsageError, match=message):
        workflow(text)


def test_the_environment_is_expanded_in_the_file_alone_and_never_shown(cli):
    Path("f.yaml").write_text("inputs:\n  file: ${env.SECRET}\nsteps:\n- read: ${input.file}")
    failed = cli("run", "f.yaml", "--json", "--debug", exits=1, SECRET="hunter2-file.csv")
    assert "there is no file ${env.SECRET}" in failed.stderr
    stored = b"".join(
        path.read_bytes() for path in Path(os.environ["HEADRACE_STORE"]).parent.iterdir()
    )
    assert "hunter2" not in failed.stdout + failed.stderr + stored.decode("latin-1")
    given = cli("run", "f.yaml", "--input", "file=${env.SECRET}.csv", exits=1, SECRET="a")
    assert "there is no file ${env.SECRET}.csv" in given.stderr
