"""What runs on a cluster's worker: it opens the plan as far as one phase, and does one part."""

from __future__ import annotations

import asyncio
import logging
import os
import pickle
import sys
from collections.abc import Hashable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from importlib import import_module
from threading import Lock
from typing import Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary, finalize

import cloudpickle
from tblib import pickling_support

from headrace.connectors.databases.reader import OvertakenError
from headrace.connectors.rejects_format import Format
from headrace.connectors.staging import user_code
from headrace.connectors.staging.area import Area, Record
from headrace.connectors.staging.packing import as_variable
from headrace.connectors.staging.parts import ROWS, InParts, PartWork, Sizes, drained
from headrace.connectors.staging.rejects import PartRejects
from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, StepError, explain
from headrace.flow.nodes import Node
from headrace.flow.scope import Scope
from headrace.flow.state import StepState
from headrace.flow.version import VERSION
from headrace.table.plan import Table

PROCESS = os.urandom(8).hex()
VERSIONS = "Headrace {} on Python {}.{}".format(VERSION, *sys.version_info)
_ATTEMPTS = 3

_installing = Lock()
_jobs: WeakValueDictionary[str, Job] = WeakValueDictionary()
logging.getLogger("headrace").addHandler(logging.NullHandler())  # the run's process tells


class Order(NamedTuple):
    table: Table
    final: bool
    area: Area
    sizes: Sizes
    answers: dict[str, Any]
    phase: str
    basis: str
    work: PartWork | None
    """That of the last phase. The plan itself has that of the others."""
    context: Mapping[str, Any]
    nodes: dict[StepState, Node]
    rejects: Format | None


class Code(NamedTuple):
    sources: Mapping[str, user_code.Source]
    variables: Mapping[tuple[str, str], bytes]
    """By module and name, since a script may have set one after the import."""


class Failure(NamedTuple):
    """It comes back as a result, since Dask would log an error with its secrets unmasked."""

    error: bytes
    tally: dict[str, Any] | None


class Job:
    """One phase of one load. Dask keeps it on a worker for as long as the load needs it."""

    def __init__(
        self,
        name: str,
        step: str,
        sender: tuple[str, str],
        code: Code,
        order: bytes,
    ) -> None:
        self.name, self.sender, self.code, self.order = name, sender, code, order
        self.is_installed = sender[0] == PROCESS  # then the workers are threads
        self.step = step
        self.scope, self.running = Scope(), set[object]()
        self.readers: dict[Hashable, list[Any]] = {}
        self._area: Area | None = None

    def area(self, sent: Area) -> Area:
        """One for all its parts here, so that they share their connections."""
        if self._area is None:
            self._area = sent
            finalize(self, sent.close)
        return self._area

    def __reduce__(self) -> tuple[Any, ...]:
        return Job, (self.name, self.step, self.sender, self.code, self.order)

    def __repr__(self) -> str:
        return f"<Job {self.name}>"


def do_part(job: Job, number: int) -> Record | Failure:
    _jobs[job.name] = job
    job.running.add(own := object())
    try:
        for _ in range(_ATTEMPTS):
            outcome, tally = _attempt(job, number)
            # Two workers that widen a column at once are in each other's way.
            cause = outcome.__cause__ if isinstance(outcome, StepError) else outcome
            if not isinstance(cause, OvertakenError):
                break
        return outcome if isinstance(outcome, Record) else Failure(_pickled(outcome), tally)
    finally:
        job.running.discard(own)


async def steer(name: str, *, stops: bool, pauses: bool = False) -> None:
    """After a stop, it returns once the parts under way have ended."""
    if job := _jobs.get(name):
        job.scope.set_paused(pauses)
        if stops:
            job.scope.cancel()
        while stops and job.running:
            await asyncio.sleep(0.02)


class _Done(BaseException):
    """Leaves a plan that is still being opened."""


@dataclass(eq=False, kw_only=True)
class _Worker(InParts):
    order: Order
    number: int
    has_begun: bool = False

    def depends_on(self, fact: object) -> None:
        """The order says."""

    def go_through(self, phase: str, work: PartWork) -> NoReturn:
        self.basis = self.order.basis
        if phase != self.order.phase:
            raise HeadraceError(f"it has no answer to {self._asked!r}, which the run has")
        self.stamp(part := self.parts[self.number])
        self.has_begun = True
        raise _Done(drained(self.doing(phase, part, work)))


def _attempt(job: Job, number: int) -> tuple[Record | BaseException, dict[str, Any] | None]:
    worker = None
    try:
        order = _unpacked(job)
        context = Context(**order.context, scope=Scope(job.scope))
        context.session.nodes = order.nodes
        worker = _Worker(
            job.area(order.area),
            order.sizes,
            context,
            order.answers,
            job.readers,
            order=order,
            number=number,
        )
        rejects = order.rejects and PartRejects(order.rejects, worker.note, None)
        worker.context = context.but(spread=worker, rejects=rejects)
        with context.session.resources, closing(order.area), ExitStack() as stack:
            worker.opened(order.table, stack, order.final)
            assert order.work
            worker.go_through(ROWS, order.work)
    except _Done as done:
        return done.args[0], None
    except BaseException as error:
        if worker and worker.has_begun:
            return error, worker.tally.since()
        if not isinstance(error, Exception):
            return error, None
        reason = error.reason if isinstance(error, StepError) else explain(error)
        return StepError(
            job.step, f"a worker on {os.uname().nodename} cannot begin: {reason}"
        ), None


def _unpacked(job: Job) -> Order:
    if (versions := job.sender[1]) != VERSIONS:
        raise HeadraceError(f"it has {VERSIONS}, and the run has {versions}")
    with _installing:
        if not job.is_installed:
            user_code.install(job.code.sources)
            for (module, name), pickled in job.code.variables.items():
                own = vars(import_module(module))
                # One that is equal stays, since others may hold that very object.
                if name not in own or as_variable(own[name]) != pickled:
                    own[name] = pickle.loads(pickled)
            job.is_installed = True
    order: Order = pickle.loads(job.order)
    return order


def _pickled(error: BaseException) -> bytes:
    """With its cause and their tracebacks, if those can be pickled."""
    with suppress(Exception):
        pickling_support.install(error)
        pickle.loads(whole := cloudpickle.dumps(error))
        return bytes(whole)
    plain = StepError(error.step, error.reason) if isinstance(error, StepError) else None
    return pickle.dumps(plain or HeadraceError(explain(error)))
