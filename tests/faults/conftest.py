import os
from contextlib import ExitStack
from functools import partial
from unittest import mock

import psycopg
import pytest
import redis

from tests.faults.launcher import launching
from tests.faults.machines import Machine
from tests.support import buckets, mariadb, redis_server, servers, sftp


def _answers(port):
    assert buckets.listens(port)


def _takes_objects(server):
    server.fs.pipe_file(f"{buckets.BUCKET}/probe", b"x")
    server.fs.cat_file(f"{buckets.BUCKET}/probe")


def _pings(url):
    with redis.Redis.from_url(url) as client:
        client.ping()


_MACHINES = {
    "postgres": (
        partial(servers.postgres, max_wal_size="64MB"),
        lambda server: psycopg.connect(f"{server.url}/postgres").close(),
    ),
    "mariadb": (
        partial(mariadb.mariadb, local_infile=1, skip_name_resolve=1),
        lambda url: mariadb.connect(url).close(),
    ),
    "s3": (buckets.s3, _takes_objects),
    "sftp": (sftp.sftp, lambda server: _answers(server.port)),
    "redis": (redis_server.running_redis, _pings, "--appendonly", "yes", "--appendfsync", "always"),
}


@pytest.fixture(scope="session")
def machines():
    """Starts each when it is first asked for, and anew once its disk has been full.

    MariaDB has crashed some time after such a recovery.
    """
    started = {}

    def machine(name):
        if name in started and started[name][0].disk.was_filled:
            started.pop(name)[1].close()
        if name not in started:
            own = stack.enter_context(ExitStack())
            started[name] = Machine(own, *_MACHINES[name]), own
        return started[name][0]

    with ExitStack() as stack:
        yield machine


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    with launching(tmp_path_factory.mktemp("commands")) as started:
        yield started


@pytest.fixture
def stack():
    with mock.patch.dict(os.environ, no_proxy="127.0.0.1"), ExitStack() as entered:
        yield entered
