"""`store`, and `stored` to look documents up again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from os import PathLike
from typing import Annotated, Any, Literal, overload

from headrace.connectors.documents.encoding import decoded, document_of
from headrace.connectors.documents.keys import Keying, key_text
from headrace.connectors.documents.places import Place
from headrace.connectors.documents.saving import Entry, OnRepeat, Saver, batches
from headrace.connectors.location import Location
from headrace.connectors.options import as_declared
from headrace.flow import streams
from headrace.flow.calls import Call
from headrace.flow.containers import Rebuild, unpacked
from headrace.flow.context import Context
from headrace.flow.elements import slices
from headrace.flow.errors import UsageError, blame, excerpt, whole_number
from headrace.flow.hints import PLACE
from headrace.flow.step import Function, Step, Through

_BATCH_SIZE = 5_000
_To = Annotated[str | PathLike[str] | Location, PLACE]


class Returns(StrEnum):
    ITEMS = "items"
    KEYS = "keys"
    COUNT = "count"


@overload
def store(to: _To, *, returns: Literal["items"] = ..., **options: Any) -> Through: ...
@overload
def store(to: _To, *, returns: Literal["count"], **options: Any) -> Step[Any, int]: ...
@overload
def store(to: _To, *, returns: str, **options: Any) -> Step[Any, Any]: ...
def store(
    to: _To,
    *,
    id: Callable[..., object] | None = None,
    key: str | Sequence[str] = (),
    on_repeat: str = "overwrite",
    returns: str = "items",
    batch_size: int = _BATCH_SIZE,
    **options: Any,
) -> Step[Any, Any]:
    """Save each item or row as a JSON document under its key, and pass it on.

    The key is what the function `id` gives, else the field `key`, else the field called id, else
    a hash of the content. `on_repeat` is overwrite, skip or fail. It `returns` the items, their
    keys, or the count of those that it wrote.

    >>> import headrace as hr
    >>> hr.store("memory://fruit", key="name", returns="keys").run([{"name": "fig", "price": 3}])
    ['fig']
    """
    return _Store(
        Place(to, options),
        None if id is None else _call(id),
        _fields(key),
        as_declared("on_repeat", on_repeat, OnRepeat),
        as_declared("returns", returns, Returns),
        whole_number("batch_size", as_declared("batch_size", batch_size, int)),
    )


def stored(
    place: str | PathLike[str] | Location, keys: Iterable[Any], **options: Any
) -> dict[Any, Any]:
    """The documents that `store` has saved under these keys. Fractions come back as decimals.

    >>> import headrace as hr
    >>> _ = hr.store("memory://prices").run([{"id": 1, "price": 0.5}])
    >>> hr.stored("memory://prices", [1, 2])
    {1: {'id': 1, 'price': Decimal('0.5')}}
    """
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise UsageError(f"stored takes a list of keys, not {excerpt(keys)}")
    texts, found = {key: key_text(key) for key in keys}, dict[str, bytes]()
    with Place(place, options).opened(Context.current()) as opened:
        for some in slices(iter(set(texts.values())), _BATCH_SIZE):
            found.update(opened.get(some))
    return {key: decoded(found[text]) for key, text in texts.items() if text in found}


def _call(id: Any) -> Call:
    if isinstance(id, str):
        raise UsageError(f"id takes a function. To name a field, give key={id!r}")
    return Call(id.function if isinstance(id, Function) else id)


def _fields(key: str | Sequence[str]) -> tuple[str, ...]:
    fields: tuple[str, ...] = as_declared("key", key, tuple[str, ...])
    if (isinstance(key, str) and not fields) or not all(map(str.strip, fields)):
        raise UsageError(f"key must name a field, and {key!r} is blank")
    return fields


@dataclass(eq=False, repr=False)
class _Store(Step[Any, Any]):
    commits = True

    place: Place
    id: Call | None
    fields: tuple[str, ...]
    on_repeat: OnRepeat
    returns: Returns
    batch_size: int

    def __post_init__(self) -> None:
        self.description = f"Store in {self.place.location}"
        self.gives = int if self.returns is Returns.COUNT else Any
        self.secrets = self.place.secrets
        self.calls = [self.id] if self.id else []

    def apply(self, value: Any, context: Context) -> Any:
        keying = Keying(self.id and partial(self.id, context), self.fields)
        saver = Saver(self.place.announced(context), self.on_repeat, context)
        if hasattr(value, "__arrow_c_stream__"):
            result = self._table(value, keying, saver, context)
        elif (container := _as_container(value)) is None:
            [result] = self._collection([value], keying, saver, context)
        else:
            items, rebuild = streams.synchronous(container[0], context), container[1]
            if rebuild:
                results = self._collection(items, keying, saver, context)
                result = results if self.returns is Returns.KEYS else rebuild(results)
            elif self.returns is Returns.COUNT:
                self._save(_entries(items, keying, context), saver, context)
            else:
                return streams.like(value, self._lazily(items, keying, saver, context), context)
        return saver.written if self.returns is Returns.COUNT else result

    def _table(self, data: object, keying: Keying, saver: Saver, context: Context) -> object:
        from headrace.connectors.documents.tables import saved
        from headrace.table.memory import in_memory

        save = partial(self._save, saver=saver, context=context)
        return saved(in_memory(data), keying, save, self.returns is Returns.KEYS, context)

    def _collection(
        self, items: Iterable[Any], keying: Keying, saver: Saver, context: Context
    ) -> list[Any]:
        entries = list(_entries(items, keying, context))
        self._save(entries, saver, context)
        return self._results(entries)

    def _lazily(
        self, items: Iterator[Any], keying: Keying, saver: Saver, context: Context
    ) -> Iterator[Any]:
        # The place is let go after each batch, since the next may be long in coming.
        for batch in batches(_entries(items, keying, context), self.batch_size):
            self._save(batch, saver, context)
            yield from self._results(batch)

    def _save(self, entries: Iterable[Entry], saver: Saver, context: Context) -> None:
        with self.place.opened(context) as opened:
            for batch in batches(entries, self.batch_size):
                saver.save(opened, batch)

    def _results(self, entries: Sequence[Entry]) -> list[Any]:
        return [key if self.returns is Returns.KEYS else item for key, _, item in entries]


def _as_container(value: object) -> tuple[Any, Rebuild | None] | None:
    """None for a single item, which may well be iterable: a dict, a named tuple, a model."""
    if value is None:
        raise UsageError("store needs items or a table. Put a step before it")
    is_record = hasattr(value, "_fields") or hasattr(value, "model_validate")
    if is_record or isinstance(value, Mapping | str | bytes | bytearray):
        return None
    try:
        return unpacked(value, "store")
    except UsageError:
        return None


def _entries(items: Iterable[Any], keying: Keying, context: Context) -> Iterator[Entry]:
    for index, item in enumerate(items):
        context.checkpoint()
        try:
            document = document_of(item)
            entry = keying.key(item, document), document, item
        except Exception as error:
            where = f"element {index} ({excerpt(item)})"
            raise blame(context.state.name, error).at(where, index) from error
        yield entry
