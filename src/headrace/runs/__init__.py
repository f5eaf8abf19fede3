"""Runs: their record, their queue, the workers, and the commands and queries on them."""
