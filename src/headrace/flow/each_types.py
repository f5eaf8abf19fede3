"""`Each`, through which type checkers follow an element's type along a chain.

To them it is a sibling of `Step`: were it one, `Step`'s own `>>` would accept any mismatch.
"""

# mypy: disable-error-code="overload-overlap, empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING

if not TYPE_CHECKING:
    from headrace.flow.elements import PerElement as Each
else:
    from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterable, Iterator
    from typing import Any, Generic, TypeVar, Unpack, overload

    from headrace.flow.base import Base
    from headrace.flow.interpreter import RunOptions
    from headrace.flow.outcomes import Attempt, Handle
    from headrace.flow.step import Async, Plain, Step, Through
    from headrace.flow.streams import Deferred

    A = TypeVar("A", contravariant=True)
    B = TypeVar("B")
    C = TypeVar("C")
    X = TypeVar("X")
    D = TypeVar("D", bound=Deferred)

    class Each(Base, Generic[A, B]):
        @overload
        def __rshift__(self, other: Through) -> Each[A, B]: ...
        @overload
        def __rshift__(self, other: Each[B, C]) -> Each[A, C]: ...
        @overload
        def __rshift__(
            self, other: Step[list[B], C] | Async[list[B], C]
        ) -> Step[Iterable[A], C]: ...
        @overload
        def __rshift__(self, other: Step[D, C]) -> Step[D, C]: ...
        @overload
        def __rshift__(self, other: Plain[list[B], C]) -> Step[Iterable[A], C]: ...
        def __rshift__(self, other: Any) -> Any: ...

        @overload
        def __rrshift__(self, other: Plain[X, list[A]] | Async[X, list[A]]) -> Step[X, list[B]]: ...
        @overload
        def __rrshift__(self, other: Plain[X, Iterator[A]]) -> Step[X, Iterator[B]]: ...
        @overload
        def __rrshift__(self, other: Plain[X, Iterable[A]]) -> Step[X, Iterable[B]]: ...
        def __rrshift__(self, other: Any) -> Any: ...

        @overload
        def run(self, value: tuple[A, ...], **options: Unpack[RunOptions]) -> tuple[B, ...]: ...
        @overload
        def run(self, value: set[A], **options: Unpack[RunOptions]) -> set[B]: ...
        @overload
        def run(self, value: frozenset[A], **options: Unpack[RunOptions]) -> frozenset[B]: ...
        @overload
        def run(self, value: Iterator[A], **options: Unpack[RunOptions]) -> Iterator[B]: ...
        @overload
        def run(
            self, value: AsyncIterator[A], **options: Unpack[RunOptions]
        ) -> AsyncIterator[B]: ...
        @overload
        def run(self, value: D, **options: Unpack[RunOptions]) -> D: ...
        @overload
        def run(self, value: Iterable[A], **options: Unpack[RunOptions]) -> list[B]: ...
        def run(self, value: Any, **options: Unpack[RunOptions]) -> Any: ...

        @overload
        async def run_async(self, value: list[A], **options: Unpack[RunOptions]) -> list[B]: ...
        @overload
        async def run_async(
            self, value: AsyncIterator[A], **options: Unpack[RunOptions]
        ) -> AsyncIterator[B]: ...
        @overload
        async def run_async(
            self, value: Iterable[A], **options: Unpack[RunOptions]
        ) -> Iterable[B]: ...
        @overload
        async def run_async(self, value: D, **options: Unpack[RunOptions]) -> D: ...
        async def run_async(self, value: Any, **options: Unpack[RunOptions]) -> Any: ...

        @overload
        def attempt(self, value: list[A], **options: Unpack[RunOptions]) -> Attempt[list[B]]: ...
        @overload
        def attempt(
            self, value: Iterable[A], **options: Unpack[RunOptions]
        ) -> Attempt[Iterable[B]]: ...
        @overload
        def attempt(self, value: D, **options: Unpack[RunOptions]) -> Attempt[D]: ...
        def attempt(self, value: Any, **options: Unpack[RunOptions]) -> Any: ...

        @overload
        def start(self, value: list[A], **options: Unpack[RunOptions]) -> Handle[list[B]]: ...
        @overload
        def start(
            self, value: Iterable[A], **options: Unpack[RunOptions]
        ) -> Handle[Iterable[B]]: ...
        @overload
        def start(self, value: D, **options: Unpack[RunOptions]) -> Handle[D]: ...
        def start(self, value: Any, **options: Unpack[RunOptions]) -> Any: ...

        def stream(
            self, value: Iterable[A] | AsyncIterable[A] | Deferred, **options: Unpack[RunOptions]
        ) -> Generator[B, None, None]: ...


__all__ = ["Each"]
