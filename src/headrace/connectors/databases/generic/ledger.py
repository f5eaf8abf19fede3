"""The state table in portable SQL, and the lock on a target, which is one of its rows."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import sqlalchemy as sa

from headrace.connectors.databases.dialect import STATE_KEY
from headrace.connectors.databases.generic.types import sql_type
from headrace.connectors.databases.state import FORMAT
from headrace.connectors.databases.tables import TableName
from headrace.connectors.locks import wait_for
from headrace.flow.context import Context
from headrace.table import types

_LOCK, _TURN = "lock", "turn"


class Ledger:
    def __init__(self, connection: sa.Connection, name: TableName) -> None:
        self._connection = connection
        key, text = (sql_type(types.TEXT, connection.dialect, is_key) for is_key in (True, False))
        self._table = sa.Table(
            name.name,
            sa.MetaData(),
            *(sa.Column(part, key, primary_key=True) for part in STATE_KEY),
            sa.Column("format", sa.Integer, nullable=False),
            *(sa.Column(part, text, nullable=False) for part in ("value", "written_at")),
            schema=name.schema,
        )

    def lock(self, holder: sa.Connection, target: str, seconds: float, context: Context) -> None:
        """Until the transaction of `holder` ends. DDL on the load's own connection may commit."""
        self._target = target.casefold()
        self._settled(lambda: self._table.create(self._connection, checkfirst=True))
        for name in (_LOCK, _TURN):
            self._settled(partial(self._ensure_row, name))
        locking = sa.select(self._table.c.format).with_for_update(nowait=True)

        def takes(condition: Any) -> bool | None:
            try:
                holder.execute(locking.where(condition)).all()
            except sa.exc.DBAPIError as error:
                if error.connection_invalidated:
                    raise
                holder.rollback()
                return None
            return True

        # Without NOWAIT, the update waits for as long as the database lets it.
        if takes(sa.false()):
            wait_for(lambda: takes(self._is_lock(_LOCK)), target, seconds, context)
        holder.execute(self._touching(_LOCK))
        # A killed load has lost its lock, but its commit may still be on its way.
        self.take_turn()
        if holder is not self._connection:
            self._connection.commit()

    def take_turn(self) -> None:
        self._connection.execute(self._touching(_TURN))

    def find(self, key: Mapping[str, str]) -> list[Any]:
        found = sa.select(self._table.c.format, self._table.c.value).where(self._is(key))
        return list(self._connection.execute(found))

    def names(self, key: Mapping[str, str], start: str, most: int) -> list[Any]:
        name, written_at = self._table.c.name, self._table.c.written_at
        found = sa.select(name, written_at).where(self._is(key), name >= start)
        return list(self._connection.execute(found.order_by(name).limit(most)))

    def put(self, row: Mapping[str, Any], changes: Sequence[str]) -> None:
        key = {part: row[part] for part in STATE_KEY}
        if not self.find(key):
            self._connection.execute(self._table.insert().values(row))
        elif changes:
            values = {name: row[name] for name in changes}
            self._connection.execute(self._table.update().where(self._is(key)).values(values))

    def delete(self, key: Mapping[str, str]) -> None:
        """One by one, since a range may lock the gaps where other loads put their rows."""
        names = self._connection.scalars(sa.select(self._table.c.name).where(self._is(key))).all()
        for name in names:
            self._connection.execute(self._table.delete().where(self._is({**key, "name": name})))

    def _settled(self, ensure: Callable[[], object]) -> None:
        """Another load may make the same thing at the same moment."""
        with suppress(sa.exc.DBAPIError):
            ensure()
            self._connection.commit()
            return
        self._connection.rollback()
        ensure()
        self._connection.commit()

    def _ensure_row(self, name: str) -> None:
        key = {"target": self._target, "kind": _LOCK, "name": name}
        self.put({**key, "format": FORMAT, "value": "-", "written_at": "-"}, ())

    def _touching(self, name: str) -> sa.Update:
        return self._table.update().where(self._is_lock(name)).values(format=FORMAT)

    def _is_lock(self, name: str) -> Any:
        return self._is({"target": self._target, "kind": _LOCK, "name": name})

    def _is(self, key: Mapping[str, str]) -> Any:
        return sa.and_(*(self._table.c[part] == value for part, value in key.items()))
