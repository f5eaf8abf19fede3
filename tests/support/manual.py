"""What the manual's pages take for granted: servers, files and variables.

The fixture `for_PAGE` sets that up, and returns the addresses that stand in for those on the page.
"""

import json
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.runs import eventually, runs, started
from tests.support.servers import free_port
from tests.support.web import Answer, web

ORDERS = [{"id": n, "status": "paid", "updated_at": f"2026-01-0{n}T10:00:00Z"} for n in (1, 2)]
ORDERS_CSV = "id,status\n1,paid\n2,open\n"


def _write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture
def _web(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with web() as server:
        yield server


@pytest.fixture
def for_connectors(monkeypatch):
    yield {}
    monkeypatch.syspath_prepend(Path.cwd())
    assert entry_points(group="headrace.connectors")["shelf"].value == "shelving:Shelf"


@pytest.fixture
def for_console(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("HEADRACE_TOKEN", "a-token-for-the-manual")
    with started("serve", "examples/orders", "--port", port := free_port()) as server:
        eventually(lambda: "the console is at" in server.said())
        yield {"127.0.0.1:8470": f"127.0.0.1:{port}"}
        assert [run.workflow for run in runs()] == ["orders"]


@pytest.fixture
def for_databases(postgres, tmp_path):
    from tests.support import mariadb

    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=db -keyout key.pem -out ca.pem"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    _write("orders.csv", ORDERS_CSV)
    with mariadb.mariadb(ssl_cert=tmp_path / "ca.pem", ssl_key=tmp_path / "key.pem") as url:
        mariadb.sql(url, "CREATE DATABASE shop; CREATE TABLE shop.t AS SELECT 1 id")
        yield {"ann@db": urlsplit(url).netloc, "postgresql:///warehouse": postgres.location}
    assert postgres.rows() == [{"id": 1}]


@pytest.fixture
def for_http(_web, postgres, monkeypatch):
    import pyarrow as pa
    import pyarrow.parquet as pq

    def answer(asked):
        if asked.path.endswith(".parquet"):
            return Answer(Path("served").read_bytes(), type=None)
        if asked.path.endswith("/users"):
            return {"users": ORDERS, "next_cursor": None}
        return {} if asked.method == "POST" else ORDERS[asked.number("offset") :]

    _web.serve(answer)
    pq.write_table(pa.Table.from_pylist(ORDERS), "served")
    _write("users.csv", "id\n7\n")
    monkeypatch.setenv("API_TOKEN", "a-token-for-the-manual")
    monkeypatch.setenv("DATABASE_URL", postgres.location)
    return dict.fromkeys(["https://api.example.com", "https://example.com"], _web.url)


@pytest.fixture
def for_monitoring(_web, monkeypatch):
    _web.serve({})
    for name in ("TEAM_MAIL", "CHAT"):
        monkeypatch.setenv(name, f"json://{urlsplit(_web.url).netloc}/{name}")
    yield {}
    assert [asked.path for asked in _web.asked] == ["/CHAT"]


@pytest.fixture
def for_python():
    _write(
        "shop/steps.py", "def region(zip: str):\n  return zip[0]\ndef geocode(row):\n  return row\n"
    )
    return {"write: located.csv": "write: located-again.csv"}


@pytest.fixture
def for_singer(monkeypatch):
    """Both of its taps are played by ours."""
    properties = {name: {"type": "string"} for name in ORDERS[0]} | {"id": {"type": "integer"}}
    stream = {"stream": "orders", "schema": {"properties": properties}}
    lines = [{"type": "SCHEMA", "key_properties": ["id"], **stream}]
    lines += [{"type": "RECORD", "stream": "orders", "record": one} for one in ORDERS]
    streams = [{"tap_stream_id": "public-orders", **stream}]
    _write("script.json", json.dumps({"streams": streams, "lines": [*map(json.dumps, lines)]}))
    _write("config.json", "{}")
    program = f"#!/bin/sh\n'{sys.executable}' -IS '{Path(__file__).with_name('tap.py')}' \"$@\"\n"
    for tap in ("taps/bin/tap-jsonl", "taps/bin/tap-postgres"):
        _write(tap, program)
        Path(tap).chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("taps/bin").absolute()), prepend=":")
    monkeypatch.setenv("SHOP_PASSWORD", "a-password-for-the-manual")
    return {"python -m venv taps && taps/bin/pip install tap-jsonl": ""}


@pytest.fixture
def for_stores(bucket, s3_server, sftp_folder, monkeypatch):
    import gzip

    import xlsxwriter

    from tests.support.buckets import KEY, SECRET

    _write("orders.csv", ORDERS_CSV)
    s3_server.fs.pipe(f"{bucket}/exports/orders.csv.gz", gzip.compress(ORDERS_CSV.encode()))
    s3_server.fs.pipe(f"{bucket}/exports/2024/01.csv", ORDERS_CSV.encode())
    with xlsxwriter.Workbook(Path(urlsplit(sftp_folder).path, "prices.xlsx")) as book:
        book.add_worksheet().write_column(0, 0, ["price", 5])
    monkeypatch.setenv("LAKE_KEY", KEY)
    monkeypatch.setenv("LAKE_SECRET", SECRET)
    return {
        "s3://": f"{bucket}/",
        "https://minio.example.com": s3_server.endpoint,
        "sftp://ann@files.example.com/~/out": sftp_folder,
    }


@pytest.fixture
def for_sync(make_target, monkeypatch):
    shop, warehouse = make_target("postgres").table("orders"), make_target("postgres")
    shop.load("id,email,updated_at\n1,A@example.com,2026-01-01 10:00:00\n", key="id")
    monkeypatch.setenv("SHOP", shop.location)
    monkeypatch.setenv("WAREHOUSE", warehouse.location)
    yield {}
    assert warehouse.sql("SELECT email FROM orders") == [("a@example.com",)]


@pytest.fixture
def for_workflows(postgres, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", postgres.location)
    _write("prepare.sql", "CREATE TABLE totals (day date)")
    _write("inbox/orders.csv", ORDERS_CSV)
    _write("totals.yaml", "{inputs: {day: {type: date}}, steps: [sql: SELECT $day]}")
    return {}
