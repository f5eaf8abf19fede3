"""`only_new`: each file that is loaded leaves a bookmark, in the same commit as its rows."""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa

from headrace.connectors.contract import Mode
from headrace.connectors.files.many import opened
from headrace.connectors.files.source import Bytes, Input
from headrace.connectors.loading import receiving_load
from headrace.flow.errors import HeadraceError


def new_among(files: Sequence[Input]) -> Iterator[int]:
    """Their indexes."""
    load, writing = receiving_load("only_new")
    touched = {}
    for index, file in enumerate(files):
        address, stamp = file.identity()
        name = f"file {json.dumps(address)}"
        before = json.loads(load.bookmark(name) or "{}")
        if before.get("stamp") != stamp:
            touched[index] = name, stamp, before.get("sha256")
    for index in touched:
        files[index].settle()
    with closing(opened(files, list(touched))) as contents:
        for index, data in contents:
            name, stamp, known = touched[index]
            with Bytes(data.name, data.content).reader() as packed:
                digest = hashlib.file_digest(packed, "sha256").hexdigest()
            load.keep_bookmark(name, json.dumps({"stamp": stamp, "sha256": digest}))
            if known == digest:
                continue
            if known and writing.mode is Mode.APPEND:
                raise HeadraceError(
                    f"{data.name} has changed since it was loaded, and appending would repeat its "
                    "rows. Merge by a key, or put the new rows in a new file and move this one away"
                )
            yield index


def keep_columns(source: str, options: Any, schema: pa.Schema) -> None:
    """So that a run that finds no new file can still tell its later steps their columns."""
    encoded = b64encode(schema.serialize()).decode()
    receiving_load("only_new")[0].keep_bookmark(_of_columns(source, options), json.dumps(encoded))


def kept_columns(source: str, options: Any) -> pa.Schema | None:
    found = receiving_load("only_new")[0].bookmark(_of_columns(source, options))
    return pa.ipc.read_schema(pa.py_buffer(b64decode(json.loads(found)))) if found else None


def goes_by_extension(folder: str, does_now: bool) -> bool:
    """Whether the folder has ever had a file with its format's extension."""
    load, name = receiving_load("only_new")[0], f"extensions {json.dumps(folder)}"
    did_before = bool(load.bookmark(name))
    if does_now and not did_before:
        load.keep_bookmark(name, "true")
    return does_now or did_before


def _of_columns(source: str, options: Any) -> str:
    return f"columns {json.dumps([source, options.source_column])}"
