"""Reads a file as a user would, with all that the user is told about it."""

import io
import logging
from pathlib import Path
from typing import NamedTuple

import headrace as hr
from headrace.table.types import types_of


class Read(NamedTuple):
    rows: list
    types: dict
    notices: list

    def column(self, name="v"):
        return [row[name] for row in self.rows]

    @property
    def said(self):
        return "\n".join(self.notices)


class _Heard(logging.Handler):
    def __init__(self):
        super().__init__()
        self.notices = []

    def emit(self, record):
        self.notices.append(record.getMessage())


def read(name, content=None, **options):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    heard, logger = _Heard(), logging.getLogger("headrace")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(heard)
    try:
        table = hr.read(name, **options).run()
    finally:
        logger.removeHandler(heard)
        logger.setLevel(level)
    types = {name: str(type) for name, type in types_of(table.schema).items()}
    return Read(table.to_pylist(), types, heard.notices)


def as_text(step, format):
    out = io.StringIO()
    (step >> hr.write(out, format=format)).run()
    return out.getvalue()
