"""Fills the templates, in which every value is escaped, and words times and numbers."""

from datetime import datetime
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from headrace.flow.state import now
from headrace.web import pictures

_UNITS = {"d": 86400, "h": 3600, "min": 60}


def page(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    shared = {"path": request.url.path, "proof": getattr(request.state, "proof", "")}
    html = _templates.get_template(f"{name}.html").render(**shared, **values)
    return HTMLResponse(html.encode(errors="backslashreplace"), status)


def refusal(request: Request, status: int, message: str) -> Response:
    if request.url.path.startswith(("/api/", "/metrics")):
        response: Response = JSONResponse({"detail": _sendable(message)}, status)
    elif status == 401:
        then = request.url.path if request.method == "GET" else "/"
        response = page(request, "login", status, is_wrong=False, then=then)
    else:
        response = page(request, "refusal", status, code=status, message=message)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _sendable(text: str) -> str:
    """A lone surrogate, which JSON can carry in, cannot be sent out."""
    return text.encode(errors="backslashreplace").decode()


def workflow_url(name: str) -> str:
    return f"/workflows/{quote(name, safe='')}"


def duration(seconds: float | None) -> str:
    """
    >>> duration(0.042), duration(12.34), duration(3725)
    ('42 ms', '12.3 s', '1 h 2 min')
    """
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def relative(time: datetime) -> str:
    seconds = (time - now()).total_seconds()
    for unit, size in _UNITS.items():
        if abs(seconds) >= size:
            length = f"{round(abs(seconds) / size)} {unit}"
            return f"in {length}" if seconds > 0 else f"{length} ago"
    return "within a minute" if seconds > 0 else "just now"


def _moment(time: datetime | str) -> datetime:
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone()


_templates = Environment(
    loader=PackageLoader("headrace.web"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"NODE_WIDTH": pictures.WIDTH, "NODE_HEIGHT": pictures.HEIGHT}
_templates.filters |= {
    "duration": duration,
    "relative": relative,
    "moment": _moment,
    "workflow_url": workflow_url,
    "number": lambda count: "" if count is None else f"{count:,}",
    "sentence": lambda text: text[:1].upper() + text[1:],
}
# Now, so that no page has to wait for it.
for _name in _templates.list_templates():
    _templates.get_template(_name)
