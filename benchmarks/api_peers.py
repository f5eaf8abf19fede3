"""dlt on a paged API, in two tuned set-ups. Run as: python api_peers.py WAY URL TARGET"""

import os
import sys
import tempfile

_TABLE_ROWS = 20_000


def arrow(pages):
    """Arrow tables skip dlt's normalizer, and Parquet goes over ADBC. Times and JSON stay text."""
    import orjson
    import pyarrow as pa

    waiting = []
    for page in pages:
        for row in page:  # dlt cannot load a struct over ADBC
            row["attributes"] = orjson.dumps(row["attributes"]).decode()
        waiting += page
        if len(waiting) >= _TABLE_ROWS:
            yield pa.Table.from_pylist(waiting)
            waiting = []
    if waiting:
        yield pa.Table.from_pylist(waiting)


def dicts(pages):
    """dlt finds the types, in a process for each core, and loads CSV with COPY."""
    os.environ["NORMALIZE__WORKERS"] = str(os.cpu_count())
    os.environ["DATA_WRITER__FILE_MAX_ITEMS"] = str(_TABLE_ROWS)
    return (page for page in pages)


def main(way, url, target):
    import dlt
    from dlt.sources.helpers.rest_client import RESTClient
    from dlt.sources.helpers.rest_client.paginators import HeaderLinkPaginator

    pages = RESTClient(url, paginator=HeaderLinkPaginator(), data_selector="data").paginate(url)
    rows = dlt.resource(globals()[way](pages), name="copy", max_table_nesting=0)
    with tempfile.TemporaryDirectory() as folder:
        destination = dlt.destinations.postgres(target)
        pipeline = dlt.pipeline("bench", folder, destination=destination, dataset_name="dlt")
        format = "parquet" if way == "arrow" else "csv"
        pipeline.run(rows, write_disposition="replace", loader_file_format=format)


if __name__ == "__main__":
    main(*sys.argv[1:])
