"""The steps that a workflow file can name: ours, those of installed packages, and the user's."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any, TypeVar, overload

from headrace.flow.errors import UsageError, excerpt, explain
from headrace.flow.names import UnknownNameError

Maker = Callable[..., Any]
F = TypeVar("F", bound=Maker)

ENTRY_POINTS = "headrace.steps"
SETTINGS = ["name", "ensure", "timeout", "retry", "or_else", "recover", "tap", "on_finished"]
"""What stands beside a step's code. The guards go around it in this order."""

_OURS = {
    "connectors.steps": ["read", "write"],
    "table.transforms": ["where", "select", "derive", "rename", "drop", "cast"],
    "shaping.flattening": ["flatten"],
    "shaping.keys": ["dedupe"],
    "shaping.checking": ["check"],
    "shaping.querying": ["sql"],
    "connectors.documents.steps": ["store"],
    "connectors.http.step": ["fetch"],
    "connectors.handle": ["execute"],
    "replication.steps": ["sync", "verify"],
    "workflows.programs": ["run_program"],
    "workflows.nesting": ["run_workflow"],
    "workflows.combinators": [
        *("call", "each", "each_slice", "collect_each", "filter_each", "fanout", "split"),
        *("sequence", "when", "route", "choose", "background", "stage", "pipeline"),
    ],
}
STEPS = {code: f"headrace.{module}:{code}" for module, codes in _OURS.items() for code in codes}

_registered: dict[str, Maker] = {}


@overload
def register(function: F, /) -> F: ...
@overload
def register(code: str, /) -> Callable[[F], F]: ...
def register(given: Any, /) -> Any:
    """Let workflow files name a function: bare by its own name, or by a code.

    Its first parameter gets the value, and the others are its options. Those of a function that
    is annotated to return a step are all options.

    >>> import headrace as hr
    >>> @hr.register("shop.taxed")
    ... def taxed(price: int, percent: int = 19) -> int:
    ...     return price + price * percent // 100
    >>> hr.register("where")(taxed)
    Traceback (most recent call last):
    headrace.flow.errors.UsageError: the code 'where' is taken by headrace.table.transforms:where
    """
    if isinstance(given, str):
        return lambda function: _register(given, function)
    return _register(getattr(given, "__name__", ""), given)


def _register(code: str, function: F) -> F:
    if not callable(function):
        raise UsageError(f"register takes a function, not {excerpt(function)}")
    if not re.fullmatch(r"[^\W\d][\w.-]*", code) or code in SETTINGS:
        raise UsageError(f"{code!r} cannot be a step's code")
    # A module that is imported anew registers its functions anew.
    if (taken := origins().get(code)) not in (None, _origin(function)):
        raise UsageError(f"the code {code!r} is taken by {taken}")
    _registered[code] = function
    return function


def origins() -> dict[str, str]:
    """Each code, with the `module:function` that it stands for."""
    return STEPS | _installed() | {code: _origin(one) for code, one in _registered.items()}


def maker_of(code: str) -> Maker:
    if code in _registered:
        return _registered[code]
    if code not in origins():
        raise UnknownNameError("step", code, origins())
    try:
        maker: Maker = resolve_name(origins()[code])
    except Exception as error:
        raise UsageError(f"cannot load the step {code!r}: {explain(error)}") from error
    return maker


def _origin(function: Maker) -> str:
    return f"{function.__module__}:{getattr(function, '__qualname__', function)}"


@cache
def _installed() -> dict[str, str]:
    from importlib.metadata import entry_points

    found: dict[str, str] = {}
    for point in entry_points(group=ENTRY_POINTS):
        origin = f"{point.module}:{point.attr}"
        if (taken := (STEPS | found).get(point.name, origin)) != origin:
            raise UsageError(f"the code {point.name!r} stands for both {taken} and {origin}")
        found[point.name] = origin
    return found
