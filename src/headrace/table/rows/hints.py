"""What a field's annotation says, under its `Annotated`, its `| None` and its aliases."""

from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from headrace.flow.calls import options_of, without_none
from headrace.flow.errors import UsageError
from headrace.table.rows.column import Column
from headrace.table.rows.records import Record, is_record


def refuse_recursion(hint: Any, around: tuple[type, ...]) -> None:
    column = column_of(hint)
    if column.skip or column.parse or hasattr(hint, "from_column"):
        return
    if hint in around:
        path = " > ".join(kind.__name__ for kind in (*around, hint))
        raise UsageError(f"{hint.__name__} contains itself ({path}), so no columns can hold it")
    if is_record(hint):
        for field in Record(hint).fields:
            refuse_recursion(field.hint, (*around, hint))
    for argument in get_args(hint):
        refuse_recursion(argument, around)


def column_of(hint: Any) -> Column:
    """The hint's own settings. Those of an outer `Annotated` fill in what an inner one leaves."""
    columns = [mark for mark in unwrapped(hint)[1] if isinstance(mark, Column)]
    settings = {
        k: v for one in reversed(columns) for k, v in vars(one).items() if v not in (None, False)
    }
    return Column(**settings)


def unwrapped(hint: Any) -> tuple[Any, list[Any], bool]:
    """The bare type, the marks of `Annotated` around it, and whether it allows None."""
    if get_origin(hint) is Annotated:
        bare, marks, nullable = unwrapped(get_args(hint)[0])
        return bare, [*marks, *get_args(hint)[1:]], nullable
    if inner := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
        return unwrapped(inner)
    if hint is not NoneType and NoneType in options_of(hint):
        return (*unwrapped(without_none(hint))[:2], True)
    return (Any, [], True) if hint in (Any, object, NoneType) else (hint, [], False)
