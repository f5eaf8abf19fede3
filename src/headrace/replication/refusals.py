"""What a sync will not do to a table unless it is told to."""

from collections.abc import Sequence

from headrace.connectors.databases.mirroring import DELETED_AT
from headrace.connectors.matching import paired
from headrace.connectors.replicas.replica import Held
from headrace.flow.errors import HeadraceError
from headrace.flow.names import find, listed
from headrace.replication.bookmark import Bookmark
from headrace.replication.settings import Deletes
from headrace.replication.source import SourceTable

_ADOPT = "If it is meant to be this replica, use adopt, which makes its rows equal the source's"
_START_OVER = "Drop the table in the target, and the next sync makes it again"


def refuse_others_rows(held: Held, stored: Bookmark | None, owner: tuple[str, str]) -> None:
    if not held.has_rows:
        return
    if stored and (stored.source, stored.table) != owner:
        raise HeadraceError(f"the target has it from {stored.table} in {stored.source}. {_ADOPT}")
    raise HeadraceError(f"the target has a filled table that this sync did not make. {_ADOPT}")


def refuse_disclosure(source: SourceTable, old: Bookmark) -> None:
    """An option that was forgotten once must not let a withheld column through."""
    if bare := [n for n in old.shape.withheld if n in source.columns and n not in source.hashed]:
        raise HeadraceError(
            f"{listed(bare)} has been hashed or excluded so far. Say so again, or let it through "
            "with a sync with adopt"
        )


def refuse_unfit_key(
    source: SourceTable, held: Held, old: Bookmark | None, deletes: Deletes
) -> None:
    key = list(source.key)
    if old and old.key not in ([], key):
        before, now = listed(old.key), listed(key) or "none"
        raise HeadraceError(f"its key changed from {before} to {now}. {_START_OVER}")
    if deletes is not Deletes.MIRROR and held.has_rows and not has_columns(held, key):
        raise HeadraceError(
            f"the rows that the target keeps lack the key {listed(key)}. {_START_OVER}"
        )
    if deletes is Deletes.MARK and find(DELETED_AT, source.names):
        raise HeadraceError(f"it has a column {DELETED_AT} already. Exclude that column")


def has_columns(held: Held, names: Sequence[str]) -> bool:
    return set(paired(names, held.columns).values()) <= set(held.columns)
