"""The steps that work on each element of a collection, or on each row of a table."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, overload

from headrace.flow.elements import Kind, PerElement
from headrace.flow.errors import whole_number
from headrace.flow.executors import size_of
from headrace.flow.names import UnknownNameError
from headrace.flow.pace import Pace
from headrace.flow.slices import Recovery
from headrace.flow.step import Async, D, Plain, Step, as_step

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from headrace.flow.each_types import Each

A = TypeVar("A", bound=Any)
B = TypeVar("B")


class Options(TypedDict, total=False):
    concurrency: int
    ordered: bool
    rate: float | None
    ahead: int | None
    executor: Executor | Literal["processes"] | None


class SliceOptions(Options, total=False):
    checkpoint: str | None
    keep_going: bool
    keep_checkpoint: bool


@overload
def each(step: Each[A, B], **options: Unpack[Options]) -> Each[list[A], list[B]]: ...
@overload
def each(step: Step[A, B] | Async[A, B], **options: Unpack[Options]) -> Each[A, B]: ...
@overload
def each(step: Plain[A, B], **options: Unpack[Options]) -> Each[A, B]: ...
def each(step: object, **options: Unpack[Options]) -> Any:
    """Run a step on each element. A list, tuple, set, iterator or table gives the same kind.

    `concurrency` elements are at work at a time, with at most `ahead` read and not yet handed on.
    `ordered=False` hands on results as they come. `rate` is the most starts in a second.
    `executor` is "processes" or any `concurrent.futures` executor.

    >>> import headrace as hr
    >>> hr.each(str.upper, concurrency=4).run(("a", "b"))
    ('A', 'B')
    """
    return _made("each", step, options)


@overload
def each_slice(
    size: int, step: Each[A, B], **options: Unpack[SliceOptions]
) -> Each[A, list[B]]: ...
@overload
def each_slice(size: int, step: Step[D, B], **options: Unpack[SliceOptions]) -> Each[Any, B]: ...
@overload
def each_slice(
    size: int, step: Step[list[A], B] | Async[list[A], B], **options: Unpack[SliceOptions]
) -> Each[A, B]: ...
@overload
def each_slice(
    size: int, step: Plain[list[A], B], **options: Unpack[SliceOptions]
) -> Each[A, B]: ...
def each_slice(size: int, step: object, **options: Unpack[SliceOptions]) -> Any:
    """Run a step on lists of `size` elements, with one result for each. Options are as for `each`.

    With `checkpoint`, a name, a rerun after a failure skips the slices that are done, and gives
    their results again. `keep_checkpoint` has it do so after a success too. With `keep_going`, the
    step fails only once every slice has been tried.

    >>> import headrace as hr
    >>> hr.each_slice(2, sum).run([1, 2, 3, 4, 5])
    [3, 7, 5]
    """
    return _made("each_slice", step, options, whole_number("size", size))


@overload
def collect_each(
    step: Step[A, B | None] | Async[A, B | None], **options: Unpack[Options]
) -> Each[A, B]: ...
@overload
def collect_each(step: Plain[A, B | None], **options: Unpack[Options]) -> Each[A, B]: ...
def collect_each(step: object, **options: Unpack[Options]) -> Any:
    """Like `each`, without the results that are `None`. The counter `dropped` has their number.

    >>> import headrace as hr
    >>> outcome = hr.collect_each({"a": 0, "b": 1}.get).attempt(["a", "z", "b"])
    >>> outcome.value, outcome.trace[0].counters
    ([0, 1], {'dropped': 1})
    """
    return _made("collect_each", step, options)


def filter_each(
    predicate: Step[A, object] | Plain[A, object], **options: Unpack[Options]
) -> Each[A, A]:
    """Keep the elements for which a test is true. Options are as for `each`.

    >>> import headrace as hr
    >>> hr.filter_each(str.isdigit).run(["1", "x", "2"])
    ['1', '2']
    """
    made: Each[A, A] = _made("filter_each", predicate, options)
    return made


def _made(kind: Kind, step: object, options: Any, size: int = 1) -> Any:
    known = (SliceOptions if kind == "each_slice" else Options).__annotations__
    for name in options.keys() - known.keys():
        raise UnknownNameError("option", name, known, kind)
    own = {one.name: options.pop(one.name) for one in fields(Recovery) if one.name in options}
    if options.get("executor") is not None and "concurrency" not in options:
        options["concurrency"] = size_of(options["executor"])
    return PerElement(kind, as_step(step), Pace(**options), size, Recovery(**own))
