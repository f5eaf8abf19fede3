from itertools import count

import pytest

from tests.support import mariadb
from tests.support.replicas import Pair

_numbers = count()


@pytest.fixture(scope="session")
def mysql_server():
    # An odd zone, a lax mode and an old character set, since no result may depend on them.
    odd = {"default_time_zone": "+05:45", "sql_mode": "", "character_set_server": "latin1"}
    odd |= {"default_storage_engine": "InnoDB", "default_tmp_storage_engine": "MyISAM"}
    quick = {"innodb_flush_log_at_trx_commit": 0, "innodb_file_per_table": 0, "skip_log_bin": 1}
    with mariadb.mariadb(local_infile=1, max_allowed_packet="32M", **odd, **quick) as url:
        yield url


@pytest.fixture
def make_target(make_target, mysql_server):
    def make(kind):
        if kind != "mysql":
            return make_target(kind)
        name = f"target{next(_numbers)}"
        mariadb.sql(mysql_server, f"CREATE DATABASE {name}")
        names.append(name)
        # Most of the time of a small load would go into setting up TLS.
        return mariadb.MySql(kind, f"{mysql_server}/{name}?ssl_disabled=true", table="t")

    names = []
    yield make
    for name in names:
        mariadb.sql(mysql_server, f"SET lock_wait_timeout = 20; DROP DATABASE {name}")


@pytest.fixture
def mysql(make_target):
    return make_target("mysql")


@pytest.fixture
def make_pair(make_target):
    return lambda source, target: Pair(make_target(source), make_target(target))


@pytest.fixture
def setting(mysql_server):
    """Changes a setting of the server for one test."""

    def change(name, value):
        before.setdefault(name, mariadb.sql(mysql_server, f"SELECT @@global.{name}")[0][0])
        mariadb.sql(mysql_server, f"SET GLOBAL {name} = {value!r}")

    before = {}
    yield change
    for name, value in before.items():
        change(name, value)
