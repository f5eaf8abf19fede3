"""Which workflow feeds which, by what their runs really read and wrote."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from headrace.flow.errors import UsageError
from headrace.flow.state import Status
from headrace.runs.dispatch import Message, handler
from headrace.runs.filters import Filter
from headrace.runs.queue import lane_of
from headrace.runs.store import Store, open_store
from headrace.workflows.folder import workflow_files
from headrace.workflows.loading import header_of
from headrace.workflows.request import Request

_log = logging.getLogger("headrace")
_RECENT_RUNS = 20
_DIALECTS = {"postgresql": "postgres", "mysql": "mysql"}
_USUAL_SCHEMAS = ("public.", "main.")


@dataclass(frozen=True, order=True)
class Dataset:
    place: str
    table: str
    key: str

    def __str__(self) -> str:
        place = Path(self.place).name if self.place.startswith("/") else self.place
        return f"{self.table} in {place}" if self.table else place

    def is_read_as(self, other: "Dataset") -> bool:
        """`other` may be a glob or a folder, and this may be a sync's folder with a table in it."""
        if self.key == other.key:
            return not other.table or _plain(self.table) == _plain(other.table)
        own = self.place + (f"/{self.table}" if self.table else "")
        is_within = fnmatchcase(own, other.place) or own.startswith(f"{other.place}/")
        return not other.table and (is_within or other.place.startswith((f"{own}.", f"{own}/")))


@dataclass(frozen=True)
class Flow:
    workflow: str
    reads: list[Dataset]
    writes: list[Dataset]


@dataclass(frozen=True)
class Link:
    start: str
    end: str
    through: Dataset


@dataclass(frozen=True)
class Graph:
    flows: list[Flow]
    links: list[Link]


@dataclass(frozen=True)
class Lineage(Message[Graph]):
    """Among a folder's workflows, by the recent runs of each one's last definition that worked."""

    folder: str
    lanes: dict[str, str] | None = None
    """Its workflows by name, for a caller that knows them. Then no file is read."""


@handler
def _lineage(query: Lineage) -> Graph:
    with open_store() as store:
        lanes = dict(_lanes(store, Path(query.folder))) if query.lanes is None else query.lanes
        flows = [_flow(store, name, lane) for name, lane in lanes.items()]
    links = [
        Link(start.workflow, end.workflow, written)
        for start in flows
        for end in flows
        for written in start.writes
        if start is not end and any(map(written.is_read_as, end.reads))
    ]
    return Graph(flows, links)


def _lanes(store: Store, folder: Path) -> Iterator[tuple[str, str]]:
    for path in workflow_files(folder):
        try:
            header = header_of(request := Request.of_file(path, {}))
        except UsageError as error:
            _log.warning("%s", error)
        else:
            yield header.name, lane_of(store, header, request.path)


def _flow(store: Store, name: str, lane: str) -> Flow:
    own = Filter(workflow=name, lane=lane).where().also("started_at IS NOT NULL")
    runs = store.records(own.among("status", [Status.COMPLETED]), _RECENT_RUNS)
    runs = runs or store.records(own, 1)
    texts = [(run.request or {}).get("text") for run in runs]
    found: dict[str, set[Dataset]] = {"reads": set(), "writes": set()}
    noted = {
        (side, one["place"], one["key"], one.get("table", ""), one.get("sql"))
        for run, text in zip(runs, texts, strict=True)
        if text == texts[0]
        for step in run.steps
        for side in found
        for one in getattr(step.story, side)
    }
    for side, place, key, table, sql in noted:
        for way, touched in _tables(sql, place) if sql else [(side, table)]:
            found[way].add(Dataset(place, touched, key))
    return Flow(name, sorted(found["reads"]), sorted(found["writes"]))


def _tables(sql: str, place: str) -> Iterator[tuple[str, str]]:
    import sqlglot
    from sqlglot import exp

    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    changing = (exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Create, exp.TruncateTable)
    dialect = _DIALECTS.get(place.partition(":")[0], "duckdb")
    with suppress(sqlglot.errors.SqlglotError):  # the database understood it, and that must do
        for tree in sqlglot.parse(sql, dialect, error_level=sqlglot.ErrorLevel.IGNORE):
            if tree is None or isinstance(tree, exp.Drop | exp.Alter):
                continue
            passing = {cte.alias for cte in tree.find_all(exp.CTE)}
            for table in tree.find_all(exp.Table):
                own = table.parent if isinstance(table.parent, exp.Schema) else table
                is_written = isinstance(own.parent, changing) and own.arg_key != "using"
                if table.name and (table.db or table.name not in passing):
                    name = ".".join(filter(None, [table.db, table.name]))
                    yield "writes" if is_written else "reads", name


def _plain(table: str) -> str:
    table = table.replace('"', "").lower()
    return next((table.removeprefix(s) for s in _USUAL_SCHEMAS if table.startswith(s)), table)
