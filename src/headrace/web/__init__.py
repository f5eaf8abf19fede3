"""The console and the HTTP API: a thin front over the commands and queries on runs."""
