"""Puts the pages and the API together, and serves them from a thread."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

import headrace
from headrace.flow.errors import HeadraceError, UsageError, explain
from headrace.monitoring.logs import without_secrets
from headrace.runs.database import StoreError
from headrace.runs.store import UnknownRunError
from headrace.web import api, pages
from headrace.web.folder import Folder, UnknownWorkflowError
from headrace.web.guard import Guard, Keys
from headrace.web.rendering import refusal

_log = logging.getLogger("headrace")
_STATUSES = {UnknownRunError: 404, UnknownWorkflowError: 404, StoreError: 503, UsageError: 422}
_SECONDS_TO_END = 2


def application(folder: Folder, keys: Keys) -> FastAPI:
    # Its pages of documentation would load their scripts from elsewhere.
    app = FastAPI(
        title="Headrace",
        version=headrace.__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.folder, app.state.keys = folder, keys
    app.include_router(api.router)
    app.include_router(api.probes)
    app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (HeadraceError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refused)
    app.add_middleware(Guard, keys=keys)
    return app


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(request, error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        return refusal(request, 422, "; ".join(faults))
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 409)
    return refusal(request, status, without_secrets(str(error)))


@contextmanager
def serving(folder: Folder, token: str, host: str, port: int) -> Iterator[str]:
    """Gives the address."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}:{port}: {explain(error)}. Try --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port = listener.getsockname()[1]
    logging.getLogger("uvicorn").handlers = _log.handlers
    # No log of requests, since the login link holds the token.
    config = uvicorn.Config(
        application(folder, Keys(token, port)),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        timeout_graceful_shutdown=_SECONDS_TO_END,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(
        target=server.run, args=[[listener]], name="headrace-web", daemon=True
    )
    thread.start()
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        folder.close()
        thread.join(2 * _SECONDS_TO_END)
