"""The classes that a user's source or sink extends."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from headrace.flow.context import Context

if TYPE_CHECKING:
    from headrace.table.plan import Table


class Endpoint:
    """One is made for each call. The attributes that a subclass annotates are its options."""

    def __init__(self, url: str, context: Context, **options: Any) -> None:
        self.url, self.context = url, context
        self.address = url.partition("://")[2]
        vars(self).update(options)


class Source(Endpoint, ABC):
    """A source of your own. It has `url`, `address` (what follows `://`) and `context`.

    >>> import headrace as hr
    >>> @hr.connector("letters")
    ... class Letters(hr.Source):
    ...     upper: bool = False
    ...     def read(self):
    ...         return ({"letter": c.upper() if self.upper else c} for c in self.address)
    >>> hr.read("letters://ab", upper="yes").run().to_pylist()
    [{'letter': 'A'}, {'letter': 'B'}]
    """

    @abstractmethod
    def read(self) -> object:
        """Rows, from a collection or a generator, plain or async, or else any Arrow data."""

    def tables(self) -> Iterable[str]:
        """What its option `table` may be, if it has one. A sync takes all of these."""
        return ()

    def primary_key(self) -> Sequence[str]:
        """The columns that a sync knows a row by. With none, it takes all of them."""
        return ()


class Sink(Endpoint, ABC):
    """A target of your own. It has `url`, `address` (what follows `://`) and `context`.

    >>> import headrace as hr
    >>> @hr.connector("screen")
    ... class Screen(hr.Sink):
    ...     def write(self, data, mode, key):
    ...         print(mode, list(data.rows()))
    >>> (hr.read([{"id": 1}]) >> hr.write("screen://")).run().rows
    append [{'id': 1}]
    1
    """

    modes: ClassVar[Sequence[str]] = ("append",)

    @abstractmethod
    def write(
        self, data: Table, mode: str, key: Sequence[str]
    ) -> Awaitable[int | None] | int | None:
        """Called once in a load, when all rows have been read. Each key is in `data` once.

        A merge may return how many rows took the place of another.
        """

    def holds_rows(self) -> bool | None:
        """With None, a class that is also a source is read, and any other cannot tell."""
        return None
