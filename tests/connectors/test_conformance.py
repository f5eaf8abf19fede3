"""The conformance suite, on files and on the databases that need no extra."""

from datetime import date

import pytest

import headrace as hr
from headrace.testing import SinkTests, SourceTests, SqlTests
from tests.support.conformance import CommandTests, FromPostgresTests


class TestEveryTarget(SourceTests, SinkTests, FromPostgresTests, CommandTests):
    def before_christ(self, target):
        return "0044-03-15 (BC)" if target.kind == "duckdb" else "0044-03-15 BC"

    def has_one_null(self, target):
        return target.kind == "jsonl"


class TestEveryDatabase(SqlTests):
    @pytest.fixture
    def target(self, database):
        return database


def test_an_option_of_another_connector_is_an_error_before_any_work(target):
    foreign = {"delimiter": ";"} if target.options else {"table": "t"}
    for make in (target.sink, target.source):
        with pytest.raises(hr.UsageError, match="no option"):
            make(**foreign)


def test_a_value_out_of_range_is_a_bad_row_for_a_column_that_cannot_hold_it(postgres, make_target):
    parquet = make_target("parquet")
    parquet.load([{"v": date(2024, 1, 1)}])
    with pytest.raises(hr.StepError, match=r"row 1, column 'v': 'infinity' is outside the years"):
        parquet.load(hr.read(postgres.location, query="SELECT 'infinity'::date v"), mode="append")
