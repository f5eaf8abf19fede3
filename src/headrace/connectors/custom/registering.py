"""Users' connectors by their URL schemes: from the decorator, and from entry points."""

import inspect
import re
from collections.abc import Callable, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from headrace.connectors import registry
from headrace.connectors.contract import Connector
from headrace.connectors.custom.adapter import adapted
from headrace.connectors.custom.endpoints import Sink, Source
from headrace.flow.errors import UsageError, excerpt, explain
from headrace.flow.names import listed

GROUP = "headrace.connectors"

Kind = TypeVar("Kind", bound=type[Source] | type[Sink] | type[Connector])

_registered: dict[str, tuple[str, Connector]] = {}
"""Each with the full name of its class."""


def connector(scheme: str) -> Callable[[Kind], Kind]:
    """Have a class serve the URLs of a scheme. It extends `Source`, `Sink` or both.

    >>> import headrace as hr
    >>> @hr.connector("postgresql")
    ... class Mine(hr.Source): ...
    Traceback (most recent call last):
    headrace.flow.errors.UsageError: the scheme 'postgresql' is Headrace's own, so ...
    """
    if not isinstance(scheme, str) or not re.fullmatch("[a-z][a-z0-9]+", scheme):
        raise UsageError(
            "connector takes a scheme of two or more small letters and digits, as in "
            f'@connector("crm"), not {excerpt(scheme)}'
        )

    def register(kind: Kind) -> Kind:
        if not isinstance(kind, type) or not issubclass(kind, Source | Sink | Connector):
            raise UsageError(f"{excerpt(kind)} is no class that extends Source or Sink")
        # A notebook's cell that runs again makes a class of the same name, which is no rival.
        name = f"{kind.__module__}:{kind.__qualname__}"
        _refuse_repeat(scheme, name, _registered[scheme][0] if scheme in _registered else name)
        if inspect.isabstract(kind):
            raise UsageError(f"{name} lacks the method {listed(sorted(kind.__abstractmethods__))}")
        _registered[scheme] = name, kind() if issubclass(kind, Connector) else adapted(scheme, kind)
        return kind

    return register


def users_connector(scheme: str) -> Connector | None:
    """For a scheme that is not ours. Of the entry points, only that scheme's is imported."""
    if point := _installed().get(scheme):
        try:
            kind = point.load()
        except Exception as error:
            raise UsageError(
                f"cannot load {point.value}, the connector for {scheme}://: {explain(error)}"
            ) from error
        connector(scheme)(kind)
    return _registered[scheme][1] if scheme in _registered else None


def users_schemes() -> list[str]:
    return [*_registered, *_installed()]


def _installed() -> Mapping[str, EntryPoint]:
    found: dict[str, EntryPoint] = {}
    for point in entry_points(group=GROUP):
        _refuse_repeat(point.name, point.value, found.setdefault(point.name, point).value)
    return found


def _refuse_repeat(scheme: str, name: str, holder: str) -> None:
    if scheme in registry.own_schemes():
        raise UsageError(f"the scheme {scheme!r} is Headrace's own, so {name} cannot have it")
    if name != holder:
        raise UsageError(f"both {holder} and {name} claim the scheme {scheme!r}")
