"""Each kind of target: how a workflow names it, what it holds, and what can be done to it."""

import json
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import duckdb
import psycopg
import redis

import headrace as hr
from headrace.connectors.files.stores import lease, store_of
from headrace.connectors.location import Location
from tests.faults.proxy import Proxy
from tests.support import buckets, mariadb, redis_server
from tests.support.web import Answer, web

PASSWORD = "hush-hush-4711"
SECRETS = [PASSWORD, buckets.SECRET, redis_server.PASSWORD]
_numbers = count()


class Place:
    """Where a sink's rows are kept. `url` is what the run gets, and `direct` avoids the proxy."""

    machine = proxy = last_words = None
    is_database = False

    def __init__(self, disk):
        self.disk, self.options = disk, {}
        self.lookup = {}
        self.folder = disk.path / "out"
        self.folder.mkdir()
        self.url = self.direct = str(self.folder)

    def behind_proxy(self, stack, machine, port):
        self.machine, self.disk = machine, machine and machine.disk
        self.proxy = stack.enter_context(closing(Proxy(port)))

    def names(self):
        return [path.name for path in self.folder.rglob("*") if path.is_file()]

    def allow(self, is_allowed):
        for path in [self.folder, *self.folder.rglob("*")]:
            path.chmod((0o755 if path.is_dir() else 0o644) & (0o777 if is_allowed else 0o555))

    @contextmanager
    def locked(self, name):
        storage = self.lookup.get("storage_options", {})
        store, path = store_of(Location.of(f"{self.direct}/{name}"), storage)
        with mock.patch.object(lease, "RENEWAL_SECONDS", 0.3), store.locked(path, 10, hr.Context()):
            yield


class Folder(Place):
    def __init__(self, stack, machines, disk):
        super().__init__(disk)


class Embedded(Place):
    is_database = True

    def __init__(self, suffix, stack, machines, disk):
        super().__init__(disk)
        self.url = self.direct = f"{self.folder}/shop.{suffix}"

    @contextmanager
    def locked(self, name):
        connect = sqlite3.connect if self.url.endswith("sqlite") else duckdb.connect
        with closing(connect(self.url)) as connection:
            connection.execute("BEGIN")
            connection.execute("DELETE FROM t")
            yield


class Postgres(Place):
    is_database, last_words = True, b"COMMIT"

    def __init__(self, scheme, stack, machines, disk):
        super().__init__(disk)
        machine, self._name = machines("postgres"), f"shop{next(_numbers)}"
        self.behind_proxy(stack, machine, urlsplit(machine.server.url).port)
        self.direct = f"{machine.server.url}/postgres"
        self._sql(f"CREATE ROLE {self._name} LOGIN PASSWORD '{PASSWORD}'")
        self._sql(f"CREATE DATABASE {self._name} OWNER {self._name}")
        stack.callback(self._drop, self.direct)
        self.direct = f"{machine.server.url}/{self._name}"
        self.url = f"{scheme}://{self._name}:{PASSWORD}@127.0.0.1:{self.proxy.port}/{self._name}"

    def names(self):
        return hr.connect(self.direct).tables()

    def allow(self, is_allowed):
        self._sql(
            ("GRANT INSERT ON t TO " if is_allowed else "REVOKE INSERT ON t FROM ") + self._name
        )

    @contextmanager
    def locked(self, name):
        with psycopg.connect(self.direct) as connection:
            connection.execute("LOCK t")
            yield

    def _sql(self, statement):
        with psycopg.connect(self.direct, autocommit=True) as connection:
            connection.execute(statement)

    def _drop(self, server):
        self.direct = server
        self._sql(f"DROP DATABASE {self._name} WITH (FORCE)")


class MySql(Place):
    is_database, last_words = True, b"COMMIT"

    def __init__(self, scheme, stack, machines, disk):
        super().__init__(disk)
        machine, name = machines("mariadb"), f"shop{next(_numbers)}"
        self.behind_proxy(stack, machine, urlsplit(machine.server).port)
        self._sql, self._user = partial(mariadb.sql, machine.server), f"{name}@'127.0.0.1'"
        self._sql(f"CREATE DATABASE {name}; CREATE USER {self._user} IDENTIFIED BY '{PASSWORD}'")
        self._sql(f"GRANT ALL ON {name}.* TO {self._user}")
        self._name, self.direct = name, f"{machine.server}/{name}?ssl_disabled=true"
        address = f"127.0.0.1:{self.proxy.port}/{name}?ssl_disabled=true&connect_timeout=3"
        self.url = f"{scheme}://{name}:{PASSWORD}@{address}"

    def names(self):
        return [name for (name,) in self._sql(f"SHOW TABLES IN {self._name}")]

    def allow(self, is_allowed):
        change = "GRANT INSERT ON {}.* TO {}" if is_allowed else "REVOKE INSERT ON {}.* FROM {}"
        self._sql(change.format(self._name, self._user))

    @contextmanager
    def locked(self, name):
        with closing(mariadb.connect(self.direct)) as connection:
            connection.query("LOCK TABLES t WRITE")
            yield


class S3(Place):
    last_words = b"If-Match"

    def __init__(self, stack, machines, disk):
        super().__init__(disk)
        machine = machines("s3")
        self.behind_proxy(stack, machine, urlsplit(machine.server.endpoint).port)
        self.url = self.direct = f"s3://{buckets.BUCKET}/out{next(_numbers)}"
        self.allow(True)
        keys = {"key": buckets.KEY, "secret": buckets.SECRET}
        self.lookup = {"storage_options": keys | {"endpoint_url": machine.server.endpoint}}
        self.options = {"endpoint": f"http://127.0.0.1:{self.proxy.port}"}
        waits = {"connect_timeout": 1, "read_timeout": 5}
        self.options["storage_options"] = json.dumps({"config_kwargs": waits})

    def names(self):
        return [Path(path).name for path in self.machine.server.fs.find(self.direct)]

    def allow(self, is_allowed):
        os.environ.update(self.machine.server.environment)
        os.environ["AWS_SECRET_ACCESS_KEY"] = buckets.SECRET if is_allowed else PASSWORD


class Sftp(Place):
    def __init__(self, stack, machines, disk):
        import paramiko

        super().__init__(disk)
        machine = machines("sftp")
        self.behind_proxy(stack, machine, (server := machine.server).port)
        self.folder = server.new_folder()
        self.direct = server.url(self.folder)
        self.url = server._replace(port=self.proxy.port).url(self.folder)
        key = shutil.copy(f"{server.home}/.ssh/id_ed25519", Path.cwd())
        keys = {"key_filename": str(key), "timeout": 3}
        keys["host_key"] = paramiko.PKey.from_path(server.folder / "host").fingerprint
        self.options = self.lookup = {"storage_options": keys}


class Redis(Place):
    last_words = b"MSET"

    def __init__(self, stack, machines, disk):
        super().__init__(disk)
        machine = machines("redis")
        self.behind_proxy(stack, machine, urlsplit(machine.server).port)
        self.direct = machine.server
        self.url = f"redis://:{redis_server.PASSWORD}@127.0.0.1:{self.proxy.port}"
        self._client = stack.enter_context(redis.Redis.from_url(self.direct))
        self._client.flushall()

    def allow(self, is_allowed):
        self._client.execute_command("ACL SETUSER default", "+mset" if is_allowed else "-mset")


class Api(Place):
    """It honours idempotency keys."""

    last_words = b"POST"

    def __init__(self, stack, machines, disk):
        super().__init__(disk)
        server = stack.enter_context(web())
        server.serve(self._answer)
        self.behind_proxy(stack, None, server.server_port)
        self.url = f"http://ann:{PASSWORD}@127.0.0.1:{self.proxy.port}/orders"
        self.batches, self._status = {}, 200

    def allow(self, is_allowed):
        self._status = 200 if is_allowed else 403

    def _answer(self, asked):
        if self._status == 200:
            self.batches[asked.headers["Idempotency-Key"]] = asked.json()
        return Answer({"you": asked.headers["Authorization"], "said": PASSWORD}, self._status)


class Sink:
    """A `write`. Its second load replaces the first, unless it can only append."""

    is_atomic = True
    midway = "headrace.table.batch:Batch.__init__", 12
    commit = "headrace.flow.context:Context.uninterrupted", 1

    def __init__(self, place, name="", **options):
        self.place, self.name, self.options = place, name, options
        self.lock = name or "documents"
        self.table = {"table": "t"} if place.is_database else {}

    @property
    def url(self):
        return "/".join(filter(None, [self.place.url, self.name]))

    @property
    def direct(self):
        return "/".join(filter(None, [self.place.direct, self.name]))

    def steps(self):
        options = {"mode": "append", "lock_timeout": 3, **self.table, **self.options}
        options |= self.place.options
        return [
            {"read": "in.csv"},
            {"write": {"to": "${env.TARGET}", **self.place.options, **options}},
        ]

    def give(self, rows):
        lines = "".join(f"{n},{n % 3},x{text}\n" for n, text in rows)
        Path("in.csv").write_text(f"id,part,text\n{lines}")

    def ids(self):
        rows = hr.read(self.direct, **self.table, **self.place.lookup).run().to_pylist()
        return sorted(int(row["id"]) for row in rows)

    def locked(self):
        return self.place.locked(self.lock)


class Partitions(Sink):
    def __init__(self, place):
        super().__init__(place, "t/", format="parquet", partition_by="part")
        self.lock = "t/_headrace.json"


class Posts(Sink):
    is_atomic, commit, locked = False, None, None

    def __init__(self, place):
        super().__init__(place, batch_size=10, timeout=1, retries=2)

    def ids(self):
        return sorted(row["id"] for batch in self.place.batches.values() for row in batch)


class Documents(Sink):
    is_atomic, commit = False, None
    midway = "headrace.connectors.documents.saving:Saver.save", 2

    def __init__(self, place):
        super().__init__(place)
        if isinstance(place, Redis):
            self.locked = None

    def steps(self):
        options = {"batch_size": 50, **self.table, **self.place.options}
        options |= {"lock_timeout": 3} if self.locked else {}
        return [{"read": "in.csv"}, {"store": {"to": "${env.TARGET}", **options}}]

    def ids(self):
        found = hr.stored(self.direct, range(200), **self.table, **self.place.lookup)
        return sorted(document["id"] for document in found.values())


class Replica(Sink):
    midway = "headrace.connectors.databases.sending:Sender._note", 1

    def __init__(self, place):
        super().__init__(place)
        self.lock = "_headrace/t.parquet.lock"

    def steps(self):
        return [{"sync": {"source": "in.sqlite", "target": "${env.TARGET}", "lock_timeout": 3}}]

    def give(self, rows):
        with closing(sqlite3.connect("in.sqlite")) as connection, connection:
            connection.execute("CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, text TEXT)")
            connection.executemany("INSERT INTO t VALUES (?, ?)", rows)

    @property
    def direct(self):
        return self.place.direct + "/t.parquet" * (not self.place.is_database)


def workflow_of(sink):
    return json.dumps({"steps": sink.steps()})


_DATABASES = {
    "postgres": partial(Postgres, "postgresql"),
    "mysql": partial(MySql, "mysql"),
    "sqlite": partial(Embedded, "sqlite"),
    "duckdb": partial(Embedded, "duckdb"),
}
_STORES = {"folder": Folder, "s3": S3, "sftp": Sftp}
_FORMATS = ["csv", "csv.gz", "tsv", "json", "jsonl", "xml", "xlsx", "parquet", "arrow", "arrows"]
_GENERIC = partial(Postgres, "postgresql+pg8000")
SINKS = {
    **{name: (place, Sink) for name, place in _DATABASES.items()},
    "sqlalchemy": (_GENERIC, Sink),
    **{name: (Folder, partial(Sink, name=f"t.{name}")) for name in _FORMATS},
    **{name: (_STORES[name], partial(Sink, name="t.csv")) for name in ("s3", "sftp")},
    **{f"partitions_{name}": (place, Partitions) for name, place in _STORES.items()},
    "http": (Api, Posts),
    **{
        f"store_{name}": (place, Documents)
        for name, place in (_DATABASES | _STORES | {"redis": Redis, "sqlalchemy": _GENERIC}).items()
    },
    **{
        f"sync_{name}": (place, Replica)
        for name, place in (_DATABASES | {"folder": Folder}).items()
    },
}
"""For each, what makes its place, and what makes the sink in that."""
