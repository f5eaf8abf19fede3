"""dlt between MySQL and Postgres. Run by the peers' own Python: mysql_peers.py NAME ARGS."""

import sys

import dlt
from dlt.sources.sql_database import sql_table
from peers import _dlt, _dlt_table


def mysql_to_postgres(source, table, target):
    fastest = {"conn": source, "return_type": "arrow_stream"}
    rows = sql_table(_with_driver(source), table, backend="connectorx", backend_kwargs=fastest)
    _dlt(rows, dlt.destinations.postgres(target), "copy")


def postgres_to_mysql(source, table, target):
    """It loads Parquet over ADBC if that driver is installed, which pip cannot do."""
    _dlt(_dlt_table(source, table), dlt.destinations.sqlalchemy(_with_driver(target)), "copy")


def _with_driver(url):
    return url.replace("mysql:", "mysql+pymysql:")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
