"""The HTTP API."""

import asyncio
import json
import time
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError

from headrace.flow.errors import UsageError
from headrace.runs.checkpoint_messages import ListCheckpoints
from headrace.runs.dispatch import dispatch
from headrace.runs.lineage import Graph, Lineage
from headrace.runs.queries import ListRuns, ShowRun, Stats, Syncs, WorkflowStats
from headrace.runs.rejected import rejected_rows
from headrace.web import models
from headrace.web.folder import Folder

_SECONDS_OF_A_TURN = 0.5


def _folder(request: Request) -> Folder:
    folder: Folder = request.app.state.folder
    return folder


def _filters(
    workflow: str | None = None,
    status: Annotated[str | None, Query(description="One, or several with commas")] = None,
    since: Annotated[str | None, Query(description="A date, a time, or an age such as 7d")] = None,
    until: str | None = None,
) -> dict[str, Any]:
    given = {"workflow": workflow, "status": status, "since": since, "until": until}
    return {name: value for name, value in given.items() if value}


Served = Annotated[Folder, Depends(_folder)]
Filters = Annotated[dict[str, Any], Depends(_filters)]
Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
Action = Literal["retry", "cancel", "pause", "resume"]

# The guard has checked the token by now. This only tells OpenAPI of it.
_TOKEN = [Depends(HTTPBearer(auto_error=False))]
router = APIRouter(prefix="/api", dependencies=_TOKEN, responses={"4XX": {"model": models.Refusal}})
probes = APIRouter()


def _json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Past the models, which would drop what they do not name."""
    text = json.dumps(value, default=datetime.isoformat)
    return Response(text, status, headers, "application/json")


@router.get("/runs", response_model=list[models.Run])
def list_runs(request: Request, which: Filters, limit: Limit = 50, offset: Offset = 0) -> Response:
    """Newest first. The `Link` header leads to the next page."""
    runs = dispatch(ListRuns(limit=limit + 1, offset=offset, **which))
    following = request.url.include_query_params(offset=offset + limit)
    link = {"Link": f'<{following}>; rel="next"'} if len(runs) > limit else {}
    return _json([run.as_json() for run in runs[:limit]], headers=link)


@router.post(
    "/runs",
    status_code=201,
    response_model=models.Run,
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": models.NewRun.model_json_schema()}},
        }
    },
)
def start_run(
    request: Request,
    folder: Served,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=200)] = None,
) -> Response:
    """Check the inputs and queue a run. The same idempotency key gives the same run again."""
    try:
        # Read here, so that a number keeps all its digits.
        new = models.NewRun.model_validate(json.loads(request.state.body, parse_float=Decimal))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    except (ValueError, ArithmeticError, RecursionError):
        raise UsageError('send JSON, such as {"workflow": "orders", "inputs": {}}') from None
    run = folder.submit(new.workflow, new.inputs, idempotency_key or new.idempotency_key)
    return _json(run.as_json(), 201, {"Location": f"/api/runs/{run.id}"})


@router.get("/runs/{id}", response_model=models.Run)
async def show_run(
    id: str, folder: Served, wait: Annotated[float, Query(ge=0, le=60)] = 0
) -> Response:
    """With `wait`, it answers when the run has ended, or after that many seconds."""
    end = time.monotonic() + wait
    run = await run_in_threadpool(dispatch, ShowRun(id))
    while not (run.finished_at or folder.is_closed) and (left := end - time.monotonic()) > 0:
        # In other threads than those of the requests, and in turns, so that none is held up.
        run = await asyncio.to_thread(dispatch, ShowRun(id, min(left, _SECONDS_OF_A_TURN)))
    return _json(run.as_json())


@router.post("/runs/{id}/{action}", response_model=models.Run)
def act_on_run(
    id: str, action: Action, folder: Served, current: bool = False, anyway: bool = False
) -> Response:
    """A move that the run's status does not allow is a 409. A retry is queued.

    With `current` it runs the workflow's file as it is now, and with `anyway` even if a later run
    has done the same work.
    """
    return _json(folder.act(id, action, current=current, anyway=anyway).as_json())


@router.get("/runs/{id}/rejects", response_model=list[dict[str, str | None]])
def list_rejected_rows(id: str, limit: Limit = 50, offset: Offset = 0) -> Response:
    rows: Iterator[Any] = rejected_rows(dispatch(ShowRun(id)))
    return _json(list(islice(rows, offset, offset + limit)))


@router.get("/workflows", response_model=list[models.Workflow])
def list_workflows(folder: Served) -> Any:
    return [folder.described(entry) for entry in folder.entries.values()]


@router.get("/workflows/{name:path}", response_model=models.Workflow)
def show_workflow(name: str, folder: Served) -> Any:
    return folder.described(folder.entry(name))


@router.get("/stats")
def stats(which: Filters) -> list[WorkflowStats]:
    return dispatch(Stats(**which))


@router.get("/syncs")
def syncs() -> list[dict[str, Any]]:
    return dispatch(Syncs())


@router.get("/checkpoints")
def checkpoints(name: str | None = None, workflow: str | None = None) -> list[dict[str, Any]]:
    """Those of `each_slice`. Given a name, each has its attempts too."""
    return dispatch(ListCheckpoints(name, workflow))


@router.get("/lineage")
def lineage(folder: Served) -> Graph:
    return dispatch(Lineage(str(folder.path), folder.lanes))


@probes.get("/health")
def health(folder: Served) -> Response:
    """503 while the worker cannot reach the run store. It needs no token."""
    return _json({"status": "ok"}) if folder.is_well else _json({"status": "no store"}, 503)


@probes.get("/metrics", dependencies=_TOKEN)
def metrics() -> Response:
    """For Prometheus, of the runs that this worker has ended."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
