"""Moves staged rows with SQL that every database takes: no joins in an UPDATE or a DELETE."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from headrace.connectors.databases.dialect import ROW_NUMBER, RefusedError
from headrace.connectors.databases.generic.catalog import clause
from headrace.connectors.databases.generic.staging import DIGEST
from headrace.connectors.databases.merging import Merge, orphaning
from headrace.connectors.databases.tables import Reference, TableName
from headrace.flow.errors import excerpt

if TYPE_CHECKING:
    from headrace.connectors.databases.generic.sink import GenericDatabase


@dataclass(frozen=True)
class GenericMerge(Merge):
    database: "GenericDatabase"

    def drop_superseded(self) -> int:
        staging, run = self._staging, self.database.run
        number, digest = staging.c[ROW_NUMBER], staging.c[DIGEST]
        if not self.database.staged_key:
            return 0
        last = sa.select(digest, sa.func.max(number).label("last_row")).group_by(digest).subquery()
        earlier = sa.select(number).where(digest == last.c[DIGEST], number < last.c.last_row)
        # Wrapped, since MySQL lets no DELETE read its own table directly.
        doomed = earlier.distinct().subquery()
        return run(sa.delete(staging).where(number.in_(sa.select(*doomed.c)))).rowcount

    def drop_absent(self, references: Sequence[Reference]) -> None:
        target, staged = self._target(references), {column.name for column in self.columns}
        for reference in references:
            child = clause(TableName.parse(reference.child), *reference.child_columns)
            pairs = zip(reference.child_columns, reference.columns, strict=True)
            points = sa.exists().where(*(child.c[own] == target.c[its] for own, its in pairs))
            key = reference.columns if set(reference.columns) <= staged else ()
            lost = sa.select(*(target.c[name] for name in reference.columns))
            lost = lost.where(points, self._is_absent(target, key)).limit(1)
            for row in self.database.run(lost).all():
                raise orphaning(reference, row)
        self.database.run(sa.delete(target).where(self._is_absent(target, self.key)))

    def apply(self, condition: str) -> int:
        staging, target, database = self._staging, self._target(), self.database
        source = staging.alias("s")
        # The condition is on the rows' numbers, and not every database takes that name bare.
        name = database.connection.dialect.identifier_preparer.quote(ROW_NUMBER)
        wanted = sa.text(condition.replace(ROW_NUMBER, name))
        names = [column.name for column in self.columns]
        new = sa.select(*(source.c[name] for name in names)).where(wanted)
        if self.updates:
            same = sa.and_(*(source.c[name] == target.c[name] for name in self.key))
            self._refuse_others(source, target, sa.and_(same, wanted))
            self._update_from(source, target, sa.and_(same, wanted))
            new = new.where(~sa.exists().where(same).correlate(source))
            # MariaDB would miss a column that has no default even if there is no row.
            if not database.run(new.limit(1)).all():
                return 0
        return database.insert_from(target, names, new.order_by(source.c[ROW_NUMBER]))

    def _refuse_others(self, source: Any, target: Any, matching: Any) -> None:
        """A collation may pair a row with one whose key is only similar, and an identity stays."""
        texts = [c.name for c in self.columns if c.name in self.key and c.type.is_text]
        for name in [*texts, *self.identities]:
            pairs = sa.select(source.c[name], target.c[name]).where(matching)
            with self.database.run(pairs.execution_options(stream_results=True)) as rows:
                for ours, theirs in filter(lambda pair: pair[0] != pair[1], map(tuple, rows)):
                    reason = f"the table has {excerpt(theirs)} where the row has {excerpt(ours)}"
                    raise RefusedError(reason, column=name)

    def _update_from(self, source: Any, target: Any, matching: Any) -> None:
        values: dict[str, Any] = {
            column.name: sa.select(source.c[column.name]).where(matching).scalar_subquery()
            for column in self.columns
            if column.name not in self.key and not column.identity
        }
        for column in (column for column in self.reset if not column.identity):
            values[column.name] = sa.literal_column("DEFAULT" if column.default else "NULL")
        if values:
            is_staged = sa.exists().where(matching).correlate(target)
            self.database.run(sa.update(target).where(is_staged).values(values))

    def _is_absent(self, target: Any, key: Sequence[str]) -> Any:
        same = [self._staging.c[name] == target.c[name] for name in key]
        return ~sa.exists().where(*same).correlate(target) if key else sa.true()

    @cached_property
    def _staging(self) -> sa.TableClause:
        names = (column.name for column in self.columns)
        return clause(self.database.staging, *names, ROW_NUMBER, DIGEST)

    def _target(self, references: Sequence[Reference] = ()) -> sa.TableClause:
        names = [column.name for column in (*self.columns, *self.reset)]
        names += [name for reference in references for name in reference.columns]
        return clause(self.table, *dict.fromkeys(names))
