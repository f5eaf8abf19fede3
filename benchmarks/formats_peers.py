"""The peers of the races of file formats. Run as: python formats_peers.py FUNCTION SOURCE TARGET"""

import sys


def duckdb_copy(source, target):
    import duckdb

    options = "(FORMAT json, ARRAY true)" if target.endswith(".json") else ""
    duckdb.execute(f"SET TimeZone = 'UTC'; COPY (FROM '{source}') TO '{target}' {options}")


def duckdb_partition(source, target, column):
    import duckdb

    duckdb.execute(f"COPY (FROM '{source}') TO '{target}' (FORMAT parquet, PARTITION_BY {column})")


def polars_copy(source, target):
    import polars as pl

    readers = {
        "parquet": pl.scan_parquet,
        "arrow": pl.scan_ipc,
        "jsonl": pl.scan_ndjson,
        "xlsx": lambda path: pl.read_excel(path).lazy(),
    }
    rows = readers[source.rpartition(".")[2]](source)
    if target.endswith(".xlsx"):
        # Excel has no time zones.
        zoned = pl.col(pl.Datetime(time_zone="*")).dt.to_string()
        rows.with_columns(zoned).collect().write_excel(target)
    else:
        writers = {"parquet": rows.sink_parquet, "arrow": rows.sink_ipc, "jsonl": rows.sink_ndjson}
        writers[target.rpartition(".")[2]](target)


def pandas_copy(source, target):
    import pandas as pd

    if source.endswith(".xml"):
        pd.read_xml(source, parser="lxml").to_parquet(target)
    else:
        pd.read_parquet(source).to_xml(target, index=False)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
