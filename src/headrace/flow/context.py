"""What a step can see of the run that it is part of."""

from __future__ import annotations

import logging
import signal
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from headrace.flow.errors import UsageError
from headrace.flow.middleware import Middleware
from headrace.flow.receipts import Receipts
from headrace.flow.scope import Job, Scope
from headrace.flow.secrets import masked
from headrace.flow.session import Session
from headrace.flow.state import RunState, StepState, lock, now

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from headrace.flow.cluster import Cluster
    from headrace.flow.nodes import Node
    from headrace.flow.rejects import Rejects

T = TypeVar("T")

_log = logging.getLogger("headrace")
current: ContextVar[Context] = ContextVar("headrace_context")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Context:
    """The run, as one step sees it. A function gets it by annotating a parameter with this type.

    >>> import headrace as hr
    >>> def add_tax(price: int, context: hr.Context) -> int:
    ...     context.count("taxed")
    ...     return price + context.inputs["tax"]
    >>> hr.step(add_tax).run(100, inputs={"tax": 19})
    119
    >>> by_hand = hr.Context(inputs={"tax": 7})
    >>> add_tax(100, by_hand), by_hand.state.counters
    (107, {'taxed': 1})
    """

    input: Any = None
    """The value that the run was given."""
    inputs: Mapping[str, Any] = field(default_factory=dict)
    """The run's named inputs. SQL refers to them as `$name`."""
    config: Sequence[object] = ()
    """The objects that functions ask for by type."""
    results: MutableMapping[str, Any] = field(default_factory=dict)
    """What earlier steps returned, by name. Inside `each`, those for this element too."""
    now: datetime = field(default_factory=now)
    """When the run began. This is `now()` in every expression."""
    run: RunState = field(default_factory=lambda: RunState("by hand"))
    state: StepState = field(default_factory=lambda: StepState("by hand"))
    attempt: int = 1
    """Above 1 when this work is being tried again."""
    element: tuple[int, ...] = ()
    """The position in each collection that is being gone through, outermost first."""
    middleware: Sequence[Middleware] = ()
    secrets: dict[str, str] = field(default_factory=dict)
    """Text that must not be shown, and what to show instead."""
    rejects: Rejects | None = None
    """Where bad rows go. With none, the first one fails the run."""
    resume: bool = False
    """Whether every load keeps its finished parts for the next run."""
    cluster: Cluster | None = None
    """Where the loads' parts are done."""

    # The rest is the interpreter's, and is set by the steps around this one.
    scope: Scope = field(default_factory=Scope)
    session: Session = field(default_factory=Session)
    node: Node | None = None
    identity: tuple[object, ...] = ()
    """Like `element`, but by content in a run that is on record."""
    branch: tuple[str, ...] = ()
    """Tells apart the steps that were chosen at run time."""
    chosen: list[None] = field(default_factory=list)
    kept: dict[Hashable, Any] = field(default_factory=dict)
    may_be_retried: bool = False
    own_receipts: Receipts | None = None
    """Those of a slice that has a checkpoint."""
    executor: Executor | None = None
    pace: Callable[[Context], None] | None = None
    background: list[Job] | None = None
    spread: Any = None

    @staticmethod
    def current() -> Context:
        """The context of the step that is running in this thread, or else a fresh one."""
        return current.get(None) or Context()

    @contextmanager
    def made_current(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def but(self, **changes: Any) -> Context:
        """Like `dataclasses.replace`, and fast enough to do for each element."""
        changed = object.__new__(Context)
        object.__setattr__(changed, "__dict__", self.__dict__ | changes)
        return changed

    def of_step(self, state: StepState) -> Context:
        return self.but(state=state, node=self.session.nodes.get(state))

    @property
    def parts(self) -> Sequence[Callable[[Any], Any]]:
        """For a step made of others: a function that runs each of its `parts`."""
        if self.node is None:
            raise UsageError("a step with parts needs a run. Use context.call(step, value)")
        if self.node.may_loop:
            return [partial(self._in_turn, part, count()) for part in self.node.parts]
        return [partial(part.call, self) for part in self.node.parts]

    def _in_turn(self, part: Node, turns: Iterator[int], value: Any) -> Any:
        """Each call is an occasion of its own, or a retry would take the second for the first."""
        return part.call(self.but(branch=(*self.branch, f"turn {next(turns)}")), value)

    def call(self, step: Any, value: Any = None) -> Any:
        """Run a step that is chosen only now, as part of this run."""
        from headrace.flow.interpreter import call_chosen
        from headrace.flow.step import as_step

        return call_chosen(as_step(step), value, self)

    def get(self, kind: type[T]) -> T:
        """The run's configuration of this type."""
        found = [one for one in self.config if isinstance(one, kind)]
        found = [one for one in found if type(one) is kind] or found
        if len(found) != 1:
            name = kind.__name__
            many = f"config holds {len(found)} of {name}, and a function can ask for only one"
            raise UsageError(many if found else f"no {name} was given. Pass config=[{name}(…)]")
        return found[0]

    @property
    def occasion(self) -> str:
        """Names this piece of work, and is the same on each attempt at it."""
        owner = self.receipts.owner or self.run.id
        return "/".join([owner, self.state.name, *map(str, self.identity), *self.branch])

    @property
    def receipts(self) -> Receipts:
        return self.own_receipts or self.session.receipts

    def mask(self, text: str) -> str:
        return masked(text, self.session.environment_secrets | self.secrets)

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger that names the step, masks secrets, and keeps its last lines for the history."""
        return _StepLog(self)

    def notice(self, message: str) -> None:
        """Tell the user something, once in a run however often the step starts over."""
        message = self.mask(message)
        with self.session.lock:
            if message not in self.run.notices:
                self.run.notices.append(message)
                self.state.story.add_line("info", message)
                _log.info(message, extra=self.log.extra)
                for middleware in self.middleware:
                    middleware.on_notice(self.run, message)

    def count(self, name: str, by: float = 1) -> None:
        """Add to one of this step's counters."""
        with lock:
            self.state.counters[name] = self.state.counters.get(name, 0) + by

    def gauge(self, name: str, value: float) -> None:
        """Set one of this step's gauges."""
        self.state.gauges[name] = value

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Time a block. The step keeps the number of its spans of each name, and their sum."""
        start = time.perf_counter()
        with ExitStack() as around:
            for middleware in self.middleware:
                around.enter_context(middleware.around_span(self.run, self.state, name))
            try:
                yield
            finally:
                with lock:
                    span = self.state.spans.setdefault(name, {"count": 0, "seconds": 0})
                    span["count"] += 1
                    span["seconds"] += time.perf_counter() - start

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Keep what `make` returns across this step's attempts."""
        slot = (self.occasion, key)
        if slot not in self.kept:
            self.kept[slot] = make()
        kept: T = self.kept[slot]
        return kept

    def settle_rejects(self, *, replaces: bool = False) -> None:
        """Before a commit: have the bad rows on disk, and fail if there are too many."""
        if self.rejects is not None:
            self.rejects.settle(self, replaces=replaces)

    def cancel(self) -> None:
        """Stop the run before its next step, element or batch."""
        self.scope.root.cancel()

    def checkpoint(self) -> None:
        """Wait while the run is paused, and raise `Cancelled` if this work is to stop."""
        if self.scope.paused:
            self.sleep(0)
        self.scope.raise_if_cancelled()

    def sleep(self, seconds: float) -> None:
        """Wait, and show as paused meanwhile. A cancel or a timeout ends the wait."""
        with self.state.waiting():
            self.scope.wait(seconds)

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """Hold back Ctrl-C and SIGTERM, so that a commit is never reported as undone.

        A signal that arrives meanwhile stops the run before its next step.
        """
        on_main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if on_main else []
        handlers = {n: handler for n in numbers if callable(handler := signal.getsignal(n))}

        def held_back(number: Any, frame: Any) -> None:
            try:
                handlers[number](number, frame)
            except BaseException:
                self.cancel()

        for number in handlers:
            signal.signal(number, held_back)
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def __repr__(self) -> str:
        return f"<Context of step {self.state.name!r} in run {self.run.id}>"

    def __reduce__(self) -> NoReturn:
        raise UsageError("a Context cannot go to another process. Ask for configuration instead")


class _StepLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, context: Context) -> None:
        names = {"run": context.run.id, "workflow": context.run.workflow}
        super().__init__(_log.getChild("steps"), {**names, "step": context.state.name})
        self._context = context

    def log(self, level: int, msg: object, *args: object, **options: Any) -> None:
        if level >= logging.INFO or self.isEnabledFor(level):
            text = self._context.mask(str(msg) % args if args else str(msg))
            self._context.state.story.add_line(logging.getLevelName(level).lower(), text)
            options["extra"] = {**(self.extra or {}), **options.get("extra", {})}
            self.logger.log(level, "%s: %s", self._context.state.name, text, **options)
