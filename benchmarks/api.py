"""The race of a paged API on loopback, to Postgres."""

import os
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path

import psycopg

from benchmarks.copying import HEADRACE, sql
from benchmarks.racing import Runner, race
from benchmarks.workloads import workloads
from tests.support.web import Answer, web

PEERS = Path(__file__).with_name("api_peers.py")
PAGE_ROWS = 100


def races(server, folder: Path, peers_python, rows: int, rounds: int) -> list[bool]:
    """A million `rows` make 1,000 pages. Ten times as many show that memory stays flat."""
    os.environ["no_proxy"] = "127.0.0.1"
    target = f"{server.replace('@', ':unused@')}/target"  # dlt insists on a password
    pages = max(rows // 1000, 1)
    return [
        _race(f"{server}/source", target, folder, pages, rounds, peers_python),
        _race(f"{server}/source", target, folder, 10 * pages, 1, None),
    ]


def _race(source, target, folder, pages, rounds, peers_python):
    workload = workloads(pages * PAGE_ROWS)[0]
    sql(source, workload.create())
    expected = sql(source, workload.checksum(workload.name, True))

    def is_right(table):
        return sql(target, workload.checksum(table, True)) == expected

    reset = partial(sql, target, "DROP TABLE IF EXISTS copy; DROP SCHEMA IF EXISTS dlt CASCADE")
    with _serving(source, workload.name, folder / "pages") as (url, size):
        ours = [HEADRACE, "copy", url, target, "--table", "copy"]
        runners = [Runner("headrace copy", ours, partial(is_right, "copy"))]
        for way in ("arrow", "dicts") if peers_python else ():
            command = [peers_python, PEERS, way, url, target]
            runners.append(Runner(f"dlt, {way}", command, partial(is_right, "dlt.copy")))
        title = f"API to Postgres: {pages:,} pages of {PAGE_ROWS} rows, {size / 1e6:,.0f} MB"
        result = race(title, runners, rounds, reset)
    reset()
    sql(source, f"DROP TABLE {workload.name}")
    return result


@contextmanager
def _serving(source, table, path):
    """The pages are made beforehand, so that the server costs each runner little."""
    rows = "string_agg(row_to_json(t)::text, ',' ORDER BY id)"
    query = f"SELECT {rows} FROM {table} t GROUP BY (id - 1) / {PAGE_ROWS} ORDER BY min(id)"
    with psycopg.connect(source) as connection, path.open("w+b", buffering=0) as file, web() as api:
        sizes = (
            file.write(b'{"data":[%s]}' % p.encode()) for (p,) in connection.cursor().stream(query)
        )
        ends = list(accumulate(sizes, initial=0))

        def answer(asked):
            page = asked.number("page", 1)
            link = {"Link": f'<{api.url}/items?page={page + 1}>; rel="next"'}
            body = os.pread(file.fileno(), ends[page] - ends[page - 1], ends[page - 1])
            return Answer(body, headers=link if page + 1 < len(ends) else {})

        yield api.serve(answer), ends[-1]
    path.unlink()
