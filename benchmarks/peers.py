"""Each peer in its fastest documented set-up. Run by the peers' own Python: peers.py NAME ARGS."""

import sys
import tempfile
from pathlib import Path


def _dlt(resource, destination, table):
    import dlt

    with tempfile.TemporaryDirectory() as folder:
        pipeline = dlt.pipeline("bench", folder, destination=destination, dataset_name="dlt")
        pipeline.run(
            resource, table_name=table, write_disposition="replace", loader_file_format="parquet"
        )


def _dlt_table(url, table):
    from dlt.sources.sql_database import sql_table

    fastest = {"conn": url, "return_type": "arrow_stream"}
    with_driver = url.replace("postgresql:", "postgresql+psycopg2:")
    return sql_table(with_driver, table, backend="connectorx", backend_kwargs=fastest)


def dlt_postgres_to_postgres(source, table, target):
    import dlt

    _dlt(_dlt_table(source, table), dlt.destinations.postgres(target), "copy")


def dlt_csv_to_postgres(csv, target):
    import dlt
    from dlt.sources.filesystem import filesystem, read_csv_duckdb

    files = filesystem(str(Path(csv).parent), file_glob=Path(csv).name)
    rows = files | read_csv_duckdb(chunk_size=100_000, use_pyarrow=True)
    _dlt(rows, dlt.destinations.postgres(target), "copy")


def dlt_postgres_to_parquet(source, table, folder):
    import dlt

    _dlt(_dlt_table(source, table), dlt.destinations.filesystem(folder), "copy")


def dlt_sync(source, table, target, state):
    """By a cursor, which is dlt's way to read only what changed."""
    import dlt

    rows = _dlt_table(source, table)
    rows.apply_hints(incremental=dlt.sources.incremental("updated_at"), primary_key="id")
    pipeline = dlt.pipeline(
        "sync", state, destination=dlt.destinations.postgres(target), dataset_name="dlt"
    )
    pipeline.run(rows, write_disposition="merge", loader_file_format="parquet")


def dlt_database(source, target, state):
    """With the pyarrow backend and CSV, which for small tables beat ConnectorX and Parquet."""
    import dlt
    from dlt.sources.sql_database import sql_database

    tables = sql_database(source.replace("postgresql:", "postgresql+psycopg2:"), backend="pyarrow")
    pipeline = dlt.pipeline(
        "many", state, destination=dlt.destinations.postgres(target), dataset_name="dlt"
    )
    pipeline.run(tables, write_disposition="append", loader_file_format="csv")


def _duckdb(url=None):
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    if url:
        import duckdb_extension_postgres_scanner as package

        [extension] = Path(package.__file__).parent.rglob("*.duckdb_extension")
        connection.execute(f"LOAD '{extension}'; ATTACH '{url}' AS pg (TYPE postgres)")
    return connection


def duckdb_postgres_to_postgres(source, table, target):
    connection = _duckdb(target)
    connection.execute(f"ATTACH '{source}' AS source (TYPE postgres, READ_ONLY)")
    connection.execute(f"CREATE TABLE pg.copy AS FROM source.{table}")


def duckdb_csv_to_postgres(csv, target):
    _duckdb(target).execute(f"CREATE TABLE pg.copy AS FROM read_csv('{csv}')")


def duckdb_postgres_to_parquet(source, table, parquet):
    _duckdb(source).execute(f"COPY pg.{table} TO '{parquet}'")


def duckdb_csv_to_parquet(csv, parquet):
    _duckdb().execute(f"COPY (FROM read_csv('{csv}')) TO '{parquet}'")


def polars_csv_to_parquet(csv, parquet):
    import polars

    polars.scan_csv(csv, try_parse_dates=True).sink_parquet(parquet, compression="snappy")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
