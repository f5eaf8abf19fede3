"""What all the steps of one run share while it goes on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from headrace.flow.errors import StepError
from headrace.flow.receipts import Receipts
from headrace.flow.secrets import secrets_in_environment
from headrace.flow.state import Status, StepState
from headrace.flow.story import shortened, users_frames

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from headrace.flow.belts import Belt
    from headrace.flow.context import Context
    from headrace.flow.nodes import Node

T = TypeVar("T")


class Session:
    def __init__(self) -> None:
        self.is_open = False
        self.nodes: dict[StepState, Node] = {}
        self.keeps_results = False
        """Results can be large, so they are kept only if some step could ask for them."""
        self.streamed: set[Node] = set()
        """The steps that hand on each result at once, since the caller takes them one by one."""
        self.streams: WeakKeyDictionary[Any, StepState] = WeakKeyDictionary()
        """Each generator that is under way, and the step that ends with it."""
        self.beneath: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
        """For each async generator of ours, the plain one that it draws on."""
        self.belts: WeakKeyDictionary[Any, Belt] = WeakKeyDictionary()
        self.loop: AbstractEventLoop | None = None
        self.receipts = Receipts()
        self.resources = ExitStack()
        self.lock = threading.RLock()
        self._made: dict[Hashable, Any] = {}
        self._watched: dict[StepState, ExitStack] = {}

    @cached_property
    def environment_secrets(self) -> dict[str, str]:
        return secrets_in_environment()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        with self.lock:
            if key not in self._made:
                self._made[key] = make()
            made: T = self._made[key]
            return made

    def begin_step(self, context: Context) -> None:
        state = context.state
        with self.lock:
            if state.repeated and state.is_active:
                return
            state.start()
            if self.is_open and state not in self._watched:
                around = self._watched[state] = ExitStack()
                for middleware in context.middleware:
                    around.enter_context(middleware.around_step(context.run, state))

    def report_finished(self) -> None:
        with self.lock:
            for state in [state for state in self._watched if not state.is_active]:
                self._watched.pop(state).close()

    def record_failure(self, error: StepError, context: Context) -> None:
        failures = {one.step: one for one in reversed(error.errors)}
        for state in context.run.steps:
            if (failure := failures.get(state.name)) and state.started_at:
                frames = users_frames(failure.__cause__)
                state.story.traceback = frames and context.mask(frames)
                state.story.row = failure.row and shortened(context.mask(failure.row))
                state.finish(Status.FAILED, context.mask(failure.reason))
