"""Faults on stdout, which cannot take rows back, and on the connection to a source."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.faults.machines import disk
from tests.faults.sinks import PASSWORD, SINKS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faults are made by Linux")

IS_TORTURE = bool(os.environ.get("TORTURE_FAULTS"))
FORMATS = ["csv", "jsonl", "json", "xlsx", "parquet", "csv.gz"] if IS_TORTURE else ["csv"]
SOURCES = ["postgres", "mysql", "sqlalchemy"] if IS_TORTURE else ["postgres"]
WRITING = "headrace.connectors.files.stores.disk:_Draft.write", 2


def to_stdout(launcher, rows, format, stdout):
    Path("in.csv").write_text("id\n" + "".join(f"{os.urandom(8).hex()}\n" for _ in range(rows)))
    return launcher.start("copy", "in.csv", "-", "--write", f"format={format}", stdout=stdout)


@pytest.mark.parametrize("rows", [2, 30_000])
@pytest.mark.parametrize("format", FORMATS)
def test_a_full_stdout_is_one_error(launcher, format, rows):
    command = to_stdout(launcher, rows, format, "/dev/full")
    assert command.wait() == 1, command.said
    assert command.said == "error: step 'write' failed: stdout: No space left on device\n"


@pytest.mark.parametrize("format", FORMATS)
def test_sigterm_ends_the_wait_for_a_reader_that_reads_no_more(launcher, format):
    os.mkfifo("pipe")
    command = to_stdout(launcher, 30_000, format, str(Path("pipe").absolute()))
    with Path("pipe").open("rb", buffering=0) as pipe:
        pipe.read(1)
        os.kill(command.pid, signal.SIGTERM)
        assert command.wait() == 130, command.said
    assert "Traceback" not in command.said


@pytest.mark.parametrize("fault", ["cut", "silence"] if IS_TORTURE else ["silence"])
@pytest.mark.parametrize("name", SOURCES)
def test_a_source_that_is_lost_loads_nothing(launcher, machines, stack, name, fault):
    place = SINKS[name][0](stack, machines, stack.enter_context(disk()))
    digits = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(100))
    query = f"SELECT a.n, repeat('x', 200) AS x FROM ({digits}) a, ({digits}) b, ({digits}) c"
    command = launcher.start("copy", place.url, "out.csv", "--query", query, moment=WRITING)
    with command.held():
        getattr(place.proxy, fault)()
    assert command.wait() == 1, command.said
    assert command.said.startswith("error: step 'read' failed: ") and "127.0.0.1" in command.said
    assert PASSWORD not in command.said
    assert not list(Path().glob("*out*"))
