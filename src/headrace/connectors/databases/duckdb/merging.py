"""Moves staged rows into a DuckDB table a piece at a time."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from headrace.connectors.databases.dialect import ROW_NUMBER
from headrace.connectors.databases.merging import Merge, among
from headrace.connectors.databases.tables import Column, name_list
from headrace.flow.names import quoted

if TYPE_CHECKING:
    from headrace.connectors.databases.duckdb.sink import DuckDbDatabase


@dataclass(frozen=True)
class DuckDbMerge(Merge):
    database: "DuckDbDatabase"

    def drop_superseded(self) -> int:
        with self.database.footprint.on_keys():
            return super().drop_superseded()

    def apply(self, condition: str) -> int:
        if not self.updates:
            return self._in_pieces(condition)
        if self.carried is None:
            return super().apply(condition)
        database, old = self.database, replace(self.database.staging, name="_headrace_old").sql
        key = [f"t.{quoted(name)}" for name in self.key]
        kept = ", ".join([f"s.{ROW_NUMBER}", *key, *(f"t.{quoted(c.name)}" for c in self.carried)])
        # The values that are carried may be of any size.
        with nullcontext() if self.carried else database.footprint.on_keys():
            updated = database.change(
                f"CREATE TEMP TABLE {old} AS SELECT {kept} FROM {self.both} "
                f"WHERE {self.same_key} AND {condition}"
                + f" ORDER BY s.{ROW_NUMBER}"
                * bool(self.carried)
            )
            [(matched,)] = database.rows(f"SELECT count(DISTINCT {ROW_NUMBER}) FROM {old}")
        database.rows(f"DELETE FROM {self.table.sql} t WHERE {among(self.key, old)}")
        if self.carried or matched < updated:  # a table without a key may hold one twice
            self._in_pieces(condition, f"JOIN {old} t USING ({ROW_NUMBER})", self.carried)
            inserted = self._in_pieces(condition, f"ANTI JOIN {old} t USING ({ROW_NUMBER})")
        else:
            inserted = self._in_pieces(condition) - updated
        database.rows(f"DROP TABLE {old}")
        return inserted

    def _in_pieces(self, condition: str, join: str = "", carried: Sequence[Column] = ()) -> int:
        database, inserted = self.database, 0
        own, old = ([column.name for column in part] for part in (self.columns, carried))
        values = ", ".join(filter(None, [name_list(own, "s."), name_list(old, "t.")]))
        with database.footprint.on_keys():
            [(last,)] = database.rows(f"SELECT max({ROW_NUMBER}) FROM {database.staging.sql}")
        size = database.footprint.piece_rows
        for first in range(1, (last or 0) + 1, size):
            inserted += database.change(
                f"INSERT INTO {self.table.sql} ({name_list([*own, *old])}) "
                f"SELECT {values} FROM {database.staging.sql} s {join} WHERE {condition} "
                f"AND s.{ROW_NUMBER} BETWEEN {first} AND {first + size - 1}"
                + f" ORDER BY s.{ROW_NUMBER}"
                * bool(join)
            )
        return inserted
