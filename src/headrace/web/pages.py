"""The console's pages."""

import os
from collections import defaultdict
from itertools import islice
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse, StreamingResponse

from headrace.flow.errors import UsageError
from headrace.flow.state import Status
from headrace.runs.commands import OvertakenRunError
from headrace.runs.dispatch import dispatch
from headrace.runs.lifecycle import FINISHED, MOVES
from headrace.runs.lineage import Lineage
from headrace.runs.queries import ListRuns, Overview, ShowRun, Standing, Syncs
from headrace.runs.record import Record
from headrace.runs.rejected import rejected_rows, rejects_files
from headrace.web import downloads, pictures
from headrace.web.api import Action, Filters, Offset, Served
from headrace.web.folder import Folder, next_tick
from headrace.web.guard import SESSION_SECONDS
from headrace.web.rendering import page, workflow_url

router = APIRouter()

_RUNS_ON_PAGE = 50
_RUNS_IN_CHART = 40
_REJECTS_ON_PAGE = 20
_INPUT = "input."


@router.get("/login")
def log_in_by_link(request: Request, token: str = "") -> Response:
    return _logged_in(request, token, "/")


@router.post("/login")
def log_in(request: Request) -> Response:
    return _logged_in(
        request, request.state.form.get("token", ""), request.state.form.get("next", "")
    )


def _logged_in(request: Request, token: str, then: str) -> Response:
    keys = request.app.state.keys
    is_here = then.startswith("/") and then[1:2] not in ("/", "\\") and then.isprintable()
    if not keys.is_token(token.strip()):
        return page(request, "login", 401, is_wrong=bool(token), then=then)
    response = RedirectResponse(then if is_here else "/", 303)
    is_secure = request.url.scheme == "https"
    response.set_cookie(
        keys.cookie, keys.new_session(), SESSION_SECONDS, httponly=True, secure=is_secure
    )
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    response = RedirectResponse("/login", 303)
    keys = request.app.state.keys
    keys.ended.add(request.cookies.get(keys.cookie, ""))
    response.delete_cookie(keys.cookie)
    return response


@router.get("/")
def overview(request: Request, folder: Served) -> Response:
    entries = folder.entries
    rows = [
        {
            "standing": one,
            "failure": _open_failure(one),
            "entry": (entry := entries.get(one.workflow)),
            "next_tick": entry and next_tick(entry),
        }
        for one in dispatch(Overview(folder.lanes))
    ]
    rows.sort(key=lambda row: row["failure"] is None)
    return page(request, "overview", rows=rows, troubles=folder.troubles, folder=folder.path)


def _open_failure(standing: Standing) -> Record | None:
    decided = (run for run in standing.recent if run.status in (Status.COMPLETED, Status.FAILED))
    last = max(decided, key=lambda run: run.finished_at or 0, default=None)
    return last if last and last.status is Status.FAILED else None


@router.get("/workflows/{name:path}")
def workflow(request: Request, name: str, folder: Served) -> Response:
    return _workflow_page(request, name, folder)


@router.post("/workflows/{name:path}")
def start(request: Request, name: str, folder: Served) -> Response:
    form = request.state.form  # without the fields that were left empty
    inputs = {key.removeprefix(_INPUT): form[key] for key in form if key.startswith(_INPUT)}
    try:
        run = folder.submit(name, inputs, form.get("key"))
    except UsageError as error:
        return _workflow_page(request, name, folder, 422, error=str(error), given=inputs)
    return RedirectResponse(f"/runs/{run.id}", 303)


def _workflow_page(
    request: Request, name: str, folder: Folder, status: int = 200, **form: Any
) -> Response:
    entry = folder.entry(name)
    runs = dispatch(ListRuns(workflow=name, lane=folder.lanes.get(name), limit=_RUNS_IN_CHART))
    try:
        graph, trouble = pictures.graph(*folder.outline(entry)), None
    except UsageError as error:
        graph, trouble = None, str(error)
    ended = [run for run in reversed(runs) if run.status in FINISHED]
    return page(
        request,
        "workflow",
        status,
        workflow=folder.described(entry),
        runs=runs,
        graph=graph,
        trouble=trouble,
        durations=pictures.chart(ended, [run.seconds for run in ended], _RUNS_IN_CHART),
        counts=pictures.chart(ended, [run.rows for run in ended], _RUNS_IN_CHART),
        key=os.urandom(12).hex(),  # so that a double click starts one run
        **{"given": {}, "error": None, **form},
    )


@router.get("/runs")
def runs(request: Request, folder: Served, which: Filters, offset: Offset = 0) -> Response:
    found = dispatch(ListRuns(limit=_RUNS_ON_PAGE + 1, offset=offset, **which))

    def at(start: int) -> str:
        return f"?{request.url.include_query_params(offset=start).query}"

    return page(
        request,
        "runs",
        runs=found[:_RUNS_ON_PAGE],
        which=which,
        names=list(dict.fromkeys([*folder.entries, *(run.workflow for run in found)])),
        statuses=list(MOVES),
        newer=offset and at(max(offset - _RUNS_ON_PAGE, 0)),
        older=len(found) > _RUNS_ON_PAGE and at(offset + _RUNS_ON_PAGE),
    )


@router.get("/runs/{id}")
def run(request: Request, id: str, folder: Served) -> Response:
    found = dispatch(ShowRun(id))
    rejected = list(islice(rejected_rows(found), _REJECTS_ON_PAGE))
    is_own = folder.owns(found)
    return page(
        request,
        "run",
        run=found,
        home=workflow_url(found.workflow) if is_own else None,
        actions=(actions := _actions(found, is_own)),
        is_edited="retry" in actions and folder.is_edited(found),
        timeline=pictures.timeline(found),
        failed=next((step for step in reversed(found.steps) if step.status is Status.FAILED), None),
        log=sorted(
            ({**line, "step": step.name} for step in found.steps for line in step.story.log),
            key=lambda line: line["time"],
        ),
        rejected=rejected,
        rejected_columns=downloads.value_columns(rejected),
        rejected_count=sum(step.details.get("rejected", 0) for step in found.steps),
        rejects_files=rejects_files(found),
    )


def _actions(run: Record, is_own: bool) -> list[str]:
    if run.status in FINISHED:
        return ["retry"] if is_own and run.status is not Status.COMPLETED else []
    return (
        [] if run.cancel_asked else ["resume" if run.status is Status.PAUSED else "pause", "cancel"]
    )


@router.post("/runs/{id}/{action}")
def act(
    request: Request,
    id: str,
    action: Action,
    folder: Served,
    current: bool = False,
    anyway: bool = False,
) -> Response:
    try:
        done = folder.act(id, action, current=current, anyway=anyway)
    except OvertakenRunError as error:
        again = f"?{request.url.include_query_params(anyway=True).query}"
        return page(request, "refusal", 409, code=409, message=error.reason, anyway=again)
    return RedirectResponse(f"/runs/{done.id}", 303)


@router.get("/runs/{id}/rejects.{format}")
def download(id: str, format: Literal["csv", "jsonl"]) -> Response:
    found = dispatch(ShowRun(id))
    chunks, kind = downloads.FORMATS[format]
    name = {"Content-Disposition": f'attachment; filename="rejects-{found.id}.{format}"'}
    return StreamingResponse(chunks(lambda: rejected_rows(found)), headers=name, media_type=kind)


@router.get("/syncs")
def syncs(request: Request) -> Response:
    grouped = defaultdict(list)
    for table in dispatch(Syncs()):
        grouped[table["source"], table["target"]].append(table)
    for tables in grouped.values():
        tables.sort(key=lambda table: not table["error"])
    return page(request, "syncs", syncs=grouped)


@router.get("/lineage")
def lineage(request: Request, folder: Served) -> Response:
    found = dispatch(Lineage(str(folder.path), folder.lanes))
    through = defaultdict(list)
    for link in found.links:
        through[link.start, link.end].append(str(link.through))
    linked = dict.fromkeys(name for pair in through for name in pair)
    labels = {
        pair: names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
        for pair, names in through.items()
    }
    graph = pictures.graph(
        [(name, name, "") for name in linked], [(*pair, labels[pair], False) for pair in labels]
    )
    return page(request, "lineage", graph=graph, flows=found.flows)
