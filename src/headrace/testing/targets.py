"""The place that a test loads and reads."""

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from decimal import Decimal
from typing import Any

import pytest

import headrace as hr
from headrace.connectors.contract import Load
from headrace.connectors.location import Location
from headrace.connectors.options import checked_options
from headrace.connectors.registry import connector_for
from headrace.testing.abilities import Abilities, Dialect

Row = dict[str, Any]
Texts = tuple[str | None, ...]

TWO = "id,name\n1,a\n2,b\n"
TWO_ROWS = [("1", "a"), ("2", "b")]
ADDING = [{"key": "id"}, {"mode": "append"}]
ODD_NAMES = ["Fee $", "Fee %", "select", 'a"b', "it's", "a.b", "%s", "$1", "?", "größe", "rowid"]


class Target:
    """A location that holds nothing yet, and the options that reading and writing it both take."""

    def __init__(self, location: object, can: Abilities | None = None, **options: Any) -> None:
        self.location, self.can, self.options = str(location), can or Abilities(), options

    def sink(self, **options: Any) -> hr.Step[hr.Table, hr.Loaded]:
        return hr.write(self.location, **self.options | options)

    def source(self, **options: Any) -> hr.Step[None, hr.Table]:
        return hr.read(self.location, **self.options | options)

    def load(self, data: object, **options: Any) -> hr.Loaded:
        """Load CSV text, rows, or what a step gives."""
        return (source_of(data) >> self.sink(**options)).run()

    def fill(self, rows: Sequence[Row]) -> None:
        """Make the source hold these rows. One that cannot be written to overrides this."""
        self.load(rows)

    def rows(self) -> list[Row]:
        """What it holds. Override this with a reader that does not go through Headrace."""
        return self.source().run().to_pylist()

    def read_back(self) -> list[Row]:
        """What it holds, typed by its source, or else as its rows would be in JSON."""
        if self.can.read:
            return self.source().run().to_pylist()
        text = io.StringIO()
        (hr.read(self.rows()) >> hr.write(text, format="jsonl")).run()
        return hr.read(io.StringIO(text.getvalue()), format="jsonl").run().to_pylist()

    def texts(self) -> list[Texts]:
        """The rows as tuples of text, sorted by their first column."""
        rows = self.rows()
        names = dict.fromkeys(name for row in rows for name in row)
        texts = [tuple(text_of(row.get(name)) for name in names) for row in rows]
        return sorted(texts, key=lambda row: (len(row[0] or ""), row[0] or ""))

    def begin(self, context: hr.Context) -> AbstractContextManager[Load]:
        """A load by the connector itself, with no step around it."""
        location, options = Location.of(self.location), dict(self.options)
        connector = connector_for(location, options.pop("format", None))
        checked = checked_options(connector.write_options, options, "")
        return connector.begin(location, checked, context)

    def needs(self, *abilities: str) -> None:
        """Skip the test unless the connector has these."""
        for lacking in (name for name in abilities if not getattr(self.can, name)):
            pytest.skip(f"the connector cannot {lacking.replace('_', ' ')}")

    def needs_mode(self, options: Mapping[str, Any]) -> None:
        self.needs(*["merge"] * bool(options.get("key")), options.get("mode", "merge"))


class SqlTarget(Target, ABC):
    """A table in a database. The suite's SQL calls it `t`."""

    dialect = Dialect()

    @abstractmethod
    def connect(self) -> Any:
        """A DB-API connection that commits each statement."""

    def sql(self, *statements: str) -> list[tuple[Any, ...]]:
        """Run statements, and return the last one's rows."""
        return self._answer(statements)[1]

    def rows(self) -> list[Row]:
        names, rows = self._answer([f"SELECT * FROM {self.options['table']}"])
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _answer(self, statements: Sequence[str]) -> tuple[list[str], list[tuple[Any, ...]]]:
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            names = [column[0] for column in cursor.description or ()]
            return names, list(cursor.fetchall()) if names else []


def source_of(data: object) -> hr.Step[None, hr.Table]:
    if isinstance(data, hr.Step):
        return data
    return hr.read(io.StringIO(data) if isinstance(data, str) else data)


def text_of(value: object) -> str | None:
    """A value as text, the same whichever format or driver gave it."""
    if value is None:
        return None
    if isinstance(value, float):
        value = Decimal(repr(value))
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def fails(match: str) -> AbstractContextManager[object]:
    return pytest.raises(hr.StepError, match=match)


def numbered(values: Sequence[object]) -> list[Row]:
    return [{"id": n, "v": value} for n, value in enumerate(values)]


def values_of(target: Target) -> list[Any]:
    """What became of `numbered` values."""
    return [row["v"] for row in sorted(target.read_back(), key=lambda row: row["id"])]
