"""Imported once by the process that runs are forked from, so that each starts in milliseconds."""

import gc
import os
import signal
from importlib import import_module

# It must outlast a drain, since it tells the worker how each run's process ended.
signal.signal(signal.SIGTERM, lambda *_: None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
for _name in [
    *("yaml", "pyarrow.compute", "pyarrow.csv", "pyarrow.parquet", "duckdb", "psycopg"),
    *(f"headrace.{name}" for name in ("cli.worker", "runs.workers.child", "runs.postgres")),
    *(f"headrace.{name}" for name in ("runs.commands", "table.expressions", "flow.each")),
    *(f"headrace.workflows.{name}" for name in ("binding", "schedule", "python_files")),
    *(f"headrace.table.{name}" for name in ("transforms", "tracing", "memory", "rows.mapping")),
    *(f"headrace.connectors.files.{name}" for name in ("csv", "parquet", "load", "rewrite")),
    "headrace.connectors.files.stores.disk",
    *(f"headrace.connectors.databases.{name}" for name in ("postgres", "sqlite", "duckdb")),
    *(f"headrace.connectors.{name}" for name in ("steps", "handle")),
    "importlib.metadata",
]:
    import_module(_name)
gc.freeze()
