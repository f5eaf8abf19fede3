import importlib
import sys
from pathlib import Path

import pytest

from headrace.connectors.staging import loading
from headrace.connectors.staging.parts import Sizes

WORK = '''
import os, pathlib, signal, time
from dataclasses import dataclass
import headrace as hr

HERE = pathlib.Path(__file__).parent
FACTOR = 2

def _seen(id):
    with (HERE / "calls").open("a") as file:
        file.write(f"{os.getpid()} {id}\\n")
    if (HERE / f"fail-{id}").exists():
        raise ValueError(f"no {id}")
    if (HERE / f"kill-{id}").exists():
        (HERE / f"kill-{id}").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    while (HERE / f"wait-{id}").exists():
        time.sleep(0.02)

def twice(id: int) -> int:
    _seen(id)
    return FACTOR * id

def untyped(row):
    """Only the last rows tell that `late` is no integer, and that there is a `last`."""
    _seen(row["id"])
    last = {"last": "x"} if row["id"] == 399 else {}
    return {**row, "late": row["id"] if row["id"] < 390 else 0.5, **last}

@dataclass
class Row:
    id: int
    note: str | None

@hr.step
def watched(row: Row, context: hr.Context) -> Row:
    _seen(row.id)
    context.count("seen")
    with context.span("looking"):
        if row.id == 300:
            context.log.warning("100% of row 300")
            context.notice("met row 300")
    return row
'''


class Work:
    """A user's module, which notes each call."""

    def __init__(self):
        self.write(WORK)

    def write(self, text):
        Path("work.py").write_text(text)
        sys.modules.pop("work", None)
        importlib.invalidate_caches()
        self.module = importlib.import_module("work")

    def __getattr__(self, name):
        return getattr(self.module, name)

    def calls(self, forget=True):
        """Each process and id since the last look."""
        log = Path("calls")
        lines = log.read_text().splitlines() if log.exists() else []
        if forget:
            log.unlink(missing_ok=True)
        return [tuple(map(int, line.split())) for line in lines]

    def ids(self):
        return sorted(id for _, id in self.calls())


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield Work()
    sys.modules.pop("work", None)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    for name in ("_PLAIN", "_UNASKED", "_WITH_FUNCTIONS"):
        monkeypatch.setattr(loading, name, Sizes(parts=4, least=256, most=1 << 20))
