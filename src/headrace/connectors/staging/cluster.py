"""A Dask cluster. It is given one task for each part, and schedules them by itself."""

from __future__ import annotations

import logging
import os
import pickle
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from threading import Event
from typing import TYPE_CHECKING, Any

from headrace.flow.context import Context
from headrace.flow.errors import HeadraceError, UsageError, excerpt, explain
from headrace.flow.extras import needing

if TYPE_CHECKING:
    from headrace.connectors.staging.area import Record
    from headrace.connectors.staging.coordinator import Coordinator
    from headrace.connectors.staging.parts import PartWork
    from headrace.connectors.staging.user_code import Source
    from headrace.table.plan import Table

_LOCAL = re.compile(r"local(?::([1-9]\d{0,2}))?")
_ADDRESS = re.compile(r"(?:\w+://|(?!local:))[^\s/@]+:\d+")
_POLL_SECONDS = 0.1
_FETCH_SECONDS = 60
SILENT_SECONDS = 30.0
_ANSWER_SECONDS = 10
WITHOUT_WORKERS_SECONDS = 300.0


class DaskCluster:
    def __init__(self, given: Any) -> None:
        is_named = isinstance(given, str) and (_LOCAL.fullmatch(given) or _ADDRESS.fullmatch(given))
        if not is_named and not hasattr(given, "scheduler_info"):
            raise UsageError(
                "cluster is local, local:4, an address such as tcp://scheduler:8786, or a Dask "
                f"client, not {excerpt(given)}"
            )
        if getattr(given, "asynchronous", False):
            raise UsageError("cluster needs a Dask client that is not asynchronous")
        self._given = given

    def reach(self, context: Context) -> None:
        with needing("dask", "a cluster"):
            import distributed  # noqa: F401
        if not _LOCAL.fullmatch(str(self._given)):
            self._client(context)

    def _client(self, context: Context) -> Any:
        session = context.session
        return session.once(self, lambda: session.resources.enter_context(self._connected()))

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        from distributed import Client

        if isinstance(self._given, Client):
            yield self._given
            return
        for name in ("distributed", "distributed.client"):  # we tell what matters
            logging.getLogger(name).setLevel(logging.CRITICAL)
        with _local(self._given) as place:
            try:
                client = Client(place, timeout=_ANSWER_SECONDS, set_as_default=False)
            except TypeError:
                raise UsageError(
                    f"{place} needs keys. Name them in Dask's settings, under distributed.comm.tls"
                ) from None
            except (OSError, ValueError, RuntimeError) as error:
                raise HeadraceError(f"cannot reach the cluster at {place}: {error}") from None
            with client:
                yield client

    def submit(
        self,
        table: Table,
        final: bool,
        sources: Mapping[str, Source],
        coordinator: Coordinator,
        phase: str,
        work: PartWork | None,
        numbers: Sequence[int],
    ) -> Tasks:
        from headrace.connectors.staging.orders import code_for, order_for
        from headrace.connectors.staging.worker import PROCESS, VERSIONS, Job, do_part

        order = order_for(table, final, coordinator, phase, work)
        client, name = self._client(coordinator.context), os.urandom(6).hex()
        made = name, coordinator.context.state.name, (PROCESS, VERSIONS), code_for(sources), order
        job = client.submit(Job, *made, key=f"headrace-{name}")
        futures = {
            number: client.submit(
                do_part, job, number, key=(f"part-{name}", number), priority=-number
            )
            for number in numbers
        }
        return Tasks(client, name, futures, coordinator)


@contextmanager
def _local(given: Any) -> Iterator[Any]:
    from distributed import LocalCluster

    if not (local := _LOCAL.fullmatch(str(given))):
        yield given
        return
    with LocalCluster(
        n_workers=int(local[1]) if local[1] else None,
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,  # or any user of this machine could have it run their code
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        memory_limit=0,
        # Ctrl-C reaches them too, and it is for the run to stop them.
        preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
        silence_logs=logging.CRITICAL,
    ) as cluster:
        yield cluster


class Tasks:
    """Those of one phase."""

    def __init__(
        self, client: Any, name: str, futures: dict[int, Any], coordinator: Coordinator
    ) -> None:
        self._client, self._name, self._futures = client, name, futures
        self._coordinator, self._context = coordinator, coordinator.context
        self._looked_at = self._had_workers_at = time.monotonic()
        self._heard: dict[str, tuple[float, float]] = {}
        """For each worker: its last sign by the scheduler's clock, and by ours."""

    def result(self, number: int) -> Record:
        from headrace.connectors.staging import tallies
        from headrace.connectors.staging.worker import Failure

        outcome = self._awaited(number)
        if not isinstance(outcome, Failure):
            del self._futures[number]  # or a lost worker would have it done again
            record: Record = outcome
            return record
        if outcome.tally:
            for tell in (tallies.add, tallies.log):
                tell(outcome.tally, self._coordinator.states, self._context)
        raise pickle.loads(outcome.error)

    def _awaited(self, number: int) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        future, done = self._futures[number], Event()
        while True:
            done.clear()
            future.add_done_callback(lambda _: done.set())
            # Not by asking for the result with a short timeout, which would drop a slow answer.
            while not (future.done() or done.wait(_POLL_SECONDS)):
                self._follow_run()
                self._watch_workers()
            try:
                return future.result(_FETCH_SECONDS)
            except TimeoutError:  # its worker was lost meanwhile
                self._follow_run()
            except KilledWorker as error:
                raise HeadraceError(
                    f"{error.allowed_failures + 1} workers died on part {number + 1}. "
                    "Does a function crash, or take too much memory?"
                ) from None
            except (CancelledError, Exception) as error:
                raise HeadraceError(f"the cluster has failed: {explain(error)}") from error

    def _watch_workers(self) -> None:
        if (now := time.monotonic()) < self._looked_at + min(1, WITHOUT_WORKERS_SECONDS):
            return
        self._looked_at, workers = now, {}
        with suppress(Exception):
            ask = self._client.scheduler.identity
            workers = self._client.sync(ask, n_workers=-1, callback_timeout=_ANSWER_SECONDS)[
                "workers"
            ]
        self._had_workers_at = now if workers else self._had_workers_at
        if now - self._had_workers_at > WITHOUT_WORKERS_SECONDS:
            raise HeadraceError(f"the cluster has had no worker for {WITHOUT_WORKERS_SECONDS:g} s")
        if now - self._had_workers_at > _ANSWER_SECONDS:
            self._context.notice("waiting for the cluster to have a worker")
        for address, worker in workers.items():
            seen, since = self._heard.get(address, (None, now))
            self._heard[address] = (
                worker["last_seen"],
                since if seen == worker["last_seen"] else now,
            )
            if now - self._heard[address][1] > SILENT_SECONDS:
                self._context.notice(
                    f"the worker {address} is silent. Its parts wait until Dask gives it up"
                )

    def _follow_run(self) -> None:
        if is_paused := self._context.scope.paused:
            self._steer(stops=False, pauses=True)
        self._context.checkpoint()
        if is_paused:
            self._steer(stops=False)

    def _steer(self, **orders: bool) -> None:
        from headrace.connectors.staging.worker import steer

        with suppress(Exception):  # a worker that does not answer cannot commit for a later run
            self._client.run(
                steer, self._name, **orders, on_error="ignore", callback_timeout=_ANSWER_SECONDS
            )

    def close(self) -> None:
        if self._futures:
            with suppress(Exception):
                self._client.cancel([*self._futures.values()])
            self._steer(stops=True)
        self._futures.clear()
