"""Finds steps that cannot take what the one before them gives, where the types are certain."""

from types import NoneType
from typing import Any, get_origin, is_typeddict

from headrace.flow.base import Base
from headrace.flow.calls import is_config, options_of
from headrace.flow.errors import UsageError
from headrace.table.plan import Table

_ALSO_FINE: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}


def fitted(step: Base, given: Any) -> Any:
    """The type that `step` gives after one that gave `given`."""
    if not step.has_state:
        for part in step.parts:
            given = fitted(part, given)
        return given
    has, wants = _class_of(given), _class_of(step.takes)
    if step.repeats:
        if has is NoneType or getattr(has, "__name__", "") == "Loaded":
            raise UsageError(f"{step.name} needs a table. Put read before it")
        return Table if has is Table else Any
    if step.layout == "aside":
        return given
    if has is None or step.layout == "one of":
        return step.gives
    if wants is Table and has is not Table:
        raise UsageError(f"{step.name} needs a table. Put read before it")
    if has is Table and (wants is NoneType or step.takes is object):
        raise UsageError(f"{step.name} would drop the table before it. Put write between them")
    is_source = wants is NoneType or (has is NoneType and is_config(wants))
    if wants and not is_source and not _may_fit(has, step.takes):
        advice = ". Put it inside each, to run it on every row" * (has is Table)
        got = "nothing" if has is NoneType else f"a {has.__name__}"
        raise UsageError(f"{step.name} takes a {wants.__name__}, and would get {got}{advice}")
    return step.gives


def _may_fit(has: type, takes: Any) -> bool:
    wants = _class_of(takes)
    assert wants
    return issubclass(has, (wants, *_ALSO_FINE.get(wants, ()))) or issubclass(wants, has)


def _class_of(hint: Any) -> type | None:
    """None where a value of it could be of more than one."""
    [one, *others] = options_of(NoneType if hint is None else hint)
    kind = dict if is_typeddict(one) else get_origin(one) or one
    is_open = others or kind in (Any, object) or getattr(kind, "_is_protocol", False)
    return kind if isinstance(kind, type) and not is_open else None
