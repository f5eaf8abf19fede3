"""What a step can see of the run that it is part of."""

from __future__ import annotations

import logging
import signal
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeVar

from headrace.flow.errors import Cancelled
from headrace.flow.middleware import Middleware
from headrace.flow.secrets import masked
from headrace.flow.state import RunState, StepState, now

T = TypeVar("T")

_log = logging.getLogger("headrace")
_current: ContextVar[Context] = ContextVar("headrace_context")


@dataclass(frozen=True, kw_only=True)
class Context:
    """The run, as one step sees it. A function gets it by annotating a parameter with this type.

    >>> import headrace as hr
    >>> def add_tax(price: int, context: hr.Context) -> int:
    ...     return price + context.inputs["tax"]
    >>> hr.step(add_tax).run(100, inputs={"tax": 19})
    119
    >>> add_tax(100, hr.Context(inputs={"tax": 7}))
    107
    """

    inputs: Mapping[str, Any] = field(default_factory=dict)
    """The run's named inputs. SQL refers to them as `$name`."""
    now: datetime = field(default_factory=now)
    """When the run began. This is `now()` in every expression."""
    run: RunState = field(default_factory=lambda: RunState("by hand"))
    state: StepState = field(default_factory=lambda: StepState("by hand"))
    parts: Sequence[Callable[[Any], Any]] = ()
    """For a step made of others: a function that runs each of its `parts`."""
    attempt: int = 1
    """Above 1 when this work is being tried again."""
    element: tuple[int, ...] = ()
    """The position in each collection that is being gone through, outermost first."""
    middleware: Sequence[Middleware] = ()
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Text that must not be shown, and what to show instead."""
    _stop: threading.Event = field(default_factory=threading.Event, repr=False)
    _kept: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def current() -> Context:
        """The context of the step that is running in this thread, or else a fresh one."""
        return _current.get(None) or Context()

    @contextmanager
    def made_current(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @property
    def occasion(self) -> str:
        """Names this piece of work, and is the same on each attempt at it."""
        return "/".join([self.run.id, self.state.name, *map(str, self.element)])

    def of_step(self, state: StepState) -> Context:
        return replace(self, state=state)

    def mask(self, text: str) -> str:
        return masked(text, self.secrets)

    def notice(self, message: str) -> None:
        """Tell the user something, once in a run however often the step starts over."""
        message = self.mask(message)
        if message not in self.run.notices:
            self.run.notices.append(message)
            _log.info(message)
            for middleware in self.middleware:
                middleware.on_notice(self.run, message)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keep what `make` returns for the rest of the run, across this step's attempts."""
        slot = (self.occasion, key)
        if slot not in self._kept:
            self._kept[slot] = make()
        kept: T = self._kept[slot]
        return kept

    def cancel(self) -> None:
        """Stop the run before its next step or batch."""
        self._stop.set()

    def checkpoint(self) -> None:
        """Raise `Cancelled` if the run has been told to stop."""
        if self._stop.is_set():
            raise Cancelled

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Hold back Ctrl-C and SIGTERM, so that a commit is never reported as undone.

        A signal that arrives meanwhile stops the run before its next step.
        """
        on_main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if on_main else []
        handlers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}
        for number in handlers:
            signal.signal(number, lambda *_: self.cancel())
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
