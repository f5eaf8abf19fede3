"""A table's columns, key and indexes, and what has changed in them since the last sync."""

from __future__ import annotations

import re
from dataclasses import replace

import msgspec

from headrace.connectors.databases.mirroring import Blueprint
from headrace.connectors.databases.tables import Index
from headrace.replication.source import SourceTable


class Shape(msgspec.Struct, frozen=True, kw_only=True):
    columns: dict[str, str]
    """The source's, with their declared types."""
    nullable: list[str]
    withheld: list[str]
    """Those that are hashed or excluded."""
    key: list[str]
    """The source's own, which a transform may rename or lose."""
    indexes: dict[str, tuple[bool, str]]
    """Those that the replica is to have: whether each is unique, and its SQL."""
    recipe: str

    @staticmethod
    def of(source: SourceTable, *, is_alike: bool, is_exact: bool) -> Shape:
        """Unless the replica `is_exact`, a row that it keeps may share a value with a live one."""
        changed = [c.name for c in source.described.columns if c.name not in source.untouched]
        indexes = {
            index.name: (index.unique and is_exact, index.body)
            for index in (source.described.indexes if is_alike and source.untouched else ())
            if not any(re.search(rf"(?i)(?<!\w){re.escape(n)}(?!\w)", index.body) for n in changed)
        }
        columns = source.columns
        return Shape(
            columns={n: "a hash" if n in source.hashed else columns[n].declared for n in columns},
            nullable=[name for name, column in columns.items() if not column.required],
            withheld=[
                c.name
                for c in source.described.columns
                if c.name in source.hashed or c.name not in columns
            ],
            key=list(source.own_key),
            indexes=indexes,
            recipe=source.recipe,
        )

    def retyped(self, old: Shape | None) -> list[str]:
        had = old.columns if old else {}
        return [name for name, type in self.columns.items() if had.get(name, type) != type]

    def changes(self, old: Shape | None) -> list[str]:
        had, now = (old or self).columns, self.columns
        return [
            *(f"column {name!r} is new" for name in now if name not in had),
            *(f"column {n!r} is gone, and stays in the target" for n in had if n not in now),
            *(f"column {n!r} changed from {had[n]} to {now[n]}" for n in self.retyped(old)),
        ]

    def applied_to(self, blueprint: Blueprint, old: Shape | None) -> Blueprint:
        had, now = old.indexes if old else {}, self.indexes
        return replace(
            blueprint,
            new_indexes=[Index(name, *now[name]) for name in now if had.get(name) != now[name]],
            old_indexes=[name for name in had if had[name] != now.get(name)],
        )
