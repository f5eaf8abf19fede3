"""A throwaway MariaDB, and a target in it. With MYSQLD set to its program, MySQL is run instead."""

import getpass
import os
import re
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pymysql
from pymysql.constants import CLIENT

from headrace.testing import Abilities, Dialect
from tests.support.programs import program
from tests.support.servers import free_port
from tests.support.targets import Database

IS_MYSQL = "MYSQLD" in os.environ


def connect(url):
    """As root, with names in double quotes as in the other databases."""
    parts = urlsplit(url)
    return pymysql.connect(
        host=parts.hostname,
        port=parts.port,
        user="root",
        database=parts.path[1:] or None,
        autocommit=True,
        ssl_disabled=True,
        client_flag=CLIENT.MULTI_STATEMENTS,
        init_command="SET sql_mode = 'ANSI_QUOTES', time_zone = '+00:00'",
    )


def sql(url, statements):
    """The last one's rows."""
    with closing(connect(url)) as connection, connection.cursor() as cursor:
        cursor.execute(statements)
        while (rows := cursor.fetchall()) is not None and cursor.nextset():
            pass
        return list(rows)


@contextmanager
def mariadb(**settings):
    """Gives its URL, which lacks a database."""
    with tempfile.TemporaryDirectory(prefix="headrace-my-") as folder:
        common = ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder}/data"]
        if IS_MYSQL:
            server = [os.environ["MYSQLD"], *common, "--mysqlx=OFF"]
            setup = [*server, "--initialize-insecure"]
        else:
            server = [program("mariadb"), *common]
            setup = [program("mariadb", "mariadb-install-db"), *common, "--skip-test-db"]
            setup += ["--auth-root-authentication-method=normal"]
        subprocess.run(setup, check=True, capture_output=True)
        settings |= {"port": free_port(), "bind_address": "127.0.0.1", "socket": f"{folder}/socket"}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        url, log = f"mysql://root@127.0.0.1:{settings['port']}", Path(folder, "log")
        with log.open("w") as file, subprocess.Popen([*server, *flags], stderr=file) as process:
            try:
                _wait_for(url, process, log)
                yield url
            finally:
                process.kill()


def _wait_for(url, process, log):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return connect(url).close()
        except pymysql.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"MariaDB did not start:\n{log.read_text()}")


class MySql(Database):
    def __init__(self, kind, location, **options):
        super().__init__(kind, location, **options)
        self.can = Abilities(tell_case=False, hold_nanoseconds=False)
        self.dialect = Dialect(
            text="varchar(100)",
            local="datetime(6)",
            zoned="timestamp(6) NULL",
            identity="int AUTO_INCREMENT PRIMARY KEY",
            drop_index="DROP INDEX {index} ON {table}",
        )

    def connect(self):
        return connect(self.location)

    def sql(self, *statements):
        """It also takes the few statements of Postgres's that tests of all databases use."""
        statements = [re.sub(r"ALTER COLUMN (\w+) TYPE", r"MODIFY \1", s) for s in statements]
        statements = [
            re.sub(r"text( UNIQUE| NOT NULL DEF|, v text, P)", r"varchar(99)\1", s)
            for s in statements
        ]
        return super().sql(*(re.sub(r" timestamp\)", " datetime(6))", s) for s in statements))

    def definition(self):
        [(_, create)] = self.sql(f"SHOW CREATE TABLE {self.options['table']}")
        return re.sub(r" /\*!50100 TABLESPACE .*?\*/", "", create)

    def tables(self):
        return sorted(name for (name,) in self.sql("SHOW TABLES") if name != "_headrace_state")
