"""Old receipts go, and a retry that may have needed one is refused."""

import dataclasses
from datetime import UTC, datetime, timedelta

import pytest

import headrace as hr
from headrace.connectors.databases import pruning


@pytest.fixture(autouse=True)
def from_the_first_name(monkeypatch):
    monkeypatch.setattr(pruning, "_chance_name", lambda: "0")


def age(database, days):
    then = datetime.now(UTC) - timedelta(days)
    database.sql(f"UPDATE _headrace_state SET written_at = '{then.isoformat()}'")
    return then


def receipts(database):
    return database.sql("SELECT count(*) FROM _headrace_state WHERE kind = 'receipt'")[0][0]


def retry_of(context, **changes):
    return dataclasses.replace(context, attempt=2, session=hr.Context().session, **changes)


def test_through_sqlalchemy_too(postgres):
    postgres.sql("CREATE TABLE t (id int)")
    generic = postgres.location.replace("postgresql", "postgresql+pg8000")
    load = hr.read([{"id": 1}]) >> hr.write(generic, table="t", mode="append")
    load.run()
    age(postgres, 31)
    load.run()
    assert (len(postgres.rows()), receipts(postgres)) == (2, 1)


@pytest.mark.parametrize("kind", ["load", "script"])
def test_a_retry_never_does_it_twice(database, kind):
    database.sql("CREATE TABLE t (id int)")
    table = hr.read([{"id": 1}]).run()
    script = hr.execute(database.location, "INSERT INTO t VALUES (1)")
    step = database.sink(mode="append") if kind == "load" else script

    def run(context):
        with context.made_current():
            step.apply(table, context)
        return context

    first = run(hr.Context(may_be_retried=True))
    age(database, 29)
    run(hr.Context(may_be_retried=True))
    run(retry_of(first))
    assert (len(database.rows()), receipts(database)) == (2, 2)

    then = age(database, 31)
    recent = run(hr.Context(may_be_retried=True))
    assert (len(database.rows()), receipts(database)) == (3, 1)
    with pytest.raises(hr.HeadraceError, match="keeps receipts for 30 days, so it cannot tell"):
        run(retry_of(first, now=then))
    run(retry_of(recent))
    assert len(database.rows()) == 3
    run(retry_of(hr.Context(may_be_retried=True)))  # a young run that had not committed
    assert len(database.rows()) == 4
