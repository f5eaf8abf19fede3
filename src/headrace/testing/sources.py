"""The ways that a source loses data."""

import pickle
from decimal import Decimal
from pathlib import Path

import pytest

import headrace as hr
from headrace.testing.targets import ODD_NAMES, Row, Target, fails, numbered, values_of

_TWO = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
_MANY = 20_000  # more than a batch, and than a source looks at before it guesses types


class SourceTests:
    """For whatever can be read. `fill` gets only what JSON can say, with fractions as decimals."""

    def test_a_source_gives_each_row_once_and_a_late_fraction_whole(self, target: Target) -> None:
        numbers = [*range(_MANY), Decimal("3.7")]
        target.fill(numbered(numbers))
        assert values_of(target) == numbers

    def test_a_source_gives_a_column_that_only_its_last_row_has(
        self, target: Target, tmp_path: Path
    ) -> None:
        rows: list[Row] = [{"id": n} for n in range(_MANY)]
        target.fill([*rows, {"id": _MANY, "v": "late"}])
        copy = Target(tmp_path / "copied.parquet")
        assert copy.load(target.source()).rows == _MANY + 1
        assert values_of(copy) == [None] * _MANY + ["late"]

    def test_a_source_gives_exact_values(self, target: Target) -> None:
        price = Decimal("12345678901234567.891")
        rows: list[Row] = [
            {"id": 1, "big": 9007199254740993, "price": price, "zip": "00501"},
            {"id": 2, "big": None, "price": None, "zip": "10001"},
        ]
        target.fill(rows)
        assert target.read_back() == rows

    def test_a_source_keeps_five_kinds_of_nothing_apart(self, target: Target) -> None:
        values = ["", "NA", "None", r"\N", None]
        target.fill(numbered(values))
        assert values_of(target) == values

    def test_a_source_spells_names_as_they_are(self, target: Target) -> None:
        row = {name: n for n, name in enumerate(ODD_NAMES)}
        target.fill([row])
        assert [list(found.items()) for found in target.read_back()] == [list(row.items())]

    def test_a_wrong_option_of_a_source_is_an_error_before_any_work(self, target: Target) -> None:
        with pytest.raises(hr.UsageError, match="no option 'unheard_of'"):
            target.source(unheard_of=1)

    def test_a_source_can_be_read_again_after_a_later_step_failed(self, target: Target) -> None:
        target.fill(_TWO)
        with fails("'cast' failed.*column 'name': 'a'"):
            (target.source() >> hr.cast(name="integer")).run()
        assert target.read_back() == _TWO

    def test_a_plan_can_be_pickled_and_opened_twice(self, target: Target) -> None:
        target.fill(_TWO)

        def copied(table: hr.Table) -> list[list[Row]]:
            plan = pickle.loads(pickle.dumps(table))
            return [plan.to_pylist(), plan.to_pylist()]

        step = target.source() >> hr.where("id > 1") >> hr.cast(id="text") >> copied
        assert step.run() == [[{"id": "2", "name": "b"}]] * 2
