"""Which column holds a type in MySQL, and what it can be widened to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from headrace.connectors.databases.mysql.types import (
    KEY_BYTES,
    Declaration,
    declared_for,
    own_declaration,
    type_of,
)
from headrace.connectors.databases.tables import Column
from headrace.flow.errors import UsageError
from headrace.flow.names import loosely
from headrace.table import types
from headrace.table.convert import wider
from headrace.table.types import Type

MOST_CHARACTERS = 64
_ONLY_IN_MARIADB = ("uuid", "inet4", "inet6")


@dataclass
class Columns:
    """It asks the server nothing, since it is used while rows are being sent."""

    is_mariadb: bool
    collations: Collection[str]
    key: Sequence[str] = ()

    @property
    def collation(self) -> str:
        """The one under which no two texts are equal, not even by spaces at their ends."""
        return "utf8mb4_nopad_bin" if self.is_mariadb else "utf8mb4_0900_bin"

    def for_type(self, name: str, type: Type) -> Column:
        check_name(name)
        declared = self._as_in_source(type) or declared_for(type, self.collation)
        if Declaration.of(declared).is_long and loosely(name) in map(loosely, self.key):
            room = KEY_BYTES // len(self.key)
            text = f"varchar({room // 4}) COLLATE {self.collation}"
            declared = f"varbinary({room})" if type.family == "bytes" else text
        return Column(name, declared, type_of(declared))

    def wider(self, column: Column, incoming: Type, is_draft: bool) -> list[Column]:
        """None where every value fits, since the rows of a table that may change are staged."""
        old, own = Declaration.of(column.declared), self.for_type(column.name, incoming)
        new, candidates = Declaration.of(own.declared), []
        if own.declared != column.declared:
            if old.base == "varchar" and old.size < new.size and replace(new, size=old.size) == old:
                candidates.append(own)
            is_whole = column.type.family in ("bytes", "json")
            if type := column.type.bare if is_whole else wider(column.type, incoming):
                candidates.append(self.for_type(column.name, type))
        if is_draft and column.type.is_number and incoming.is_number:  # for NaN and infinity
            candidates.append(self.for_type(column.name, types.NUMERIC))
        return [candidate for candidate in candidates if candidate.declared != column.declared]

    def _as_in_source(self, type: Type) -> str | None:
        declared = own_declaration(type)
        if declared is None:
            return None
        found = Declaration.of(declared)
        if not found.knows_labels or (found.base in _ONLY_IN_MARIADB and not self.is_mariadb):
            return None
        if found.collation and found.collation not in self.collations:
            return declared.replace(f" COLLATE {found.collation}", f" COLLATE {self.collation}")
        return declared


def check_name(name: str) -> None:
    if len(name) > MOST_CHARACTERS or name.endswith(" ") or max(name, default="") > "\uffff":
        raise UsageError(
            f"a name in MySQL has at most {MOST_CHARACTERS} characters, none beyond U+FFFF, "
            f"and no space at its end. Rename {name!r}"
        )
