"""The one way to act on runs and to ask about them: a message, handled now or by a worker."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from datetime import datetime, timedelta
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from headrace.flow.calls import signature_of
from headrace.flow.context import Context
from headrace.flow.errors import UsageError, excerpt
from headrace.flow.step import as_step
from headrace.runs.record import Record
from headrace.runs.store import Where, open_store
from headrace.workflows.header import Header
from headrace.workflows.request import MESSAGE, Request
from headrace.workflows.workflow import Workflow

Result = TypeVar("Result", covariant=True)
F = TypeVar("F", bound=Callable[[Any], Any])

_handlers: dict[type, Callable[[Any], Any]] = {}


class Message(Generic[Result]):
    """A command or a query. Make each a dataclass of plain values, so that it can be queued.

    >>> import headrace as hr
    >>> from headrace.runs.queries import ListRuns
    >>> isinstance(ListRuns(limit=5), hr.Message)
    True
    """


def handler(function: F) -> F:
    """Have a function handle the messages of the class that its parameter is annotated with.

    >>> import headrace as hr
    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Double(hr.Message[int]):
    ...     number: int
    >>> @hr.handler
    ... def double(message: Double) -> int:
    ...     return 2 * message.number
    >>> hr.dispatch(Double(21))
    42
    """
    kind = next((one.annotation for one in signature_of(function)[0]), None)
    if not isinstance(kind, type) or not issubclass(kind, Message):
        raise UsageError(f"annotate the parameter of {function.__name__} with a class of Message")
    if kind in _handlers:
        raise UsageError(f"{kind.__name__} has a handler already: {_handlers[kind].__name__}")
    _handlers[kind] = function
    return function


def dispatch(message: Message[Result]) -> Result:
    """Handle a command or a query now, and return its result.

    >>> import headrace as hr
    >>> from headrace.runs.queries import ListRuns
    >>> _ = hr.step(abs).run(-1, record="sizes")
    >>> [run.workflow for run in hr.dispatch(ListRuns(status="completed"))]
    ['sizes']
    """
    result: Result = _handler_of(message)(message)
    return result


def enqueue(message: Message[Any], *, at: datetime | timedelta | str | None = None) -> Record:
    """Leave a command or a query to a worker. It becomes a run, whose `result` is the handler's.

    >>> import headrace as hr
    >>> from headrace.runs.commands import Purge
    >>> hr.enqueue(Purge(older_than="90d"), at="1h").status.value
    'scheduled'
    """
    import msgspec

    from headrace.runs.submitting import queued

    _handler_of(message)
    kind = type(message)
    name = f"{kind.__module__}:{kind.__qualname__}"
    if kind.__module__ == "__main__" or "<" in name:
        raise UsageError(f"a worker could not import {name}. Put it at the top of a module")
    try:
        inputs = {"class": name, "fields": msgspec.json.encode(message).decode()}
    except TypeError as error:
        raise UsageError(f"{kind.__name__} cannot be queued: {error}") from None
    request = Request(kind=MESSAGE, inputs=inputs).without_secrets()
    with open_store() as store:
        return queued(store, kind.__name__, request, at, lane=f"{MESSAGE} {kind.__module__}")


def message_workflow(request: Request) -> Workflow:
    import msgspec

    kind = resolve_name(request.inputs["class"])
    message = msgspec.json.decode(request.inputs["fields"], type=kind)

    def handle(_: None, context: Context) -> None:
        result = _plain(json.loads(json.dumps(dispatch(message), default=_as_json)), context)
        with open_store() as store:
            store.update(Where("id = ?", (context.run.id,)), result=result)

    step = as_step(handle).named(_handler_of(message).__name__)
    return Workflow(Header(name=kind.__name__, overlap=True), step)


def _handler_of(message: object) -> Callable[[Any], Any]:
    for kind in type(message).__mro__:
        if kind in _handlers:
            return _handlers[kind]
    raise UsageError(f"there is no handler for {excerpt(message)}")


def _as_json(value: Any) -> Any:
    if isinstance(value, Record):
        return value.as_json()
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def _plain(value: Any, context: Context) -> Any:
    """With its secrets masked."""
    if isinstance(value, dict):
        return {name: _plain(one, context) for name, one in value.items()}
    if isinstance(value, list):
        return [_plain(one, context) for one in value]
    return context.mask(value) if isinstance(value, str) else value
