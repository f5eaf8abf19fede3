"""DuckDB in the races of shaping and bad rows. Run as: python shaping_peers.py SQL"""

import sys

import duckdb

duckdb.execute(f"SET TimeZone = 'UTC'; {sys.argv[1]}")
