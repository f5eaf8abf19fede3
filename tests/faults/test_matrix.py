"""Each fault on each sink. It ends in time with a clear error or the whole load, leaves nothing
behind and shows no secret, and a retry then gives each row once.

With TORTURE_FAULTS set, all of the matrix runs.
"""

import json
import os
import random
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.faults.machines import disk
from tests.faults.sinks import SECRETS, SINKS, Documents, Replica, workflow_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are made by Linux")

OLD, NEW = range(10), range(10, 200)
LEFTOVER = re.compile(r"\.headrace$|draft|staging|^\.[0-9a-f]{16}$|-journal$")
THE_TARGET = r"env\.TARGET|shop|/out|127\.0\.0\.1"


def rows_of(ids):
    """Of a text that does not compress."""
    return [(n, random.Random(n).randbytes(1500).hex()) for n in ids]


class Trial:
    """A sink that holds the old rows, and a workflow that is to add the new ones."""

    def __init__(self, name, launcher, machines, stack):
        self._launcher = launcher
        self.own, self.temporary, self.history, self.rejects = (
            stack.enter_context(disk()) for _ in range(4)
        )
        make_place, make_sink = SINKS[name]
        self.place = make_place(stack, machines, self.own)
        self.sink, self.proxy = make_sink(self.place), self.place.proxy
        os.environ.update(TARGET=self.sink.url, TMPDIR=str(self.temporary.path))
        os.environ["HEADRACE_STORE"] = str(self.history.path / "runs.sqlite")
        Path("job.yaml").write_text(workflow_of(self.sink))
        stack.callback(self.mend)

    def begin(self):
        self.sink.give(rows_of(OLD))
        self.succeeds("run", "job.yaml")
        self.sink.give(rows_of(NEW))

    def start(self, *arguments, **how):
        self.command = self._launcher.start("run", "job.yaml", *arguments, **how)
        return self.command

    def midway(self, *arguments):
        return self.start(*arguments, moment=self.sink.midway).held()

    def signal(self, number):
        os.kill(self.command.pid, number)

    def succeeds(self, *arguments):
        command = self._launcher.start(*arguments)
        assert command.wait() == 0, command.said
        return command.output.read_text()

    def fails(self, pattern):
        assert self.command.wait() == 1, self.command.said
        self.may_fail(pattern)

    def may_fail(self, pattern):
        if self.command.wait():
            assert re.search(f"(?i)(error|failed): .*({pattern})", self.command.said), (
                self.command.said
            )

    def mend(self):
        for full in filter(None, [self.place.disk, self.temporary, self.history, self.rejects]):
            full.empty()
        if self.proxy:
            self.proxy.mend()

    def leftovers(self):
        names = [path.name for path in self.rejects.path.iterdir()] + self.place.names()
        return [*filter(LEFTOVER.search, names), *self.temporary.path.iterdir()]


def needs(condition, reason):
    if not condition:
        pytest.skip(f"does not apply: {reason}")


def full_disk(trial):
    needs(trial.place.disk, "it has no disk of ours")
    trial.place.disk.require_own()
    trial.begin()
    with trial.midway():
        trial.place.disk.fill()
    trial.fails(THE_TARGET)
    trial.mend()
    if trial.place.machine:  # a server may stop, or stay read-only
        trial.place.machine.restart()
    return "may leave a draft" * bool(trial.place.machine)


def file_size_limit(trial):
    needs(not trial.proxy and not isinstance(trial.sink, Documents), "no large file is written")
    trial.begin()
    trial.start(most_bytes=200_000)
    trial.fails("File too large|disk I/O error")


def full_temporary_folder(trial):
    trial.temporary.require_own()
    trial.begin()
    trial.temporary.fill(but=8192)
    trial.start()
    trial.may_fail(re.escape(str(trial.temporary.path)))


def full_rejects_folder(trial):
    needs(not isinstance(trial.sink, Replica), "a sync has no rejects")
    trial.rejects.require_own()
    trial.begin()
    with Path("in.csv").open("a") as file:
        file.write("too,many,values,here\n")
    trial.rejects.fill()
    trial.start("--rejects", trial.rejects.path / "bad.csv")
    trial.fails(re.escape(str(trial.rejects.path)))


def full_run_store(trial):
    trial.history.require_own()
    trial.begin()
    with trial.midway():
        trial.history.fill()
    trial.may_fail("run store")


def restart(trial):
    needs(trial.place.machine, "it has no server of ours")
    trial.begin()
    with trial.midway():
        trial.place.machine.restart()
    trial.may_fail(THE_TARGET)
    return "may leave a draft"


def cut(trial):
    needs(trial.proxy, "it has no connection")
    trial.begin()
    with trial.midway():
        trial.proxy.cut()
    trial.may_fail(THE_TARGET)


def lost_answer(trial):
    needs(trial.place.last_words, "its commit cannot be seen")
    trial.begin()
    with trial.midway():
        trial.proxy.cut_after(trial.place.last_words)
    trial.may_fail(
        "either wholly there or not at all" + f"|{THE_TARGET}" * (not trial.sink.is_atomic)
    )
    return "may have committed"


def silence(trial):
    needs(trial.proxy, "it has no connection")
    trial.begin()
    with trial.midway():
        trial.proxy.silence()
    trial.fails(THE_TARGET)
    return "may leave a draft"


def sigterm_at_a_stuck_server(trial):
    needs(trial.proxy, "it has no connection")
    trial.begin()
    with trial.midway():
        trial.proxy.freeze()
    trial.proxy.wait_until_asked()
    trial.signal(signal.SIGTERM)
    assert trial.command.wait() in (1, 130), trial.command.said
    return "may leave a draft"


def missing_privilege(trial):
    trial.begin()
    trial.place.allow(False)
    try:
        trial.start()
        trial.fails("denied|permi|forbidden|read-?only")
    finally:
        trial.place.allow(True)


def held_lock(trial):
    needs(trial.sink.locked, "it has no lock")
    trial.begin()
    with trial.sink.locked():
        trial.start()
        trial.fails("lock_timeout")


def sigterm(trial):
    trial.begin()
    with trial.midway():
        trial.signal(signal.SIGTERM)
    assert trial.command.wait() == 130, trial.command.said


def sigkill(trial, moment=None):
    trial.begin()
    with trial.start(moment=moment or trial.sink.midway).held():
        trial.signal(signal.SIGKILL)
        trial.command.wait()
    return "may leave a draft"


def sigkill_at_the_commit(trial):
    needs(trial.sink.commit, "it has no one commit")
    return sigkill(trial, trial.sink.commit)


def changing_file(trial):
    needs(not isinstance(trial.sink, Replica), "its source is a database")
    trial.begin()
    reading = "headrace.connectors.files.source:OnDisk.read_into", 2, "in.csv"
    with trial.start(moment=reading).held():
        trial.sink.give(rows_of(reversed(NEW)))
    trial.fails("in.csv changed while it was read")


FAULTS = [
    *(full_disk, file_size_limit, full_temporary_folder, full_rejects_folder, full_run_store),
    *(restart, cut, lost_answer, silence, sigterm_at_a_stuck_server, missing_privilege),
    *(held_lock, sigterm, sigkill, sigkill_at_the_commit, changing_file),
]
QUICK = [
    (full_disk, "csv"),
    (full_temporary_folder, "xlsx"),
    (silence, "postgres"),
    (lost_answer, "postgres"),
    (sigkill, "sync_folder"),
    (missing_privilege, "sqlite"),
]
MATRIX = [(fault, name) for name in SINKS for fault in FAULTS]


@pytest.mark.parametrize(("fault", "name"), MATRIX if os.environ.get("TORTURE_FAULTS") else QUICK)
def test_fault(fault, name, launcher, machines, stack):
    trial = Trial(name, launcher, machines, stack)
    leeway = fault(trial)
    code, said = trial.command.wait(), trial.command.said
    trial.mend()
    assert "Traceback" not in said, said
    assert not re.search(r"failed: \w+(Error|Exception)\b", said), said
    found, whole = trial.sink.ids(), [*OLD, *NEW]
    if code == 0:
        assert found == whole
    elif trial.sink.is_atomic:
        assert found == [*OLD] or (leeway == "may have committed" and found == whole)
    else:
        assert found == sorted({*OLD, *found})
    assert leeway or not trial.leftovers()

    if code:
        run = json.loads(trial.succeeds("runs", "list", "--json"))[0]
        trial.succeeds("runs", "retry", run["id"])
    assert trial.sink.ids() == whole
    assert not trial.leftovers()
    kept = said.encode() + b"".join(path.read_bytes() for path in trial.history.path.iterdir())
    assert not [secret for secret in SECRETS if secret.encode() in kept]
