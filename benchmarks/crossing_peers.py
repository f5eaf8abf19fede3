"""DuckDB from any source into any sink. Run as: python crossing_peers.py SOURCE TARGET MODE"""

import sys
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import duckdb


def table_at(place, alias):
    """SQL for the rows at a place, which is attached if it is a database."""
    kind = urlsplit(place).scheme.replace("postgresql", "postgres") or Path(place).suffix[1:]
    if kind in ("mysql", "postgres", "sqlite"):
        package = Path(str(files(f"duckdb_extension_{kind}_scanner")))
        [extension] = package.rglob("*.duckdb_extension")
        db.execute(f"LOAD '{extension}'; ATTACH '{place}' AS {alias} (TYPE {kind})")
    elif kind == "duckdb":
        db.execute(f"ATTACH '{place}' AS {alias}")
    else:
        return f"'{place}'"
    return f"{alias}.orders"


db = duckdb.connect(config={"autoinstall_known_extensions": False})
db.execute("SET TimeZone = 'UTC'")
source, target, mode = table_at(sys.argv[1], "source"), table_at(sys.argv[2], "target"), sys.argv[3]
if mode == "half":
    source, mode = f"(FROM {source} WHERE id::int8 % 2 = 0)", "new"
if target.startswith("'"):
    old = {"append": f"FROM {target}", "merge": f"FROM {target} ANTI JOIN new USING (id)"}
    rows = " UNION ALL ".join([*filter(None, [old.get(mode)]), "FROM new"])
    db.execute(f"COPY (WITH new AS (FROM {source}) {rows}) TO {target}")
elif mode == "new":
    db.execute(f"CREATE TABLE {target} AS FROM {source}")
elif mode == "merge":
    db.execute(
        f"CREATE TEMP TABLE new AS FROM {source}; BEGIN; "
        f"DELETE FROM {target} WHERE id IN (SELECT id FROM new); INSERT INTO {target} FROM new; "
        "COMMIT"
    )
else:
    clear = f"DELETE FROM {target}; " * (mode == "replace")
    db.execute(f"BEGIN; {clear}INSERT INTO {target} FROM {source}; COMMIT")
