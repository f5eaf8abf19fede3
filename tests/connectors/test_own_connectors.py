"""Users' own connectors: the guide's example, registering, and what is done around a class."""

import asyncio
import json
import re
import runpy
import subprocess
import sys
from datetime import date
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import ClassVar, Literal

import pyarrow as pa
import pytest

import headrace as hr
from headrace.connectors.custom import registering
from headrace.connectors.files.csv import Csv
from headrace.connectors.location import Location
from headrace.connectors.registry import connector_for
from headrace.testing import Abilities, SinkTests, SourceTests, Target
from tests.support.own_connectors import TABLES, WRITES, Outbox, Rows

GUIDE = Path(__file__).parents[2] / "docs" / "connectors.md"
EXAMPLE = re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
TWO = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]

pytestmark = pytest.mark.usefixtures("own_connectors")


def fails(match):
    return pytest.raises(hr.StepError, match=match)


def run_suite(program, *arguments):
    Path("test_shelf.py").write_text(program)
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "test_shelf.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True).stdout


def test_the_guides_example_is_short_and_passes_the_suite():
    assert len(EXAMPLE.splitlines()) < 40
    passed = re.fullmatch(r"(\d+) passed, \d+ skipped in .*", run_suite(EXAMPLE).splitlines()[-1])
    assert int(passed[1]) > 40


def test_the_suite_finds_a_connectors_faults():
    faults = {
        'if mode == "append" else': "if False else",
        "list(data.rows())": "[{k: v or None for k, v in row.items()} for row in data.rows()]",
        "merge=False": "merge=False, hold_nul=False",
    }
    program = EXAMPLE
    for right, wrong in faults.items():
        program = program.replace(right, wrong)
    report = run_suite(program, "--tb=no", "-k", "mode_applies or nothing_stay or nul_in_text")
    assert sorted(re.findall(r"^FAILED .*::(test_[a-z_]+)", report, re.MULTILINE)) == [
        "test_a_mode_applies_or_is_refused",
        "test_five_kinds_of_nothing_stay_apart",
        "test_nul_in_text_is_kept_or_named",
    ]


class TestASinkThatMerges(SourceTests, SinkTests):
    @pytest.fixture
    def target(self):
        return Target("rows://a", Abilities(hold_nanoseconds=False), table="t")


class TestASinkThatCannotBeRead(SinkTests):
    class Posted(Target):
        def rows(self):
            return [row for _, _, rows in WRITES for row in rows]

    @pytest.fixture
    def target(self):
        denied = ["replace", "merge", "read", "see_rows", "hold_nanoseconds", "type_bytes"]
        return self.Posted("outbox://", Abilities(**dict.fromkeys(denied, False)))


def install(folder, name, **points):
    """As pip would leave a package with these entry points."""
    info = Path(folder, f"{name}-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    lines = [f"{scheme} = {value}" for scheme, value in points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[headrace.connectors]", *lines]))


def test_an_entry_point_works_in_copy_yaml_and_sync(cli, monkeypatch):
    install("site", "shelving", shelf="shelving:Shelf", broken="absent:Nothing")
    module = EXAMPLE.partition("class TestShelf")[0]
    module = re.sub(r"(?m)^(@hr.connector|import pytest|from headrace.testing).*", "", module)
    Path("site/shelving.py").write_text(module)
    Path("people.csv").write_text("id,price\n1,1.50\n2,2.25\n")
    Path("flow.yaml").write_text(
        "steps:\n- read: {source: 'shelf://shop', table: people}\n- where: id > 1\n"
        "- write: {to: 'shelf://shop', table: dear}\n"
        "- sync: {source: 'shelf://shop', target: shop.sqlite}"
    )
    monkeypatch.setenv("PYTHONPATH", "site", prepend=":")
    cli("copy", "people.csv", "shelf://shop")
    cli("run", "flow.yaml")
    cli("sync", "shop.sqlite", "shelf://replica")
    copied = cli("copy", "shelf://replica", "-", "--table", "dear")
    assert copied.stdout == "id,price\n2,2.25\n"


def test_a_decorated_class_works_once_its_module_is_named(cli):
    Path("shelving.py").write_text(EXAMPLE)
    Path("people.csv").write_text("id\n1\n")
    Path("flow.yaml").write_text(
        "modules: [shelving]\nsteps:\n- read: people.csv\n- write: {to: 'shelf://shop', table: t}"
    )
    cli("run", "flow.yaml")
    cli("sync", "shelf://shop", "lake", "--module", "shelving")
    assert hr.read("lake/t.parquet").run().to_pylist() == [{"id": 1}]


def test_entry_points_are_not_looked_at_for_our_own_schemes(monkeypatch):
    monkeypatch.setattr(registering, "entry_points", lambda **_: pytest.fail("it looked"))
    for place in ("a.csv", "postgresql://127.0.0.1/shop", "sqlite:///a", "duckdb:///a"):
        connector_for(Location.of(place))
    with pytest.raises(pytest.fail.Exception):
        connector_for(Location.of("rows://a"))


OURS = "tests.support.own_connectors"


@pytest.mark.parametrize(
    ("packages", "message"),
    [
        ([{"crm": f"{OURS}:Rows"}, {"crm": f"{OURS}:Outbox"}], "both .* claim the scheme 'crm'"),
        ([{"crm": f"{OURS}:Rows", "sqlite": f"{OURS}:Rows"}], "'sqlite' is Headrace's own"),
        ([{"crm": "absent:Crm"}], "cannot load absent:Crm, the connector for crm://"),
        ([{"crm": "json:loads"}], "is no class that extends Source or Sink"),
        ([{"crms": f"{OURS}:Rows"}], "no URL scheme 'crm'. Did you mean 'crms'"),
    ],
)
def test_a_wrong_entry_point_is_named(packages, message, monkeypatch):
    for number, points in enumerate(packages):
        install("site", f"package{number}", **points)
    monkeypatch.syspath_prepend("site")
    with pytest.raises(hr.UsageError, match=message):
        hr.read("crm://x", table="t")


def test_a_repeated_scheme_is_an_error_but_a_module_may_run_again(monkeypatch):
    with pytest.raises(hr.UsageError, match="both .*:Rows and .*:Outbox claim the scheme 'rows'"):
        hr.connector("rows")(Outbox)
    install("site", "rival", rows=f"{OURS}:Outbox", outbox=f"{OURS}:Outbox")
    monkeypatch.syspath_prepend("site")
    with pytest.raises(hr.UsageError, match="claim the scheme 'rows'"):
        hr.read("rows://a", table="t")
    hr.write("outbox://")
    Path("cell.py").write_text(EXAMPLE)
    runpy.run_path("cell.py")
    newest = runpy.run_path("cell.py")["Shelf"]
    assert connector_for(Location.of("shelf://a")).kind is newest


def defined(*bases, **members):
    return hr.connector("mine")(type("Mine", bases, members))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: hr.connector(Rows), "connector takes a scheme"),
        (lambda: hr.connector("my_db"), "small letters and digits"),
        (lambda: defined(hr.Source), "lacks the method 'read'"),
        (lambda: defined(Outbox, modes=["upsert"]), "must be one of 'append', 'replace', 'merge'"),
        (lambda: defined(Outbox, __annotations__={"key": str}), "cannot call an option 'key'"),
    ],
)
def test_a_wrong_class_is_refused_where_it_is_defined(define, message):
    with pytest.raises(hr.UsageError, match=message):
        define()


def test_a_whole_connector_can_be_registered():
    @hr.connector("lines")
    class Lines(Csv):
        def read(self, location, options, context):
            return super().read(
                Location.of(location.text.removeprefix("lines://")), options, context
            )

    Path("a.txt").write_text("id\n1\n")
    assert hr.read("lines://a.txt").run().to_pylist() == [{"id": 1}]


def test_options_are_converted_and_checked_before_any_work():
    @hr.connector("mine")
    class Mine(hr.Source):
        since: date
        size: int = 10
        tags: tuple[str, ...] = ()
        headers: dict[str, str] = {}  # noqa: RUF012
        version: ClassVar[int] = 2

        def read(self):
            return [{"said": repr((self.address, self.since, self.size, self.tags, self.headers))}]

    [row] = hr.read("mine://host/x", since="2024-01-02", size="5", tags="a,b").run().to_pylist()
    assert row["said"] == repr(("host/x", date(2024, 1, 2), 5, ("a", "b"), {}))
    for options, message in [
        ({}, "Mine needs the option 'since'"),
        ({"since": "2024-01-02", "size": "big"}, "size must be a whole number"),
        ({"version": 3}, "no option 'version'"),
    ]:
        with pytest.raises(hr.UsageError, match=message):
            hr.read("mine://", **options)
    with pytest.raises(hr.UsageError, match="can be read, but not written to"):
        hr.write("mine://")
    with pytest.raises(hr.UsageError, match="can be written to, but not read"):
        hr.read("outbox://")
    with pytest.raises(hr.UsageError, match="has no schema_changes"):
        hr.write("outbox://", schema_changes=False)


@pytest.mark.parametrize(
    ("hint", "given", "value", "wrong", "wanted"),
    [
        (Path, "a/b", Path("a/b"), 5, "a Path"),
        (list[int], "1, 2", [1, 2], "x", r"list\[int\]"),
        (Literal["eu", "us"], "eu", "eu", "de", "one of 'eu', 'us'"),
        (range | None, range(2), range(2), "2", "a range"),
    ],
)
def test_an_option_may_be_of_any_type(hint, given, value, wrong, wanted):
    defined(hr.Source, __annotations__={"v": hint}, read=lambda self: [{"v": repr(self.v)}])
    assert hr.read("mine://", v=given).run().to_pylist() == [{"v": repr(value)}]
    with pytest.raises(hr.UsageError, match=f"v must be {wanted}"):
        hr.read("mine://", v=wrong)


def test_secrets_stay_out_of_errors_and_the_history(cli):
    @hr.connector("mine")
    class Mine(hr.Source):
        api_key: str
        headers: dict[str, str]

        def read(self):
            raise PermissionError(f"{self.url} refuses {self.api_key} and {self.headers}")

    source = hr.read("mine://ann:hunter2@host", api_key="k-123", headers={"Cookie": "id=cookie-9"})
    outcome = source.attempt(record=True)
    assert "mine://ann:***@host refuses *** and {'Cookie': '***'}" in str(outcome.error)
    [run] = json.loads(cli("runs", "list", "--json").stdout)
    assert not re.search("hunter2|k-123|cookie-9", json.dumps(run))


async def async_rows(self):
    for row in TWO:
        yield row


async def awaited_rows(self):
    return TWO


@pytest.mark.parametrize(
    "read",
    [
        lambda self: iter(TWO),
        lambda self: pa.Table.from_pylist(TWO),
        lambda self: pa.Table.from_pylist(TWO).to_reader(),
        async_rows,
        awaited_rows,
    ],
)
def test_a_source_gives_rows_or_arrow_data_in_any_way(read):
    defined(hr.Source, Outbox, read=read)
    assert hr.read("mine://").run().to_pylist() == TWO
    with fails("already holds rows. Choose a mode: append adds to them$"):
        (hr.read(TWO) >> hr.write("mine://")).run()


@pytest.mark.parametrize("result", [None, {"data": TWO}, "text", 5])
def test_a_source_that_gives_no_rows_is_told_so(result):
    defined(hr.Source, read=lambda self: result)
    with fails("Mine.read must give rows or Arrow data"):
        hr.read("mine://").run()


def test_a_source_is_read_once_for_a_wrong_guess_and_again_for_a_retry():
    reads = count(1)

    def read(self):
        turn = next(reads)
        yield from ({"n": n} for n in range(70_000))
        if turn == 1:
            raise ConnectionError
        yield {"n": Decimal("0.5")}

    defined(hr.Source, read=read)
    assert (hr.read("mine://") >> hr.write("a.parquet")).retry(2, delay=0).run().rows == 70_001
    assert next(reads) == 3


def test_an_endless_source_can_be_stopped_and_is_closed():
    closed = []

    def read(self):
        try:
            for n in count():
                yield {"n": n}
                self.context.cancel()
        finally:
            closed.append(n)

    defined(hr.Source, read=read)
    with pytest.raises(hr.Cancelled):
        hr.read("mine://").run()
    assert closed == [1]


def test_a_merge_falls_back_on_the_sources_key():
    TABLES["a", "t"] = TWO
    for target in ("rows://b", "b.sqlite"):
        copy = hr.read("rows://a", table="t") >> hr.write(target, table="t", mode="merge")
        assert (copy.run().updated, copy.run().updated) == (0, 2)
    with fails("merging into t in rows://b needs a key"):
        (hr.read(TWO) >> hr.write("rows://b", table="t", mode="merge")).run()


def test_a_write_is_awaited_and_a_generator_is_no_write():
    async def write(self, data, mode, key):
        await asyncio.sleep(0)
        WRITES.append(list(data.rows()))

    defined(hr.Sink, write=write)
    (hr.read(TWO) >> hr.write("mine://")).run()
    assert WRITES == [TWO]
    defined(hr.Sink, write=lambda self, data, mode, key: (yield))
    with fails("Mine.write yields, so it wrote nothing"):
        (hr.read(TWO) >> hr.write("mine://")).run()


def test_a_sink_that_cannot_tell_what_it_holds_replaces_only_when_told_to():
    defined(Outbox, modes=["replace"])
    with fails("cannot tell whether it holds rows. Choose a mode: replace"):
        (hr.read(TWO) >> hr.write("mine://")).run()
    with fails("would empty"):
        (hr.read([]) >> hr.write("mine://", mode="replace")).run()
    assert WRITES == []


def test_a_sink_never_sees_a_rejected_or_superseded_row():
    rows = [{"id": 1, "v": "old"}, {"id": None, "v": "bad"}, {"id": 1, "v": "new"}]
    loaded = (hr.read(rows) >> hr.write("rows://a", table="t", key="id")).run(rejects="bad.csv")
    assert (loaded.rows, loaded.superseded, loaded.rejected) == (1, 1, 1)
    assert [("t", "merge", rows[2:])] == WRITES
