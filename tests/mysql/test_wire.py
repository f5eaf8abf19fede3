"""Any rows, arriving in pieces of any size, are decoded as the driver's text protocol has them."""

from datetime import date, datetime, timedelta
from unittest.mock import patch

from hypothesis import strategies as st
from pymysql.converters import convert_timedelta

import headrace as hr
from headrace.connectors.databases.mysql import wire
from tests.support.fuzzing import fuzz

LENGTHS = st.sampled_from([0, 1, 250, 251, 252, 65535, 65536])
HOURS = timedelta(hours=838)
VALUES = {
    "tinyint": st.integers(-128, 127),
    "smallint unsigned": st.integers(0, 2**16 - 1),
    "mediumint": st.integers(-(2**23), 2**23 - 1),
    "bigint unsigned": st.integers(0, 2**64 - 1),
    "year": st.integers(1901, 2155),
    "double": st.floats(allow_nan=False, allow_infinity=False),
    "decimal(30,4)": st.decimals(-(10**20), 10**20, places=4),
    "date": st.dates(date(1000, 1, 1)),
    "datetime(6)": st.datetimes(datetime(1000, 1, 1))
    | st.sampled_from([datetime(2024, 2, 29), datetime(2024, 1, 1, 0, 0, 1)]),
    "time(6)": st.timedeltas(-HOURS, HOURS) | st.just(timedelta(0)),
    "longblob": st.builds(bytes.__mul__, st.sampled_from([b"\0", b"\xfb", b"\xff"]), LENGTHS),
    "text CHARACTER SET utf8mb4": st.text("a\0é😀", max_size=4),
}


@st.composite
def tables(draw):
    types = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=16))
    row = st.tuples(*(st.none() | VALUES[type] for type in types))
    return types, draw(st.lists(row, min_size=1, max_size=4))


def as_the_driver_has_it(value, type):
    return convert_timedelta(str(value)) if type == "time(6)" and value is not None else value


@fuzz(25, tables(), st.sampled_from([1, 40, 2 << 20]), st.sampled_from([7, 256 << 10]))
def test_rows_are_those_that_the_driver_reads(mysql, table, block, piece):
    types, rows = table
    columns = ", ".join(f"c{number} {type}" for number, type in enumerate(types))
    mysql.sql("DROP TABLE IF EXISTS t", f"CREATE TABLE t ({columns})")
    with mysql.connect() as connection, connection.cursor() as cursor:
        cursor.executemany(f"INSERT INTO t VALUES ({', '.join(['%s'] * len(types))})", rows)
    with patch.multiple(wire, _BLOCK_BYTES=block, _PIECE_BYTES=piece):
        found = hr.read(mysql.location, table="t").run().to_pylist()
    decoded = [tuple(map(as_the_driver_has_it, row.values(), types)) for row in found]
    assert decoded == mysql.sql("SELECT * FROM t")
