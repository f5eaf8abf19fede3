import sys

import pytest

from headrace.runs.store import open_store


@pytest.fixture(autouse=True)
def _path_is_restored(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, _in_a_scratch_folder, make_target, monkeypatch):
    """The run store of each kind, which commands and messages use too."""
    if request.param == "postgres":
        monkeypatch.setenv("HEADRACE_STORE", make_target("postgres").location)
    with open_store() as opened:
        yield opened
