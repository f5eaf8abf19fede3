"""Takes a collection apart for `each`, and says how to put one of the same kind together."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from headrace.flow.errors import UsageError, excerpt

T = TypeVar("T")
Rebuild = Callable[[list[Any]], Any]

_registered: dict[type, tuple[Callable[[Any], Iterable[Any]], Callable[[Any, list[Any]], Any]]] = {}


def batchable(
    kind: type[T],
    *,
    items: Callable[[T], Iterable[Any]],
    rebuild: Callable[[T, list[Any]], object],
) -> None:
    """Teach `each` and its kin a container of your own, and its subclasses.

    `items` gives its elements. `rebuild` gets the original and the results, and makes the new one.

    >>> import dataclasses, headrace as hr
    >>> @dataclasses.dataclass
    ... class Page:
    ...     items: list
    ...     cursor: str
    >>> hr.batchable(Page, items=lambda p: p.items, rebuild=lambda p, new: Page(new, p.cursor))
    >>> hr.each(str).run(Page([1, 2], "next"))
    Page(items=['1', '2'], cursor='next')
    """
    if not isinstance(kind, type) or not callable(items) or not callable(rebuild):
        raise UsageError("batchable takes a class, and functions for `items` and `rebuild`")
    _registered[kind] = items, rebuild


def unpacked(value: Any, step: str) -> tuple[Any, Rebuild | None]:
    """The elements, and what makes the container for their results. An iterator has none."""
    for kind in type(value).__mro__:
        if kind in _registered:
            items, rebuild = _registered[kind]
            return items(value), partial(rebuild, value)
        if kind in (tuple, set, frozenset):
            return value, kind
    if isinstance(value, Iterator | AsyncIterator):
        return value, None
    if isinstance(value, Iterable | AsyncIterable):
        return value, lambda results: results
    raise UsageError(
        f"{step} needs a collection, an iterator or a table, and got {excerpt(value)}. "
        "batchable registers a container of your own"
    )
