import socket

import pytest

import headrace as hr
from headrace.connectors import silence
from headrace.connectors.files.stores import store_of
from headrace.connectors.location import Location


def test_an_upload_that_no_one_reads_is_given_up(monkeypatch):
    monkeypatch.setattr(silence, "SECONDS", 0.3)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as stuck:
        endpoint = f"http://127.0.0.1:{stuck.getsockname()[1]}"
        options = {"endpoint_url": endpoint, "key": "a", "secret": "b"}
        store, path = store_of(Location.of("s3://b/a.csv"), options)
        with pytest.raises(hr.HeadraceError, match="a.csv: an upload has stalled"):
            store.put(path, b"x")
