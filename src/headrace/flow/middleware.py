"""The hooks around a run and around each of its steps."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, TypeVar

from headrace.flow.errors import UsageError, excerpt
from headrace.flow.state import RunState, StepState

if TYPE_CHECKING:
    from headrace.flow.context import Context

M = TypeVar("M", bound="Middleware | type[Middleware]")

in_use: list[Middleware] = []


class Middleware:
    """Watches runs. History and progress are middleware; override what you need.

    The contexts end without an exception: the outcome is in the state by then.

    >>> import headrace as hr
    >>> from contextlib import contextmanager
    >>> class Announce(hr.Middleware):
    ...     @contextmanager
    ...     def around_step(self, run, step):
    ...         yield
    ...         print(step.name, step.status)
    >>> hr.step(abs).run(-2, middleware=[Announce()])
    abs completed
    2
    """

    priority: int = 0
    """The highest is entered first and left last."""

    def on_context(self, context: Context) -> None:
        """Called before `around_run`, for middleware that steers a run or masks its secrets."""

    def around_run(self, run: RunState) -> AbstractContextManager[object]:
        return nullcontext()

    def around_step(self, run: RunState, step: StepState) -> AbstractContextManager[object]:
        return nullcontext()

    def around_span(
        self, run: RunState, step: StepState, name: str
    ) -> AbstractContextManager[object]:
        """Around each `context.span`, in the thread that opens it."""
        return nullcontext()

    def on_notice(self, run: RunState, message: str) -> None:
        """Called when a step has something to tell the user, possibly from another thread."""


def use(middleware: M) -> M:
    """Put middleware around every later run in this process. Works as a class's decorator.

    >>> import headrace as hr
    >>> @hr.use
    ... class Greet(hr.Middleware):
    ...     def on_context(self, context):
    ...         print("hello,", context.run.workflow)
    >>> hr.step(abs).run(-2)
    hello, abs
    2
    """
    if isinstance(middleware, type):  # a file that is imported anew declares its classes anew
        in_use[:] = [one for one in in_use if repr(type(one)) != repr(middleware)]
    in_use.append(checked(middleware() if isinstance(middleware, type) else middleware))
    return middleware


def checked(middleware: object) -> Middleware:
    if not isinstance(middleware, Middleware):
        raise UsageError(f"{excerpt(middleware)} is no instance of Middleware")
    return middleware
