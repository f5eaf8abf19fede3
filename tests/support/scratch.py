"""Empty Postgres databases for the tests. Emptying one takes a quarter of the time of a new one."""

import psycopg

_AS_MADE = """SELECT datacl IS NULL AND datallowconn AND datconnlimit = -1
    AND NOT EXISTS (SELECT FROM pg_db_role_setting WHERE setdatabase = d.oid)
    FROM pg_database d WHERE datname = %s"""
_EMPTY = """DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema)' LOOP
        EXECUTE format('DROP SCHEMA %I CASCADE', name);
    END LOOP;
    CREATE SCHEMA public AUTHORIZATION pg_database_owner;
    GRANT USAGE ON SCHEMA public TO PUBLIC;
END $$"""


class Scratch:
    def __init__(self, server):
        self._server, self._emptied = server, []

    def take(self, name):
        """Under a new name, since a process remembers things by a database's address."""
        with self._connect("postgres") as server:
            if self._emptied:
                server.execute(f"ALTER DATABASE {self._emptied.pop()} RENAME TO {name}")
            else:
                server.execute(f"CREATE DATABASE {name}")
        return f"{self._server}/{name}"

    def give_back(self, name):
        with self._connect("postgres") as server:
            in_use = "SELECT FROM pg_stat_activity WHERE datname = %s"
            is_idle = not server.execute(in_use, [name]).rowcount
            if not (is_idle and server.execute(_AS_MADE, [name]).fetchone()[0]):
                server.execute(f"DROP DATABASE {name} WITH (FORCE)")
                return
        with self._connect(name) as database:
            database.execute(_EMPTY)
        self._emptied.append(name)

    def _connect(self, name):
        return psycopg.connect(f"{self._server}/{name}", autocommit=True)
