import pytest

from tests.support.web import Answer, web


@pytest.fixture(scope="session")
def _servers():
    with web() as home, web() as other:
        yield home, other


@pytest.fixture(autouse=True)
def api(_servers, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for server in _servers:
        server.serve(Answer(status=404))
    return _servers[0]


@pytest.fixture
def foreign(_servers):
    """Another origin on the same host."""
    return _servers[1]


@pytest.fixture
def sqlite(make_target):
    return make_target("sqlite")
